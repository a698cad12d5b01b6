"""The names under which version 1 of a keyed store filed the work of a function."""

import dataclasses
import inspect
from contextlib import suppress
from functools import partial
from types import CodeType
from typing import Any

import numpy as np
from torch import Tensor, nn

from captum_gefa.storage.fingerprints import PLAIN, architecture, digest


def train_name(train: Any) -> str:
    """It leaves out the function's body, its globals, and all lists and dicts."""
    return digest(_describe(train, code=False, depth=4))


def explainer_name(explainer: Any) -> str:
    """A benchmark's explainer: its public attributes and, unless it is ours, its methods."""

    def told(thing: Any) -> Any:
        thing = thing.__func__ if isinstance(thing, staticmethod) else thing
        if hasattr(thing, "get_params") and not inspect.isclass(thing):
            return _describe(thing.get_params(), code=False, depth=4)
        return _describe(thing, code=True, depth=6)

    settings = {name: told(own) for name, own in vars(explainer).items() if name[0] != "_"}
    parts = [type(explainer).__qualname__, settings]
    for kind in type(explainer).__mro__[:-1]:
        if not kind.__module__.startswith("shapley_bench."):
            parts.append({name: told(own) for name, own in vars(kind).items() if name[:2] != "__"})
    return digest(parts)


def _describe(thing: Any, code: bool, depth: int) -> Any:
    inner = partial(_describe, code=code, depth=depth - 1)
    if isinstance(thing, PLAIN | Tensor | np.ndarray):
        return thing
    if isinstance(thing, nn.Module):
        return architecture(thing), digest(list(thing.state_dict().values()))
    if isinstance(thing, type) or depth == 0:
        return getattr(thing, "__qualname__", type(thing).__qualname__)
    if isinstance(thing, dict):
        return {str(key): inner(value) for key, value in thing.items()}
    if isinstance(thing, list | tuple):
        return [inner(entry) for entry in thing]
    if isinstance(thing, partial):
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
    with suppress(ValueError):  # a variable of the closure has no value yet
        names = inspect.getclosurevars(function)
        found = {**names.globals, **names.nonlocals} if code else names.nonlocals
        skipped = (list, dict) if code else (list, dict, nn.Module)
        return {name: value for name, value in found.items() if not isinstance(value, skipped)}
    return {}
