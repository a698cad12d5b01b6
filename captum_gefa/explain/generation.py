"""Explaining a language model's answer in one call."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

from torch import Tensor

from captum_gefa._help import documented
from captum_gefa._parameters import ESTIMATOR, ONE_CALL
from captum_gefa._warn import warn
from captum_gefa.engine.options import Options, whole_number
from captum_gefa.explain.budget import for_sources, waitable
from captum_gefa.explain.language_models import Call, local_game, remote_game, runs_elsewhere
from captum_gefa.explain.token_budget import cost_within, within
from captum_gefa.games.text.answer_game import AnswerGame, Wanted
from captum_gefa.games.text.outputs import read_outputs
from captum_gefa.games.text.players import Players, Span, check_text
from captum_gefa.games.text.prompts import Fields, Messages
from captum_gefa.games.text.regeneration import RegenerationGame
from captum_gefa.keywords import SeededOptions, read_options, spelt_out
from captum_gefa.models.served import Served
from captum_gefa.result import Result
from captum_gefa.result.cost import Cost
from captum_gefa.result.resuming import earlier_description
from captum_gefa.solve import solve


@documented(ONE_CALL, ESTIMATOR)
@spelt_out
def explain_generation(
    model: Callable[..., Any] | Served,
    prompt: str | Messages,
    tokenizer: Any = None,
    *,
    answer: str | Sequence[int] | Tensor | None = None,
    max_new_tokens: int | None = None,
    outputs: str | Sequence[Span] | None = None,
    fields: Fields | None = None,
    players: Players | Sequence[str] | Mapping[str, str] | None = None,
    chat_template_kwargs: Mapping[str, Any] | None = None,
    scorer: Callable[[str, str], float] | None = None,
    absence: str = "remove",
    mask_token: str | None = None,
    n_samples: int | None = None,
    token_budget: int | None = None,
    batch_size: int | str = "auto",
    stochastic: bool | None = None,
    **options: Unpack[SeededOptions],
) -> Result:
    """Estimate which parts of a prompt made a language model give its answer.

    Where the model can score a given answer, its log-probability is explained. Elsewhere it answers
    each masked prompt again, and how much of the first answer survives is explained.

    Parameters
    ----------
    model : callable or Served
        A decoder-only or encoder-decoder Hugging Face model, a text-generation pipeline, a `Served`
        model, or a function from a list of prompts to a list of answers, with None for a prompt
        that it refuses. On a CPU, load a model with `dtype="float32"`.
    prompt : str or list of messages
        One prompt. Messages, `{"role": ..., "content": ...}`, go through the chat template, whose
        own tokens always stay. They may hold lists of parts, tool calls and their results. A last
        message from the assistant is continued. A prompt past the model's limit is an error.
    tokenizer : Hugging Face tokenizer, optional
        Needed with a local model. A pipeline brings its own, and a function of prompts takes none.
        With one, a server that scores gets the token ids that a local model would.
    answer : str or token ids, optional
        The answer to explain; mind the space before a word that continues a prompt. By default the
        model's own, generated once without sampling.
    max_new_tokens : int, optional
        The most tokens in a generated answer; by default 1,024, or what fits. A cut one warns. It
        is not for a function, nor for a local model that is given `answer`.
    outputs : {"tokens", "sentences"} or list of (start, end), optional
        The parts of the answer to explain; up to 4,096 spans count the characters of `answer`. The
        default is "tokens" for a local model, and otherwise "sentences". With anything but "tokens"
        the Result prints citations.
    fields : dict, optional
        For each `{name}` in the prompt, a text or a list of documents, which are joined by blank
        lines. Only fields then hold players. A document is a string or a dict, whose `text` stands
        alone, whose other entries become lines of `key: value`, and whose `title` labels its
        citations. Those lines hold players too. By default the prompt is no template.
    players : str, list or dict, optional
        What gets a value: "words", "tokens", "sentences", or (start, end) characters of a string.
        With `fields`, also "fields" for each field or document, a list of the names of those that
        take part, or a dict such as `{"notes": "sentences", "name": "fields"}`. The rest stays.
        With `outputs="tokens"` the default is "fields", or "words" without any. For citations the
        question stays fixed: the default is the documents, or else the sentences of all fields but
        `question` or `query`, or else of tools' results, or else all sentences but the user's last
        one with a question mark.
    chat_template_kwargs : dict, optional
        The chat template's options, such as `tools`, `documents` or `enable_thinking`. The
        documents count as a field of that name. None by default.
    scorer : callable, optional
        For a function or a `Served` model, which then always answers again:
        `scorer(part, new_answer)` gives a number that is higher the more of that part of the first
        answer survives. The default, from 0 to 1, is the weighted share of the part's words in the
        most similar new sentence. It knows no synonyms.
    n_samples : int, optional
        The most masked prompts to put to the model. The default is 20 per player up to 120, and
        from 100 players on 1.2 per player up to 1,024. The words or tokens of a local prompt, with
        `outputs="tokens"`, instead stop once the squared standard errors sum to 5% of the squared
        values, or at 20 per player up to 512 (4 per player up to 1,024, if that is more). `top_k`
        has 4 times these caps, and `precision` 500 per player.
    token_budget : int, optional
        The most tokens to read and write, with those of a resumed Result. It lowers `n_samples` to
        the number of whole prompts and answers that it pays for. By default there is no cap.
    batch_size : int or "auto", default "auto"
        The most prompts in one call. "auto" goes by a local model's tokens and logits, and sends a
        function up to 16. A `Served` model has its `concurrency` instead.

    Returns
    -------
    Result
        `values` and `std_error` are (1, 1 + parts of the answer, players). Output 0 is the whole
        answer: the sum of its tokens' or sentences' log-probabilities, or the mean of their
        survival. `answer` holds the text, `citations()` each part's sources, `n_tokens` what was
        spent, and `refused` the prompts that got no answer and count as having lost it.

    Examples
    --------
    >>> from captum_gefa import explain_generation
    >>> def model(prompts):
    ...     return ["Pier nine." if "pier nine" in own else "No idea." for own in prompts]
    >>> notes = {"notes": ["It is raining.", "The ferry leaves from pier nine."]}
    >>> explain_generation(model, "{notes} Where?", fields=notes).citations()[0].sources[0].text
    'The ferry leaves from pier nine.'
    """
    settings, resume = read_options(n_samples, **options)
    remote = runs_elsewhere(model, tokenizer)
    usual = "sentences" if remote else "tokens"
    wanted = _wanted(answer, max_new_tokens, usual if outputs is None else outputs, token_budget)
    given = prompt, fields, players, chat_template_kwargs, absence, mask_token, batch_size
    call = Call(model, tokenizer, wanted, *given, stochastic, scorer)
    if fields is None and (slip := re.search(r"(?<![{$\\\w])\{[a-z_]{2,}\}", str(prompt))):
        warn(f"prompt holds {slip[0]} and there are no fields=, so that text is explained as it is")
    if remote:
        game = remote_game(call, earlier_description(resume, settings.checkpoint))
    else:
        game = local_game(call)
    budget = for_sources if remote or call.has_sources else waitable
    return _played(game, budget(settings), resume)


def _wanted(answer: Any, max_new_tokens: Any, outputs: Any, token_budget: Any) -> Wanted:
    if isinstance(answer, str):
        check_text("answer", answer)
    if max_new_tokens is not None:
        max_new_tokens = whole_number("max_new_tokens", max_new_tokens, minimum=1)
    if token_budget is not None:
        token_budget = whole_number("token_budget", token_budget, minimum=1)
    answer = answer.tolist() if hasattr(answer, "tolist") else answer
    return Wanted(answer, max_new_tokens, read_outputs(outputs, answer), token_budget)


def _played(game: AnswerGame, settings: Options, resume: Result | None) -> Result | Any:
    """A dry run comes first, to refuse bad arguments before the answer is paid for."""
    fresh = resume is None and settings.checkpoint is None
    if (
        settings.dry_run
        and fresh
        and isinstance(game, RegenerationGame)
        and game.stochastic is None
    ):
        game.stochastic = True  # as most writers turn out to be, which costs more
    cost = cost_within(game, settings, lambda own: _dry_run(game, own, resume))
    if settings.dry_run:
        return cost
    try:
        game = game.prepared()
    except BaseException as error:
        vars(error)["partial_result"] = None
        raise
    if game.is_cut:
        warn(
            "the model had not finished its answer, which is explained as far as it goes: it hit "
            "its limit of tokens, or went round in circles. Set max_new_tokens, or pass answer="
        )
    result = solve(game, within(game, settings), resume)
    if not (refused := result.refused):
        return result
    warn(
        f"the model gave no answer to {len(refused):,} of the prompts, which count as having lost "
        "it; result.refused lists the players in each"
    )
    return replace(result, exact=result.exact & False)


def _dry_run(game: AnswerGame, settings: Options, resume: Result | None) -> Cost:
    declared = game.stochastic  # a resumed log may show it to be random
    cost: Any = solve(game, replace(settings, dry_run=True), resume)
    game.stochastic = declared
    return cost
