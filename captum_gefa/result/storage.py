"""The file format of a Result and of a checkpoint.

One safetensors file, whose metadata holds `format`, `version`, `checksum` and `tree`: the fields as
JSON, with a key in place of each tensor. A checkpoint is such a document, and after it one for each
batch's changes.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import torch

from captum_gefa._warn import warn
from captum_gefa.engine.estimators.crossed.values import crossed_outcome
from captum_gefa.engine.estimators.pixels import pixel_outcome
from captum_gefa.engine.estimators.shapley import shapley_outcome
from captum_gefa.engine.queries.game import moved
from captum_gefa.engine.queries.log import Log
from captum_gefa.engine.runs.ranking import RankingRun
from captum_gefa.games.base import Description, Layout
from captum_gefa.result.fields import PER_EXAMPLE, Fields, Logged, Part, fields_of
from captum_gefa.storage.files import (
    CutShort,
    Damaged,
    PathLike,
    Tree,
    open_records,
    read_record,
    write_tree,
)
from captum_gefa.storage.migrations.results import upgrade

FORMAT = "captum-gefa Result"
VERSION = 3

_ESTIMATORS: dict[str, Callable[..., Any]] = {
    "crossed": crossed_outcome,
    "ranking": pixel_outcome,
    RankingRun.kind: RankingRun.estimate,
}
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Contents:
    """Of a file, whose whole records take `size` bytes."""

    parts: list[Part]
    #: The Result's other fields. A run that was killed has left its settings, and no estimate.
    fields: Tree
    size: int = 0

    @classmethod
    def of(cls, result: Fields) -> "Contents":
        names = (field.name for field in fields(result) if field.name != "_parts")
        return cls(list(result._parts), {name: getattr(result, name) for name in names})


def save(contents: Contents, path: PathLike) -> None:
    write_tree(
        path, FORMAT, VERSION, contents.fields | {"parts": [*map(_part_tree, contents.parts)]}
    )


def read(path: PathLike) -> Contents:
    """The first record, with the changes of any later ones. The last may be half written."""
    with open_records(path, FORMAT) as file:
        version, tree = read_record(file, FORMAT, VERSION)
        size, end = file.tell(), os.fstat(file.fileno()).st_size
        try:
            tree = tree if version == VERSION else upgrade(tree)
            parts = [_part(node) for node in tree.pop("parts")]
            while size < end:
                tree = _replay(read_record(file, FORMAT, VERSION)[1], parts)
                size = file.tell()
        except CutShort:
            pass
        except Damaged as error:
            warn(f"{error}; the last {end - size:,} bytes of this checkpoint are left out")
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"{path} is damaged: it is not a whole Result ({error!r})") from error
    return Contents(parts, tree, size)


def result_fields(contents: Contents, device: torch.device) -> Tree:
    tree = contents.fields
    if "values" not in tree:
        logs: Any = [part.logged and part.logged.log for part in contents.parts]
        estimate = _ESTIMATORS.get(
            "crossed" if "split" in logs[0].notes else tree["kind"], shapley_outcome
        )
        outcomes = [estimate(log, log.everyone()) for log in logs]
        tree = tree | fields_of(contents.parts, logs, outcomes, device)
    columns = {name: moved(tree[name], device) for name in PER_EXAMPLE}
    return tree | columns | {"_parts": tuple(contents.parts)}


def change_record(
    changes: Sequence[Sequence[Any]], descriptions: dict[int, Description], fields: Tree
) -> Tree:
    """A later record: (part, change of its log), some parts' descriptions, and all other fields."""
    described = [[number, _description_tree(own)] for number, own in descriptions.items()]
    return {"changes": changes, "descriptions": described, "fields": fields}


def _replay(record: Tree, parts: list[Part]) -> Tree:
    logs: Any = [part.logged and part.logged.log for part in parts]
    for number, change in record["changes"]:
        logs[number].replay(change)
    for number, node in record["descriptions"]:
        parts[number] = replace(parts[number], description=_description(node))
    return record["fields"]


def _part_tree(part: Part) -> Tree:
    tree = {**vars(part), "description": _description_tree(part.description)}
    if logged := part.logged and part.logged.settled():
        log = logged.log.tree() if isinstance(logged.log, Log) else logged.log
        tree["logged"] = {"identity": logged.identity, "by_example": logged.by_example, "log": log}
    return tree


def _part(node: Tree) -> Part:
    if (logged := node["logged"]) and "blocks" in logged["log"]:
        logged["log"] = Log.from_tree(logged["log"], _CPU)
    description = _description(node["description"])
    return Part(node["n_examples"], node["n_players"], description, logged and Logged(**logged))


def _description_tree(description: Description) -> Tree:
    tree = dict(vars(description))
    if (layout := description.layout) is not None:
        tree["layout"] = {**vars(layout), "dtype": str(layout.dtype).removeprefix("torch.")}
    return tree


def _description(node: Tree) -> Description:
    if (layout := node["layout"]) is not None:
        players, shapes = tuple(layout["players"]), tuple(map(tuple, layout["shapes"]))
        node["layout"] = Layout(
            players, shapes, layout["is_tuple"], getattr(torch, layout["dtype"])
        )
    return Description(**node)
