"""The runs behind docs/benchmark-results.md. The same command goes on after an interruption.

python benchmarks/bones.py tables     # BONES's five tables
python benchmarks/bones.py images     # ImageNette and Pet in 9 squares, against exact values
"""

import argparse
from pathlib import Path

import numpy as np

from shapley_bench import Benchmark, datasets, explainers
from shapley_bench.run.intervals import score

TABLES = ["monks", "wbc", "magic", "census", "credit"]
RIVALS = ("KernelSHAP", "DASP", "FastSHAP")
BACKBONE, SIDE = "facebook/dinov2-small", 84
#: A backward pass takes three queries' time, and these methods gain little from more steps.
PATHS = {
    "Integrated Gradients": explainers.IntegratedGradients(max_steps=16),
    "GradientExplainer": explainers.GradientExplainer(max_steps=16),
}


def settings(run):
    if run == "tables":
        return {"dataset": TABLES, "num_samples": 40}
    return {
        "dataset": [datasets.load(name, image_size=SIDE) for name in ("imagenette", "pet")],
        "model": BACKBONE,
        # Exact, and 64 queries per player, would only repeat the ground truth.
        "explainers": [PATHS.get(name, name) for name in explainers.names() if name != "Exact"],
        "budgets": [4, 16],
        "patch": SIDE // 3,
        "num_samples": 8,
        "seeds": 2,
    }


def print_paired(results):
    """Each close rival's L2 less GEFA's, on the same inputs."""
    for own in results.datasets:
        for budget in results.budgets:
            cells = results.ranking(own.name, budget)
            errors = {
                c.explainer: np.linalg.norm(c.values - own.truth.values, axis=2) for c in cells
            }
            for name in (name for name in errors if "GEFA" in errors and name.endswith(RIVALS)):
                _, low, high = score(errors[name] - errors["GEFA"])
                ratio = errors[name].mean() / errors["GEFA"].mean()
                print(
                    f"{own.name}, {budget}p, {name}: {ratio:.2f} times, {low:+.2g} to {high:+.2g}"
                )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", choices=["tables", "images"])
    parser.add_argument("--output", type=Path, default="output/bones")
    args = parser.parse_args()
    results = Benchmark(**settings(args.run), folder=args.output / "cells").run()
    results.write(args.output, args.run)
    print(results)
    print_paired(results)


if __name__ == "__main__":
    main()
