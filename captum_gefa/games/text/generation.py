"""The game of a language model: masked prompts in, an answer's log-probabilities out."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from captum_gefa.engine.queries.game import Queries, as_sums, sum_dtype, upload
from captum_gefa.engine.queries.meter import Meter
from captum_gefa.games.base import Description
from captum_gefa.games.text.answer_game import MAX_NEW_TOKENS, AnswerGame, Wanted
from captum_gefa.games.text.answers import Answer, generated_answer, given_answer
from captum_gefa.games.text.outputs import LOG_PROBABILITY, AnswerParts
from captum_gefa.games.text.token_game import TokenGame
from captum_gefa.games.text.token_models import TokenModel
from captum_gefa.games.text.tokens import FIXED, TokenizedText
from captum_gefa.models.assumptions import PREFIX, SKIPPING
from captum_gefa.models.modules import takes_hooks
from captum_gefa.models.narrowing import gathered, only_at
from captum_gefa.models.prefix import SharedPrefix
from captum_gefa.storage.fingerprints import digest

#: A token in a batch holds about as much memory as this many logits.
_LOGITS_PER_TOKEN = 8192
#: A prefix repays its check from this many tokens, and from this share of the prompt.
_SHORTEST_PREFIX, _PREFIX_SHARE = 24, 0.2
#: What stored fingerprints hold for the default `max_new_tokens`.
_DEFAULT_LIMIT = 20


class GenerationGame(AnswerGame, TokenGame):
    """Outputs are the whole answer's log-probability, then those of its parts.

    `generating` has further arguments for `generate`.
    """

    def __init__(
        self,
        model: TokenModel,
        prompt: TokenizedText,
        wanted: Wanted,
        batch_size: int | str = "auto",
        generating: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(model.masked_ids(prompt), prompt.players.n_players)
        self.model, self.prompt, self.wanted = model, prompt, wanted
        self.separate = bool(model.setting("is_encoder_decoder"))
        self.generating, self.meter = generating or {}, Meter(wanted.token_budget)
        self.n_preparing, self.n_prompt = int(wanted.answer is None), max(len(prompt.ids), 1)
        self.answer = None if self.n_preparing else given_answer(model, prompt, wanted.answer)
        self._set_limit()
        self.stochastic, self.assumptions = model.caller.stochastic, model.assumptions
        self.set_batching(batch_size)
        model.offer_padding(self.batch_size)
        head = getattr(model.model, "get_output_embeddings", lambda: None)()
        self._head = head if isinstance(head, nn.Module) and takes_hooks(model.model) else None
        if self._head is not None:
            self.assumptions.offer(SKIPPING)
        self._prefix = self._offer_prefix()

    @property
    def is_prepared(self) -> bool:
        return self.answer is not None

    def prepared(self) -> AnswerGame:
        if self.answer is None:
            everyone = torch.ones(1, self.n_players, dtype=torch.bool, device=self.device)
            ids = self.tokens.inputs(Queries.of(everyone))["input_ids"]
            wary = self.wanted.max_new_tokens is None
            self.answer = generated_answer(self.model, ids, self.limit, self.generating, wary)
            self.meter.add(min(self.n_tokens() + 1, self.n_prompt + self.limit))  # its end token
        self.is_cut = self.answer.is_cut
        return self

    def n_tokens(self) -> int:
        answer = self.answer
        return self.n_prompt + (len(answer.ids + answer.lead[1:]) if answer else self.limit)

    def tokens_in_row(self, width: int) -> int:
        assert self.answer is not None
        n_answer = len(self.answer.ids)
        narrow = self.separate or self.assumptions.holds(SKIPPING)
        vocabulary = self.model.setting("vocab_size") or len(self.model.tokenizer)
        n_logits = (n_answer if narrow else width + n_answer) * vocabulary
        return width + n_answer + n_logits // _LOGITS_PER_TOKEN

    def score(self, inputs: dict[str, Tensor], queries: Queries) -> Tensor:
        assert self.answer is not None
        ids = upload(torch.tensor(self.answer.ids), self.device).expand(len(queries), -1)
        if self.separate:
            inputs, positions = _with_decoder(inputs, self.answer)
        else:
            inputs, positions = _with_answer(inputs, ids, self.tokens.pad_id or 0)
        logits = self._logits_at(inputs, positions)
        logs = logits.log_softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))
        logs = logs.gather(2, ids[..., None].to(logs.device))[..., 0].to(sum_dtype(logs.device))
        if self._members is None:
            return torch.cat([logs.sum(1, keepdim=True), logs], 1)
        return logs.to(self.device) @ self._members

    def fingerprint(self) -> dict[str, str]:
        given = self.answer.ids if self.answer and not self.n_preparing else None
        most = None if given else self.wanted.max_new_tokens or _DEFAULT_LIMIT
        own = {"answer": digest(given), "max_new_tokens": digest(most)}
        return self.model.fingerprint(self.prompt, "prompt") | own | self.wanted.fingerprint()

    def describe(self) -> Description:
        assert self.answer is not None
        players, notes = self.prompt.players, self._parts.notes(LOG_PROBABILITY, self.is_cut)
        notes["answer"] = vars(self.answer)
        return Description(players.names, self._parts.names, notes=players.notes | notes)

    def remember(self, earlier: Description) -> None:
        """Keep an earlier run's generated answer, which another device might not repeat."""
        if self.answer is None and "answer" in earlier.notes:
            self.answer = Answer(**earlier.notes["answer"])

    @cached_property
    def _parts(self) -> AnswerParts:
        assert self.answer is not None
        pieces = self.answer.pieces(self.model.tokenizer)
        return AnswerParts.of_tokens(pieces, self.wanted.answer, self.wanted.outputs)

    @cached_property
    def _members(self) -> Tensor | None:
        members = self._parts.members
        return None if members is None else as_sums(torch.from_numpy(members), self.device)

    def _offer_prefix(self) -> SharedPrefix | None:
        """One token stays in the rows, since the answer's first is predicted there."""
        length = int((self.prompt.owners == FIXED).cumprod(0).sum()) - 1
        worth_it = length >= max(_SHORTEST_PREFIX, _PREFIX_SHARE * self.n_prompt)
        if self.separate or not (worth_it and self.model.keeps_keys):
            return None
        self.assumptions.offer(PREFIX)
        return SharedPrefix(self.model.caller, length, self._head)

    def _logits_at(self, inputs: dict[str, Any], positions: Tensor) -> Tensor:
        """(rows, answer tokens, vocabulary), computing no others if the model shows its head."""
        if self._prefix and self.assumptions.holds(PREFIX):
            self.meter.add(0 if self._prefix.is_computed else self._prefix.length)
            inputs = self._prefix.continued(**inputs)
        with only_at(self._head if self.assumptions.holds(SKIPPING) else None, positions) as narrow:
            logits = self.model.logits(**inputs)
        self.meter.add(sum(own.numel() for name, own in inputs.items() if "input_ids" in name))
        if logits.ndim != 3:
            raise ValueError(
                f"the model returned logits of shape {tuple(logits.shape)}, not (rows, tokens, "
                "vocabulary); for a classifier, use explain_text"
            )
        return logits if narrow else gathered(logits, positions)

    def _set_limit(self) -> None:
        """Refuse what does not fit the model. By default an answer gets what room there is."""
        most, asked = self.model.limit, self.wanted.max_new_tokens
        n_answer = len(self.answer.ids) if self.answer else asked or 1
        room = most and (most if self.separate else most - self.n_prompt + 1)
        if most and room is not None and (n_answer > room or self.n_prompt > most):
            answer = "max_new_tokens is" if asked else "answer has"
            raise ValueError(
                f"prompt has {len(self.prompt.ids):,} tokens and {answer} {n_answer:,}, but the "
                f"model takes {most:,} (by its configuration or tokenizer.model_max_length); "
                "nothing is cut, so shorten one of them"
            )
        fitting = max(room - 1, 1) if room else MAX_NEW_TOKENS
        self.limit = self.affordable(asked or min(fitting, MAX_NEW_TOKENS))


def _with_answer(
    inputs: dict[str, Tensor], answer: Tensor, pad_id: int
) -> tuple[dict[str, Tensor], Tensor]:
    """Write the answer after each prompt. Padding comes last, where no earlier token sees it.

    Positions count from the end, since prompt tuning puts tokens of its own first.
    """
    lengths = inputs["attention_mask"].sum(1, keepdim=True)
    n_read = answer.shape[1] - 1  # nothing is predicted from the last token
    positions = lengths - 1 + torch.arange(n_read + 1, device=answer.device)
    ids = nn.functional.pad(inputs["input_ids"], (0, n_read), value=pad_id)
    ids = ids.scatter(1, positions[:, 1:], answer[:, :-1])
    real = torch.arange(ids.shape[1], device=ids.device) < lengths + n_read
    return {"input_ids": ids, "attention_mask": real.long()}, positions - ids.shape[1]


def _with_decoder(inputs: dict[str, Tensor], answer: Answer) -> tuple[dict[str, Tensor], Tensor]:
    ids, mask = inputs["input_ids"], inputs["attention_mask"]
    read = upload(torch.tensor(answer.lead + answer.ids[:-1]), ids.device).repeat(len(ids), 1)
    positions = torch.arange(len(answer.lead) - 1, read.shape[1], device=ids.device)
    inputs = {"input_ids": ids, "attention_mask": mask, "decoder_input_ids": read}
    return inputs, positions.expand(len(ids), -1) - read.shape[1]
