"""GEFA inside the rest of Captum."""

import threading

import matplotlib
import pytest
import torch
from captum.attr import (
    LLMAttribution,
    NoiseTunnel,
    PerturbationAttribution,
    ProductBaselines,
    ShapleyValueSampling,
    TextTemplateInput,
    TextTokenInput,
    visualization,
)
from captum.metrics import infidelity, infidelity_perturb_func_decorator, sensitivity_max
from torch.futures import Future
from torch.testing import assert_close

from captum_gefa import GEEX, GEFA
from tests.attr.models import Counter, network, randn, truth
from tests.reference import exact_shapley, relative_error

NET, X = network(4), randn(2, 4)
WANT = truth(NET, X, torch.zeros(1, 4)).float()


@pytest.fixture(autouse=True)
def _seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


@pytest.mark.parametrize(("kind", "name"), [(GEFA, "GEFA"), (GEEX, "GEEX")])
def test_base_class(kind, name):
    method = kind(NET)
    assert isinstance(method, PerturbationAttribution)
    assert isinstance(method, ShapleyValueSampling) == (kind is GEFA)
    assert method.get_name() == name
    assert method.multiplies_by_inputs
    assert not method.has_convergence_delta()


def test_noise_tunnel_with_targets_masks_and_arguments():
    scale, mask = torch.tensor([[2.0], [-1.0]]), torch.tensor([[0, 1, 2, 3], [3, 2, 1, 0]])
    got = NoiseTunnel(GEFA(lambda x, scale: NET(x) * scale)).attribute(
        X,
        nt_samples=3,
        nt_samples_batch_size=2,
        stdevs=1e-6,
        target=[2, 0],
        feature_mask=mask,
        additional_forward_args=scale,
        seed=0,
    )
    assert_close(got, WANT[[0, 1], [2, 0]] * scale, atol=1e-4, rtol=0)


def test_noise_tunnel_draws_baselines_from_a_distribution():
    pool = randn(4, 4, seed=3)
    got = NoiseTunnel(GEFA(NET)).attribute(
        X, nt_samples=2000, stdevs=1e-6, baselines=pool, draw_baseline_from_distrib=True, target=1
    )
    assert_close(got, truth(NET, X, pool)[:, 1].float(), atol=0.05, rtol=0)


def test_noise_tunnel_stretches_a_mask_without_a_batch_axis_and_we_say_so():
    with pytest.raises(ValueError, match=r"feature_mask has shape \(20,\)"):
        NoiseTunnel(GEFA(NET)).attribute(X, target=0, feature_mask=torch.arange(4))


def test_sensitivity_max_with_a_seed_counts_no_sampling_noise():
    def score(**seed):
        method = GEFA(network(14)).attribute
        arguments = {"target": 0, "n_samples": 60, "perturbations_per_eval": 60, **seed}
        return sensitivity_max(method, 2 * randn(1, 14), n_perturb_samples=1,
                               perturb_radius=1e-9, **arguments)  # fmt: skip

    assert score(seed=0) < 1e-3 < score()


def test_sensitivity_max_on_a_batch():
    scores = sensitivity_max(GEFA(NET).attribute, X, perturb_radius=0.01, target=[0, 1])
    assert scores.shape == (2,)
    assert ((scores > 0) & (scores < 0.05)).all()


def test_infidelity_is_zero_for_a_linear_model():
    linear, x = torch.nn.Linear(12, 2), randn(3, 12)

    @infidelity_perturb_func_decorator(multiply_by_inputs=True)
    def perturb(inputs):
        return inputs * (torch.rand_like(inputs) < 0.5)

    values = GEFA(linear).attribute(x, target=1)
    assert infidelity(linear, perturb, x, values, target=1).max() < 1e-8
    assert infidelity(linear, perturb, x, values.flip(1), target=1).min() > 1e-3


def test_visualisation():
    matplotlib.use("Agg")
    image = randn(1, 3, 4, 4).abs()
    patches = torch.arange(4).view(2, 2).repeat_interleave(2, 0).repeat_interleave(2, 1)
    values = GEFA(lambda x: x[:, :, :2, :2].sum((1, 2, 3))).attribute(image, feature_mask=patches)
    _, axes = visualization.visualize_image_attr(
        values[0].permute(1, 2, 0).numpy(), sign="all", use_pyplot=False
    )
    assert_close(torch.tensor(axes.images[0].get_array()), (patches == 0).float())


class TestFutures:
    @staticmethod
    def ready(value):
        future = Future()
        future.set_result(value)
        return future

    def test_it_runs_gefa(self):
        net, x = network(12), randn(2, 12)
        counter = Counter(lambda x: self.ready(net(x)))
        call = {"target": [1, 2], "n_samples": 100, "perturbations_per_eval": 3}
        torch.manual_seed(5)
        future = GEFA(counter).attribute_future(x, **call)
        torch.manual_seed(5)
        assert_close(future.wait(), GEFA(net).attribute(x, **call))
        assert counter.rows == 200
        assert max(counter.calls) == 6

    def test_it_returns_at_once_and_keeps_calls_in_flight(self):
        """The model answers the 14 coalitions between the end points only once it has them all."""
        released, waiting = threading.Event(), []

        def forward(x):
            assert released.wait(20)
            waiting.append((Future(), NET(x)))
            future = waiting[-1][0]
            if len(waiting) in (1, 2, 16):  # each end point, then the rest
                for each, output in waiting:
                    if not each.done():
                        each.set_result(output)
            return future

        future = GEFA(forward).attribute_future(X, stochastic=False)
        assert not future.done()
        released.set()
        assert_close(future.wait(), WANT)

    def test_one_number_for_the_batch(self):
        got = GEFA(lambda x: self.ready(NET(x).sum().item())).attribute_future(X).wait()
        assert_close(got, WANT.sum((0, 1))[None])

    def test_autocast_reaches_the_other_thread(self):
        seen = set()

        def forward(x):
            seen.add(NET(x).dtype)
            return self.ready(NET(x))

        with torch.autocast("cpu", torch.bfloat16):
            future = GEFA(forward).attribute_future(X)
        future.wait()
        assert seen == {torch.bfloat16}

    def test_an_error_reaches_the_caller(self):
        with pytest.raises(ConnectionError):
            GEFA(Counter(lambda x: self.ready(NET(x)), fail_at=3)).attribute_future(X).wait()


WORDS = ["[UNK]", "the", "cat", "dog", "sat", "ran", "on", "a", "mat", "log"]


@pytest.fixture(scope="module")
def gpt2():
    transformers = pytest.importorskip("transformers")
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "[UNK]"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, unk_token="[UNK]")
    sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 16, "vocab_size": len(WORDS)}
    config = transformers.GPT2Config(**sizes, initializer_range=0.5, bos_token_id=0, eos_token_id=0)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return transformers.GPT2LMHeadModel(config).eval(), tokenizer


def answer_values(model, prompt_of, n_players, answer):
    """(answer tokens, players): exact values of each token's log-probability."""
    answer = [WORDS.index(word) for word in answer.split()]

    def scores(present):
        prompt = [WORDS.index(word) for word in prompt_of(present)]
        logits = model(torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 : -1]
        return logits.log_softmax(1)[range(len(answer)), answer]

    return exact_shapley(lambda masks: torch.stack([*map(scores, masks)]), n_players).float()


class TestLLMAttribution:
    @pytest.mark.parametrize(
        "mode",
        [
            {},
            {"forward_in_tokens": False},
            {"use_cached_outputs": False, "perturbations_per_eval": "auto"},
        ],
    )
    def test_tokens(self, gpt2, mode):
        model, tokenizer = gpt2
        prompt = ["the", "cat", "sat", "on"]
        result = LLMAttribution(GEFA(model), tokenizer).attribute(
            TextTokenInput(" ".join(prompt), tokenizer), target="a mat ran", **mode
        )

        def prompt_of(present):
            return [word if kept else "[UNK]" for word, kept in zip(prompt, present, strict=True)]

        want = answer_values(model, prompt_of, 4, "a mat ran")
        assert_close(result.token_attr, want, atol=1e-4, rtol=0)
        assert_close(result.seq_attr, want.sum(0), atol=1e-4, rtol=0)

    def test_sampled_tokens_add_up_to_the_sequence(self, gpt2):
        model, tokenizer = gpt2
        prompt = ["the", "cat", "sat", "on", "a", "log", "the", "dog"]
        result = LLMAttribution(GEFA(model), tokenizer).attribute(
            TextTokenInput(" ".join(prompt), tokenizer), "ran on", forward_in_tokens=False, seed=0
        )

        def prompt_of(present):
            return [word if kept else "[UNK]" for word, kept in zip(prompt, present, strict=True)]

        want = answer_values(model, prompt_of, 8, "ran on")
        assert 0 < relative_error(result.token_attr, want) < 0.05
        assert_close(result.token_attr.sum(0), result.seq_attr)
        assert_close(result.token_attr.sum(1), want.sum(1), atol=1e-4, rtol=0)

    def test_template(self, gpt2):
        model, tokenizer = gpt2
        template = TextTemplateInput("the {} {} on", ["cat", "sat"], baselines=["dog", "ran"])
        result = LLMAttribution(GEFA(model), tokenizer).attribute(
            template, target="a log", forward_in_tokens=False, seed=0
        )

        def prompt_of(present):
            return ["the", "cat" if present[0] else "dog", "sat" if present[1] else "ran", "on"]

        assert_close(result.token_attr, answer_values(model, prompt_of, 2, "a log"))

    def test_by_default_one_pass_scores_the_answer(self, gpt2):
        model, tokenizer = gpt2
        calls, prompt = [], TextTokenInput("the cat sat on", tokenizer)
        with model.lm_head.register_forward_pre_hook(lambda *_: calls.append(1)):
            LLMAttribution(GEFA(model), tokenizer).attribute(prompt, target="a mat ran")
        assert len(calls) == 2**4 + 6 + 3  # the check, and one query token by token

    def test_drawn_baselines_are_averaged_over(self, gpt2):
        model, tokenizer = gpt2
        drawn = ProductBaselines([["dog", "log"], ["ran"]])
        template = TextTemplateInput("the {} {} on", ["cat", "sat"], baselines=drawn)
        result = LLMAttribution(GEFA(model), tokenizer).attribute(template, "a", n_samples=600)

        def values(noun):
            words = [(noun, "cat"), ("ran", "sat")]
            return answer_values(
                model, lambda z: ["the", words[0][int(z[0])], words[1][int(z[1])], "on"], 2, "a"
            )

        mean = (values("dog") + values("log")) / 2
        assert relative_error(result.token_attr, mean) < relative_error(values("dog"), mean) / 5

    def test_its_input_given_to_gefa_names_it(self, gpt2):
        with pytest.raises(TypeError, match="pass it to LLMAttribution"):
            GEFA(gpt2[0]).attribute(TextTokenInput("the cat", gpt2[1]))

    def test_a_batch_of_coalitions_is_refused(self, gpt2):
        model, tokenizer = gpt2
        with pytest.raises(ValueError, match="LLMAttribution evaluates one coalition per call"):
            LLMAttribution(GEFA(model), tokenizer).attribute(
                TextTokenInput("the cat", tokenizer), target="sat", perturbations_per_eval=3
            )
