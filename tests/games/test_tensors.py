"""The tensor game against a plain loop, and the choice of batch size."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from captum_gefa.engine.options import Options
from captum_gefa.engine.queries.asking import ask
from captum_gefa.engine.queries.game import Queries
from captum_gefa.games.tensor.game import TensorGame
from captum_gefa.models.forms import auto_batch_size, row_size_of
from captum_gefa.solve import solve
from tests.attr.models import Counter, network, randn, truth

CPU = torch.device("cpu")
SHAPES = st.sampled_from([(3, 2, 4), (1, 2, 4), (2, 4), (3, 1, 4), (2, 1), ()])


@given(SHAPES, SHAPES, SHAPES, st.booleans(), st.integers(0, 1000))
def test_masking_and_activity_match_a_loop(of_mask, of_frozen, of_baseline, pooled, seed):
    generator = torch.Generator().manual_seed(seed)

    def draw(high, shape):
        return torch.randint(high, shape, generator=generator)

    x, groups, frozen = draw(2, (3, 2, 4)), 3 * draw(5, of_mask), draw(4, of_frozen) == 0
    reference = draw(2, (5, 2, 4) if pooled else of_baseline)
    role = {"background" if pooled else "baselines": reference}
    game = TensorGame(torch.clone, x, feature_mask=groups, frozen=frozen, aligned=False, **role)
    groups, frozen = groups.expand_as(x), frozen.expand_as(x)
    ids = sorted(set(groups[~frozen].tolist()))
    queries = Queries(draw(2, (6, len(ids))).bool(), draw(3, (6,)), draw(5 if pooled else 1, (6,)))
    outputs, active = ask(game, queries), game.active(queries.examples, queries.references)
    for row, (i, r) in enumerate(zip(queries.examples, queries.references, strict=True)):
        absent, want = reference[r] if pooled else reference.expand_as(x)[i], x[i].clone()
        for player, group in enumerate(ids):
            own = (groups[i] == group) & ~frozen[i]
            assert active[row, player] == (x[i] != absent)[own].any()
            if not queries.masks[row, player]:
                want[own] = absent[own]
        assert torch.equal(outputs[row].long(), want)


def test_nan_equal_to_nan_is_at_the_baseline():
    nan = torch.nan
    game = TensorGame(torch.clone, torch.tensor([[nan, nan, 1, 1]]), torch.tensor([nan, 1, nan, 1]))
    zero = torch.zeros(1, dtype=torch.long)
    assert game.active(zero, zero).tolist() == [[False, True, True, False]]


@pytest.mark.parametrize("role", ["baselines", "background"])
@pytest.mark.parametrize("n_examples", [1, 2])
def test_a_model_that_works_in_place_does_no_harm(role, n_examples):
    net, x, reference = network(4), randn(n_examples, 4), randn(1, 4, seed=2)
    args = (torch.ones(n_examples, 1), torch.tensor(1.0))

    def forward(x, rows, scalar):
        output = net(x) * rows * scalar
        for tensor in (x, rows, scalar):
            tensor.zero_()
        return output

    game = TensorGame(forward, x, args=args, batch_size=1, **{role: reference})
    result = solve(game, Options())
    assert torch.equal(x, randn(n_examples, 4))
    assert torch.equal(reference, randn(1, 4, seed=2))
    assert all(arg.all() for arg in args)
    assert_close(result.values, truth(net, x, reference), atol=1e-6, rtol=0)


def test_unaligned_examples_skip_their_own_players():
    net, x = network(4), randn(2, 4) * torch.tensor([[1, 1, 0, 0], [1, 1, 1, 1]])
    counter = Counter(net)
    result = solve(TensorGame(counter, x, target=[1, 2], batch_size=5, aligned=False), Options())
    assert result.n_queries.tolist() == [4, 16]
    assert max(counter.calls) == 5
    assert_close(result.values, truth(net, x, torch.zeros(1, 4))[[0, 1], [1, 2]], atol=1e-6, rtol=0)


def test_other_tensor_arguments_are_tiled_and_sparse_ones_work():
    seen, sparse = [], torch.eye(2).to_sparse()

    def forward(x, three, one, sparse):
        seen.append((len(x), len(three), len(one), len(sparse)))
        return x.sum(1).numpy()

    args = (torch.ones(3), torch.ones(1), sparse)
    solve(TensorGame(forward, randn(2, 3), args=args, batch_size=2), Options())
    assert set(seen) == {(2, 3, 1, 2), (4, 6, 1, 4)}


@pytest.mark.parametrize(
    ("dtype", "baseline"),
    [(torch.uint8, -1), (torch.int8, 300), (torch.bool, 2), (torch.half, 1e9), (torch.float, 1j)],
)
def test_a_baseline_that_does_not_fit_the_dtype_is_refused(dtype, baseline):
    with pytest.raises(ValueError, match="baselines holds values"):
        TensorGame(torch.clone, torch.ones(1, 2, dtype=dtype), baseline)


def test_everything_frozen_leaves_no_player():
    result = solve(TensorGame(network(3), randn(2, 3), frozen=torch.tensor(True)), Options())
    assert result.values.shape == (2, 3, 0)
    assert torch.equal(result.attributions, torch.zeros(2, 3, 3))


def test_auto_batches_shrink_with_the_cost_of_a_row():
    def rows(x, *modules):
        return auto_batch_size(CPU, row_size_of(x), modules)

    assert rows(torch.empty(1, 30)) >= 4096
    assert 2 <= rows(torch.empty(1, 3, 224, 224)) <= 32
    assert 2 <= rows(torch.zeros(1, 128, dtype=torch.long)) <= 64
    assert rows(torch.empty(1, 30), nn.Linear(4000, 4000, device="meta")) < 512
    assert auto_batch_size(CPU, 10**9) == 1


def test_auto_batches_follow_free_gpu_memory(monkeypatch):
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 0)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: 0)
    sizes = []
    for free in (2**32, 2**35):
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device, free=free: (free, 2**36))
        sizes.append(auto_batch_size(torch.device("cuda"), 2**17))
    assert sizes[1] == 8 * sizes[0] > 8


def test_a_small_model_never_gets_more_rows_than_fused_attention_takes(monkeypatch):
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 0)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: 0)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (2**37, 2**37))
    assert 2**14 <= auto_batch_size(torch.device("cuda"), 1) <= 65_535
