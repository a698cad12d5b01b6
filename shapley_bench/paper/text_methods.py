"""The columns of Table 1. Each gives one score per token."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_gefa import deletion_ranking, shapley_values
from captum_gefa._extras import require
from captum_gefa.games.text.tokens import FIXED
from captum_gefa.models import Model
from shapley_bench.explainers import KernelSHAP
from shapley_bench.explainers.shared import numpy_seeded
from shapley_bench.paper.text_review import Counted, Review

IG_STEPS = 50


@dataclass(frozen=True)
class Method:
    """`explain(game, queries, seed)` plays the removal game on this scale, or reads its model."""

    explain: Callable[[Counted, int, int], Tensor]
    scale: str = "probability"
    is_ranking: bool = False


def vanilla_gradient(game: Counted, queries: int, seed: int) -> Tensor:
    """The gradient's length. Its sum is zero, because a layer norm follows the embedding."""
    forward, vectors = _on_embeddings(game.review)
    (gradient,) = torch.autograd.grad(forward(vectors.requires_grad_()).sum(), vectors)
    return game.review.by_player(gradient[0].norm(dim=1))


def integrated_gradients(game: Counted, queries: int, seed: int) -> Tensor:
    """From zero vectors, but for the special tokens."""
    from captum.attr import IntegratedGradients

    forward, vectors = _on_embeddings(game.review)
    baseline = vectors * (game.review.tokens.owners == FIXED).to(vectors)[:, None]
    at_once = max(4096 // vectors.shape[1], 1)
    values = IntegratedGradients(forward).attribute(
        vectors, baseline, n_steps=IG_STEPS, internal_batch_size=at_once
    )
    return game.review.by_player(values[0].sum(1))


def kernel_shap(game: Counted, queries: int, seed: int) -> Tensor:
    """shap's own, without the selection that keeps only ten features."""
    return torch.from_numpy(KernelSHAP().explain_game(game, queries, seed))


def partition_shap(game: Counted, queries: int, seed: int) -> Tensor:
    """shap's own, with its hierarchy of phrases. Its masker hands the coalition to our game."""
    shap, review = require("shap", "bench"), game.review
    owners = review.tokens.owners.tolist()
    first_tokens = [owners.index(player) for player in range(review.n_players)]

    class Coalitions(shap.maskers.Text):  # type: ignore[name-defined]
        def __call__(self, mask: Any, text: str) -> tuple[np.ndarray]:
            return (self._standardize_mask(mask, text)[None, first_tokens],)

    with numpy_seeded(seed):
        explainer = shap.PartitionExplainer(game, Coalitions(review.tokenizer))
        # It asks in pairs, and would pass an odd budget.
        values = explainer([review.text], max_evals=queries // 2 * 2, silent=True).values[0]
    return review.by_player(torch.from_numpy(values))


def gefa(game: Counted, queries: int, seed: int, **options: Any) -> Tensor:
    return shapley_values(
        game, game.n_players, queries, seed, show_progress=False, **options
    ).values[0]


def gefa_ranking(game: Counted, queries: int, seed: int) -> Tensor:
    return deletion_ranking(game, game.n_players, queries, seed, show_progress=False).values[0]


def random(game: Counted, queries: int, seed: int) -> Tensor:
    return torch.rand(game.n_players, generator=torch.Generator().manual_seed(seed)).double()


#: The paper spends no query on a check.
_literal = partial(gefa, sampling="bernoulli", stochastic=False)
#: With one seed, the literal columns draw the same coalitions, and so do our own.
METHODS = {
    "VG": Method(vanilla_gradient),
    "IG": Method(integrated_gradients),
    "KernelSHAP": Method(kernel_shap),
    "PartitionSHAP": Method(partition_shap),
    "GEFA literal": Method(partial(_literal, control_variate="none")),
    "GEFA literal cv": Method(partial(_literal, control_variate="size")),
    "GEFA default": Method(gefa),
    "GEFA on logits": Method(gefa, "logit"),
    "PartitionSHAP on logits": Method(partition_shap, "logit"),
    "GEFA ranking": Method(gefa_ranking, is_ranking=True),
    "Random": Method(random),
}


def _on_embeddings(review: Review) -> tuple[Callable[[Tensor], Tensor], Tensor]:
    """The target's probability as a function of the token embeddings, and the review's own."""
    model, target = Model(review.model), review.target
    ids = review.tokens.ids[None].to(model.device())

    def forward(vectors: Tensor) -> Tensor:
        return model.by_name(len(vectors), inputs_embeds=vectors).softmax(1)[:, target]

    return forward, review.model.get_input_embeddings()(ids).detach()
