import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from captum_gefa import Result, explain_image
from captum_gefa.engine.designs.blobs import Blobs
from captum_gefa.engine.seeds import derive


def rank(model, size=(24, 32), **arguments):
    return explain_image(model, torch.ones(size), players="pixels", baseline=0, **arguments)


class Spots:
    """One spot speaks for the output and one against it."""

    def __init__(self, fail_after=None):
        self.rows, self.fail_after = 0, fail_after

    def __call__(self, images):
        if self.fail_after is not None and self.rows >= self.fail_after:
            raise KeyboardInterrupt
        self.rows += len(images)
        good, bad = images[..., 4:8, 4:8], images[..., 16:20, 24:28]
        return (2 * good.mean((1, 2, 3)) - bad.mean((1, 2, 3))).tanh()


def test_masks_are_the_top_ranks_of_blurred_noise():
    game = type("Grid", (), {"size": (30, 40), "smoothing": 11.0})
    blobs = Blobs(game, torch.arange(1200), seed=3)
    noise = torch.rand(80, 90, generator=torch.Generator().manual_seed(derive(3, 5)))
    field = gaussian_filter(noise.double().numpy(), 11, radius=25)[25:-25, 25:-25].ravel()
    expected = (-field).argsort().argsort() < blobs.size(5)
    assert (blobs.mask(5).numpy() != expected).sum() <= 2


@pytest.mark.parametrize("stochastic", [False, True])
def test_the_ranking_finds_both_spots_and_is_labelled(stochastic):
    model = Spots()
    result = rank(model, smoothing=2, n_samples=1001, seed=0, stochastic=stochastic)
    assert (result.kind, result.control_variate) == ("ranking", "size")
    assert "not a Shapley value" in repr(result)
    assert model.rows == result.n_queries == 1000
    top, bottom = (
        np.unravel_index(int(f(result.values)), (24, 32)) for f in (torch.argmax, torch.argmin)
    )
    assert np.abs(np.subtract(top, 5.5)).max() < 2
    assert np.abs(np.subtract(bottom, (17.5, 25.5))).max() < 2
    torch.testing.assert_close(result.values.sum(1), result.output - result.base_value)


@pytest.mark.parametrize("control_variate", ["none", "size"])
def test_faint_smoothing_is_unbiased_where_a_grid_of_sizes_is_not(control_variate):
    """The reference code's grid gives this AND of ten pixels 69% of its value."""
    result = rank(
        lambda x: x[:, 0, 0, :10].prod(1),
        (5, 12),
        smoothing=0.01,
        n_samples=12_000,
        seed=0,
        control_variate=control_variate,
    )
    assert float(result.values[0, :10].sum()) == pytest.approx(1, abs=0.1)


def test_error_bars_match_the_spread_between_seeds():
    results = [rank(Spots(), smoothing=2, n_samples=200, seed=seed) for seed in range(12)]
    spread = torch.cat([result.values for result in results]).var(0).mean()
    claimed = torch.cat([result.std_error for result in results]).square().mean()
    assert 0.8 < claimed / spread < 1.3


def test_the_size_control_reduces_the_error():
    errors = [
        rank(
            lambda x: x.mean((1, 2, 3)) ** 4, n_samples=600, seed=0, control_variate=name
        ).std_error
        for name in ("none", "size")
    ]
    assert errors[1].mean() < errors[0].mean() / 3


def test_no_smoothing_gives_shapley_values():
    result = rank(lambda x: x[:, 0, 0].prod(1), (2, 3), smoothing=0)
    assert result.kind == "shapley"
    torch.testing.assert_close(result.values[0], torch.tensor([1, 1, 1, 0, 0, 0]).double() / 3)


def test_batches_interruptions_and_resuming_change_nothing(tmp_path):
    whole = rank(Spots(), n_samples=300, seed=0)
    model = Spots(fail_after=100)
    first = rank(model, n_samples=51, seed=0, batch_size=5)
    with pytest.raises(KeyboardInterrupt) as failure:
        rank(model, n_samples=300, resume=first, batch_size=7)
    failure.value.partial_result.save(tmp_path / "partial")
    partial, model.fail_after = Result.load(tmp_path / "partial"), None
    assert partial.kind == "ranking"
    resumed = rank(model, n_samples=300, resume=partial)
    assert resumed.n_queries == 300 < model.rows <= 300 + 2 * 8  # resumed twice
    torch.testing.assert_close(resumed.values, whole.values)
    with pytest.raises(ValueError, match="different smoothing"):
        rank(model, resume=first, smoothing=2.5)


@pytest.mark.parametrize("changed", [0, 1, 40])
def test_pixels_at_the_baseline_get_nothing(changed):
    image = (torch.arange(100) < changed).view(10, 10).float()
    result = explain_image(
        lambda x: x.sum((1, 2, 3)), image, players="pixels", baseline=0, n_samples=20
    )
    torch.testing.assert_close(result.values[0].float(), image.flatten())
    assert bool(result.exact) == (changed < 2)


def test_what_is_kept_does_not_grow_with_the_queries(tmp_path):
    sizes = []
    for budget in (100, 800):
        rank(Spots(), (100, 100), n_samples=budget, seed=0).save(tmp_path / "result")
        sizes.append((tmp_path / "result").stat().st_size)
    assert sizes[1] < sizes[0] + 100


@pytest.mark.parametrize(
    "setting",
    [
        {"precision": 0.1},
        {"control_variate": "linear"},
        {"sampling": "bernoulli"},
        {"smoothing": -1},
    ],
)
def test_settings_that_do_not_apply_are_refused(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        rank(pytest.fail, **setting)


def test_autocast_leaves_the_masks_alone():
    with torch.autocast("cpu", torch.bfloat16):
        within = rank(Spots(), n_samples=100, seed=0)
    assert torch.equal(within.values, rank(Spots(), n_samples=100, seed=0).values)
