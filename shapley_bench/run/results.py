"""What a run returns, and its versioned JSON, in which a number that is unknown is null."""

import base64
import dataclasses
import json
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from captum_gefa.storage.files import PathLike, atomic
from shapley_bench import report
from shapley_bench.report._view import choose
from shapley_bench.report.records import Cell, Column, Curve, DatasetResults, Outcome, Score, Truth

FORMAT, VERSION = "shapley-bench results", 2


class Results(Outcome):
    """The outcome of `Benchmark.run`. `results["monks"]` or `results[0]` is one dataset's.

    Attributes
    ----------
    datasets : list of DatasetResults
        Each dataset's values, scores and ground truth.
    columns : list of Column
        The metrics that were asked for, in order.
    budgets : list of int
        Queries per player, rising.
    seeds : list of int
        One for each repeat.
    machine : str
        The hardware and the libraries' versions.
    """

    def ranking(self, dataset: str | int, budget: int, metric: str = "l2") -> list[Cell]:
        """The explainers from best to worst, as the report ranks them.

        Parameters
        ----------
        dataset : str or int
            Its name or position.
        budget : int
            Queries per player. A method that takes no budget is ranked if it keeps to this one.
        metric : str
            One of the run's metrics.

        Returns
        -------
        list of Cell
            Without baselines, the reference, and those that failed or went over the budget.
        """
        known = {column.name: column for column in self.columns}
        if metric not in known:
            raise ValueError(f"metric must be one of {list(known)}, not {metric!r}")
        view = choose(self, self[dataset].name, budget)
        return [cell for tie in view.ties(known[metric]) for cell in tie]

    def save(self, path: PathLike) -> None:
        """Write everything as JSON.

        Parameters
        ----------
        path : str or path
            The file, which is replaced if it exists.
        """
        tree = {"format": FORMAT, "version": VERSION, **_plain(self)}
        with atomic(path) as scratch:
            scratch.write_text(json.dumps(tree, allow_nan=False), encoding="ascii")

    @staticmethod
    def load(path: PathLike) -> "Results":
        """Read results that were saved, by this version or an older one.

        Parameters
        ----------
        path : str or path
            The JSON file from `save`, `write` or the command `shapley-bench`.
        """
        try:
            tree = json.loads(Path(path).expanduser().read_bytes())
        except ValueError as error:
            raise ValueError(f"{path} is cut short, damaged or not JSON ({error})") from error
        if not isinstance(tree, dict) or tree.get("format") != FORMAT:
            raise ValueError(f"{path} is not a {FORMAT} file")
        try:
            if tree["version"] <= VERSION:
                datasets = [_dataset(own) for own in tree["datasets"]]
                columns = [Column(**column) for column in tree["columns"]]
                for own in datasets if tree["version"] == 1 else ():
                    _from_version_1(own)
                return Results(datasets, columns, tree["budgets"], tree["seeds"], tree["machine"])
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is damaged ({error!r})") from error
        raise ValueError(
            f"{path} has format version {tree['version']}, newer than the {VERSION} that this "
            "captum-gefa reads; upgrade captum-gefa"
        )

    def write(self, folder: PathLike = ".", name: str = "shapley-bench") -> list[Path]:
        """Write the JSON file, the CSV file and the page, and return their paths.

        Parameters
        ----------
        folder : str or path
            It is made if need be.
        name : str
            The files' name, before .json, .csv and .html.
        """
        Path(folder).expanduser().mkdir(parents=True, exist_ok=True)
        paths = [Path(folder).expanduser() / f"{name}.{end}" for end in ("json", "csv", "html")]
        self.save(paths[0])
        report.write_csv(self, paths[1])
        report.write_html(self, paths[2])
        return paths

    def __repr__(self) -> str:
        return report.table(self)


def _plain(thing: Any) -> Any:
    if dataclasses.is_dataclass(thing):
        return {f.name: _plain(getattr(thing, f.name)) for f in dataclasses.fields(thing)}
    if isinstance(thing, Score):
        return _plain(thing._asdict())
    if isinstance(thing, dict):
        return {key: _plain(value) for key, value in thing.items()}
    if isinstance(thing, np.ndarray) and thing.dtype == np.uint8:
        return {"shape": thing.shape, "base64": base64.b64encode(thing.tobytes()).decode()}
    if isinstance(thing, np.ndarray):
        return np.where(np.isfinite(thing), thing, np.array(None)).tolist()
    if isinstance(thing, list | tuple):
        return [_plain(entry) for entry in thing]
    if isinstance(thing, np.generic):
        return _plain(thing.item())
    return None if isinstance(thing, float) and not math.isfinite(thing) else thing


def _dataset(tree: dict[str, Any]) -> DatasetResults:
    own = DatasetResults(**tree)
    own.cells = [_cell(cell) for cell in tree["cells"]]
    own.residuals, own.intervals = _array(tree["residuals"]), _array(tree["intervals"])
    own.grid = tree["grid"] and tuple(tree["grid"])
    if truth := tree["truth"]:
        arrays = {name: _array(truth[name]) for name in ("values", "std_error")}
        own.truth = Truth(**truth | arrays | {"error": _number(truth["error"])})
    if pictures := tree["thumbnails"]:
        pixels = np.frombuffer(base64.b64decode(pictures["base64"]), np.uint8)
        own.thumbnails = pixels.reshape(pictures["shape"]).copy()
    return own


def _from_version_1(data: DatasetResults) -> None:
    """It named the baseline and the background's size only in words."""
    rows = re.search(r"averaged over (\d+) background rows", data.game)
    data.rows_per_query = int(rows[1]) if rows else 1
    for cell in data.cells:
        cell.baseline = cell.caveat == "its values are noise"


def _cell(tree: dict[str, Any]) -> Cell:
    scores = {
        name: Score(**{key: _number(number) for key, number in score.items()})
        for name, score in tree["scores"].items()
    }
    curves = {
        name: Curve(**{key: _array(numbers) for key, numbers in curve.items()})
        for name, curve in tree["curves"].items()
    }
    arrays: dict[str, Any] = {"values": _array(tree["values"]), "scores": scores, "curves": curves}
    return Cell(**tree | arrays)


def _array(numbers: Any) -> Any:
    return None if numbers is None else np.array(numbers, dtype=np.float64)


def _number(number: float | None) -> float:
    return math.nan if number is None else float(number)
