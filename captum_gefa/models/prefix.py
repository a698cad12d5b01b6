"""The keys and values of tokens that begin every row, computed once."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from captum_gefa.models.model import Model
from captum_gefa.models.narrowing import only_at

#: What versions of transformers call the keys and values.
CACHE_NAMES = ("cache", "past_key_values")


class SharedPrefix:
    """The first `length` tokens of a decoder's rows. `head` is its output layer, if known."""

    def __init__(self, model: Model, length: int, head: nn.Module | None) -> None:
        self.model, self.length, self.head = model, length, head
        self._cache: Any = None

    @property
    def is_computed(self) -> bool:
        return self._cache is not None

    def continued(self, input_ids: Tensor, attention_mask: Tensor) -> dict[str, Any]:
        """The keywords that give the model only the rest of these rows."""
        if self._cache is None:
            ids = input_ids[:1, : self.length]
            given = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "use_cache": True}
            with only_at(self.head, ids.new_zeros(1, 1)):  # no logits are read
                answer = self.model.run(self.model.function, **given)
            self._name = CACHE_NAMES[CACHE_NAMES[0] not in answer]
            self._cache = answer[self._name]
        cache = copy.deepcopy(self._cache)  # a call appends to it
        cache.reorder_cache(input_ids.new_zeros(len(input_ids)))
        rest = {"input_ids": input_ids[:, self.length :], "attention_mask": attention_mask}
        return rest | {self._name: cache, "use_cache": True}
