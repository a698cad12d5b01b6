"""Every Python block in the README and the manual runs; blocks of one page share their names.

Comments in a page give lists: `needs` (data, server, or owner/model), `files` that its examples
read, and what it `prints`.
"""

import re
import shutil
from pathlib import Path

import matplotlib
import pytest
from matplotlib import pyplot
from matplotlib.image import imread

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.fixture
def server_url():
    from tests.stand_in_server import serving

    with serving(write=lambda _: "At pier nine.") as server:
        yield str(server.client.base_url)


def declared(key, text):
    return [own for line in re.findall(f"<!-- {key}: (.*?) -->", text) for own in line.split(", ")]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))],
    ids=lambda page: page.relative_to(ROOT).as_posix().removeprefix("docs/"),
)
def test_examples_run(page, request, tmp_path, monkeypatch, capsys):
    text = page.read_text("utf-8")
    for need in declared("needs", text):
        if need == "data":
            monkeypatch.setenv("GEFA_DATA", str(request.getfixturevalue("shared").resolve()))
        elif need == "server":
            monkeypatch.setenv("SERVER_URL", request.getfixturevalue("server_url"))
        else:
            request.getfixturevalue("pretrained")(need)
    for file in declared("files", text):
        shutil.copy(ROOT / file, tmp_path)
    matplotlib.use("Agg")
    pyplot.close("all")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__docs__"}
    for block in BLOCK.findall(text):
        exec(compile(block, page.name, "exec"), names)
    printed = capsys.readouterr().out
    assert [words for words in declared("prints", text) if words not in printed] == [], printed
    for picture in re.findall(r'savefig\("(.*?)"', text):
        assert imread(picture).std() > 0, picture


@pytest.mark.parametrize("page", [ROOT / "README.md", ROOT / "CHANGELOG.md"], ids=lambda p: p.name)
def test_links_into_the_manual_lead_somewhere(page):
    """mkdocs checks the manual's own."""
    for path, anchor in re.findall(r"\]\((docs/[^#)]+)#?([^)]*)\)", page.read_text("utf-8")):
        assert (ROOT / path).exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", (ROOT / path).read_text("utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings]
            assert anchor in slugs, f"{path}#{anchor}"
