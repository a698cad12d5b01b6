"""Which elements of a row play together."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from captum_gefa.engine.options import whole_number
from captum_gefa.games.base import Description, Layout
from captum_gefa.games.table.names import axis_names, named_groups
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
        named = self._one_each and len(self.element_names or ()) == self.count
        parts = torch.tensor(self.of_element).split([math.prod(shape) for shape in self.shapes])
        players = [part.reshape(1, *shape) for part, shape in zip(parts, self.shapes, strict=True)]
        return Description(
            player_names=self.group_names or (self.element_names if named else None),
            layout=Layout(tuple(players), self.shapes, len(self.shapes) > 1, torch.float64),
            notes={"columns": self.element_names, "named_groups": self.group_names is not None},
        )

    @cached_property
    def _one_each(self) -> bool:
        return np.array_equal(self.of_element, np.arange(len(self.of_element)))


def find_players(groups: Any, shape: tuple[int, ...], columns: Any = None) -> Players:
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
        The names along a row's first axis. For a series they may run along either, or be a pair
        of lists, and each name is then a group.
    """
    axes = axis_names(columns, shape)
    names = None if axes[0] is None else list(map(str, axes[0]))
    if groups is None and (len(shape) != 2 or not any(axes)):
        return Players(np.arange(math.prod(shape)), (shape,), names)
    if groups is None or isinstance(groups, Mapping):
        if len(shape) > 2:
            raise ValueError(f"named groups need flat rows or series, not rows of shape {shape}")
        of_element, group_names = named_groups(groups or {}, shape, axes)
        return Players(of_element, (shape,), names if len(shape) == 1 else None, group_names)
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
