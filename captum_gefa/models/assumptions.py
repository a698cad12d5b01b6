"""What we assume of someone else's model, and the one way in which that is checked.

A few questions that the plain call has answered are asked again with every shortcut on. If the
answers agree, the model is deterministic and the shortcuts are safe. If not, the plain call is
repeated to tell noise from a shortcut's fault, and the shortcuts are tried one by one.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from captum_gefa.models.forms import out_of_memory
from captum_gefa.models.model import Model
from captum_gefa.models.modules import takes_hooks

#: A row's answer does not depend on the other rows of its batch.
BATCHES = "batches"
#: Nor on its place, so examples may leave the batch, and share their base values.
REGROUPING = "regrouping"
#: The attention mask hides padding.
PADDING = "padding"
#: Positions that are not read need not be computed.
SKIPPING = "skipping"
#: Tokens that begin every row need computing only once.
PREFIX = "prefix"
#: A server's log-probabilities of a prompt's own tokens are those that it generates with.
ECHO = "echo"
#: Images may have their channels last in memory.
CHANNELS_LAST = "channels last"

#: Asks the questions again: all in one batch if given True, and otherwise as at first. It returns
#: None if the budget has no room.
Repeat = Callable[[bool], Tensor | None]

#: Differences that count as rounding: this share of the answers' range, and of their size.
_NOISE, _SHORTCUT = (1e-4, 0.0), (1e-3, 2e-5)
#: What code raises for an input that it was not written for.
_REFUSALS = (AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


class Assumptions:
    """A game's shortcuts. One that is offered stays off until `settle` has tried it.

    A function of a batch is presumed to treat its rows apart, unless BATCHES is offered.
    """

    #: Its answers are texts, whose scores often repeat by chance, above all at the end points.
    writes = False

    def __init__(self, model: Model | None = None, *offered: str) -> None:
        self.model, self.offered = model, list(offered)
        self.trusted: set[str] = set()
        self.tried: set[str] = set()
        #: Whether a repeated question got another answer; None until one is asked.
        self.noisy: bool | None = None
        #: Questions are being repeated, so no cache may answer them.
        self.repeating = False
        self._on_trial: set[str] | None = None

    @property
    def trying(self) -> bool:
        """Shortcuts are on trial, and must be taken even where they would not pay."""
        return self._on_trial is not None

    @property
    def untried(self) -> list[str]:
        return [name for name in self.offered if name not in self.tried]

    @contextmanager
    def repeated(self) -> Iterator[None]:
        self.repeating = True
        try:
            yield
        finally:
            self.repeating = False

    def offer(self, name: str) -> None:
        if name not in self.offered:
            self.offered.append(name)

    def holds(self, name: str) -> bool:
        if self._on_trial is not None:
            return name in self._on_trial
        return name in self.trusted or self._is_presumed(name)

    def excuses(self, error: Exception) -> bool:
        """Whether a shortcut on trial may be what made the model raise."""
        daring = any(name in self.offered for name in self._on_trial or ())
        return daring and isinstance(error, _REFUSALS) and not out_of_memory(error)

    def settle(self, expected: Tensor, repeat: Repeat, names: Iterable[str], noise: bool) -> None:
        """Try these shortcuts against the plain answers, and look for `noise` if told to."""
        kept = [name for name in self.trusted if name != BATCHES]
        names = list(dict.fromkeys([BATCHES, *names]))
        answers = self._trial([*kept, *names], repeat)
        same = self.agree(expected, answers, _NOISE)
        noisy = noise and not same and not self.agree(expected, repeat(False), _NOISE)
        if noisy:  # nothing can be compared, but the model has answered a batch
            kept = [BATCHES] if answers is not None and answers.isfinite().all() else []
        elif same or self.agree(expected, answers):
            kept += names
        else:
            kept = self._one_by_one(expected, repeat, kept, names)
            if noise and BATCHES not in kept and self._batches_vary(repeat, answers, names):
                noisy, kept = True, [BATCHES]
        self.trusted, self.tried = set(kept), self.tried | set(names)
        self.noisy = noisy if noise else self.noisy

    def reopen(self, name: str) -> None:
        """After a check that was too small to settle this offer."""
        if name in self.offered:
            self.trusted, self.tried = self.trusted - {name}, self.tried - {name}

    def agree(
        self, expected: Tensor, answers: Tensor | None, shares: tuple[float, float] = _SHORTCUT
    ) -> bool:
        """Whether two sets of answers differ only by the model's rounding."""
        if answers is None or answers.shape != expected.shape:
            return False
        if torch.equal(answers, expected):
            return True
        eps = torch.finfo(torch.float32).eps if self.model is None else self.model.eps
        eps = max(eps, torch.finfo(expected.dtype).eps)
        spread = (expected.amax(0) - expected.amin(0)).reshape(-1, expected.shape[-1]).amax(0)
        size = expected.abs().reshape(-1, expected.shape[-1]).amax(0)
        rounding = shares[0] * spread + max(4 * eps, shares[1]) * size
        # A large output must not hide a small one's noise, but a shortcut may round as it does.
        least = rounding.median() if shares is _NOISE else rounding.max()
        return bool(((answers - expected).abs() <= rounding.clamp(min=least)).all())

    def state(self) -> dict[str, Any]:
        """Batches that were not on offer may have held one copy each, and so stay presumed."""
        presumed = self.trusted & {BATCHES} - {*self.offered}
        trusted, tried = (sorted(names - presumed) for names in (self.trusted, self.tried))
        return {"trusted": trusted, "tried": tried, "noisy": self.noisy}

    def restore(self, state: dict[str, Any]) -> None:
        self.trusted, self.tried = set(state["trusted"]), set(state["tried"])
        self.noisy = state["noisy"]

    def _is_presumed(self, name: str) -> bool:
        return name == BATCHES and name not in self.offered and name not in self.tried

    def _trial(self, names: Iterable[str], repeat: Repeat) -> Tensor | None:
        self._on_trial = set(names)
        try:
            return repeat(True)
        finally:
            self._on_trial = None

    def _batches_vary(self, repeat: Repeat, before: Tensor | None, names: list[str]) -> bool:
        """Random labels may repeat by chance, and so put the blame on their batch."""
        if before is None or not before.isfinite().all():
            return False
        again = self._trial(names, repeat)
        return again is not None and not self.agree(before, again)

    def _one_by_one(
        self, expected: Tensor, repeat: Repeat, kept: list[str], names: list[str]
    ) -> list[str]:
        """Together they have failed, so the last is at fault if all the others pass."""
        whole = len(kept) + len(names)
        for name in names:
            trial = [*kept, name]
            if len(trial) < whole and self.agree(expected, self._trial(trial, repeat)):
                kept = trial
        return kept


#: A server in half precision rounds differently in each batch: by this share of a probability.
_SERVER_ROUNDING = 0.25
#: And by this share of the answers' range.
_SERVER_DRIFT = (0.02, 0.0)


class SeparateRequests(Assumptions):
    """Of a model that gets each prompt by itself, so that any difference is noise.

    If it `writes` its answers, one may come out differently now and then, unseen by a check.
    """

    def __init__(self, writes: bool) -> None:
        super().__init__()
        self.writes = writes

    def settle(self, expected: Tensor, repeat: Repeat, names: Iterable[str], noise: bool) -> None:
        if noise:
            self.noisy = not super().agree(expected, repeat(True), _NOISE)

    def agree(
        self, expected: Tensor, answers: Tensor | None, shares: tuple[float, float] = _SERVER_DRIFT
    ) -> bool:
        """Whether it is still the same model."""
        if self.writes and answers is not None and answers.shape == expected.shape:
            spared = (answers - expected).abs().flatten(1).amax(1).argmax()[None]
            answers = answers.index_copy(0, spared, expected[spared])
        return super().agree(expected, answers, shares)

    def confirm_echo(self, generated: float, echoed: float) -> bool:
        """Compare a token's log-probability as it was written with that as it is read."""
        chances = torch.tensor([generated, echoed], dtype=torch.float64).exp()[:, None, None]
        self.tried.add(ECHO)
        if super().agree(chances[0], chances[1], (0.0, _SERVER_ROUNDING)):
            self.trusted.add(ECHO)
        return self.holds(ECHO)


#: Each call converts the kernels to the batch's format, which a small batch does not repay. On
#: ResNets, it breaks even at about this many converted weights per number of the batch.
_WEIGHTS_PER_NUMBER = 24


class MemoryFormat:
    """Offers images channels last to a network with batch norm, which a CPU runs faster so."""

    def __init__(self, module: nn.Module | None, assumptions: Assumptions, like: Tensor) -> None:
        self._assumptions, self._fewest = assumptions, 0.0
        if module is not None and like.ndim == 4 and like.is_cpu and _gains(module):
            self._fewest = _weights_to_convert(module) / _WEIGHTS_PER_NUMBER
            assumptions.offer(CHANNELS_LAST)

    def __call__(self, batch: Tensor) -> Tensor:
        pays = batch.numel() >= self._fewest or self._assumptions.trying
        if batch.ndim == 4 and pays and self._assumptions.holds(CHANNELS_LAST):
            return batch.contiguous(memory_format=torch.channels_last)
        return batch


def _gains(module: nn.Module) -> bool:
    """A compiled network has chosen its formats, and would be compiled again."""
    normed = any(isinstance(layer, nn.BatchNorm2d) for layer in module.modules())
    return normed and takes_hooks(module)


def _weights_to_convert(module: nn.Module) -> int:
    kernels = (weight for weight in module.parameters() if weight.ndim == 4)
    return sum(k.numel() for k in kernels if not k.is_contiguous(memory_format=torch.channels_last))
