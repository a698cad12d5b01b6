import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from captum_gefa import explain_text, shapley_values
from captum_gefa.engine.designs.pairs import stratified
from captum_gefa.engine.queries import log as limits
from captum_gefa.engine.runs.sampling import SamplingRun
from tests.engine.games import Counted, network, randn, table
from tests.reference import exact_shapley, relative_error


def late(z):
    """Like a classifier, flat until most players are present."""
    weights = 1 + randn(z.shape[1]) / 2
    share = z.double() @ weights / weights.sum()
    return torch.sigmoid(10 * network(z.shape[1])(z) / z.shape[1] + 20 * (share - 0.8))


def asked(value, n_players, budget):
    shapley_values(counted := Counted(value), n_players, budget, 0, stochastic=False)
    return counted.masks[2:], counted.calls[2:]


def test_queries_go_where_outputs_vary_in_a_few_rounds():
    masks, calls = asked(late, 40, 320)
    assert (masks.sum(1) > 24).double().mean() > 0.7
    assert len(calls) == 3


def test_a_game_that_varies_alike_at_both_ends_keeps_its_pairs():
    masks, _ = asked(network(40), 40, 320)
    assert torch.equal(masks[::2], ~masks[1::2])


def test_adapting_lowers_the_error(monkeypatch):
    truth = exact_shapley(late, 16)

    def error():
        return sum(
            relative_error(shapley_values(late, 16, 128, s).values[0], truth) for s in range(6)
        )

    adapted = error()
    monkeypatch.setattr(SamplingRun, "design", staticmethod(stratified))
    assert adapted < 0.6 * error()


def test_removed_text_is_asked_about_in_shorter_pieces():
    def mean_words(**options):
        lengths = []

        def model(texts):
            lengths.extend(text.count("w") for text in texts)
            return [
                float(sum(map(ord, text.replace("_", "").replace(" ", ""))) % 7) for text in texts
            ]

        explain_text(model, " ".join(f"w{k}" for k in range(100)), n_samples=200, seed=0, **options)
        return sum(lengths) / len(lengths)

    assert mean_words() < 0.92 * mean_words(absence="mask", mask_token="_")


@settings(max_examples=15)
@given(st.integers(4, 8), st.integers(4, 16), st.sampled_from([20, 2**24]), st.integers(0, 99))
def test_unpaired_draws_go_on_to_exact_values(n_players, first, kept, seed):
    value = Counted(table(n_players, seed))
    with pytest.MonkeyPatch.context() as patch:
        begun = shapley_values(value, n_players, first, seed, stochastic=False)
        patch.setattr(limits, "MAX_NUMBERS", kept)
        result = shapley_values(value, n_players, 2**n_players, resume=begun, stochastic=False)
    assert len(value) - result.n_resume_queries == len(value.masks.unique(dim=0)) == 2**n_players
    torch.testing.assert_close(result.values[0], exact_shapley(table(n_players, seed), n_players))


@pytest.mark.parametrize("control", ["none", "size", "linear"])
def test_an_unbiased_control_reads_unpaired_draws(control):
    begun, truth = shapley_values(late, 14, 20, 0), exact_shapley(late, 14)
    result = shapley_values(late, 14, 3000, resume=begun, control_variate=control)
    assert ((result.values[0] - truth).abs() < 4 * result.std_error[0]).all()
    assert relative_error(result.values[0], truth) < 0.02
