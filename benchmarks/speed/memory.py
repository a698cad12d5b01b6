"""What a stopped run need not compute again: a model's outputs, and named results."""

import sys
import time

import numpy as np
import torch

from captum_gefa.storage.files import read_tree, write_tree

KIND, VERSION = "speed benchmark", 1


class Notebook:
    """Tensors by name, in one file."""

    def __init__(self, path):
        self.path = path
        self.notes = read_tree(path, KIND, VERSION)[1] if path.exists() else {}

    def get(self, name, compute):
        if name not in self.notes:
            self.notes[name] = compute()
            self.save()
        return self.notes[name]

    def save(self):
        write_tree(self.path, KIND, VERSION, self.notes)


class Recall:
    """A game of masks that asks the model about each coalition once, in whichever run."""

    def __init__(self, case, path):
        self.case, self.notebook, self.saved = case, Notebook(path), time.monotonic()
        notes = self.notebook.notes
        keys = map(bytes, notes["masks"].numpy()) if notes else ()
        self.table = dict(zip(keys, notes["outputs"].tolist() if notes else (), strict=True))
        if notes:
            self._check(notes["masks"][-4:], notes["outputs"][-4:])

    def __call__(self, masks):
        present = masks.bool().cpu()
        keys = list(map(bytes, np.packbits(present.numpy(), axis=1)))
        new = {key: row for key, row in zip(keys, present, strict=True) if key not in self.table}
        by_length = sorted(new, key=lambda key: int(new[key].sum()))
        size = 32 if self.case.inputs.is_cpu else 256
        for start in range(0, len(new), size):
            batch = by_length[start : start + size]
            rows = torch.stack([new[key] for key in batch]).to(self.case.inputs)
            self.table.update(zip(batch, self.case.forward(rows).tolist(), strict=True))
            if time.monotonic() > self.saved + 30:
                self.save()
        return torch.tensor([self.table[key] for key in keys], device=masks.device)

    def save(self):
        masks = torch.from_numpy(np.array([np.frombuffer(key, np.uint8) for key in self.table]))
        self.notebook.notes = {"masks": masks, "outputs": torch.tensor(list(self.table.values()))}
        self.notebook.save()
        self.saved = time.monotonic()

    def _check(self, packed, outputs):
        masks = np.unpackbits(packed.numpy(), axis=1, count=self.case.n_players)
        fresh = self.case.forward(torch.from_numpy(masks).to(self.case.inputs)).cpu()
        if not torch.allclose(fresh, outputs, atol=5e-3):
            folder = self.notebook.path.parent
            sys.exit(f"--output: {folder} holds the outputs of another model or input; delete it")
