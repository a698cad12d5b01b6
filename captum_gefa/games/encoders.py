"""Sparing a stock BERT-like classifier the work on positions that cannot reach its output.

Those are the padding, and in the last layer all but the first position, which alone is read.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn


class _Layout(NamedTuple):
    """Each stretch is the first and the last module of a part that treats positions one by one."""

    layers: str
    #: Keys and values, which other positions read.
    shared: tuple[tuple[str, str], ...]
    own: tuple[tuple[str, str], ...]


def _alone(*names: str) -> tuple[tuple[str, str], ...]:
    return tuple((name, name) for name in names)


_BERT = _Layout(
    "encoder.layer",
    _alone("attention.self.key", "attention.self.value"),
    (
        *_alone("attention.self.query", "attention.output.dense"),
        ("intermediate.dense", "output.dense"),
    ),
)
_LAYOUTS = {
    "BertForSequenceClassification": _BERT,
    "ElectraForSequenceClassification": _BERT,
    "RobertaForSequenceClassification": _BERT,
    "XLMRobertaForSequenceClassification": _BERT,
    "DistilBertForSequenceClassification": _Layout(
        "transformer.layer",
        _alone("attention.k_lin", "attention.v_lin"),
        (*_alone("attention.q_lin", "attention.out_lin"), ("ffn.lin1", "ffn.lin2")),
    ),
}


class Encoder:
    """The stretches of a model that can skip positions. An unknown model has none."""

    def __init__(self, model: Any) -> None:
        self.on_tokens: list[list[nn.Module]] = []
        self.on_first: list[list[nn.Module]] = []
        layout = _LAYOUTS.get(type(model).__name__)
        if layout is None or not all(map(_is_stock, model.modules())):
            return
        try:
            *earlier, last = model.base_model.get_submodule(layout.layers)
            stretches = [(layer, names) for layer in earlier for names in layout.own]
            stretches += [(layer, names) for layer in (*earlier, last) for names in layout.shared]
            found = [list(map(layer.get_submodule, names)) for layer, names in stretches]
            self.on_first = [list(map(last.get_submodule, names)) for names in layout.own]
            self.on_tokens = found
        except (AttributeError, ValueError):  # laid out otherwise, or without layers
            return

    def skips_padding(self, device: torch.device) -> bool:
        """Finding the padding would make the host wait for an accelerator."""
        return bool(self.on_tokens) and device.type == "cpu"

    @contextmanager
    def skipping(self, attention_mask: Tensor) -> Iterator[None]:
        """A context for one call of the model, on rows that are padded on the right."""
        shape, device = attention_mask.shape, attention_mask.device
        parts = [(self.on_first, torch.arange(shape[0], device=device) * shape[1])]
        if self.skips_padding(device) and not attention_mask.all():
            parts.append((self.on_tokens, attention_mask.flatten().nonzero()[:, 0]))
        with ExitStack() as hooks:
            for stretches, places in parts:
                pick, put_back = _hooks(places, shape)
                for first, last in stretches:
                    hooks.enter_context(first.register_forward_pre_hook(pick))
                    hooks.enter_context(last.register_forward_hook(put_back))
            yield


def _is_stock(module: nn.Module) -> bool:
    """A user's own part may read any position, and compiled code would keep an old hook."""
    own = type(module).__module__.startswith(("transformers.", "torch.nn."))
    return own and "forward" not in vars(module) and not vars(module).get("_compiled_call_impl")


def _hooks(places: Tensor, shape: torch.Size) -> tuple[Any, Any]:
    """One hook to pick these places from (rows, length, width), and one to put them back."""
    thread = threading.get_ident()

    def pick(module: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
        if threading.get_ident() != thread or not args or args[0].shape[:-1] != shape:
            return None
        return (args[0].flatten(0, 1).index_select(0, places.to(args[0].device)),)

    def put_back(module: nn.Module, args: Any, output: Tensor) -> Tensor | None:
        if threading.get_ident() != thread or output.ndim != 2:
            return None
        whole = output.new_zeros(shape.numel(), output.shape[1])
        return whole.index_copy_(0, places.to(output.device), output).unflatten(0, shape)

    return pick, put_back
