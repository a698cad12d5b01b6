"""GEFA gives a first order, and the other queries go to improving its deletion curve."""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from captum_gefa.engine.estimators.estimate import Outcome
from captum_gefa.engine.estimators.shapley import shapley_outcome, unknown_outcome
from captum_gefa.engine.options import Options, default_budget
from captum_gefa.engine.queries.asking import Plan
from captum_gefa.engine.queries.game import Game
from captum_gefa.engine.queries.log import CHECKS, Log, pack
from captum_gefa.engine.runs.ranking.answers import Answers, Masks, Order, chain
from captum_gefa.engine.runs.ranking.guide import Link
from captum_gefa.engine.runs.ranking.search import proposals
from captum_gefa.engine.runs.sampling import Sampler
from captum_gefa.engine.seeds import derive

MAX_PLAYERS, MAX_QUERIES = 1024, 2**16
#: GEFA's share of the budget, and the queries per player that it gets at least.
_SHARE, _LEAST_PER_PLAYER = 0.3, 2
#: The block of the coalitions that GEFA did not choose.
SEARCH = "search"


class RankingRun:
    """For one example with one output.

    It notes GEFA's budget, `n_first`, and what the search had taken when that was last raised.
    """

    kind: ClassVar[str] = "deletion_ranking"
    distinct: ClassVar[bool] = True

    def __init__(self, game: Game, log: Log, options: Options) -> None:
        _check(game, options)
        self.log, self.default_budget = log, default_budget(log.n_players)
        if (budget := min(options.n_samples or 0, self.ceiling())) > MAX_QUERIES:
            raise ValueError(f"n_samples is {budget:,}; a ranking's limit is {MAX_QUERIES:,}")
        self.sampler = Sampler(game, log)
        if SEARCH not in log.blocks:
            open_search(log)

    def least(self) -> int:
        planned = np.concatenate([own for own, _, _ in _blocks(self.log)])
        notes = self.log.notes
        return max(len(np.unique(pack(planned), axis=0)), notes["n_first"] + notes["n_searched"])

    def ceiling(self) -> int:
        return max(2**self.log.n_relevant, 2)

    def plans(self, budget: int, live: Tensor) -> Iterator[Plan]:
        log, p = self.log, self.log.n_relevant
        if log.n_outputs > 1:
            raise ValueError(
                f"a ranking is of one output, and the model gives {log.n_outputs}; return only "
                "one, or choose it with target= where the call takes that"
            )
        yield from (
            Plan(name, len(own), live) for name, own in log.blocks.items() if name != CHECKS
        )
        answers = _answers(log)
        if budget >= 2**p:
            yield from self._ask(answers, (np.arange(2**p)[::-1, None] >> np.arange(p)) % 2 == 1)
        else:
            yield from self._sample(answers, budget)
            yield from self._search(answers, budget)

    @staticmethod
    def estimate(log: Log, live: Tensor) -> Outcome:
        """Scores fall in steps of 1/players, and are positive down to the curve's lowest point."""
        answers, first, p = _answers(log), log.notes["first"], log.n_relevant
        if log.n_outputs == 1 and (order := answers.best_order()) is not None:
            lowest = int(answers[chain(order)].argmin())
        elif first is not None:
            order, lowest = _first_order(log), int((first["values"] > 0).sum())
        else:
            unknown = unknown_outcome(log)
            return replace(unknown, std_error=unknown.values + torch.nan)
        scores, values = lowest - np.argsort(order), log.zeros(1, 1, log.n_players)
        values[0, log.relevant] = torch.from_numpy((scores - (scores <= 0)) / max(p, 1)).to(values)
        full, base = torch.from_numpy(answers[chain(order)[[0, -1]]]).to(values).view(2, 1, 1)
        exact = log.everyone() & (len(answers) == 2**p and not log.stochastic)
        control = first["control"] if first else "none"
        return Outcome(values, values + torch.nan, base, full, exact, control)

    def _sample(self, answers: Answers, budget: int) -> Iterator[Plan]:
        """GEFA takes the whole budget if no curve would fit after its share."""
        log, p = self.log, self.log.n_relevant
        first, n_first, n_searched = (
            log.notes[name] for name in ("first", "n_first", "n_searched")
        )
        n_searched = len(answers) - n_first if first else n_searched
        wanted = max(int(_SHARE * budget), _LEAST_PER_PLAYER * p)
        wanted = min(budget if budget - wanted < p else wanted, budget - n_searched) // 2 * 2
        if first and wanted <= n_first:
            return
        log.note({"n_first": max(wanted, n_first), "n_searched": n_searched, "first": None})
        yield from self.sampler.plans(log.notes["n_first"] - 2, log.everyone())
        _answers(log, answers)
        link = Link.choose(answers.masks, answers.outputs)
        outcome = shapley_outcome(_on_scale(log, link), log.everyone())
        values = outcome.values[0, log.relevant].cpu().numpy()
        log.note({"first": {"values": values, "margin": link.margin, "control": outcome.control}})

    def _search(self, answers: Answers, budget: int) -> Iterator[Plan]:
        first, curve = self.log.notes["first"], answers.unknown(chain(_first_order(self.log)))
        if len(answers) + len(curve) <= budget:
            yield from self._ask(answers, curve)
        while len(answers) < budget and (order := answers.best_order()) is not None:
            seed = derive(self.log.seed, "search", len(answers))
            if not len(
                new := proposals(answers, order, Link(first["margin"]), first["values"], seed)
            ):
                break
            yield from self._ask(answers, new[: budget - len(answers)])

    def _ask(self, answers: Answers, masks: Masks) -> Iterator[Plan]:
        start = len(self.log.blocks[SEARCH])
        if len(new := answers.unknown(masks)):
            self.log.plan(SEARCH, pack(new))
            yield Plan(SEARCH, start + len(new), self.log.everyone())
            answers.add(new, self.log.blocks[SEARCH].outputs[start:, 0, 0].cpu().numpy())


def open_search(log: Log) -> None:
    log.note({"n_first": 0, "n_searched": 0, "first": None})
    labels = (log.relevant.cumsum(1) - 1).masked_fill(~log.relevant, log.n_relevant)
    log.open(SEARCH, log.n_relevant, {"labels": labels})


def _blocks(log: Log) -> Iterator[tuple[Masks, Masks, Tensor]]:
    """Of each block but the checks: the relevant players' masks, which are answered, and how."""
    for name, block in sorted(log.blocks.items(), key=lambda item: item[0] == SEARCH):
        if name != CHECKS:
            masks = block.masks(0, len(block))[:, 0, log.relevant[0]]
            yield masks.cpu().numpy(), block.known[:, 0].cpu().numpy(), block.outputs.cpu()


def _answers(log: Log, answers: Answers | None = None) -> Answers:
    """An index of the log, or this one brought up to date."""
    answers = Answers(log.n_relevant) if answers is None else answers
    for masks, known, outputs in _blocks(log):
        if known.any():
            answers.add(masks[known], outputs[:, 0, 0].numpy()[known])
    return answers


def _on_scale(log: Log, link: Link) -> Log:
    def linked(outputs: Tensor) -> Tensor:
        return torch.from_numpy(link(outputs.cpu().numpy())).to(outputs)

    blocks = {name: replace(own, outputs=linked(own.outputs)) for name, own in log.blocks.items()}
    return replace(log, blocks=blocks, notes=log.notes | {"stochastic": False})


def _first_order(log: Log) -> Order:
    return np.argsort(-log.notes["first"]["values"], kind="stable")


def _check(game: Game, options: Options) -> None:
    if refused := options.for_shapley_values() + ["stochastic=True"] * bool(game.stochastic):
        raise ValueError(f"{refused[0]} is for Shapley values, and does not go with a ranking")
    if game.n_players > MAX_PLAYERS:
        raise ValueError(
            f"{game.n_players:,} players are past a ranking's limit of {MAX_PLAYERS:,}; "
            "use larger players, such as sentences or patches"
        )
