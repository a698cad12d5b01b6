"""The one training loop, for surrogates and explainers alike."""

import math
import time
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain, count
from pathlib import Path

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from captum_gefa.engine.seeds import derive
from captum_gefa.storage.files import read_tree, write_tree
from shap_adapters.learned.data import Batch, Data, reseed, seeded
from shap_adapters.learned.objectives import Objective

FORMAT, VERSION = "captum-gefa training checkpoint", 1
#: Seconds between checkpoints, or more if writing would take over a twentieth of the time.
SAVE_EVERY = 60.0
_LEAST_RATE = 1e-5


@dataclass
class Position:
    """How far training has come."""

    epoch: int = 0
    step: int = 0  # within the epoch
    total_steps: int = 0
    #: Validation losses: before training, then after each epoch.
    history: list[float] = field(default_factory=list)
    halvings: int = 0

    @property
    def flat_epochs(self) -> int:
        """Epochs since the best one."""
        return len(self.history) - 1 - self.history.index(min(self.history))


class Trainer:
    """Trains `objective.network` in place. Each step has its own seed, so a run can be resumed."""

    def __init__(self, objective: Objective, data: Data, seed: int, path: Path | None) -> None:
        self.objective, self.data, self.seed, self.path = objective, data, seed, path
        self.network, self.recipe = objective.network, objective.recipe
        device = objective.device
        self.parameters = [p for p in self.network.parameters() if p.requires_grad]
        self.optimiser = torch.optim.AdamW(
            self.parameters,
            weight_decay=self.recipe.weight_decay,
            fused=device.type in ("cpu", "cuda"),
        )
        scaling = objective.low_precision == torch.float16
        self.scaler = torch.amp.GradScaler(device.type, enabled=scaling)
        self.at, self.best = Position(), [tensor.clone() for tensor in self._state()]
        passes = data.steps(self.recipe.batch_size)
        self.steps = passes and passes * max(math.ceil(self.recipe.min_steps / passes), 1)
        self._next_save = time.monotonic() + SAVE_EVERY
        self._whole = True  # False while an update is half done

    def run(self, label: str, show_progress: bool) -> list[float]:
        """Train, leave the network in its best state, and return the validation losses."""
        if self.path is not None and self.path.exists():
            self._load(self.path)
        fresh = not self._finished()
        total = self.steps and self.steps * self.recipe.epochs
        options = {"initial": self.at.total_steps, "unit": "step", "disable": not show_progress}
        try:
            with (
                seeded(self.seed, self.objective.device),
                torch.enable_grad(),
                tqdm(total=total, desc=label, **options) as bar,
            ):
                if not self.at.history:
                    self._validate(bar, epochs=0)
                while not self._finished():
                    self._epoch(bar)
                    self._validate(bar, epochs=1)
        finally:
            if fresh and self._whole:
                self._save()
        self._set_state(self.best)
        self.network.eval().zero_grad()
        return self.at.history

    def _finished(self) -> bool:
        at, recipe = self.at, self.recipe
        return bool(at.history) and (at.epoch >= recipe.epochs or at.flat_epochs >= recipe.patience)

    def _epoch(self, bar: tqdm) -> None:
        seed = derive(self.seed, self.at.epoch)
        batches = self.data.epoch(self.recipe.batch_size, self.recipe.min_steps, seed)
        self.network.train()
        with closing(batches):
            for step in count():
                reseed(derive(seed, step, 0), self.objective.device)
                if (batch := next(batches, None)) is None:
                    return
                if step < self.at.step:  # done before an interruption
                    continue
                self._step(batch, torch.Generator().manual_seed(derive(seed, step, 1)))
                bar.update()
                if time.monotonic() > self._next_save:
                    self._save()

    def _step(self, batch: Batch, rng: torch.Generator) -> None:
        if len(batch.rows) == 1:  # batch norm cannot train on a lone row
            batch = Batch(torch.cat([batch.rows] * 2))
        buffers = [(buffer, buffer.clone()) for buffer in self.network.buffers()]
        self.optimiser.zero_grad()
        try:
            self.scaler.scale(self.objective.losses(batch, rng, True).mean()).backward()
        except BaseException:
            for buffer, before in buffers:
                buffer.copy_(before)
            raise
        self._whole = False
        if self.recipe.clip:
            self.scaler.unscale_(self.optimiser)
            nn.utils.clip_grad_norm_(self.parameters, self.recipe.clip)
        self.optimiser.param_groups[0]["lr"] = self._rate()
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.at.step, self.at.total_steps = self.at.step + 1, self.at.total_steps + 1
        self._whole = True

    def _rate(self) -> float:
        at, recipe = self.at, self.recipe
        rate = recipe.learning_rate
        if recipe.schedule == "cosine":
            done = (at.epoch + (min(at.step / self.steps, 1) if self.steps else 0)) / recipe.epochs
            rate *= (1 + math.cos(math.pi * done)) / 2
        else:
            rate = max(rate / 2**at.halvings, min(rate, _LEAST_RATE))
        return rate * min((at.total_steps + 1) / max(recipe.warmup_steps, 1), 1)

    def _validate(self, bar: tqdm, epochs: int) -> None:
        self.network.eval()
        loss, at = self.objective.validation_loss(), self.at
        if not math.isfinite(loss):
            raise FloatingPointError(
                f"the validation loss is {loss} after {at.total_steps} steps; lower learning_rate"
            )
        self._whole = False
        at.history.append(loss)
        at.epoch, at.step = at.epoch + epochs, 0
        if not at.flat_epochs:
            self.best = [tensor.clone() for tensor in self._state()]
        elif at.flat_epochs % max(self.recipe.patience // 2, 1) == 0:
            at.halvings += 1
        self._whole = True
        bar.set_postfix(epoch=at.epoch, validation=f"{loss:.4g}", best=f"{min(at.history):.4g}")

    def _state(self) -> list[Tensor]:
        """All that training changes: buffers too, such as batch norm's statistics."""
        return [tensor.detach() for tensor in chain(self.parameters, self.network.buffers())]

    def _set_state(self, tensors: list[Tensor]) -> None:
        for own, other in zip(self._state(), tensors, strict=True):
            own.copy_(other)

    def _save(self) -> None:
        start = time.monotonic()
        if self.path is not None:
            finished = self._finished()
            moments = {} if finished else self.optimiser.state_dict()["state"]
            tree = {
                "position": vars(self.at),
                "best": self.best,
                "latest": None if finished else self._state(),
                "moments": list(moments.items()),
                "scaler": self.scaler.state_dict(),
                "caches": [cache.tables for cache in self.objective.caches],
            }
            write_tree(self.path, FORMAT, VERSION, tree)
        now = time.monotonic()
        self._next_save = now + max(SAVE_EVERY, 20 * (now - start))

    def _load(self, path: Path) -> None:
        tree = read_tree(path, FORMAT, VERSION)[1]
        self.at, self.best = Position(**tree["position"]), tree["best"]
        self._set_state(tree["latest"] or self.best)
        groups = self.optimiser.state_dict()["param_groups"]
        self.optimiser.load_state_dict({"state": dict(tree["moments"]), "param_groups": groups})
        if tree["scaler"]:
            self.scaler.load_state_dict(tree["scaler"])
        for cache, tables in zip(self.objective.caches, tree["caches"], strict=True):
            cache.tables = tables
