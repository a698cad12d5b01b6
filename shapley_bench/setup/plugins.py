"""A user's objects: their labels, and `module:name` or `file.py:name` on the command line."""

import importlib
import importlib.util
import re
import sys
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

_ADDRESS = re.compile(r"(.+\.py|[^\W\d][\w.]*):([^\W\d][\w.]*)", re.IGNORECASE)


def resolved(text: str) -> Any:
    """The object at an address, or else the text: a built-in's name or a data file's path."""
    match = _ADDRESS.fullmatch(text)
    if match is None and text.lower().endswith(".py"):
        raise ValueError(f"{text} does not say which object to take; write {text}:name")
    if match is None or Path(text).exists():
        return text
    try:
        module = _module(match[1])
    except (Exception, SystemExit) as error:
        reason = f"{type(error).__name__}: {error}"
        raise ImportError(f"{match[1]} failed with {reason}; --traceback shows where") from error
    try:
        return reduce(getattr, match[2].split("."), module)
    except AttributeError as error:
        raise ValueError(f"{text}: {error}") from None


def _module(source: str) -> ModuleType:
    """As when Python runs a script, the file's neighbours can be imported."""
    if not source.lower().endswith(".py"):
        sys.path.append(str(Path.cwd()))
        return importlib.import_module(source)
    path = Path(source).expanduser().resolve()
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    sys.path.append(str(path.parent))
    name = path.stem
    if (known := sys.modules.get(name)) is not None:
        if getattr(known, "__file__", None) == str(path):
            return known
        name = f"_plugin_{len(sys.modules)}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None  # noqa: PT018
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def name_of(thing: Any) -> str:
    """A label for an explainer, a metric or a model."""
    inner = getattr(thing, "func", thing)  # a partial
    names = (getattr(thing, "name", None), getattr(inner, "__name__", None))
    return next((n for n in names if n and isinstance(n, str)), type(inner).__name__)
