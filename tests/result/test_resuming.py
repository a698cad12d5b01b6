"""Topping up picked examples, and reusing nothing stale."""

import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from captum_gefa import GEFA, Result, causal_shapley_values, explain_text, shapley_values
from captum_gefa.engine.options import Options
from captum_gefa.engine.queries import log as limits
from captum_gefa.solve import solve
from tests.attr.models import network, randn
from tests.engine.games import Rows
from tests.result.old_runs import Model


@pytest.mark.parametrize("n_examples", [1, 3, 20])
def test_a_changed_model_is_refused(n_examples):
    inputs, first, second = randn(n_examples, 12), network(12), network(12)
    second.load_state_dict({name: 1.05 * own for name, own in first.state_dict().items()})
    earlier = GEFA(first).explain(inputs, n_samples=200)
    with pytest.raises(ValueError, match=r"resume: .*has changed") as caught:
        GEFA(second).explain(inputs, n_samples=4096, resume=earlier)
    assert caught.value.partial_result is None
    same = GEFA(first).explain(inputs, n_samples=300, resume=earlier, perturbations_per_eval=50)
    assert same.n_resume_queries == max(8 // n_examples, 1) * n_examples


def test_a_model_that_differs_only_between_the_end_points_is_refused():
    def other(masks):
        return (
            Model()(masks)
            + masks[:, 0] * ~masks[:, 1]
            + ~masks[:, 2] * masks[:, 3]
            + masks.any(1) * ~masks.all(1) / 9
        )

    with pytest.raises(ValueError, match="has changed"):
        shapley_values(other, 12, 100, resume=shapley_values(Model(), 12, 100))


WEIGHTS = torch.linspace(-1, 2, 8)
SAME_TOTAL = 10 * torch.arange(8.0).sqrt()
SAME_TOTAL += (WEIGHTS - SAME_TOTAL).mean()
QUICK = {"control_variate": "size"}


def noisy(weights, spread=0.01):
    return lambda masks: masks.float() @ weights + spread * torch.randn(len(masks))


@pytest.mark.parametrize("budget", [20, 40])
@pytest.mark.parametrize(
    ("model", "stochastic"),
    [(noisy(WEIGHTS), None), (lambda masks: noisy(WEIGHTS, 3)(masks) > 2, True)],
)
def test_a_random_model_resumes_also_if_it_was_never_checked(model, stochastic, budget):
    for seed in range(25):
        first = shapley_values(model, 8, budget, seed, stochastic=stochastic, **QUICK)
        more = shapley_values(model, 8, 300, resume=first, stochastic=stochastic, **QUICK)
        assert not more.exact
        assert more.std_error.isfinite().all()


@pytest.mark.parametrize("budget", [20, 100])
@pytest.mark.parametrize("weights", [-WEIGHTS, 1.5 * WEIGHTS, SAME_TOTAL])
def test_a_changed_random_model_is_refused(weights, budget):
    first = shapley_values(noisy(WEIGHTS, 1e-3), 8, budget, 0, **QUICK)
    with pytest.raises(ValueError, match="has changed"):
        shapley_values(noisy(weights, 1e-3), 8, 200, resume=first)


def test_a_noise_free_input_shows_a_change_beside_a_noisy_sampler():
    def sampler(x, fixed, generator):
        return x.where(fixed, torch.randn(fixed.shape, generator=generator))

    first = causal_shapley_values(lambda rows: rows[:, 1], WEIGHTS, sampler, 100, **QUICK)
    with pytest.raises(ValueError, match="has changed"):
        causal_shapley_values(lambda rows: -rows[:, 1], WEIGHTS, sampler, 200, resume=first)


@pytest.mark.parametrize("n_answered", [1, 2, 3, 4])
def test_a_random_model_goes_on_from_the_middle_of_its_check(n_answered):
    calls, model = iter(range(n_answered)), noisy(WEIGHTS)
    with pytest.raises(ZeroDivisionError) as caught:
        shapley_values(lambda masks: model(masks) * (1 / (next(calls, -1) + 1) > 0), 8, 200)
    result = shapley_values(model, 8, 200, resume=caught.value.partial_result, **QUICK)
    assert_close(result.values[0].float(), WEIGHTS, atol=0.5, rtol=0)


@pytest.mark.parametrize("seed", range(5))
def test_a_service_that_fails_now_and_then_costs_few_more_requests(seed):
    requests, luck = [], random.Random(seed)

    def service(texts):
        for text in texts:
            requests.append(text)
            if luck.random() < 0.05:
                raise ConnectionError
        return [len(text) for text in texts]

    text, partial = " ".join(f"word{i}" for i in range(30)), None
    for _ in range(100):
        try:
            result = explain_text(
                service, text, n_samples=200, resume=partial, control_variate="linear"
            )
            break
        except ConnectionError as error:
            partial = error.partial_result
    assert result.n_queries == 200
    assert len(requests) <= 300


@given(
    picked=st.permutations(range(5)).flatmap(
        lambda order: st.integers(1, 4).map(lambda n: order[:n])
    ),
    n_references=st.sampled_from([1, 6]),
    aligned=st.booleans(),
    precision=st.sampled_from([None, 0.05]),
    kept=st.sampled_from([200, 2**24]),
)
def test_picked_examples_keep_their_queries(picked, n_references, aligned, precision, kept):
    whole, few = (Rows(5, 7, n_references, ties=True, aligned=aligned) for _ in range(2))
    few.rows, few.n_examples = whole.rows[picked], len(picked)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "MAX_NUMBERS", kept)
        first = solve(whole, Options(100, 0, "linear", precision=precision))[picked]
        result = solve(few, Options(2000, 0, "linear"), first)
    assert result.exact.all() or kept == 200  # which has dropped the coalitions
    assert_close(result.values[result.exact], few.truth()[result.exact])
    assert_close(result.values.sum(1), result.output - result.base_value)
    assert torch.equal(
        result.n_queries - first.n_queries, few.spent() if few.asked else 0 * first.n_queries
    )


def test_picked_rows_are_topped_up_alone(tmp_path):
    inputs, baselines, targets, model = (
        randn(9, 10),
        randn(9, 10) / 2,
        torch.arange(9) % 2,
        network(10),
    )
    scales, sent = torch.arange(1.0, 10)[:, None], []

    def explain(rows, n_samples, **given):
        arguments = {"baselines": baselines, "target": targets, "additional_forward_args": scales}
        arguments = {name: own[rows] for name, own in arguments.items()} | given
        gefa = GEFA(lambda x, scale: sent.append(len(x)) or scale * model(x))
        return gefa.explain(inputs[rows], n_samples=n_samples, stochastic=False, **arguments)

    first = explain(slice(None), 100)
    first[[7, 2, 4]].save(tmp_path / "three.gefa")
    sent.clear()
    result = explain([2, 7], 1024, resume=Result.load(tmp_path / "three.gefa")[[1, 0]])
    assert sum(sent) == 2 * 924 + 8
    assert_close(result.values, explain([2, 7], 1024).values, atol=1e-5, rtol=0)
    assert explain([7], 1024, resume=result[1]).exact.all()
    for rows, given_now, words in [
        ([2, 6], {}, "inputs"),
        ([7, 2], {}, "inputs"),
        ([2, 7], {"target": 0}, "target"),
        ([2, 7], {"baselines": 0}, "baselines"),
        ([2, 7], {"additional_forward_args": scales[:2]}, "additional_forward_args"),
        (slice(None), {}, "only the picked examples"),
    ]:
        with pytest.raises(ValueError, match=words):
            explain(rows, 1024, resume=first[[2, 7]], **given_now)


def test_picked_texts_are_topped_up_alone():
    texts, model = ["a b c d e f g", "one two", "no good food for all of us"], Model()
    first = explain_text(Model(), texts, n_samples=20, stochastic=False)
    result = explain_text(
        model, [texts[2], texts[0]], n_samples=128, stochastic=False, resume=first[[2, 0]]
    )
    assert result.exact.all()
    assert model.n_rows == 2 * 108 + 8


def test_picked_rows_of_a_frame_are_topped_up_alone():
    pandas, shap_adapters = map(pytest.importorskip, ["pandas", "shap_adapters"])
    frame = pandas.DataFrame(randn(12, 6).numpy()).assign(town=list("abc") * 4)
    explainer = shap_adapters.GEFAExplainer(
        lambda rows: np.tanh(rows[0] * rows[1] + rows[2] * (rows["town"] == "a")),
        frame[8:],
        silent=True,
    )
    explainer(frame, max_evals=20)
    first = explainer.result
    more = explainer(frame.iloc[[2, 7]], resume=first[first.n_queries.new_tensor([2, 7])])
    np.testing.assert_allclose(more.values, explainer(frame.iloc[[2, 7]]).values, atol=1e-9)
    with pytest.raises(ValueError, match="different X"):
        explainer(frame.iloc[[2, 7]].assign(town="b"), resume=first[[2, 7]])
