"""A trained explainer notices another model, and its files give no training rows away."""

import datetime as dt
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier
from torch import nn

from captum_gefa.storage.files import read_tree
from shap_adapters import FastSHAP, ViTShapley
from shap_adapters.learned.storage import FORMAT, VERSION
from tests.learned.helpers import BRIEF, Counted, built, classifier, fitted, normal, tiny_vit

pytestmark = pytest.mark.filterwarnings(BRIEF)
HERE, ROWS = Path(__file__).parent, normal(40, 4)
GAMES = {"surrogate": {}, "baseline": {"baselines": 0}, "marginal": {"background": ROWS[:3]}}
PEOPLE = pd.DataFrame({"name": [f"Person {i}" for i in range(12)], "age": np.arange(12) + 20.5})
PEOPLE["plan"] = pd.Categorical(["free", "gold"] * 6)


def price(rows):
    return rows["age"].to_numpy() / 10 + 2 * (rows["plan"] == "gold").to_numpy()


def refused():
    return pytest.raises(ValueError, match="not the one that the explainer was trained for")


@pytest.mark.parametrize("game", GAMES)
@pytest.mark.parametrize("kind", ["module", "function"])
def test_weights_that_are_changed_in_place(game, kind, tmp_path):
    """The output at the baseline stays, and the change is a small part of any output."""
    network, x = built(lambda: nn.Linear(4, 2)), ROWS[:1]
    network.bias.data += 5000
    model = network if kind == "module" else lambda rows: network(rows)
    explainer = fitted(model, ROWS, **GAMES[game])
    explainer.save(tmp_path / "file")
    loaded, before = FastSHAP.load(tmp_path / "file", model), explainer.attribute(x)
    network.weight.data *= -1
    for own in (explainer, loaded):
        for call in (own.attribute, own, own.shap_values, own.refine, own.check, own.validate):
            with refused():
                call(x)
    with refused():
        FastSHAP.load(tmp_path / "file", model)
    network.weight.data *= -1
    assert torch.equal(loaded.attribute(x), before)


def test_two_trees_that_agree_on_every_training_row(tmp_path):
    x, y = load_breast_cancer(return_X_y=True)
    tree = DecisionTreeClassifier(random_state=0).fit(x, y)
    explainer = fitted(tree, x, baselines=x.mean(0))
    explainer.save(tmp_path / "file")
    tree.set_params(criterion="entropy").fit(x, y)
    assert (tree.predict(x) == y).all()
    with refused():
        FastSHAP.load(tmp_path / "file", tree)
    with refused():
        [explainer.attribute(x[:1]) for _ in range(5)]


def test_a_vit_with_another_head(tmp_path):
    vit, images = tiny_vit(), normal(12, 3, 16, 24)
    fitted(vit, images, ViTShapley).save(tmp_path / "file")
    explainer = ViTShapley.load(tmp_path / "file", vit)
    vit.head.weight.data *= -1
    with refused():
        explainer.attribute(images)


def test_a_call_asks_eight_rows_more_and_says_so():
    model = Counted(classifier(4))
    explainer, model.rows = fitted(model, ROWS, baselines=0), 0
    result = explainer.explain(ROWS)
    assert (model.rows, result.n_background_queries) == (40 + 8, 8)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_another_precision_is_the_same_model(dtype, tmp_path):
    explainer = fitted(classifier(4), ROWS, baselines=0)
    explainer.save(tmp_path / "file")
    values = FastSHAP.load(tmp_path / "file", classifier(4).to(dtype)).attribute(ROWS)
    torch.testing.assert_close(values, explainer.attribute(ROWS), atol=0.02, rtol=0)


@pytest.mark.parametrize("chance", [1, 0.01])
def test_noise_is_no_change_and_hides_none(chance):
    rng, sign = np.random.default_rng(0), [1]

    def model(rows):
        noise = rng.normal(0, 0.3, len(rows)) * (rng.random(len(rows)) < chance)
        return sign[0] * rows.sum(1) + noise

    explainer = fitted(model, ROWS.numpy(), baselines=0)
    for _ in range(100):
        explainer.attribute(ROWS[:1])
    sign[0] = -1
    with refused():
        explainer.attribute(ROWS[:1])


def test_a_checkpoint_tells_a_change_from_noise(tmp_path):
    def model(slope, noise):
        return lambda rows: 5000 + slope * rows[:, 0] + noise * torch.randn(len(rows))

    first = fitted(model(10, 1), ROWS, baselines=0, checkpoint=tmp_path)
    assert fitted(model(10, 1), ROWS, baselines=0, checkpoint=tmp_path).history == first.history
    with pytest.raises(ValueError, match="different model"):
        fitted(model(-10, 1), ROWS, baselines=0, checkpoint=tmp_path)


def test_a_model_that_takes_only_real_rows(tmp_path):
    known = {tuple(row): float(row.sum()) for row in ROWS.numpy()}
    explainer = fitted(lambda rows: [known[tuple(row)] for row in rows], ROWS.numpy())
    explainer.save(tmp_path / "file")
    assert read_tree(tmp_path / "file", FORMAT, VERSION)[1]["probes"] is None
    known.update({row: -output for row, output in known.items()})
    with refused():
        explainer.attribute(ROWS[:1])


@pytest.mark.parametrize("game", ["surrogate", "marginal"])
def test_an_encoder_that_refuses_new_categories(game, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"land": rng.choice(["fr", "de"], 40), "code": rng.choice([1, 2, 99], 40)})
    model, other = (
        make_pipeline(OneHotEncoder(), LogisticRegression()).fit(frame, labels)
        for labels in (frame.land == "fr", frame.code == 2)
    )
    explainer = fitted(model, frame, **({"background": frame[:1]} if game == "marginal" else {}))
    explainer.save(tmp_path / "file")
    values = FastSHAP.load(tmp_path / "file", model).attribute(frame[:9])
    assert torch.equal(values, explainer.attribute(frame[:9]))
    with refused():
        FastSHAP.load(tmp_path / "file", other).attribute(frame[:9])


def secrets(kind):
    rng, names = np.random.default_rng(0), [f"Surname{i:02}" for i in range(40)]
    cells = {"name": names, "age": rng.uniform(20, 60, 40), "plan": ["bronze", "gold"] * 20}
    cells["account"] = rng.integers(10**8, 10**9, 40)
    cells["born"] = [dt.datetime(1970, 1, 1) + dt.timedelta(i * 997) for i in range(1, 41)]
    if kind in ("str", "object", "category"):
        return pd.DataFrame(cells).astype({"name": kind, "plan": kind})
    dtype = pl.Enum(names) if kind == "Enum" else getattr(pl, kind)
    return pl.DataFrame(cells, schema_overrides={"name": dtype, "born": pl.Date})


def found_in(folder, frame):
    """The frame's names and numbers that occur in the files' bytes."""
    content = b"".join(path.read_bytes() for path in folder.iterdir())
    texts = [*frame["name"], *frame["plan"]]
    numbers = [*frame["age"], *frame["account"]]
    forms = {text: [text.encode()] for text in texts}
    forms |= {
        n: [np.float64(n).tobytes(), np.float32(n).tobytes(), str(n).encode()] for n in numbers
    }
    return {cell for cell, own in forms.items() if any(form in content for form in own)}


@pytest.mark.parametrize("kind", ["str", "object", "category", "String", "Categorical", "Enum"])
def test_a_surrogate_games_files_hold_no_training_value(kind, tmp_path):
    frame = secrets(kind)

    def model(rows):
        assert list(rows.dtypes) == list(frame.dtypes)
        return price(rows)

    explainer = fitted(model, frame, checkpoint=tmp_path)
    explainer.save(tmp_path / "file")
    loaded = FastSHAP.load(tmp_path / "file", model)
    assert torch.equal(loaded.attribute(frame[5:9]), explainer.attribute(frame[5:9]))
    checks = [own.check(frame[:2], n_samples=32) for own in (loaded, explainer)]
    assert checks[0].surrogate_error == checks[1].surrogate_error
    loaded.save(tmp_path / "again")
    assert found_in(tmp_path, frame) == set()
    with refused():
        FastSHAP.load(tmp_path / "file", lambda rows: -price(rows)).attribute(frame[:2])
    with pytest.raises(ValueError, match="'Nobody', which is not among"):
        loaded.attribute(secrets("str")[:1].assign(name="Nobody"))


def test_a_marginal_games_file_holds_only_its_background(tmp_path):
    frame = secrets("str")

    def model(rows):
        return rows.age / 10 + rows.name.str[-1].astype(float)

    fitted(model, frame, background=frame[:1], checkpoint=tmp_path).save(tmp_path / "file")
    assert found_in(tmp_path, frame) == set(frame.drop(columns="born").iloc[0])
    values = FastSHAP.load(tmp_path / "file", model).refine(frame[7:8], n_samples=32).values
    assert values[0].tolist() == pytest.approx([7, (frame.age[7] - frame.age[0]) / 10, 0, 0, 0])


def test_categories_that_are_numbers_are_hashed_too(tmp_path):
    frame = pd.DataFrame({"id": pd.Categorical(np.arange(20) + 777_000), "x": np.arange(20.0)})
    explainer = fitted(lambda rows: rows.x, frame)
    explainer.save(tmp_path / "file")
    assert b"77701" not in (tmp_path / "file").read_bytes()
    values = FastSHAP.load(tmp_path / "file").attribute(frame.to_numpy(float))
    assert torch.equal(values, explainer.attribute(frame))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("surrogate-v1", [0.0056593, -0.0028223, -0.0029128]),
        ("marginal-v1", [0.0103072, 0.0100360, 0.0100216]),
        ("surrogate-v2", [0.0056593, -0.0028223, -0.0029128]),
    ],
)
def test_old_files_answer_as_they_did_and_gain_probes(name, values, tmp_path):
    explainer = FastSHAP.load(HERE / f"{name}.safetensors", price)
    assert explainer.attribute(PEOPLE[3:4])[0].tolist() == pytest.approx(values, abs=1e-6)
    explainer.validate(PEOPLE)
    explainer.save(tmp_path / "file")
    assert b"Person 3" not in (tmp_path / "file").read_bytes()
    with refused():  # it is the same on the background
        FastSHAP.load(tmp_path / "file", lambda r: price(r) + (r.age > 22)).attribute(PEOPLE)


def test_a_network_of_the_papers_code_notices_too():
    model, network = classifier(4, 3), built(lambda: nn.Linear(4, 12))
    options = {"link": "identity", "normalisation": "additive", "baselines": 0}
    explainer = FastSHAP.from_reference(network, ROWS, model=model, **options)
    model[0].weight.data *= -1
    with refused():
        explainer.attribute(ROWS)
