"""Telling whether a model or a function is the one that was seen before."""

import dataclasses
import functools
import inspect
from contextlib import suppress
from types import CodeType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from torch import Tensor, nn

from captum_gefa._digest import digest
from captum_gefa.models.weights import named_modules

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
