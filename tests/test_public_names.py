"""Released code keeps working. `python -m tests.test_public_names` records new names."""

import importlib
import inspect
import re
from dataclasses import fields
from pathlib import Path
from pkgutil import resolve_name

import pytest

import captum_gefa
from shap_adapters.learned.recipes import Recipe
from shapley_bench import cli
from shapley_bench.paper import command

RECORD = Path(__file__).with_name("public_names.txt")
REFERENCE = Path(__file__).parent.parent / "docs" / "reference" / "api.md"
OURS = ("captum_gefa", "shap_adapters", "quantus_metrics", "shapley_bench")
PACKAGES = (
    *OURS,
    "captum_gefa.datasets",
    "captum_gefa.plots",
    "shap_adapters.classical",
    *(f"shapley_bench.{name}" for name in ("datasets", "black_boxes", "explainers", "report")),
)
#: Their fields and methods are public, and their constructors are not.
RETURNED = {"Cost", "Images", "Importance", "Intervals", "Report", "Residuals", "Result", "Results"}
RETURNED |= {"Task", "Top"}
#: Classes that users meet without importing them, by where they are met.
MET = {
    "FastSHAP.check.returns": "shap_adapters.learned.checking:Check",
    "KEAR.report": "quantus_metrics.report:Report",
    "NAOPC.curves": "quantus_metrics.curves:Curve",
    **{
        f"Results.{name}": f"shapley_bench.report.records:{name}"
        for name in ("Cell", "Column", "Curve", "DatasetResults", "Score", "Truth")
    },
}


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


def keywords_passed_on(name, cls):
    """What a constructor's `**options` hands to our own base classes."""
    kinds = {own.kind for own in inspect.signature(cls).parameters.values()}
    for base in cls.__mro__[1:] if inspect.Parameter.VAR_KEYWORD in kinds else ():
        if base.__module__.startswith(OURS) and "__init__" in vars(base):
            given = inspect.signature(base).parameters.values()
            yield from (f"{name}({own.name})" for own in given if own.kind == own.KEYWORD_ONLY)


def of_members(name, cls):
    for member in members(cls):
        yield f"{name}.{member}"
        if callable(method := getattr(cls, member, None)) and inspect.isroutine(method):
            yield from arguments(f"{name}.{member}", method)


def flags():
    parsers = {"shapley-bench": cli._parser()}
    for table in command._TABLES:
        presets = importlib.import_module(f"shapley_bench.paper.{table}").PRESETS
        parsers[f"shapley-bench paper {table}"] = command._parser(table, presets)
    for name, parser in parsers.items():
        found = re.findall(r"\[(--[\w-]+)", parser.format_usage())
        yield from (name, *(f"{name}({flag})" for flag in found))


def promises():
    for name, thing in exported():
        yield name
        if callable(thing) and thing.__name__ not in RETURNED:
            yield from arguments(name, thing)
        if inspect.isclass(thing):
            yield from keywords_passed_on(name, thing)
            if not name.startswith("shapley_bench.explainers."):  # they are as `Explainer` is
                yield from of_members(name, thing)
    for name, place in MET.items():
        yield from of_members(name, resolve_name(place))
    yield "FastSHAP.fit.settings"
    yield from (f"FastSHAP.fit.settings({field.name})" for field in fields(Recipe))
    yield from flags()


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


def test_shared_options_show_their_defaults_and_others_are_refused():
    shown = inspect.signature(captum_gefa.explain_text).parameters
    defaults = {"seed": None, "control_variate": "auto", "resume": None, "show_progress": None}
    assert {name: shown[name].default for name in defaults} == defaults
    for unknown in ("sede", "budget_name", "options"):
        with pytest.raises(TypeError, match=rf"^explain_text\(\) got an unexpected .* '{unknown}'"):
            captum_gefa.explain_text(pytest.fail, "a text", **{unknown: 0})


if __name__ == "__main__":
    known = recorded() if RECORD.exists() else ()
    groups = grouped(dict.fromkeys([*known, *promises()]))
    lines = (f"{name}: {', '.join(own)}" if own else name for name, own in sorted(groups.items()))
    RECORD.write_text("\n".join(lines) + "\n", "utf-8")
