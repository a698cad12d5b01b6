"""Wall time to equal error on DistilBERT and Amazon reviews: `explain_text` beside Captum.

The game is the paper's: tokens are removed, and the output is the probability of the predicted
class. The reviews are the first in the file with `--tokens` tokens. An error is the squared
distance to a reference over the reference's squared norm: the mean over seeds, then the geometric
mean over reviews. The errors to reach are ShapleyValueSampling's with 8 and 32 permutations.
KernelShap's budget and ours are interpolated, on log scales, between the two nearest tried.

Errors come from outputs that are kept under output/, so that each is computed once. Times come
from fresh runs on the model. Exits with 1 unless Captum needs at least 3 times as long.
"""

import argparse
import csv
import math
import os
import sys
import time
from functools import cache
from itertools import pairwise
from pathlib import Path
from statistics import fmean, geometric_mean

import numpy as np
import torch
from captum.attr import KernelShap, ShapleyValueSampling
from safetensors.numpy import load_file, save_file
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from captum_gefa import explain_text, shapley_values
from captum_gefa._digest import digest

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TARGET = 3.0
#: Budgets to try, in queries per token: steps of 19%, from 1 to 64.
LADDER = tuple(2 ** (step / 4) for step in range(25))


class Review:
    """The removal game as a Captum user would write it, and a table of its known outputs."""

    def __init__(self, model, tokenizer, text, folder):
        self.model, self.tokenizer, self.text = model, tokenizer, text
        self.ids = torch.tensor(tokenizer(text).input_ids)
        self.n_tokens = len(self.ids) - 2
        self.label = int(model(self.ids[None]).logits.argmax())
        self.path = folder / f"{digest(MODEL, text)}.safetensors"
        saved = load_file(self.path) if self.path.exists() else {"masks": [], "outputs": []}
        self.table = dict(zip(map(bytes, saved["masks"]), saved["outputs"], strict=True))

    @torch.no_grad()
    def forward(self, masks):
        kept = torch.nn.functional.pad(masks.bool(), (1, 1), value=True)
        rows = torch.nn.utils.rnn.pad_sequence([self.ids[row] for row in kept], batch_first=True)
        return self.model(rows, attention_mask=rows != 0).logits.softmax(1)[:, self.label]

    def recall(self, masks):
        keys = [bytes(row) for row in masks.bool().numpy()]
        new = sorted(set(keys) - self.table.keys(), key=sum)
        for start in range(0, len(new), 16):
            batch = new[start : start + 16]
            outputs = self.forward(torch.tensor([list(key) for key in batch]))
            self.table.update(zip(batch, outputs.numpy(), strict=True))
            if start % 256 == 240:  # a stopped run loses little
                self.save()
        return torch.tensor([float(self.table[key]) for key in keys])

    def save(self):
        masks = np.array([list(key) for key in self.table], np.uint8)
        partial = self.path.with_suffix(".partial")
        save_file({"masks": masks, "outputs": np.array(list(self.table.values()))}, partial)
        partial.replace(self.path)

    def captum(self, method, forward, n_samples, seed, batch_size):
        torch.manual_seed(seed)
        present = torch.ones(1, self.n_tokens)
        explainer = method(forward)
        return explainer.attribute(present, n_samples=n_samples, perturbations_per_eval=batch_size)[
            0
        ]

    def ours(self, per_token, seed):
        """From the table; `explain_text` asks the model the same questions."""
        budget = math.ceil(per_token * self.n_tokens)
        return shapley_values(self.recall, self.n_tokens, budget, seed=seed).values[0]

    def explain(self, per_token):
        budget = math.ceil(per_token * self.n_tokens)
        settings = {"players": "tokens", "target": self.label, "n_samples": budget, "seed": 0}
        return explain_text(self.model, self.text, self.tokenizer, **settings).values[0]

    def find_reference(self, per_token):
        """The mean of two long runs, whose difference measures its error."""
        first, second = (self.ours(per_token / 2, seed) for seed in (1000, 1001))
        self.reference = (first + second) / 2
        self.reference_error = self.error(first)
        self.save()

    def error(self, values):
        return float((values - self.reference).square().sum() / self.reference.square().sum())


def load_reviews(args):
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForSequenceClassification.from_pretrained(MODEL).requires_grad_(False)
    with open(args.data / "data/text/amazon_polarity.csv", encoding="utf-8", newline="") as file:
        texts = [row["text"] for row in csv.DictReader(file)]
    low, high = args.tokens
    texts = [text for text in texts if low <= len(tokenizer.tokenize(text)) <= high]
    args.cache.mkdir(parents=True, exist_ok=True)
    return [Review(model, tokenizer, text, args.cache) for text in texts[: args.reviews]]


def mean_error(reviews, estimate, n_seeds):
    errors = []
    for review in reviews:
        errors.append(fmean(review.error(estimate(review, seed)) for seed in range(n_seeds)))
        review.save()
    return geometric_mean(errors)


def permutation_error(reviews, n_seeds):
    """ShapleyValueSampling averages independent permutations, so m of them have 1/m of this."""

    def one(review, seed):
        return review.captum(ShapleyValueSampling, review.recall, 1, seed, review.n_tokens)

    return mean_error(reviews, one, n_seeds)


def budget_finder(reviews, estimate, n_seeds):
    """A function from an error to the queries per token that reach it, between two rungs."""

    @cache
    def error(rung):
        return mean_error(reviews, lambda review, seed: estimate(review, rung, seed), n_seeds)

    def find(goal):
        for low, high in pairwise(LADDER):
            if error(low) <= goal:
                return low
            if error(high) <= goal:
                share = math.log(error(low) / goal) / math.log(error(low) / error(high))
                return low * (high / low) ** share
        sys.exit(f"{LADDER[-1]} queries per token do not reach an error of {goal:.2g}")

    return find


def kernel_shap(review, per_token, seed):
    budget = math.ceil(per_token * review.n_tokens)
    return review.captum(KernelShap, review.recall, budget, seed, budget)


def seconds(reviews, run):
    start = time.perf_counter()
    for review in reviews:
        run(review)
    return time.perf_counter() - start


def captum_timer(reviews, method):
    """A function from queries per token to seconds, at the batch size that wins a short trial."""

    def run(some, per_token, batch_size):
        def one(review):
            count = per_token * (review.n_tokens if method is KernelShap else 1)
            review.captum(method, review.forward, math.ceil(count), 0, batch_size)

        return seconds(some, one)

    best = min((2, 4, 8, 16, 32), key=lambda size: run(reviews[:1], 3, size))
    return lambda per_token: run(reviews, per_token, best)


def compare_times(reviews, budgets):
    """The least of the ratios of Captum's time to ours."""
    timers = {
        "ShapleyValueSampling": captum_timer(reviews, ShapleyValueSampling),
        "KernelShap": captum_timer(reviews, KernelShap),
        "ours": lambda per_token: seconds(reviews, lambda review: review.explain(per_token)),
    }
    ratios = []
    for goal, per_token in budgets.items():
        times = {name: timer(per_token[name]) for name, timer in timers.items()}
        print(f"seconds to {goal:.3g}:", ", ".join(f"{k} {t:.2f}" for k, t in times.items()))
        ours = times.pop("ours")
        ratios.append(min(times.values()) / ours)
        print(f"  Captum's better sampler needs {ratios[-1]:.2f} times ours (target {TARGET:g})")
    return min(ratios)


def check_same_game(review):
    gap = (review.explain(1) - review.ours(1, seed=0)).abs().max()
    if gap > 1e-3:
        sys.exit(f"explain_text and Captum's forward function differ by {gap:.2g}")


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("GEFA_DATA", "../shared"))
    parser.add_argument("--cache", type=Path, default=Path("output/text_benchmark"))
    parser.add_argument("--reviews", type=int, default=3)
    parser.add_argument("--tokens", type=int, nargs=2, default=(20, 30), metavar=("MIN", "MAX"))
    parser.add_argument("--permutations", type=int, nargs="+", default=(8, 32))
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--reference", type=int, default=160, help="queries per token")
    parser.add_argument("--errors-only", action="store_true", help="fill the cache; time nothing")
    args = parser.parse_args(argv)

    reviews = load_reviews(args)
    check_same_game(reviews[0])
    for review in reviews:
        review.find_reference(args.reference)
    noise = geometric_mean(review.reference_error for review in reviews)
    print(f"tokens: {[r.n_tokens for r in reviews]}; the reference's own error: {noise:.2g}")
    single = permutation_error(reviews, 32 * args.seeds)
    if noise > single / max(args.permutations) / 10:
        sys.exit("the reference is too noisy for these errors; raise --reference")
    finders = {
        "ShapleyValueSampling": lambda goal: round(single / goal),
        "KernelShap": budget_finder(reviews, kernel_shap, args.seeds),
        "ours": budget_finder(reviews, Review.ours, args.seeds),
    }
    budgets = {}
    for goal in (single / count for count in args.permutations):
        budgets[goal] = {name: find(goal) for name, find in finders.items()}
        listed = ", ".join(f"{name} {count:.1f}" for name, count in budgets[goal].items())
        print(f"queries per token to {goal:.3g}: {listed}")
    return int(not args.errors_only and compare_times(reviews, budgets) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
