"""FastSHAP on Census: its error, its speed, and what `refine` adds.

A boosted model's probability of a high income is explained through a surrogate, with the default
recipe. Every method plays that one game, whose exact values come from all 4,096 coalitions. Error
is the squared distance from them over their squared norm, on held-out rows. The trained explainer
is kept in --output; delete it to train again.

    python -m benchmarks learned_census
"""

import argparse
import math
import os
import sys
import time
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import shap
import torch

from captum_gefa import shapley_values
from shap_adapters import FastSHAP

KERNEL_QUERIES, SPEED_TARGET, QUERIES_PER_PLAYER = 200, 30, 4
#: What "auto" chooses for many rows in one call, and for a few.
CONTROLS = ("linear", "learned")


def census(folder):
    """The twelve columns that SHAP ships: no sampling weight, and education only as years."""
    table = pd.read_csv(
        folder / "data/tabular/adult/adult.data", header=None, skipinitialspace=True
    )
    labels = table.pop(14) == ">50K"
    table = table.drop(columns=[2, 3])
    for column in table.select_dtypes(exclude="number"):
        table[column] = table[column].astype("category").cat.codes
    order = np.random.default_rng(0).permutation(len(table))
    return table.to_numpy(np.float32)[order], labels.to_numpy()[order]


def trained(features, labels, path, epochs):
    if not path.exists():
        model = lightgbm.LGBMClassifier(random_state=0, verbose=-1).fit(features, labels).booster_
        settings = {} if epochs is None else {"epochs": epochs}
        start = time.process_time()
        explainer = FastSHAP(lambda rows: np.stack([1 - (p := model.predict(rows)), p], 1))
        explainer.fit(features, seed=0, surrogate_settings=settings, **settings)
        print(f"Trained in {time.process_time() - start:.0f} CPU seconds")
        path.parent.mkdir(parents=True, exist_ok=True)
        explainer.save(path)
    return FastSHAP.load(path)


class SurrogateGame:
    """The explainer's own game, as plain functions."""

    def __init__(self, explainer):
        self.surrogate = explainer._trained.removal.surrogate

    def of(self, row):
        row = torch.from_numpy(row)
        return lambda masks: self.surrogate(row.expand(len(masks), -1), masks).softmax(1)[:, 1]

    def on_missing(self, rows):
        """For `KernelExplainer`, whose background is one row of NaN."""
        rows = torch.from_numpy(rows).float()
        return self.surrogate(rows, ~rows.isnan()).softmax(1)[:, 1].numpy()


def exact(value, p):
    masks = (torch.arange(2**p)[:, None] >> torch.arange(p) & 1).bool()
    outputs, sizes = value(masks).double(), masks.sum(1)
    weights = torch.tensor([1 / (p * math.comb(p - 1, size)) for size in range(p)])
    gains = [(outputs[own] - outputs[~own]) @ weights[sizes[~own]].double() for own in masks.T]
    return torch.stack(gains).numpy()


def unpaired_kernel_shap(value, p, rng):
    """Constrained least squares on independent draws from the Shapley kernel."""
    inner = np.arange(1, p)
    kernel = 1 / (inner * (p - inner))
    sizes = rng.choice(inner, KERNEL_QUERIES - 2, p=kernel / kernel.sum())
    masks = rng.random((len(sizes), p)).argsort(1) < sizes[:, None]
    outputs = value(torch.from_numpy(np.r_[np.zeros((1, p), bool), np.ones((1, p), bool), masks]))
    total, *gains = (outputs[1:] - outputs[0]).tolist()
    z = masks.astype(float)
    system = np.block([[z.T @ z, np.ones((p, 1))], [np.ones((1, p)), np.zeros((1, 1))]])
    return np.linalg.solve(system, np.r_[z.T @ gains, total])[:p]


def rows_per_second(explain, rows):
    seconds = []
    for _ in range(5):
        start = time.perf_counter()
        explain(rows)
        seconds.append(time.perf_counter() - start)
    return len(rows) / np.median(seconds)


def errors(explainer, game, rows):
    p, rng = rows.shape[1], np.random.default_rng(0)
    budget = QUERIES_PER_PLAYER * p
    truth = np.stack([exact(game.of(row), p) for row in rows])
    estimates = {
        "FastSHAP": explainer.shap_values(rows, outputs=1),
        "KernelSHAP": np.stack([unpaired_kernel_shap(game.of(row), p, rng) for row in rows]),
    }
    coverage = {}
    for control in CONTROLS:
        options = {"n_samples": budget, "control_variate": control}
        alone = [shapley_values(game.of(row), p, seed=i, **options) for i, row in enumerate(rows)]
        estimates[f"GEFA, {control}"] = torch.cat([own.values for own in alone]).numpy()
        refined = explainer.refine(rows, target=1, seed=0, **options)
        estimates[f"refine, {control}"] = values = refined.values.numpy()
        coverage[control] = (np.abs(values - truth) <= 1.96 * refined.std_error.numpy()).mean()
    queries = {"FastSHAP": 1, "KernelSHAP": KERNEL_QUERIES}
    found = {}
    print(f"{'':16}queries  error, with its standard error over {len(rows)} rows")
    for name, values in estimates.items():
        each = ((values - truth) ** 2).sum(1) / (truth**2).sum(1).mean()
        found[name], noise = each.mean(), each.std(ddof=1) / len(each) ** 0.5
        print(f"{name:16}{queries.get(name, budget):7}  {found[name]:.5f} ± {noise:.5f}")
    print("refine's 95% intervals cover", ", ".join(f"{x:.1%} ({k})" for k, x in coverage.items()))
    print(f"The validation rows foretold an error of {explainer.validation_error**2:.5f}")
    return found["FastSHAP"] <= found["KernelSHAP"] and all(
        found[f"refine, {control}"] < min(found["FastSHAP"], found[f"GEFA, {control}"])
        for control in CONTROLS
    )


def speed(explainer, game, rows):
    kernel = shap.KernelExplainer(game.on_missing, np.full((1, rows.shape[1]), np.nan))
    options = {"nsamples": KERNEL_QUERIES, "l1_reg": False, "silent": True}
    theirs = rows_per_second(lambda own: kernel.shap_values(own, **options), rows)
    ours = rows_per_second(lambda own: explainer.shap_values(own, outputs=1), rows)
    print(f"Rows per second: FastSHAP {ours:,.0f}, KernelExplainer {theirs:,.0f}", end="")
    print(f" ({ours / theirs:.0f} times; target {SPEED_TARGET})")
    return ours >= SPEED_TARGET * theirs


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=os.environ.get("GEFA_DATA", "../shared"))
    parser.add_argument("--output", type=Path, default="output/learned_census.safetensors")
    parser.add_argument("--rows", type=int, default=200, help="held-out rows to explain")
    parser.add_argument("--epochs", type=int, help="fewer than the default, for a quick run")
    parser.add_argument("--only", choices=("errors", "speed"))
    args = parser.parse_args()
    features, labels = census(args.data)
    split = len(features) // 5
    explainer = trained(features[split:], labels[split:], args.output, args.epochs)
    parts = [part for part in (errors, speed) if args.only in (None, part.__name__)]
    met = [part(explainer, SurrogateGame(explainer), features[: args.rows]) for part in parts]
    print("Targets met" if all(met) else "Targets missed")
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
