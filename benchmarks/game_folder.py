"""Reading a folder of games with known Shapley values. docs/contributing.md gives the format."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class KnownGame:
    value: Callable[[Tensor], Tensor]
    shapley: Tensor


def default_folder() -> Path:
    return Path(os.environ.get("GEFA_DATA", Path(__file__).parents[2] / "shared")) / "games"


def read_families(folder: Path) -> dict[str, list[KnownGame]]:
    """One family for each .npz file."""
    paths = sorted(path for path in folder.glob("*") if path.suffix.lower() == ".npz")
    if not paths:
        raise ValueError(f"{folder} holds no .npz file of games")
    return {path.stem: _read_family(path) for path in paths}


def read_peers(folder: Path) -> dict[str, dict[str, dict[str, float]]]:
    """Recorded errors by family, budget and method, if the folder has any."""
    path = folder / "peers.json"
    try:
        return json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from error


def _read_family(path: Path) -> list[KnownGame]:
    try:
        with np.load(path, allow_pickle=False) as file:
            arrays = {name: torch.from_numpy(file[name]).double() for name in file.files}
        make = _table if "tables" in arrays else _rules if "signs0" in arrays else _network
        return [KnownGame(make(arrays, k), truth) for k, truth in enumerate(arrays["shapley"])]
    except Exception as error:
        raise ValueError(f"{path} is not a family of games: {error!r}") from error


def _table(arrays: dict[str, Tensor], k: int) -> Callable[[Tensor], Tensor]:
    table, bits = arrays["tables"][k], torch.arange(arrays["shapley"].shape[1])
    return lambda masks: table[(masks.long() << bits).sum(1)]


def _rules(arrays: dict[str, Tensor], k: int) -> Callable[[Tensor], Tensor]:
    signs, leaves = arrays[f"signs{k}"], arrays[f"leaves{k}"]
    lengths = signs.abs().sum(1)
    return lambda masks: ((2 * masks.double() - 1) @ signs.T == lengths).double() @ leaves


def _network(arrays: dict[str, Tensor], k: int) -> Callable[[Tensor], Tensor]:
    depth = sum(name.startswith("weight") for name in arrays)
    row, baseline, target = arrays["inputs"][k], arrays["baseline"], int(arrays["targets"][k])

    def value(masks: Tensor) -> Tensor:
        layer = row.where(masks, baseline)
        for i in range(depth):
            layer = (layer.relu() if i else layer) @ arrays[f"weight{i}"] + arrays[f"bias{i}"]
        return layer.softmax(1)[:, target]

    return value
