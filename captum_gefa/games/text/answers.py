"""The answer whose log-probability is explained: given as text or ids, or generated."""

from dataclasses import dataclass
from typing import Any

import torch

from captum_gefa.engine.options import whole_number
from captum_gefa.games.text.token_models import TokenModel
from captum_gefa.games.text.tokens import TokenizedText

_FEWEST_CIRCLING = 48


@dataclass(frozen=True)
class Answer:
    """Token ids to score, and those that a separate decoder reads before them."""

    ids: list[int]
    lead: list[int]
    #: The model had not finished.
    is_cut: bool = False

    def pieces(self, tokenizer: Any) -> list[str]:
        """What each token adds to the text: nothing, if it only begins a character."""
        pieces, shown = [], ""
        for end in range(1, len(self.ids) + 1):
            text = tokenizer.decode(self.ids[:end], clean_up_tokenization_spaces=False)
            text = text if end == len(self.ids) else text.rstrip("\ufffd")
            pieces.append(text[len(shown) :])
            shown = max(shown, text, key=len)
        return pieces


def given_answer(model: TokenModel, prompt: TokenizedText, answer: Any) -> Answer:
    """A text, or token ids, that should follow the prompt."""
    separate = bool(model.setting("is_encoder_decoder"))
    before = None if separate else prompt.players.text
    ids = answer_ids(model.tokenizer, before, answer, model.setting("vocab_size"))
    return Answer(ids, _decoder_lead(model) if separate else [])


def answer_ids(tokenizer: Any, prompt: str | None, answer: Any, size: int | None) -> list[int]:
    """Without a `prompt`, those of a separate decoder. `size` is the model's vocabulary."""
    if isinstance(answer, str):
        ids = _encoded(tokenizer, prompt, answer)
    else:
        ids = _checked_ids(answer, size or len(tokenizer))
    if not ids:
        raise ValueError("answer has no tokens; leave it out to explain the model's own")
    return ids


def generated_answer(
    model: TokenModel, input_ids: torch.Tensor, limit: int, options: dict[str, Any], wary: bool
) -> Answer:
    """What the model writes without sampling. The end token counts only if it is all there is.

    If `wary`, an answer that goes round in circles is cut there.
    """
    generator: Any = model.model
    settings, separate = generator.generation_config, model.setting("is_encoder_decoder")
    end = options.get("eos_token_id", settings.eos_token_id)
    ends = end if isinstance(end, list) else [end]
    pad_id = model.pad_id if settings.pad_token_id is None else settings.pad_token_id
    fixed: dict[str, Any] = {"do_sample": False, "temperature": None, "top_p": None, "top_k": None}
    fixed |= {"max_new_tokens": limit, "return_dict_in_generate": False}
    start = 1 if separate else input_ids.shape[1]
    if wary:
        fixed["stopping_criteria"] = [*options.get("stopping_criteria", ()), _Circling(start)]
    written = model.caller.run(
        generator.generate,
        input_ids=input_ids,
        attention_mask=torch.ones_like(input_ids),
        **{"pad_token_id": pad_id} | options | fixed,
    )[0].tolist()
    new, forced = written[start:], settings.forced_eos_token_id is not None
    at_limit = len(new) >= limit and (forced or new[-1] not in ends)
    start += _count_special(model.tokenizer, written[1:-1]) if separate else 0
    ids, lead = written[start:], written[:start] if separate else []
    ids = ids[:-1] if len(ids) > 1 and ids[-1] in ends else ids
    return Answer(ids, lead, at_limit or (wary and _circles(new)))


@dataclass(frozen=True)
class _Circling:
    """A stopping criterion. Without sampling, a model that repeats itself seldom ends."""

    start: int

    def __call__(self, input_ids: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        rows = input_ids[:, self.start :].tolist()
        return torch.tensor([*map(_circles, rows)], device=input_ids.device)


def _circles(ids: list[int]) -> bool:
    """Whether the ids end in three rounds of the same, and so many tokens, at least."""
    for period in range(1, len(ids) // 3 + 1):
        n = max(3 * period, _FEWEST_CIRCLING)
        if n <= len(ids) and ids[-1] == ids[-1 - period] and ids[-n:-period] == ids[period - n :]:
            return True
    return False


def _encoded(tokenizer: Any, prompt: str | None, answer: str) -> list[int]:
    """The ids of a target, or of what follows a prompt: alone, some tokenizers add a space."""
    if prompt is None:
        return tokenizer(text_target=answer, add_special_tokens=False, verbose=False).input_ids
    before, both, alone = tokenizer(
        [prompt, prompt + answer, answer], add_special_tokens=False, verbose=False
    ).input_ids
    return both[len(before) :] if both[: len(before)] == before else alone


def _decoder_lead(model: TokenModel) -> list[int]:
    """The decoder's start token, then what the tokenizer puts before a target, such as <s>."""
    settings = getattr(model.model, "generation_config", None)
    names = ("decoder_start_token_id", "bos_token_id")  # as `generate` looks for it
    starts = (own for name in names for own in (getattr(settings, name, None), model.setting(name)))
    if (start := next((own for own in starts if own is not None), None)) is None:
        raise ValueError("model is an encoder-decoder, but has no decoder_start_token_id")
    sample = model.tokenizer(text_target="a", return_special_tokens_mask=True)
    return [start, *sample.input_ids[: sample.special_tokens_mask.index(0)]]


def _count_special(tokenizer: Any, ids: list[int]) -> int:
    special = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}
    return next((count for count, i in enumerate(ids) if i not in special), len(ids))


def _checked_ids(answer: Any, size: int) -> list[int]:
    ids = answer.tolist() if hasattr(answer, "tolist") else answer
    if isinstance(ids, list) and len(ids) == 1 and isinstance(ids[0], list):
        ids = ids[0]  # a batch of one, as generate() returns it
    if not isinstance(ids, list | tuple):
        raise TypeError(f"answer must be a string or a list of token ids, not {answer!r:.80}")
    ids = [whole_number("a token id in answer", i, minimum=0) for i in ids]
    if ids and max(ids) >= size:
        raise ValueError(f"answer has the token id {max(ids)}, in a vocabulary of {size}")
    return ids
