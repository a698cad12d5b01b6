"""The file format of a Result. docs/results.md describes it."""

from dataclasses import fields
from typing import Any

import torch

from captum_gefa.engine.queries.game import as_sums
from captum_gefa.games.base import Description, Layout
from captum_gefa.result.result import PER_EXAMPLE, Part, Result
from captum_gefa.storage.files import PathLike, read_tree, write_tree

FORMAT = "captum-gefa Result"
VERSION = 2


def save(result: Result, path: PathLike) -> None:
    tree = {field.name.lstrip("_"): getattr(result, field.name) for field in fields(result)}
    tree["parts"] = [_part_tree(part) for part in result._parts]
    write_tree(path, FORMAT, VERSION, tree)


def load(path: PathLike, device: torch.device) -> Result:
    version, tree = read_tree(path, FORMAT, VERSION)
    try:
        for name in PER_EXAMPLE:
            column = tree[name]
            tree[name] = (
                as_sums(column, device) if column.is_floating_point() else column.to(device)
            )
        parts = tuple(_part(node) for node in tree.pop("parts"))
        runs = tree.pop("runs")
        for run in (runs or ()) if version == 1 else ():
            _add_checks(run["state"])
        return Result(**tree, _parts=parts, _runs=runs)
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is damaged: it is not a whole Result ({error!r})") from error


def _add_checks(state: dict[str, Any]) -> None:
    """A run of version 1 has checked nothing."""
    for own in (state, *state.get("groups", ())):
        own["checks"] = None


def _part_tree(part: Part) -> dict[str, Any]:
    description = dict(vars(part.description))
    if (layout := part.description.layout) is not None:
        description["layout"] = {**vars(layout), "dtype": str(layout.dtype).removeprefix("torch.")}
    return {**vars(part), "description": description}


def _part(node: dict[str, Any]) -> Part:
    description = node["description"]
    if (layout := description["layout"]) is not None:
        description["layout"] = Layout(
            tuple(layout["players"]),
            tuple(map(tuple, layout["shapes"])),
            layout["is_tuple"],
            getattr(torch, layout["dtype"]),
        )
    return Part(node["n_examples"], node["n_players"], Description(**description))
