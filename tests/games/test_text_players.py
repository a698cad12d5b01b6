from itertools import pairwise

import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st

from captum_gefa.games.text.players import split
from captum_gefa.games.text.tokens import FIXED, tokenize
from tests.text_models import byte_level, unigram, wordpiece

FAMILY = "👩\u200d👩\u200d👧"
TOKENIZERS = {
    "wordpiece": wordpiece(),
    "bytes": byte_level(),
    "trimmed offsets": byte_level(markers=True),
    "unigram": unigram(),
    "no offsets": transformers.ByT5Tokenizer(),
}
PIECES = ["the", "films", " ", "  ", "\n", ".", "!)", "好", "坏", FAMILY, "e\u0301", "İ", "\u200b"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("It isn't well-made... 3.5/5", ["It", "isn't", "well-made", "...", "3.5", "/", "5"]),
        ("很好。ok", ["很", "好", "。", "ok"]),
        ("ดีมาก", ["ดี", "ม", "า", "ก"]),
        (f"{FAMILY}🇩🇪👍🏽 cafe\u0301", [FAMILY, "🇩🇪", "👍🏽", "cafe\u0301"]),
        ("बहुत अच्छा", ["बहुत", "अच्छा"]),
        (" \n", []),
    ],
)
def test_words(text, words):
    assert split(text).names == words


def test_sentences():
    text = 'Dr. No cost $3.50. "Why?!" he asked\nNo idea 很好。不错'
    expected = ["Dr. No cost $3.50.", '"Why?!"', "he asked", "No idea 很好。", "不错"]
    assert split(text, "sentences").names == expected


def test_given_spans_keep_their_order():
    players = split("one two three", [(8, 13), (0, 3)])
    assert players.names == ["three", "one"]
    assert players.notes == {"text": "one two three", "spans": [[0, 3, 1], [8, 13, 0]]}


@pytest.mark.parametrize(
    ("players", "message"),
    [
        ([(0, 3), (2, 5)], "overlap"),
        ([(0, 99)], "length of the text"),
        ([(2, 2)], "start < end"),
        ([(0.0, 2)], "must be an integer"),
        ([0, 3], r"list of \(start, end\)"),
        ("word", "players must be one of"),
        ("tokens", "needs a tokenizer"),
    ],
)
def test_bad_players(players, message):
    with pytest.raises((TypeError, ValueError), match=message):
        split("one two", players)


@pytest.mark.parametrize("name", TOKENIZERS)
@given(text=TEXTS, unit=st.sampled_from(["words", "tokens", "sentences"]))
def test_any_text_is_shared_out_in_order(name, text, unit):
    tokenizer = TOKENIZERS[name]
    tokens = tokenize(tokenizer, text, unit)
    plain = tokenizer(text, return_special_tokens_mask=True)
    assert tokens.ids.tolist() == plain.input_ids
    owners = tokens.owners.tolist()
    if tokens.players.n_players:
        assert [owner == FIXED for owner in owners] == list(map(bool, plain.special_tokens_mask))
    owned = [owner for owner in owners if owner != FIXED]
    assert owned == sorted(owned)
    assert set(owned) == set(range(tokens.players.n_players))
    assert all(first[1] <= second[0] for first, second in pairwise(tokens.players.spans))


@pytest.mark.parametrize("name", ["bytes", "trimmed offsets", "no offsets"])
def test_each_word_owns_the_tokens_that_spell_it(name):
    tokenizer = TOKENIZERS[name]
    tokens = tokenize(tokenizer, f"The  films好 {FAMILY}\nwas dull")
    spelled = [tokenizer.decode(tokens.ids[tokens.owners == p]).strip() for p in range(6)]
    assert spelled == tokens.players.names == ["The", "films", "好", FAMILY, "was", "dull"]


def test_units_that_share_a_token_or_a_character_are_one_player():
    assert tokenize(byte_level(), " good!)").players.names == ["good", "!)"]
    tokens = tokenize(byte_level(), " good好", "tokens")
    assert tokens.owners.tolist() == [0, 1, 1, 1]
    with pytest.raises(ValueError, match="share a token"):
        tokenize(byte_level(), " good!)", [(5, 6), (6, 7)])


def test_special_tokens_in_the_text_stay_but_unknown_words_play():
    tokens = tokenize(wordpiece(), "good [SEP] zebra [UNK] films", "tokens")
    assert tokens.players.names == ["good", "zebra", "film", "s"]
    assert tokens.owners.tolist() == [FIXED, 0, FIXED, 1, FIXED, 2, 3, FIXED]


def test_a_pair_is_shown_joined():
    tokens = tokenize(wordpiece(), "good films", pair="bad")
    assert tokens.players.notes == {
        "text": "good films\nbad",
        "spans": [[0, 4, 0], [5, 10, 1], [11, 14, 2]],
    }
    assert tokens.owners.tolist() == [FIXED, 0, 1, 1, FIXED, 2, FIXED]
    assert tokens.extras["token_type_ids"].tolist() == [0, 0, 0, 0, 0, 1, 1]
