import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from captum_gefa import Result, shapley_values
from captum_gefa.engine.options import Options
from captum_gefa.engine.queries import log as limits
from captum_gefa.solve import solve
from tests.engine.games import Counted, Rows, coverage, network
from tests.reference import exact_shapley, relative_error

SHAPES = st.fixed_dictionaries(
    {
        "n_examples": st.integers(1, 3),
        "n_players": st.integers(1, 7),
        "n_references": st.sampled_from([1, 3, 20]),
        "aligned": st.booleans(),
        "ties": st.booleans(),
        "batch_size": st.sampled_from([3, 16]),
    }
)
KEPT = st.sampled_from([50, 400, 2**24])


def linear(budget, **options):
    return Options(budget, 0, "linear", **options)


def interrupted(game, options, after, resume=None):
    game.fail_after = after
    try:
        return solve(game, options, resume)
    except KeyboardInterrupt as error:
        return error.partial_result
    finally:
        game.fail_after = None


@pytest.mark.parametrize("options", [{}, {"sampling": "bernoulli"}])
def test_a_resumed_run_pays_only_for_new_queries(options, tmp_path):
    value = Counted(network(20))
    shapley_values(value, 20, 101, 5, **options).save(tmp_path / "first.gefa")
    resumed = shapley_values(value, 20, 300, resume=Result.load(tmp_path / "first.gefa"), **options)
    assert len(value) - resumed.n_resume_queries == resumed.n_queries.item()
    assert 285 <= resumed.n_queries <= 300
    assert resumed.n_resume_queries == 8


def test_a_resumed_run_is_as_good_as_one_long_run():
    model, options = network(14), {"control_variate": "linear"}
    truth, errors = exact_shapley(model, 14), []
    for seed in range(40):
        first = shapley_values(model, 14, 24, seed, **options)
        both = (shapley_values(model, 14, 90, seed, resume=own, **options) for own in (first, None))
        errors.append([relative_error(own.values[0], truth) for own in both])
    resumed, whole = torch.tensor(errors).mean(0)
    assert resumed < 1.25 * whole


def test_a_result_can_be_resumed_twice_and_up_to_exact():
    first = shapley_values(network(8), 8, 50, 0)
    for _ in range(2):
        value = Counted(network(8))
        assert shapley_values(value, 8, 1000, resume=first).exact
        assert len(value) == 256 - 48 + 8  # two of the 50 were a check, and 8 are asked again


@settings(max_examples=60)
@given(SHAPES, st.integers(2, 400), st.sampled_from([None, 0.05]), st.integers(1, 300), KEPT)
def test_interrupting_and_resuming_change_nothing(shape, budget, precision, after, kept):
    game, options = Rows(**shape), linear(budget, precision=precision)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "MAX_NUMBERS", kept)
        partial = interrupted(game, options, after)
        assert torch.equal(partial.n_queries, game.spent())
        result, whole = solve(game, options, partial), solve(Rows(**shape), options)
    assert torch.equal(game.spent(), whole.n_queries)
    assert torch.equal(result.n_queries, whole.n_queries)
    assert whole.n_queries.max() <= budget
    torch.testing.assert_close(result.values, whole.values)


@settings(max_examples=100)
@given(
    SHAPES,
    st.lists(
        st.tuples(st.integers(0, 300), st.sampled_from([None, 0.05]), st.integers(1, 900)),
        min_size=1,
        max_size=3,
    ),
    st.booleans(),
    KEPT,
)
def test_any_history_keeps_the_cap_and_completeness(shape, steps, stochastic, kept):
    game, result, cap = Rows(**shape, stochastic=stochastic), None, 2
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "MAX_NUMBERS", kept)
        for more, precision, after in steps:
            cap += more
            result = interrupted(game, linear(cap, precision=precision), after, result)
        result = solve(game, linear(cap), result)
    assert torch.equal(result.n_queries, game.spent())
    assert result.n_queries.max() <= cap
    assert not result.std_error.isnan().any()
    torch.testing.assert_close(result.values.sum(-1), result.output - result.base_value)
    torch.testing.assert_close(result.values[result.exact], game.truth()[result.exact])


@pytest.mark.parametrize(
    ("n_players", "first", "total", "kept"),
    [(4, 4, 67, 50), (20, 30, 32, 2**24), (8, 100, 400, 2**24)],
    ids=["stage closes", "no room for end points", "end points repeat"],
)
def test_an_interrupted_step_remembers_earlier_queries(n_players, first, total, kept, monkeypatch):
    monkeypatch.setattr(limits, "MAX_NUMBERS", kept)

    def finished(after):
        game = Rows(1, n_players, 1, stochastic=True, batch_size=3)
        partial = interrupted(game, linear(total), after, solve(game, linear(first)))
        return solve(game, linear(total), partial)

    result, unbroken = finished(after=1), finished(after=None)
    assert result.n_queries.item() == unbroken.n_queries.item() <= total
    torch.testing.assert_close(result.values, unbroken.values)


class LastFirst(Rows):
    """Answers out of order, as a game that sorts texts by length does."""

    def batches(self, queries):
        return torch.arange(len(queries)).flip(0).split(self.batch_size)


@pytest.mark.parametrize(("kind", "least"), [(Rows, 22), (LastFirst, 200)])
def test_a_smaller_total_must_cover_the_gaps_between_answers(kind, least):
    game = kind(1, 12, 1, batch_size=10)
    partial = interrupted(game, linear(200), after=20)
    with pytest.raises(ValueError, match=f"must allow the {least} queries"):
        solve(game, linear(least - 1), partial)
    assert game.spent().item() == 22
    assert solve(game, linear(least), partial).n_queries.item() == game.spent().item() == least


@pytest.mark.parametrize("error", [KeyboardInterrupt, ConnectionError])
def test_a_partial_result_is_an_estimate_and_can_be_saved(error, tmp_path):
    value = Counted(network(12), fail_after=200, error=error)
    with pytest.raises(error, match="partial_result") as caught:
        shapley_values(value, 12, 1000, 0, batch_size=25)
    partial = caught.value.partial_result
    assert partial.n_queries.item() == len(value) < 225
    assert relative_error(partial.values[0], exact_shapley(network(12), 12)) < 0.01
    partial.save(tmp_path / "partial.gefa")
    result = shapley_values(value, 12, 400, resume=Result.load(tmp_path / "partial.gefa"))
    assert len(value) - result.n_resume_queries == result.n_queries <= 400
    assert len(value.masks.unique(dim=0)) >= 370  # but for checks and probes


def test_an_interruption_among_several_games():
    games = [
        Rows(1, 5, 1, outputs=2),
        Rows(2, 8, 1, outputs=2, batch_size=4),
        Rows(1, 3, 1, outputs=2),
    ]
    games[1].fail_after = 20
    with pytest.raises(KeyboardInterrupt) as caught:
        solve(games, linear(300))
    partial = caught.value.partial_result
    assert partial.n_queries.tolist() == [32, 10, 10, 0]
    assert partial[3].std_error.isinf().all()
    result = solve(games, linear(300), partial)
    assert [int(game.spent().sum()) for game in games] == [32, 512, 8]
    torch.testing.assert_close(result[3].values, games[2].truth())


def test_resume_names_what_does_not_fit():
    first, value = shapley_values(network(10), 10, 100, 0), Counted(network(10))
    for arguments, words in [
        ({"n_players": 11}, "number of players"),
        ({"seed": 1}, "seed=0"),
        ({"sampling": "bernoulli"}, "sampling"),
        ({"n_samples": 50}, "n_samples is the new total"),
        ({"resume": first[[0, 0]]}, "holds no queries"),
    ]:
        with pytest.raises(ValueError, match=words):
            shapley_values(value, **{"n_players": 10, "resume": first, **arguments})
    assert not len(value)


def test_resuming_to_a_precision_already_reached_only_checks_the_model():
    first, value = shapley_values(network(14), 14, 400, 0), Counted(network(14))
    assert shapley_values(value, 14, 4000, precision=0.2, resume=first).converged
    assert len(value) == 8


class TestPastTheKeptSize:
    @pytest.fixture(autouse=True)
    def small_limit(self, monkeypatch):
        monkeypatch.setattr(limits, "MAX_NUMBERS", 4000)

    def test_sums_replace_outputs_and_the_error_still_falls(self, tmp_path):
        game = Rows(20, 13, 1, outputs=2, aligned=True)
        truth, result, errors = game.truth(), None, []
        for budget in (400, 1600, 6400):
            solve(game, linear(budget), result).save(tmp_path / f"{budget}.gefa")
            result = Result.load(tmp_path / f"{budget}.gefa")
            assert 0.97 * budget <= game.spent().max() <= budget
            assert coverage(result.values, result.std_error, truth) >= 0.9
            errors.append(relative_error(result.values, truth))
        assert errors[2] < errors[1] / 2 < errors[0] / 4
        assert (tmp_path / "6400.gefa").stat().st_size < 100_000

    def test_enumeration_stays_exact(self):
        game = Rows(2, 10, 1, outputs=30, batch_size=50)
        result = solve(game, linear(1024), interrupted(game, linear(1024), after=900))
        torch.testing.assert_close(result.values, game.truth())
        assert result.exact.all()
        assert game.spent().tolist() == [1024, 1024]

    def test_blocks_of_a_pool_give_the_same_values(self, monkeypatch):
        blocks = solve(Rows(5, 8, 60, ties=True), linear(3000))
        monkeypatch.undo()
        torch.testing.assert_close(
            blocks.values, solve(Rows(5, 8, 60, ties=True), linear(3000)).values
        )


def test_an_error_before_any_answer_has_nothing_to_resume():
    with pytest.raises(ZeroDivisionError) as caught:
        shapley_values(lambda z: 1 / 0, 5)
    assert caught.value.partial_result is None


def test_an_interruption_after_the_last_query_loses_nothing():
    game, errors = Rows(1, 6, 1), [KeyboardInterrupt()]

    def describe():
        if errors:
            raise errors.pop()
        return Rows.describe(game)

    game.describe = describe
    assert interrupted(game, linear(64), after=None).exact.all()
