"""Error bars, stopping, resuming and backgrounds, through `GEFA.explain`."""

import pytest
import torch
from torch.testing import assert_close

from captum_gefa import GEFA, Result
from tests.attr.models import Counter, network, randn, truth

FAST = {"perturbations_per_eval": "auto"}


def coverage(result, want):
    return ((result.values - want).abs() <= 1.96 * result.std_error).double().mean()


def test_intervals_cover_on_twenty_features():
    """A sum of networks on blocks of five features, so that exact values are cheap."""
    nets, x = [network(5, 1, seed) for seed in range(4)], 2 * randn(40, 20)

    def forward(x):
        return sum(net(block)[:, 0] for net, block in zip(nets, x.split(5, 1), strict=True))

    blocks = zip(nets, x.split(5, 1), strict=True)
    want = torch.cat([truth(net, block, torch.zeros(1, 5))[:, 0] for net, block in blocks], 1)
    result = GEFA(forward).explain(x, seed=0, **FAST)
    assert coverage(result, want) >= 0.9
    assert result.std_error.square().mean() < 4 * (result.values - want).square().mean()


def test_each_of_1000_rows_stops_at_the_precision_or_is_marked():
    net, x = network(12), randn(1000, 12) * torch.linspace(0.05, 3, 1000)[:, None]
    counter = Counter(net)
    result = GEFA(counter).explain(x, target=0, n_samples=300, precision=0.02, seed=0, **FAST)
    share = result.std_error.amax(1) / result.values.abs().amax(1)
    assert 0 < result.converged.sum() < 1000
    assert torch.equal(result.converged, share < 0.02)
    assert 260 <= result.n_queries[~result.converged].min() <= result.n_queries.max() <= 300
    assert result.n_queries.min() < 150
    assert counter.rows == result.n_queries.sum()


def test_targets_and_arguments_follow_the_unfinished_examples():
    net, x = network(10), randn(6, 10) * torch.tensor([0.01, 3, 0.01, 2, 0.5, 3])[:, None]
    scale, target = torch.arange(1.0, 7), [0, 1, 2, 2, 1, 0]
    counter = Counter(lambda x, scale, name: net(x) * scale[:, None])
    result = GEFA(counter).explain(
        x, None, target, (scale, "kept"), perturbations_per_eval=5, precision=0.01, seed=0
    )
    want = truth(net, x, torch.zeros(1, 10))[range(6), target] * scale[:, None]
    assert len(result.n_queries.unique()) > 1
    assert max(counter.calls) <= 30
    assert ((result.values - want).abs().amax(1) < 0.04 * want.abs().amax(1)).all()


class TestResume:
    net, x = network(20), 2 * randn(2, 20)

    def test_a_saved_result_pays_only_for_new_queries(self, tmp_path):
        first = GEFA(self.net).explain(self.x, target=0, n_samples=1000, seed=0, **FAST)
        first.save(tmp_path / "first")
        counter, saved = Counter(self.net), Result.load(tmp_path / "first")
        assert torch.equal(saved.attributions, first.attributions)
        more = GEFA(counter).explain(self.x, 0.0, 0, n_samples=1600, resume=saved, **FAST)
        assert counter.rows == (more.n_queries - first.n_queries).sum() + 8
        assert 1530 <= more.n_queries.min() <= more.n_queries.max() <= 1600
        assert more.std_error.mean() < first.std_error.mean()

    @pytest.mark.parametrize(
        "change",
        [
            {"inputs": x + 1e-3},
            {"baselines": 1.0},
            {"feature_mask": torch.arange(20).flip(0)},
            {"target": 1},
            {"target": [0, 1]},
            {"additional_forward_args": torch.ones(2, 1)},
            {"frozen": torch.arange(20) < 2},
            {"background": randn(3, 20)},
        ],
        ids=lambda change: next(iter(change)),
    )
    def test_a_changed_argument_is_refused(self, change):
        call = {"inputs": self.x, "target": 0, "additional_forward_args": torch.zeros(2, 1)}
        first = GEFA(lambda x, shift: self.net(x) + shift).explain(**call, n_samples=80, **FAST)
        with pytest.raises(ValueError, match=f"resume.*{next(iter(change))}"):
            GEFA(Counter(None, fail_at=0)).explain(**call | change, n_samples=200, resume=first)

    @pytest.mark.parametrize("fail_at", [1, 2, 9])
    def test_a_model_that_raises_loses_nothing(self, fail_at):
        call = {"target": [0, 2], "n_samples": 200, "perturbations_per_eval": 8}
        broken, mended = Counter(self.net, fail_at), Counter(self.net)
        with pytest.raises(ConnectionError) as caught:
            GEFA(broken).explain(self.x, seed=0, **call)
        result = GEFA(mended).explain(self.x, resume=caught.value.partial_result, **call)
        assert broken.rows + mended.rows == 400 + 2  # the check on resuming
        want = GEFA(self.net).explain(self.x, seed=0, **call)
        assert_close(result.values, want.values, atol=1e-4, rtol=0)


def test_a_stochastic_model_is_never_exact_and_its_noise_is_in_the_error():
    net, x, generator = network(4), randn(60, 4), torch.Generator().manual_seed(0)

    def forward(x):
        return net(x)[:, 0] + 0.3 * torch.randn(len(x), generator=generator)

    result = GEFA(forward).explain(x, n_samples=300, stochastic=True, seed=0, **FAST)
    assert not result.exact.any()
    assert (result.n_queries > 290).all()
    assert coverage(result, truth(net, x, torch.zeros(1, 4))[:, 0]) >= 0.9
    assert result.std_error.max() < 0.1


class TestBackground:
    net, x, pool = network(4), randn(3, 4), randn(500, 4, seed=2)

    def test_the_error_includes_the_noise_of_drawing_from_500_rows(self):
        want = truth(self.net, self.x, self.pool)
        method, call = GEFA(self.net), {"background": self.pool, "n_samples": 600, **FAST}
        results = [method.explain(self.x, seed=seed, **call) for seed in range(12)]
        assert sum(coverage(result, want) for result in results) / 12 >= 0.9
        assert all(0 < r.std_error.min() <= r.std_error.max() < 0.2 for r in results)

    def test_the_base_value_is_computed_once_also_with_a_target_per_example(self):
        counter, target = Counter(self.net), [2, 0, 1]
        result = GEFA(counter).explain(
            self.x, target=target, background=self.pool, n_samples=200, perturbations_per_eval=16
        )
        assert result.n_background_queries == 500
        assert counter.rows == result.n_queries.sum() + 500 <= 3 * 200 + 500
        assert max(counter.calls) <= 48
        assert_close(result.base_value, self.net(self.pool).double().mean(0)[target].detach())

    def test_a_small_pool_is_enumerated_with_arguments_and_frozen_features(self):
        pool, scale, frozen = self.pool[:5], torch.tensor([1.0, -2, 3]), torch.arange(4) == 1
        result = GEFA(lambda x, scale: self.net(x)[:, 0] * scale).explain(
            self.x, additional_forward_args=scale, background=pool, frozen=frozen, **FAST
        )
        assert result.exact.all()
        assert result.n_background_queries == 15
        for i, row in enumerate(self.x):
            want = truth(self.net, row[None], torch.where(frozen, row, pool))[0, 0] * scale[i]
            assert_close(result.attributions[i], want.float())

    def test_a_list_with_an_entry_per_example_stays_aligned(self):
        def forward(x, scales):
            return self.net(x)[:, 0] * torch.tensor(scales)

        pool, scales = self.pool[:6], [1.0, -2.0, 3.0]
        result = GEFA(forward).explain(self.x, None, None, (scales,), background=pool)
        want = truth(self.net, self.x, pool)[:, 0] * torch.tensor(scales)[:, None]
        assert_close(result.values, want, atol=1e-6, rtol=0)

    def test_a_nan_names_the_background_row(self):
        pool = self.pool.clone()
        pool[77, 0] = torch.nan
        with pytest.raises(ValueError, match="NaN for row 77 of the background"):
            GEFA(self.net).attribute(self.x, background=pool, **FAST)
