"""The runs behind docs/benchmark-results.md. The same command goes on after an interruption.

python benchmarks/bones.py tables     # BONES's five tables
python benchmarks/bones.py images     # ImageNette and Pet in 9 squares, against exact values
python benchmarks/bones.py patches    # the same in the ViT's 36 patches, by AUC
"""

import argparse
from pathlib import Path

from shapley_bench import Benchmark, datasets, explainers

TABLES = ["monks", "wbc", "magic", "census", "credit"]
BACKBONE, SIDE = "facebook/dinov2-small", 84
#: A backward pass takes three queries' time, and these methods gain little from more steps.
PATHS = {
    "Integrated Gradients": explainers.IntegratedGradients(max_steps=16),
    "GradientExplainer": explainers.GradientExplainer(max_steps=16),
}
ON_PATCHES = ["GEFA", "KernelSHAP", "PartitionSHAP", "DeepExplainer", *PATHS]
ON_PATCHES += ["FastSHAP", "ViT-Shapley", "Random"]


def settings(run):
    if run == "tables":
        return {"dataset": TABLES, "num_samples": 40}
    images = [datasets.load(name, image_size=SIDE) for name in ("imagenette", "pet")]
    names = explainers.names() if run == "images" else ON_PATCHES
    shared = {"dataset": images, "model": BACKBONE, "explainers": [PATHS.get(n, n) for n in names]}
    if run == "images":
        # Exact would only repeat the ground truth.
        shared["explainers"].remove("Exact")
        return shared | {"patch": SIDE // 3, "num_samples": 6, "budgets": [4, 16], "seeds": 2}
    metrics = ["naopc", "inclusion_auc", "exclusion_auc", "time", "queries"]
    return shared | {"metrics": metrics, "num_samples": 16, "budgets": [4], "seeds": 1}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", choices=["tables", "images", "patches"])
    parser.add_argument("--output", type=Path, default="output/bones")
    args = parser.parse_args()
    results = Benchmark(**settings(args.run), folder=args.output / "cells").run()
    results.write(args.output, args.run)
    print(results)


if __name__ == "__main__":
    main()
