"""Interactions and main effects in SHAP's conventions."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from captum_gefa.engine.estimators.interactions.pool import ALL_PAIRS
from captum_gefa.engine.queries.asking import ask
from captum_gefa.engine.queries.game import Game, Queries
from captum_gefa.engine.queries.log import spans
from captum_gefa.models import borrowing
from captum_gefa.result import Result


def check_features(n_players: int) -> None:
    if n_players > ALL_PAIRS:
        raise ValueError(
            f"interactions: SHAP's dense matrices take at most {ALL_PAIRS} features, not "
            f"{n_players:,}; use groups, or result.with_interactions() for the strongest pairs"
        )


def matrices(result: Result) -> tuple[Tensor, Tensor]:
    """As `TreeExplainer`'s, with their errors: half of each pair, and a feature's rest between."""
    check_features(result.values.shape[-1])
    result = result.with_interactions()
    assert result.interactions is not None
    assert result.interaction_std_error is not None
    halves, variance = result.interactions / 2, result.interaction_std_error.square() / 4
    rest, doubt = result.values - halves.sum(-1), result.std_error.square() + variance.sum(-1)
    return halves + rest.diag_embed(), (variance + doubt.diag_embed()).sqrt()


def main_effect_rows(game: Game) -> int:
    """For each example."""
    n_references = 1 if game.background_weights is None else len(game.background_weights)
    return game.n_players * n_references * game.rows_per_query


def with_main_effects(result: Result, games: Sequence[Game]) -> Result:
    """In place of its values, each player's gain over the base value when it is alone."""
    (*_, width), shape = result.values.shape, result.base_value.shape[1:]
    with borrowing():
        alone = [_alone(game, example) for game in games for example in range(game.n_examples)]
    padded = [pad(own, (0, width - own.shape[1], 0, shape.numel() - len(own))) for own in alone]
    values = torch.stack(padded).view_as(result.values).to(result.values)
    return replace(result, values=values - result.base_value[..., None])


def _alone(game: Game, example: int) -> Tensor:
    """(outputs, players)."""
    pool, p = game.background_weights, game.n_players
    weights, sums = torch.ones(1, dtype=torch.float64) if pool is None else pool, []
    for start, stop in spans(0, p, p * len(weights)):
        masks = (torch.arange(start, stop)[:, None] == torch.arange(p)).repeat_interleave(
            len(weights), 0
        )
        references = torch.arange(len(weights)).repeat(stop - start)
        outputs = ask(game, Queries(masks, references * 0 + example, references).to(game.device))
        sums.append(weights @ outputs.cpu().reshape(stop - start, len(weights), -1))
    return torch.cat(sums).T
