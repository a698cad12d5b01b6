"""One HTML file that holds its data, its scripts and plotly."""

import base64
import gzip
import hashlib
import html
import json
from importlib import resources
from string import Template

from captum_gefa._extras import require
from captum_gefa.storage.files import PathLike, atomic
from shapley_bench.report._content import content
from shapley_bench.report._table import table
from shapley_bench.report.records import Outcome


def write_html(results: Outcome, path: PathLike) -> None:
    """Write the interactive report: one page that needs no other file and no network.

    Parameters
    ----------
    results : Results
        From `Benchmark.run` or `Results.load`.
    path : str or path
        The file, which is replaced if it exists.
    """
    plotly = require("plotly.offline", "bench").get_plotlyjs()
    script = "\n".join(_asset(name) for name in ("page.js", "plots.js"))
    with atomic(path) as scratch:
        # Names reach the page in base64, and the script only ever sets them as text.
        page = Template(_asset("page.html")).substitute(
            table=html.escape(table(results)),
            content=_packed(content(results)),
            style=_asset("page.css"),
            plotly=plotly,
            script=script,
            hashes=f"{_hash(plotly)} {_hash(script)}",
        )
        scratch.write_bytes(page.encode())


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text("utf-8")


def _packed(tree: object) -> str:
    # JSON has no NaN, and plotly takes null for a gap.
    known = json.loads(json.dumps(tree, default=float), parse_constant=lambda _: None)
    text = json.dumps(known, separators=(",", ":"))
    return base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()


def _hash(script: str) -> str:
    """A script's entry in the content security policy. HTML reads any line end as a newline."""
    text = script.replace("\r\n", "\n").replace("\r", "\n")
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
