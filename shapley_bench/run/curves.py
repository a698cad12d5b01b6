"""What the model says as players go in the order of their values, in the game that was played."""

import numpy as np
import torch
from torch import Tensor

from captum_gefa.storage.store import Store, named
from quantus_metrics.curves import SHARES, Curve
from quantus_metrics.ranking import rank, share_of
from shapley_bench.setup.task import Task

#: Past this many players, a deletion curve removes several at a step.
MAX_STEPS = 256


class Curves:
    """One input's curves. The orders share many coalitions, and each is asked about once."""

    def __init__(self, task: Task, row: int, store: Store) -> None:
        self.game, self.target = task._probabilities(row), int(task.targets[row])
        self.row, self.store = row, store
        saved = store.get(named("curves", row))
        #: By packed mask: the class's probability, and whether it is the top class.
        self.known: dict[bytes, tuple[float, float]] = {}
        if saved is not None:
            keys = (mask.tobytes() for mask in saved["masks"].numpy())
            self.known = dict(zip(keys, map(tuple, saved["answers"].tolist()), strict=True))
        self._n_saved = len(self.known)

    def curve(self, kind: str, values: np.ndarray, seed: int) -> Curve:
        """`kind` is "deletion", "inclusion" or "exclusion". The seed breaks ties."""
        p = self.game.n_players
        ranks = rank(torch.from_numpy(values)[None], seed, self.row)
        if kind == "deletion":
            counts = torch.linspace(0, p, min(p, MAX_STEPS) + 1).round().long()
            chances = self._ask(ranks >= counts[:, None])[:, 0]
            return Curve(counts.numpy() / p, chances / chances[0])
        counts = share_of(torch.tensor(p), torch.tensor(SHARES, dtype=torch.float64))[:, None]
        masks = ranks < counts if kind == "inclusion" else ranks >= counts
        return Curve(np.array(SHARES), self._ask(masks)[:, 1])

    def save(self) -> None:
        if len(self.known) > self._n_saved:
            masks = np.frombuffer(b"".join(self.known), np.uint8).reshape(len(self.known), -1)
            answers = torch.tensor(list(self.known.values()), dtype=torch.float64)
            entry = {"masks": torch.tensor(masks), "answers": answers}
            self.store.put(named("curves", self.row), entry)

    def _ask(self, masks: Tensor) -> np.ndarray:
        keys = [packed.tobytes() for packed in np.packbits(masks.numpy(), axis=1)]
        if new := {key: at for at, key in enumerate(keys) if key not in self.known}:
            chances = self.game(masks[list(new.values())])
            answers = torch.stack([chances[:, self.target], chances.argmax(1) == self.target], 1)
            self.known.update(zip(new, map(tuple, answers.tolist()), strict=True))
        return np.array([self.known[key] for key in keys])
