"""Two encoders, crossed, against enumeration of the joint game."""

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

from captum_gefa import Result, explain_image_text, shapley_values
from tests.reference import exact_pairs, exact_shapley


class Towers:
    """Random networks over a row of patches, each one pixel, and over the words w0, w1, ..."""

    def __init__(self, n_patches, n_words, seed=0):
        rng = np.random.default_rng(seed)
        self.sizes, self.encoded = (n_patches, n_words), [0, 0]
        self.weights = [rng.normal(size=(n + 1, 12)) * rng.random((n + 1, 1)) for n in self.sizes]

    def vectors(self, side, masks):
        first = self.weights[side]
        hidden = np.tanh(np.asarray(masks, float) @ first[1:] / 2 + first[0]) + 0.3
        return hidden / np.linalg.norm(hidden, axis=1, keepdims=True)

    def images(self, batch):
        self.encoded[0] += len(batch)
        return self.vectors(0, batch[:, 0, 0] > 0.5)

    def texts(self, batch):
        self.encoded[1] += len(batch)
        words = range(self.sizes[1])
        return self.vectors(1, [[f"w{k}" in text.split() for k in words] for text in batch])

    def joint(self, masks):
        patches, words = masks.split(self.sizes, 1)
        return torch.from_numpy((self.vectors(0, patches) * self.vectors(1, words)).sum(1))

    def explain(self, **options):
        image, text = (
            np.ones((1, self.sizes[0], 3)),
            " ".join(f"w{k}" for k in range(self.sizes[1])),
        )
        encoders = self.images, self.texts
        return explain_image_text(encoders, image, text, patch_size=1, baseline=0, **options)


@pytest.mark.parametrize("sizes", [(5, 4), (2, 6), (3, 1), (1, 2), (1, 1), (4, 3)])
def test_each_side_enumerated_once_gives_the_joint_game_exactly(sizes):
    towers = Towers(*sizes)
    result = towers.explain(interactions=True, n_samples=2 ** max(sizes))
    assert result.exact.all()
    assert towers.encoded == [2**n for n in sizes]
    close = {"atol": 1e-6, "rtol": 0}
    torch.testing.assert_close(result.values[0], exact_shapley(towers.joint, sum(sizes)), **close)
    torch.testing.assert_close(
        result.interactions[0], exact_pairs(towers.joint, sum(sizes)), **close
    )
    assert not result.std_error.any()
    assert not result.interaction_std_error.any()


@pytest.mark.parametrize("sizes", [(10, 3), (7, 7)])
def test_crossing_has_less_error_for_equal_encodings_and_its_bars_hold(sizes):
    errors, covered, p = [], [], sum(sizes)
    for seed in range(3):
        towers = Towers(*sizes, seed)
        truths = exact_shapley(towers.joint, p), exact_pairs(towers.joint, p)
        crossed = towers.explain(interactions=True, n_samples=80, seed=seed)
        assert max(towers.encoded) <= 80
        assert crossed.values.sum() == pytest.approx(float(crossed.output - crossed.base_value))
        plain = shapley_values(towers.joint, p, 80, seed, interactions=True)
        misses = [
            [own.values[0] - truths[0], own.interactions[0] - truths[1]] for own in (crossed, plain)
        ]
        errors.append([[miss.square().sum() for miss in own] for own in misses])
        bars = crossed.std_error[0], crossed.interaction_std_error[0]
        covered.append(
            [(m.abs() <= 1.96 * s).double().mean() for m, s in zip(misses[0], bars, strict=True)]
        )
    ours, plain = torch.tensor(errors).log().mean(0).exp()
    assert (ours < 0.5 * plain).all()
    assert torch.tensor(covered).mean(0).min() >= 0.9


def test_a_crossed_run_goes_on_from_its_checkpoint_and_refuses_other_encoders(tmp_path):
    towers, path = Towers(10, 3), tmp_path / "run.gefa"
    working = towers.images

    def failing(batch):
        if towers.encoded[0] > 40:
            raise ConnectionError
        return working(batch)

    towers.images = failing
    with pytest.raises(ConnectionError):
        towers.explain(n_samples=120, batch_size=8, checkpoint=path)
    assert Result.load(path).std_error.isfinite().all()
    towers.images = working
    result = towers.explain(n_samples=120, batch_size=8, checkpoint=path)
    assert towers.encoded[0] <= 120 + 8
    assert (result.values[0] - exact_shapley(towers.joint, 13)).norm() < 0.1 * result.values.norm()
    assert torch.equal(
        Result.load(path, interactions=True).interactions, result.with_interactions().interactions
    )
    with pytest.raises(ValueError, match="has changed"):
        Towers(10, 3, seed=1).explain(resume=result)


@pytest.mark.parametrize("budget", [2, 3, 4, 8, 16])
def test_any_budget_adds_up(budget):
    result = Towers(20, 9).explain(n_samples=budget, interactions=True)
    assert result.values.sum() == pytest.approx(float(result.output - result.base_value))
    assert result.interactions.isfinite().all()
    assert not result.interaction_std_error.isnan().any()
    assert int(result.n_queries) <= budget


def test_the_picture_of_a_word_shows_its_patches():
    image = np.zeros((8, 16, 3))
    image[:, :8, 0] = image[:, 8:, 2] = 1

    def encode_texts(texts):
        return np.array([["red" in text, 0.1, "blue" in text] for text in texts], float)

    encoders = (lambda images: images.mean((2, 3)), encode_texts)
    result = explain_image_text(
        encoders, image, "red and blue", patch_size=8, baseline=0, interactions=True
    )
    for word, column in ("red", 2), ("blue", 12):
        shown = result.plot(player=word, ax=Figure().add_subplot()).images[0].get_array()
        assert np.argmax(shown[4, [2, 12], 0] - shown[4, [2, 12], 2]) == column // 12
