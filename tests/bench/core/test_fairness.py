"""One game for all, counted queries, and a truth that can be trusted."""

import numpy as np
import pytest
import torch
from torch import nn

from shapley_bench import Explainer, datasets
from tests.reference import all_masks, exact_shapley

SCALES = {
    None: lambda logits: logits,
    "probability": lambda logits: logits.softmax(-1),
    "log_probability": lambda logits: logits.log_softmax(-1),
}


def by_hand(network, row, background, scale=None):
    target = int(network(row[None]).argmax())

    def value(masks):
        mixed = torch.where(masks[:, None], row, background)
        return SCALES[scale](network(mixed))[..., target].mean(1)

    return value


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("pool", [None, 3])
def test_the_truth_is_that_of_held_out_rows_at_the_predicted_class(
    bench, table, network, scale, pool
):
    own = bench(["Exact"], scale=scale, background=pool).run()[0]
    background = table.train.x[:pool] if pool else table.train.x.mean(0, keepdim=True)
    games = [by_hand(network, row, background, scale) for row in table.test.x[:3]]
    expected = torch.stack([exact_shapley(game, 7) for game in games]).numpy()
    assert (own.truth.kind, own.truth.error) == ("exact", 0)
    np.testing.assert_allclose(own.truth.values, expected, atol=1e-6)
    np.testing.assert_allclose(own.cell("exact").values[1], expected, atol=1e-6)
    assert own.cell("exact").scores["queries"].mean == 128 * (pool or 1)


def test_a_sampled_truth_knows_its_own_error(bench):
    settings = {"num_samples": 20, "scale": "probability", "explainers": ["Random"]}
    exact = bench(**settings).run()[0].truth
    sampled = bench(**settings, truth_queries=80).run()[0].truth
    real = np.linalg.norm(sampled.values - exact.values, axis=1).mean()
    assert sampled.kind in ("converged", "unconverged")
    assert sampled.queries <= 80
    assert 0.5 < real / sampled.error < 2


def test_a_truth_that_has_not_settled_says_so(bench):
    def rough(rows):
        return np.sin(9 * rows.sum(1)) * 3

    own = bench(["Exact", "GEFA"], model=rough, truth_queries=32, budgets=[16]).run()[0]
    assert own.truth.kind == "unconverged"
    assert "truth_queries" in own.truth.description
    assert any("GEFA (16 per player)" in note for note in own.notes)


def test_an_explainer_as_the_truth_is_agreement_and_has_seeds_of_its_own(bench):
    results = bench(["Monte Carlo", "GEFA"], ground_truth="monte carlo").run()
    truth, cell = results[0].truth, results[0].cell("Monte Carlo")
    assert truth.kind == "agreement"
    assert "not accuracy" in truth.description
    assert cell.reference
    assert all(np.abs(values - truth.values).max() > 1e-4 for values in cell.values)
    assert [own.explainer for own in results.ranking(0, 4)] == ["GEFA"]


def spender(extra):
    def explain(game, budget, seed):
        game(np.ones((budget + extra, game.n_players)))
        return np.arange(game.n_players)

    return explain


class Sidestepper(Explainer):
    def fit(self, task, seed):
        task.model(task.dataset.train.x[:11])

    def explain(self, task, budget, seed):
        for way in (task.model, task.network):
            way(task.inputs.repeat(budget, 1))
        return torch.zeros(len(task), task.n_players)


@pytest.mark.parametrize("scale", [None, "probability"])
def test_queries_are_counted_at_the_model_whichever_way_they_come(bench, scale):
    explainers = {"even": spender(0), "over": spender(1), "side": Sidestepper}
    results = bench(explainers, background=2, scale=scale).run()
    found = {c.explainer: (c.scores["queries"].mean, c.overspent) for c in results[0].cells}
    assert found == {"even": (56, False), "over": (58, True), "side": (56, False)}
    assert results[0].cell("side").scores["train_queries"].mean == 11
    assert results[0].cell("side").scores["train_time"].mean > 0
    assert {cell.explainer for cell in results.ranking(0, 4)} == {"even", "side"}


def test_exact_is_ranked_at_budgets_that_cover_it_and_a_baseline_at_none(bench):
    def flat(game, budget, seed):
        return np.ones(game.n_players)

    flat.is_baseline = True
    results = bench(["Exact", "GEFA", "Random", flat], budgets=[18, 19], background=2).run()
    marks = [(cell.enumerable, cell.baseline) for cell in results[0].cells[:5]]
    assert marks == [(True, False), (False, False), (True, False), (False, True), (False, True)]
    assert [cell.explainer for cell in results.ranking(0, 18)] == ["GEFA"]
    assert [cell.explainer for cell in results.ranking(0, 19)] == ["Exact", "GEFA"]


def test_the_first_call_is_not_timed_and_sees_no_judged_input(bench, table):
    seen = []

    class Watcher(Explainer):
        def explain(self, task, budget, seed):
            seen.append(task.inputs)
            task.model(task.inputs)
            return torch.zeros(len(task), task.n_players)

    cell = bench([Watcher]).run()[0].cells[0]
    assert [len(rows) for rows in seen] == [1, 3, 3]
    assert torch.equal(seen[0], table.train.x[:1])
    assert cell.scores["queries"].mean == 1


def test_global_generators_are_seeded_and_put_back(bench):
    def careless(game, budget, seed):
        return np.random.rand(game.n_players) + torch.rand(game.n_players).numpy()  # noqa: NPY002

    before = torch.get_rng_state(), np.random.get_state()[1].copy()  # noqa: NPY002
    first, second = (bench([careless]).run()[0].cells[0].values for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert not np.allclose(first[0], first[1])
    assert torch.equal(before[0], torch.get_rng_state())
    np.testing.assert_array_equal(before[1], np.random.get_state()[1])  # noqa: NPY002


class Vandal(Explainer):
    def explain(self, task, budget, seed):
        for tensor in (task.inputs, task.background, *task.network.parameters()):
            tensor.data.zero_()
        return torch.zeros(len(task), task.n_players)


def test_no_explainer_changes_the_model_the_data_or_the_game_of_another(bench, table, network):
    model = nn.Sequential(nn.BatchNorm1d(7), nn.Dropout(), network).train()
    state, rows = {k: v.clone() for k, v in model.state_dict().items()}, table.test.x.clone()
    own = bench([Vandal, "Integrated Gradients", "Exact"], model=model).run()[0]
    assert own.cell("exact").scores["l1"].mean < 1e-6 < np.abs(own.truth.values).sum()
    assert model.training
    assert all(torch.equal(state[name], tensor) for name, tensor in model.state_dict().items())
    assert all(weight.grad is None for weight in model.parameters())
    assert torch.equal(rows, table.test.x)


def test_a_game_takes_arrays_and_tensors_and_refuses_other_masks(bench):
    game, masks = bench().tasks()[0].game(1), all_masks(7)
    np.testing.assert_array_equal(game(masks.numpy().astype(float)), game(masks).numpy())
    assert game(masks[:0]).shape == (0,)
    with pytest.raises(ValueError, match=r"shape \(n, 7\)"):
        game(masks[0])
    with pytest.raises(ValueError, match="only 0 and 1"):
        game(masks / 2)


def test_a_baseline_is_a_row_that_the_table_could_hold(bench, frame):
    mixed = frame.assign(a=np.arange(120) % 7 * 3, b=["x", "y", "y"] * 40)
    data = datasets.load(mixed)
    task = bench(dataset=data).tasks()[0]
    row = data.frame(task.background).iloc[0]
    assert row.b == "y"
    assert row.a == task.background[0, 0] == round(float(data.train.x[:, 0].mean()))
