"""Explaining a language model's answer in one call."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack

from torch import Tensor

from captum_gefa.engine.options import whole_number
from captum_gefa.explain.budget import waitable
from captum_gefa.games.text.answers import Answer, given_answer
from captum_gefa.games.text.generation import GenerationGame
from captum_gefa.games.text.players import Players
from captum_gefa.games.text.prompts import Fields, Messages, tokenize_prompt
from captum_gefa.games.text.token_models import TokenModel
from captum_gefa.games.text.tokens import TokenizedText
from captum_gefa.keywords import SeededOptions, read_options, spelt_out
from captum_gefa.models.pipelines import GENERATION, Pipeline
from captum_gefa.result import Result
from captum_gefa.solve import solve

MAX_NEW_TOKENS = 20


@spelt_out
def explain_generation(
    model: Callable[..., Any],
    prompt: str | Messages,
    tokenizer: Any = None,
    *,
    answer: str | Sequence[int] | Tensor | None = None,
    max_new_tokens: int | None = None,
    fields: Fields | None = None,
    players: Players | Sequence[str] | Mapping[str, str] | None = None,
    absence: str = "remove",
    mask_token: str | None = None,
    n_samples: int | None = None,
    batch_size: int | str = "auto",
    stochastic: bool | None = None,
    **options: Unpack[SeededOptions],
) -> Result:
    """Shapley values of a prompt's parts for the log-probability of an answer.

    Parameters
    ----------
    model : callable
        A decoder-only or encoder-decoder Hugging Face model, or a text-generation pipeline.
    prompt : str or list of messages
        Messages, ``{"role": ..., "content": ...}``, go through the tokenizer's chat template,
        whose own tokens always stay.
    tokenizer : Hugging Face tokenizer
        Not needed with a pipeline.
    answer : str or token ids, optional
        By default the model's own, generated once without sampling.
    max_new_tokens : int, optional
        The most tokens in a generated answer; 20 by default.
    fields : dict, optional
        A text for each ``{name}`` in the prompt, or a list of documents, which are joined by blank
        lines. Only fields then hold players.
    players : str, list or dict, optional
        "words" (the default), "tokens", "sentences", or (start, end) characters of a string. With
        `fields`, the default is "fields", one player for each field or document; a list of names
        makes only those fields players, and a dict such as ``{"docs": "sentences"}`` also gives
        each its own unit.
    absence : {"remove", "mask", "zero"}
        An absent player's tokens are deleted, become `mask_token`, or get a zero embedding.
    mask_token : str, optional
        For ``absence="mask"``; by default the tokenizer's own, if it has one.
    n_samples : int, optional
        The most prompts to score. By default it stops once the values have settled, or at 512 to
        1,024 queries.
    batch_size : int or "auto"
        The most prompts in one call of the model.
    stochastic, **options
        As in `shapley_values`.

    Returns
    -------
    Result
        `values` and `std_error` are (1, 1 + answer tokens, players). Output 0 is the whole
        answer, and the other outputs, its tokens, sum to it. ``output_names[1:]`` spell the answer.
    """
    settings, resume = read_options(n_samples, **options)
    reading, generating = {}, {}
    if pipeline := Pipeline.of(model):
        model, tokenizer = pipeline.bare_network(GENERATION), tokenizer or pipeline.source.tokenizer
        reading, generating = pipeline.prompting, pipeline.generating
    token_model = TokenModel(model, tokenizer, absence, mask_token, stochastic)
    tokens = tokenize_prompt(tokenizer, prompt, fields, players, reading)
    if reading.get("truncation") and len(tokens.ids) > (reading.get("max_length") or math.inf):
        raise ValueError(
            f"prompt has {len(tokens.ids)} tokens, and the pipeline would cut it to "
            f"{reading['max_length']}; shorten it, or pass the pipeline's .model and tokenizer"
        )
    whole = generating.pop("max_length", None)
    if answer is None and max_new_tokens is None:
        max_new_tokens = generating.get("max_new_tokens") or _rest_of(whole, token_model, tokens)
    request = _request(token_model, tokens, answer, max_new_tokens)
    game = GenerationGame(token_model, tokens, request, batch_size, generating)
    return solve(game, waitable(settings), resume)


def _rest_of(max_length: int | None, model: TokenModel, prompt: TokenizedText) -> int | None:
    """The new tokens that a pipeline's `max_length` leaves."""
    used = 1 if model.setting("is_encoder_decoder") else len(prompt.ids)
    return max_length - used if max_length and max_length > used else None


def _request(
    model: TokenModel, prompt: TokenizedText, answer: Any, max_new_tokens: int | None
) -> Answer | int:
    if answer is not None and max_new_tokens is not None:
        raise ValueError("max_new_tokens is for a generated answer; leave it out with answer=")
    if answer is not None:
        return given_answer(model, prompt, answer)
    if not hasattr(model.model, "generate"):
        raise ValueError(
            "model has no generate method; pass answer=, or load it with AutoModelForCausalLM "
            "or AutoModelForSeq2SeqLM"
        )
    most = MAX_NEW_TOKENS if max_new_tokens is None else max_new_tokens
    return whole_number("max_new_tokens", most, minimum=1)
