"""Deletion rankings, against every order there is and against plain loops."""

import re
from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure

from captum_gefa import Result, deletion_ranking, explain_image, explain_text, shapley_values
from captum_gefa.engine.runs.ranking.answers import Answers, chain
from captum_gefa.engine.runs.ranking.guide import Guess, Guide, Link
from captum_gefa.engine.runs.ranking.search import move_changes
from tests.reference import all_masks, exact_shapley
from tests.text_models import classifier


def table_game(n_players, seed):
    table = torch.rand(2**n_players, generator=torch.Generator().manual_seed(seed)).double()
    return lambda masks: table[(torch.as_tensor(masks) * 2 ** torch.arange(n_players)).sum(1)]


def network(n_players, seed):
    """A saturating probability, above a half with all players."""
    generator = torch.Generator().manual_seed(seed)
    first, second = (torch.randn(n, 12, generator=generator).double() for n in (n_players, 1))

    def logit(masks):
        return (masks.double() @ first).relu() @ second[0]

    sign = logit(torch.ones(1, n_players)).sign()
    return lambda masks: (sign * logit(masks)).sigmoid()


def recording(value, fail_after=None):
    def call(masks):
        if fail_after is not None and len(call.rows) + len(masks) > fail_after:
            raise ConnectionError
        call.rows += map(tuple, masks.tolist())
        return value(masks)

    call.rows = []
    return call


def curve(value, order):
    left, outputs = torch.ones(1, len(order), dtype=torch.bool), []
    for player in order:
        left[0, player] = False
        outputs.append(float(value(left)))
    return outputs


def area(value, scores):
    return sum(curve(value, scores.flatten().argsort(descending=True).tolist()))


def least_area(value, n_players):
    """A plain recursion over the subsets."""
    masks = all_masks(n_players)
    outputs = dict(zip(map(tuple, masks.tolist()), value(masks).tolist(), strict=True))
    best = {}
    for mask in sorted(outputs, key=sum):
        smaller = [(*mask[:i], False, *mask[i + 1 :]) for i in range(n_players) if mask[i]]
        best[mask] = min((outputs[less] + best[less] for less in smaller), default=0)
    return best[(True,) * n_players]


@given(st.integers(1, 5), st.integers(0, 99))
def test_a_full_budget_gives_the_best_of_all_orders(n_players, seed):
    value = table_game(n_players, seed)
    result = deletion_ranking(value, n_players, 1000, seed, stochastic=False)
    best = min(sum(curve(value, order)) for order in permutations(range(n_players)))
    assert area(value, result.values) == pytest.approx(best)
    assert (result.kind, bool(result.exact), int(result.n_queries)) == (
        "deletion_ranking",
        True,
        2**n_players,
    )


def test_a_few_queries_close_most_of_the_gap_from_exact_shapley_values_to_the_best_order():
    ours = shapley = best = 0
    for seed in range(6):
        value = network(12, seed)
        ours += area(value, deletion_ranking(value, 12, 200, seed).values)
        shapley += area(value, exact_shapley(value, 12))
        best += least_area(value, 12)
    assert best <= ours + 1e-9
    assert ours - best < 0.25 * (shapley - best)


def test_one_of_three_needed_players_goes_first_despite_its_low_shapley_value():
    """The first three earn 0.15 together, a Shapley value of 0.05 each; the others add 0.06."""

    def value(masks):
        return 0.15 * masks[:, :3].all(1) + 0.06 * masks[:, 3:].sum(1)

    result = deletion_ranking(value, 10, seed=0)
    assert area(value, result.values) == pytest.approx(least_area(value, 10), abs=1e-5)
    assert area(value, result.values) < area(value, exact_shapley(value, 10)) - 0.1


@given(st.integers(2, 12), st.integers(2, 120), st.integers(0, 99))
def test_the_cap_holds_and_nothing_is_asked_twice(n_players, budget, seed):
    game = table_game(n_players, seed)
    value = recording(game)
    result = deletion_ranking(value, n_players, budget, seed, stochastic=False)
    assert len(set(value.rows)) == len(value.rows) == int(result.n_queries) <= budget
    assert len(set(result.values[0].tolist())) == n_players
    ends = game(torch.tensor([[True], [False]]).expand(2, n_players))
    assert [float(result.output), float(result.base_value)] == ends.tolist()


def test_scores_are_positive_down_to_the_lowest_point():
    weights = torch.tensor([3.0, -1, 5, -4, 0.5, 2, -2, 1])
    result = deletion_ranking(lambda masks: masks.float() @ weights, 8, 60, 0)
    assert (result.values[0] * 8).tolist() == [4, -1, 5, -3, 1, 3, -2, 2]
    assert "not a Shapley value" in repr(result)
    assert result.std_error.isnan().all()
    assert len(result.plot(ax=Figure().add_subplot()).patches) == 8


@pytest.mark.parametrize("height", [0.0, 0.5, 1.0, 7.0])
def test_a_constant_game_stops_early(height):
    result = deletion_ranking(lambda masks: torch.full((len(masks),), height), 12, 1000, 0)
    assert result.values.isfinite().all()
    assert int(result.n_queries) < 400


def test_more_answers_than_the_guide_fits(monkeypatch):
    monkeypatch.setattr("captum_gefa.engine.runs.ranking.search.MAX_FITTED", 64)
    value = network(11, 3)
    result = deletion_ranking(value, 11, 300, 0)
    assert area(value, result.values) == pytest.approx(least_area(value, 11), abs=0.02)


@given(st.integers(2, 6), st.integers(0, 99))
def test_each_move_changes_the_area_as_a_loop_says(n_players, seed):
    value, order = table_game(n_players, seed), np.random.default_rng(seed).permutation(n_players)
    masks, switches = chain(order), np.eye(n_players, dtype=bool)[order]
    switched = np.stack([value(masks ^ switch).numpy() for switch in switches], 1)
    changes = move_changes(value(masks).numpy(), switched)
    for new, old in np.ndindex(n_players, n_players):
        moved = order.tolist()
        moved.insert(new, moved.pop(old))
        assert changes[new, old] == pytest.approx(
            sum(curve(value, moved)) - sum(curve(value, order))
        )


def test_a_guess_agrees_with_the_answers_and_with_itself():
    generator = np.random.default_rng(0)
    masks = np.unique(generator.random((40, 9)) < 0.5, axis=0)
    outputs = network(9, 0)(torch.from_numpy(masks)).numpy()
    guess = Guess(Guide(masks, outputs, Link(1e-4), generator.normal(size=9)), 1, generator)
    at, switched = guess.around(masks)
    np.testing.assert_allclose(at, outputs, atol=0.02)
    for player, switch in enumerate(np.eye(9, dtype=bool)):
        np.testing.assert_allclose(switched[:, player], guess.around(masks ^ switch)[0], atol=1e-9)


def test_the_link_suits_the_outputs():
    masks = np.random.default_rng(0).random((100, 10)) < 0.5
    score = masks @ np.linspace(-5, 5, 10)
    assert Link.choose(masks, 1 / (1 + np.exp(-score))).margin < 1e-4
    assert Link.choose(masks, (0.8 + score / 20).clip(0, 1 - 1e-16)).margin >= 1e-2
    assert Link.choose(masks, score).margin is None


@given(st.integers(0, 999))
def test_the_best_known_order_uses_only_known_coalitions(seed):
    masks, value = all_masks(4).numpy(), table_game(4, seed)
    masks = masks[(np.random.default_rng(seed).random(16) < 0.6) | (masks.sum(1) % 4 == 0)]
    answers = Answers(4)
    answers.add(masks, value(masks).numpy())
    known = [o for o in permutations(range(4)) if not len(answers.unknown(chain(np.array(o))))]
    order = answers.best_order()
    expected = min(known, key=lambda order: sum(curve(value, order)), default=None)
    assert (order if order is None else tuple(order)) == expected


@pytest.mark.parametrize("fail_after", [2, 30, 65, 110])
def test_a_failed_run_goes_on_from_a_file_to_the_same_ranking(fail_after, tmp_path):
    game = table_game(12, 0)
    whole, broken, rest = recording(game), recording(game, fail_after), recording(game)
    expected = deletion_ranking(whole, 12, 200, 5)
    with pytest.raises(ConnectionError) as failure:
        deletion_ranking(broken, 12, 200, 5, batch_size=2)
    failure.value.partial_result.save(tmp_path / "part")
    result = deletion_ranking(rest, 12, 200, resume=Result.load(tmp_path / "part"))
    assert torch.equal(result.values, expected.values)
    assert sorted(broken.rows + rest.rows[result.n_resume_queries :]) == sorted(whole.rows)


@settings(max_examples=10)
@given(st.lists(st.integers(2, 270), min_size=2, max_size=3).map(sorted))
def test_a_larger_budget_goes_on_within_its_cap(budgets):
    game, result, areas = table_game(8, 1), None, []
    value = recording(game)
    for budget in budgets:
        before = len(value.rows)
        result = deletion_ranking(value, 8, budget, 0, resume=result)
        del value.rows[before : before + result.n_resume_queries]
        assert len(value.rows) - len(set(value.rows)) in (0, 2)  # the check
        assert len(value.rows) == int(result.n_queries) <= budget
        areas += [area(game, result.values)] if budget >= 32 and budgets[0] >= 32 else []
    assert areas == sorted(areas, reverse=True)


def test_rankings_and_shapley_values_do_not_resume_each_other():
    value = network(8, 0)
    with pytest.raises(ValueError, match="that of this call a deletion ranking"):
        deletion_ranking(value, 8, resume=shapley_values(value, 8, 30))
    with pytest.raises(ValueError, match="is a deletion ranking"):
        shapley_values(value, 8, resume=deletion_ranking(value, 8, 30))


def test_tokens_of_a_model_against_a_plain_loop():
    model, tokenizer = classifier()
    words = ["the", "film", "was", "not", "good"]

    def value(masks):
        texts = [" ".join(np.array(words)[mask.numpy()]) for mask in masks]
        with torch.no_grad():
            logits = model(**tokenizer(texts, padding=True, return_tensors="pt")).logits
        return logits.softmax(1)[:, 2]

    texts = [" ".join(words), "", "bad"]
    result = explain_text(model, texts, tokenizer, target="glad", ranking=True)
    assert area(value, result[0].values) == pytest.approx(least_area(value, 5))
    assert (result.kind, result.n_queries.tolist()) == ("deletion_ranking", [38, 1, 2])
    assert result[0].plot(ax=Figure().add_subplot()).texts


def test_words_of_a_service():
    def service(texts):
        return [("good" in text or "fine" in text) - 0.5 * ("dull" in text) for text in texts]

    result = explain_text(service, "a good and fine if dull film to me", ranking=True, seed=0)
    order = [result.player_names[0][i] for i in result.values[0].argsort(descending=True)]
    assert (set(order[:2]), order[-1]) == ({"good", "fine"}, "dull")


def test_patches_and_those_that_equal_the_baseline():
    levels = torch.tensor([[0.2, 0.0, 0.9, 0.4], [0.7, 0.5, 0.0, 0.1]])
    signs = torch.tensor([[1, 1, 1, -1], [-1, 1, 1, 1]])

    def model(images):
        return (images[:, 0, ::2, ::2] * signs).sum((1, 2))

    image = levels.repeat_interleave(2, 0).repeat_interleave(2, 1).expand(3, 4, 8)
    result = explain_image(
        model, image, False, patch_size=2, baseline=0, ranking=True, n_samples=40
    )
    assert (result.values[0] * 6).round().tolist() == [2, 0, 4, -1, -2, 3, 0, 1]
    assert result.plot(ax=Figure().add_subplot()).images


def unreachable(*_):
    raise AssertionError("the model was called")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: deletion_ranking(unreachable, 1025), "limit of 1,024"),
        (lambda: deletion_ranking(unreachable, 30, 70_000), "limit is 65,536"),
        (lambda: deletion_ranking(unreachable, 30, 1), "minimum is 2"),
        (lambda: deletion_ranking(lambda masks: masks.float(), 9), "one output"),
        (lambda: deletion_ranking(lambda masks: 0 / masks.sum(1), 9), "NaN for example 0"),
        (lambda: explain_text(unreachable, "a b", ranking=True, precision=0.1), "precision"),
        (lambda: explain_text(unreachable, "a b", ranking=True, stochastic=True), "stochastic"),
        (lambda: explain_text(unreachable, "a b", ranking=True, sampling="bernoulli"), "sampling"),
        (lambda: explain_text(unreachable, "a b", ranking="yes"), "True or False"),
        (lambda: explain_text(classifier()[0], "a", classifier()[1], ranking=True), "a target"),
        (
            lambda: explain_image(unreachable, torch.rand(3, 8, 8), players="pixels", ranking=True),
            "pat",
        ),
        (
            lambda: explain_image(unreachable, torch.rand(3, 8, 8), target=[0, 1], ranking=True),
            "one",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


@pytest.mark.gpu
def test_a_gpu_agrees_with_the_cpu_and_resumes_there():
    game = table_game(9, 0)

    def ranked(device, budget, resume=None):
        def value(masks):
            assert masks.device.type == device
            return game(masks.cpu()).to(device)

        return deletion_ranking(value, 9, budget, 0, device=device, resume=resume)

    result, expected = (ranked("cuda", 60), ranked("cpu", 60))
    assert result.values.device.type == "cuda"
    assert torch.equal(result.values.cpu(), expected.values)
    assert torch.equal(ranked("cpu", 90, result).values, ranked("cuda", 90, expected).values.cpu())


def test_a_ranking_is_shown_from_the_first_player_to_go():
    weights = torch.zeros(40)
    weights[7], weights[20], weights[30:] = 1, 0.5, -0.001
    result = deletion_ranking(lambda masks: masks.float() @ weights, 40, 160, seed=0)
    order = list(map(str, result.values[0].argsort(descending=True).tolist()))
    assert order[:2] == ["7", "20"]
    lines = [line.split() for line in repr(result).splitlines()[4:17]]
    assert [line[0] for line in lines[:12]] == order[:12]
    assert lines[12] == ["(28", "more)"]
    ax = result.plot(ax=Figure().add_subplot())
    assert [label.get_text() for label in ax.get_yticklabels()] == order[:15]
    assert "sum" not in ax.get_xlabel()


def test_only_the_words_that_lower_the_curve_are_coloured():
    def service(texts):
        return [0.1 + 0.8 * ("fine" in text) for text in texts]

    text = "the food was fine and we went home"
    ranked = explain_text(service, text, ranking=True, seed=0)._repr_html_()
    exact = explain_text(service, text, n_samples=256)._repr_html_()
    opacities = [re.findall(r"background:#\w{6}(\w\w)", page) for page in (ranked, exact)]
    assert len(set(opacities[1])) == 2
    assert opacities[0] == opacities[1]


@pytest.mark.parametrize("scale", [1e-30, 1e-15, 1e-3, 1e30])
def test_the_order_of_an_additive_game_is_found_at_any_scale(scale):
    weights = torch.rand(12, generator=torch.Generator().manual_seed(0)).double() * scale
    result = deletion_ranking(lambda masks: masks.double() @ weights, 12, seed=0)
    assert torch.equal(result.values[0].argsort(), weights.argsort())
