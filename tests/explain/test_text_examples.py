"""The text examples and benchmarks at small sizes, on pretrained models."""

import re
import runpy
from pathlib import Path

import pytest

from benchmarks import citations
from benchmarks.planted_sources import question

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("script", "arguments", "expected"),
    [
        ("distilbert_sentiment", ["--text", "a wonderful film"], "wonderful"),
        ("gpt2_continuation", ["--queries", "4"], "Spanish"),
        ("flan_t5_documents", ["--queries", "4"], "Monday"),
        ("smollm2_chat", ["--queries", "4"], "Rome"),
    ],
)
def test_example(script, arguments, expected, pretrained, tmp_path, capsys):
    names = runpy.run_path(str(ROOT / "examples" / f"{script}.py"))
    pretrained(names["MODEL"])
    names["main"]([*arguments, "--output", str(tmp_path / "picture.png")])
    assert expected in capsys.readouterr().out
    assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")


def test_the_benchmark_of_citations_finds_planted_sources_in_a_known_game():
    """And its judge agrees with the game: each source is worth 2."""
    for number in range(6):
        case = question(number)
        assert 40 <= len(case.sentences) <= 100
        items = re.split(", | and ", case.answer)
        holding = [k for k, s in enumerate(case.sentences) if s[:-1].split()[-1] in items]
        assert holding == sorted(case.planted)

        def log_probability(kept, case=case):
            return -7 + 2 * sum(kept[k] for k in case.planted)

        scores = citations.context_cite(log_probability, 1, len(case.sentences), 64, number)
        n = len(case.planted)
        assert citations.judged(scores, case, log_probability) == [1, 2, 2 * n, 2 * n]


def test_the_language_benchmark_plays_captums_game(pretrained, capsys):
    """The script itself checks each output's sum against stock LLMAttribution's."""
    model = pretrained("distilbert/distilgpt2")
    main = runpy.run_path(str(ROOT / "benchmarks" / "language_model.py"))["main"]
    small = ["--queries", "4", "--system-tokens", "8"]
    main(["--model", model, "--prompt-tokens", "3", "--answer-tokens", "2", *small])
    assert "LLMAttribution, one pass" in capsys.readouterr().out
