"""BONES's five tables, scikit-learn's breast cancer table, and Amazon's reviews."""

import itertools
import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from captum_gefa._extras import require
from shapley_bench.datasets.columns import encode
from shapley_bench.datasets.dataset import Dataset, Split
from shapley_bench.datasets.splits import cut, shuffled
from shapley_bench.datasets.tables import from_frame

_WBC = [
    *("Clump Thickness", "Uniformity of Cell Size", "Uniformity of Cell Shape"),
    *("Marginal Adhesion", "Single Epithelial Cell Size", "Bare Nuclei", "Bland Chromatin"),
    *("Normal Nucleoli", "Mitoses"),
]
_CENSUS = [
    *("Age", "Workclass", "fnlwgt", "Education", "Education-Num", "Marital Status", "Occupation"),
    *("Relationship", "Race", "Sex", "Capital Gain", "Capital Loss", "Hours per week", "Country"),
]
_RELATIONSHIPS = ["Not-in-family", "Unmarried", "Other-relative", "Own-child", "Husband", "Wife"]
_MAGIC = [
    *("fLength", "fWidth", "fSize", "fConc", "fConc1"),
    *("fAsym", "fM3Long", "fM3Trans", "fAlpha", "fDist"),
]
_MOST_VALIDATION_REVIEWS = 10_000


def monks(seed: int) -> Dataset:
    """MONK-1. Its single 70/30 split makes the validation rows the test rows."""
    rows = itertools.product(*(range(1, levels + 1) for levels in (3, 3, 2, 3, 4, 2)))
    table = pd.DataFrame(rows, columns=[f"a{i}" for i in range(1, 7)])
    x, columns = encode(table)
    y = torch.tensor(((table.a1 == table.a2) | (table.a5 == 1)).to_numpy(), dtype=torch.int64)
    train, test = cut(shuffled(Split(torch.from_numpy(x), y), seed), math.ceil(0.3 * len(y)))
    return Dataset("monks", "table", train, test, test, list(table), ["0", "1"], _columns=columns)


def breast_cancer(seed: int) -> Dataset:
    bunch = require("sklearn.datasets", "bench").load_breast_cancer(as_frame=True)
    dataset = from_frame("breast_cancer", bunch.data, bunch.target, seed)
    return replace(dataset, class_names=bunch.target_names.tolist())


def wbc(folder: Path, seed: int) -> Dataset:
    path = folder / "breast-cancer-wisconsin.data"
    table = _read(path, 699, names=["id", *_WBC, "class"], na_values="?").dropna().astype(int)
    return _binary("wbc", table[_WBC], table["class"], {4: "malignant", 2: "benign"}, seed)


def census(folder: Path, seed: int) -> Dataset:
    """The 12 features and the codes of `shap.datasets.adult`, where "?" is a category."""
    table = _read(folder / "adult.data", 32_561, names=[*_CENSUS, "income"], skipinitialspace=True)
    features = table[_CENSUS].drop(columns=["fnlwgt", "Education"])
    kinds: dict[str, Any] = dict.fromkeys(features, "category")
    kinds |= dict.fromkeys(features.select_dtypes("number"), "float32")
    kinds["Relationship"] = pd.CategoricalDtype(_RELATIONSHIPS)
    classes = {"<=50K": "<=50K", ">50K": ">50K"}
    return _binary("census", features.astype(kinds), table.income, classes, seed)


def credit(folder: Path, seed: int) -> Dataset:
    path = folder / "default of credit card clients.csv"
    table = _read(path if path.exists() else path.with_suffix(".xls"), 30_000, header=1)
    classes = {0: "no default", 1: "default"}
    return _binary("credit", table.iloc[:, 1:-1], table.iloc[:, -1], classes, seed)


def magic(folder: Path, seed: int) -> Dataset:
    table = _read(folder / "magic04.data", 19_020, names=[*_MAGIC, "class"])
    return _binary("magic", table[_MAGIC], table["class"], {"h": "hadron", "g": "gamma"}, seed)


def amazon(folder: Path, seed: int) -> Dataset:
    """The publisher's train.csv and test.csv, or a sample of the latter. Test keeps its order."""
    if (sample := folder / "amazon_polarity.csv").exists():
        table = _read(sample, None, keep_default_na=False, usecols=["label", "text"])
        test = Split(table.text.tolist(), _labels(table.label, [0, 1], sample))
        splits = (test.take([]), test.take([]), test)
    else:
        train, test = shuffled(_reviews(folder / "train.csv"), seed), _reviews(folder / "test.csv")
        splits = (*cut(train, min(math.ceil(len(train) / 5), _MOST_VALIDATION_REVIEWS)), test)
    return Dataset("amazon", "text", *splits, class_names=["negative", "positive"])


def _reviews(path: Path) -> Split:
    kinds = {"label": int, "title": object, "body": object}
    table = _read(path, None, names=list(kinds), dtype=kinds, keep_default_na=False)
    pairs = zip(table.title, table.body, strict=True)
    texts = [f"{title}: {body}".replace("\\n", "\n") for title, body in pairs]
    return Split(texts, _labels(table.label, [1, 2], path))


def _read(path: Path, n_rows: int | None, **options: Any) -> pd.DataFrame:
    read = partial(pd.read_excel, engine="calamine") if path.suffix == ".xls" else pd.read_csv
    try:
        table = read(path, **options)
    except (ValueError, require("python_calamine", "bench").CalamineError) as error:
        raise ValueError(f"{path} is damaged, or not the publisher's file ({error})") from error
    if n_rows is not None and (whole := int(table.iloc[:, -1].notna().sum())) != n_rows:
        raise ValueError(
            f"{path} has {whole:,} whole rows and the publisher's file has {n_rows:,}: it is cut "
            "short or changed. To read it as a table of your own, pass its path"
        )
    return table


def _labels(labels: pd.Series, values: list[Any], where: object) -> torch.Tensor:
    codes = pd.Index(values).get_indexer(labels)
    if (codes < 0).any():
        raise ValueError(f"{where} has the label {labels[codes < 0].iloc[0]!r}, not in {values}")
    return torch.tensor(codes, dtype=torch.int64)


def _binary(
    name: str, features: pd.DataFrame, labels: pd.Series, classes: dict[Any, str], seed: int
) -> Dataset:
    codes = pd.Series(_labels(labels, list(classes), f"the file of {name}").numpy())
    return replace(from_frame(name, features, codes, seed), class_names=list(classes.values()))
