"""From a raw CSV with string columns to a SHAP beeswarm, with error bars.

The data is UCI Adult (B. Becker and R. Kohavi, doi:10.24432/C5XW20): who earned over $50,000 in
the 1994 US census. The pipeline encodes the strings itself, so each raw column gets one value.
Needs the `shap` extra.
"""

import argparse
import csv
import os
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import shap
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

from shap_adapters import GEFAExplainer

#: The file has no header row.
COLUMNS = [
    "age", "work class", "sampling weight", "education", "years of education", "marital status",
    "occupation", "relationship", "race", "sex", "capital gain", "capital loss", "hours per week",
    "native country", "income",
]  # fmt: skip
NUMBERS = [COLUMNS[i] for i in (0, 2, 4, 10, 11, 12)]
GROUPS = {"education": ["education", "years of education"]}


def read_census(path):
    """The table. Left to itself, pandas reads a column with one stray word as categories."""
    cells = pd.read_csv(
        path, sep=None, engine="python", header=None, dtype=str, skipinitialspace=True
    )
    cells = cells.apply(lambda column: column.str.strip()).replace(["?", ""], np.nan)
    cells = cells.dropna(how="all")
    width = cells.notna().any().to_numpy().nonzero()[0].max(initial=-1) + 1
    if width != len(COLUMNS):
        raise ValueError(f"it has {width} columns, not {len(COLUMNS)}")
    cells = cells.iloc[:, :width].set_axis(COLUMNS, axis=1)
    numbers = cells[NUMBERS].apply(pd.to_numeric, errors="coerce")
    wrong = cells[NUMBERS].notna() & ~np.isfinite(numbers)
    wrong["income"] = ~cells["income"].isin(["<=50K", ">50K"])
    if wrong.any(axis=None):
        row, column = wrong.stack().idxmax()
        raise ValueError(f"row {row + 1} has {cells.at[row, column]!r} for {column}")
    return cells.assign(**numbers).reset_index(drop=True)


def train(features, labels):
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    strings = make_column_selector(dtype_exclude="number")
    encode = make_column_transformer((encoder, strings), remainder="passthrough")
    boosted = HistGradientBoostingClassifier(max_iter=60, random_state=0)
    return make_pipeline(encode, boosted).fit(features, labels)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=os.environ.get("GEFA_DATA", "../shared"))
    parser.add_argument("--output", type=Path, default=Path("output/census_beeswarm.png"))
    parser.add_argument("--quick", action="store_true", help="explain 20 people, not 200")
    args = parser.parse_args()
    path = args.data / "data/tabular/adult/adult.data"
    if not path.is_file():
        parser.error(f"{path} does not exist; download UCI Adult's adult.data, or set --data")
    try:
        features = read_census(path)
    except (ValueError, csv.Error) as error:
        parser.error(f"{path} must hold UCI Adult's rows alone, with no title or header: {error}")

    labels = features.pop("income")
    seen, unseen, seen_labels, unseen_labels = train_test_split(features, labels, random_state=0)
    model = train(seen, seen_labels)
    print(f"Accuracy on held-out rows: {model.score(unseen, unseen_labels):.3f}")

    size, n_background = (20, 10) if args.quick else (200, 50)
    explainer = GEFAExplainer(model, shap.sample(seen, n_background), groups=GROUPS, seed=0)
    explanation = explainer(unseen[:size], max_evals=64, outputs=">50K")

    first = explanation[0]
    chance = first.base_values + first.values.sum()
    print(f"The first person's chance of >50K is {chance:.3f}, from {first.base_values:.3f}:")
    report = {"is": first.data, "value": first.values, "standard error": first.error_std}
    print(pd.DataFrame(report, index=first.feature_names).round(4).to_string())

    shap.plots.beeswarm(explanation, max_display=13, show=False)
    args.output.parent.mkdir(parents=True, exist_ok=True)
    plt.savefig(args.output, dpi=120, bbox_inches="tight")
    print(f"Wrote {args.output}")


if __name__ == "__main__":
    main()
