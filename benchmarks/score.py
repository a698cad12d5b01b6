"""GEFA's error per query beside its peers', with its bias and the coverage of its error bars.

    python benchmarks/score.py [FOLDER] [--seeds 12]

Peers' errors come from the folder's peers.json. Cells that it lacks are measured with Captum's
two samplers. Finished runs are kept in the output folder, so a stopped command goes on.
"""

import argparse
import math
from dataclasses import dataclass
from pathlib import Path

import torch
from captum.attr import KernelShap, ShapleyValueSampling
from game_folder import KnownGame, default_folder, read_families, read_peers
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
        """The root mean square of std_error over that of the true error."""
        return float(
            (self.std_error.square().sum() / (self.values - self.truth).square().sum()).sqrt()
        )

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


def geometric_mean(numbers: list[float]) -> float:
    return math.exp(sum(map(math.log, numbers)) / len(numbers))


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


def measure(folder: Path, seeds: int, output: Path, control: str = "auto") -> list[Cell]:
    families, recorded = read_families(folder), read_peers(folder)
    # Runs of another version of the engine must not be reused.
    engine = sorted((Path(captum_gefa.__file__).parent / "engine").rglob("*.py"))
    cache = output / "score" / digest([path.read_bytes() for path in engine])
    cache.mkdir(parents=True, exist_ok=True)
    cells = []
    for family, games in families.items():
        truth = torch.stack([game.shapley for game in games])
        for budget in (truth.shape[1] * n for n in PER_PLAYER):
            options = {"n_samples": budget, "control_variate": control}
            runs = [gefa_runs(games, cache, seed=seed, **options) for seed in range(seeds)]
            values, errors = (torch.stack([r[n] for r in runs]) for n in ("values", "std_error"))
            peers = recorded.get(family, {}).get(str(budget)) or captum_errors(games, budget)
            cells.append(Cell(family, budget, truth, values, errors, peers))
            print(row(cells[-1]), flush=True)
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
        print(f"Score over {n} seeds: {geometric_mean(ratios):.3f}; worst cell {max(ratios):.2f}")
    print(f"Lowest coverage: {min(cell.coverage() for cell in cells):.1%}")
    print(f"Widest error bars: {max(cell.width() for cell in cells):.2f} times the true error")
    for family in dict.fromkeys(cell.family for cell in cells):
        shares = [cell.bias() for cell in cells if cell.family == family]
        print(f"Bias of {family}: {sum(shares) / len(shares):.1%} of the mean squared error")


def draw(cells: list[Cell], path: Path) -> None:
    families = list(dict.fromkeys(cell.family for cell in cells))
    columns = min(len(families), 3)
    rows = math.ceil(len(families) / columns)
    figure = Figure(figsize=(max(3.6 * columns, 7), 2.7 * rows + 0.8), layout="constrained")
    for place, family in enumerate(families, start=1):
        own = [cell for cell in cells if cell.family == family]
        curves = {"GEFA": ([cell.budget for cell in own], [cell.error(2) for cell in own])}
        for name in dict.fromkeys(name for cell in own for name in cell.peers):
            points = [(cell.budget, cell.peers[name]) for cell in own if name in cell.peers]
            curves[name] = tuple(map(list, zip(*points, strict=True)))
        axes = figure.add_subplot(rows, columns, place)
        error_curves(curves, ax=axes)
        axes.set_title(family, parse_math=False)
        axes.set_xticks(curves["GEFA"][0], labels=curves["GEFA"][0])
        axes.set_xticks([], minor=True)
        if any(cell.peers.keys() != cells[0].peers.keys() for cell in cells):
            continue  # each panel keeps its own legend
        legend = axes.get_legend()
        legend.remove()
        if place == 1:
            shared = figure.legend(
                legend.legend_handles, curves, loc="outside lower center", ncols=4
            )
            for text in shared.get_texts():
                text.set_parse_math(False)
    with atomic(path) as scratch:
        figure.savefig(scratch, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, default=default_folder())
    parser.add_argument("--seeds", type=int, default=2, help="at least 2; bias needs about 12")
    parser.add_argument("--control-variate", choices=CONTROL_VARIATES, default="auto")
    parser.add_argument("--output", type=Path, default=Path("output"))
    arguments = parser.parse_args()
    if arguments.seeds < 2:
        parser.error("--seeds must be at least 2")
    print("| Family | Queries | Error | Best peer | Ratio | All seeds | Coverage | Width | Bias |")
    print("|---|--:|--:|---|--:|--:|--:|--:|--:|")
    try:
        cells = measure(
            arguments.folder, arguments.seeds, arguments.output, arguments.control_variate
        )
    except ValueError as error:
        parser.error(str(error))
    summarise(cells, arguments.seeds)
    draw(cells, arguments.output / "score.png")
    print(f"Error against queries: {arguments.output / 'score.png'}")


if __name__ == "__main__":
    main()
