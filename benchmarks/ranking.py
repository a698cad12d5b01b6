"""How fast each order of deletion lowers the output, on games with known Shapley values.

A score is the mean drop from the whole game's output along the deletion curve, in the game's own
units, averaged over a family's games.
"""

import argparse
from pathlib import Path
from statistics import mean

import torch
from game_folder import default_folder, read_families

from captum_gefa import deletion_ranking, shapley_values

BUDGETS_PER_PLAYER = (4, 16)
MOST_ENUMERATED = 16


def mean_drop(value, scores):
    places = scores.argsort(descending=True).argsort()
    curve = value(places >= torch.arange(len(scores) + 1)[:, None])
    return float((curve[0] - curve[1:]).mean())


def best_drop(value, n_players):
    """Of all orders, by dynamic programming over the whole table."""
    numbers, bits = torch.arange(2**n_players), 1 << torch.arange(n_players)
    masks = numbers[:, None] & bits > 0
    outputs, least = value(masks), torch.zeros(len(masks), dtype=torch.float64)
    for size in range(1, n_players + 1):
        own = numbers[masks.sum(1) == size]
        steps = (outputs + least)[own[:, None] ^ bits]
        least[own] = steps.where(masks[own], torch.inf).amin(1)
    return float(outputs[-1] - least[-1] / n_players)


def measure(game, seed):
    n_players = len(game.shapley)
    drops = [mean_drop(game.value, game.shapley)]
    for budget in BUDGETS_PER_PLAYER:
        for method in (shapley_values, deletion_ranking):
            result = method(game.value, n_players, budget * n_players, seed)
            drops.append(mean_drop(game.value, result.values[0]))
    return drops + ([best_drop(game.value, n_players)] if n_players <= MOST_ENUMERATED else [])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=default_folder())
    try:
        families = read_families(parser.parse_args().folder)
    except ValueError as error:
        parser.error(str(error))
    columns = [f"{name}, {n}" for n in BUDGETS_PER_PLAYER for name in ("GEFA", "Ranking")]
    print("| Family | True Shapley values |", " | ".join(columns), "| Best order |")
    for name, games in families.items():
        drops = zip(*(measure(game, seed) for seed, game in enumerate(games)), strict=True)
        print(f"| {name} |", " | ".join(f"{mean(column):.3f}" for column in drops), "|", flush=True)


if __name__ == "__main__":
    main()
