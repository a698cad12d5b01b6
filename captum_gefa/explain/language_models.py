"""The game for each kind of language model: local, served, or a function of prompts."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from torch import nn

from captum_gefa.engine.queries.meter import Meter
from captum_gefa.games.base import Description
from captum_gefa.games.text.answer_game import AnswerGame, Wanted
from captum_gefa.games.text.answers import answer_ids
from captum_gefa.games.text.generation import GenerationGame
from captum_gefa.games.text.outputs import LOG_PROBABILITY
from captum_gefa.games.text.prompts import Prompt
from captum_gefa.games.text.regeneration import RegenerationGame
from captum_gefa.games.text.requests import Channel, FunctionChannel, ServerChannel
from captum_gefa.games.text.rewriting import IdPrompts, TextPrompts
from captum_gefa.games.text.scoring import ScoringGame
from captum_gefa.games.text.sources import for_citing, tokenize_prompt
from captum_gefa.games.text.token_models import (
    TokenModel,
    check_absence,
    check_tokenizer,
    mask_id_of,
)
from captum_gefa.models.pipelines import GENERATION, Pipeline
from captum_gefa.models.served import Served


@dataclass(frozen=True)
class Call:
    """The arguments of `explain_generation` that define its game."""

    model: Any
    tokenizer: Any
    wanted: Wanted
    prompt: Any
    fields: Any
    players: Any
    template_options: Any
    absence: str
    mask_token: str | None
    batch_size: int | str
    stochastic: bool | None
    scorer: Any

    @property
    def units(self) -> list[Any]:
        """Those that `players` names."""
        named = self.players.values() if isinstance(self.players, Mapping) else [self.players]
        return [unit for unit in named if isinstance(unit, str)]

    @property
    def has_sources(self) -> bool:
        """It cites, or its players are larger than words."""
        if self.wanted.outputs != "tokens":
            return True
        if self.players is None:
            return self.fields is not None or "documents" in (self.template_options or ())
        return not {"words", "tokens"} & {*self.units}

    def read(self, defaults: Mapping[str, Any] | None = None) -> tuple[Prompt, Any]:
        """The prompt and its players. `defaults` are a pipeline's options for the template."""
        options = self.template_options
        if defaults and isinstance(options, Mapping | None):
            options = {**defaults, **(options or {})}
        prompt = Prompt.read(self.prompt, self.fields, options)
        cites = self.wanted.outputs != "tokens"
        return for_citing(prompt, self.players) if cites else (prompt, self.players)


def runs_elsewhere(model: Any, tokenizer: Any) -> bool:
    """Without a tokenizer, what is neither a network nor a pipeline is a function of prompts."""
    if hasattr(getattr(model, "chat", None), "completions"):
        raise TypeError("model is a client; pass captum_gefa.Served(client, name_of_the_model)")
    is_local = isinstance(model, nn.Module) or not callable(model) or Pipeline.of(model)
    return isinstance(model, Served) or not (is_local or tokenizer is not None)


def local_game(call: Call) -> AnswerGame:
    model, tokenizer, wanted = call.model, call.tokenizer, call.wanted
    reading, generating = {}, {}
    if pipeline := Pipeline.of(model):
        model, tokenizer = pipeline.bare_network(GENERATION), tokenizer or pipeline.source.tokenizer
        reading, generating = pipeline.prompting, pipeline.generating
    token_model = TokenModel(model, tokenizer, call.absence, call.mask_token, call.stochastic)
    _check_local(call, model)
    usual = {name: reading[name] for name in ("tools", "documents") if reading.get(name)}
    tokens = tokenize_prompt(tokenizer, *call.read(usual), reading)
    if reading.get("truncation") and len(tokens.ids) > (reading.get("max_length") or math.inf):
        raise ValueError(
            f"prompt has {len(tokens.ids)} tokens, and the pipeline would cut it to "
            f"{reading['max_length']}; shorten it, or pass the pipeline's .model and tokenizer"
        )
    used = 1 if token_model.setting("is_encoder_decoder") else len(tokens.ids)
    rest = max((generating.pop("max_length", None) or 0) - used, 0)
    if wanted.answer is None and wanted.max_new_tokens is None:
        wanted = replace(wanted, max_new_tokens=generating.get("max_new_tokens") or rest or None)
    return GenerationGame(token_model, tokens, wanted, call.batch_size, generating)


def remote_game(call: Call, earlier: Description | None) -> AnswerGame:
    """A server is first tried at scoring, unless the run that is resumed has found out."""
    _check_remote(call)
    served, meter = call.model, Meter(call.wanted.token_budget)
    prompt, players = call.read()
    if not isinstance(served, Served):
        return _regenerating(call, FunctionChannel(served, call.stochastic, meter), prompt, players)
    channel, needed = ServerChannel(served, call.stochastic, meter), _needs_scores(call)
    is_begun = prompt.chat is not None and prompt.chat.messages[-1]["role"] == "assistant"
    may_score = served.scores is not False and call.scorer is None
    if needed and not (may_score and (call.tokenizer or not is_begun)):
        raise ValueError(
            f"{needed} needs a server that scores: leave out scorer and scores=False, and pass "
            "the tokenizer for a chat that ends with the assistant"
        )
    has_scored = earlier is None or earlier.notes.get("scale") == LOG_PROBABILITY
    if not (needed or (may_score and has_scored and (call.tokenizer or not is_begun))):
        return _regenerating(call, channel, prompt, players)
    instead = needed or _regenerating(call, channel, prompt, players)
    return ScoringGame(channel, _scored_prompts(call, prompt, players), call.wanted, instead)


def _needs_scores(call: Call) -> str | None:
    """The argument that rules out answering again."""
    reasons = {"outputs='tokens'": call.wanted.outputs == "tokens"}
    reasons["players='tokens'"] = "tokens" in call.units
    reasons["scores=True"] = isinstance(call.model, Served) and bool(call.model.scores)
    return next((name for name, holds in reasons.items() if holds), None)


def _scored_prompts(call: Call, prompt: Prompt, players: Any) -> TextPrompts | IdPrompts:
    if (tokenizer := call.tokenizer) is None:
        return TextPrompts(prompt, players, call.mask_token)
    mask_id = mask_id_of(tokenizer, call.mask_token) if call.absence == "mask" else None
    return IdPrompts(tokenizer, tokenize_prompt(tokenizer, prompt, players, {}), mask_id)


def _regenerating(call: Call, channel: Channel, prompt: Prompt, players: Any) -> AnswerGame:
    wanted, mask_token = call.wanted, call.mask_token
    if not isinstance(wanted.answer, str | None):
        ids = answer_ids(call.tokenizer, "", wanted.answer, None)
        wanted = replace(wanted, answer=call.tokenizer.decode(ids))
    if call.absence == "mask":
        mask_token = mask_token or getattr(call.tokenizer, "mask_token", None)
    prompts = TextPrompts(prompt, players, mask_token)
    return RegenerationGame(channel, prompts, wanted, call.scorer, call.batch_size)


def _check_local(call: Call, model: Any) -> None:
    if call.scorer is not None:
        raise ValueError("scorer is for a Served model or a function of prompts, with no tokenizer")
    if call.wanted.answer is not None and call.wanted.max_new_tokens is not None:
        raise ValueError("max_new_tokens is for a generated answer; leave it out with answer=")
    if call.wanted.answer is None and not hasattr(model, "generate"):
        raise ValueError(
            "model has no generate method; pass answer=, or load it with AutoModelForCausalLM "
            "or AutoModelForSeq2SeqLM. A function from prompts to answers takes no tokenizer"
        )


def _check_remote(call: Call) -> None:
    answer, tokenizer = call.wanted.answer, call.tokenizer
    check_absence(call.absence, call.mask_token)
    if tokenizer is not None:
        check_tokenizer(tokenizer)
    if call.absence == "zero":
        raise ValueError("absence='zero' needs a local model")
    if call.absence == "mask" and not (call.mask_token or getattr(tokenizer, "mask_token", None)):
        raise ValueError("absence='mask' needs mask_token, the string that replaces a player")
    if not (call.scorer is None or callable(call.scorer)):
        raise TypeError(f"scorer must be a function of two strings, not {call.scorer!r:.80}")
    if answer is not None and not (answer.strip() if isinstance(answer, str) else tokenizer):
        raise ValueError("answer must be some text, or token ids with their tokenizer")
    if isinstance(call.model, Served):
        unusable = {"batch_size": call.batch_size != "auto"}
        why = "is not for a Served model, which has its concurrency"
    else:
        unusable = {"max_new_tokens": call.wanted.max_new_tokens is not None}
        unusable["chat_template_kwargs"] = bool(call.template_options)
        unusable |= {needed: True} if (needed := _needs_scores(call)) else {}
        why = "is not for a function, which only gets prompts and returns texts"
    if name := next((name for name, is_given in unusable.items() if is_given), None):
        raise ValueError(f"{name} {why}")
