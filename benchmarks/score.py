"""GEFA's error per query beside its peers', with its bias and the coverage of its error bars.

    python -m benchmarks score [FOLDER] [--seeds 12] [--only small|large]

The large games are those of the folder's large/, if it has one. Peers' errors come from peers.json;
small cells that it lacks are measured with Captum's two samplers. Finished runs are kept in the
output folder, so a stopped command goes on.
"""

import argparse
import statistics
from dataclasses import dataclass
from pathlib import Path

import torch
from captum.attr import KernelShap, ShapleyValueSampling
from game_folder import KnownGame, default_folder, read_families, read_peers
from large_games import PER_PLAYER as LARGE_PER_PLAYER
from large_games import LargeCell, LargeGames
from matplotlib.figure import Figure
from torch import Tensor

import captum_gefa
from captum_gefa.engine.options import CONTROL_VARIATES
from captum_gefa.plots import error_curves
from captum_gefa.storage.files import atomic, read_tree, write_tree
from captum_gefa.storage.fingerprints import digest

PER_PLAYER = (4, 16, 64)
FLOOR = 1e-7
RUNS = "captum-gefa score runs"


@dataclass(frozen=True)
class Cell:
    """One family at one budget. Tensors are (seeds, games, players)."""

    family: str
    budget: int
    truth: Tensor
    values: Tensor
    std_error: Tensor
    peers: dict[str, float]

    def error(self, seeds: int | None = None) -> float:
        return mean_error(self.values[:seeds], self.truth)

    def ratio(self, seeds: int | None = None) -> float:
        return self.error(seeds) / min(self.peers.values())

    def coverage(self) -> float:
        slack = 1e-12 * self.truth.abs().max()
        return float(
            ((self.values - self.truth).abs() <= 1.96 * self.std_error + slack).double().mean()
        )

    def width(self) -> float:
        """The root mean square of std_error over that of the true error, where it is finite."""
        finite, errors = self.std_error.isfinite(), self.values - self.truth
        return float(self.std_error[finite].norm() / errors[finite].norm())

    def bias(self) -> float:
        """The mean over games of squared bias over mean squared error, less the mean's noise."""
        errors = self.values - self.truth
        squared = errors.mean(0).square().sum(1) - errors.var(0).sum(1) / len(errors)
        floor = FLOOR * self.truth.square().sum(1)
        return float((squared / errors.square().sum(2).mean(0).maximum(floor)).mean())


def mean_error(values: Tensor, truth: Tensor) -> float:
    """The geometric mean of the relative squared errors."""
    errors = (values - truth).square().sum(-1) / truth.square().sum(-1)
    return float(errors.clamp_min(FLOOR).log().mean().exp())


def gefa_runs(games: list[KnownGame], cache: Path, **options: object) -> dict[str, Tensor]:
    path = cache / f"{digest([game.shapley for game in games], options)}.safetensors"
    if not path.exists():
        results = [captum_gefa.shapley_values(g.value, len(g.shapley), **options) for g in games]
        names = ("values", "std_error")
        write_tree(path, RUNS, 1, {n: torch.cat([getattr(r, n) for r in results]) for n in names})
    return read_tree(path, RUNS, 1)[1]


def captum_errors(games: list[KnownGame], budget: int) -> dict[str, float]:
    truth = torch.stack([game.shapley for game in games])
    ones, errors = torch.ones(1, truth.shape[1]), {}
    for method, n in ((ShapleyValueSampling, budget // truth.shape[1]), (KernelShap, budget)):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            values = [
                method(lambda x, game=game: game.value(x.bool()).float()).attribute(
                    ones, n_samples=n, perturbations_per_eval=256
                )
                for game in games * 2
            ]
        errors[f"captum {method.__name__}"] = mean_error(torch.cat(values), truth.repeat(2, 1))
    return errors


def cache_in(output: Path) -> Path:
    """Runs of another version of the engine must not be reused."""
    engine = sorted((Path(captum_gefa.__file__).parent / "engine").rglob("*.py"))
    cache = output / "score" / digest([path.read_bytes() for path in engine])
    cache.mkdir(parents=True, exist_ok=True)
    return cache


def measure(folder: Path, seeds: int, cache: Path, control: str) -> list[Cell]:
    families, recorded, cells = read_families(folder), read_peers(folder), []
    print("| Family | Queries | Error | Best peer | Ratio | All seeds | Coverage | Width | Bias |")
    print("|---|--:|--:|---|--:|--:|--:|--:|--:|")
    for family, games in families.items():
        truth = torch.stack([game.shapley for game in games])
        for budget in (truth.shape[1] * n for n in PER_PLAYER):
            options = {"n_samples": budget, "control_variate": control}
            runs = [gefa_runs(games, cache, seed=seed, **options) for seed in range(seeds)]
            values, errors = (torch.stack([r[n] for r in runs]) for n in ("values", "std_error"))
            peers = recorded.get(family, {}).get(str(budget)) or captum_errors(games, budget)
            cells.append(Cell(family, budget, truth, values, errors, peers))
            print(row(cells[-1]), flush=True)
    summarise(cells, seeds)
    return cells


def row(cell: Cell) -> str:
    best = min(cell.peers, key=lambda name: cell.peers[name])
    return (
        f"| {cell.family} | {cell.budget} | {cell.error(2):.1e} | {best} | {cell.ratio(2):.2f} | "
        f"{cell.ratio():.2f} | {cell.coverage():.0%} | {cell.width():.2f} | {cell.bias():.1%} |"
    )


def summarise(cells: list[Cell], seeds: int) -> None:
    for n in sorted({2, seeds}):
        ratios = [cell.ratio(n) for cell in cells]
        score = statistics.geometric_mean(ratios)
        print(f"Score over {n} seeds: {score:.3f}; worst ratio {max(ratios):.2f}")
    print(f"Lowest coverage: {min(cell.coverage() for cell in cells):.1%}")
    print(f"Widest error bars: {max(cell.width() for cell in cells):.2f} times the true error")
    for family in dict.fromkeys(cell.family for cell in cells):
        shares = [cell.bias() for cell in cells if cell.family == family]
        print(f"Bias of {family}: {sum(shares) / len(shares):.1%} of the mean squared error")


def measure_large(games: LargeGames, families: list[str], seeds: int) -> list[LargeCell]:
    print("| Family | Queries per player | Error | Ratio | Coverage | Width | Own time |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    cells = []
    for family in families:
        for per_player in LARGE_PER_PLAYER:
            cells.append(games.cell(family, per_player, seeds))
            print(cells[-1].row(), flush=True)
    ratios = [cell.ratio() for cell in cells]
    print(f"Large score: {statistics.geometric_mean(ratios):.3f}; worst ratio {max(ratios):.2f}")
    print(f"Lowest coverage on large games: {min(cell.coverage() for cell in cells):.1%}")
    runs = [run for cell in cells for run in cell.runs]
    runs += [run for family in families for run in games.tiny_runs(family, seeds)]
    print(f"Largest error of {len(runs)} runs, from 8 queries: {max(r.error() for r in runs):.2f}")
    return cells


def draw(small: list[Cell], large: list[LargeCell], path: Path) -> None:
    """Each score's errors, as geometric means over its families, beside the peers'."""
    panels = {}
    if small:
        score = statistics.geometric_mean(cell.ratio(2) for cell in small)
        points = [(c.budget // c.truth.shape[1], {"GEFA": c.error(2)} | c.peers) for c in small]
        panels[f"Small games: score {score:.2f}"] = points
    if large:
        score = statistics.geometric_mean(cell.ratio() for cell in large)
        points = [
            (c.per_player, {"GEFA": c.error()} | {name: c.error(name) for name in c.runs[0].peers})
            for c in large
        ]
        panels[f"Large games: score {score:.2f}"] = points
    figure = Figure(figsize=(5.4 * len(panels), 5), layout="constrained")
    for place, (title, points) in enumerate(panels.items(), start=1):
        axes, budgets = figure.add_subplot(1, len(panels), place), sorted({n for n, _ in points})
        names = [name for name in points[0][1] if all(name in own for _, own in points)]
        error_curves({name: (budgets, curve(points, name, budgets)) for name in names}, ax=axes)
        axes.set(title=title, xlabel="queries per player")
        axes.set_xticks(budgets, labels=budgets)
        axes.set_xticks([], minor=True)
        below = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.16), "frameon": False}
        legend = axes.legend(axes.get_legend().legend_handles, names, ncols=2, **below)
        for text in legend.get_texts():
            text.set_parse_math(False)
    with atomic(path) as scratch:
        figure.savefig(scratch, dpi=90)


def curve(points: list[tuple[int, dict[str, float]]], name: str, budgets: list[int]) -> list[float]:
    return [statistics.geometric_mean(own[name] for n, own in points if n == k) for k in budgets]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, default=default_folder())
    parser.add_argument("--seeds", type=int, default=2, help="at least 2; bias needs about 12")
    parser.add_argument("--control-variate", choices=CONTROL_VARIATES, default="auto")
    parser.add_argument("--only", choices=("small", "large"))
    parser.add_argument("--families", nargs="+", help="of the large games")
    parser.add_argument("--output", type=Path, default=Path("output"))
    arguments = parser.parse_args()
    if arguments.seeds < 2:
        parser.error("--seeds must be at least 2")
    folder, seeds, control = arguments.folder, arguments.seeds, arguments.control_variate
    cache, small, large = cache_in(arguments.output), [], []
    torch.set_num_threads(1)
    try:
        if arguments.only != "large":
            small = measure(folder, seeds, cache, control)
        if arguments.only == "large" or (not arguments.only and (folder / "large").is_dir()):
            games = LargeGames(folder / "large", cache, control)
            large = measure_large(games, arguments.families or games.families, seeds)
    except (ValueError, FileNotFoundError) as error:
        parser.error(str(error))
    draw(small, large, arguments.output / "score.png")
    print(f"Error against queries: {arguments.output / 'score.png'}")


if __name__ == "__main__":
    main()
