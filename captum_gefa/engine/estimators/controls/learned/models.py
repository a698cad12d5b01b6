"""A process as a control: on the outputs as they are, or on warped ones.

Outputs are (games, sides, draws): each pair's smaller coalition and its complement, or one side.
"""

import torch
from torch import Tensor

from captum_gefa.engine.estimators.controls.learned.process import EVEN, ODD, WHOLE, Part, Process
from captum_gefa.engine.estimators.controls.learned.warps import Link, Shapes, best_mixture
from captum_gefa.engine.estimators.sample import Fit, Sample
from captum_gefa.engine.seeds import derive

#: A link is a table, and about this precise.
_LINK_ERROR = 3e-4


class Direct:
    """Of pairs, the values need only the odd part, and interactions the `whole`."""

    def __init__(self, signs: Tensor, outputs: Tensor, whole: bool = False) -> None:
        self.paired = outputs.shape[1] > 1
        self.process = Process(_parts(signs, outputs)[: 1 + whole])

    def tune(self, n: int, step: int | None) -> None:
        self.process.tune(n)

    def fit(self, n: int, sample: Sample | None) -> Fit:
        surface, residuals, held_out = self.process.condition(n)

        def predict(centred: Tensor, share: Tensor) -> Tensor:
            return _target(surface.at(centred.sign())[:, : 1 + self.paired])

        return Fit(surface.values(), residuals[:, 0], held_out[:, 0], predict)


class Warped:
    """g = link(process). `empty` and `unit` lead back to the model's own numbers."""

    def __init__(self, signs: Tensor, outputs: Tensor, empty: Tensor, unit: Tensor) -> None:
        self.signs, self.outputs, self.latent = signs, outputs, outputs
        self.shapes, self.process = Shapes(outputs, empty, unit), Process(_parts(signs, outputs))
        self.heights, self.slopes = (
            own.unflatten(1, outputs.shape[1:]) for own in self.shapes.at(outputs.flatten(1))
        )

    def tune(self, n: int, step: int | None) -> None:
        """The warp and the kernel depend on each other, so they are chosen in turn."""
        if step in (0, 2):
            whitened = self.process.whitened(_halves(self.heights[:, :, :n]))
            self.mixture = best_mixture(whitened, self.slopes[:, :, :n].flatten(1, 2))
            self.latent = (self.heights @ self.mixture[:, None, :, None])[..., 0]
            self.process.retarget(_parts(self.signs, self.latent))
        self.process.tune(n)

    def fit(self, n: int, sample: Sample | None) -> Fit:
        """Without a `sample`, it has no values."""
        surface, residuals, held_out = self.process.condition(n)
        link, sides = self.link(held_out), self.outputs.shape[1]

        def predict(centred: Tensor, share: Tensor) -> Tensor:
            return _target(link(surface.at(centred.sign())[:, :sides]))

        plain, held = (_target(self.misses(link, own, n)) for own in (residuals, held_out))
        if sample is None:
            return Fit(plain[:, :0], plain, held, predict)
        n_points = min(max(128 * sides * len(sample) // sample.n_players, 512), 4096)
        values, variance = surface.linked_values(link, n_points, derive(sample.seed, "values"))
        # A steep link errs rarely but widely, so a run may show none of the errors it expects.
        odd_share = (held_out[:, :1].square().mean(2) / _noise(held_out).square()).nan_to_num(0)
        expected = link.variance(self._predicted(held_out, n)).mean(1) * odd_share.clamp_max(
            1 / sides
        )
        unmet = (expected - held.square())[:, 3 - sides :] @ sample.cost[: n - 3 + sides, None]
        apart = values - values.mean(1, keepdim=True)
        rounding = _LINK_ERROR**2 * (values.var(1, keepdim=True) + apart.square())
        variance = variance + unmet.clamp_min(0) / 2 + rounding
        return Fit(values, plain, held, predict, variance=variance)

    def link(self, held_out: Tensor) -> Link:
        return Link(self.shapes, self.mixture, _noise(held_out))

    def misses(self, link: Link, residuals: Tensor, n: int) -> Tensor:
        """By side and in the outputs' units, from the process's by part."""
        return self.outputs[:, :, :n] - link(self._predicted(residuals, n))

    def _predicted(self, residuals: Tensor, n: int) -> Tensor:
        if self.outputs.shape[1] > 1:
            residuals = torch.stack([residuals.sum(1), residuals[:, 1] - residuals[:, 0]], 1)
        return self.latent[:, :, :n] - residuals


def _noise(held_out: Tensor) -> Tensor:
    return held_out.square().mean(2).sum(1, keepdim=True).sqrt()


def _halves(outputs: Tensor) -> list[Tensor]:
    """The odd and the even part of pairs; or single outputs."""
    return [_target(outputs), outputs.mean(1)][: outputs.shape[1]]


def _target(outputs: Tensor) -> Tensor:
    return (outputs[:, 0] - outputs[:, 1]) / 2 if outputs.shape[1] > 1 else outputs[:, 0]


def _parts(signs: Tensor, outputs: Tensor) -> list[Part]:
    parities = (ODD, EVEN) if outputs.shape[1] > 1 else (WHOLE,)
    return [Part(k, signs, own) for k, own in zip(parities, _halves(outputs), strict=True)]
