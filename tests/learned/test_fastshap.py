"""FastSHAP learns the Shapley values of each game, and `check` and `refine` tell the truth."""

import numpy as np
import pandas as pd
import pytest
import shap
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader, TensorDataset

from shap_adapters import FastSHAP
from shap_adapters.learned.sampling import kernel_pairs, uniform_masks
from shap_adapters.learned.validation import pair_sums
from tests.learned.helpers import (
    BRIEF,
    QUIET,
    SHORT,
    Counted,
    baseline_values,
    built,
    classifier,
    normal,
)
from tests.reference import exact_shapley, relative_error

FAST = {"epochs": 2, "min_steps": 60, "width": 48, "depth": 2, "validation_coalitions": 16}
WEIGHTS = torch.tensor([3.0, -2.0, 1.0, 0.0])
ROWS, NEW = normal(600, 4), normal(30, 4, seed=1)


def regression(x):
    return 5000 + 100 * (x @ WEIGHTS + x[:, 0] * x[:, 1])


@pytest.fixture(scope="module")
def five_classes():
    model = Counted(classifier())
    loader = DataLoader(TensorDataset(normal(1000, 8), torch.zeros(1000)), 64, shuffle=True)
    return FastSHAP(model, baselines=0).fit(loader, **QUIET, **FAST | {"min_steps": 130})


def test_eight_features_and_five_classes_from_a_loader(five_classes):
    x = normal(30, 8, seed=1)
    result, truth = five_classes.explain(x), baseline_values(classifier(), x, 0)
    assert result.values.shape == (30, 5, 8)
    error = relative_error(result.values, truth) ** 0.5
    assert error < 0.25
    assert five_classes.validation_error == pytest.approx(error, rel=0.35)


def test_a_regression_target_in_its_own_units_with_groups():
    explainer = FastSHAP(regression, baselines=torch.ones(4), groups=[[3], [0, 2], [1]])
    values = explainer.fit(ROWS, **QUIET, **FAST).explain(NEW).values
    truth = baseline_values(regression, NEW, 1.0, torch.tensor([1, 2, 1, 0]))
    assert relative_error(values, truth) < 0.01
    assert explainer.expected_value == pytest.approx(5300)


@pytest.mark.parametrize(("size", "link"), [(3, "identity"), (40, "identity"), (3, "softmax")])
def test_the_marginal_game(size, link):
    model, pool = classifier(4, 3)[:-1], normal(size, 4, seed=2) + 1
    explainer = FastSHAP(model, pool, link=link)
    explainer.fit(ROWS, coalitions=4, **QUIET, **FAST | {"epochs": 3})

    def mean(x, masks):
        logits = model(torch.where(masks[:, None], x, pool)).mean(1)
        return logits if link == "identity" else logits.softmax(1)

    truth = torch.stack([exact_shapley(lambda z, x=x: mean(x, z), 4) for x in NEW])
    assert relative_error(explainer.explain(NEW).values, truth) < 0.02
    exact = explainer.refine(NEW[:2], n_samples=16 * size)
    torch.testing.assert_close(exact.values, truth[:2], atol=1e-5, rtol=0)


def test_a_weighted_summary_is_a_background():
    summary = shap.kmeans(ROWS.numpy() ** 2, 3)
    explainer = FastSHAP(lambda x: x @ WEIGHTS.numpy(), summary).fit(ROWS.numpy(), **QUIET, **FAST)
    truth = (NEW.numpy() - summary.weights @ summary.data) * WEIGHTS.numpy()
    assert relative_error(explainer.shap_values(NEW.numpy()), truth) < 0.01


@pytest.mark.parametrize("kind", ["regression", "probabilities", "log_softmax", "one logit"])
def test_the_surrogate_learns_the_conditional_mean(kind):
    """With independent columns, that is the marginal game."""
    chance = lambda x: (x @ WEIGHTS / 2).sigmoid()  # noqa: E731
    both = lambda x: torch.stack([1 - chance(x), chance(x)], 1)  # noqa: E731
    model, link, mean_of = {
        "regression": (regression, "identity", regression),
        "probabilities": (both, "identity", both),
        "log_softmax": (both, "log_softmax", both),
        "one logit": (lambda x: x @ WEIGHTS / 2, "softmax", chance),
    }[kind]
    explainer = FastSHAP(model, link=link)
    explainer.fit(normal(3000, 4), coalitions=4, surrogate_settings=FAST, **QUIET, **FAST)
    pool = normal(2000, 4, seed=3)

    def value(x, masks):
        means = torch.stack([mean_of(torch.where(mask, x, pool)).mean(0) for mask in masks])
        return means.log() if link == "log_softmax" else means

    truth = torch.stack([exact_shapley(lambda z, x=x: value(x, z), 4) for x in NEW[:10]])
    assert relative_error(explainer.explain(NEW[:10]).values, truth) < 0.06
    check = explainer.check(NEW)
    assert check.reference_noise == 0
    assert 0 < check.surrogate_error < 0.25


def test_the_unet_finds_the_patch_that_matters():
    """Channel-last arrays whose sides are no multiple of the patch."""
    images = (
        normal(200, 10, 7, 1).numpy()
        + normal(200, 3, 2, 1, seed=1).numpy().repeat(4, 1).repeat(4, 2)[:, :10, :7]
    )
    explainer = FastSHAP(lambda x: x.sum((1, 2, 3)), baselines=0, groups=4)
    explainer.fit(images[20:], width=6, **QUIET, epochs=2, min_steps=40, learning_rate=1e-2)
    patches = [images[:20, y : y + 4, x : x + 4] for y in (0, 4, 8) for x in (0, 4)]
    truth = np.stack([patch.sum((1, 2, 3)) for patch in patches], 1)
    assert relative_error(explainer.explain(images[:20]).values.numpy(), truth) < 0.1


@pytest.mark.filterwarnings(BRIEF)
def test_images_get_patches_and_a_resnet_by_default(tmp_path):
    images = (normal(3, 1, 20, 6).abs() * 80).to(torch.uint8)
    model = lambda x: (x.flatten(1)[:, :4] // 2).float()  # noqa: E731
    explainer = FastSHAP(model).fit(
        images, surrogate_settings=SHORT, coalitions=2, width=2, **SHORT, **QUIET
    )
    explainer.save(tmp_path / "file")
    values = FastSHAP.load(tmp_path / "file").explain(images).values
    assert values.shape == (3, 4, 10 * 3)
    assert torch.equal(values, explainer.explain(images).values)


def test_a_frame_with_strings_categories_and_gaps(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.normal(40, 10, 500), "visits": rng.integers(0, 5, 500)})
    frame["country"] = rng.choice(["fr", "de", "jp"], 500)
    frame["plan"] = pd.Categorical(rng.choice(["low", "high"], 500), ["low", "high"], ordered=True)
    frame.loc[::7, "age"] = np.nan

    def terms(rows):
        parts = rows.age.fillna(70) / 10, rows.visits, 3 * (rows.country == "de"), rows.plan > "low"
        return np.stack(parts, 1, dtype=float)

    def model(rows):
        assert rows.dtypes.equals(frame.dtypes)
        return terms(rows).sum(1)

    explainer = FastSHAP(model, frame[:4], groups={"account": ["visits", "plan"]})
    explainer.fit(frame, coalitions=4, **QUIET, **FAST).save(tmp_path / "file")
    explanation = FastSHAP.load(tmp_path / "file", model)(frame[:30][frame.columns[::-1]])
    truth = terms(frame[:30]) - terms(frame[:4]).mean(0)
    truth = np.stack([truth[:, 0], truth[:, 1] + truth[:, 3], truth[:, 2]], 1)
    assert explanation.feature_names == ["age", "account", "country"]
    assert explanation.data[1, 2] == frame.country[1]
    assert relative_error(explanation.values, truth) < 0.02
    assert explainer.shap_values(frame.iloc[1]) == pytest.approx(explanation.values[1], abs=1e-5)
    with pytest.raises(ValueError, match="'country' of X holds 'us'"):
        explainer(frame[:1].assign(country="us"))
    with pytest.raises(ValueError, match="columns"):
        explainer(frame[["age"]])


@pytest.mark.filterwarnings(BRIEF)
def test_an_estimator_gives_its_class_names():
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression().fit(ROWS.numpy(), np.where(ROWS[:, 0] > 0, "yes", "no"))
    explainer = FastSHAP(model, baselines=0).fit(ROWS.numpy(), **QUIET, **SHORT)
    assert list(explainer(NEW.numpy()).output_names) == ["no", "yes"]
    total = explainer(NEW.numpy(), outputs="yes").values.sum(1) + explainer.expected_value[1]
    np.testing.assert_allclose(total, model.predict_proba(NEW.numpy())[:, 1], atol=1e-6)


@pytest.mark.filterwarnings(BRIEF)
def test_a_baseline_by_name_may_widen_a_column():
    frame = pd.DataFrame({"count": [1, 2, 3, 4], "word": ["a", "b", None, "a"]})
    baseline = {"word": "unknown", "count": 0.5}
    explainer = FastSHAP(lambda r: r["count"] + 3 * (r.word == "unknown"), baselines=baseline)
    explainer.fit(frame, **QUIET, **SHORT)
    assert explainer.explain(frame[1:2], baseline, n_samples=4).values.tolist() == [[1.5, -3]]


def test_missing_cells_that_training_never_saw_are_warned_of():
    explainer = FastSHAP(lambda x: x.nan_to_num()[:, 0], baselines=0, groups=[range(4)])
    with pytest.warns(UserWarning, match="no missing values"):
        explainer.fit(ROWS, **QUIET, **SHORT).attribute(NEW * torch.nan)


def test_one_player_gets_it_all():
    explainer = FastSHAP(lambda x: 2 * x, baselines=0).fit(ROWS[:, :1], **QUIET, **SHORT)
    torch.testing.assert_close(explainer.attribute(NEW[:, :1], target=0), 2 * NEW[:, :1])


def test_check_measures_the_true_error(five_classes):
    from scipy.stats import spearmanr

    x = normal(12, 8, seed=1)
    truth, check = baseline_values(classifier(), x, 0)[:, 2], five_classes.check(x, 2, 256)
    guess = check.predicted.values
    assert check.error == pytest.approx(relative_error(guess, truth) ** 0.5, rel=1e-4)
    ranks = [spearmanr(*pair).statistic for pair in zip(guess, truth, strict=True)]
    assert check.rank_agreement == pytest.approx(np.mean(ranks))
    assert (check.reference_noise, check.surrogate_error) == (0, None)
    assert check.sign_agreement > 0.9
    assert "sign agreement" in repr(check)
    noisy = five_classes.check(normal(40, 8), 2, 40, seed=0)
    truth = baseline_values(classifier(), normal(40, 8), 0)[:, 2]
    actual = relative_error(noisy.reference.values, truth) ** 0.5
    assert actual / 2 < noisy.reference_noise < actual * 2


def test_a_fresh_explainer_with_wrong_signs_is_found_out_and_refine_mends_it():
    model, x = classifier(), normal(40, 8, seed=1)
    with pytest.warns(UserWarning, match="validation error"):
        poor = FastSHAP(model, baselines=0).fit(normal(100, 8), **QUIET, **SHORT)
    with pytest.warns(UserWarning, match="far from the Shapley values"):
        check = poor.check(x, target=0, n_samples=60, seed=0)
    assert check.sign_agreement < 0.8
    assert check.error > 3 * check.reference_noise > 0
    truth = baseline_values(model, x, 0)[:, 0]
    errors = [relative_error(poor.refine(x, 0, n, seed=0).values, truth) for n in (24, 96, 256)]
    assert errors[0] > errors[1] > 1e-8 > errors[2]


def test_refine_beats_both_halves_within_its_budget(five_classes):
    x, model = normal(200, 8, seed=1), five_classes.forward_func
    truth = baseline_values(classifier(), x, 0)[:, 1]
    check = five_classes.check(x, 1, 16, seed=0)
    model.rows = model.largest = 0
    refined = five_classes.refine(x, 1, 16, seed=0, batch_size=77)
    assert model.rows - 8 == refined.n_queries.sum() == 200 * 16  # and the probes
    assert model.largest == 77
    alone = [relative_error(own.values, truth) for own in (check.predicted, check.reference)]
    assert relative_error(refined.values, truth) < 0.9 * min(alone)
    assert ((refined.values - truth).abs() <= 1.96 * refined.std_error).double().mean() > 0.88
    more = five_classes.refine(x, 1, 40, resume=refined)
    assert model.rows - 8 - more.n_resume_queries == more.n_queries.sum() == 200 * 40
    with pytest.raises(ValueError, match="different target"):
        five_classes.refine(x, 2, 60, resume=more)


@pytest.mark.filterwarnings(BRIEF)
@pytest.mark.parametrize("link", ["identity", "softmax"])
def test_a_backgrounds_rows_count_against_the_budget(link):
    model = Counted(classifier()[:-1])
    explainer = FastSHAP(model, normal(5, 8), link=link).fit(normal(20, 8), **QUIET, **SHORT)
    model.rows = 0
    result = explainer.refine(normal(3, 8, seed=1), [0, 1, 2], 100, control_variate="linear")
    assert 3 * 80 < model.rows - 8 == result.n_queries.sum() <= 3 * 100
    torch.testing.assert_close(result.values.sum(1), result.output - result.base_value)


def test_coalitions_follow_their_distributions():
    rng = torch.Generator().manual_seed(0)
    masks = kernel_pairs(100, 200, 5, rng)
    assert torch.equal(masks[:, 0::2], ~masks[:, 1::2])
    sizes = masks[:, 0::2].sum(2).flatten().bincount(minlength=6) / 20000
    assert sizes.tolist() == pytest.approx([0, 0.3, 0.2, 0.2, 0.3, 0], abs=0.012)
    masks = uniform_masks((20000,), 4, rng)
    assert (masks.sum(1).bincount() / 20000).tolist() == pytest.approx([0.2] * 5, abs=0.012)
    assert masks.float().mean(0).tolist() == pytest.approx([0.5] * 4, abs=0.012)


@given(n_players=st.integers(2, 6), seed=st.integers(0, 99))
def test_pairs_estimate_the_values_without_bias(n_players, seed):
    table = normal(2**n_players, seed=seed)
    value = lambda masks: table[masks.long() @ 2 ** torch.arange(n_players)] - table[0]  # noqa: E731
    masks = kernel_pairs(2000, 1, n_players, torch.Generator().manual_seed(seed))
    estimates, truth = (
        pair_sums(masks, value(masks)[..., None])[0][:, 0],
        exact_shapley(value, n_players),
    )
    misses = estimates.mean(0) - (truth - truth.mean())
    assert (misses.abs() < 4.5 * estimates.std(0) / 2000**0.5 + 1e-5).all()


@pytest.mark.parametrize(
    ("made", "fitted", "message"),
    [
        ({"baselines": 0, "background": ROWS}, {}, "different games"),
        ({"baselines": ROWS}, {}, "background="),
        ({"background": ROWS[:, :3]}, {}, "background must have shape"),
        ({"link": "logit"}, {}, "link"),
        ({"device": "abacus"}, {}, "device"),
        ({"groups": [[0, 1], [1, 2]]}, {}, "groups"),
        ({"surrogate": built(lambda: torch.nn.Linear(4, 1))}, {}, "images only"),
        ({}, {"epoch": 3}, "not a training setting"),
        ({}, {"epochs": 0}, "epochs"),
        ({}, {"coalitions": 3}, "pairs"),
        ({}, {"frozen_blocks": 1}, "no effect"),
        ({}, {"references": 1}, "no effect"),
        ({}, {"learning_rate": float("nan")}, "learning_rate"),
        ({}, {"preset": "best"}, "preset"),
        ({}, {"surrogate_settings": {"penalty": 1}}, "no effect"),
        ({"baselines": 0}, {"surrogate_settings": {"epochs": 1}}, "no surrogate"),
        ({}, {"data": ROWS[:1]}, "at least 2 rows"),
        ({}, {"data": ROWS[0]}, "axis of rows"),
        ({}, {"data": ROWS / 0}, "row 0 of data"),
        ({}, {"data": (ROWS, ROWS)}, "without labels"),
        ({}, {"data": TensorDataset(ROWS)}, "DataLoader"),
        ({}, {"data": DataLoader(ROWS, 8), "batch_size": 4}, "no effect"),
        ({}, {"validation": ROWS[:, :2]}, "validation must have shape"),
        ({"baselines": 0.5}, {"data": ROWS.long()}, "cannot hold"),
        ({}, {"data": torch.zeros(2, 2**16 + 1)}, "limit"),
    ],
)
def test_bad_input_is_refused_before_any_model_call(made, fitted, message):
    model = Counted(regression)
    with pytest.raises((ValueError, TypeError), match=message):
        FastSHAP(model, **made).fit(**{"data": ROWS} | fitted)
    assert model.rows == 0


def test_a_nan_from_the_model_and_an_untrained_explainer_are_errors():
    explainer = FastSHAP(lambda x: x[:, 0].sqrt())
    with pytest.raises(ValueError, match="NaN for example"):
        explainer.fit(ROWS, **QUIET)
    with pytest.raises(RuntimeError, match="not trained"):
        explainer.attribute(NEW)
