"""Citations, on a function whose sources are known and on small local models."""

import copy
import html
import itertools
import re
from pathlib import Path

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from captum_gefa import Result, explain_generation, explain_text
from captum_gefa.games.text.outputs import AnswerParts
from captum_gefa.games.text.players import split
from captum_gefa.games.text.survival import Survival
from captum_gefa.models.prefix import CACHE_NAMES
from tests.explain.test_generation import LONG, token_by_token
from tests.reference import exact_shapley
from tests.text_models import LIMIT, build, language_model, recorded_calls

PROMPT = "{notes}\n\nQuestion: {question}"
FIELDS = {
    "notes": [
        "The museum is old. It shuts on Mondays. Entry is free.",
        "Buses are red. They run all night. Few are late.",
        "The ferry is slow. It leaves from pier nine. Bikes may board.",
    ],
    "question": "What should I know?",
}
FACTS = {"shuts on Mondays": "Avoid Mondays.", "pier nine": "Go to pier nine."}
ANSWER = "Avoid Mondays. Go to pier nine. Have fun!"


def reader(prompt):
    return " ".join([*(said for fact, said in FACTS.items() if fact in str(prompt)), "Have fun!"])


class Function:
    def __init__(self, write=reader):
        self.write, self.prompts = write, []

    def __call__(self, prompts):
        answers = [*map(self.write, prompts)]
        self.prompts += prompts
        return answers


def cited(result):
    return [[(s.document, s.certain) for s in own.sources] for own in result.citations()]


def test_a_function_gets_citations_by_default(tmp_path):
    result = explain_generation(model := Function(), PROMPT, fields=FIELDS)
    assert result.output_names[1:] == ["Avoid Mondays.", "Go to pier nine.", "Have fun!"]
    assert_close(result.values[0, 1:], torch.tensor([[1.0, 0, 0], [0, 0, 1], [0, 0, 0]]).double())
    assert_close(result.values[0, 0], result.values[0, 1:].mean(0))
    assert len(model.prompts) == result.n_queries.item()
    assert all(prompt.endswith(FIELDS["question"]) for prompt in model.prompts)
    result.save(tmp_path / "cited.gefa")
    loaded = Result.load(tmp_path / "cited.gefa")
    assert (repr(loaded), loaded.answer, loaded.n_tokens) == (repr(result), ANSWER, result.n_tokens)
    assert re.search(
        r"\[2\] Go to pier nine.\n +certain \+1.000 +notes\[2\]: The ferry", repr(loaded)
    )
    assert repr(loaded).endswith("[3] Have fun!\n    No source stands out.")


def test_a_sentence_knows_its_document():
    notes = [{"title": f"T{k}", "text": text} for k, text in enumerate(FIELDS["notes"])]
    result = explain_generation(
        Function(), PROMPT, fields=FIELDS | {"notes": notes}, players="sentences", seed=0
    )
    assert result.player_origins == [("notes", k, f"T{k}") for k in range(3) for _ in range(4)]
    (source,) = result.citations()[1].sources
    assert (source.text, source.title, source.certain) == ("It leaves from pier nine.", "T2", True)
    assert result.to_dataframe().loc[source.player, "document"] == 2


@pytest.mark.parametrize(
    ("prompt", "arguments", "names"),
    [
        ("{a} {question}", {"fields": {"a": "Yes. No.", "question": "Who?"}}, ["Yes.", "No."]),
        ("{a} {query}", {"fields": {"a": "One. Two.", "query": "Who"}}, ["One.", "Two."]),
        (
            "{a} {q}",
            {"fields": {"a": ["x", "y"], "q": "Who?"}, "players": "fields"},
            ["x", "y", "Who?"],
        ),
        ("{a} {q}", {"fields": {"a": ["x y"], "q": "Who?"}, "players": "words"}, ["x", "y"]),
        ("One. Why? Two. Who? Say:", {}, ["One.", "Why?", "Two.", "Say:"]),
        ("One. Who?", {"players": "sentences"}, ["One.", "Who?"]),
        ("Who?", {}, ["Who?"]),
        (
            [{"role": "system", "content": "One."}, {"role": "user", "content": "Who?"}],
            {},
            ["One."],
        ),
    ],
)
def test_the_question_stays_unless_asked_for(prompt, arguments, names):
    model, tokenizer = language_model()
    local = explain_generation(
        model, prompt, tokenizer, answer="a", outputs="sentences", **arguments
    )
    assert local.player_names == explain_generation(Function(), prompt, **arguments).player_names
    assert local.player_names == [names]


@pytest.mark.parametrize("architecture", ["llama", "t5"])
@pytest.mark.parametrize(
    ("outputs", "groups"),
    [("sentences", [(0, 3), (3, 7)]), ([(3, 8), (7, 12)], [(1, 3), (2, 4)])],
)
def test_parts_equal_enumeration_of_their_tokens(architecture, outputs, groups):
    model, tokenizer = language_model(architecture)
    answer, words = " a film. it is good?", [" who", " was", " it"]
    ids = tokenizer.encode(answer, add_special_tokens=False)

    def one(mask):
        prompt = tokenizer.encode("".join(itertools.compress(words, mask)))
        logs = token_by_token(model, prompt, ids)
        return torch.stack([logs[0], *(logs[1:][start:end].sum() for start, end in groups)])

    result = explain_generation(
        model, "".join(words), tokenizer, answer=answer, outputs=outputs, players="words"
    )
    truth = exact_shapley(lambda masks: torch.stack([*map(one, masks)]), 3)
    assert_close(result.values[0], truth, atol=1e-5, rtol=0)
    assert [answer[slice(*own.span)] for own in result.citations()] == result.output_names[1:]


@given(st.lists(st.sampled_from(["a", " b", ".", " ", "\n", "1", "好", "?", ""]), min_size=1))
def test_each_token_is_in_one_sentence(pieces):
    text = "".join(pieces) or "a"
    parts = AnswerParts.of_spelling([own.strip() for own in pieces], text, "sentences")
    assert (parts.members[:, 1:].sum(1) == 1).all()
    assert parts.members.any(0).all()


def test_a_lists_numbers_are_no_sentences():
    names = AnswerParts.of_text("Two:\n1. Eat.\n2. Sleep.\n```", "sentences").names
    assert names[1:] == ["Two:", "1. Eat.", "2. Sleep.\n```"]


def test_survival_follows_the_facts_and_not_the_wording():
    context = "The ferry leaves from pier nine. The bus leaves from the square. The cafe is open."
    prompt = split(context + " Where does the ferry leave from?", [(0, len(context))])
    score = Survival(["The ferry leaves from pier nine.", "The cafe is open."], prompt)
    assert score("Well. The cafe is open. The ferry leaves from pier nine.") == [1, 1]
    assert score("Go to Pier Nine for it")[0] > 0.8
    assert score("The ferry leaves from the square.")[0] < 0.3
    assert score("I don't know where the ferry leaves from.")[0] < 0.1
    assert score("The cafe isn't open.")[1] < 0.3
    assert score("") == [0, 0]


def test_a_changed_number_is_a_lost_fact_and_few_queries_decide_nothing():
    def price(prompts):
        return [
            f"By the notes, an adult pays {12 if '12' in own else 30} euros." for own in prompts
        ]

    fields = {"notes": ["It rains.", "Tickets cost 12 euros.", "Cats purr."]}
    (citation,) = explain_generation(price, "{notes}", fields=fields).citations()
    assert [source.document for source in citation.sources] == [1]
    few = explain_generation(price, "{notes}", fields=fields, n_samples=2)
    assert few.citations()[0].undecided
    assert "too few" in repr(few)
    with pytest.warns(UserWarning, match="no fields="):
        explain_generation(price, "{notes}. Well.", dry_run=True)


def test_a_dry_run_bounds_a_writer_that_turns_out_to_be_random():
    turns = itertools.count()

    def writer(prompts):
        return [f"The ferry {['leaves', 'departs', 'sails'][next(turns) % 3]}." for _ in prompts]

    cost = explain_generation(writer, PROMPT, fields=FIELDS, dry_run=True)
    assert int(explain_generation(writer, PROMPT, fields=FIELDS).n_queries) <= cost.queries


def test_the_users_scorer_and_spans():
    def scorer(part, answer):
        return 3 * (part in answer)

    result = explain_generation(
        Function(), PROMPT, fields=FIELDS, answer="See pier nine", outputs=[(4, 13)], scorer=scorer
    )
    assert result.values[0, 1].tolist() == pytest.approx([0, 0, 3])
    with pytest.raises(ValueError, match="scorer returned nan"):
        explain_generation(Function(), PROMPT, fields=FIELDS, scorer=lambda *_: float("nan"))


def test_a_random_writer_is_not_exact_and_reasoning_does_not_count():
    turns = itertools.count()

    def write(prompt):
        return f"<think>{ANSWER}</think>{reader(prompt) if next(turns) % 5 < 4 else 'Hm.'}"

    result = explain_generation(Function(write), PROMPT, fields=FIELDS, seed=0)
    assert (result.answer, result.exact) == (ANSWER, False)
    assert [[own[0] for own in sources] for sources in cited(result)][:2] == [[0], [2]]


def test_noise_between_steady_end_points_is_found():
    turns = itertools.count()

    def write(prompt):
        n_sentences = prompt.count(".")
        return reader(prompt) if n_sentences in (0, 9) or next(turns) % 3 else "Hm."

    result = explain_generation(Function(write), PROMPT, fields=FIELDS, players="sentences", seed=0)
    assert result._parts[0].logged.log.stochastic


def test_one_changed_answer_does_not_spoil_resuming_but_another_model_does():
    arguments = {"fields": FIELDS, "players": "sentences"}
    first = explain_generation(Function(), PROMPT, n_samples=64, **arguments)
    turns = itertools.count()
    flipping = Function(lambda prompt: reader(prompt) if next(turns) else "Hm.")
    assert explain_generation(flipping, PROMPT, resume=first, **arguments).n_queries > 100
    with pytest.raises(ValueError, match="has changed"):
        explain_generation(Function(lambda _: "Hm."), PROMPT, resume=first, **arguments)


@pytest.mark.parametrize("raises", [False, True])
def test_a_function_may_refuse(raises):
    def write(prompt):
        if "Buses" not in prompt or "museum" in prompt or "ferry" in prompt:
            return reader(prompt)
        if raises:
            raise RuntimeError("blocked by the content filter")

    with pytest.warns(UserWarning, match="no answer to 1 of"):
        result = explain_generation(Function(write), PROMPT, fields=FIELDS)
    assert (result.refused, result.exact) == ([[1]], False)


def test_users_text_stays_text():
    odd = "<script>$x$ &amp; \x1b[2J"
    fields = {odd[:8]: [{"title": odd, "text": f"{odd} pier nine"}, odd]}
    model = Function(lambda prompt: odd * ("pier" in prompt))
    result = explain_generation(model, odd + " {<script>}", fields=fields)
    page = result._repr_html_()
    assert "<script" not in page
    assert "\x1b" not in repr(result)
    assert f"{html.escape(odd)} pier nine</mark><sup>[1]</sup>" in page
    assert page.count("<mark") == 2


@pytest.mark.parametrize("n_sources", [1, 6, 7, 8, 100])
def test_the_default_for_up_to_100_sources(n_sources):
    fields = {"notes": [" a"] * n_sources}
    model, tokenizer = language_model()
    for arguments in ((pytest.fail, "{notes}"), (model, "{notes}", tokenizer)):
        if len(arguments) == 2 or n_sources < 50:
            assert explain_generation(*arguments, fields=fields, dry_run=True).queries <= 125


@pytest.mark.filterwarnings("ignore:the model had not finished")
@pytest.mark.parametrize("architecture", ["llama", "bart"])
def test_local_tokens_are_counted_and_capped(architecture):
    model, tokenizer = language_model(architecture)
    arguments = {"absence": "mask", "mask_token": "?", "max_new_tokens": 4, "seed": 0}
    read = []
    embedding = model.get_input_embeddings() if architecture == "llama" else None
    tables = [embedding] if embedding else [model.model.encoder, model.model.decoder]
    hooks = [
        getattr(own, "embed_tokens", own).register_forward_pre_hook(
            lambda _, inputs: read.append(inputs[0].numel())
        )
        for own in tables
    ]
    cost = explain_generation(model, LONG, tokenizer, token_budget=500, dry_run=True, **arguments)
    assert not read
    result = explain_generation(model, LONG, tokenizer, token_budget=500, **arguments)
    for hook in hooks:
        hook.remove()
    assert 400 < sum(read) <= result.n_tokens <= cost.tokens == 500
    assert result.n_tokens - sum(read) <= 1  # the last token that it writes is never read
    assert result.n_queries <= cost.queries


def test_an_answer_is_complete_by_default_or_says_so(recwarn):
    model, tokenizer = copy.deepcopy(language_model("llama"))
    written = model.generate(**tokenizer(" who", return_tensors="pt"), max_new_tokens=60)[0, 1:]
    last = max(k for k, i in enumerate(written) if i not in written[:k])
    assert last > 30
    model.generation_config.eos_token_id = int(written[last])
    recwarn.clear()
    assert explain_generation(model, " who", tokenizer).values.shape[1] == 1 + last
    assert not recwarn
    with pytest.warns(UserWarning, match="had not finished"):
        assert "cut short" in repr(explain_generation(model, " who", tokenizer, max_new_tokens=9))
    model.generation_config.eos_token_id = None
    with pytest.warns(UserWarning, match="had not finished"):
        full = explain_generation(model, " bad" * (LIMIT - 5), tokenizer, n_samples=2)
    assert full.values.shape[1] == 1 + 5
    model.lm_head.weight.data.zero_()
    with pytest.warns(UserWarning, match="went round in circles"):
        assert explain_generation(model, " who", tokenizer).values.shape[1] == 1 + 48


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "forgetful", "gemma4_text"])
def test_a_shared_prefix_is_computed_once_if_that_changes_nothing(architecture):
    if architecture == "gemma4_text":
        if architecture not in transformers.CONFIG_MAPPING:
            pytest.skip("this version of transformers has no Gemma 4")
        sizes = {"vocab_size_per_layer_input": len(language_model()[1]), "sliding_window": 8}
        model, tokenizer = build(transformers.AutoModelForCausalLM, architecture, **sizes)
    else:
        model, tokenizer = copy.deepcopy(language_model(architecture.replace("forgetful", "llama")))
    if architecture == "forgetful":
        model.register_forward_pre_hook(
            lambda _, args, kwargs: (
                args,
                {k: v for k, v in kwargs.items() if k not in CACHE_NAMES},
            ),
            with_kwargs=True,
        )
    words, answer = [" who", " is", " it", " not"], tokenizer.encode(" a film")

    @torch.no_grad()
    def one(mask):
        ids = tokenizer.encode(LONG * 10 + "".join(itertools.compress(words, mask))) + answer
        return model(torch.tensor([ids])).logits[0, -3:-1].log_softmax(1)[[0, 1], answer].sum()

    truth = exact_shapley(lambda masks: torch.stack([*map(one, masks)]), 4)
    calls, hook = recorded_calls(model)
    arguments = {"fields": {"a": "".join(words)}, "players": "words", "answer": answer}
    with hook:
        result = explain_generation(model, LONG * 10 + "{a}", tokenizer, **arguments)
    assert_close(result.values[0, 0], truth, atol=1e-5, rtol=0)
    n_whole = sum(len(ids) for ids in calls if ids.shape[1] > 90)
    assert n_whole > 16 if architecture == "forgetful" else n_whole == 4 + 1  # a check, and itself
    assert architecture == "forgetful" or result.n_tokens == sum(ids.numel() for ids in calls)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"outputs": "words"}, "outputs must be one of"),
        ({"outputs": [3]}, "outputs must be"),
        ({"outputs": [(0, 3)]}, "give that text"),
        ({"outputs": [(0, 3)], "answer": "a"}, r"the span \(0, 3\)"),
        ({"outputs": "tokens"}, "is not for a function"),
        ({"max_new_tokens": 3}, "is not for a function"),
        ({"token_budget": 0}, "token_budget"),
        ({"token_budget": 50}, "token_budget=50 is too small"),
        ({"absence": "mask"}, "needs mask_token"),
        ({"n_samples": 1}, "n_samples"),
    ],
)
def test_bad_input_fails_before_any_call(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        explain_generation(lambda _: pytest.fail("asked"), PROMPT, fields=FIELDS, **arguments)


@pytest.mark.parametrize("answers", ["a", [1.0], ["a", "b"], None])
def test_a_function_must_return_strings(answers):
    with pytest.raises(TypeError, match="list of as many strings"):
        explain_generation(lambda _: answers, PROMPT, fields=FIELDS)


def test_a_released_result_goes_on_with_its_answer():
    model, tokenizer = language_model("llama")
    chat = [
        {"role": "system", "content": "very good"},
        {"role": "user", "content": "{notes} but{q}"},
    ]
    fields = {"notes": [" the film", " a plot", " not good", " it is"], "q": " who"}
    old = Result.load(Path(__file__).parents[1] / "result" / "runs-v1" / "generation-whole.gefa")
    result = explain_generation(model, chat, tokenizer, fields=fields, resume=old)
    assert (result.answer, result.exact) == (old.answer, True)
    assert [own.text for own in old.citations()] == ["".join(result.output_names[1:])]


def test_the_outputs_of_a_string_function_can_be_named():
    def counts(texts):
        return [[text.count("a"), text.count("b")] for text in texts]

    assert explain_text(counts, "a bb", output_names=["A", "B"]).output_names == ["A", "B"]
    result = explain_text(counts, "a bb", output_names=["A", "B"], target="B")
    assert (result.output_names, result.values.tolist()) == (["B"], [[0, 2]])
    for names, message in ((["A"], "has 1 names"), ("AB", "a list"), (["A", "A"], "differ")):
        with pytest.raises((TypeError, ValueError), match=message):
            explain_text(counts, "a bb", output_names=names)
