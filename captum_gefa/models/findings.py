"""Pipelines whose outputs depend on the text: what they find in the whole of it is scored."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from captum_gefa.models.pipelines import ANSWERS, EMBEDDING, ENTITIES, Pipeline, Scorer, texts_of

#: An answer that is not among this many of the best scores 0.
_CANDIDATES = 50


class Findings(Scorer, ABC):
    """How much of the pipeline's finding for `whole`, a text or a pair, each other text keeps."""

    takes_pairs = False
    reference: Any = None

    def __init__(self, pipeline: Pipeline, whole: Any) -> None:
        super().__init__(pipeline)
        if isinstance(whole, tuple) != self.takes_pairs:
            need = "takes the context as" if self.takes_pairs else "takes no"
            raise ValueError(f"a {pipeline.source.task} pipeline {need} text_pair")
        self.whole = whole

    def __call__(self, rows: Any) -> Any:
        texts = texts_of(self.pipeline, rows)
        found = [self._find(text) for text in texts]
        if self.reference is None:
            asked = self.whole in texts
            self._adopt(found[texts.index(self.whole)] if asked else self._find(self.whole))
        return np.array([self._score(own) for own in found], np.float32)

    @abstractmethod
    def _find(self, text: Any) -> Any: ...

    @abstractmethod
    def _adopt(self, found: Any) -> None:
        """Set `reference` and `names` from the finding for the whole text."""

    @abstractmethod
    def _score(self, found: Any) -> Any: ...


class _Answer(Findings):
    takes_pairs = True

    def _find(self, text: Any) -> list[dict[str, Any]]:
        question, context = text
        if not context.strip():
            return []
        found = self.pipeline(question=question or " ", context=context, top_k=_CANDIDATES)
        return [found] if isinstance(found, dict) else found

    def _adopt(self, found: Any) -> None:
        if not found:
            raise ValueError("text_pair: the pipeline finds no answer in it")
        self.reference = found[0]["answer"]
        self.names = [self.reference]

    def _score(self, found: Any) -> float:
        return max((own["score"] for own in found if own["answer"] == self.reference), default=0)


class _Entities(Findings):
    """An entity scores 0 where the pipeline does not report its words under its label."""

    def _find(self, text: Any) -> dict[tuple[str, str], float]:
        scores: dict[tuple[str, str], float] = {}
        for entity in self.pipeline(text) if text.strip() else ():
            key = entity["word"], entity.get("entity_group", entity.get("entity"))
            scores[key] = max(scores.get(key, 0), entity["score"])
        return scores

    def _adopt(self, found: Any) -> None:
        if not found:
            raise ValueError(f"the pipeline finds no entity in {self.whole!r:.80}")
        self.reference, words = list(found), [word for word, _ in found]
        self.names = [w if words.count(w) == 1 else f"{w} ({label})" for w, label in found]

    def _score(self, found: Any) -> list[float]:
        return [found.get(key, 0) for key in self.reference]


class _Embedding(Findings):
    """A text's embedding is the mean of its tokens' vectors."""

    def _find(self, text: Any) -> Any:
        tokenizer = self.pipeline.source.tokenizer
        if not tokenizer(text, verbose=False)["input_ids"]:
            return None
        vectors = np.array(self.pipeline(text, return_tensors=False))
        mean = vectors.reshape(-1, vectors.shape[-1]).mean(0)
        return mean / np.linalg.norm(mean)

    def _adopt(self, found: Any) -> None:
        if found is None:
            raise ValueError("text is empty, so the pipeline gives it no embedding")
        self.reference, self.names = found, ["cosine similarity"]

    def _score(self, found: Any) -> float:
        return 0 if found is None else found @ self.reference


FINDINGS: dict[str | None, type[Findings]] = {
    ANSWERS: _Answer,
    ENTITIES: _Entities,
    EMBEDDING: _Embedding,
}
