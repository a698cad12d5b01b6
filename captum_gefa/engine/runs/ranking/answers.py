"""The coalitions answered so far, and the best order of deletion that stays among them."""

import numpy as np
from numpy.typing import NDArray

Masks = NDArray[np.bool_]
Numbers = NDArray[np.float64]
Order = NDArray[np.intp]


def chain(order: Order) -> Masks:
    """(players + 1, players): who is left after each deletion, from everyone to nobody."""
    return np.argsort(order) >= np.arange(len(order) + 1)[:, None]


class Answers:
    """A graph of coalitions, with a link between two that differ by one player."""

    def __init__(self, n_players: int) -> None:
        self.n_players = n_players
        self.masks: Masks = np.zeros((0, n_players), dtype=bool)
        self.outputs: Numbers = np.zeros(0)
        self._rows: dict[int, int] = {}
        #: By the size of the larger coalition: its row, and the smaller one's.
        self._links: list[list[tuple[int, int]]] = [[] for _ in range(n_players + 1)]

    def __len__(self) -> int:
        return len(self.outputs)

    def __getitem__(self, masks: Masks) -> Numbers:
        return self.outputs[[self._rows[key] for key in _keys(masks)]]

    def unknown(self, masks: Masks) -> Masks:
        """Those without an answer, once each, in order."""
        new = {key: row for row, key in enumerate(_keys(masks)) if key not in self._rows}
        return masks[list(new.values())]

    def add(self, masks: Masks, outputs: Numbers) -> None:
        """Those that are known already are left as they are."""
        new = {key: row for row, key in enumerate(_keys(masks)) if key not in self._rows}
        for key in new:
            row = self._rows[key] = len(self._rows)
            for player in range(self.n_players):
                other = key ^ (1 << player)
                if other in self._rows:
                    link = (row, self._rows[other]) if other < key else (self._rows[other], row)
                    self._links[max(key, other).bit_count()].append(link)
        self.masks = np.concatenate([self.masks, masks[list(new.values())]])
        self.outputs = np.concatenate([self.outputs, outputs[list(new.values())]])

    def best_order(self) -> Order | None:
        """The path from everyone to nobody with the least sum of outputs, if there is a path."""
        if 0 not in self._rows or not all(self._links[1:]):
            return None
        total, below = np.full(len(self), np.inf), np.zeros(len(self), dtype=np.intp)
        total[self._rows[0]] = 0
        for links in self._links[1:]:
            larger, smaller = np.array(links).T
            # Ties go by the coalitions themselves, not by when they were answered.
            leaver = (self.masks[larger] ^ self.masks[smaller]).argmax(1)
            by_total = np.lexsort((leaver, total[smaller]))
            rows, first = np.unique(larger[by_total], return_index=True)
            below[rows] = smaller[by_total[first]]
            total[rows] = total[below[rows]] + self.outputs[rows]
        path = [self._rows[(1 << self.n_players) - 1]]
        if np.isinf(total[path[0]]):
            return None
        for _ in range(self.n_players):
            path.append(int(below[path[-1]]))
        return np.argsort(self.masks[path].sum(0))


def _keys(masks: Masks) -> list[int]:
    packed = np.packbits(masks, axis=1, bitorder="little")
    return [int.from_bytes(row.tobytes(), "little") for row in packed]
