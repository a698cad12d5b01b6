"""`help()` on a public name is enough to use it."""

import doctest
import inspect
import re
import subprocess
import sys
from pkgutil import resolve_name

import matplotlib
import pytest
from matplotlib import pyplot

from captum_gefa._help import _entries, _parts
from shap_adapters import FastSHAP
from shap_adapters.learned.recipes import Recipe
from tests.test_public_names import MET, OURS, RETURNED, exported, keywords_passed_on, members

#: What only the project's own code says. A name in backticks may hold such a word.
JARGON = r"\.md\b|docs/|^ *\{\w+\}$|(?<!Hugging )\b((face|room|contest|cell|unit)s?|work)\b"


def public():
    """Classes, functions, methods and properties, each once."""
    found = {}
    for name, thing in [*exported(), *((name, resolve_name(at)) for name, at in MET.items())]:
        if callable(thing):
            found.setdefault(thing, name)
        if inspect.isclass(thing) and not name.startswith("shapley_bench.explainers."):
            for member in members(thing):
                own = inspect.getattr_static(thing, member, None)
                if inspect.isroutine(own) or isinstance(own, property):
                    found.setdefault(getattr(own, "__func__", own), f"{name}.{member}")
    return {name: thing for thing, name in found.items()}


PUBLIC = public()
WITH_EXAMPLES = [name for name, thing in PUBLIC.items() if ">>>" in (thing.__doc__ or "")]


def described(thing):
    sections = _parts(thing.__doc__ or "")[1]
    entries = _entries("\n".join(sections.get(own, "") for own in ("Parameters", "Attributes")))
    return {name for name, entry in entries.items() if "\n" in entry}


def to_describe(name, thing):
    """Its parameters, and a class's fields."""
    if callable(thing) and thing.__name__ not in RETURNED:
        yield from inspect.signature(thing).parameters
    if inspect.isclass(thing):
        yield from (own[len(name) + 1 : -1] for own in keywords_passed_on(name, thing))
        for base in thing.__mro__ if not name.startswith("shapley_bench.explainers.") else ():
            yield from inspect.get_annotations(base) if base.__module__.startswith(OURS) else ()
    if thing is FastSHAP.fit:
        yield from inspect.signature(Recipe).parameters


def test_everything_has_a_docstring():
    assert [name for name, thing in PUBLIC.items() if not thing.__doc__] == []


def test_every_parameter_and_field_is_described():
    lacking = {
        f"{name}: {own}"
        for name, thing in PUBLIC.items()
        for own in set(to_describe(name, thing)) - described(thing) - {"self", "cls"}
        if not own.startswith("_")
    }
    assert sorted(lacking) == []


def test_no_docstring_needs_the_manual_or_the_source():
    texts = {name: re.sub("`.*?`", "", thing.__doc__ or "") for name, thing in PUBLIC.items()}
    found = {name: re.search(JARGON, text, re.MULTILINE) for name, text in texts.items()}
    assert {name: word[0] for name, word in found.items() if word} == {}


def test_docstrings_may_be_stripped():
    code = "from captum_gefa._help import documented; documented(lambda: 0)(lambda x: x)"
    subprocess.run([sys.executable, "-OO", "-c", code], check=True)


@pytest.mark.filterwarnings("ignore:the network's validation error")
@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_example(name, tmp_path, monkeypatch):
    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {}, name, None, None)
    failed, _ = doctest.DocTestRunner(verbose=False).run(example)
    pyplot.close("all")
    assert not failed
