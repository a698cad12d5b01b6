"""The example and the benchmark, at their smallest."""

import runpy
from pathlib import Path

import pytest
import torch

pytest.importorskip("quantus")

import pandas as pd

ROOT = Path(__file__).parents[2]


def test_the_example_ranks_random_last(tmp_path):
    main = runpy.run_path(ROOT / "examples" / "quantus_ranking.py")["main"]
    with torch.random.fork_rng():
        main(["--quick", "--output", str(tmp_path / "ranking.csv")])
    table = pd.read_csv(tmp_path / "ranking.csv", index_col=0)
    assert list(table.index) == ["GEFA", "Integrated Gradients", "Random"]
    assert table.loc["Random", "mean rank"] == 3


def test_the_benchmark_finds_pixel_flippings_curve(pretrained, monkeypatch, capsys):
    pytest.importorskip("timm")
    pretrained("timm/resnet18.a1_in1k")
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    main = runpy.run_path(ROOT / "benchmarks" / "deletion.py")["main"]
    main(["--images", "1", "--steps", "4", "--repeats", "1"])
    assert "x PixelFlipping" in capsys.readouterr().out
