"""`shapley-bench` on the datasets of BONES. The same command goes on after an interruption.

python -m benchmarks bones tables     # BONES's five tables
python -m benchmarks bones images     # ImageNette and Pet on ViT-Tiny's 49 patches
"""

import argparse
from pathlib import Path

import numpy as np

from shapley_bench import Benchmark, datasets, explainers
from shapley_bench.run.intervals import score

TABLES = ["monks", "wbc", "magic", "census", "credit"]
RIVALS = ("KernelSHAP", "DASP", "FastSHAP", "shapiq", "GEFA learned")
BACKBONE, SIDE = "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k", 112
#: BONES's four methods for images, ours and its two closest rivals, and chance.
FOR_IMAGES = [
    *("FastSHAP", "ViT-Shapley", "DeepExplainer"),
    explainers.GradientExplainer(max_steps=16),  # a backward pass takes three queries' time
    *("GEFA", "KernelSHAP", "PartitionSHAP", "Random"),
]


def settings(run):
    if run == "tables":
        everyone = [*explainers.names(), explainers.GEFA(control_variate="learned")]
        return {"dataset": TABLES, "explainers": everyone, "num_samples": 40}
    return {
        "dataset": [datasets.load(name, image_size=SIDE) for name in ("imagenette", "pet")],
        "model": BACKBONE,
        "explainers": FOR_IMAGES,
        "metrics": ["l2", "kendall", "queries", "inclusion_auc", "exclusion_auc"],
        "budgets": [4],
        "truth_queries": 16 * 49,
        "num_samples": 24,
        "seeds": 1,
    }


def print_paired(results):
    """Each close rival's L2 less GEFA's, on the same inputs."""
    for own in results.datasets:
        for budget in results.budgets:
            cells = results.ranking(own.name, budget)
            errors = {
                c.explainer: np.linalg.norm(c.values - own.truth.values, axis=2)
                for c in cells
                if not c.enumerable
            }
            for name in (name for name in errors if "GEFA" in errors and name.endswith(RIVALS)):
                _, low, high = score(errors[name] - errors["GEFA"])
                ratio = errors[name].mean() / errors["GEFA"].mean()
                print(f"{own.name}, {budget}, {name}: {ratio:.2f} times, {low:+.2g} to {high:+.2g}")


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
