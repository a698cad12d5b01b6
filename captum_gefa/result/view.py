"""One example of a Result as plain arrays and names, for tables and pictures."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from captum_gefa.engine.options import whole_number
from captum_gefa.games.classes import classes_named
from captum_gefa.plots import style
from captum_gefa.result.fields import Fields

_LABELS = {
    "shapley": "Shapley value",
    "asymmetric": "asymmetric Shapley value",
    "causal": "causal Shapley value",
    "predicted": "predicted Shapley value",
    "ranking": "ranking score (not a Shapley value)",
    "deletion_ranking": "deletion score (not a Shapley value)",
}


def value_label(result: Fields) -> str:
    """What the values are, in words."""
    return _LABELS.get(result.kind, f"value ({result.kind})")


class View:
    """A Result of one example, with its axes of outputs flattened into one."""

    #: The name of the player whose interactions stand in for the values.
    partner: str | None = None

    def __init__(self, one: Fields) -> None:
        self.result = one
        self.description = one._parts[0].description
        self.notes = self.description.notes
        self.output_shape = tuple(one.values.shape[1:-1])
        self.n_outputs, self.n_players = math.prod(self.output_shape), one.values.shape[-1]
        self.values = _array(one.values).reshape(self.n_outputs, self.n_players)
        self.std_error = _array(one.std_error).reshape(self.n_outputs, self.n_players)
        self.base_value = _array(one.base_value).reshape(-1)
        self.output = _array(one.output).reshape(-1)

    @property
    def is_order(self) -> bool:
        """The values only say who goes first: their sum and a negative one's size mean nothing."""
        return self.result.kind == "deletion_ranking"

    @cached_property
    def strengths(self) -> np.ndarray:
        """(outputs, players): what a picture's colours stand for."""
        return self.values.clip(min=0) if self.is_order else self.values

    def leading(self, output: int, count: int) -> np.ndarray:
        """The players to list first."""
        if self.is_order:
            return np.argsort(-self.values[output], kind="stable")[:count]
        return style.strongest(self.values[output], count)

    def player_name(self, player: int) -> str:
        names = self.description.player_names
        return str(names[player] if names else player)

    @cached_property
    def output_names(self) -> list[str]:
        names = self.description.output_names
        if names and len(names) == self.n_outputs:
            return [str(name) for name in names]
        indices = np.ndindex(self.output_shape)
        return [f"output {', '.join(map(str, index))}".strip() for index in indices]

    def main_outputs(self, count: int) -> list[int]:
        """The outputs to show first: an answer's from its start, otherwise the largest."""
        if self.notes.get("generation"):
            return list(range(min(count, self.n_outputs)))
        return np.argsort(-self.output, kind="stable")[:count].tolist()

    def find_output(self, output: int | str | None) -> int:
        return self.main_outputs(1)[0] if output is None else find_output(output, self.output_names)

    def pairs(self, output: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The players who are paired, and the matrices of their interactions and errors."""
        if not (pairs := self.result._pairs):
            raise ValueError("this Result has no interactions; add them with .with_interactions()")
        players = pairs["players"][0].cpu().numpy()
        m = 1 + np.count_nonzero(players[1:])  # padding is 0
        values, errors = (
            _array(pairs[name].reshape(-1, *pairs[name].shape[-2:])[output, :m, :m])
            for name in ("values", "std_error")
        )
        return players[:m], values, errors

    def with_player(self, player: int | str, output: int) -> "View":
        """One whose values, for this output, are everyone's interactions with that player."""
        names = [self.player_name(own).strip() for own in range(self.n_players)]
        number, (players, *matrices) = _position("player", player, names), self.pairs(output)
        if number not in players:
            raise ValueError(f"player: {player!r} is not among the {len(players)} who are paired")
        view = View(self.result)
        view.values, view.std_error = np.zeros((2, *self.values.shape))
        for row, matrix in zip((view.values, view.std_error), matrices, strict=True):
            row[output, players] = matrix[players.searchsorted(number)]
        view.partner = names[number]
        return view

    def change(self, output: int) -> str:
        """An output with no player and with all, to enough digits to show their difference."""
        ends = self.base_value[output], self.output[output]
        gap, size = abs(ends[1] - ends[0]), max(map(abs, ends))
        digits = max(math.ceil(math.log10(size / gap)) + 1, 3) if gap > 1e-6 * size else 3
        return " → ".join(f"{end:.{digits}g}" for end in ends)

    @property
    def has_text(self) -> bool:
        return "text" in self.notes and "spans" in self.notes

    def text_values(self, output: int) -> dict[str, Any]:
        """The arguments of a coloured text. Players outside it, an image's, count as 0."""
        text = {name: self.notes.get(name, ()) for name in ("text", "spans", "unread")}
        inside = np.isin(np.arange(self.n_players), [span[2] for span in text["spans"]])
        return text | {name: np.where(inside, row, 0) for name, row in self._rows(output).items()}

    @property
    def has_image(self) -> bool:
        return {"image", "segments"} <= self.description.data.keys()

    def image_values(self, output: int) -> dict[str, Any]:
        """The arguments of an overlay. A pixel has its player's value and error, or else 0."""
        image, segments = (self.description.data[name][0] for name in ("image", "segments"))
        ids, rows = segments.cpu().numpy(), self._rows(output)
        return {"image": image} | {name: np.append(row, 0.0)[ids] for name, row in rows.items()}

    def _rows(self, output: int) -> dict[str, np.ndarray]:
        return {"values": self.strengths[output], "std_error": self.std_error[output]}


def find_output(output: int | str, names: list[str]) -> int:
    return _position("output", output, names)


def _position(argument: str, given: int | str, names: list[str]) -> int:
    if isinstance(given, str):
        exact = [i for i, name in enumerate(names) if name == given]
        found = classes_named(given, names) if argument == "output" else exact
        if len(found) != 1:
            raise ValueError(
                f"{argument}: {len(found)} {argument}s are named {given!r}; give a position, or a "
                f"name such as {names[:5] if argument == 'output' else names[-5:]}"
            )
        return found[0]
    if not -len(names) <= whole_number(argument, given) < len(names):
        raise ValueError(
            f"{argument} must be a position among the Result's {len(names)} {argument}s, "
            f"not {given}"
        )
    return int(given) % len(names)


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().double().numpy()
