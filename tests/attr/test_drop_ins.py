"""`ShapleyValueSampling` and `KernelShap` beside Captum's own, and automatic batches."""

import inspect
import warnings

import captum.attr
import pytest
import torch
from captum.attr import LLMAttribution, TextTemplateInput
from captum.attr._core.llm_attr import RemoteLLMAttribution
from captum.attr._core.remote_provider import RemoteLLMProvider
from captum.attr._utils.interpretable_input import ImageMaskInput
from PIL import Image
from torch import nn
from torch.futures import Future
from torch.testing import assert_close

import captum_gefa
from captum_gefa import GEFA, KernelShap, ShapleyValueSampling
from tests.attr.models import Counter, network, randn
from tests.reference import exact_shapley
from tests.text_models import language_model

NAMES = ["ShapleyValueSampling", "KernelShap"]


def captums(name, forward, *arguments, **options):
    with warnings.catch_warnings(record=True):  # of several examples, and of gaps in the ids
        return getattr(captum.attr, name)(forward).attribute(*arguments, **options)


@pytest.mark.parametrize("name", NAMES)
def test_the_arguments_are_captums(name):
    theirs, ours = (
        inspect.signature(getattr(package, name).attribute).parameters
        for package in (captum.attr, captum_gefa)
    )
    assert list(ours) == list(theirs)
    assert ours["n_samples"].default == theirs["n_samples"].default


@pytest.mark.parametrize("n_rows", [1, 12])
@pytest.mark.parametrize(
    ("name", "n_samples", "share"),
    [(NAMES[0], 25, 0.25), (NAMES[1], 200, 0.25), (NAMES[0], 3, 0.6), (NAMES[1], 25, 0.5)],
)
def test_a_share_of_the_error_from_no_more_queries(name, n_samples, share, n_rows):
    layers = nn.Linear(12, 32), nn.ReLU(), nn.Linear(32, 2)
    model, rows = nn.Sequential(*layers).requires_grad_(False), randn(12, 12).float()

    def forward(x):
        return (6 * model(x)).softmax(1)[:, 1]

    truth = torch.stack([exact_shapley(lambda z, x=x: forward(x * z), 12) for x in rows])
    theirs, ours = Counter(forward), Counter(forward)
    found = [
        torch.cat([explain(some, n_samples=n_samples) for some in rows.split(n_rows)])
        for explain in (
            lambda *a, **k: captums(name, theirs, *a, **k),
            getattr(captum_gefa, name)(ours).attribute,
        )
    ]
    their_error, our_error = ((values - truth).square().sum() for values in found)
    assert ours.rows <= theirs.rows
    assert our_error <= share * their_error


WEIGHTS = torch.arange(1.0, 7)
GAPS = torch.tensor([[2, 2, 7, 7, 4, 4]])


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("forward", "options"),
    [
        (lambda x: x @ WEIGHTS.to(x), {}),
        (lambda x: x @ WEIGHTS.to(x)[:, None], {}),
        (lambda x: torch.stack([x.sum(1), x @ WEIGHTS.to(x)], 1), {"target": 1, "baselines": 2.0}),
        (lambda x: x @ WEIGHTS.to(x), {"feature_mask": GAPS}),
        (lambda x: x @ WEIGHTS.to(x), {"feature_mask": torch.tensor([[-1, -1, 0, 1, 1, 2]])}),
        (lambda x: (x @ WEIGHTS.to(x)).sum(), {"feature_mask": torch.arange(6)[None]}),
    ],
)
@pytest.mark.parametrize("n_rows", [1, 3])
def test_an_additive_model_gives_captums_values_shape_and_dtype(name, forward, options, n_rows):
    rows = randn(n_rows, 6).double()
    ours = getattr(captum_gefa, name)(forward).attribute(rows, n_samples=100, **options)
    assert_close(ours, captums(name, forward, rows, n_samples=100, **options), atol=2e-2, rtol=0)


@pytest.mark.parametrize("n_rows", [1, 3])
def test_kernel_shap_gives_a_column_for_each_id(n_rows):
    given = (lambda x: x @ WEIGHTS, randn(n_rows, 6).float())
    options = {"feature_mask": GAPS, "n_samples": 200, "return_input_shape": False}
    ours = KernelShap(given[0]).attribute(given[1], **options)
    assert_close(ours, captums("KernelShap", *given, **options), atol=2e-2, rtol=0)


def test_kernel_shaps_default_tells_thirty_players_apart():
    weights = torch.arange(30.0)
    values = KernelShap(lambda x: x @ weights).attribute(torch.ones(8, 30))
    assert (values - weights).square().mean() < 0.75 * weights.var()


def test_one_permutation_is_exact_on_an_additive_model():
    rows = randn(2, 6).float()
    values = ShapleyValueSampling(lambda x: x @ WEIGHTS).attribute(rows, n_samples=1)
    assert_close(values, rows * WEIGHTS)


def test_kernel_shap_needs_one_output():
    with pytest.raises(ValueError, match="target must pick one of the model's 3 outputs"):
        KernelShap(counter := Counter(network(6))).attribute(randn(2, 6))
    assert counter.rows == 2


@pytest.mark.parametrize("n_samples", [0, 2.5, None])
def test_a_bad_number_of_permutations_is_refused(n_samples):
    with pytest.raises((TypeError, ValueError), match="n_samples"):
        ShapleyValueSampling(pytest.fail).attribute(randn(2, 6), n_samples=n_samples)


def test_futures():
    def forward(rows):
        (future := Future()).set_result(rows @ WEIGHTS)
        return future

    rows = randn(2, 6).float()
    assert_close(ShapleyValueSampling(forward).attribute_future(rows).wait(), rows * WEIGHTS)


class Provider(RemoteLLMProvider):
    """Each word of the prompt takes its length from the first token's log-probability."""

    def generate(self, prompt, **options):
        return "good film"

    def get_logprobs(self, input_prompt, target_str, tokenizer=None):
        n_tokens = len(tokenizer.encode("good film", add_special_tokens=False))
        return [-float(sum(map(len, input_prompt.split()))), *[-1.0] * (n_tokens - 1)]


@pytest.mark.parametrize("method", [GEFA, ShapleyValueSampling, KernelShap])
def test_a_remote_language_model(method):
    attribution = RemoteLLMAttribution(
        method(RemoteLLMAttribution.placeholder_model), language_model()[1], Provider()
    )
    found = attribution.attribute(TextTemplateInput("{} {} {}", ["a", "very", "bad"]))
    assert_close(found.seq_attr, torch.tensor([-1.0, -4, -3]))
    if method is not KernelShap:
        assert_close(found.token_attr[0], found.seq_attr)
        assert not found.token_attr[1:].any()


@pytest.mark.parametrize("method", [GEFA, ShapleyValueSampling, KernelShap])
def test_an_images_parts_for_a_language_model(method):
    model, tokenizer = language_model()
    words = tokenizer("the film was very good", return_tensors="pt").input_ids

    def processor(image):
        """Each quarter that is blanked changes a token."""
        blank = [image.getpixel((x, y)) == (255, 255, 255) for y in (0, 3) for x in (0, 3)]
        ids = words.clone()
        ids[0, -4:] = words[0, -4:].where(~torch.tensor(blank), words[0, -1] + 1)
        return {"input_ids": ids}

    quarters = torch.arange(4).view(2, 2).repeat_interleave(2, 0).repeat_interleave(2, 1)
    given = ImageMaskInput(Image.new("RGB", (4, 4)), quarters, processor_fn=processor)
    exact = LLMAttribution(captum.attr.ShapleyValues(model), tokenizer).attribute(
        given, "bad story", use_cached_outputs=False
    )
    found = LLMAttribution(method(model), tokenizer).attribute(given, "bad story")
    assert exact.seq_attr.abs().min() > 0
    assert_close(found.seq_attr, exact.seq_attr, atol=1e-4, rtol=0)


class TestAutomaticBatches:
    rows, weights = randn(3, 12), randn(3, 12, seed=1)

    def test_the_default_call_is_batched(self):
        counter = Counter(network(12))
        GEFA(counter).attribute(self.rows, target=0)
        assert len(counter.calls) < 20 < counter.rows / 20

    @pytest.mark.parametrize("stochastic", [None, False, True])
    def test_a_closure_over_the_batch_gets_one_copy(self, stochastic):
        method = GEFA(lambda x: (x * self.weights).sum(1))
        assert_close(method.attribute(self.rows, stochastic=stochastic), self.rows * self.weights)

    @pytest.mark.parametrize(
        "mixing",
        [
            lambda x: x - x.mean(0),
            lambda x: x / (1e-3 + x.norm()),
            lambda x: x / (1e-3 + x.abs().max()),
            lambda x: x.index_put((torch.tensor([2]),), x[2] * (torch.arange(12) < 4)),
        ],
        ids=["mean", "norm", "max", "by place"],
    )
    def test_a_model_that_mixes_its_rows_gets_one_copy(self, mixing):
        GEFA(counter := Counter(lambda x: mixing(x).tanh().sum(1))).attribute(self.rows)
        assert sum(rows > 3 for rows in counter.calls) <= 2 < len(counter.calls) / 100

    @pytest.mark.parametrize("stochastic", [None, False])
    @pytest.mark.parametrize("n_samples", [20, 40, 95, 96, 300])
    def test_a_seed_gives_the_same_values_at_any_batch_size(self, n_samples, stochastic):
        options = {"target": 0, "n_samples": n_samples, "seed": 0, "stochastic": stochastic}
        default, *others = (
            GEFA(network(12)).explain(self.rows, perturbations_per_eval=size, **options)
            for size in (None, "auto", 1, 7)
        )
        for other in others:
            assert_close(other.values, default.values, atol=1e-4, rtol=0)

    def test_a_small_check_does_not_vouch_for_batches(self):
        counter = Counter(lambda x: (x / (1e-3 + x.norm())).sum(1))
        GEFA(counter).explain(self.rows, n_samples=60)
        assert sum(rows > 3 for rows in counter.calls) == 1

    def test_a_service_that_limits_its_batch_is_given_what_it_has_taken(self):
        def service(rows):
            if len(rows) > 16:
                raise RuntimeError("413: at most 16 rows")
            return rows.sum(1)

        assert_close(GEFA(service).attribute(self.rows), self.rows)
