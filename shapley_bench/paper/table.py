"""A table's scores beside the published ones, as Markdown, CSV and JSON."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from captum_gefa._extras import require
from captum_gefa.storage.files import atomic
from shapley_bench.paper.intervals import Interval, interval
from shapley_bench.report._table import markdown

FORMAT, VERSION = "captum-gefa paper table", 1


@dataclass(frozen=True)
class Measure:
    """One kind of score: per method, a number for each example or repeat, in one order."""

    name: str
    scores: Mapping[str, Sequence[float] | np.ndarray]
    #: The paper's figure, for the methods that it has.
    published: Mapping[str, float] = field(default_factory=dict)
    lower_wins: bool = False
    digits: int = 3

    def __post_init__(self) -> None:
        for method, scores in self.scores.items():
            if len(bad := np.nonzero(~np.isfinite(scores))[-1]):
                raise ValueError(f"{self.name} of {method} is not finite for example {bad[0]}")

    def lead(self, first: str, second: str) -> Interval:
        """By how much the first method is better, in pairs."""
        first, second = (second, first) if self.lower_wins else (first, second)
        return interval(np.subtract(self.scores[first], self.scores[second]))

    def pairs(self) -> list[dict[str, Any]]:
        """Every two methods, the paper's winner first, and whether its ranking holds."""
        pairs = []
        for first, second in combinations(self.scores, 2):
            gap = self._published_lead(first, second)
            if gap < 0:
                first, second = second, first
            lead = self.lead(first, second)
            paper = {"published_lead": abs(gap), "verdict": _verdict(lead)} if gap else {}
            pairs.append({"first": first, "second": second, "lead": lead.bounds(), **paper})
        return pairs

    def _published_lead(self, first: str, second: str) -> float:
        if first not in self.published or second not in self.published:
            return 0
        return (self.published[first] - self.published[second]) * (-1 if self.lower_wins else 1)


@dataclass(frozen=True)
class Table:
    """What a table's `run` returns."""

    title: str
    measures: Sequence[Measure]
    #: Per method, the queries that each example was charged. Gradient methods have none.
    queries: Mapping[str, Sequence[float]] = field(default_factory=dict)
    #: The methods whose scores only rank, and are no estimate of Shapley values.
    rankings: Collection[str] = ()
    notes: Sequence[str] = ()

    def as_text(self) -> str:
        """Markdown: the scores, then the paper's rankings that do not hold."""
        header = ["Method", "Queries"]
        for measure in self.measures:
            header.append(measure.name + " (lower wins)" * measure.lower_wins)
            header += ["Published"] * bool(measure.published)
        methods = dict.fromkeys(name for measure in self.measures for name in measure.scores)
        rows = [header, *map(self._row, methods)]
        intervals = "Means, with 95% intervals. Leads are paired."
        parts = [self.title, markdown(rows), " ".join([intervals, *self.notes])]
        return "\n\n".join([*parts, *filter(None, map(_rankings, self.measures))]) + "\n"

    def save(self, folder: Path, about: Mapping[str, Any]) -> None:
        """Write table.md, table.csv and table.json."""
        tree = {"format": FORMAT, "version": VERSION, **about, **self._tree()}
        texts = {"md": self.as_text(), "csv": self._csv(), "json": json.dumps(tree, indent=1)}
        for suffix, text in texts.items():
            with atomic(folder / f"table.{suffix}") as scratch:
                scratch.write_text(text, encoding="utf-8", newline="")

    def _row(self, method: str) -> list[str]:
        queries = f"{np.mean(self.queries[method]):,.0f}" if method in self.queries else ""
        labelled = method in self.rankings and "ranking" not in method
        row = [f"{method} (ranking)" if labelled else method, queries]
        for measure in self.measures:
            scores, published = measure.scores.get(method), measure.published.get(method)
            row.append("" if scores is None else interval(scores).text(measure.digits))
            if measure.published:
                row.append("" if published is None else f"{published:.{measure.digits}f}")
        return row

    def _cells(self, measure: Measure) -> list[dict[str, Any]]:
        return [
            {
                "method": method,
                "ranking": method in self.rankings,
                "n": len(scores),
                **interval(scores).bounds(),
                "published": measure.published.get(method),
                "queries": float(np.mean(self.queries[method])) if method in self.queries else None,
            }
            for method, scores in measure.scores.items()
        ]

    def _csv(self) -> str:
        rows = [{"measure": m.name, **cell} for m in self.measures for cell in self._cells(m)]
        return require("pandas", "bench").DataFrame(rows).to_csv(index=False)

    def _tree(self) -> dict[str, Any]:
        measures = [
            {
                "name": measure.name,
                "lower_wins": measure.lower_wins,
                "methods": [
                    cell | {"scores": np.asarray(measure.scores[cell["method"]], float).tolist()}
                    for cell in self._cells(measure)
                ],
                "pairs": measure.pairs(),
            }
            for measure in self.measures
        ]
        return {"title": self.title, "notes": list(self.notes), "measures": measures}


def _verdict(lead: Interval) -> str:
    if abs(lead.mean) <= lead.margin:
        return "undecided"
    return "holds" if lead.mean > 0 else "reversed"


def _rankings(measure: Measure) -> str:
    claims = [pair for pair in measure.pairs() if "verdict" in pair]
    others = [pair for pair in claims if pair["verdict"] != "holds"]
    if not claims:
        return ""
    count = f"{measure.name}: {len(claims) - len(others)} of the paper's {len(claims)} leads hold."
    rows = [["The paper has", "Its lead", "Our lead", "Verdict"]]
    for pair in others:
        first, second = pair["first"], pair["second"]
        published = f"{pair['published_lead']:+.{measure.digits}f}"
        ours = measure.lead(first, second).text(measure.digits, "+")
        rows.append([f"{first} ahead of {second}", published, ours, pair["verdict"]])
    return f"{count} The others:\n\n{markdown(rows)}" if others else count
