"""A data set's features, and what takes the place of a removed one."""

import math
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from captum_gefa.engine.options import one_of, whole_number
from captum_gefa.games.image.blur import blur
from captum_gefa.games.table.game import _weights
from captum_gefa.games.table.players import find_players
from captum_gefa.games.table.summaries import summarised
from captum_gefa.games.tensor import arguments
from captum_gefa.models.containers import column_names, in_order, is_frame, settled
from quantus_metrics.arrays import as_rows, as_tensor, rows_of, widened
from quantus_metrics.classifier import Classifier
from quantus_metrics.frames import Cells, as_row, baseline_rows, is_numeric

#: Ways to take out a token, and the games' names for them.
ABSENCES = {"remove": "remove", "zero_embedding": "zero"}
_LEVELS: dict[str, Any] = {"mean": torch.mean, "black": torch.amin, "white": torch.amax}
BASELINES = ("blur", *_LEVELS, *ABSENCES)


@dataclass(frozen=True)
class Removal:
    """The user's settings; see `quantus_metrics.NAOPC`."""

    baseline: Any = 0.0
    feature_mask: Any = None
    frozen: Any = None
    pad_id: int | None = None
    special_ids: Sequence[int] = ()
    background: Any = None
    groups: Any = None
    feature_names: Any = None
    #: What the user calls `baseline`, for error messages.
    baseline_name: str = "perturb_baseline"

    def __post_init__(self) -> None:
        if isinstance(self.baseline, str):
            one_of(self.baseline_name, self.baseline, BASELINES)
        elif not isinstance(self.baseline, Sized) and not is_frame(self.baseline):
            as_tensor(self.baseline_name, self.baseline)
        if self.background is not None and not self.is_default:
            raise ValueError(f"give either {self.baseline_name} or background, not both")
        if self.groups is not None and self.feature_mask is not None:
            raise ValueError("give either groups or feature_mask, not both")
        if self.pad_id is not None:
            whole_number("pad_id", self.pad_id, minimum=0)
        as_tensor("special_ids", list(self.special_ids))

    @property
    def is_default(self) -> bool:
        return isinstance(self.baseline, Real) and self.baseline == 0

    @property
    def is_shaps(self) -> bool:
        """Whether the game is given in `GEFAExplainer`'s terms."""
        return any(own is not None for own in (self.background, self.groups, self.feature_names))

    @property
    def absence(self) -> str | None:
        return ABSENCES.get(self.baseline) if isinstance(self.baseline, str) else None

    @property
    def needs_tokens(self) -> bool:
        return bool(self.absence or self.pad_id is not None or len(self.special_ids))


class Examples:
    """Checked inputs, on the CPU, each element of which belongs to one feature or to none.

    Parameters
    ----------
    classifier : Classifier or None
        The model, which tells whether integers are token ids, and how they are padded.
    keywords : mapping, optional
        For the model. An array with one row per example goes with its example.
    as_numbers : bool
        Hold a frame by its numbers, whatever the model.
    """

    def __init__(
        self,
        inputs: Any,
        removal: Removal,
        classifier: Classifier | None,
        channel_first: bool | None = None,
        keywords: Mapping[str, Any] | None = None,
        name: str = "x_batch",
        as_numbers: bool = False,
    ) -> None:
        #: The inputs and the settings as the user gave them.
        self.source, self.given = (inputs := settled(inputs)), removal
        self._channel_first = channel_first
        if classifier is not None:
            classifier.check_columns(name, inputs)
            if removal.is_shaps:
                classifier.offer_arrays(inputs)
        self._hold(name, classifier, as_numbers)
        self._name_groups()
        self.keywords, self.row_keywords = _split_keywords(keywords or {}, len(self))
        self.is_tokens = holds_tokens(self.inputs, removal, classifier, self.first_keywords)
        self.pad_id = removal.pad_id
        if self.is_tokens and self.pad_id is None and classifier is not None:
            self.pad_id = classifier.pad_id
        #: Like the inputs, False on padding. None unless they are token ids.
        self.real = self._real() if self.is_tokens else None
        groups, fixed = torch.broadcast_tensors(self._groups(), self._fixed())
        ids, numbers = groups[~fixed].unique(return_inverse=True)
        self.n_features = len(ids)
        #: Each element's feature, or -1; it broadcasts to the inputs.
        self.features = torch.full_like(groups, -1).masked_scatter(~fixed, numbers)
        self._baseline = self._given_baseline() if self.pool is None else None
        if self.is_tokens and classifier is not None and classifier.is_transformer:
            self._check_ids(name, classifier)

    def __len__(self) -> int:
        return len(self.inputs)

    def decoded(self, rows: Tensor) -> Any:
        """Rows like `inputs`, as the model takes them."""
        return rows if self.cells is None else self.cells.decoded(rows)

    @property
    def plane(self) -> tuple[int, ...] | None:
        """The height and width of images whose features are their pixels."""
        if self.inputs.ndim != 4 or self.removal.feature_mask is not None:
            return None
        shape = self.inputs.select(self.channel_axis or 1, 0).shape[1:]
        return shape if shape.numel() == self.n_features else None

    @property
    def first_keywords(self) -> dict[str, Any]:
        """The model's keywords for the first example alone."""
        return self.keywords | {name: rows[:1] for name, rows in self.row_keywords.items()}

    @property
    def channel_axis(self) -> int | None:
        """As told, or else the shorter of the second and the last axis."""
        shape, first = self.inputs.shape, self._channel_first
        if len(shape) == 2:
            return None
        if first is None and len(shape) == 3 and shape[1] == shape[2] > 1:
            raise ValueError(
                f"in inputs of shape {tuple(shape)}, either axis could hold the channels; pass "
                "channel_first, or give grey images a channel axis of size 1"
            )
        if first is None:
            first = len(shape) > 4 or shape[-1] >= min(shape[1:-1])
        return 1 if first else len(shape) - 1

    @property
    def mask_id(self) -> int | None:
        """The one id that replaces every removed token, if that is the baseline."""
        if self.is_tokens and self._baseline is not None and self._baseline.numel() == 1:
            return int(self._baseline)
        return None

    def baseline(self, rows: slice) -> Tensor:
        """What these rows become when all is removed, if not a pool's; it broadcasts to them."""
        if self._baseline is not None:
            return rows_of(self._baseline, rows)
        inputs = self.inputs[rows]
        if self.removal.baseline == "blur":
            return self._blurred(inputs)
        level = _LEVELS[self.removal.baseline](inputs.double().flatten(1), 1)
        level = level if inputs.is_floating_point() else level.round()
        return level.to(inputs.dtype).view(-1, *[1] * (inputs.ndim - 1))

    def by_channel(self, baseline: Tensor) -> Tensor:
        """For images, one value per channel is a colour."""
        axis = (self.channel_axis or 1) if self.inputs.ndim == 4 else None
        if axis is None or baseline.shape != (self.inputs.shape[axis],):
            return baseline
        return baseline.reshape(1, -1, 1, 1).movedim(1, axis)

    def _hold(self, name: str, classifier: Classifier | None, as_numbers: bool) -> None:
        """Make tensors of the inputs, and of the baseline or the pool."""
        given, columns = self.given, column_names(self.source)
        by_column = ("baseline", "feature_mask", "frozen")
        self.removal = replace(
            given, **{k: in_order(getattr(given, k), columns) for k in by_column}
        )
        summary = summarised(given.background)
        pool = as_row(settled(given.background)) if summary is None else summary.rows
        if summary is not None and given.groups is None and given.feature_mask is None:
            self.removal = replace(self.removal, groups=summary.groups)
        #: The rows of the pool, or of a frame's baseline, before they became a tensor.
        self.references = pool
        #: A frame's table, if `inputs` are places in it.
        self.cells: Cells | None = None
        if columns is None or given.needs_tokens or (classifier and classifier.is_transformer):
            self.inputs = as_rows(name, self.source)
        else:
            by_name = classifier is not None and not classifier.takes_numbers
            pool = self._hold_frame(
                name, not as_numbers and (by_name or not is_numeric(self.source))
            )
        #: The background's rows, like `inputs`, and their shares.
        self.pool = self.weights = None
        if pool is not None:
            self.inputs = widened(self.inputs, pool := as_tensor("background", pool))
            self.pool = arguments.check_background(pool, (self.inputs,))[0]
            self.weights = _weights(summary and summary.weights, len(self.pool))

    def _hold_frame(self, name: str, coded: bool) -> Tensor | None:
        """Gives the pool, if there is one."""
        pooled = self.references is not None
        other = "background" if pooled else self.given.baseline_name
        if not pooled:
            self.references = baseline_rows(other, self.given.baseline, self.source)
        cells = Cells((name, other), self.source, self.references, coded)
        self.inputs, self.cells = cells.inputs, cells if coded else None
        if not pooled:
            self.removal = replace(self.removal, baseline=cells.references)
        return cells.references if pooled else None

    def _name_groups(self) -> None:
        """`groups` and `feature_names` mean what they do to `GEFAExplainer`."""
        removal, shape = self.removal, tuple(self.inputs.shape[1:])
        self.group_names = None
        if removal.groups is None and removal.feature_names is None:
            return
        names = column_names(self.source) or removal.feature_names
        players = find_players(removal.groups, shape, names)
        if removal.feature_mask is None and (removal.groups is not None or players.group_names):
            mask = players.of_element.reshape(1, *shape)
            self.removal = replace(removal, feature_mask=mask, groups=None)
            self.group_names = players.group_names

    def _check_ids(self, name: str, classifier: Classifier) -> None:
        size = classifier.n_token_ids
        given = {name: self.inputs[self.real], self.removal.baseline_name: self._baseline}
        for argument, ids in given.items():
            if size and ids is not None and len(odd := ids[(ids < 0) | (ids.long() >= size)]):
                raise ValueError(
                    f"{argument} holds the token id {int(odd[0])}, but the model's run from 0 "
                    f"to {size - 1}"
                )

    def _blurred(self, inputs: Tensor) -> Tensor:
        axis = self.channel_axis or 1
        first = inputs.movedim(axis, 1)
        blurred = blur(first[:, :, None])[:, :, 0] if first.ndim == 3 else blur(first)
        return blurred.movedim(1, axis)

    def _given_baseline(self) -> Tensor | None:
        name, baseline = self.removal.baseline_name, self.removal.baseline
        if not isinstance(baseline, str):
            try:
                given = self.by_channel(as_tensor(name, baseline))
                return arguments.check_baselines(given, (self.inputs,))[0]
            except ValueError as error:
                message = str(error).replace("baselines", name, 1).partition("; pass a pool")[0]
                raise ValueError(message) from None
        if self.is_tokens and not self.removal.absence:
            raise ValueError(
                f"{name}={baseline!r} has no meaning for token ids; use 'remove', "
                "'zero_embedding' or a token's id"
            )
        if baseline == "blur" and self.inputs.ndim == 2:
            raise ValueError(f"{name}='blur' needs images or series with a channel axis")
        return None

    def _groups(self) -> Tensor:
        if self.removal.feature_mask is not None:
            mask = as_tensor("feature_mask", self.removal.feature_mask)
            return arguments.check_feature_mask(self.with_channels(mask), (self.inputs,))[0]
        shape = [1, *self.inputs.shape[1:]]
        shape[self.channel_axis or 0] = 1
        return torch.arange(math.prod(shape)).view(shape)

    def _fixed(self) -> Tensor:
        frozen = self.removal.frozen
        frozen = None if frozen is None else self.with_channels(as_tensor("frozen", frozen))
        fixed = arguments.check_frozen(frozen, (self.inputs,))[0]
        if self.real is None:
            return fixed
        special = torch.tensor(list(self.removal.special_ids), dtype=torch.long)
        return fixed | ~self.real | torch.isin(self.inputs.long(), special)

    def with_channels(self, mask: Tensor) -> Tensor:
        """An image's (height, width) or (examples, height, width) map, with a channel axis."""
        if self.inputs.ndim != 4 or mask.ndim not in (2, 3):
            return mask
        axis = self.channel_axis or 1
        plane = self.inputs.select(axis, 0).shape
        if mask.shape == plane[1:]:
            return mask[None].unsqueeze(axis)
        return mask.unsqueeze(axis) if mask.shape == plane else mask

    def _real(self) -> Tensor:
        given = self.row_keywords.get("attention_mask")
        if given is None:
            return self.inputs.long() != (-1 if self.pad_id is None else self.pad_id)
        if given.shape != self.inputs.shape:
            raise ValueError(
                f"attention_mask has shape {tuple(given.shape)}, and the ids "
                f"{tuple(self.inputs.shape)}"
            )
        return given.bool()


def holds_tokens(
    inputs: Tensor, removal: Removal, classifier: Classifier | None, keywords: Mapping[str, Any]
) -> bool:
    """Rows of integers are ids if the settings or the model say so."""
    ids = inputs.ndim == 2 and not inputs.is_floating_point() and inputs.dtype != torch.bool
    if removal.needs_tokens and not ids:
        raise ValueError(
            f"pad_id, special_ids and {removal.baseline_name}='remove' or 'zero_embedding' need "
            f"integer token ids of shape (examples, tokens), not {inputs.dtype} of shape "
            f"{tuple(inputs.shape)}"
        )
    if not ids or classifier is None:
        return removal.needs_tokens
    classifier.meet(inputs[:1].clone(), **keywords)
    return removal.needs_tokens or bool(classifier.embeddings)


def _split_keywords(
    keywords: Mapping[str, Any], n_examples: int
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    by_row = {
        name: as_tensor(name, value)
        for name, value in keywords.items()
        if name == "attention_mask" or tuple(getattr(value, "shape", ()))[:1] == (n_examples,)
    }
    return {name: value for name, value in keywords.items() if name not in by_row}, by_row
