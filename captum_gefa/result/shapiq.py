"""One example's values and interactions for shapiq's plots."""

from typing import Any

import numpy as np

from captum_gefa._extras import require
from captum_gefa.engine.options import one_of
from captum_gefa.result.view import View


def interaction_values(view: View, output: int | str | None, index: str) -> Any:
    one_of("index", index, ("k-SII", "SII"))
    row, one = view.find_output(output), view.result
    singles = view.values[row].copy()
    scores: dict[tuple[int, ...], float] = {(): float(view.base_value[row])}
    if paired := one.interactions is not None:
        players, matrix, _ = view.pairs(row)
        singles[players] -= matrix.sum(1) / 2 * (index == "k-SII")
    scores |= {(player,): float(value) for player, value in enumerate(singles)}
    if paired:
        pairs = zip(*np.triu_indices(len(players), 1), strict=True)
        scores |= {(int(players[i]), int(players[j])): float(matrix[i, j]) for i, j in pairs}
    return require("shapiq", "shapiq").InteractionValues(
        scores,
        index=index if paired else "SV",
        max_order=1 + paired,
        min_order=0,
        n_players=view.n_players,
        estimated=not bool(one.exact),
        estimation_budget=int(one.n_queries),
        baseline_value=scores[()],
    )
