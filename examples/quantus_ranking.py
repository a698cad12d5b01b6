"""Rank GEFA, Integrated Gradients and random attributions with `quantus.evaluate`.

It trains a small network on scikit-learn's handwritten digits (E. Alpaydin and C. Kaynak, UCI)
and explains the predictions for digits that the network has not seen. Needs the `quantus` extra.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import quantus
import torch
from captum.attr import IntegratedGradients
from sklearn.datasets import load_digits
from torch import nn

from quantus_metrics import KEAR, NAOPC, ExclusionAUC, InclusionAUC, Trainer, explain_func


def random_attributions(inputs, **_):
    return np.random.default_rng(0).normal(size=inputs.shape)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer digits, queries and repeats")
    parser.add_argument("--output", type=Path, default=Path("output/quantus_ranking.csv"))
    args = parser.parse_args(argv)
    rows, queries, repeats, epochs = (200, 256, 1, 15) if args.quick else (800, 1024, 5, 30)

    digits = load_digits()
    images = (digits.images[:, None] / 16).astype(np.float32)
    network = nn.Sequential(nn.Flatten(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    train = Trainer(network, epochs=epochs)
    model = train(images[rows:], digits.target[rows:], seed=0)
    x = images[:rows]
    y = model(torch.from_numpy(x)).argmax(1).numpy()
    print(f"Accuracy on the {rows} explained digits: {np.mean(y == digits.target[:rows]):.3f}")

    metrics = {
        "nAOPC": NAOPC(),
        "Inclusion": InclusionAUC(),
        "Exclusion": ExclusionAUC(),
        "KEAR": KEAR(train, keep=0.1, repeats=repeats),
        "Faithfulness": quantus.FaithfulnessEstimate(features_in_step=4, perturb_baseline=0.0),
    }
    methods = {
        "GEFA": partial(explain_func, softmax=True, n_samples=queries),
        "Integrated Gradients": partial(explain_func, softmax=True, explainer=IntegratedGradients),
        "Random": random_attributions,
    }
    scores = quantus.evaluate(
        metrics, methods, model, x, y, agg_func=np.nanmean, explain_func_kwargs={}
    )

    table = pd.DataFrame(scores).T
    signs = [1 if metric.score_direction.value == "higher" else -1 for metric in metrics.values()]
    table["mean rank"] = (table * signs).rank(ascending=False).mean(axis=1)
    print(table.sort_values("mean rank").round(3).to_string())
    for method, report in zip(methods, metrics["KEAR"].all_reports, strict=True):
        print(f"KEAR, {method}: {report}")
    args.output.parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(args.output)
    print(f"Saved {args.output}")


if __name__ == "__main__":
    main()
