"""The text examples and benchmarks at small sizes, on pretrained models."""

import runpy
from pathlib import Path

import pytest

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


def test_the_language_benchmark_plays_captums_game(pretrained, capsys):
    """The script itself checks each output's sum against stock LLMAttribution's."""
    model = pretrained("distilbert/distilgpt2")
    main = runpy.run_path(str(ROOT / "benchmarks" / "language_model.py"))["main"]
    main(["--model", model, "--prompt-tokens", "3", "--answer-tokens", "2", "--queries", "4"])
    assert "LLMAttribution, one pass" in capsys.readouterr().out
