"""A Gaussian process over the answers, which guesses the outputs beside a deletion curve."""

from dataclasses import dataclass

import numpy as np

from captum_gefa.engine.runs.ranking.answers import Masks, Numbers

MAX_FITTED = 1024
_DECAY, _NOISE, _WAVES = 2.0, 1e-3, 64
_MARGINS = (1e-12, 1e-6, 1e-4, 1e-2, 1.0)


@dataclass(frozen=True)
class Link:
    """The log-odds of a probability, kept finite by a margin. Without one, the output itself."""

    margin: float | None

    @classmethod
    def choose(cls, masks: Masks, outputs: Numbers) -> "Link":
        """The margin under which held-out answers are put in the best order."""
        # A margin would drown outputs that are all tiny, such as likelihoods.
        if not (np.abs(outputs - 0.5) <= 0.5 + 1e-6).all() or outputs.max() < _MARGINS[0]:
            return cls(None)
        signs, outputs = 2.0 * masks[:MAX_FITTED] - 1, outputs[:MAX_FITTED]
        inverse = _inverse(signs, np.full(masks.shape[1], 1 / masks.shape[1]))

        def disorder(link: Link) -> float:
            heights = link(outputs)
            held_out = heights - inverse @ (heights - heights.mean()) / inverse.diagonal()
            return float(np.square(_ranks(held_out) - _ranks(outputs)).sum())

        return min(map(cls, _MARGINS), key=disorder)

    def __call__(self, outputs: Numbers) -> Numbers:
        if self.margin is None:
            return outputs
        chances = outputs.clip(0, 1)
        return np.log(chances + self.margin) - np.log(1 - chances + self.margin)

    def undo(self, heights: Numbers) -> Numbers:
        if self.margin is None:
            return heights
        return (0.5 + (0.5 + self.margin) * np.tanh(heights / 2)).clip(0, 1)


class Guide:
    """With t = 2z - 1 and c = sum of relevance * t * t', the kernel is c + exp(decay * (c - 1))."""

    def __init__(self, masks: Masks, outputs: Numbers, link: Link, values: Numbers) -> None:
        """A player's relevance is half an equal share, and half its share of the `values`."""
        relevance = np.abs(values) + (np.abs(values).mean() or 1)
        self.relevance, self.link = relevance / relevance.sum(), link
        self.signs, heights = 2.0 * masks - 1, link(outputs)
        self.inverse, self.mean = _inverse(self.signs, self.relevance), heights.mean()
        self.heights = heights - self.mean
        self.spread = np.sqrt(max(self.heights @ self.inverse @ self.heights, 0) / len(heights))


class Guess:
    """One random game that agrees with the answers. `daring` is 1 for a draw from the posterior."""

    def __init__(self, guide: Guide, daring: float, generator: np.random.Generator) -> None:
        self.guide, relevance, spread = guide, guide.relevance, daring * guide.spread
        # The prior's draw: a slope per player, and parities of random sets of players.
        slopes = spread * np.sqrt(relevance) * generator.normal(size=len(relevance))
        chance = -np.expm1(-2 * _DECAY * relevance) / 2
        self.sets = 1.0 * (generator.random((len(relevance), _WAVES)) < chance[:, None])
        self.amplitudes = spread * generator.normal(size=_WAVES) / np.sqrt(_WAVES)
        drawn = guide.signs @ slopes + self._waves(guide.signs).sum(1)
        self.weights = guide.inverse @ (guide.heights - drawn)
        self.slopes = slopes + relevance * (self.weights @ guide.signs)
        #: What each answer's kernel term is multiplied by when a player leaves.
        self.factors = np.exp(-2 * _DECAY * relevance * guide.signs)

    def around(self, masks: Masks) -> tuple[Numbers, Numbers]:
        """Outputs at the coalitions, (n,), and with each player switched, (n, players)."""
        guide, signs = self.guide, 2.0 * masks - 1
        terms = self.weights * np.exp(_DECAY * ((signs * guide.relevance) @ guide.signs.T - 1))
        line, waves = guide.mean + signs @ self.slopes, self._waves(signs)
        switched = np.where(masks, terms @ self.factors, terms @ (1 / self.factors))
        switched += line[:, None] - 2 * signs * self.slopes + waves @ (1 - 2 * self.sets.T)
        return guide.link.undo(line + terms.sum(1) + waves.sum(1)), guide.link.undo(switched)

    def _waves(self, signs: Numbers) -> Numbers:
        return self.amplitudes * (1 - 2 * (((signs > 0) @ self.sets).astype(int) & 1))


def _inverse(signs: Numbers, relevance: Numbers) -> Numbers:
    closeness = (signs * relevance) @ signs.T
    kernel = closeness + np.exp(_DECAY * (closeness - 1))
    return np.asarray(np.linalg.inv(kernel + _NOISE * np.eye(len(signs))), np.float64)


def _ranks(numbers: Numbers) -> Numbers:
    ordered = np.sort(numbers)
    return (ordered.searchsorted(numbers, "left") + ordered.searchsorted(numbers, "right")) / 2
