"""Table 1: how fast a review's class goes as each method's top tokens are deleted."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch

from captum_gefa._extras import require
from captum_gefa.games.text.tokens import tokenize
from captum_gefa.storage.fingerprints import digest
from quantus_metrics.curves import Curve, naopc
from shapley_bench.datasets import load
from shapley_bench.paper.job import Job, Record, flag
from shapley_bench.paper.table import Measure, Table
from shapley_bench.paper.text_causes import causes, saturation, saturation_note
from shapley_bench.paper.text_methods import METHODS, Method
from shapley_bench.paper.text_model import load_classifier, token_limit
from shapley_bench.paper.text_review import DELETIONS, Counted, Review

_PAPER_METHODS = (
    *("VG", "IG", "KernelSHAP", "PartitionSHAP"),
    *("GEFA literal", "GEFA literal cv", "Random"),
)
PUBLISHED = {
    "Embedding reset": (0.2129, 0.6622, 0.5446, 0.6358, 0.6275, 0.6482, 0.2113),
    "Token removal": (0.1823, 0.6677, 0.6014, 0.6592, 0.7120, 0.7366, 0.1908),
}
_DEFAULT = "GEFA default"
_NOTE = (
    "Black-box methods remove tokens, and explain the predicted class. 'Until flip' is the share "
    "of tokens removed when its probability first falls below a half. 'Adjacent' is the share of "
    "the top quarter of tokens that lie next to another of them."
)


@dataclass(frozen=True)
class Settings:
    model: str = flag("a Hugging Face model's name or folder")
    epochs: int = flag("of fine-tuning; 0 takes the model as it is", minimum=0)
    train_reviews: int = flag("the most reviews to fine-tune on", minimum=0)
    reviews: int = flag("how many test reviews to explain", grows=True)
    max_tokens: int = flag("longer reviews are passed over", minimum=2, grows=True)
    queries: int = flag("for each black-box method and review", minimum=4)
    seed: int = flag("of the fine-tuning and of every method", minimum=0)


PRESETS = {
    "small": Settings(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        epochs=0,
        train_reviews=0,
        reviews=30,
        max_tokens=32,
        queries=500,
        seed=0,
    ),
    "paper": Settings(
        "google-bert/bert-base-uncased",
        epochs=1,
        train_reviews=3_600_000,
        reviews=1000,
        max_tokens=510,
        queries=500,
        seed=0,
    ),
}


def run(settings: Settings, job: Job) -> Table:
    require("shap", "bench")
    dataset = load("amazon", folder=job.data)
    model, tokenizer = load_classifier(job, dataset.train)
    limit = token_limit(model, tokenizer) - tokenizer.num_special_tokens_to_add()
    limit = min(limit, settings.max_tokens)
    texts = _select(dataset.test.x, tokenizer, settings.reviews, limit)
    first = Review(model, tokenizer, texts[0])
    beginnings = torch.ones(first.n_players, first.n_players, dtype=torch.bool).tril()
    job.check_model(model, texts[0], first.logits(beginnings[-8:]))
    reviews = score_reviews(model, tokenizer, texts, job)
    sizes = [len(review["Random"]["scores"]) for review in reviews]
    asking = [name for name, record in reviews[0].items() if "queries" in record]
    return Table(
        f"Table 1, nAOPC: {settings.model} on the first {len(texts)} test reviews of at most "
        f"{limit} tokens ({min(sizes)} to {max(sizes)}).",
        [*(_measure(reviews, deletion) for deletion in DELETIONS), *causes(reviews)],
        queries={name: [review[name]["queries"] for review in reviews] for name in asking},
        rankings=[name for name, method in METHODS.items() if method.is_ranking],
        notes=[_NOTE, saturation_note([review[_DEFAULT] for review in reviews])],
    )


def score_reviews(
    model: Any, tokenizer: Any, texts: Sequence[str], job: Job
) -> list[dict[str, Record]]:
    """Per review and method: its scores, the queries that it asked, and its deletion curves."""
    weights, scored = digest(model.state_dict()), []
    for number, text in enumerate(job.progress(texts, "Explaining", "review")):
        review, records = Review(model, tokenizer, text, f"review {number}"), {}
        for name, method in METHODS.items():
            make = partial(_score, review, method, job.settings.queries, job.seed(digest(text)))
            records[name] = job.fetch("review", make, weights, text, name)
            if answers := records[name].pop("answers", None):
                review.remember(answers)
            if name == _DEFAULT:
                records[name]["saturation"] = saturation(answers, review.n_players)
        scored.append(records)
    return scored


def _score(review: Review, method: Method, queries: int, seed: int) -> Record:
    game = Counted(review, method.scale)
    scores = method.explain(game, queries, seed)
    curves = {name: review.curve(scores, absence, seed) for name, absence in DELETIONS.items()}
    record: Record = {"scores": scores, "curves": curves}
    if game.asked:
        asked = torch.cat(game.asked)
        record |= {"queries": len(asked), "answers": review.answers(asked)}
    return record


def _measure(reviews: Sequence[dict[str, Record]], deletion: str) -> Measure:
    def score(record: Record) -> float:
        values = record["curves"][deletion].numpy()
        return naopc(Curve(np.linspace(0, 1, len(values)), values))

    scores = {name: [score(review[name]) for review in reviews] for name in METHODS}
    return Measure(deletion, scores, dict(zip(_PAPER_METHODS, PUBLISHED[deletion], strict=True)))


def _select(texts: Sequence[str], tokenizer: Any, count: int, limit: int) -> list[str]:
    def fits(text: str) -> bool:
        ids = tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
        return len(ids) <= limit and tokenize(tokenizer, text, "tokens").players.n_players > 1

    chosen = list(islice(filter(fits, texts), count))
    if len(chosen) < count:
        raise ValueError(
            f"--reviews is {count}, but only {len(chosen)} test reviews have 2 to {limit} tokens; "
            "ask for fewer, or raise --max-tokens"
        )
    return chosen
