"""What is explained: each work's games, as the peers get them and through our public calls."""

import re
import runpy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from captum_gefa import GEFA, explain_text

#: Of a table's rows, so many have known values.
JUDGED_ROWS = 100


@dataclass
class Case:
    """Inputs that are explained in one call."""

    #: The game as the peers get it: from rows, zero where absent, to one output each.
    forward: Callable[[Tensor], Tensor]
    #: (rows, players). For an image or a text, one row of ones.
    inputs: Tensor
    #: The same game through a public call with its defaults: (queries, seed) -> values.
    ours: Callable[[int, int], Tensor]
    #: (2, the first rows, players): independent estimates, whose noise cancels in products.
    truths: Tensor

    @property
    def n_players(self):
        return self.inputs.shape[1]

    def error(self, values):
        """The squared distance from the true values over their squared length, by row."""
        n = min(len(values), self.truths.shape[1])
        misses, truths = values[:n] - self.truths[:, :n], self.truths[:, :n]
        return float((misses.prod(0).sum(1) / truths.prod(0).sum(1)).mean())


@dataclass
class Work:
    name: str
    cases: list[Case]
    #: The least that the fastest peer's time over ours should be.
    target: float = 6.0
    #: The peers' copies of the batch in one call, and how many times each run is repeated.
    batch_size: int = 64
    repeats: int = 1


def mlp(n_rows):
    """The table has 569 rows, so rows are drawn from it and given a little noise."""
    model, table = _trained_mlp()
    generator = torch.Generator().manual_seed(0)
    rows = table[torch.randint(len(table), (1000,), generator=generator)]
    rows = (rows + 0.1 * torch.randn(rows.shape, generator=generator))[:n_rows]

    def forward(batch):
        return model(batch).softmax(1)[:, 1]

    def ours(queries, seed):
        return GEFA(forward).attribute(rows, n_samples=queries, seed=seed)

    options = {"n_samples": 20_000, "control_variate": "linear"}
    judged = rows[:JUDGED_ROWS]
    truths = [GEFA(forward).attribute(judged, seed=seed, **options) for seed in (10**6, 10**7)]
    case = Case(forward, rows, ours, torch.stack(truths))
    return Work(f"MLP, {len(rows):,} rows", [case], target=5.0, batch_size=8, repeats=3)


@cache
def _trained_mlp():
    from sklearn.datasets import load_breast_cancer

    x, y = map(torch.tensor, load_breast_cancer(return_X_y=True))
    x = ((x - x.mean(0)) / x.std(0)).float()
    torch.manual_seed(0)
    layers = nn.Linear(30, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2)
    model = nn.Sequential(*layers)
    optimiser = torch.optim.Adam(model.parameters())
    for _ in range(200):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimiser.step()
    return model.eval().requires_grad_(False), x


def live_families(folder: Path):
    """By family, the names and true values of the games that are played live."""
    families = {}
    with np.load(folder / "values.npz", allow_pickle=False) as file:
        for name in file.files:
            family, _, index = name.rpartition("-")
            families.setdefault(family, {})[int(index)] = torch.from_numpy(file[name])
    return families


def live(folder: Path, family):
    load = runpy.run_path(str(folder / "live.py"))["load"]
    games = live_families(folder)[family].items()
    return Work(family, [live_case(load(family, index), truths) for index, truths in games])


def live_case(game, truths):
    def forward(masks):
        return torch.tensor(game(masks.numpy()))

    call = _image_call if "image" in game.parts else _text_call
    ours = call(game.target, **game.parts)
    return Case(forward, torch.ones(1, game.players), ours, truths[:, None])


def _image_call(target, model, image, baseline, feature_mask):
    method, ids = GEFA(nn.Sequential(model, nn.Softmax(1))), feature_mask[None, None]

    def ours(queries, seed):
        given = (image[None], baseline[None], target, None, ids, queries)
        return method.explain(*given, seed=seed).values

    return ours


def _text_call(target, model, tokenizer, words, query=None):
    """A classifier's probability, or with a `query` a reranker's score."""
    text = " ".join(words)
    start = 0 if query is None else len(query) + 1
    spans = [(start + word.start(), start + word.end()) for word in re.finditer(r"\S+", text)]
    options = (
        {"text": text} if query is None else {"text": query, "text_pair": text, "scale": "logit"}
    )

    def ours(queries, seed):
        budget = {"n_samples": queries, "seed": seed, "target": target}
        return explain_text(model, tokenizer=tokenizer, players=spans, **options, **budget).values

    return ours
