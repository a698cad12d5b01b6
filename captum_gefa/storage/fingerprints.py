"""What tells data, models and functions apart, the same in every process and on every device.

Data is told by a `digest` of its content. A model is best told by its answers, and its weights are
a second opinion. A function that is too dear to call again is told by its `inventory`.
"""

import copyreg
import dis
import functools
import hashlib
import inspect
import math
import os
import sys
import sysconfig
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any, SupportsBytes

import numpy as np
import torch
from torch import Tensor, nn

from captum_gefa._warn import PACKAGES
from captum_gefa.engine.seeds import bits
from captum_gefa.models.containers import as_pandas, is_frame, is_series, is_sparse

PLAIN = str | bytes | int | float | np.generic | None
_DEPTH = 64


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


def content_digest(*values: Any) -> str:
    """`digest`, which also looks into frames, images and tokenizers."""
    return digest(_content(values))


def fingerprint(value: Any) -> Any:
    """A JSON value: a short setting as it is, so that errors can show it, or else a hash."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float):
        return value if np.isfinite(value) else repr(value)
    return {"hash": content_digest(value)}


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


def networks(model: Any) -> list[nn.Module]:
    """The modules that the model names, a pipeline's among them."""
    return named_modules(model) or named_modules(getattr(model, "model", None))


def weights_digest(model: Any) -> str | None:
    """A hash of those modules' weights, if there are any."""
    states = [value for module in networks(model) for value in module.state_dict().values()]
    dense = [t for t in states if isinstance(t, Tensor) and not (t.is_meta or t.is_sparse)]
    weights = [t.dequantize() if t.is_quantized else t for t in dense]
    return digest(sorted(map(digest, weights))) if weights else None


def architecture(model: nn.Module) -> str:
    """A hash of the kinds of a module's layers, and the names and shapes of its weights."""
    shapes = [(name, getattr(value, "shape", None)) for name, value in model.state_dict().items()]
    return digest(shapes, [type(layer).__name__ for layer in model.modules()])


def inventory(thing: Any) -> dict[str, Any]:
    """A JSON tree of hashes, one for each value that a function or an object holds or names.

    The user's functions and classes count with their code and globals. A library's count by name,
    and by what they close over.
    """
    names: dict[Any, str] = {}
    waiting: list[Any] = []

    def walk(own: Any, seen: dict[int, Any], depth: int = _DEPTH) -> Any:
        if _is_data(own):
            return content_digest(own)
        if isinstance(own, FunctionType | type):  # listed once, however many name it
            if own not in names:
                namesakes = sum(other.__qualname__ == own.__qualname__ for other in names)
                names[own] = f"{own.__qualname__} {namesakes}"
                waiting.append(own)
            return names[own]
        if id(own) in seen or not depth:
            return type(own).__qualname__
        seen[id(own)] = own
        if isinstance(own, set | frozenset):
            return digest(sorted(digest(walk(entry, seen, depth - 1)) for entry in own))
        if isinstance(own, dict):
            return {repr(key): walk(entry, seen, depth - 1) for key, entry in own.items()}
        entries = own if isinstance(own, list | tuple) else [type(own), _state(own)]
        return [walk(entry, seen, depth - 1) for entry in entries]

    tree = {"": walk(thing, {})}
    for own in waiting:
        tree[names[own]] = {name: walk(part, {}) for name, part in _definition(own).items()}
    return tree


def steady(before: Any, after: Any) -> Any:
    """An inventory with None for what has changed in a run: the logs, counters and caches."""
    if isinstance(before, dict) and isinstance(after, dict):
        return {key: steady(before.get(key), after.get(key)) for key in before | after}
    if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        return list(map(steady, before, after))
    return before if before == after else None


def _is_data(thing: Any) -> bool:
    if isinstance(thing, list | tuple):
        return all(isinstance(entry, PLAIN) for entry in thing)
    if isinstance(thing, np.ndarray):
        return thing.dtype.kind not in "OV"
    if isinstance(thing, Tensor):
        odd = thing.is_meta or nn.parameter.is_lazy(thing) or thing.is_quantized
        return not odd and thing.layout == torch.strided
    return isinstance(thing, PLAIN) or is_frame(thing) or is_sparse(thing)


def _state(thing: Any) -> Any:
    """What a copy would be made from. A lock, a file or a connection has nothing."""
    if isinstance(thing, np.ndarray):  # between the fields of a record lies junk
        return thing.tolist()
    if isinstance(thing, ModuleType):
        return thing.__name__
    if isinstance(thing, CodeType):
        return thing.co_code, thing.co_names, thing.co_consts
    if isinstance(thing, nn.Module):
        own = {k: v for k, v in vars(thing).items() if "hook" not in k and k != "training"}
        return own | {k: dict(own[k].items()) for k in ("_modules", "_parameters", "_buffers")}
    if isinstance(thing, property):
        return thing.fget
    with suppress(Exception):
        reduce = copyreg.dispatch_table.get(type(thing))
        if isinstance(made := reduce(thing) if reduce else thing.__reduce_ex__(4), tuple):
            return [*made[1:3], *(list(entries or ()) for entries in made[3:5])]
        return made, getattr(thing, "__wrapped__", None)
    return getattr(thing, "__func__", None) or getattr(thing, "__dict__", None)


def _definition(thing: FunctionType | type) -> dict[str, Any]:
    """What a class or a function consists of, by name."""
    if isinstance(thing, type):
        if _is_library(thing.__module__):
            return {"module": thing.__module__.partition(".")[0]}
        members = vars(thing).items()
        return {"bases": thing.__bases__} | {
            f".{name}": own for name, own in members if name[:2] != "__" or inspect.isfunction(own)
        }
    code, found = thing.__code__, {}
    for name, cell in zip(code.co_freevars, thing.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            found[name] = cell.cell_contents
    if not _is_library(thing.__globals__.get("__name__", "")):
        steps = list(_instructions(code))
        read = (step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
        found |= {name: thing.__globals__[name] for name in read if name in thing.__globals__}
        attributes = [step.argval for step in steps if step.opcode in dis.hasname]
        found = {name: _opened(own, attributes) for name, own in found.items()} | {"def": code}
    return found | {"=": thing.__defaults__, "*=": thing.__kwdefaults__}


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def _opened(thing: Any, attributes: list[str]) -> Any:
    """Of the user's own module, what the code reads, as in `config.RATE`."""
    if not isinstance(thing, ModuleType) or _is_library(thing.__name__):
        return thing
    return {
        name: _opened(vars(thing)[name], [own for own in attributes if own != name])
        for name in attributes
        if name in vars(thing)
    }


def _is_library(module: str) -> bool:
    top = module.partition(".")[0]
    file = getattr(sys.modules.get(top), "__file__", None) or ""
    installed = "-packages" in file or file.startswith(sysconfig.get_path("stdlib"))
    return installed or top in PACKAGES or top in sys.builtin_module_names


def row_digests(n_rows: int, columns: Iterable[Any]) -> Tensor:
    """(rows,) long: a hash of each row of these tensors, arrays or lists. One row stands for all.

    It is a sum of the bytes times random numbers, since `digest` would take a call for each row.
    """
    hashes = np.zeros(n_rows, np.int64)
    for number, column in enumerate(columns):
        if isinstance(column, Tensor):
            flat = column.detach().cpu().reshape(len(column), math.prod(column.shape[1:]))
            column = flat.clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy()
        elif not isinstance(column, np.ndarray) or column.dtype.kind in "OT":
            rows = column.tolist() if isinstance(column, np.ndarray) else column
            column = np.array([zlib.crc32(ascii(row).encode()) for row in rows], np.int64)
        cells = np.ascontiguousarray(column).reshape(len(column), -1).view(np.uint8)
        hashes += np.einsum("rc,c->r", cells, bits(number, np.arange(cells.shape[1])))
    return torch.from_numpy(hashes)
