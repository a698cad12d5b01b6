import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from captum_gefa.engine.designs.pairs import draw_pairs, stratified
from captum_gefa.engine.estimators.sample import Sample
from captum_gefa.engine.queries.log import Log
from tests.engine.games import Rows


def drawn(n_players, *rounds, seed=0, repeats=False, design=stratified, **columns):
    log = Log.of(Rows(1, n_players, 1), 0)
    log.open(
        "pairs",
        n_players,
        {"notes": {"seed": seed, "repeats": repeats}, **columns},
    )
    for wanted in rounds:
        log.plan("pairs", design(log.blocks["pairs"], wanted))
    return log.blocks["pairs"]


def masks_of(block):
    return block.masks(0, len(block))[:, 0]


@given(st.integers(2, 11), st.integers(0, 2**62), st.lists(st.floats(0, 1), max_size=3))
def test_any_rounds_end_with_each_coalition_once(n_players, seed, shares):
    n_pairs = 2 ** (n_players - 1) - 1
    rounds = np.diff(np.unique([0, n_pairs, *(int(share * n_pairs) for share in shares)]))
    masks = masks_of(drawn(n_players, *rounds.tolist(), seed=seed))
    numbers = (masks.long() << torch.arange(n_players)).sum(1)
    assert sorted(numbers.tolist()) == list(range(1, 2**n_players - 1))


@pytest.mark.parametrize("n_players", [20, 64, 1000])
def test_pairs_are_complementary_distinct_and_even_in_size(n_players):
    masks = masks_of(drawn(n_players, 70, 1930))
    assert torch.equal(masks[0::2], ~masks[1::2])
    assert len(masks.unique(dim=0)) == 4000
    counts = masks.sum(1).bincount()[3 : n_players // 2]  # the smallest sizes may run out
    assert counts.max() - counts.min() <= 4


@pytest.mark.parametrize(("n_players", "size"), [(9, 3), (60, 25)])
def test_every_player_is_as_likely_as_another(n_players, size):
    shares = sum(
        masks_of(drawn(n_players, *[np.full(5, size)] * 2, seed=seed, design=draw_pairs))[::2] / 300
        for seed in range(300)
    ).mean(0)
    assert (shares - size / n_players).abs().max() < 0.035


def test_a_design_that_may_repeat_never_runs_out():
    assert masks_of(drawn(4, 250, repeats=True)).unique(dim=0).shape == (14, 4)


@pytest.mark.parametrize(("n_players", "n_pairs"), [(4, 2), (4, 5), (9, 3), (300, 90), (12, 300)])
def test_weights_give_each_size_its_due_on_average(n_players, n_pairs, monkeypatch):
    total, n = np.zeros(n_players // 2), 200
    for step in range(n):
        monkeypatch.setattr(
            "captum_gefa.engine.designs.pairs.derive", lambda *_, k=step: (k + 0.5) / n * 2**63
        )
        sample = Sample(drawn(n_players, n_pairs), 2 * n_pairs)
        sizes = (sample.share * n_players).round().long()
        total += np.bincount(sizes - 1, sample.weight, len(total)) / n
    sizes = np.arange(1, n_players)
    due = np.bincount(np.minimum(sizes, n_players - sizes) - 1, n_players / (sizes * sizes[::-1]))
    np.testing.assert_allclose(total, due, rtol=0.1 if n_players > 100 else 0.04)


@pytest.mark.parametrize("rounds", [[59], [20, 39]])
def test_balanced_pairs_are_better_conditioned_than_random_ones(rounds):
    def spread(masks):
        rows = torch.nn.functional.normalize(masks.double() - masks.double().mean(1, keepdim=True))
        return torch.linalg.eigvalsh(rows.T @ rows)[1:].reciprocal().sum()

    masks = masks_of(drawn(30, *rounds))[::2]
    order = torch.rand(masks.shape, generator=torch.Generator().manual_seed(0)).argsort(1)
    assert spread(masks) < 0.8 * spread(masks.gather(1, order))


@given(n_pairs=st.integers(1, 20), seed=st.integers(0, 99))
def test_each_column_sees_the_coalitions_through_its_labels(n_pairs, seed):
    labels = torch.randint(9, (5, 12), generator=torch.Generator().manual_seed(seed))
    block = drawn(7, n_pairs, labels=labels, examples=torch.arange(5))
    plain = masks_of(drawn(7, n_pairs))
    padded = torch.cat([plain, torch.tensor([[True, False]]).expand(len(plain), 2)], 1)
    assert torch.equal(block.masks(0, len(block)), padded[:, labels])
