"""Rows of token ids with some tokens absent."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from captum_gefa.engine.queries.game import Queries
from captum_gefa.models.embeddings import zeroed


@dataclass(frozen=True)
class MaskedIds:
    """Rows of token ids, and what becomes of a token whose player is absent."""

    ids: Tensor  # (examples, width), any integer dtype
    owners: Tensor  # (examples, width) long: each token's player, or -1 if it always stays
    absence: str = "remove"
    #: For absence="mask".
    mask_id: int | None = None
    #: For absence="zero": the model's `unused_id`.
    zero_id: int | None = None
    #: Fills short rows. None: the model cannot ignore padding, so a batch has rows of one length.
    pad_id: int | None = None
    #: (examples, width) bool, False on the padding of `ids`. None: there is no padding.
    real: Tensor | None = None
    #: Rows keep the width and padding side of `ids`, instead of being trimmed to the longest.
    keep_width: bool = False
    #: Stands alone in a row that has lost all its tokens. None: such a row is all padding.
    empty_id: int | None = None
    #: Other inputs that go with the tokens, such as `token_type_ids`: (examples, width) each.
    extras: dict[str, Tensor] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.absence == "zero" and self.zero_id is None:
            raise ValueError("absence='zero' needs the model's token embedding")

    def inputs(self, queries: Queries, width: int | None = None) -> dict[str, Tensor]:
        """`input_ids`, `attention_mask` and the extras. Run the model inside `zeroing()`.

        `width` is the longest of `lengths`, if known; finding it waits for the device.
        """
        rows = queries.examples
        absent = self._absent(queries)
        inputs = {"input_ids": self.ids[rows], **{k: v[rows] for k, v in self.extras.items()}}
        kept = self._real[rows]
        if self.absence == "remove":
            kept = kept & ~absent
        else:
            stand_in = self.mask_id if self.absence == "mask" else self.zero_id
            inputs["input_ids"] = inputs["input_ids"].masked_fill(absent, stand_in or 0)
        if self.absence == "remove" or not self.keep_width:
            inputs, kept = self._closed_up(inputs, kept, width)
        return {**inputs, "attention_mask": kept.long()}

    def lengths(self, queries: Queries) -> Tensor:
        """(n,): how wide each query's row would be by itself."""
        if self.keep_width:
            return torch.full_like(queries.examples, self.ids.shape[1])
        lengths = self._real.sum(1)[queries.examples]
        if self.absence == "remove":
            sizes = self.sizes(queries.masks.shape[1])
            for start in range(0, len(queries), 1024):
                part = queries[start : start + 1024]
                lengths[start : start + 1024] -= (sizes[part.examples] * ~part.masks).sum(1)
        return lengths.clamp(min=1)

    def sizes(self, n_players: int) -> Tensor:
        """(examples, players): the number of tokens that each player owns."""
        counts = self.owners.new_zeros(len(self.owners), n_players + 1)
        return counts.scatter_add_(1, self.owners + 1, self._real.long())[:, 1:]

    def zeroing(self) -> AbstractContextManager[Any]:
        """A context in which absent tokens get the zero vector, if that is their absence."""
        return nullcontext() if self.zero_id is None else zeroed(self.zero_id)

    @cached_property
    def _real(self) -> Tensor:
        return torch.ones_like(self.ids, dtype=torch.bool) if self.real is None else self.real

    @cached_property
    def _pads_left(self) -> bool:
        return self.keep_width and bool(self._real[:, -1].sum() > self._real[:, 0].sum())

    def _absent(self, queries: Queries) -> Tensor:
        present = nn.functional.pad(queries.masks, (1, 0), value=True)
        owners = self.owners[queries.examples]
        return ~present.gather(1, owners + 1) & self._real[queries.examples]

    def _closed_up(
        self, inputs: dict[str, Tensor], kept: Tensor, width: int | None
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Move the kept tokens together, in order, and pad what is left."""
        if kept.shape[1] == 0:
            inputs = {key: nn.functional.pad(rows, (0, 1)) for key, rows in inputs.items()}
            kept = nn.functional.pad(kept, (0, 1))
        order = (kept if self._pads_left else ~kept).byte().argsort(dim=1, stable=True)
        if not self.keep_width:
            order = order[:, : width or max(int(kept.sum(1).max()), 1)]
        kept = kept.gather(1, order)
        fills = dict.fromkeys(inputs, 0) | {"input_ids": self.pad_id or 0}
        inputs = {k: v.gather(1, order).masked_fill(~kept, fills[k]) for k, v in inputs.items()}
        if self.empty_id is not None:
            edge, empty = -1 if self._pads_left else 0, ~kept.any(1)
            inputs["input_ids"][:, edge].masked_fill_(empty, self.empty_id)
            kept[:, edge] |= empty
        return inputs, kept
