"""How often a certain top 4 is wrong, and its cost beside a fixed budget that is as often right.

    python -m benchmarks top_k [FOLDER] [--only bank|credit] [--rows 200]

Credit: the riskiest applicants of a gradient-boosted model, against `shap.TreeExplainer`.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import shap
import torch
from game_folder import KnownGame, default_folder, read_families
from torch import Tensor
from xgboost import XGBClassifier

from captum_gefa import Result, shapley_values
from shap_adapters import GEFAExplainer

K, STEP = 4, 2**0.5
#: From the keywords of a call to a Result for each row or game.
Explain = Callable[..., list[Result]]


def right(results: list[Result], truths: list[Tensor], by: str) -> Tensor:
    """Whether no player outside each top set leads one in it."""
    found = []
    for result, truth in zip(results, truths, strict=True):
        scores = truth.abs() if by == "magnitude" else truth
        least = scores[result.top(K, by).players[0]].min()
        found.append(least >= scores.topk(K).values[-1] - 1e-6 * truth.abs().max())
    return torch.stack(found)


def compare(name: str, explain: Explain, truths: list[Tensor], by: str, budget: float) -> None:
    """Fixed budgets rise from `budget` until as many sets are right."""
    results = explain(top_k=K, top_by=by)
    good = right(results, truths, by)
    certain = torch.cat([own.top(K, by).certain for own in results])
    spent = np.mean([int(own.n_queries) for own in results])
    while right(fixed := explain(budget=budget), truths, by).sum() < good.sum():
        budget *= STEP
    needed = np.mean([int(own.n_queries) for own in fixed])
    print(
        f"| {name} | {len(good)} | {int(certain.sum())} | {int((certain & ~good).sum())} | "
        f"{int(good.sum())} | {spent:,.0f} | {needed:,.0f} | {spent / needed:.2f} |",
        flush=True,
    )


def on_games(games: list[KnownGame], budget: float | None = None, **goal: object) -> list[Result]:
    """`budget` is per player."""
    sizes = [len(game.shapley) for game in games]
    return [
        shapley_values(game.value, p, budget and int(budget * p), seed, **goal)
        for seed, (game, p) in enumerate(zip(games, sizes, strict=True))
    ]


def credit(data: Path, n_rows: int) -> tuple[Explain, list[Tensor]]:
    path = data / "tabular" / "credit" / "default of credit card clients.csv"
    table = pd.read_csv(path, header=1, index_col=0).sample(frac=1, random_state=0).to_numpy(float)
    rows, labels = table[:, :-1], table[:, -1]
    model = XGBClassifier(n_estimators=100, max_depth=4, learning_rate=0.1, n_jobs=1)
    margin = partial(model.fit(rows[:24000], labels[:24000]).predict, output_margin=True)
    risky, background = rows[24000:][np.argsort(-margin(rows[24000:]))[:n_rows]], rows[:100]
    truth = shap.TreeExplainer(model, background, feature_perturbation="interventional")(risky)
    explainer = GEFAExplainer(margin, background, seed=0, silent=True)

    def explain(budget: float | None = None, **goal: object) -> list[Result]:
        cap = {"max_rows": int(budget), "max_evals": 2**20} if budget else {}
        explainer(risky, **cap, **goal)
        return [explainer.result[row] for row in range(n_rows)]

    return explain, list(torch.from_numpy(truth.values))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, default=default_folder())
    parser.add_argument("--only", choices=("bank", "credit"))
    parser.add_argument("--rows", type=int, default=200)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print("| | Sets | Certain | Of those, wrong | Right | Queries | Fixed budget | Ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    if arguments.only != "bank":
        explain, truths = credit(arguments.folder.parent / "data", arguments.rows)
        for by in ("magnitude", "positive"):
            compare(f"Credit, by {by}", explain, truths, by, 2000)
    if arguments.only != "credit":
        games = [game for own in read_families(arguments.folder).values() for game in own]
        truths = [game.shapley for game in games]
        compare("Small games", partial(on_games, games), truths, "magnitude", 8)


if __name__ == "__main__":
    main()
