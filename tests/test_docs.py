"""Every Python block in the README and the manual runs; blocks of one page share their names."""

import re
from pathlib import Path

import matplotlib
import pytest
from matplotlib import pyplot

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def server_url():
    from tests.stand_in_server import serving

    with serving(write=lambda _: "At pier nine.") as server:
        yield str(server.client.base_url)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_examples_run(page, request, tmp_path, monkeypatch):
    """A page declares its needs in a comment: <!-- needs: data, server, owner/model -->."""
    text = page.read_text("utf-8")
    for needs in re.findall(r"<!-- needs: (.*?) -->", text):
        for need in needs.split(", "):
            if need == "data":
                monkeypatch.setenv("GEFA_DATA", str(request.getfixturevalue("shared").resolve()))
            elif need == "server":
                monkeypatch.setenv("SERVER_URL", request.getfixturevalue("server_url"))
            else:
                request.getfixturevalue("pretrained")(need)
    matplotlib.use("Agg")
    pyplot.close("all")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__docs__"}
    for block in BLOCK.findall(text):
        exec(compile(block, page.name, "exec"), names)
