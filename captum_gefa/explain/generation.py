"""Explaining a language model's answer in one call."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

from torch import Tensor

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
    """Shapley values of a prompt's parts for a language model's answer.

    Parameters
    ----------
    model : callable or Served
        A decoder-only or encoder-decoder Hugging Face model, a text-generation pipeline, a
        `Served` model, or a function from a list of prompts to a list of answers, with None for a
        prompt that is refused. Where an answer can be scored, its log-probability is explained.
        Elsewhere the model answers again, and what survives of the first answer is.
    prompt : str or list of messages
        Messages, ``{"role": ..., "content": ...}``, go through the chat template, whose own tokens
        always stay. They may hold lists of parts, tool calls and their results.
    tokenizer : Hugging Face tokenizer
        Not needed with a pipeline, and not taken with a function of prompts. With one, a server
        that scores gets the token ids that a local model would.
    answer : str or token ids, optional
        By default the model's own, generated once without sampling.
    max_new_tokens : int, optional
        The most tokens in a generated answer; by default 1,024, or what fits. A cut one warns.
    outputs : {"tokens", "sentences"} or list of (start, end), optional
        The parts of the answer to explain; spans count the characters of `answer`. The default is
        "tokens" for a local model, and otherwise "sentences". With anything but "tokens" the
        Result prints citations, and the question stays fixed unless `players` names it.
    fields : dict, optional
        A text for each ``{name}`` in the prompt, or a list of documents, as strings or dicts,
        which are joined by blank lines. Only fields then hold players.
    players : str, list or dict, optional
        "words", "tokens", "sentences", or (start, end) characters of a string. With `fields`,
        the default is one player for each field or document; a list of names makes only those
        fields players, and a dict such as ``{"docs": "sentences"}`` also gives each its own unit.
        Without, it is "words", or "sentences" for citations.
    chat_template_kwargs : dict, optional
        The template's options, such as ``tools``, ``documents`` or ``enable_thinking``.
        The documents count as a field of that name.
    scorer : callable, optional
        From a part of the original answer and a whole new answer to a number, which is higher the
        more of the part survives. With one, a `Served` model always answers again.
    absence : {"remove", "mask", "zero"}
        An absent player's tokens are deleted, become `mask_token`, or get a zero embedding.
    mask_token : str, optional
        For ``absence="mask"``; by default the tokenizer's own, if it has one.
    n_samples : int, optional
        The most prompts to put to the model. The default is at most 120 for up to 100 sources.
        The words or tokens of a local prompt stop once settled, or at 512 to 1,024 queries.
    token_budget : int, optional
        The most tokens to read and write, with those of a resumed Result. It lowers `n_samples`
        to the number of whole prompts and answers that it pays for.
    batch_size : int or "auto"
        The most prompts in one call of a local model or a function.
    stochastic, **options
        As in `shapley_values`.

    Returns
    -------
    Result
        `values` and `std_error` are (1, 1 + parts of the answer, players). Output 0 is the whole
        answer. The log-probabilities of its tokens or sentences sum to it; of survival it is the
        mean. See `Result.citations`, `answer`, `n_tokens` and `refused`.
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
