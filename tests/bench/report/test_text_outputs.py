import csv
import math
import unicodedata

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shapley_bench import report
from shapley_bench.report import _text
from shapley_bench.report._verdict import picks
from shapley_bench.report._view import choose
from shapley_bench.report.records import Score
from tests.bench.report import made


def verdict(results, dataset, budget, metric="l2"):
    view = choose(results, dataset, budget)
    return {pick.title: pick for pick in picks(view, view.metric(metric))}


def test_the_table_lists_every_cell_best_first_with_its_marks():
    text = report.table(made.results(made.usual()["wide"]))
    section = text.split("4 queries per player\n")[1].split("16 queries")[0]
    assert [line.split()[0] for line in section.splitlines()] == ["Greedy", "Good", "Close", "Slow"]
    for expected in (
        "Greedy !",
        "Learned trained on 30,000 queries.",
        "0.18 to 0.22",
        "Its own L2 error: 0.01",
        "Deep cannot play: it needs a network",
        "Broken (4p) failed: RuntimeError: out of memory",
        "Best at 4 per player: Good, L2 0.2 (0.18 to 0.22), 120 queries and 4 ms per input.",
    ):
        assert expected in text


def test_the_winner_is_that_of_the_results_ranking():
    results = made.usual()
    for metric in ("l1", "l2", "kendall", "time"):
        for budget in made.BUDGETS:
            best = results.ranking("wide", budget, metric)[0].explainer
            assert verdict(results, "wide", budget, metric)["Best"].explainer == best


def test_the_verdict_states_its_doubts():
    results = made.usual()
    assert verdict(results, "wide", 4)["Best"].remark == "Its interval overlaps with Close."
    assert "ground truth's own error" in verdict(results, "wide", 64)["Best"].remark
    results["wide"].truth.kind = "agreement"
    assert "not accuracy" in verdict(results, "wide", 4)["Best"].remark
    assert "not accuracy" in report.table(results)


def test_a_quicker_pick_counts_training():
    # Learned is better than Gradient and quicker per input, but trains for 30 s.
    assert verdict(made.usual(), "wide", 4)["Quicker"].explainer == "Gradient"


def test_enumeration_is_advised_only_where_the_budget_covers_it():
    results = made.usual()
    assert "Enumerate" not in verdict(results, "small", 4)
    found = verdict(results, "small", 16)
    assert (found["Enumerate"].explainer, found["Best of the rest"].explainer) == (
        "Good",
        "Learned",
    )
    assert "not ranked" in found["Best of the rest"].remark
    assert choose(results, "small", None).budget == 4


def test_nothing_finished():
    text = report.table(made.all_failed())
    assert "No explainer finished." in text
    assert "Broken failed: ValueError: NaN" in text


def test_control_characters_do_not_reach_the_terminal():
    names = ["\x1b[2Ja", "b\rc\n", "\x9b1m\x07", "\u202eleft", "\ud800", "猫猫"]
    text = report.table(made.awkward(names))
    assert not [c for c in text if unicodedata.category(c).startswith("C") and c != "\n"]
    assert r"\x1b[2Ja" in text
    rows = text.split("4 queries per player\n")[1].split("\n\n")[0].splitlines()
    assert len({len(row) + row.count("猫") for row in rows}) == 1


def test_the_table_reads_no_markup_and_ignores_the_terminal(monkeypatch):
    names = ["[bold]a[/bold]", "[/x] :smile:", "[link=x]b", "a\\[b]"]
    plain = report.table(made.awkward(names))
    assert all(f"\n  {name} ^ " in plain for name in names)
    for name, value in {"FORCE_COLOR": "1", "COLUMNS": "20", "TERM": "dumb"}.items():
        monkeypatch.setenv(name, value)
    assert report.table(made.awkward(names)) == plain


def test_csv_holds_every_cell_and_its_numbers(tmp_path):
    results = made.usual()
    report.write_csv(results, tmp_path / "r.csv")
    frame = pd.read_csv(tmp_path / "r.csv")
    cells = [cell for data in results.datasets for cell in data.cells]
    assert frame["explainer"].tolist() == [cell.explainer for cell in cells]
    assert frame["ranked"].tolist() == [cell.ranked for cell in cells]
    for (_, row), cell in zip(frame.iterrows(), cells, strict=True):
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
