"""The game of a model on tensors: an absent player's elements come from a reference."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from captum_gefa.engine.queries.asking import ask
from captum_gefa.engine.queries.game import Queries, sum_dtype
from captum_gefa.games.base import BackgroundRows, Description, Layout, ModelGame, set_batch_size
from captum_gefa.games.tensor import arguments
from captum_gefa.games.tensor.arguments import Tensors
from captum_gefa.games.tensor.forward import Forward
from captum_gefa.models import Model
from captum_gefa.models.answers import with_rows
from captum_gefa.models.assumptions import BATCHES, REGROUPING, Assumptions
from captum_gefa.models.forms import as_given, row_size_of
from captum_gefa.storage.fingerprints import digest, row_digests

_COMPARED_AT_ONCE = 2**22


class TensorGame(ModelGame):
    """`model(*inputs, *args)[target]`, with absent groups at a baseline or a background row.

    It runs on the first input's device. The arguments take the forms of `GEFA.attribute`.

    Parameters
    ----------
    model : Model
        Anything else is taken for a deterministic one.
    batch_size : int or "auto"
        Copies of the batch in one call if `aligned`, otherwise rows. Error messages call it
        `batch_name`.
    aligned : bool
        Send whole copies of the batch, as Captum does. Otherwise each example is a game of its
        own, and skips the players that are at its own reference.
    """

    def __init__(
        self,
        model: Any,
        inputs: Tensor | Tensors,
        baselines: Any = None,
        target: Any = None,
        args: tuple[Any, ...] = (),
        feature_mask: Any = None,
        *,
        frozen: Any = None,
        background: Any = None,
        batch_size: int | str = "auto",
        batch_name: str = "batch_size",
        aligned: bool = True,
        assumptions: Assumptions | None = None,
    ) -> None:
        self.model = model = Model.of(model, stochastic=False, first=as_given)
        self.inputs = arguments.check_inputs(inputs)
        self.is_tuple = isinstance(inputs, tuple)
        self.n_examples, self.device = len(self.inputs[0]), self.inputs[0].device
        self.stochastic, self.aligned = model.stochastic, aligned
        self.assumptions = assumptions or Assumptions(model)
        self.forward = Forward(self.assumptions, self.inputs[0], target, args)
        self._set_references(baselines, background)
        self.groups = arguments.check_feature_mask(feature_mask, self.inputs)
        self.frozen = arguments.check_frozen(frozen, self.inputs)
        self.ids, self.players = _number_players(self.inputs, self.groups, self.frozen)
        self.n_players = len(self.ids)
        self._spreads = [_spreader(players) for players in self.players]
        set_batch_size(self, batch_size, batch_name, row_size_of(*self.inputs), model)
        if aligned and self.shrinks and self.stochastic is None:
            self.assumptions.offer(BATCHES)
        if self._may_share_base:
            self.regroup()

    def regroup(self) -> None:
        """Offer calls that are not whole copies of the batch. A function may count on those."""
        if self.aligned and self.n_examples > 1:
            self.assumptions.offer(REGROUPING)

    def masked(self, queries: Queries) -> Tensors:
        """The model's inputs for these queries, as new tensors."""
        period = queries.period
        if self.aligned and self.background_weights is None and period == self.n_examples:
            mixers = self._whole_batch
        else:
            mixers = [Mixer(*ends) for ends in self._ends(queries[:period] if period else queries)]
        pairs = zip(mixers, self._spreads, strict=True)
        return tuple([mix(spread(queries), period) for mix, spread in pairs])

    def evaluate(self, queries: Queries) -> Tensor:
        return self.read(self.forward.call(self.masked(queries), queries.examples), queries)

    def read(self, answer: Any, queries: Queries) -> Tensor:
        """The targets in what the model returned."""
        output = with_rows(self.model.read(answer, len(queries)), len(queries))
        return self.forward.target.select(output, queries.examples)

    def active(self, examples: Tensor, references: Tensor) -> Tensor:
        if self.background_weights is None:
            return self._off_baseline.index_select(0, examples)
        return self._active(examples, references)

    def background_outputs(self, references: Tensor) -> tuple[Tensor, int]:
        pool = references.to(self.device)
        doubted = REGROUPING in self.assumptions.offered and not self.assumptions.holds(REGROUPING)
        if self._may_share_base and not doubted:
            return BackgroundRows(self, self._all_targets).outputs(pool).transpose(0, 1), len(pool)
        examples = torch.arange(self.n_examples, device=self.device)
        queries = self._empty(examples.repeat(len(pool)), pool.repeat_interleave(len(examples)))
        return ask(self, queries).unflatten(0, (len(pool), -1)).transpose(0, 1), len(queries)

    def n_base_queries(self) -> int:
        return super().n_base_queries() * (1 if self._may_share_base else self.n_examples)

    def fingerprint(self) -> dict[str, str]:
        pool = self.background_weights is not None
        return {
            "inputs": digest(self.inputs),
            "background": digest(self.references if pool else None),
            "baselines": digest(None if pool else _collapsed(self.references)),
            "feature_mask": digest(_collapsed(self.groups)),
            "frozen": digest(_collapsed(self.frozen)),
            **self.forward.fingerprint(),
        }

    def example_fingerprints(self) -> dict[str, Tensor]:
        parts = {"inputs": self.inputs, "feature_mask": self.groups, "frozen": self.frozen}
        parts |= {"baselines": self.references} if self.background_weights is None else {}
        n, shapes = self.n_examples, [x.shape[1:] for x in self.inputs]
        return self.forward.example_fingerprints() | {
            name: row_digests(
                n, [t.expand(-1, *shape) for t, shape in zip(own, shapes, strict=True)]
            )
            for name, own in parts.items()
        }

    def describe(self) -> Description:
        double = any(x.dtype == torch.float64 for x in self.inputs)
        shapes = tuple(tuple(x.shape[1:]) for x in self.inputs)
        dtype = torch.float64 if double else torch.float32
        numbered = torch.equal(self.ids, torch.arange(self.n_players, device=self.device))
        return Description(
            player_names=None if numbered else list(map(str, self.ids.tolist())),
            layout=Layout(self.players, shapes, self.is_tuple, dtype),
        )

    def _all_targets(self, queries: Queries) -> Tensor:
        answer, n_rows = self.forward.call(self.masked(queries), queries.examples), len(queries)
        return self.forward.target.select_all(with_rows(self.model.read(answer, n_rows), n_rows))

    def _set_references(self, baselines: Any, background: Any) -> None:
        if background is None:
            self.references = arguments.check_baselines(baselines, self.inputs)
            return
        if baselines is not None:
            raise ValueError("give either baselines or background, not both")
        self.references = arguments.check_background(background, self.inputs)
        rows = len(self.references[0])
        dtype = sum_dtype(self.device)
        self.background_weights = torch.full((rows,), 1 / rows, dtype=dtype, device=self.device)

    @cached_property
    def _may_share_base(self) -> bool:
        """With every player absent, no argument tells the examples apart."""
        if self.background_weights is None:
            return False
        return self.forward.same_for_all and not any(frozen.any() for frozen in self.frozen)

    @cached_property
    def _whole_batch(self) -> list["Mixer"]:
        return list(map(Mixer, self.inputs, self.references))

    @cached_property
    def _off_baseline(self) -> Tensor:
        examples = torch.arange(self.n_examples, device=self.device)
        return self._active(examples, torch.zeros_like(examples))

    def _active(self, examples: Tensor, references: Tensor) -> Tensor:
        queries = self._empty(examples, references)
        step = max(_COMPARED_AT_ONCE // max(sum(x[0].numel() for x in self.inputs), 1), 1)
        starts = range(0, max(len(queries), 1), step)
        return torch.cat([self._differing(queries[start : start + step]) for start in starts])

    def _empty(self, examples: Tensor, references: Tensor) -> Queries:
        nobody = torch.zeros(1, self.n_players, dtype=torch.bool, device=self.device)
        return Queries(nobody.expand(len(examples), -1), examples, references)

    def _ends(self, queries: Queries) -> Iterator[tuple[Tensor, Tensor]]:
        """Per input, each query's row when all are present and when none is."""
        rows = queries.examples if self.background_weights is None else queries.references
        for x, reference in zip(self.inputs, self.references, strict=True):
            yield _pick(x, queries.examples), _pick(reference, rows)

    def _differing(self, queries: Queries) -> Tensor:
        n = len(queries)
        # Column 0 collects the frozen elements.
        found = torch.zeros(n, self.n_players + 1, dtype=torch.uint8, device=self.device)
        for players, (x, reference) in zip(self.players, self._ends(queries), strict=True):
            differs = arguments.differing(x, reference)
            columns = _pick(players, queries.examples) + 1
            shape, size = (n, *x.shape[1:]), math.prod(x.shape[1:])
            columns, differs = (
                t.to(self.device).expand(shape).reshape(n, size) for t in (columns, differs)
            )
            found.scatter_reduce_(1, columns, differs.to(torch.uint8), "amax")
        return found[:, 1:].bool()


def _collapsed(tensors: Tensors) -> Tensors:
    return tuple(map(arguments.collapsed, tensors))


def _pick(tensor: Tensor, rows: Tensor) -> Tensor:
    """The given rows, or the only one, to be broadcast."""
    return tensor if len(tensor) == 1 else tensor.index_select(0, rows.to(tensor.device))


def _number_players(inputs: Tensors, groups: Tensors, frozen: Tensors) -> tuple[Tensor, Tensors]:
    """The sorted ids that are in play, and per input each element's player, -1 if frozen."""
    pairs = [torch.broadcast_tensors(*pair) for pair in zip(groups, frozen, strict=True)]
    used = [
        (group[~fixed] if x.numel() else group.new_empty(0)).to(inputs[0].device)
        for x, (group, fixed) in zip(inputs, pairs, strict=True)
    ]
    ids = torch.cat(used).unique()
    players = tuple(
        torch.searchsorted(ids.to(x.device), group.contiguous()).masked_fill(
            fixed | (x.numel() == 0), -1
        )
        for x, (group, fixed) in zip(inputs, pairs, strict=True)
    )
    return ids, players


def _spreader(players: Tensor) -> Callable[[Queries], Tensor]:
    """The cheapest map from coalitions to the presence of one input's elements."""
    flat = players.reshape(len(players), math.prod(players.shape[1:]))
    start = int(flat[0, 0]) if flat.numel() else 0
    stop = start + flat.shape[1]
    in_order = start >= 0 and bool((flat == torch.arange(start, stop, device=flat.device)).all())
    has_frozen = bool((flat < 0).any())

    def spread(queries: Queries) -> Tensor:
        masks = queries.masks.to(flat.device)
        if in_order and masks.shape[1:] == players.shape[1:]:
            return masks
        if in_order:
            return masks[:, start:stop].reshape(len(masks), *players.shape[1:])
        columns = _pick(flat, queries.examples)
        if has_frozen:
            masks, columns = torch.nn.functional.pad(masks, (1, 0), value=True), columns + 1
        return masks.gather(1, columns.expand(len(masks), -1)).view(len(masks), *players.shape[1:])

    return spread


_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
#: Below this many elements, one slow operation is quicker than several fast ones.
_FEW = 2**13


class Mixer:
    """`torch.where(present, x, reference)` for any number of masks, as new, contiguous tensors."""

    def __init__(self, x: Tensor, reference: Tensor) -> None:
        self.x, self.reference = x, reference
        self.integers = _INTEGERS.get(x.element_size()) if x.device.type == "cpu" else None

    def __call__(self, present: Tensor, period: int = 0) -> Tensor:
        """With a `period`, the rows of `x` and `reference` stand for every run of that many."""
        rows, *rest = present.shape
        if period:
            present = present.view(rows // period, period, *rest)
        if self.integers is None or present.numel() < _FEW:
            mixed = torch.where(present, self.x, self.reference)
        else:
            mixed = self._by_bits(
                torch.from_numpy(present.numpy().astype(f"i{self.x.element_size()}"))
            )
        return (mixed.flatten(0, 1) if period else mixed).contiguous()

    def _by_bits(self, present: Tensor) -> Tensor:
        """On a CPU `where` is not vectorised and takes as long as a small network.

        Working on the numbers' bits is ten times faster, and as exact.
        """
        absent, change = self._bits
        whole = present.shape[1 - change.ndim :] == change.shape[1:]
        mixed = torch.addcmul(absent, present, change, out=present if whole else None)
        return mixed.view(self.x.dtype)

    @cached_property
    def _bits(self) -> tuple[Tensor, Tensor]:
        assert self.integers is not None
        bits = self.x.view(self.integers)
        change = bits - self.reference.view(self.integers)  # may wrap around, which the sum undoes
        return bits - change, change
