"""What tells data, models and functions apart, the same in every process and on every device."""

import dataclasses
import functools
import hashlib
import inspect
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import CodeType
from typing import Any, SupportsBytes
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from captum_gefa.models.containers import as_pandas, is_frame, is_series, is_sparse


def digest(*parts: object) -> str:
    """Hash tensors, arrays, strings, numbers and nests of them. Other objects count by type."""
    hasher = hashlib.sha256()
    for piece in _pieces(parts):
        hasher.update(len(piece).to_bytes(8, "little"))
        hasher.update(piece)
    return hasher.hexdigest()[:32]


def _pieces(part: object) -> Iterator[bytes | memoryview]:
    if isinstance(part, torch.Tensor):
        yield f"{part.dtype}{tuple(part.shape)}".encode()
        if part.numel():
            flat = part.detach().cpu().reshape(-1).clone(memory_format=torch.contiguous_format)
            yield flat.view(torch.uint8).numpy().data
    elif isinstance(part, np.ndarray):
        yield f"{part.dtype}{part.shape}".encode()
        if part.dtype.kind in "OT":
            yield repr(part.tolist()).encode(errors="backslashreplace")
        else:
            yield part.tobytes()
    elif isinstance(part, np.generic):
        yield from _pieces(part.item())
    elif isinstance(part, Mapping):
        yield from _pieces(sorted(part.items(), key=lambda item: str(item[0])))
    elif isinstance(part, list | tuple):
        yield f"[{len(part)}".encode()
        for item in part:
            yield from _pieces(item)
    elif part is None or isinstance(part, str | bytes | int | float):
        yield ascii(part).encode()
    else:
        yield type(part).__qualname__.encode()


# Per trained explainer, the weights of the first model of each architecture that it was given.
_FIRST_SEEN: WeakKeyDictionary[Any, dict[str, set[str]]] = WeakKeyDictionary()
_DEPTH = 4


def architecture(model: nn.Module) -> str:
    """A hash of the kinds of a module's layers, and the names and shapes of its weights."""
    shapes = [(name, getattr(value, "shape", None)) for name, value in model.state_dict().items()]
    return digest(shapes, [type(layer).__name__ for layer in model.modules()])


def weights(model: nn.Module) -> str:
    """A hash of a module's weights and buffers."""
    return digest(list(model.state_dict().values()))


def check_same_model(explainer: Any, model: Any) -> None:
    """Refuse a model whose weights differ from those that a trained explainer stands for.

    The model and the explainer's `forward_func` may wrap or copy each other. An explainer may
    have no `forward_func`, or see it changed in place, so the first model given is noted too.
    """
    if not isinstance(model, nn.Module):
        return
    roots = named_modules(getattr(explainer, "forward_func", None))
    given = first = {digest(weight) for weight in model.parameters()}
    known = given
    if roots != [model]:
        known = {digest(weight) for root in roots for weight in root.parameters()}
    related = known <= given or given <= known
    with suppress(TypeError):  # the explainer cannot be a key
        if related:
            first = _FIRST_SEEN.setdefault(explainer, {}).setdefault(architecture(model), given)
    if not related or given != first:
        raise ValueError(
            f"this {type(explainer).__name__} stands for a model with other weights, and cannot "
            "explain the one given. Randomisation metrics such as MPRT change the weights: they "
            "need an explainer that is built on the model it is given, as GEFA is"
        )


def describe(thing: Any, code: bool = False, depth: int = _DEPTH) -> Any:
    """What `digest` needs to tell one function, with its settings, from another.

    A function counts by its name, its defaults and the plain values that it closes over. With
    `code`, so do its body and the modules and functions that it names.
    """
    inner = functools.partial(describe, code=code, depth=depth - 1)
    if isinstance(thing, str | bytes | int | float | Tensor | np.ndarray | np.generic | None):
        return thing
    if isinstance(thing, nn.Module):
        return architecture(thing), weights(thing)
    if isinstance(thing, type) or depth == 0:
        return getattr(thing, "__qualname__", type(thing).__qualname__)
    if isinstance(thing, dict):
        return {str(key): inner(value) for key, value in thing.items()}
    if isinstance(thing, list | tuple):
        return [inner(entry) for entry in thing]
    if isinstance(thing, functools.partial):
        return [inner(part) for part in (thing.func, thing.args, thing.keywords)]
    if isinstance(thing, CodeType):
        return thing.co_code, thing.co_names, inner(thing.co_consts)
    if inspect.ismethod(thing):
        return inner(thing.__self__), thing.__name__
    if inspect.isfunction(thing):
        settings = [thing.__defaults__, thing.__kwdefaults__, _closed_over(thing, code)]
        return thing.__qualname__, inner(settings), inner(thing.__code__) if code else None
    fields = getattr(thing, "__dict__", {})
    if not dataclasses.is_dataclass(thing):  # other attributes may be logs or counters
        fields = {name: value for name, value in fields.items() if isinstance(value, nn.Module)}
    return type(thing).__qualname__, inner(fields)


def _closed_over(function: Any, code: bool) -> dict[str, Any]:
    """Lists and dicts are left out: a function that holds one usually writes to it."""
    with suppress(ValueError):  # a variable of the closure has no value yet
        names = inspect.getclosurevars(function)
        found = {**names.globals, **names.nonlocals} if code else names.nonlocals
        skipped = (list, dict) if code else (list, dict, nn.Module)
        return {name: value for name, value in found.items() if not isinstance(value, skipped)}
    return {}


def named_by(model: Any) -> list[Any]:
    """The model, a method's owner, and what a function names or a partial binds."""
    found = [model, getattr(model, "__self__", None)]
    if isinstance(model, functools.partial):
        found += [*named_by(model.func), *model.args, *model.keywords.values()]
    elif inspect.isfunction(model):
        found += [*(model.__defaults__ or ()), *(model.__kwdefaults__ or {}).values()]
        with suppress(ValueError):  # a variable of the closure has no value yet
            names = inspect.getclosurevars(model)
            found += [*names.nonlocals.values(), *names.globals.values()]
    return found


def named_modules(model: Any) -> list[nn.Module]:
    """The modules among those."""
    return list({id(own): own for own in named_by(model) if isinstance(own, nn.Module)}.values())


def fingerprint(value: Any) -> Any:
    """A JSON value: a short setting as it is, so that errors can show it, or else a hash."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float):
        return value if np.isfinite(value) else repr(value)
    return {"hash": content_digest(value)}


def content_digest(*values: Any) -> str:
    """`digest`, which also looks into frames, images and tokenizers."""
    return digest(_content(values))


def networks(model: Any) -> list[nn.Module]:
    """The modules that the model names, a pipeline's among them."""
    return named_modules(model) or named_modules(getattr(model, "model", None))


def weights_digest(model: Any) -> str | None:
    """A hash of those modules' weights, if there are any."""
    states = [value for module in networks(model) for value in module.state_dict().values()]
    dense = [t for t in states if isinstance(t, Tensor) and not (t.is_meta or t.is_sparse)]
    weights = [t.dequantize() if t.is_quantized else t for t in dense]
    return digest(sorted(map(digest, weights))) if weights else None


def _content(value: Any) -> Any:
    if is_sparse(value):
        return _entries(value)
    if is_frame(value := as_pandas(value)):
        return [(str(name), _cells(column)) for name, column in value.items()]
    if is_series(value):
        return list(map(str, value.index)), _cells(value)
    if isinstance(value, SupportsBytes):
        return bytes(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {key: _content(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_content(item) for item in value]
    if hasattr(value, "getexif"):
        return value.mode, value.size, np.asarray(value), value.getpalette()
    if hasattr(value, "get_vocab"):
        return sorted(value.get_vocab().items())
    return value


def _entries(matrix: Any) -> Any:
    """The same for every format, and every order of storage."""
    own = matrix.tocsr(copy=True)
    own.sum_duplicates()
    own.eliminate_zeros()
    return own.shape, own.indptr.astype(np.int64), own.indices.astype(np.int64), own.data


def _cells(column: Any) -> Any:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind != "O":
        return column.to_numpy()
    return column.to_numpy(dtype=object, na_value=None)
