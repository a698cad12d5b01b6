"""What users report of perturbation explainers, and the rules for budgets, batches and seeds."""

import random
import re

import numpy as np
import pytest
import torch
from captum.attr import ProductBaselines, ShapleyValueSampling
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from captum_gefa import GEFA
from tests.attr.models import Counter, network, randn, truth
from tests.reference import relative_error

pytestmark = pytest.mark.filterwarnings("error")


def gap(result):
    return (result.values.sum(-1) - (result.output - result.base_value)).abs().max()


def test_a_seed_fixes_the_values_at_any_batch_size_and_spares_global_generators():
    method, x = GEFA(network(12)), randn(2, 12)

    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()  # noqa: NPY002

    before = states()
    first = method.attribute(x, target=0, n_samples=100, seed=3)
    assert states() == before
    for copies in (7, 1000, "auto"):
        torch.rand(1)
        again = method.attribute(x, target=0, n_samples=100, seed=3, perturbations_per_eval=copies)
        assert_close(again, first, atol=1e-4, rtol=0)
    assert not torch.equal(method.attribute(x, target=0, n_samples=100, seed=4), first)


def test_without_a_seed_manual_seed_works():
    method, x = GEFA(network(12)), randn(1, 12)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        first, second = (method.attribute(x, target=0, n_samples=60) for _ in range(2))
        torch.manual_seed(0)
        assert torch.equal(method.attribute(x, target=0, n_samples=60), first)
    assert not torch.equal(first, second)


def test_5000_features_and_1000_calls():
    weights, x = randn(5000, seed=2), randn(1, 5000)
    result = GEFA(lambda x: x @ weights).explain(
        x, n_samples=1000, perturbations_per_eval="auto", seed=0
    )
    assert result.values.isfinite().all()
    assert gap(result) < 1e-6
    assert ((result.values - weights * x).abs() < 1.96 * result.std_error).double().mean() > 0.9


def test_one_set_of_calls_serves_ten_outputs():
    counter = Counter(network(30, 10))
    result = GEFA(counter).explain(randn(1, 30), n_samples=2000, perturbations_per_eval=64, seed=0)
    assert result.values.shape == (1, 10, 30)
    assert 1900 <= counter.rows == result.n_queries.item() <= 2000


@pytest.mark.parametrize("budget", [-1, 0, 1])
def test_an_unusable_budget_names_the_minimum(budget):
    with pytest.raises(ValueError, match=r"n_samples.*minimum is 2"):
        GEFA(Counter(None, fail_at=0)).attribute(randn(1, 8), n_samples=budget)


@given(st.integers(2, 70), st.integers(1, 7), st.integers(1, 3), st.integers(1, 5))
def test_every_larger_budget_is_a_hard_cap_and_complete(budget, n_features, n_examples, copies):
    counter, x = Counter(network(n_features)), randn(n_examples, n_features)
    result = GEFA(counter).explain(x, n_samples=budget, perturbations_per_eval=copies, seed=0)
    assert counter.rows == result.n_queries.sum() <= budget * n_examples
    assert all(rows % n_examples == 0 and rows <= copies * n_examples for rows in counter.calls)
    assert gap(result) < 1e-9


@pytest.mark.parametrize(("stochastic", "repeats"), [(None, 6), (False, 0)])
def test_three_features_take_eight_coalitions(stochastic, repeats):
    net, x, asked = network(3), randn(1, 3), []
    method = GEFA(lambda rows: asked.append(rows) or net(rows))
    result = method.explain(x, n_samples=2000, perturbations_per_eval=1, stochastic=stochastic)
    assert [len(rows) for rows in asked] == [1] * (8 + repeats)
    assert len(torch.cat(asked).unique(dim=0)) == 8
    assert result.exact.all()
    assert not result.std_error.any()
    assert_close(result.values, truth(net, x, torch.zeros(1, 3)), atol=1e-6, rtol=0)


def test_no_autograd_graph():
    net = network(2000)

    def forward(x):
        assert not torch.is_grad_enabled()
        return net(x)

    x = randn(1, 2000).requires_grad_()
    with pytest.warns(UserWarning, match="mostly noise"):
        values = GEFA(forward).attribute(x, target=0, n_samples=100, perturbations_per_eval=100)
    assert values.grad_fn is None
    assert not values.requires_grad


def test_a_group_is_one_player():
    method = GEFA(lambda x: 12 * x.prod(1))
    result = method.explain(torch.ones(1, 3), feature_mask=torch.tensor([0, 0, 1]))
    assert result.values[0].tolist() == pytest.approx([6, 6])
    assert result.attributions[0].tolist() == pytest.approx([6, 6, 6])


def test_a_frozen_feature_is_always_present():
    def forward(x):
        a, b, t = x.T
        assert (t == 3).all()
        return a * t + b

    frozen = torch.tensor([False, False, True])
    result = GEFA(forward).explain(torch.tensor([[2.0, 1.0, 3.0]]), frozen=frozen)
    assert result.attributions[0].tolist() == pytest.approx([6, 1, 0])
    assert result.values.shape == (1, 2)


def test_ids_and_floats_in_one_group():
    ids, floats = torch.arange(1, 9)[None], torch.tensor([[0.5, 1.5, 2.5, 3.5]])
    masks = (torch.tensor([0, 0, 0, 0, 1, 1, 1, 1]), torch.tensor([1, 2, 2, 2]))

    def forward(ids, floats):
        assert ids.dtype == torch.long
        return ids.sum(1) + floats.sum(1)

    for_ids, for_floats = GEFA(forward).attribute((ids, floats), (0.0, 0), feature_mask=masks)
    assert_close(for_ids, torch.tensor([[10.0] * 4 + [26.5] * 4]))
    assert_close(for_floats, torch.tensor([[26.5, 7.5, 7.5, 7.5]]))
    for fraction in (0.5, torch.full((1, 8), 0.5)):
        with pytest.raises(ValueError, match=r"baselines\[0\].*never truncated"):
            GEFA(forward).attribute((ids, floats), (fraction, 0), feature_mask=masks)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"feature_mask": torch.arange(4)}, r"feature_mask.*2 inputs.*\(3, 4\), \(3, 2\)"),
        ({"baselines": (0, 0, 0)}, r"baselines.*2 inputs.*\(3, 4\), \(3, 2\)"),
        ({"baselines": torch.zeros(3, 4)}, "baselines.*2 inputs"),
        ({"baselines": (0, torch.zeros(2, 2))}, r"baselines\[1\].*\(3, 2\)"),
        ({"baselines": [0, 0]}, "baselines.*list"),
        ({"baselines": ProductBaselines([[0], [1]])}, "baselines.*ProductBaselines"),
        ({"feature_mask": (torch.arange(5), torch.arange(2))}, r"feature_mask\[0\].*\(3, 4\)"),
        ({"feature_mask": (torch.ones(4) / 2, torch.arange(2))}, "feature_mask.*whole numbers"),
        ({"frozen": (torch.ones(4), None)}, "frozen.*bool"),
        ({"frozen": torch.ones(4).bool()}, "frozen.*2 inputs"),
        ({"target": [0, 1]}, "target has 2 entries for 3"),
        ({"target": torch.ones(3)}, "target must be an integer"),
        ({"target": "cat"}, "target must be an integer"),
        ({"target": [(0,), (0, 1), (1,)]}, "target.*same number of axes"),
        ({"background": (randn(5, 4), randn(6, 2))}, r"background\[1\] has 6 rows"),
        ({"background": (randn(0, 4), randn(0, 2))}, "background.*at least one row"),
        ({"background": (randn(4), randn(2))}, r"background.*\(rows, 4\)"),
        ({"background": (randn(5, 4), randn(5, 2)), "baselines": 0}, "baselines or background"),
        ({"perturbations_per_eval": 0}, "perturbations_per_eval"),
        ({"perturbations_per_eval": "many"}, "perturbations_per_eval"),
        ({"perturbations_per_eval": 2.0}, "perturbations_per_eval"),
        ({"n_samples": 100.5}, "n_samples"),
        ({"control_variate": "best"}, "control_variate"),
        ({"stochastic": "no"}, "stochastic"),
        ({"inputs": [randn(3, 4)]}, "inputs.*list"),
        ({"inputs": ()}, "inputs"),
        ({"inputs": torch.eye(3).to_sparse()}, "inputs must be dense"),
        ({"inputs": (randn(3, 4), randn(2, 2))}, "inputs must share a first axis"),
        ({"inputs": randn(0, 4)}, "inputs.*at least one example"),
    ],
)
def test_bad_arguments_fail_before_the_first_call(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        GEFA(Counter(None, fail_at=0)).attribute(
            **{"inputs": (randn(3, 4), randn(3, 2)), **arguments}
        )


@pytest.mark.parametrize(
    ("forward", "target", "message"),
    [
        (lambda x: x, 4, r"target 4 does not fit.*\(2, 4\)"),
        (lambda x: x, [0, -5], "target -5 does not fit"),
        (lambda x: x.sum(1), 0, "target 0 does not fit.*leave target out"),
        (lambda x: x[:1], None, "given 2 rows"),
        (lambda x: x[:1], [0, 1], "given 2 rows"),
        (lambda x: x[:1], 0, "perturbations_per_eval must be 1"),
        (lambda x: x, (0, 1), "a list gives one target per example"),
        (lambda x: x[:2], None, "given 6 rows.*perturbations_per_eval=1"),
        (lambda x: {"a": x, "b": x}, None, "returned a, b and no logits"),
        (lambda x: x.sum(), None, "perturbations_per_eval must be 1"),
        (lambda x: (x.sum(1) - 4).log(), None, "(NaN|infinite value) for example 0"),
    ],
)
def test_bad_outputs_are_named(forward, target, message):
    with pytest.raises((TypeError, ValueError), match=message):
        GEFA(forward).attribute(torch.ones(2, 4), target=target, perturbations_per_eval=3)


def test_a_closure_over_the_batch_stays_aligned_when_one_example_is_at_its_baseline():
    weights, x = randn(3, 5, seed=2), randn(3, 5)
    x[1], x[2, 0], x[:, 4] = 0, 0, 0
    counter = Counter(lambda x: (x.view(-1, 3, 5) * weights).sum(2).flatten())
    values = GEFA(counter).attribute(x, perturbations_per_eval=4)
    assert_close(values, weights * x)
    assert not values[x == 0].any()
    assert counter.rows == 3 * (2**4 + 6)


def test_masks_that_differ_by_example_cover_the_union_of_ids():
    mask = torch.tensor([[0, 0, 5], [9, 5, 5]])
    result = GEFA(lambda x: x.sum(1)).explain(torch.ones(2, 3), feature_mask=mask)
    assert_close(result.values, torch.tensor([[2, 1, 0], [0, 2, 1]]).double())


@pytest.mark.parametrize("copies", [1, "auto"])
def test_one_number_for_the_batch_keeps_the_cap_and_resumes(copies):
    net, x = network(10), randn(3, 10)
    counter = Counter(lambda x: net(x).square().mean().item())
    result = GEFA(counter).explain(x, n_samples=60, perturbations_per_eval=copies, seed=0)
    assert counter.calls == [3] * 60
    assert result.n_queries.tolist() == [60]
    more = GEFA(counter).explain(x, n_samples=90, resume=result)
    assert len(counter.calls) - more.n_resume_queries == more.n_queries.item() == 90
    with pytest.raises(ValueError, match="feature_mask must be the same for all examples"):
        GEFA(counter).attribute(x, feature_mask=torch.arange(30).view(3, 10))


def test_auto_halves_when_memory_runs_out_and_a_number_does_not():
    net, x = network(12), randn(2, 12)

    def forward(x):
        if len(x) > 20:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return net(x)

    counter = Counter(net)
    want = GEFA(counter).explain(x, seed=0, perturbations_per_eval="auto")
    got = GEFA(forward).explain(x, seed=0, perturbations_per_eval="auto")
    assert len(counter.calls) <= 4 + 3 + 3  # end points and check; rounds of draws; probes
    assert_close(got.values, want.values, atol=1e-4, rtol=0)
    assert torch.equal(got.n_queries, want.n_queries)
    with pytest.raises(torch.OutOfMemoryError):
        GEFA(forward).attribute(x, perturbations_per_eval=11)


@pytest.mark.parametrize(
    "message",
    [
        "MPS backend out of memory (MPS allocated: 8.9 GB, max allowed: 9.07 GB)",
        "Invalid buffer size: 14.40 GB",
        "cuDNN error: CUDNN_STATUS_ALLOC_FAILED",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "Unable to find a valid cuDNN algorithm to run convolution",
        "GET was unable to find an engine to execute this computation",
    ],
)
def test_auto_knows_each_backends_words_for_a_lack_of_memory(message):
    def forward(x):
        if len(x) > 20:
            raise RuntimeError(message)
        return x.sum(1)

    x = randn(2, 12)
    assert_close(GEFA(forward).attribute(x, seed=0, perturbations_per_eval="auto"), x)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_models_give_float32(dtype):
    net, x = network(5), randn(2, 5)
    want = truth(net, x, torch.zeros(1, 5)).float()
    assert_close(GEFA(net.to(dtype)).attribute(x.to(dtype)), want, atol=0.02, rtol=0)


def test_inference_mode():
    net, x = network(12), randn(2, 12)
    want = GEFA(net).attribute(x, target=[0, 1], seed=0, perturbations_per_eval=50)
    with torch.inference_mode():
        got = GEFA(net).attribute(x.clone(), target=[0, 1], seed=0, perturbations_per_eval=50)
    assert_close(got, want)


@pytest.mark.parametrize("show", [False, True])
def test_progress(show, capsys):
    GEFA(network(8)).attribute(randn(1, 8), show_progress=show)
    assert ("100%" in capsys.readouterr().err) == show


def test_the_default_budget_beats_the_peers_default_in_fewer_queries():
    net, x = network(12), 2 * randn(8, 12)
    want = truth(net, x, torch.zeros(1, 12))[:, 0]
    ours, theirs = Counter(net), Counter(net)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        error = relative_error(GEFA(ours).attribute(x, target=0), want)
        peer = relative_error(ShapleyValueSampling(theirs).attribute(x, target=0), want)
    assert ours.rows < theirs.rows
    assert error < peer


class TestWarnings:
    def test_noise_warns_once_at_the_users_line_and_names_a_budget_that_does(self):
        method, x = GEFA(network(60)), randn(1, 60)
        options = {"target": 0, "seed": 0, "perturbations_per_eval": "auto"}
        with pytest.warns(UserWarning, match="mostly noise.*not permutations") as caught:
            method.attribute(x, n_samples=25, **options)
        assert [warning.filename for warning in caught] == [__file__]
        method.attribute(x, n_samples=25, **options)
        named = int(re.search(r"n_samples=(\d+)", str(caught[0].message))[1])
        values = GEFA(network(60)).attribute(x, n_samples=named, **options)
        truth = method.attribute(x, n_samples=50_000, control_variate="linear", **options)
        assert (values - truth).square().sum() < 0.1 * truth.square().sum()

    def test_few_queries_that_suffice_and_calls_with_error_bars_do_not_warn(self):
        GEFA(lambda x: 3 * x[:, 7] - x[:, 50]).attribute(torch.ones(1, 100), n_samples=40, seed=0)
        GEFA(network(60)).explain(randn(1, 60), n_samples=25)


@pytest.mark.gpu
def test_cuda_agrees_with_the_cpu():
    net, x = network(12), randn(3, 12)
    arguments = {"target": [0, 1, 2], "seed": 0, "perturbations_per_eval": "auto"}
    want = GEFA(net).attribute(x, **arguments)
    got = GEFA(net.cuda()).attribute(x.cuda(), torch.zeros(12), **arguments)
    assert got.is_cuda
    assert_close(got.cpu(), want, atol=1e-4, rtol=0)
