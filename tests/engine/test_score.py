"""The score command, on a folder of its own and on the published games."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.engine.games import network
from tests.reference import all_masks, exact_shapley

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "score.py"


def score(folder, output, *options):
    command = [sys.executable, SCRIPT, folder, "--output", output, *options]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def figure(label, text):
    return float(re.search(label + r" ([\d.]+)", text)[1])


def test_a_folder_without_recorded_peers(tmp_path):
    value = network(10)
    tables, truth = value(all_masks(10).flip(1))[None], exact_shapley(value, 10)[None]
    np.savez(tmp_path / "own $x$.npz", tables=tables.numpy(), shapley=truth.numpy())
    run = score(tmp_path, tmp_path)
    assert figure("Score over 2 seeds:", run.stdout) < 0.2, run.stderr
    assert (tmp_path / "score.png").stat().st_size > 10_000
    assert "legend" not in run.stderr


def test_the_published_games_meet_the_targets(shared, tmp_path):
    report = score(shared / "games", tmp_path, "--only", "small").stdout
    assert figure("Score over 2 seeds:", report) <= 0.36
    assert figure("worst ratio", report) <= 1.25
    assert figure("Lowest coverage:", report) >= 90


def test_the_published_games_meet_the_targets_for_interactions(shared):
    command = [
        sys.executable,
        SCRIPT.with_name("interactions.py"),
        shared / "games",
        "--seeds",
        "1",
    ]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert figure("Interaction score:", report) <= 0.2
    assert figure("worst ratio", report) <= 1.25
    assert figure("Lowest coverage:", report) >= 90


def test_a_family_of_large_games_meets_the_targets(shared, pretrained, tmp_path):
    pretrained("cross-encoder/ms-marco-TinyBERT-L2-v2")
    report = score(shared / "games", tmp_path, "--only", "large", "--families", "passage").stdout
    assert figure("Large score:", report) <= 0.75
    assert figure("Lowest coverage on large games:", report) >= 90
    assert figure("from 8 queries:", report) <= 1.1
