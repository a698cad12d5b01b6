"""A folder is resumed only by a model that answers its logged questions as before."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_breast_cancer
from sklearn.tree import DecisionTreeClassifier

from tests.datasets.helpers import additive, contents, randn, run, shards

REFUSED = r"different model \(its answers"
ROWS = randn(20, 4)


@pytest.mark.parametrize("pooled", [False, True])
def test_two_trees_that_fit_every_row_are_told_apart(pooled, tmp_path):
    x, y = load_breast_cancer(return_X_y=True)
    gini, entropy = (
        DecisionTreeClassifier(criterion=own, random_state=0).fit(x, y)
        for own in ("gini", "entropy")
    )
    assert (gini.predict_proba(x) == entropy.predict_proba(x)).all()
    options = {"n_samples": 8, "background": x[::150] if pooled else None}
    assert run(gini, x[:64], tmp_path, **options).n_check_queries == 0
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=REFUSED):
        run(entropy, x[:64], tmp_path, **options)
    assert run(gini, x[:64], tmp_path, **options).n_resumed == 64
    assert contents(tmp_path) == before


def of_texts(power):
    return lambda texts: [(len(text.split()) / 4) ** power for text in texts]


def of_images(power):
    return lambda images: (images.mean((1, 2, 3)) ** power).round(decimals=4)


@pytest.mark.parametrize(
    ("model", "data", "options"),
    [
        (of_texts, [f"one two three {n}" for n in range(9)], {}),
        (of_images, torch.ones(9, 3, 8, 6), {"kind": "image", "baseline": "black"}),
        (
            of_images,
            torch.ones(2, 3, 8, 6),
            {"kind": "image", "baseline": "black", "players": "pixels", "smoothing": 1.0},
        ),
    ],
    ids=["texts", "images", "pixels"],
)
def test_models_that_differ_only_on_masked_texts_or_images(model, data, options, tmp_path):
    options, sizes = options | {"n_samples": 4}, []
    run(model(1), data, tmp_path, **options)
    with pytest.raises(ValueError, match=REFUSED):
        run(model(2), data, tmp_path, **options)

    def counted(batch):
        sizes.append(len(batch))
        return model(1)(batch)

    report = run(counted, data, tmp_path, **options)
    assert report.n_resumed == len(data)
    assert report.n_check_queries == sum(sizes) <= 64


def test_other_rounding_is_the_same_model(tmp_path):
    def model(dtype):
        return lambda rows: rows.to(dtype).cumsum(1).tanh()

    run(model(torch.float64), ROWS, tmp_path / "double")
    assert run(model(torch.float32), ROWS, tmp_path / "double", batch_size=3).n_resumed == 20
    run(model(torch.float16), ROWS, tmp_path / "half")
    assert run(model(torch.float32), ROWS, tmp_path / "half").n_resumed == 20


@pytest.mark.parametrize("stochastic", [None, True])
def test_a_random_model_resumes_and_another_random_one_does_not(stochastic, tmp_path):
    generator = torch.Generator().manual_seed(0)

    def noisy(sign):
        return lambda rows: sign * additive(rows) + torch.randn(len(rows), generator=generator) / 4

    run(noisy(1), ROWS, tmp_path, stochastic=stochastic, shard_size=10)
    shards(tmp_path)[1].unlink()
    with pytest.raises(ValueError, match=REFUSED):
        run(noisy(-1), ROWS, tmp_path, stochastic=stochastic)
    assert run(noisy(1), ROWS, tmp_path, stochastic=stochastic).n_resumed == 10


@pytest.mark.parametrize("stochastic", [None, True])
def test_a_model_with_other_outputs(stochastic, tmp_path):
    run(lambda rows: rows[:, :2], ROWS, tmp_path, stochastic=stochastic)
    for other in (lambda rows: rows[:, :3], lambda rows: rows[:, 2:], lambda rows: rows[:, 0]):
        with pytest.raises(ValueError, match=REFUSED):
            run(other, ROWS, tmp_path, stochastic=stochastic)


def test_another_function_or_frame_is_told_apart(tmp_path):
    table = pd.DataFrame({"size": [1.0, 2.0], "town": ["a", "b"]})

    def call(power=1, data=table, background=table):
        return run(lambda x: np.power(x["size"], power), data, tmp_path, background=background)

    call()
    assert call(data=table.copy()).n_resumed == 2
    for change, name in [
        ({"power": 1.01}, "model"),
        ({"data": table.assign(town=["a", "c"])}, "data"),
        ({"background": table.assign(town=["a", "c"])}, "background"),
    ]:
        with pytest.raises(ValueError, match=f"different {name}"):
            call(**change)
