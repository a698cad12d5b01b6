"""Each score against a plain loop."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch import nn

from shapley_bench import Metric
from shapley_bench.run.intervals import score
from tests.reference import all_masks

SHARES = [0.01, 0.05, 0.1, 0.15, 0.25, 0.5, 0.75, 0.85, 0.9, 0.95, 0.99]


def looped(network, row, baseline, values, truth):
    order, target = np.argsort(-values), int(network(row).argmax())

    def chances(absent):
        mixed = row.clone()
        mixed[absent.tolist()] = baseline[absent.tolist()]
        return network(mixed).softmax(0).detach()

    drops = [1 - chances(order[:k])[target] / chances(order[:0])[target] for k in range(1, 8)]
    counts = [int(share * 7 + 0.5) for share in SHARES]
    kept = [float(chances(order[k:]).argmax() == target) for k in counts]
    removed = [float(chances(order[:k]).argmax() == target) for k in counts]
    return {
        "l1": np.abs(values - truth).sum(),
        "l2": np.sqrt(((values - truth) ** 2).sum()),
        "kendall": stats.kendalltau(values, truth).statistic,
        "naopc": float(np.mean(drops)),
        "inclusion_auc": np.trapezoid(kept, SHARES) / 0.98,
        "exclusion_auc": np.trapezoid(removed, SHARES) / 0.98,
    }


def test_scores_are_those_of_a_plain_loop(bench, network):
    made = bench(["Monte Carlo", "Random"], metrics=None, num_samples=8)
    own, task = made.run()[0], made.tasks()[0]
    for cell in own.cells:
        rows = [
            looped(network, task.inputs[i], task.background[0], values[i], own.truth.values[i])
            for values in cell.values
            for i in range(8)
        ]
        for name in rows[0]:
            found = cell.scores[name]
            assert found.mean == pytest.approx(np.mean([row[name] for row in rows]), abs=1e-6)
            assert found.low <= found.mean <= found.high
        curve = cell.curves["exclusion"]
        area = np.trapezoid(curve.mean, curve.shares) / 0.98
        assert area == pytest.approx(cell.scores["exclusion_auc"].mean)
    assert own.cells[0].scores["exclusion_auc"].mean < own.cells[1].scores["exclusion_auc"].mean


def test_constant_values_have_no_kendall(bench):
    cell = (
        bench([lambda game, budget, seed: np.ones(7)], metrics=["Kendall", "L1"]).run()[0].cells[0]
    )
    assert "kendall" not in cell.scores
    assert "l1" in cell.scores


class Completeness(Metric):
    higher_is_better = True

    def score(self, values, truth, game):
        ends = game(np.array([[0] * game.n_players, [1] * game.n_players]))
        return -abs(values.sum() - (ends[1] - ends[0]))


def test_metrics_of_ones_own(bench):
    def worst(values, truth):
        return np.abs(values - truth).max()

    def broken(values, truth, game):
        raise SystemExit(f"{game.n_players} is too many")

    results = bench(["Random", "Monte Carlo"], metrics=[Completeness, worst, broken]).run()
    own, cell = results[0], results[0].cells[1]
    assert [column.name for column in results.columns] == ["Completeness", "worst", "broken"]
    assert results.ranking(0, 4, "Completeness")[0] is cell
    assert cell.scores["Completeness"].mean == pytest.approx(0, abs=1e-6)
    errors = np.abs(cell.values - own.truth.values).max(2)
    assert cell.scores["worst"].mean == pytest.approx(errors.mean())
    assert cell.scores["queries"].mean <= 28
    assert "broken" not in cell.scores
    assert "7 is too many" in own.notes[0]


def test_residuals_and_intervals_against_their_definitions(bench, network):
    other = nn.Linear(7, 2)
    made = bench(metrics=["residuals", "intervals"], ensemble=[other], num_samples=1)
    own, task, masks = made.run()[0], made.tasks()[0], all_masks(7)
    mixed = torch.where(masks, task.inputs, task.background)
    values = np.stack([m(mixed)[:, task.targets[0]].detach().double() for m in (network, other)])
    edges = [(s, s | 64 >> i, i) for s in range(128) for i in range(7) if not s & 64 >> i]
    starts, stops, players = np.array(edges).T
    steps = np.eye(128)[stops] - np.eye(128)[starts]
    sizes = masks.sum(1).numpy()[starts]
    weights = 1 / (7 * stats.binom.pmf(sizes, 6, 0.5) * 64)
    low, high = values.min(0), values.max(0)
    for i in range(7):
        gains = steps @ values[0] * (players == i)
        misfit = gains - steps @ np.linalg.lstsq(steps, gains, rcond=None)[0]
        assert own.residuals[0, i] == pytest.approx(np.linalg.norm(misfit), abs=1e-5)
        ends = [low[stops] - high[starts], high[stops] - low[starts]]
        np.testing.assert_allclose(
            own.intervals[0, i], ends @ (weights * (players == i)), atol=1e-5
        )
    assert len(own.notes) == 2


def test_our_own_black_box_brings_its_ensemble(bench):
    own = bench(model=None, dataset="monks", metrics=["intervals", "l1"]).run()[0]
    assert (own.intervals[..., 0] < own.truth.values).all()
    assert (own.intervals[..., 1] > own.truth.values).all()


@pytest.mark.parametrize("spreads", [(1, 0, 1), (0, 0, 1), (1, 0.3, 1), (0.1, 1, 0.1)])
def test_intervals_cover_the_mean_over_new_inputs_and_seeds(spreads):
    random = np.random.default_rng(0)
    covered = 0
    for _ in range(300):
        parts = (random.normal(size=shape) for shape in ((1, 20), (3, 1), (3, 20)))
        own = score(sum(spread * part for spread, part in zip(spreads, parts, strict=True)))
        covered += own.low < 0 < own.high
    assert 0.91 <= covered / 300 <= 0.995


@given(st.lists(st.floats(-100, 100), min_size=2, max_size=9).filter(lambda x: np.ptp(x) > 1e-3))
def test_one_seed_gives_students_interval(samples):
    expected = stats.ttest_1samp(samples, 0).confidence_interval()
    own = score(np.array([[*samples, np.nan]]))
    np.testing.assert_allclose([own.low, own.high], expected, rtol=1e-6, atol=1e-6)


def test_a_wild_explainer_leaves_the_others_p_as_it_was(bench):
    tame = {"GEFA": "GEFA", "Monte Carlo": "Monte Carlo"}
    wild = {"wild": lambda game, budget, seed: np.full(7, 1e9)}
    alone, beside = (bench(own, metrics=["p"]).run()[0] for own in (tame, tame | wild))
    errors = np.array([cell.scores["l2"].mean for cell in alone.cells])
    gains = np.log(np.linalg.norm(alone.truth.values, axis=1).mean() / errors)
    expected = [*gains / gains.max(), 0]
    assert [cell.scores["p"].mean for cell in beside.cells] == pytest.approx(expected)
    worse = beside.cells[errors.argmax()].scores["p"]
    assert worse.low < worse.mean < worse.high


def test_what_was_not_measured_is_not_scored(bench):
    metrics = {"p": "p", "wild": lambda values, truth: np.inf}
    made = bench(["GEFA", "Monte Carlo"], model=nn.Linear(7, 2), metrics=metrics, seeds=1)
    own = made.run()[0]
    assert [cell.scores["p"].mean for cell in own.cells] == [1, 1]
    assert np.isnan(own.cells[0].scores["time"].low)
    assert "infinity" in own.notes[0]
