"""The estimator's own time on one core, beside the best peer's, and its reach in size.

    python -m benchmarks own_time [FOLDER] [--large]

The peer is shapiq's OddSHAP, which needs Python 3.12 and `pip install shapiq lightgbm`.
"""

import argparse
import importlib.util
import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from game_folder import KnownGame, default_folder, read_families
from torch import Tensor

from captum_gefa import shapley_values

Value = Callable[[Tensor], Tensor]
#: Players, queries and outputs.
LARGE = (
    (1000, 2000, 1),
    (4096, 10_000, 1),
    (4097, 10_000, 1),
    (64, 1_000_000, 1),
    (64, 100_000, 1000),
    (100_000, 5000, 1),
)


def own_time(explain: Callable[[Value, int, int], object], value: Value, p: int, n: int) -> float:
    """Wall time less the time inside the game."""
    inside = 0.0

    def timed(masks: Tensor) -> Tensor:
        nonlocal inside
        start = time.perf_counter()
        outputs = value(masks)
        inside += time.perf_counter() - start
        return outputs

    start = time.perf_counter()
    explain(timed, p, n)
    return time.perf_counter() - start - inside


def gefa(value: Value, n_players: int, budget: int) -> object:
    return shapley_values(value, n_players, budget, seed=0)


def odd_shap(value: Value, n_players: int, budget: int) -> object:
    from shapiq.approximator import OddSHAP

    def game(masks):
        return value(torch.from_numpy(masks).bool()).numpy()

    return OddSHAP(n_players, random_state=0).approximate(budget, game)


def compare(games: list[KnownGame]) -> None:
    methods = {"GEFA": gefa}
    if sys.version_info >= (3, 12) and importlib.util.find_spec("shapiq"):
        methods["OddSHAP"] = odd_shap
    for explain in methods.values():
        explain(games[0].value, len(games[0].shapley), 256)
    for budget in (256, 1024, 4096, 16384):
        sampled = [game for game in games if budget < 2 ** len(game.shapley)]
        if not sampled:
            break
        # The methods take turns, so a drift in the machine's speed hits both.
        times = [
            [
                own_time(explain, game.value, len(game.shapley), budget)
                for explain in methods.values()
            ]
            for game in sampled * (3 if budget <= 1024 else 1)
        ]
        for name, own in zip(methods, zip(*times, strict=True), strict=True):
            print(
                f"{budget:>6} {name:8} median {statistics.median(own):.3f} s, most {max(own):.3f}"
            )
        if len(methods) == 2:
            print(f"{'':7}GEFA over OddSHAP: {statistics.median(a / b for a, b in times):.2f}")


def large_run(n_players: int, budget: int, n_outputs: int) -> None:
    torch.set_num_threads(1)
    weights = torch.randn(n_players, n_outputs, generator=torch.Generator().manual_seed(0))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    seconds = own_time(
        gefa, lambda z: (z.float() @ weights / n_players**0.5).tanh(), n_players, budget
    )
    grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    print(
        f"{n_players:,} players, {budget:,} queries, {n_outputs:,} outputs: "
        f"{seconds:.1f} s, peak memory up by {grown:.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, default=default_folder())
    parser.add_argument("--large", action="store_true", help="run the large cases instead")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    if not arguments.large:
        compare([games[0] for games in read_families(arguments.folder).values()])
        return
    for case in LARGE:
        process = multiprocessing.get_context("spawn").Process(target=large_run, args=case)
        process.start()
        process.join()


if __name__ == "__main__":
    main()
