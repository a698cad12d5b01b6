"""Sparing a BERT-like classifier the work on positions that cannot reach its output.

Those are the padding, and in the last layer all but the first position, which alone is read.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from captum_gefa.models.modules import takes_hooks


class _Layout(NamedTuple):
    """Each stretch is the first and the last module of a part that treats positions one by one."""

    layers: str
    #: Keys and values, which other positions read.
    shared: tuple[tuple[str, str], ...]
    own: tuple[tuple[str, str], ...]


def _alone(*names: str) -> tuple[tuple[str, str], ...]:
    return tuple((name, name) for name in names)


#: The two ways in which BERT's relatives name their parts. A check decides if a model may skip.
_LAYOUTS = (
    _Layout(
        "encoder.layer",
        _alone("attention.self.key", "attention.self.value"),
        (
            *_alone("attention.self.query", "attention.output.dense"),
            ("intermediate.dense", "output.dense"),
        ),
    ),
    _Layout(
        "transformer.layer",
        _alone("attention.k_lin", "attention.v_lin"),
        (*_alone("attention.q_lin", "attention.out_lin"), ("ffn.lin1", "ffn.lin2")),
    ),
)


class Encoder:
    """The stretches of a model that could skip positions. One laid out otherwise has none."""

    def __init__(self, model: Any) -> None:
        self.on_tokens: list[list[nn.Module]] = []
        self.on_first: list[list[nn.Module]] = []
        for layout in _LAYOUTS if takes_hooks(model) else ():
            with suppress(AttributeError, ValueError):
                self._find(model.base_model, layout)

    def _find(self, body: nn.Module, layout: _Layout) -> None:
        layers: Any = body.get_submodule(layout.layers)
        if any(part._forward_hooks or part._forward_pre_hooks for part in _parts(layers)):
            return  # a user's hook expects every position
        *earlier, last = layers
        stretches = [(layer, names) for layer in earlier for names in layout.own]
        stretches += [(layer, names) for layer in layers for names in layout.shared]
        on_tokens = [list(map(layer.get_submodule, names)) for layer, names in stretches]
        self.on_first = [list(map(last.get_submodule, names)) for names in layout.own]
        self.on_tokens = on_tokens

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


def _parts(layers: Any) -> Iterator[nn.Module]:
    return (part for layer in layers for part in layer.modules())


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
