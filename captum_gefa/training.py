"""The one training loop: AdamW, a seed for each step, early stopping, and checkpoints."""

import math
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import KW_ONLY, dataclass, field
from itertools import chain, count
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from captum_gefa._bar import progress_bar
from captum_gefa.engine.seeds import derive
from captum_gefa.storage.files import Tree, read_tree, write_tree

FORMAT, VERSION = "captum-gefa training checkpoint", 1
#: Seconds between checkpoints, or more if writing would take over a twentieth of the time.
SAVE_EVERY = 60.0


@dataclass
class Position:
    """How far training has come."""

    epoch: int = 0
    step: int = 0  # within the epoch
    total_steps: int = 0
    #: Validation losses: before training, then after each epoch.
    history: list[float] = field(default_factory=list)
    #: How often half the patience has passed without a gain.
    halvings: int = 0

    @property
    def flat_epochs(self) -> int:
        """Epochs since the best one."""
        return len(self.history) - 1 - self.history.index(min(self.history)) if self.history else 0


@dataclass
class Loop:
    """Trains the weights of `network` that require gradients, in place."""

    network: nn.Module
    #: The batches of an epoch, by its number.
    batches: Callable[[int], Generator[Any, None, None]]
    #: A batch's loss, given the step's own generator. The global ones are seeded too.
    loss: Callable[[Any, torch.Generator], Tensor]
    rate: Callable[[Position], float]
    _: KW_ONLY
    epochs: int
    seed: int
    #: With it, the network ends in the state that had the least.
    validation_loss: Callable[[], float] | None = None
    patience: float = math.inf
    weight_decay: float = 0.0
    #: The largest norm of a gradient; 0 is no limit.
    clip: float = 0.0
    #: The network's last module, and how many times as fast it learns.
    faster: tuple[nn.Module, float] | None = None
    #: The loss is worked out in float16, so it is scaled.
    half: bool = False
    #: The file that the run is saved in and goes on from, and what else is kept there.
    checkpoint: Path | None = None
    caches: list[dict[str, Any]] = field(default_factory=list)
    at: Position = field(default_factory=Position)

    def __post_init__(self) -> None:
        self.weights = [own for own in self.network.parameters() if own.requires_grad]
        self.device = self.weights[0].device
        fused = self.device.type in ("cpu", "cuda") and not any(map(torch.is_complex, self.weights))
        groups = [{"params": self.weights, "speed": 1.0}]
        if self.faster:
            n, speed = len(list(self.faster[0].parameters())), self.faster[1]
            groups = [
                {"params": self.weights[:-n], "speed": 1.0},
                {"params": self.weights[-n:], "speed": speed},
            ]
        self.optimiser = torch.optim.AdamW(groups, weight_decay=self.weight_decay, fused=fused)
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.half)
        self.best: list[Tensor] | None = None
        self._next_save = time.monotonic() + SAVE_EVERY
        self._whole = True  # False while an update is half done

    def run(self, label: str = "", steps: int | None = None, show_progress: bool = False) -> None:
        """Train, and leave the network in evaluation mode. `steps` is an epoch's, for the bar."""
        if self.checkpoint is not None and self.checkpoint.exists():
            self.restore(read_tree(self.checkpoint, FORMAT, VERSION)[1])
        fresh, total = not self._finished(), steps and steps * self.epochs
        options = {"initial": self.at.total_steps, "unit": "step"}
        try:
            with (
                seeded(self.seed, self.device),
                torch.enable_grad(),
                progress_bar(show_progress, total=total, desc=label, **options) as bar,
            ):
                if not self.at.history:
                    self._validate(bar, self.at.epoch, self.at.step)
                while not self._finished():
                    self._epoch(bar)
                    self._validate(bar, self.at.epoch + 1, 0)
        finally:
            if fresh and self._whole:
                self._save()
        if self.best is not None:
            self._set_state(self.best)
        self.network.eval().zero_grad()

    def restore(self, tree: Tree) -> None:
        """Go on from a checkpoint's contents."""
        self.at, self.best = Position(**tree["position"]), tree["best"]
        self._set_state(tree["latest"] or tree["best"])
        moments = dict(tree["moments"])
        for number, own in moments.items():  # the fused step needs them laid out as their weight
            for name in ("exp_avg", "exp_avg_sq"):
                own[name] = torch.empty_like(self.weights[number]).copy_(own[name])
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
        if tree["scaler"]:
            self.scaler.load_state_dict(tree["scaler"])
        for cache, saved in zip(self.caches, tree["caches"], strict=True):
            cache.update(saved)

    def _finished(self) -> bool:
        return self.at.epoch >= self.epochs or self.at.flat_epochs >= self.patience

    def _epoch(self, bar: tqdm) -> None:
        seed = derive(self.seed, self.at.epoch)
        self.network.train()
        with closing(self.batches(self.at.epoch)) as batches:
            for step in count():
                _reseed(derive(seed, step, 0), self.device)
                if (batch := next(batches, None)) is None:
                    return
                if step < self.at.step:  # done before an interruption
                    continue
                self._step(batch, torch.Generator().manual_seed(derive(seed, step, 1)))
                bar.update()
                if time.monotonic() > self._next_save:
                    self._save()

    def _step(self, batch: Any, rng: torch.Generator) -> None:
        buffers = [(own, own.clone()) for own in self.network.buffers()] if self.checkpoint else []
        self.optimiser.zero_grad()
        try:
            self.scaler.scale(self.loss(batch, rng)).backward()
        except BaseException:
            for buffer, before in buffers:
                buffer.copy_(before)
            raise
        self._whole = False
        if self.clip:
            self.scaler.unscale_(self.optimiser)
            nn.utils.clip_grad_norm_(self.weights, self.clip)
        for group in self.optimiser.param_groups:
            group["lr"] = self.rate(self.at) * group["speed"]
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.at.step, self.at.total_steps = self.at.step + 1, self.at.total_steps + 1
        self._whole = True

    def _validate(self, bar: tqdm, epoch: int, step: int) -> None:
        """Move on to this epoch and step, together with the validation loss if there is one."""
        at = self.at
        if self.validation_loss is None:
            at.epoch, at.step = epoch, step
            return
        self.network.eval()
        with torch.no_grad():
            loss = self.validation_loss()
        if not math.isfinite(loss):
            raise FloatingPointError(
                f"the validation loss is {loss} after {at.total_steps} steps; lower learning_rate"
            )
        self._whole = False
        at.history.append(loss)
        at.epoch, at.step = epoch, step
        if not at.flat_epochs:
            self.best = [tensor.clone() for tensor in self._state()]
        elif at.flat_epochs % max(self.patience // 2, 1) == 0:
            at.halvings += 1
        self._whole = True
        bar.set_postfix(epoch=at.epoch, validation=f"{loss:.4g}", best=f"{min(at.history):.4g}")

    def _state(self) -> list[Tensor]:
        """All that training changes: buffers too, such as batch norm's statistics."""
        return [tensor.detach() for tensor in chain(self.weights, self.network.buffers())]

    def _set_state(self, tensors: list[Tensor]) -> None:
        for own, other in zip(self._state(), tensors, strict=True):
            if not torch.equal(own, other.to(own)):  # a constant may be an expanded view
                own.copy_(other)

    def _save(self) -> None:
        start = time.monotonic()
        if self.checkpoint is not None:
            finished = self._finished()
            moments = {} if finished else self.optimiser.state_dict()["state"]
            tree = {
                "position": vars(self.at),
                "best": self.best,
                "latest": None if finished and self.best else self._state(),
                "moments": list(moments.items()),
                "scaler": self.scaler.state_dict(),
                "caches": self.caches,
            }
            write_tree(self.checkpoint, FORMAT, VERSION, tree)
        now = time.monotonic()
        self._next_save = now + max(SAVE_EVERY, 20 * (now - start))


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch's global generators, which layers and loaders draw from, and put them back."""
    kind = "cpu" if device is None else device.type
    with torch.random.fork_rng([] if kind == "cpu" else [device], device_type=kind):
        _reseed(seed, device)
        yield


def _reseed(seed: int, device: torch.device | None) -> None:
    torch.default_generator.manual_seed(seed)
    if device is not None and device.type != "cpu":
        state = torch.Generator(device).manual_seed(seed).get_state()
        torch.get_device_module(device).set_rng_state(state, device)
