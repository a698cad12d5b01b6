"""Names along the axes of a row, and the groups that are made of them."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from captum_gefa.games.table.rows import Array

#: For each axis of a row, its names or None.
Names = list[Sequence[Hashable] | None]
#: For each axis, the places that a group takes, or None for all.
Places = list[list[int] | None]


def axis_names(names: Any, shape: tuple[int, ...]) -> Names:
    """A series takes a pair of lists, or one for the axis of its length. Other rows, the first."""
    axes: Names = [None] * len(shape)
    if names is None:
        return axes
    if len(shape) != 2:
        if isinstance(names, str) or len(names) != shape[0]:
            raise ValueError(f"feature_names must have one name for each of {shape[0]} columns")
        return [list(names), *axes[1:]]
    if len(names) == 2 and all(own is None or _is_list(own) for own in names):
        axes = [None if own is None else list(own) for own in names]
    elif len(names) == shape[0] == shape[1]:
        raise ValueError(
            f"feature_names fits both axes of rows of shape {shape}; pass (names, None) for the "
            "first, or (None, names) for the second"
        )
    else:
        axes[len(names) == shape[1]] = list(names)
    pairs = zip(axes, shape, strict=True)
    if isinstance(names, str) or any(own is not None and len(own) != n for own, n in pairs):
        raise ValueError(
            f"feature_names must have one name for each place along an axis of rows of shape "
            f"{shape}, or be a pair of such lists"
        )
    return axes


def named_groups(
    groups: Mapping[Any, Any], shape: tuple[int, ...], axes: Names
) -> tuple[Array, list[str]]:
    """Each element's player, numbered in the order of their first elements, and their names.

    What is in no group plays alone, along the axes that the groups or else the names run along.
    """
    places = _places(groups, shape, axes)
    cut = [[own[axis] is not None for own in places.values()] for axis in range(len(shape))]
    along = [axis for axis, own in enumerate(cut) if any(own)]
    along = along or [axis for axis, own in enumerate(axes) if own] or list(range(len(shape)))
    numbers = np.arange(math.prod(shape)).reshape(shape)
    starts = tuple(slice(None if axis in along else 1) for axis in range(len(shape)))
    first, taken = np.broadcast_to(numbers[starts], shape).copy(), np.zeros(shape, bool)
    given = {}
    for name, own in places.items():
        cells = np.ix_(*(range(n) if at is None else at for at, n in zip(own, shape, strict=True)))
        if not taken[cells].size:
            raise ValueError(f"groups[{name!r}] has no columns")
        if taken[cells].any():
            raise ValueError(f"groups[{name!r}] shares a column with another group")
        leader = numbers[cells].min()
        first[cells], taken[cells], given[leader] = leader, True, str(name)
    leaders, of_element = np.unique(first.ravel(), return_inverse=True)
    alone = (_name(np.unravel_index(leader, shape), along, axes) for leader in leaders)
    names = [given.get(leader, own) for leader, own in zip(leaders, alone, strict=True)]
    if clashes := [name for name in given.values() if names.count(name) > 1]:
        raise ValueError(f"groups: {clashes[0]!r} is also the name of a column outside that group")
    return of_element, names


def _name(place: Sequence[Any], along: list[int], axes: Names) -> str:
    words = (str((axes[axis] or range(place[axis] + 1))[place[axis]]) for axis in along)
    return ("" if any(axes[axis] for axis in along) else "Feature ") + ", ".join(words)


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


class _Axis:
    def __init__(self, size: int, names: Sequence[Hashable] | None) -> None:
        self.size, self.named = size, dict[Hashable, list[int]]()
        for place, name in enumerate(names or ()):
            self.named.setdefault(name, []).append(place)

    def find(self, member: Any) -> list[int] | None:
        """By name, or else by position."""
        if isinstance(member, Hashable) and not isinstance(member, bool):
            if member in self.named:
                return self.named[member]
            if isinstance(member, Integral) and 0 <= int(member) < self.size:
                return [int(member)]
        return None

    def places(self, group: Any, members: Any) -> list[int] | None:
        if isinstance(members, slice):
            return None if members == slice(None) else list(range(self.size)[members])
        places = []
        for member in members if _is_list(members) else [members]:
            if (found := self.find(member)) is None:
                raise ValueError(
                    f"groups[{group!r}] has {member!r}, which is no column's name or position"
                )
            places += found
        return places


def _places(groups: Mapping[Any, Any], shape: tuple[int, ...], names: Names) -> dict[Any, Places]:
    """A group is an index such as `np.s_[:, 2]`, or a list along the axis that all lists share."""
    axes, every = list(map(_Axis, shape, names)), [slice(None)] * len(shape)
    indices, lists = {}, {}
    for name, own in groups.items():
        index = own if isinstance(own, tuple) else (own,)
        if len(index) <= len(shape) and any(isinstance(part, slice) for part in index):
            indices[name] = [*index, *every[len(index) :]]
        else:
            lists[name] = list(own) if _is_list(own) else [own]
    axis = _axis_of(list(lists.values()), axes) if lists and len(shape) > 1 else 0
    indices |= {name: [*every[:axis], own, *every[axis + 1 :]] for name, own in lists.items()}
    return {
        name: [axis.places(name, part) for axis, part in zip(axes, index, strict=True)]
        for name, index in indices.items()
    }


def _axis_of(lists: list[list[Any]], axes: list[_Axis]) -> int:
    """The one that holds the most members; else the one with names; else the one they fill."""
    members = [member for own in lists for member in own]

    def fit(axis: _Axis) -> tuple[int, bool, bool]:
        found = sum(axis.find(member) is not None for member in members)
        return found, bool(axis.named), found == axis.size

    first, second = map(fit, axes)
    if first == second and first[0] == len(members) > 0:
        raise ValueError(
            "groups could run along either axis of a row; name one in feature_names, or index "
            "both, as in np.s_[:12, :] and np.s_[:, [0, 1]]"
        )
    return int(second > first)
