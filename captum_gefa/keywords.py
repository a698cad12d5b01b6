"""The keyword options that entry points share."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypedDict, TypeVar, get_args

from captum_gefa.engine.options import Options
from captum_gefa.result import Result
from captum_gefa.storage.files import PathLike

P = ParamSpec("P")
T = TypeVar("T")


class RunOptions(TypedDict, total=False):
    """Each but `resume` is a field of `Options`, which has its default."""

    control_variate: str
    sampling: str
    precision: float | None
    top_k: int | None
    top_by: str
    interactions: bool
    resume: Result | None
    checkpoint: PathLike | None
    dry_run: bool


class CallOptions(RunOptions, total=False):
    show_progress: bool | None


class SeededOptions(CallOptions, total=False):
    seed: int | None


def spelt_out(function: Callable[P, T]) -> Callable[P, T]:
    """Show the keys of `**options: Unpack[...]` in the signature, and refuse other keywords."""
    signature = inspect.signature(function)
    *parameters, rest = signature.parameters.values()
    for name, kind in get_args(rest.annotation)[0].__annotations__.items():
        default = getattr(Options, name, None)
        parameters.append(
            rest.replace(name=name, kind=rest.KEYWORD_ONLY, default=default, annotation=kind)
        )
    signature = signature.replace(parameters=parameters)

    @wraps(function)
    def checked(*args: P.args, **keywords: P.kwargs) -> T:
        if unknown := [name for name in keywords if name not in signature.parameters]:
            raise TypeError(
                f"{function.__qualname__}() got an unexpected keyword argument {unknown[0]!r}"
            )
        return function(*args, **keywords)

    vars(checked)["__signature__"] = signature
    return checked


def read_options(n_samples: int | None, **options: Any) -> tuple[Options, Result | None]:
    """The checked options, and the Result to go on from."""
    resume = options.pop("resume", None)
    return Options(n_samples, **options), resume
