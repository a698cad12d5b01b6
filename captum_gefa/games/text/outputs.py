"""The parts of an answer that are explained: its tokens, its sentences, or given spans."""

from bisect import bisect_right
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import regex
from numpy.typing import NDArray

from captum_gefa.engine.options import one_of, whole_number
from captum_gefa.games.text.players import Span, cut, stripped

#: "tokens", "sentences", or (start, end) characters of the answer.
Outputs = str | list[Span]

TOTAL_NAME = "(whole answer)"
MAX_PARTS = 4096
#: What the outputs measure.
LOG_PROBABILITY, SURVIVAL, SCORE = "log-probability", "survival", "score"
#: A list's number, a rule, a fence or a tag is no sentence by itself.
_NO_SENTENCE = regex.compile(r"\d{1,3}[.)]|[^\p{L}\p{N}]+|</?\w+>")


def read_outputs(outputs: Any, answer: Any) -> Outputs:
    """The checked argument."""
    if isinstance(outputs, str):
        one_of("outputs", outputs, ("tokens", "sentences"))
        return outputs
    try:
        pairs = [(start, end) for start, end in np.asarray(outputs, object).tolist()]
    except (TypeError, ValueError):
        raise TypeError(
            "outputs must be 'tokens', 'sentences' or a list of (start, end) character positions, "
            f"not {outputs!r:.80}"
        ) from None
    if not isinstance(answer, str):
        raise ValueError("outputs has spans, which count the characters of answer; give that text")
    if not 0 < len(pairs) <= MAX_PARTS:
        raise ValueError(f"outputs must have from 1 to {MAX_PARTS:,} spans, not {len(pairs):,}")
    spans = [(whole_number("outputs", a), whole_number("outputs", b)) for a, b in pairs]
    for start, end in spans:
        if not (0 <= start < end <= len(answer) and answer[start:end].strip()):
            raise ValueError(
                f"outputs has the span ({start}, {end}); a span needs some text, and "
                f"0 <= start < end <= {len(answer)}, the length of answer"
            )
    return spans


@dataclass(frozen=True)
class AnswerParts:
    """An answer's text, and where each output after the first lies in it."""

    text: str
    spans: list[Span]
    outputs: Outputs
    #: (tokens, outputs): 1 where a token counts. None if there are no tokens, or each is an output.
    members: NDArray[np.float64] | None = None

    @classmethod
    def of_text(cls, text: str, outputs: Outputs) -> "AnswerParts":
        return cls(text, _sentences(text) if isinstance(outputs, str) else outputs, outputs)

    @classmethod
    def of_tokens(cls, pieces: list[str], given: Any, outputs: Outputs) -> "AnswerParts":
        """Sentences and spans lie in the `given` answer, if that is a text."""
        text = given if isinstance(given, str) and outputs != "tokens" else "".join(pieces)
        return cls.of_spelling(pieces, text, outputs)

    @classmethod
    def of_spelling(cls, pieces: list[str], text: str, outputs: Outputs) -> "AnswerParts":
        """The tokens' `pieces` need only resemble the text, as a tokenizer may respell it."""
        places = list(pairwise(_edges(pieces, text)))
        if outputs == "tokens":
            return cls(text, places, outputs)
        spans = cls.of_text(text, outputs).spans
        starts, ends = np.array([stripped(text, *place) for place in places]).T[..., None]
        firsts, lasts = np.array(spans).T
        if outputs == "sentences":  # white space goes with the next
            members = np.searchsorted(lasts[:-1], starts, "right") == np.arange(len(spans))
            spans = [span for span, has in zip(spans, members.any(0), strict=True) if has]
            members = members[:, members.any(0)]
        else:  # a token that only begins a character looks ahead
            members = (starts < lasts) & (np.maximum(ends, starts + 1) > firsts)
        return cls(text, spans, outputs, np.c_[np.ones(len(pieces)), members])

    @property
    def names(self) -> list[str]:
        return [TOTAL_NAME, *(self.text[start:end] for start, end in self.spans)]

    def notes(self, scale: str, is_cut: bool) -> dict[str, Any]:
        """For a `Description`."""
        return {
            "generation": True,
            "total": True,
            "adds_up": scale == LOG_PROBABILITY and isinstance(self.outputs, str),
            "cites": self.outputs != "tokens",
            "scale": scale,
            "answer_text": self.text,
            "answer_spans": [*map(list, self.spans)],
            "answer_is_cut": is_cut,
        }


def _sentences(text: str) -> list[Span]:
    """At least one. What is no sentence joins the next, or else the last."""
    spans: list[Span] = []
    start = None
    found = cut(text, "sentences", [(0, len(text))])
    for first, end in found:
        start = first if start is None else start
        if not _NO_SENTENCE.fullmatch(text, first, end):
            spans, start = [*spans, (start, end)], None
    if start is not None:
        spans[-1:] = [(spans[-1][0] if spans else start, found[-1][1])]
    return spans or [(0, len(text))]


def _edges(pieces: list[str], text: str) -> list[int]:
    """Where each piece begins in the text, and where the last ends."""
    spelt, edges = "".join(pieces), list(accumulate(map(len, pieces), initial=0))
    if spelt == text:
        return edges
    blocks = SequenceMatcher(None, spelt, text, autojunk=len(text) > 8192).get_opcodes()
    blocks = [block for block in blocks if block[1] < block[2]]

    def place(edge: int) -> int:
        if not 0 < edge < len(spelt):
            return len(text) * (edge > 0)
        _, a, b, c, d = blocks[bisect_right(blocks, edge, key=lambda block: block[1]) - 1]
        return c + (edge - a) * (d - c) // (b - a)

    return [*map(place, edges[:-1]), len(text)]
