"""Finding an answer's planted sources with Flan-T5-small: `explain_generation` beside ContextCite.

ContextCite's recipe (Cohen-Wang et al., 2024; MadryLab/context-cite): each query keeps each
sentence with probability one half, and a Lasso with alpha 0.01 is fitted from the standardised
masks to the answer's log odds per token. Our budget includes end points and checks.
"""

import argparse
import json
import sys
from functools import cache
from itertools import compress
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import Lasso
from sklearn.preprocessing import StandardScaler
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from benchmarks.planted_sources import question
from captum_gefa import explain_generation

MODEL = "google/flan-t5-small"
TEMPLATE = "{notes}\n\nQuestion: {question}"
TOPS = (1, 3, 5)
MEASURES = ("found", *(f"fall, top {k}" for k in TOPS))


def log_probability_of(model, tokenizer, case):
    """A function of the sentences that are kept, by a plain call of the model."""
    labels = tokenizer(case.answer, add_special_tokens=False, return_tensors="pt").input_ids

    @cache
    @torch.no_grad()
    def of(kept):
        notes = " ".join(compress(case.sentences, kept))
        inputs = tokenizer(
            TEMPLATE.format(notes=notes, question=case.question), return_tensors="pt"
        )
        logs = model(**inputs, labels=labels, use_cache=False).logits.double().log_softmax(2)
        return float(logs.gather(2, labels[..., None]).sum())

    return of, labels.shape[1]


def context_cite(log_probability, n_tokens, n_sentences, budget, seed):
    masks = np.random.default_rng(seed).random((budget, n_sentences)) < 0.5
    logs = np.array([log_probability(tuple(mask)) for mask in masks])
    odds = (logs - np.log(-np.expm1(logs))) / n_tokens
    scaler = StandardScaler().fit(masks)
    return Lasso(alpha=0.01).fit(scaler.transform(masks), odds).coef_ / scaler.scale_


def ours(model, tokenizer, case, budget, seed, checkpoint):
    return explain_generation(
        model,
        TEMPLATE,
        tokenizer,
        fields={"notes": case.documents(), "question": case.question},
        players="sentences",
        answer=case.answer,
        outputs="sentences",
        n_samples=budget,
        seed=seed,
        checkpoint=checkpoint,
    )


def judged(scores, case, log_probability):
    """The share of the planted sources among as many best, and the falls when the best go."""
    order, everyone = np.argsort(-scores, kind="stable"), np.arange(len(scores))
    found = np.isin(order[: len(case.planted)], case.planted).mean()
    whole, *rest = (log_probability(tuple(~np.isin(everyone, order[:k]))) for k in (0, *TOPS))
    return [found, *(whole - own for own in rest)]


def measured(model, tokenizer, number, budgets, folder):
    case = question(number)
    log_probability, n_tokens = log_probability_of(model, tokenizer, case)
    row = {}
    for own in budgets:
        result = ours(model, tokenizer, case, own, number, folder / f"{number}-{own}.gefa")
        assert result.player_names == [case.sentences]
        theirs = context_cite(log_probability, n_tokens, len(case.sentences), own, number)
        row[own] = {
            "ours": judged(result.values[0, 0].numpy(), case, log_probability),
            "ContextCite": judged(theirs, case, log_probability),
            "cited": [[s.certain, s.player in case.planted] for s in result.citations()[0].sources],
            "planted": len(case.planted),
        }
    return row


def report(budget, rows):
    """Prints one budget's table, and returns whether it meets the targets."""
    ours, theirs = (np.array([row[name] for row in rows]) for name in ("ours", "ContextCite"))
    gaps = ours - theirs
    errors = gaps.std(0) / max(len(rows) - 1, 1) ** 0.5
    print(f"\n{budget} queries, {len(rows)} questions\n{'':12}{'ours':>8}{'ContextCite':>13}")
    for k, name in enumerate(MEASURES):
        means = f"{ours[:, k].mean():8.3f}{theirs[:, k].mean():13.3f}"
        print(f"{name:12}{means}   difference {gaps[:, k].mean():+.3f} ± {errors[k]:.3f}")
    certain, planted = (
        np.array([own for row in rows for own in row["cited"]], bool).reshape(-1, 2).T
    )
    for name, marked in (("certain", certain), ("likely", ~certain)):
        print(f"marked {name}: {marked.sum()}, of which {planted[marked].sum()} are planted")
    print(f"planted in all: {sum(row['planted'] for row in rows)}")
    return (gaps.mean(0) >= 0).all() and planted[certain].sum() >= 0.95 * certain.sum()


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--questions", type=int, default=60)
    parser.add_argument("--queries", type=int, nargs="+", default=[32, 64])
    parser.add_argument(
        "--folder", type=Path, default=Path("output/citations"), help="a run goes on from it"
    )
    args = parser.parse_args(argv)

    args.folder.mkdir(parents=True, exist_ok=True)
    model = AutoModelForSeq2SeqLM.from_pretrained(MODEL).eval()
    tokenizer = AutoTokenizer.from_pretrained(MODEL, model_max_length=1024)  # T5 has no hard limit
    rows = []
    for number in range(args.questions):
        file = args.folder / f"{number}-{'-'.join(map(str, args.queries))}.json"
        if not file.exists():
            row = measured(model, tokenizer, number, args.queries, args.folder)
            file.write_text(json.dumps(row))
        rows.append(json.loads(file.read_text()))
    met = [report(own, [row[str(own)] for row in rows]) for own in args.queries]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
