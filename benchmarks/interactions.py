"""The error of pairwise interactions beside shapiq's best, and the coverage of their error bars.

    python -m benchmarks interactions [FOLDER] [--seeds 2]

The folder's pairs.py gives the true interactions, and its pair_peers.json the peers' errors on each
family's first four games. The score is the geometric mean of the cells' ratios.
"""

import argparse
import json
import runpy
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from game_folder import default_folder, read_families

from captum_gefa import shapley_values


@dataclass(frozen=True)
class Cell:
    family: str
    budget: int
    error: float
    ratio: float
    coverage: float
    #: Of each game's strongest pairs, as many as it has players.
    strong_coverage: float


def cells(folder: Path, seeds: int) -> Iterator[Cell]:
    families, true_pairs = (
        read_families(folder),
        runpy.run_path(str(folder / "pairs.py"))["true_pairs"],
    )
    for family, budgets in json.loads((folder / "pair_peers.json").read_bytes()).items():
        games, truth = families[family][:4], torch.from_numpy(true_pairs(family, folder)[:4])
        p = truth.shape[-1]
        rows, columns = torch.triu_indices(p, p, 1)
        truth = truth[:, rows, columns].repeat(seeds, 1)
        for budget, peers in budgets.items():
            runs = [
                shapley_values(game.value, p, int(budget), seed, interactions=True)
                for seed in range(seeds)
                for game in games
            ]
            misses = torch.stack([run.interactions[0, rows, columns] for run in runs]) - truth
            bars = torch.stack([run.interaction_std_error[0, rows, columns] for run in runs])
            errors = (misses.square().sum(1) / truth.square().sum(1)).clamp_min(1e-7)
            error, covered = (
                float(errors.log().mean().exp()),
                (misses.abs() <= 1.96 * bars).double(),
            )
            strong = covered.gather(1, truth.abs().topk(p).indices)
            ratio = error / min(peers.values())
            yield Cell(
                family, int(budget), error, ratio, float(covered.mean()), float(strong.mean())
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, default=default_folder())
    parser.add_argument("--seeds", type=int, default=2)
    arguments, found = parser.parse_args(), []
    torch.set_num_threads(1)
    print("| Family | Queries | Error | Ratio | Coverage | Of the strongest |\n|---|" + "--:|" * 5)
    for cell in cells(arguments.folder, arguments.seeds):
        found.append(cell)
        print(
            f"| {cell.family} | {cell.budget} | {cell.error:.2g} | {cell.ratio:.2f} | "
            f"{cell.coverage:.0%} | {cell.strong_coverage:.0%} |",
            flush=True,
        )
    ratios = [cell.ratio for cell in found]
    print(
        f"Interaction score: {statistics.geometric_mean(ratios):.3f}; worst ratio {max(ratios):.2f}"
    )
    print(f"Lowest coverage: {min(cell.coverage for cell in found):.1%}")


if __name__ == "__main__":
    main()
