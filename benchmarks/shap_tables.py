"""`GEFAExplainer(f, background)(rows)` beside `shap.Explainer`, each with its defaults.

A boosted model's raw margin is explained on Census and Credit, as a plain function. The truth is
interventional TreeExplainer on the whole background. Error is the squared distance from it, over
its squared norm.
"""

import argparse
import os
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import shap
import xgboost

from shap_adapters import GEFAExplainer

#: The most that GEFA may have of SHAP's error, model rows and time.
TARGETS = np.array([1 / 5, 1 / 3, 1 / 3])


def census(folder):
    table = pd.read_csv(folder / "adult/adult.data", header=None, skipinitialspace=True)
    labels = table.pop(14) == ">50K"
    for column in table.select_dtypes(exclude="number"):
        table[column] = table[column].astype("category").cat.codes
    return table.to_numpy(float), labels.to_numpy()


def credit(folder):
    table = pd.read_csv(folder / "credit/default of credit card clients.csv", header=1)
    return table.iloc[:, 1:-1].to_numpy(float), table.iloc[:, -1].to_numpy()


DATASETS = {"census": census, "credit": credit}


class Task:
    """A trained model, which counts the rows that reach it, and held-out rows to explain."""

    def __init__(self, features, labels, n_rows):
        order = np.random.default_rng(0).permutation(len(features))
        self.rows, self.train = features[order[:n_rows]], features[order[n_rows:]]
        self.model = xgboost.XGBClassifier(n_estimators=100, max_depth=6, learning_rate=0.1)
        self.booster = self.model.fit(self.train, labels[order[n_rows:]]).get_booster()
        self.n_asked = 0

    def margin(self, rows):
        self.n_asked += len(rows)
        return self.booster.inplace_predict(rows, predict_type="margin")

    def truth(self, background):
        masker = shap.maskers.Independent(background, max_samples=len(background))
        tree = shap.TreeExplainer(self.model, masker, feature_perturbation="interventional")
        return tree.shap_values(self.rows)

    def measure(self, kind, background, truth, seed):
        """(error, model rows, seconds), after a warm-up on two rows, which compiles SHAP."""
        kind(self.margin, background, seed=seed)(self.rows[:2], silent=True)
        self.n_asked, start = 0, time.perf_counter()
        values = kind(self.margin, background, seed=seed)(self.rows, silent=True).values
        seconds = time.perf_counter() - start
        return np.square(values - truth).sum() / np.square(truth).sum(), self.n_asked, seconds


def compare(name, task, size, seeds):
    """Print a line of the table, and return whether it meets the targets."""
    background = task.train[:size]
    truth = task.truth(background)
    turns = [
        [task.measure(kind, background, truth, seed) for kind in (shap.Explainer, GEFAExplainer)]
        for seed in range(seeds)
    ]
    theirs, ours = np.mean(turns, axis=0)
    cells = [f"{own[0]:.1e} | {own[1]:,.0f} | {own[2]:.2f}" for own in (theirs, ours)]
    ratios = " | ".join(f"{ratio:.2f}" for ratio in ours / theirs)
    print(f"| {name} | {len(background):,} | {' | '.join(cells)} | {ratios} |", flush=True)
    return (ours / theirs <= TARGETS).all()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=os.environ.get("GEFA_DATA", "../shared"))
    parser.add_argument("--datasets", nargs="+", choices=DATASETS, default=list(DATASETS))
    parser.add_argument("--rows", type=int, default=50, help="rows to explain")
    parser.add_argument("--background", type=int, nargs="+", default=[10, 100, 300, 3000, 20_000])
    parser.add_argument("--seeds", type=int, default=4)
    args = parser.parse_args()
    print("| Data | Background | SHAP's error, model rows, seconds | Ours | Ours over SHAP's |")
    met = []
    for name in args.datasets:
        task = Task(*DATASETS[name](args.data / "data/tabular"), args.rows)
        met += [compare(name, task, size, args.seeds) for size in args.background]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
