"""How many rows a model gets at once, on which device, and whether it is fit to be queried."""

import functools
import inspect
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain

import torch
from torch import Tensor, nn

from captum_gefa._warn import warn
from captum_gefa.engine.game import Game
from captum_gefa.engine.options import whole_number

#: An integer is usually an id, which the model turns into about this many floats.
EMBEDDING_WIDTH = 512
#: A CPU gains nothing from batches beyond its caches, and may be killed when memory runs out.
_CPU_ELEMENTS, _CPU_ROWS = 2**20, 2**13
_ACCELERATOR_ELEMENTS, _ACCELERATOR_ROWS = 2**23, 2**17
#: Peak bytes of activations per input element, with room to spare for a convolutional network.
_BYTES_PER_ELEMENT = 1024


def set_batch_size(
    game: Game, requested: int | str, name: str, row_size: int, model: object = None
) -> None:
    """Set `game.batch_size` and `game.shrinks` from the user's argument, called `name`.

    A number counts rows, or copies of the batch if the game is aligned. "auto" suits
    `game.device` and rows of `row_size` floats, and is halved when memory runs out.
    """
    copy = game.n_examples if game.aligned else 1
    game.shrinks = isinstance(requested, str)
    if not game.shrinks:
        game.batch_size = whole_number(name, requested, minimum=1) * copy
    elif requested == "auto":
        game.batch_size = max(auto_batch_size(game.device, row_size, model) // copy, 1) * copy
    else:
        raise ValueError(f"{name} must be a positive integer or 'auto', not {requested!r}")


def auto_batch_size(device: torch.device, row_size: int, model: object = None) -> int:
    """The number of rows of `row_size` floats that suits the device."""
    weights = sum(p.numel() for module in modules_of(model) for p in module.parameters())
    row_size = max(row_size, math.isqrt(weights), 1)  # a narrow input may feed wide layers
    elements, rows = _ACCELERATOR_ELEMENTS, _ACCELERATOR_ROWS
    if device.type == "cpu":
        elements, rows = _CPU_ELEMENTS, _CPU_ROWS
    elif device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        elements = (torch.cuda.mem_get_info(device)[0] + cached) // _BYTES_PER_ELEMENT
    return max(min(elements // row_size, rows), 1)


def row_size_of(*batches: Tensor) -> int:
    """The floats that one row of these tensors becomes inside a model."""
    return sum(
        math.prod(batch.shape[1:]) * (EMBEDDING_WIDTH if _holds_ids(batch) else 1)
        for batch in batches
    )


def device_of(model: object, default: torch.device | str = "cpu") -> torch.device:
    """Where a module, or a module's method, keeps its first weights."""
    owner = getattr(model, "__self__", model)
    if isinstance(owner, nn.Module):
        for tensor in chain(owner.parameters(), owner.buffers()):
            if not tensor.is_meta:
                return tensor.device
    return torch.device(default)


def modules_of(model: object) -> list[nn.Module]:
    """The modules in plain sight: the model, a method's owner, or those that a function names."""
    found = in_sight(model)
    return list({id(item): item for item in found if isinstance(item, nn.Module)}.values())


def in_sight(model: object) -> list[object]:
    """The model, a method's owner, and what a function names or a partial binds."""
    found = [model, getattr(model, "__self__", None)]
    if isinstance(model, functools.partial):
        found += [*in_sight(model.func), *model.args, *model.keywords.values()]
    elif inspect.isfunction(model):
        found += [*(model.__defaults__ or ()), *(model.__kwdefaults__ or {}).values()]
        with suppress(ValueError):  # a variable of the closure has no value yet
            names = inspect.getclosurevars(model)
            found += [*names.nonlocals.values(), *names.globals.values()]
    return found


def warn_if_training(model: object, stochastic: bool | None = None) -> None:
    """Warn of batch norm in training mode, and of dropout unless the user declared randomness.

    `stochastic` is None where the user has no such argument.
    """
    layers = _training_layers(model)
    if any("BatchNorm" in _kind(layer) for layer in layers):
        warn(
            "the model is in training mode, where batch norm makes each output depend on the "
            "other rows of its batch; call model.eval() first"
        )
    elif not stochastic and any(map(_drops, layers)):
        advice = "" if stochastic is None else ", or pass stochastic=True if that is intended"
        warn(
            "the model is in training mode, where dropout makes its outputs random; call "
            f"model.eval() first{advice}"
        )


@contextmanager
def keeping_statistics(model: object) -> Iterator[None]:
    """Undo what masked rows do to the running statistics of norm layers in training mode."""
    layers = [layer for layer in _training_layers(model) if "Norm" in _kind(layer)]
    saved = [(buffer, buffer.clone()) for layer in layers for buffer in layer.buffers(False)]
    try:
        yield
    finally:
        for buffer, before in saved:
            buffer.copy_(before)


def _holds_ids(tensor: Tensor) -> bool:
    return tensor.dtype in (torch.int32, torch.int64)


def _training_layers(model: object) -> list[nn.Module]:
    return [layer for module in modules_of(model) for layer in module.modules() if layer.training]


def _kind(layer: nn.Module) -> str:
    """The names of the layer's classes. TorchScript keeps only a name."""
    names = [cls.__name__ for cls in type(layer).__mro__]
    return " ".join([getattr(layer, "original_name", ""), *names])


def _drops(layer: nn.Module) -> bool:
    if "Dropout" in _kind(layer):
        return bool(getattr(layer, "p", 1))
    # Attention, recurrent and stochastic-depth layers hold a bare rate.
    rates = (getattr(layer, name, None) for name in ("dropout", "drop_prob"))
    return any(isinstance(rate, float) and rate > 0 for rate in rates)
