"""Games of hundreds of players, played live by pretrained models."""

import runpy
import statistics
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from game_folder import read_peers
from torch import Tensor

from captum_gefa import shapley_values
from captum_gefa.storage.files import read_tree, write_tree
from captum_gefa.storage.fingerprints import digest

PER_PLAYER = (2, 8)
#: Budgets at which only the worst error is of interest.
TINY = (8, 16, 32, 64)
FLOOR = 1e-3
RUN = "captum-gefa large run"


@dataclass(frozen=True)
class Run:
    """`truths` are two independent estimates, whose noise cancels in products."""

    values: Tensor
    std_error: Tensor
    truths: Tensor
    own_share: float
    peers: dict[str, float]

    def error(self) -> float:
        misses = self.values - self.truths
        return max(float(misses.prod(0).sum() / self.truths.prod(0).sum()), FLOOR)

    def variance(self) -> float:
        """On the scale of `error`."""
        return float(self.std_error.square().sum() / self.truths.prod(0).sum())

    def coverage(self) -> float:
        noise = self.truths.diff(dim=0).square().mean() / 4
        reach = 1.96 * (self.std_error.square() + noise).sqrt()
        return float(((self.values - self.truths.mean(0)).abs() <= reach).double().mean())


@dataclass(frozen=True)
class LargeCell:
    family: str
    per_player: int
    runs: list[Run]

    def error(self, peer: str | None = None) -> float:
        return statistics.geometric_mean(r.peers[peer] if peer else r.error() for r in self.runs)

    def ratio(self) -> float:
        return statistics.geometric_mean(r.error() / min(r.peers.values()) for r in self.runs)

    def coverage(self) -> float:
        return statistics.fmean(run.coverage() for run in self.runs)

    def width(self) -> float:
        return (sum(r.variance() for r in self.runs) / sum(r.error() for r in self.runs)) ** 0.5

    def row(self) -> str:
        own = statistics.median(run.own_share for run in self.runs)
        return (
            f"| {self.family} | {self.per_player} | {self.error():.3f} | {self.ratio():.2f} | "
            f"{self.coverage():.0%} | {self.width():.2f} | {own:.0%} |"
        )


class LargeGames:
    """Finished runs are kept in `cache`."""

    def __init__(self, folder: Path, cache: Path, control: str) -> None:
        self.load, self.peers = runpy.run_path(str(folder / "live.py"))["load"], read_peers(folder)
        with np.load(folder / "values.npz", allow_pickle=False) as file:
            self.truths = {name: torch.from_numpy(file[name]) for name in file.files}
        self.cache, self.control = cache, control
        self.families = list(dict.fromkeys(name.rpartition("-")[0] for name in self.truths))

    def cell(self, family: str, per_player: int, seeds: int) -> LargeCell:
        runs = [
            self._run(name, per_player * self.truths[name].shape[1], seed, str(per_player))
            for name in self._names(family)
            for seed in range(seeds)
        ]
        return LargeCell(family, per_player, runs)

    def tiny_runs(self, family: str, seeds: int) -> list[Run]:
        names = self._names(family)
        return [self._run(name, n, seed) for name in names for n in TINY for seed in range(seeds)]

    def _names(self, family: str) -> list[str]:
        return [name for name in self.truths if name.rpartition("-")[0] == family]

    def _run(self, name: str, budget: int, seed: int, column: str = "") -> Run:
        path = self.cache / f"{digest(self.truths[name], budget, seed, self.control)}.safetensors"
        if not path.exists():
            write_tree(path, RUN, 1, self._play(name, budget, seed))
        peers: Any = self.peers[name].get(column, {})
        return Run(**read_tree(path, RUN, 1)[1], truths=self.truths[name], peers=peers)

    def _play(self, name: str, budget: int, seed: int) -> dict[str, Any]:
        family, _, index = name.rpartition("-")
        game, inside = self.load(family, int(index)), 0.0

        def value(masks: Tensor) -> Any:
            nonlocal inside
            inside -= time.perf_counter()
            outputs = game(masks.numpy())
            inside += time.perf_counter()
            return outputs

        start = time.perf_counter()
        result = shapley_values(value, game.players, budget, seed, control_variate=self.control)
        own_share = (time.perf_counter() - start) / inside - 1
        return {
            "values": result.values[0],
            "std_error": result.std_error[0],
            "own_share": own_share,
        }
