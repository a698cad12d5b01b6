"""Our Captum classes beside Captum's own, on games with known Shapley values.

Each gets only the model and the input. Error is the squared distance from the true values over
their squared length, as a geometric mean over a family's games.
"""

import argparse
from pathlib import Path
from statistics import geometric_mean

import captum.attr
import torch
from game_folder import default_folder, read_families

import captum_gefa

#: Ours, and Captum's that it is compared with.
PAIRS = [
    (captum_gefa.GEFA, captum.attr.ShapleyValueSampling),
    (captum_gefa.ShapleyValueSampling, captum.attr.ShapleyValueSampling),
    (captum_gefa.KernelShap, captum.attr.KernelShap),
]


def error(method, games):
    def one(game):
        present = torch.ones(1, len(game.shapley))
        values = method(lambda rows: game.value(rows.bool())).attribute(present)
        return float((values[0] - game.shapley).square().sum() / game.shapley.square().sum())

    return geometric_mean(max(one(game), 1e-7) for game in games)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=default_folder())
    try:
        families = read_families(parser.parse_args().folder)
    except ValueError as error_:
        parser.error(str(error_))
    torch.manual_seed(0)
    print("| Games |", " | ".join(f"{ours.__name__}, and over Captum's" for ours, _ in PAIRS), "|")
    for family, games in families.items():
        errors = {method: error(method, games) for method in dict.fromkeys(sum(PAIRS, ()))}
        cells = (f"{errors[a]:.1e} | {errors[a] / errors[b]:.3f}" for a, b in PAIRS)
        print(f"| {family} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
