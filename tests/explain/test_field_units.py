import pytest
import torch

from captum_gefa import explain_generation
from tests.explain.test_generation import asked
from tests.text_models import language_model

PROMPT = "{docs} but{question} is{mood}"
FIELDS = {"docs": [" the film. a plot.", "not good"], "question": " who was", "mood": " great"}


@pytest.mark.parametrize(
    ("players", "names"),
    [
        ({"docs": "sentences"}, ["the film.", "a plot.", "not good"]),
        ({"question": "words", "docs": "fields"}, ["who", "was", "the film. a plot.", "not good"]),
        ({"mood": "fields", "question": "tokens"}, ["great", "who", "was"]),
        ({"mood": "fields", "question": "fields"}, ["great", "who was"]),
    ],
)
def test_each_field_has_its_own_unit(players, names):
    model, tokenizer = language_model()
    result, texts = asked(model, tokenizer, PROMPT, fields=FIELDS, players=players, n_samples=16)
    assert result.player_names == [names]
    assert len(texts) == 2 ** len(names)
    fixed = {name: "\n\n".join(own) if name == "docs" else own for name, own in FIELDS.items()}
    assert min(texts, key=len) == PROMPT.format(**fixed | dict.fromkeys(players, ""))


def test_the_values_are_those_of_the_same_spans():
    model, tokenizer = language_model()
    fields, players = {"a": " the film", "b": " not good"}, {"b": "words", "a": "fields"}
    ours = explain_generation(model, "{a} is{b}", tokenizer, fields=fields, players=players)
    spans = [(13, 16), (17, 21), (0, 9)]
    theirs = explain_generation(model, " the film is not good", tokenizer, players=spans)
    torch.testing.assert_close(ours.values, theirs.values)


@pytest.mark.parametrize("chat", [False, True])
def test_a_whole_field_is_one_player_wherever_it_occurs(chat):
    model, tokenizer = language_model()
    prompt, fields = "{a}{b}{a}", {"a": [" the film", ""], "b": " not good"}
    prompt = [{"role": "user", "content": prompt}] if chat else prompt
    players = {"a": "fields", "b": "words"}
    result = explain_generation(
        model, prompt, tokenizer, answer=[9], fields=fields, players=players
    )
    assert result.player_names == [["the film", "", "not", "good"]]


@pytest.mark.parametrize(
    ("fields", "players", "message"),
    [
        (FIELDS, {"doc": "words"}, "players has 'doc'"),
        (FIELDS, {"docs": "lines"}, r"players\['docs'\] must be one of"),
        (FIELDS, {"docs": [(0, 3)]}, r"players\['docs'\] must be one of"),
        (FIELDS, {}, "players is an empty dict"),
        (FIELDS, 3, "players must be"),
        (None, {"docs": "words"}, "players .* needs fields"),
    ],
)
def test_unusable_players_are_refused(fields, players, message):
    model, tokenizer = language_model()
    with pytest.raises(ValueError, match=message):
        explain_generation(model, PROMPT, tokenizer, fields=fields, players=players)
