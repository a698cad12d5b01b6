"""Model rows and seconds that GEFAExplainer needs to reach the error of SHAP's samplers.

A boosted model's raw margin is explained on Census and Credit, with interventional TreeExplainer
as the truth. PermutationExplainer and KernelExplainer get 500 coalitions each. GEFA's budget is
the first of a ladder that reaches the lower of their errors with some seeds; it is then measured
with others. Error is the squared distance from the truth over the truth's squared norm.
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

PEER_EVALS = 500
LADDER = (16, 20, 24, 28, 32, 40, 48, 56, 64, 80, 96, 128, 160, 192, 256, 320, 400, 500)
SEARCH_SEEDS, MEASURED_SEEDS = (100, 101), (0, 1, 2)
#: The most that GEFA may take of the better peer's rows and time.
ROWS_TARGET, TIME_TARGET = 1 / 5, 1 / 3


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


class Margin:
    """The model as every explainer sees it. It counts the rows that reach it."""

    def __init__(self, booster):
        self.booster, self.rows = booster, 0

    def __call__(self, rows):
        self.rows += len(rows)
        return self.booster.inplace_predict(rows, predict_type="margin")


class Task:
    """A trained model, held-out rows to explain, a background, and the true values."""

    def __init__(self, features, labels, n_rows, n_background):
        order = np.random.default_rng(0).permutation(len(features))
        held_out, train = order[:n_rows], order[n_rows:]
        model = xgboost.XGBClassifier(n_estimators=100, max_depth=6, learning_rate=0.1)
        model.fit(features[train], labels[train])
        self.margin = Margin(model.get_booster())
        self.rows, self.background = features[held_out], features[train[:n_background]]
        self.masker = shap.maskers.Independent(self.background, max_samples=n_background)
        tree = shap.TreeExplainer(model, self.masker, feature_perturbation="interventional")
        self.truth = tree.shap_values(self.rows)

    def measure(self, explain):
        """(error, model rows, seconds), after a warm-up on two rows."""
        explain(self.rows[:2])
        self.margin.rows, start = 0, time.perf_counter()
        values = explain(self.rows)
        seconds = time.perf_counter() - start
        error = np.square(values - self.truth).sum() / np.square(self.truth).sum()
        return np.array([error, self.margin.rows, seconds])

    def permutation(self, rows):
        explainer = shap.PermutationExplainer(self.margin, self.masker, seed=0)
        return explainer(rows, max_evals=PEER_EVALS, silent=True).values

    def kernel(self, rows):
        np.random.seed(0)  # noqa: NPY002 (KernelExplainer has no other seed)
        explainer = shap.KernelExplainer(self.margin, self.background)
        return explainer.shap_values(rows, nsamples=PEER_EVALS, l1_reg=False, silent=True)

    def gefa(self, max_evals, seeds):
        """The mean of `measure` over the seeds."""

        def explain_with(seed):
            explainer = GEFAExplainer(self.margin, self.masker, seed=seed, silent=True)
            return lambda rows: explainer(rows, max_evals=max_evals).values

        return np.mean([self.measure(explain_with(seed)) for seed in seeds], axis=0)


def least_budget(task, error):
    """By bisection, since error falls with the budget."""
    low, high = 0, len(LADDER) - 1
    while low < high:
        middle = (2 * low + high) // 3  # small budgets are cheap to try
        if task.gefa(LADDER[middle], SEARCH_SEEDS)[0] <= error:
            high = middle
        else:
            low = middle + 1
    return low


def compare(name, task):
    """Print the table's lines for one data set, and return whether both targets were met."""
    peers = {"Permutation": task.measure(task.permutation), "Kernel": task.measure(task.kernel)}
    best = min(peers, key=lambda peer: peers[peer][0])
    for max_evals in LADDER[least_budget(task, peers[best][0]) :]:
        ours = task.gefa(max_evals, MEASURED_SEEDS)
        if ours[0] <= peers[best][0]:
            break
    lines = [(peer, PEER_EVALS, *figures) for peer, figures in peers.items()]
    for method, evals, error, rows, seconds in [*lines, ("GEFA", max_evals, *ours)]:
        print(f"{name:8}{method:13}{evals:10}{error:10.2e}{rows:12,.0f}{seconds:9.2f}")
    error, rows, seconds = ours / peers[best]
    met = error <= 1 and rows <= ROWS_TARGET and seconds <= TIME_TARGET
    print(
        f"{name:8}GEFA / {best}: error {error:.2f}, rows {rows:.3f} (target {ROWS_TARGET:.3f}), "
        f"time {seconds:.3f} (target {TIME_TARGET:.3f}): {'met' if met else 'MISSED'}",
        flush=True,
    )
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=os.environ.get("GEFA_DATA", "../shared"))
    parser.add_argument("--datasets", nargs="+", choices=DATASETS, default=list(DATASETS))
    parser.add_argument("--rows", type=int, default=100, help="rows to explain")
    parser.add_argument("--background", type=int, default=100, help="background rows")
    args = parser.parse_args()
    print(
        f"{'data':8}{'explainer':13}{'coalitions':>10}{'error':>10}{'model rows':>12}{'seconds':>9}"
    )
    met = []
    for name in args.datasets:
        features, labels = DATASETS[name](args.data / "data/tabular")
        met.append(compare(name, Task(features, labels, args.rows, args.background)))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
