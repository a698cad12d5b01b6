"""How much of each sentence of an answer another answer still says, judged by their words."""

from collections import Counter
from collections.abc import Sequence

from captum_gefa.games.text.players import TextPlayers, cut

_NEGATIONS = {"no", "not", "never", "none", "nothing", "nobody", "neither", "nor", "cannot"}
#: What is left of a sentence if only one of the two is negated, or if it has other numbers.
_CONTRADICTED = 0.25
#: A word of the prompt's fixed text, or of another sentence of the answer, survives regardless.
_GIVEN = 0.1


class Survival:
    """The weighted share of a sentence's words in the new answer's most similar sentence.

    A word counts less the more sentences of the prompt hold it, so that in any language the
    names and numbers decide, and not the articles.
    """

    def __init__(self, parts: Sequence[str], prompt: TextPlayers) -> None:
        edges = [0, *(edge for span in prompt.spans for edge in span[:2]), len(prompt.text)]
        gaps = zip(edges[::2], edges[1::2], strict=True)
        fixed = _words(" ".join(prompt.text[start:end] for start, end in gaps))
        in_prompt = Counter(word for own in _sentences(prompt.text) for word in own)
        said = [_words(part) for part in parts]
        in_answer = Counter(word for own in {*map(frozenset, said)} for word in own)

        def weight(word: str) -> float:
            given = word in fixed or in_answer[word] > 1
            return (_GIVEN if given else 1) / max(in_prompt[word], 1)

        self._parts, self._weights = parts, [{w: weight(w) for w in sorted(own)} for own in said]

    def __call__(self, answer: str) -> list[float]:
        """From 0 to 1, for each part."""
        sentences = _sentences(answer)
        return [
            1.0 if f" {part} " in f" {answer} " else _best(weights, part, sentences)
            for part, weights in zip(self._parts, self._weights, strict=True)
        ]


def _best(weights: dict[str, float], part: str, sentences: list[set[str]]) -> float:
    """A part of several sentences is sought in as many."""
    n, best = max(len(_sentences(part)), 1), 0.0
    for start in range(len(sentences) if weights else 0):
        words = set().union(*sentences[start : start + n])
        share = sum(own for word, own in weights.items() if word in words) / sum(weights.values())
        negated = bool(words & _NEGATIONS) != bool(weights.keys() & _NEGATIONS)
        changed = _numbers(weights.keys() - words) and _numbers(words - weights.keys())
        best = max(best, share * (_CONTRADICTED if negated or changed else 1))
    return best


def _numbers(words: set[str]) -> bool:
    return any(word[0].isdigit() for word in words)


def _sentences(text: str) -> list[set[str]]:
    return [_words(text[start:end]) for start, end in cut(text, "sentences", [(0, len(text))])]


def _words(text: str) -> set[str]:
    """Without case, punctuation, or an English plural's ending."""
    text = text.casefold().replace("\u2019", "'").replace("n't", " not")
    words = (text[start:end] for start, end in cut(text, "words", [(0, len(text))]))
    words = (word.removesuffix("'s") for word in words if word[0].isalnum())
    return {word.removesuffix("s") if len(word) > 3 else word for word in words}
