"""Choosing the next coalitions: those on the deletion curve that a guess at the game likes best."""

import numpy as np

from captum_gefa.engine.runs.ranking.answers import Answers, Masks, Numbers, Order, chain
from captum_gefa.engine.runs.ranking.guide import MAX_FITTED, Guess, Guide, Link

_DARING, _BOLDER, _TRIES = 0.3, 0.1, 32
_MOVES = 32
#: A move must gain this share of the curve's height.
_LEAST_GAIN = 1e-3
#: A round asks at least one query for so many answers, which keeps the rounds few.
_ANSWERS_PER_QUERY = 64


def proposals(answers: Answers, order: Order, link: Link, values: Numbers, seed: int) -> Masks:
    """New coalitions, curve by curve. There are none if no guess finds a better order."""
    generator, rows = np.random.default_rng(seed), _nearest(answers, order)
    guide = Guide(answers.masks[rows], answers.outputs[rows], link, values)
    new, misses = answers.masks[:0], 0
    while misses < _TRIES and len(new) * _ANSWERS_PER_QUERY < len(answers):
        guess, before = Guess(guide, _DARING + _BOLDER * misses, generator), len(new)
        new = answers.unknown(np.concatenate([new, chain(improved(order, guess))]))
        misses += len(new) == before
    return new


def improved(order: Order, guess: Guess) -> Order:
    """Move one player at a time to the place that lowers the guessed curve most."""
    for _ in range(_MOVES):
        curve, switched = guess.around(chain(order))
        changes = move_changes(curve, switched[:, order])
        new, old = np.unravel_index(changes.argmin(), changes.shape)
        if changes[new, old] >= -_LEAST_GAIN * np.ptp(curve):
            break
        order = np.insert(np.delete(order, old), new, order[old])
    return order


def move_changes(curve: Numbers, switched: Numbers) -> Numbers:
    """(new place, old place): how the curve's sum changes if one player moves.

    `switched[k, i]` is the output after k deletions, with the player of place i switched.
    """
    sooner = np.triu(switched[:-1] - curve[1:, None], 1)
    later = np.tril(switched[1:] - curve[:-1, None], -1)
    return sooner[::-1].cumsum(0)[::-1] + later.cumsum(0)


def _nearest(answers: Answers, order: Order) -> Order | slice:
    """The answers to fit: past the limit, the first ones and those nearest the curve."""
    if len(answers) <= MAX_FITTED:
        return slice(None)
    distances = (answers.masks ^ chain(order)[len(order) - answers.masks.sum(1)]).sum(1)
    distances[: MAX_FITTED // 4] = 0
    return distances.argsort(kind="stable")[:MAX_FITTED]
