"""A few questions that the model answered in training, asked again to see that it is the same."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from captum_gefa.storage.fingerprints import digest
from shap_adapters.learned.removal import BaselineRemoval, MarginalRemoval, Removal

#: The most made-up rows, the most that a call asks, and the most numbers in all of them.
_MOST, PER_CALL, _ELEMENTS = 32, 8, 2**16
#: A blend of fewer rows than this would give them away.
_LEAST_ROWS = 8
#: A change of this share of the outputs' spread is taken for another device or precision.
SLACK = 0.02


@dataclass
class Probes:
    """Encoded rows with the model's outputs, and how far those may be off."""

    rows: Tensor
    outputs: Tensor
    tolerance: Tensor
    #: They are made up, or the game's own, so a file may hold them.
    made_up: bool = False
    #: The outputs have been through the link.
    linked: bool = False
    #: Calls take turns through the probes.
    turn: int = 0

    @classmethod
    def log(cls, removal: Removal, rows: Tensor) -> "Probes":
        """Ask about made-up rows like these, or about these if the model takes no others."""
        rows, count = rows.cpu(), _count(rows)
        real = removal.raw_outputs(rows[:16]).cpu()
        asked, outputs, made_up = rows[: min(count, 16)].clone(), real[:count], False
        if len(rows) >= _LEAST_ROWS:
            blend = _blend(rows, count, removal.box.codec.levels)
            if removal.references is not None:  # a file holds their categories, so `load` can ask
                blend = torch.cat([blend, removal.references[: count // 8]])
            try:
                asked, outputs, made_up = blend, removal.raw_outputs(blend).cpu(), True
            except Exception as error:  # a model may check its rows, and refuse them in any way
                if isinstance(error, ConnectionError | TimeoutError):
                    raise
        again = removal.raw_outputs(asked).cpu()
        if not torch.equal(again, outputs):
            again = removal.raw_outputs(torch.cat([asked] * math.ceil(_MOST / len(asked)))).cpu()
        noise = _distance(again.view(-1, *outputs.shape).sub(outputs).flatten(0, 1)).max()
        spread = torch.cat([real, outputs]).std(0)
        spread = spread.clamp_min(spread.max() if removal.box.probabilities else spread.median())
        tolerance = SLACK * spread + 4 * noise + rounding(removal, outputs)
        return cls(asked, outputs, tolerance, made_up)

    @classmethod
    def of_game(cls, removal: Removal) -> "Probes | None":
        """The baseline or the background, for a file that has no others."""
        if isinstance(removal, BaselineRemoval):
            rows, outputs = removal.baseline, removal.base[None].cpu()
        elif isinstance(removal, MarginalRemoval):
            rows, outputs = removal.background[:_MOST], removal.empty[:_MOST].cpu()
        else:
            return None
        linked = isinstance(removal, BaselineRemoval)
        return cls(rows, outputs, SLACK * outputs.abs().max() + 1e-6, linked=linked)

    def check(self, removal: Removal, everything: bool = False) -> int:
        """Refuse a model that answers differently. Returns the number of queries."""
        usable = removal.box.codec.decodable(self.rows).nonzero()[:, 0].roll(-self.turn)
        picked = usable if everything else usable[: min(_count(self.rows), PER_CALL)]
        if removal.box.model is None or not len(picked):
            return 0
        ask, misses = removal.model_outputs if self.linked else removal.raw_outputs, []
        for _ in range(2):  # a model that is seldom random will not be so twice on one row
            misses.append((ask(self.rows[picked]).cpu() - self.outputs[picked]).abs())
            miss = _distance(torch.stack(misses).amin(0))
            if (miss <= self.tolerance + rounding(removal, self.outputs)).all():
                self.turn += len(picked)
                return len(misses) * len(picked)
        raise ValueError(
            "model is not the one that the explainer was trained for: its outputs on rows that it "
            f"was asked about then have changed by {miss.max():.3g}. Train a new explainer"
        )


def _count(rows: Tensor) -> int:
    return min(max(_ELEMENTS // rows[0].numel(), 2), _MOST)


def _distance(differences: Tensor) -> Tensor:
    return differences.square().mean(0).sqrt()


def rounding(removal: Removal, outputs: Tensor) -> float:
    """How far the model's precision may move any of these outputs."""
    assert removal.box.model is not None
    return max(4 * removal.box.model.eps, 2e-5) * float(outputs.abs().max())


def _blend(rows: Tensor, count: int, levels: dict[int, int]) -> Tensor:
    """New rows. Each cell lies between those of two random rows, on the column's grid if any.

    Categories and small whole numbers may be codes, so they are drawn as they are. A column that
    names its rows is left empty.
    """
    rng = np.random.default_rng(int(digest(rows), 16))  # who knew the draws could undo them
    cells = rows.flatten(1).double().numpy()
    picks = rng.integers(len(cells), size=(count, cells.shape[1]))
    others = (picks + rng.integers(1, len(cells), picks.shape)) % len(cells)
    one, other = (np.take_along_axis(cells, own, 0) for own in (picks, others))
    blend = one + rng.uniform(0.25, 0.75, one.shape) * (other - one)
    sizes = np.abs(np.nan_to_num(cells))
    whole = (sizes % 1 == 0).all(0) & (sizes.max(0) < 2**53)
    grid = np.gcd.reduce(sizes[:, whole].astype(np.int64)).clip(1)
    blend[:, whole] = (blend[:, whole] / grid).round() * grid
    blend = np.where(whole & (sizes.max(0) < 256) & (rows.ndim == 2), one, blend)
    for column in levels:
        codes, counts = np.unique(cells[:, column], return_counts=True)
        one[::2, column] = codes[counts.argmax()]  # which a loaded explainer soon meets
        blend[:, column] = one[:, column] if 2 * len(codes) <= len(cells) else np.nan
    return torch.from_numpy(blend).to(rows.dtype).reshape(count, *rows.shape[1:])
