import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from captum_gefa.engine.design import PairedDesign
from captum_gefa.engine.seeds import shuffled
from captum_gefa.engine.sizes import SizeSchedule


def design(n_players, seed=0, repeats=False):
    return PairedDesign(n_players, seed, torch.device("cpu"), repeats)


@given(st.integers(1, 3000), st.integers(0, 2**62))
def test_shuffling_is_a_permutation(total, seed):
    assert sorted(shuffled(seed, np.arange(total), np.full(total, total))) == list(range(total))


@given(st.integers(2, 12), st.integers(0, 2**62))
def test_the_whole_sequence_holds_each_coalition_once(n_players, seed):
    masks = design(n_players, seed).coalitions(0, 2**n_players - 2)
    numbers = (masks.long() << torch.arange(n_players)).sum(1)
    assert sorted(numbers.tolist()) == list(range(1, 2**n_players - 1))


@given(st.sampled_from([9, 30, 64, 300]), st.integers(0, 400), st.integers(1, 99))
def test_any_stretch_can_be_made_alone(n_players, start, length):
    stretch = design(n_players).coalitions(start, start + length)
    assert torch.equal(stretch, design(n_players).coalitions(0, 500)[start : start + length])


@pytest.mark.parametrize("n_players", [20, 64, 1000])
def test_pairs_are_complementary_distinct_and_of_the_scheduled_size(n_players):
    own = design(n_players)
    masks = own.coalitions(0, 4000)
    assert torch.equal(masks[0::2], ~masks[1::2])
    assert masks[0::2].sum(1).tolist() == own.schedule.pairs(0, 2000)[0].tolist()
    assert len(masks.unique(dim=0)) == 4000


def test_a_design_that_may_repeat_never_runs_out():
    assert design(4, repeats=True).coalitions(0, 500).unique(dim=0).shape == (14, 4)


@pytest.mark.parametrize(("n_players", "n_pairs"), [(4, 2), (9, 3), (40, 7), (40, 30), (12, 300)])
def test_weights_give_each_size_its_due_on_average(n_players, n_pairs):
    total = np.zeros(n_players // 2)
    for shift in (np.arange(1000) + 0.5) / 1000:
        weights = SizeSchedule(n_players, shift, repeats=False).weights(n_pairs)
        total += np.bincount(weights.size - 1, weights.weight, len(total)) / 1000
    sizes = np.arange(1, n_players)
    due = np.bincount(np.minimum(sizes, n_players - sizes) - 1, n_players / (sizes * sizes[::-1]))
    np.testing.assert_allclose(total, due, rtol=0.03)


def test_balanced_pairs_are_better_conditioned_than_random_ones():
    def spread(masks):
        rows = torch.nn.functional.normalize(masks.double() - masks.double().mean(1, keepdim=True))
        return torch.linalg.eigvalsh(rows.T @ rows)[1:].reciprocal().sum()

    masks = design(30).pairs(0, 59)
    order = torch.rand(masks.shape, generator=torch.Generator().manual_seed(0)).argsort(1)
    assert spread(masks) < 0.8 * spread(masks.gather(1, order))
