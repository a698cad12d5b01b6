"""`loss_importance` beside the sage-importance package, both with default arguments.

    python -m benchmarks loss_importance [DATA] [--seeds 4]

The true values come from every row against the whole background, in mirrored random orders. The
package's squared error falls as 1/rows, which gives the rows that it would need for our error.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import sage
import torch
from game_folder import default_folder
from sklearn.datasets import load_diabetes
from sklearn.neural_network import MLPRegressor
from xgboost import XGBClassifier

from shap_adapters import loss_importance

Array = np.ndarray
Case = tuple[str, Callable[[Array], Array], Array, Array, Array, str]


def cases(data: Path) -> Iterator[Case]:
    """Each: a name, the model, rows, labels, the background and the loss."""
    rows, labels = load_diabetes(return_X_y=True, scaled=True)
    rows, labels = rows * 20, (labels - labels.mean()) / labels.std()
    model = MLPRegressor(hidden_layer_sizes=32, alpha=3, max_iter=900, random_state=0)
    yield "Diabetes", model.fit(rows, labels).predict, rows, labels, rows[:64], "mse"
    magic = pd.read_csv(data / "tabular/magic/magic04.data", header=None).replace({"g": 0, "h": 1})
    credit = data / "tabular/credit/default of credit card clients.csv"
    for name, frame, n, backgrounds in (
        ("Magic", magic, 2000, (128, 32, 8)),
        ("Credit", pd.read_csv(credit, header=1, index_col=0), 1000, (128,)),
    ):
        table = frame.sample(frac=1, random_state=0).to_numpy(np.float32)
        rows, labels = table[:, :-1], table[:, -1].astype(int)
        trees = XGBClassifier(n_estimators=30, max_depth=4, n_jobs=1).fit(rows[n:], labels[n:])
        for size in backgrounds:
            yield (
                name,
                trees.predict_proba,
                rows[:n],
                labels[:n],
                rows[n : n + size],
                "cross entropy",
            )


def true_values(case: Case, n_orders: int) -> tuple[Array, float]:
    """With their own squared error."""
    _, model, rows, labels, background, loss = case
    imputer, rng = sage.MarginalImputer(model, background), np.random.default_rng(0)
    function, p, estimates = sage.utils.get_loss(loss, "none"), rows.shape[1], []
    for _ in range(n_orders):
        ranks, total = rng.random(rows.shape).argsort(1), np.zeros(p)
        for own in (ranks, p - 1 - ranks):
            losses = np.stack([function(imputer(rows, own < k), labels) for k in range(p + 1)], 1)
            total -= np.take_along_axis(np.diff(losses), own, 1).mean(0) / 2
        estimates.append(total)
    return np.mean(estimates, 0), np.var(estimates, 0, ddof=1).sum() / n_orders


def peer(case: Case) -> tuple[int, float]:
    """Its model rows, and the squared error that its independent draws have."""
    _, model, rows, labels, background, loss = case
    counts = []

    def counted(batch: Array) -> Array:
        counts.append(len(batch))
        return model(batch)

    imputer = sage.MarginalImputer(counted, background)
    found = sage.PermutationEstimator(imputer, loss, random_state=0)(rows, labels, bar=False)
    return sum(counts), float(np.square(found.std).sum())


def row(case: Case, known: tuple[Array, float], theirs: tuple[int, float], seeds: int) -> str:
    name, model, rows, labels, background, loss = case
    truth, size = known[0], np.square(known[0]).sum()
    runs = [loss_importance(model, rows, labels, background, loss, seed=k) for k in range(seeds)]
    misses = np.array([run.values.numpy() - truth for run in runs])
    covered = np.abs(misses) <= 1.96 * np.array([run.std_error.numpy() for run in runs])
    spent, error = np.mean([run.n_queries for run in runs]), np.square(misses).sum(1).mean()
    return (
        f"| {name}, {loss} | {len(background)} | {theirs[0]:,} | {theirs[1] / size:.4f} | "
        f"{spent:,.0f} | {error / size:.4f} | {spent * error / np.prod(theirs):.3f} | "
        f"{covered.mean():.0%} | {known[1] / size:.4f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="?", type=Path, default=default_folder().parent / "data")
    parser.add_argument("--seeds", type=int, default=4)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print(
        "| Table and loss | Background | sage: rows | Error | Ours: rows | Error | "
        "Share of its rows at equal error | Coverage | The truth's error |\n|---|" + "--:|" * 8
    )
    for case in cases(arguments.data):
        print(row(case, true_values(case, 4), peer(case), arguments.seeds), flush=True)


if __name__ == "__main__":
    main()
