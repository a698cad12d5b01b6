"""A model's modules before it has run, to identify its weights or to move them.

Only here is a function looked into. What it misses is never a wrong value: `Watch` finds the
modules that really run.
"""

import functools
import inspect
from contextlib import suppress
from typing import Any

from torch import nn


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
