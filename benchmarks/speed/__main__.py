"""Wall time to a given error, and the default call, beside Captum's and SHAP's samplers.

Finished runs are kept in --output, so that the same command goes on after an interruption.
Exits with 1 if a target is missed.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean, geometric_mean, median

import torch
from captum.attr import ShapleyValueSampling

from benchmarks.speed import works
from benchmarks.speed.peers import PEERS
from benchmarks.speed.race import GOALS, Race, reached
from captum_gefa import GEFA

IMPORT_TARGET = 0.3
_IMPORT = """
import time, captum.attr
start = time.perf_counter()
from captum_gefa import GEFA
print(time.perf_counter() - start)
"""


def compare(work, path, peers=PEERS):
    """Print a line for each error, and return whether they meet the target."""
    race, ratios = Race(work, peers, path), []
    ladders = [race.ladders(number) for number in range(len(work.cases))]
    for goal in GOALS:
        rungs = [{name: reached(own, goal) for name, own in each.items()} for each in ladders]
        best = min(peers, key=lambda peer: geometric_mean(r[peer.name].seconds for r in rungs))
        budgets = [(own[best.name].budget, own["ours"].budget) for own in rungs]
        seconds = [race.turns(number, best, *pair) for number, pair in enumerate(budgets)]
        budgets, seconds = (
            [*map(geometric_mean, zip(*own, strict=True))] for own in (budgets, seconds)
        )
        ratios.append(seconds[0] / seconds[1])
        theirs, ours = (f"{a:.1f} in {b:.3g} s" for a, b in zip(budgets, seconds, strict=True))
        print(
            f"| {work.name} | {goal} | {best.name}, {theirs} | {ours} | {ratios[-1]:.1f} |",
            flush=True,
        )
    return min(ratios) >= work.target


def defaults(n_rows, rounds=15):
    """With no argument but the rows: a tenth of Captum's error, in no more time."""
    (case,) = works.mlp(n_rows).cases
    turns = []
    for seed in range(rounds + 1):
        torch.manual_seed(seed)
        for method in (ShapleyValueSampling, GEFA):
            start = time.perf_counter()
            values = method(case.forward).attribute(case.inputs)
            turns.append((time.perf_counter() - start, case.error(values)))
    (seconds, error), (our_seconds, our_error) = (
        (median(own[0] for own in turns[first::2]), fmean(own[1] for own in turns[first::2]))
        for first in (2, 3)  # after a warm-up
    )
    print(
        f"defaults, {n_rows:,} rows: Captum's error is {error:.3f} in {seconds:.3f} s,"
        f" and ours {our_error:.4f} in {our_seconds:.3f} s"
    )
    return our_error <= error / 10 and our_seconds <= seconds


def import_time():
    command = [sys.executable, "-c", _IMPORT]
    seconds = median(float(subprocess.check_output(command)) for _ in range(3))
    print(f"importing GEFA adds {seconds:.2f} s to captum.attr (target {IMPORT_TARGET} s)")
    return seconds <= IMPORT_TARGET


def main(argv=None):
    parser = argparse.ArgumentParser("python -m benchmarks speed", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", help="some of import, defaults, mlp and the live games' families")
    add("--data", type=Path, default=os.environ.get("GEFA_DATA", "../shared"))
    add("--output", type=Path, default=Path("output/speed.json"))
    args = parser.parse_args(argv)
    folder = args.data / "games/large"
    families = works.live_families(folder) if (folder / "values.npz").exists() else {}
    known = ["import", "defaults", "mlp", *families]
    if unknown := [name for name in args.only or () if name not in known]:
        parser.error(f"--only: {unknown[0]} is none of {', '.join(known)}; games are in {folder}")
    if not families:
        print(f"{folder} holds no live games, so images and text are left out")
    args.output.parent.mkdir(parents=True, exist_ok=True)
    print(f"torch {torch.__version__}, threads: {torch.get_num_threads()}")
    met = []
    for name in args.only or known:
        if name in ("import", "defaults"):
            met += [import_time()] if name == "import" else [defaults(8), defaults(1000)]
        else:
            work = works.mlp(1000) if name == "mlp" else works.live(folder, name)
            met.append(compare(work, args.output))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
