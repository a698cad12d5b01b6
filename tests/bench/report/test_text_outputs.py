import csv
import math
import re
import unicodedata

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shapley_bench import report
from shapley_bench.report import _text
from shapley_bench.report._verdict import picks
from shapley_bench.report._view import choose
from shapley_bench.report.records import Column, Score
from tests.bench.report import made


def verdict(results, dataset, budget, metric="l2"):
    view = choose(results, dataset, budget)
    return {pick.title: pick for pick in picks(view, view.metric(metric))}


def listed(text, budget):
    """The ranks and names in the terminal's table."""
    section = re.split(r"\n\n|\n\d+ queries", text.split(f"\n{budget} queries per player\n")[1])[0]
    return [(line[:2].strip(), line[3:].split()[0]) for line in section.splitlines()]


def test_the_table_lists_every_cell_best_first_with_its_marks():
    text = report.table(made.results(made.usual()["wide"]))
    assert listed(text, 4) == [
        *zip("12345", ["Good", "Close", "Slow", "Learned", "Gradient"], strict=True),
        ("", "Greedy"),
        ("", "Random"),
    ]
    for expected in (
        "Random #",
        "Greedy !",
        "Learned trained on 30,000 queries.",
        "0.18 to 0.22",
        "Its own L2 error: 0.01",
        "Deep does not apply: it needs a network",
        "Broken (4 per player) failed: RuntimeError: out of memory",
        "At 4 queries per player. Best: Good. L2 0.2 (0.18 to 0.22). 120 queries and 4 ms per",
    ):
        assert expected in text


def test_the_winner_is_that_of_the_results_ranking():
    results = made.usual()
    for metric in ("l1", "l2", "kendall", "time"):
        for budget in made.BUDGETS:
            best = results.ranking("wide", budget, metric)[0].explainer
            first, *_ = verdict(results, "wide", budget, metric).values()
            assert first.explainers[0] == best


def test_the_verdict_states_its_doubts():
    results = made.usual()
    assert "overlaps with Close, so" in verdict(results, "wide", 4)["Best"].remark
    assert "ground truth's own error" in verdict(results, "wide", 64)["Best"].remark
    results["wide"].truth.kind = "agreement"
    assert "not accuracy" in verdict(results, "wide", 4)["Best"].remark
    assert "not accuracy" in report.table(results)


def test_the_lead_of_exact_values_is_no_chance():
    results = made.usual()
    results["small"].cell("Learned").scores["l2"] = Score(0.5, 0.0, 1.2)
    assert not verdict(results, "small", 16)["Best (4 tied)"].close
    assert verdict(results, "small", 4)["Best"].close


def test_a_quicker_pick_counts_training():
    # Learned is better than Gradient and quicker per input, but trains for 30 s.
    assert verdict(made.usual(), "wide", 4)["Best in half the time"].explainers == ["Gradient"]


def test_a_baseline_is_never_a_pick_even_where_it_scores_best():
    results = made.usual()
    results["wide"].cell("Random").scores["l2"] = Score(1e-3)
    for metric in results.columns:
        found = verdict(results, "wide", 16, metric.name).values()
        assert found
        assert all("Random" not in pick.explainers for pick in found)
    assert list(verdict(results, "wide", 16)) == ["Best", "Next best"]
    for metric in ("l2", "time"):
        remark = verdict(results, "wide", 16, metric)["Best"].remark
        assert "Not clearly better than the baseline Random by L2." in remark


def test_exact_values_tie_by_a_metric_of_ones_own_but_not_by_time():
    results = made.usual()
    results.columns = [*results.columns, Column("worst", "worst", False)]
    for at, cell in enumerate(results["small"].cells[:10]):
        cell.scores["worst"] = Score(1e-8 * (at + 1) if cell.enumerable else 1.0)
    tie = verdict(results, "small", 16, "worst")["Best (4 tied)"]
    assert tie.explainers == ["Exact", "Slow", "Good", "Close"]
    assert "The quickest is Exact" in tie.cost
    assert verdict(results, "small", 16, "time")["Best"].explainers == ["Learned"]


@pytest.mark.parametrize(("budget", "first"), [(4, "Good"), (16, "Exact"), (64, "Exact")])
def test_every_output_has_one_order_beside_exact_methods(tmp_path, budget, first):
    results = made.results(made.usual()["small"])
    ranked = [(int(rank), name) for rank, name in listed(report.table(results), budget) if rank]
    report.write_csv(results, tmp_path / "r.csv")
    frame = pd.read_csv(tmp_path / "r.csv")[[f"rank_at_{budget}", "explainer"]].dropna()
    assert list(frame.itertuples(index=False, name=None)) == ranked
    assert [cell.explainer for cell in results.ranking(0, budget)] == [name for _, name in ranked]
    best, *_ = verdict(results, 0, budget).values()
    assert best.explainers == [name for rank, name in ranked if rank == 1]
    assert best.explainers[0] == first
    assert choose(results, 0, None).budget == 4


def test_nothing_finished():
    text = report.table(made.all_failed())
    assert "No explainer finished." in text
    assert "Broken failed: ValueError: NaN" in text


def test_control_characters_do_not_reach_the_terminal():
    names = ["\x1b[2Ja", "b\rc\n", "\x9b1m\x07", "\u202eleft", "\ud800", "猫猫"]
    text = report.table(made.awkward(names))
    assert not [c for c in text if unicodedata.category(c).startswith("C") and c != "\n"]
    assert r"\x1b[2Ja" in text
    rows = text.split("\n4 queries per player\n")[1].split("\n\n")[0].splitlines()
    assert len({len(row) + row.count("猫") for row in rows}) == 1


def test_the_table_reads_no_markup_and_ignores_the_terminal(monkeypatch):
    names = ["[bold]a[/bold]", "[/x] :smile:", "[link=x]b", "a\\[b]"]
    plain = report.table(made.awkward(names))
    assert all(f" {name} ^ " in plain for name in names)
    for name, value in {"FORCE_COLOR": "1", "COLUMNS": "20", "TERM": "dumb"}.items():
        monkeypatch.setenv(name, value)
    assert report.table(made.awkward(names)) == plain


def test_csv_holds_every_cell_and_its_numbers(tmp_path):
    results = made.usual()
    report.write_csv(results, tmp_path / "r.csv")
    frame = pd.read_csv(tmp_path / "r.csv")
    frame["budget"] = frame["budget"].fillna(0)
    frame = frame.set_index(["dataset", "explainer", "budget"])
    cells = [(data.name, cell) for data in results.datasets for cell in data.cells]
    assert len(frame) == len(cells)
    for name, cell in cells:
        row = frame.loc[name, cell.explainer, cell.budget or 0]
        assert (row["ranked"], row["baseline"]) == (cell.ranked, cell.baseline)
        expected = cell.scores.get("kendall", Score(math.nan))
        found = row[["kendall", "kendall_low", "kendall_high"]].tolist()
        assert found == pytest.approx(list(expected), nan_ok=True, rel=1e-12)
    assert frame["note"].iloc[-1] == "RuntimeError: out of memory"


@pytest.mark.parametrize("separator", ",;")
def test_csv_has_no_formula_and_keeps_negative_numbers(tmp_path, separator):
    names = ["=1+1", "@SUM(A1)", "+x", "-y", "\t=2", " =3", "a;=4", 'a;"=5', "\uff1d6", "猫,\n"]
    report.write_csv(made.awkward(names), tmp_path / "r.csv")
    with open(tmp_path / "r.csv", encoding="utf-8-sig", newline="") as file:
        fields = [field for row in csv.reader(file, delimiter=separator) for field in row]
    signed = [field for field in fields if field.strip().startswith(tuple("=+-@\uff1d"))]
    assert all(float(field) < 0 for field in signed)
    frame = pd.read_csv(tmp_path / "r.csv")
    assert frame["'@SUM(A1)"].tolist()[:2] == [-1.5, -2.5]
    assert frame["explainer"][0] == "'=1+1"


@pytest.mark.parametrize("write", [report.write_csv, report.write_html])
def test_a_failed_write_keeps_the_old_file(tmp_path, write, monkeypatch):
    def full(descriptor):
        raise OSError("the disk is full")

    (path := tmp_path / "old").write_text("old")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="full"):
        write(made.all_failed(), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@given(st.floats(-1e12, 1e12, allow_subnormal=False))
def test_a_number_reads_back(value):
    assert float(_text.number(value).replace(",", "")) == pytest.approx(value, rel=0.05, abs=0)


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0, "0 s"), (0.0123, "12.3 ms"), (0.9999, "1 s"), (150, "2.5 min"), (9000, "2.5 h")],
)
def test_durations(seconds, text):
    assert _text.duration(seconds) == text
