"""Released code keeps working. `python -m tests.test_public_names` records new names."""

import importlib
import inspect
import re
from pathlib import Path

RECORD = Path(__file__).with_name("public_names.txt")
REFERENCE = Path(__file__).parent.parent / "docs" / "api.md"
OURS = ("captum_gefa", "shap_adapters", "quantus_metrics", "shapley_bench")
PACKAGES = (
    *OURS,
    "captum_gefa.datasets",
    "captum_gefa.plots",
    "shap_adapters.classical",
    *(f"shapley_bench.{name}" for name in ("datasets", "black_boxes", "explainers", "report")),
)


def exported():
    for package in map(importlib.import_module, PACKAGES):
        yield from ((f"{package.__name__}.{n}", getattr(package, n)) for n in package.__all__)


def members(cls):
    """The public attributes that our own classes give it."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith(OURS)]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    return sorted(name for name in names if not name.startswith("_") or name == "__call__")


def arguments(name, thing):
    """One line for each, with its position if it has one, and whether it may be left out."""
    for place, own in enumerate(inspect.signature(thing).parameters.values()):
        if own.name != "self" and not own.name.startswith("_") and own.kind != own.VAR_KEYWORD:
            yield f"{name}({own.name})"
            if own.kind != own.KEYWORD_ONLY:
                yield f"{name}({own.name} at {place})"
            if own.default is not own.empty:
                yield f"{name}({own.name} optional)"


def promises():
    for name, thing in exported():
        yield name
        if callable(thing):
            yield from arguments(name, thing)
        for member in members(thing) if inspect.isclass(thing) else ():
            yield f"{name}.{member}"
            if callable(method := getattr(thing, member, None)) and inspect.isroutine(method):
                yield from arguments(f"{name}.{member}", method)


def grouped(lines):
    """{name: its promises}, which keeps the record short."""
    groups = {}
    for line in lines:
        name, _, rest = line.partition("(")
        groups.setdefault(name, []).extend([rest[:-1]] * bool(rest))
    return groups


def recorded():
    for line in RECORD.read_text("utf-8").splitlines():
        name, _, rest = line.partition(": ")
        yield name
        yield from (f"{name}({promise})" for promise in rest.split(", ") if promise)


def test_no_public_name_or_argument_has_gone_or_moved():
    assert set(recorded()) - set(promises()) == set()


def test_every_public_name_and_argument_is_recorded():
    assert set(promises()) - set(recorded()) == set()


def test_the_reference_lists_the_public_names():
    listed = re.findall(r"^::: (\S+)", REFERENCE.read_text("utf-8"), re.MULTILINE)
    assert sorted(listed) == sorted(name for name, _ in exported())


if __name__ == "__main__":
    known = recorded() if RECORD.exists() else ()
    groups = grouped(dict.fromkeys([*known, *promises()]))
    lines = (f"{name}: {', '.join(own)}" if own else name for name, own in sorted(groups.items()))
    RECORD.write_text("\n".join(lines) + "\n", "utf-8")
