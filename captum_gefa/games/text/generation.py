"""The game of a language model: masked prompts in, an answer's log-probabilities out."""

from typing import Any

import torch
from torch import Tensor, nn

from captum_gefa.engine.queries.game import Queries, sum_dtype, upload
from captum_gefa.games.base import Description
from captum_gefa.games.text.answers import Answer, generated_answer
from captum_gefa.games.text.token_game import TokenGame
from captum_gefa.games.text.token_models import TokenModel
from captum_gefa.games.text.tokens import TokenizedText
from captum_gefa.models.assumptions import SKIPPING
from captum_gefa.models.modules import takes_hooks
from captum_gefa.models.narrowing import gathered, only_at
from captum_gefa.storage.fingerprints import digest

TOTAL_NAME = "(whole answer)"
#: A token in a batch holds about as much memory as this many logits.
_LOGITS_PER_TOKEN = 8192


class GenerationGame(TokenGame):
    """Outputs are the whole answer's log-probability, then each of its tokens'.

    `answer` is an `Answer`, or the most tokens to generate, with `generating`, at the first query.
    """

    def __init__(
        self,
        model: TokenModel,
        prompt: TokenizedText,
        answer: Answer | int,
        batch_size: int | str = "auto",
        generating: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(model.masked_ids(prompt), prompt.players.n_players)
        self.model, self.prompt, self.request = model, prompt, answer
        self.answer = answer if isinstance(answer, Answer) else None
        self.separate = bool(model.setting("is_encoder_decoder"))
        self.generating = generating or {}
        self.stochastic, self.assumptions = model.caller.stochastic, model.assumptions
        self.set_batching(batch_size)
        model.offer_padding(self.batch_size)
        self._head = getattr(model.model, "get_output_embeddings", lambda: None)()
        if isinstance(self._head, nn.Module) and takes_hooks(model.model):
            self.assumptions.offer(SKIPPING)
        self._check_length(len(answer.ids) if isinstance(answer, Answer) else answer)

    def n_tokens(self) -> int:
        answer = self.answer or self.request
        return super().n_tokens() + (answer if isinstance(answer, int) else len(answer.ids))

    def tokens_in_row(self, width: int) -> int:
        n_answer = len(self._answer().ids)
        narrow = self.separate or self.assumptions.holds(SKIPPING)
        vocabulary = self.model.setting("vocab_size") or len(self.model.tokenizer)
        n_logits = (n_answer if narrow else width + n_answer) * vocabulary
        return width + n_answer + n_logits // _LOGITS_PER_TOKEN

    def score(self, inputs: dict[str, Tensor], queries: Queries) -> Tensor:
        answer = self._answer()
        ids = upload(torch.tensor(answer.ids), self.device).expand(len(queries), -1)
        if self.separate:
            inputs, positions = _with_decoder(inputs, answer)
        else:
            inputs, positions = _with_answer(inputs, ids, self.tokens.pad_id or 0)
        logits = self._logits_at(inputs, positions)
        logs = logits.log_softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))
        logs = logs.gather(2, ids[..., None].to(logs.device))[..., 0].to(sum_dtype(logs.device))
        return torch.cat([logs.sum(1, keepdim=True), logs], 1)

    def example_name(self, example: int) -> str:
        return "prompt"

    def fingerprint(self) -> dict[str, str]:
        request = self.request
        answer, most = (request.ids, None) if isinstance(request, Answer) else (None, request)
        own = {"answer": digest(answer), "max_new_tokens": digest(most)}
        return self.model.fingerprint(self.prompt, "prompt") | own

    def describe(self) -> Description:
        players, names = self.prompt.players, None
        notes = players.notes | {"generation": True, "total": True, "adds_up": True}
        if self.answer is not None:
            names = [TOTAL_NAME, *self.answer.pieces(self.model.tokenizer)]
            notes["answer"] = {"ids": self.answer.ids, "lead": self.answer.lead}
        return Description(players.names, names, notes=notes)

    def remember(self, earlier: Description) -> None:
        """Keep an earlier run's generated answer, which another device might not repeat."""
        if self.answer is None and "answer" in earlier.notes:
            self.answer = Answer(**earlier.notes["answer"])

    def _answer(self) -> Answer:
        if self.answer is None:
            assert isinstance(self.request, int)
            everyone = torch.ones(1, self.n_players, dtype=torch.bool, device=self.device)
            prompt = self.tokens.inputs(Queries.of(everyone))["input_ids"]
            self.answer = generated_answer(self.model, prompt, self.request, self.generating)
        return self.answer

    def _logits_at(self, inputs: dict[str, Tensor], positions: Tensor) -> Tensor:
        """(rows, answer tokens, vocabulary), computing no others if the model shows its head."""
        head = self._head if self.assumptions.holds(SKIPPING) else None
        with only_at(head, positions) as narrowed:
            logits = self.model.logits(**inputs)
        if logits.ndim != 3:
            raise ValueError(
                f"the model returned logits of shape {tuple(logits.shape)}, not (rows, tokens, "
                "vocabulary); for a classifier, use explain_text"
            )
        return logits if narrowed else gathered(logits, positions)

    def _check_length(self, n_answer: int) -> None:
        limit, n_prompt = self.model.limit, len(self.prompt.ids)
        needed = max(n_prompt, n_answer) if self.separate else max(n_prompt, 1) + n_answer - 1
        if limit is not None and needed > limit:
            answer = "max_new_tokens is" if self.answer is None else "answer has"
            raise ValueError(
                f"prompt has {n_prompt:,} tokens and {answer} {n_answer:,}, but the model takes "
                f"{limit:,} (by its configuration or tokenizer.model_max_length); nothing is cut, "
                "so shorten one of them"
            )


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
