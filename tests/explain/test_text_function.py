import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from captum_gefa import Result, explain_text
from captum_gefa.games.text.function import FunctionGame
from captum_gefa.games.text.players import split
from captum_gefa.models import Model
from tests.reference import exact_shapley

LONG = "it is very very good , but not very long at all"


class Service:
    """Scores texts, keeps its questions, and fails after `limit` of them."""

    def __init__(self, limit=float("inf")):
        self.asked, self.limit = [], limit

    def __call__(self, texts):
        if len(self.asked) + len(texts) > self.limit:
            raise ConnectionError("rate limit")
        self.asked += texts
        return [("good" in text) - 2 * ("not good" in text) + len(text) / 10 for text in texts]


def written(text, present, players="words", **settings):
    return FunctionGame(Model(len), text, None, players, **settings).question(present)


def test_equals_enumeration():
    words = ["not", "very", "good", "film"]

    def value(masks):
        texts = [" ".join(w for w, on in zip(words, mask, strict=True) if on) for mask in masks]
        return torch.tensor(Service()(texts), dtype=torch.float64)

    result = explain_text(Service(), " ".join(words))
    assert_close(result.values[0], exact_shapley(value, 4))
    assert result.player_names == [words]


@pytest.mark.parametrize(
    ("text", "present", "expected"),
    [
        ("very good, yes", [1, 0, 1, 1], "very, yes"),
        ("very good", [0, 1], "good"),
        ("this/that", [1, 0, 1], "this that"),
        ("so. (good)", [1, 1, 0, 1, 1], "so. good)"),
        ("one\n\ntwo three", [1, 0, 1], "one\n\nthree"),
        ("很不好", [1, 0, 1], "很好"),
        ("a b", [0, 0], ""),
    ],
)
def test_removal_leaves_natural_text(text, present, expected):
    assert written(text, present) == expected


def test_spans_and_a_mask():
    assert written("a  b c d", [False, True], [(3, 4), (7, 8)]) == "a c d"
    assert written("not good.", [True, False, True], mask_token="<unk>") == "not <unk>."


@given(
    st.text("ab1 .!?('-\n\t\u00a0\u0301\u200d好。👩", max_size=30),
    st.sampled_from(["words", "sentences"]),
)
def test_all_players_give_the_text_itself(text, unit):
    assert written(text, [True] * split(text, unit).n_players, unit) == text


@pytest.mark.parametrize("batch_size", [1, 5, "auto"])
def test_no_question_is_asked_twice_within_or_across_texts(batch_size):
    service = Service()
    texts = ["good good good", "good bad", ""]
    result = explain_text(service, texts, batch_size=batch_size, stochastic=False)
    assert sorted(service.asked) == ["", "bad", "good", "good bad", "good good", "good good good"]
    assert result.n_queries.tolist() == [4, 2, 0]


def test_nor_after_a_failure_a_save_and_a_resume(tmp_path):
    service, texts = Service(limit=150), [LONG, LONG + " !"]
    settings = {"n_samples": 120, "seed": 0, "batch_size": 8, "control_variate": "linear"}
    with pytest.raises(ConnectionError) as failure:
        explain_text(service, texts, **settings)
    partial = failure.value.partial_result
    assert partial.n_queries.sum() == len(service.asked)
    partial.save(tmp_path / "partial")
    service.limit = 1000
    result = explain_text(service, texts, resume=Result.load(tmp_path / "partial"), **settings)
    assert result.n_queries.sum() == len(service.asked) - result.n_resume_queries
    assert result.n_queries.sum() == len(set(service.asked)) + 2  # the check
    assert_close(result.values, explain_text(Service(), texts, **settings).values)


def test_a_random_function_is_asked_again():
    service = Service()
    result = explain_text(service, "good good", stochastic=True, n_samples=20, seed=0)
    assert result.n_queries.item() == len(service.asked) == 20
    assert not result.exact.any()


def test_pairs_and_rows_of_scores():
    def counts(pairs):
        return torch.tensor([[len(a.split()), 10 * len(b.split())] for a, b in pairs])

    expected = torch.tensor([[[1, 1, 0], [0, 0, 10]]], dtype=torch.float64)
    assert_close(explain_text(counts, "a b", text_pair="c").values, expected)
    assert_close(explain_text(counts, "a b", text_pair="c", target=1).values, expected[:, 1])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda texts: 0.5, "one row of outputs"),
        (lambda texts: [{"label": "good"} for _ in texts], "must return numbers"),
        (lambda texts: [float("nan") if "b" in text else 0 for text in texts], "NaN for text 1"),
    ],
)
def test_bad_answers(function, message):
    with pytest.raises((TypeError, ValueError), match=message):
        explain_text(function, ["a", "a b"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"absence": "zero"}, "needs a model of token ids"),
        ({"scale": "logit"}, "scale needs"),
        ({"truncation": True}, "truncation needs"),
        ({"absence": "mask"}, "needs mask_token"),
        ({"players": "tokens"}, "needs a tokenizer"),
        ({"target": "good"}, "names no labels"),
    ],
)
def test_what_a_function_cannot_do_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        explain_text(Service(limit=0), "good film", **arguments)


def test_errors_say_what_the_function_was_given():
    with pytest.raises(AttributeError, match="given a list of texts"):
        explain_text(lambda text: len(text.split()), "not good")
    with pytest.raises(ValueError, match="NaN for text, when asked ''"):
        explain_text(lambda texts: [len(text) or float("nan") for text in texts], "not good")
