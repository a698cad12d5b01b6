"""Which elements of a row play together."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_gefa.engine.options import whole_number
from captum_gefa.games.base import Description, Layout
from captum_gefa.games.table.rows import Array, as_array


@dataclass(frozen=True)
class Players:
    """The player of each element of a row, which may span several inputs."""

    #: (elements,) player numbers, from 0 without gaps.
    of_element: Array
    shapes: tuple[tuple[int, ...], ...]
    element_names: list[str] | None = None
    #: Set for named groups, which are shown as one feature each.
    group_names: list[str] | None = None

    @cached_property
    def count(self) -> int:
        """The number of players."""
        return int(self.of_element.max(initial=-1)) + 1

    def elements(self, masks: Tensor) -> Array:
        """(n, players) bool to (n, elements)."""
        return masks.numpy() if self._one_each else masks.numpy().take(self.of_element, axis=1)

    def any(self, elements: Array) -> Tensor:
        """(n, elements) bool to (n, players): whether any of a player's elements is set."""
        if not self._one_each:
            order = self.of_element.argsort(kind="stable")
            starts = self.of_element[order].searchsorted(np.arange(self.count))
            elements = np.logical_or.reduceat(elements[:, order], starts, axis=1)
        return torch.from_numpy(np.ascontiguousarray(elements))

    def describe(self) -> Description:
        """Names and layout for a Result."""
        parts = torch.tensor(self.of_element).split([math.prod(shape) for shape in self.shapes])
        players = [part.reshape(1, *shape) for part, shape in zip(parts, self.shapes, strict=True)]
        return Description(
            player_names=self.group_names or (self.element_names if self._one_each else None),
            layout=Layout(tuple(players), self.shapes, len(self.shapes) > 1, torch.float64),
            notes={"columns": self.element_names, "named_groups": self.group_names is not None},
        )

    @cached_property
    def _one_each(self) -> bool:
        return np.array_equal(self.of_element, np.arange(len(self.of_element)))


def find_players(
    groups: Any, shape: tuple[int, ...], columns: Sequence[Hashable] | None = None
) -> Players:
    """The players of a row of one input.

    Parameters
    ----------
    groups : None, mapping, int or array of int
        None makes each element a player. A mapping gives each group's name and its columns, by
        name or position; other columns play alone. An int is the side of an image's square
        patches. An array labels each element, or each pixel of an image.
    shape : tuple of int
        The shape of a row.
    columns : sequence, optional
        The names of a flat row's elements.
    """
    names = None if columns is None else list(map(str, columns))
    if groups is None:
        return Players(np.arange(math.prod(shape)), (shape,), names)
    if isinstance(groups, Mapping):
        if len(shape) != 1:
            raise ValueError(f"named groups need flat rows, not rows of shape {shape}")
        of_element, group_names = _named(groups, shape[0], columns)
        return Players(of_element, (shape,), names, group_names)
    labels = _patches(groups, shape) if isinstance(groups, Integral) else as_array("groups", groups)
    numbers = np.unique(_on_every_element(labels, shape), return_inverse=True)[1]
    return Players(numbers.reshape(-1), (shape,), names)


def channel_axis(shape: tuple[int, ...]) -> int | None:
    """Of a row with three axes, the shorter of the first and the last."""
    return None if len(shape) != 3 else 0 if shape[0] < shape[2] else 2


def pixel_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """A row's shape without its channels."""
    return tuple(size for axis, size in enumerate(shape) if axis != channel_axis(shape))


def _patches(side: Any, shape: tuple[int, ...]) -> Array:
    side = whole_number("groups", side, minimum=1)
    if len(shape) not in (2, 3):
        raise ValueError(f"groups={side} asks for patches of an image, but rows have shape {shape}")
    height, width = pixel_shape(shape)
    return np.arange(height)[:, None] // side * width + np.arange(width) // side


def _on_every_element(labels: Array, shape: tuple[int, ...]) -> Array:
    if labels.dtype.kind not in "biu" or labels.ndim == 0:
        raise TypeError(
            "groups must be a dict of names to columns, a patch size or an array of integer "
            f"labels, not {labels.dtype} of shape {labels.shape}"
        )
    if (axis := channel_axis(shape)) is not None and labels.shape == pixel_shape(shape):
        labels = np.expand_dims(labels, axis)
    sizes = zip(labels.shape, shape, strict=False)
    if labels.ndim != len(shape) or any(size not in (1, full) for size, full in sizes):
        raise ValueError(f"groups has shape {labels.shape}, but rows have shape {shape}")
    return np.broadcast_to(labels, shape)


def _named(
    groups: Mapping[Any, Any], width: int, columns: Sequence[Hashable] | None
) -> tuple[Array, list[str]]:
    """Players in the order of their first columns, and their names."""
    positions: dict[Hashable, list[int]] = {}
    for position, column in enumerate([] if columns is None else columns):
        positions.setdefault(column, []).append(position)
    names = [f"Feature {i}" for i in range(width)] if columns is None else list(map(str, columns))
    first, taken = np.arange(width), np.zeros(width, dtype=bool)
    for name, members in groups.items():
        if isinstance(members, str) or not isinstance(members, Iterable):
            members = [members]
        own = [i for member in members for i in _find(name, member, positions, width)]
        if not own:
            raise ValueError(f"groups[{name!r}] has no columns")
        if taken[own].any():
            raise ValueError(f"groups[{name!r}] shares a column with another group")
        first[own], taken[own], names[min(own)] = min(own), True, str(name)
    leaders, of_element = np.unique(first, return_inverse=True)
    names = [names[leader] for leader in leaders]
    if clashes := [name for name in map(str, groups) if names.count(name) > 1]:
        raise ValueError(f"groups: {clashes[0]!r} is also the name of a column outside that group")
    return of_element, names


def _find(group: Any, member: Any, positions: dict[Hashable, list[int]], width: int) -> list[int]:
    if isinstance(member, Hashable) and not isinstance(member, bool):
        if member in positions:
            return positions[member]
        if isinstance(member, Integral) and 0 <= int(member) < width:
            return [int(member)]
    raise ValueError(f"groups[{group!r}] has {member!r}, which is no column's name or position")
