"""GEFA's default budget against ShapleyValueSampling's, on games with known Shapley values.

Both get only the model and the input. Error is the squared distance from the true values over
their squared length, as a geometric mean over a family's games.
"""

import argparse
import os
import runpy
from pathlib import Path
from statistics import geometric_mean, mean

import torch
from captum.attr import ShapleyValueSampling

from captum_gefa import GEFA


def measure(method, game, relative_error):
    """The queries and the error of one explanation."""
    rows = []

    def forward(x):
        rows.append(len(x))
        return torch.from_numpy(game(x.numpy()))

    values = method(forward).attribute(torch.ones(1, game.players), perturbations_per_eval=256)
    return sum(rows), max(relative_error(values[0].numpy(), game.shapley), 1e-7)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("GEFA_DATA", "../shared"))
    loader = parser.parse_args().data / "games" / "bank.py"
    if not loader.is_file():
        parser.error(f"{loader} is missing; give the folder that holds games/ as --data")
    bank = runpy.run_path(str(loader))
    torch.manual_seed(0)
    print(f"{'family':<14}{'queries':>8}{'peer':>6}{'error':>10}{'peer':>10}{'peer / ours':>13}")
    for family in bank["families"]():
        games, figures = bank["load"](family), []
        for method in (GEFA, ShapleyValueSampling):
            runs = [measure(method, game, bank["relative_error"]) for game in games]
            figures += [mean(run[0] for run in runs), geometric_mean(run[1] for run in runs)]
        queries, error, theirs, peer = figures
        print(
            f"{family:<14}{queries:8.0f}{theirs:6.0f}{error:10.1e}{peer:10.1e}{peer / error:13.1f}"
        )


if __name__ == "__main__":
    main()
