"""The answer whose log-probability is explained: given as text or ids, or generated."""

from dataclasses import dataclass
from typing import Any

import torch

from captum_gefa.engine.options import whole_number
from captum_gefa.games.text.players import check_text
from captum_gefa.games.text.token_models import TokenModel
from captum_gefa.games.text.tokens import TokenizedText


@dataclass(frozen=True)
class Answer:
    """Token ids to score, and those that a separate decoder reads before them."""

    ids: list[int]
    lead: list[int]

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
    if isinstance(answer, str):
        check_text("answer", answer)
        ids = _encoded(model.tokenizer, None if separate else prompt.players.text, answer)
    else:
        ids = _checked_ids(model, answer)
    if not ids:
        raise ValueError("answer has no tokens; leave it out to explain the model's own")
    return Answer(ids, _decoder_lead(model) if separate else [])


def generated_answer(
    model: TokenModel, input_ids: torch.Tensor, max_new_tokens: int, options: dict[str, Any]
) -> Answer:
    """What the model writes without sampling. The end token counts only if it is all there is."""
    generator: Any = model.model
    settings = generator.generation_config
    end = options.get("eos_token_id", settings.eos_token_id)
    ends = end if isinstance(end, list) else [end]
    pad_id = model.pad_id if settings.pad_token_id is None else settings.pad_token_id
    fixed: dict[str, Any] = {"do_sample": False, "temperature": None, "top_p": None, "top_k": None}
    fixed |= {"max_new_tokens": max_new_tokens, "return_dict_in_generate": False}
    written = model.caller.run(
        generator.generate,
        input_ids=input_ids,
        attention_mask=torch.ones_like(input_ids),
        **{"pad_token_id": pad_id} | options | fixed,
    )[0].tolist()
    if model.setting("is_encoder_decoder"):
        start = 1 + _count_special(model.tokenizer, written[1:-1])
        ids, lead = written[start:], written[:start]
    else:
        ids, lead = written[input_ids.shape[1] :], []
    return Answer(ids[:-1] if len(ids) > 1 and ids[-1] in ends else ids, lead)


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


def _checked_ids(model: TokenModel, answer: Any) -> list[int]:
    ids = answer.tolist() if hasattr(answer, "tolist") else answer
    if isinstance(ids, list) and len(ids) == 1 and isinstance(ids[0], list):
        ids = ids[0]  # a batch of one, as generate() returns it
    if not isinstance(ids, list | tuple):
        raise TypeError(f"answer must be a string or a list of token ids, not {answer!r:.80}")
    ids = [whole_number("a token id in answer", i, minimum=0) for i in ids]
    size = model.setting("vocab_size") or len(model.tokenizer)
    if ids and max(ids) >= size:
        raise ValueError(f"answer has the token id {max(ids)}, in a vocabulary of {size}")
    return ids
