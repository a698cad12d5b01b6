"""Borrowing a user's modules, and giving them back as they were."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeGuard
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tensor, nn

#: A larger buffer is data, not a statistic, and is not copied.
_LARGEST_BUFFER = 2**22

_LOCK = threading.RLock()
_OPEN = threading.local()
#: Threads that explain one model share its snapshots, and the last to finish puts them back.
_SNAPSHOTS: WeakKeyDictionary[nn.Module, "_Snapshot"] = WeakKeyDictionary()


class Loan:
    """The layers that one call has met. It keeps none of them alive."""

    def __init__(self) -> None:
        self.borrowers: WeakSet[object] = WeakSet()
        #: Layers whose mode the user's function sets.
        self.self_switching: WeakSet[nn.Module] = WeakSet()
        self._layers: WeakKeyDictionary[nn.Module, _Snapshot] = WeakKeyDictionary()
        self._parents: WeakKeyDictionary[nn.Module, _Snapshot] = WeakKeyDictionary()

    def take(self, module: nn.Module, evaluating: bool, midway: bool = False) -> None:
        """Note a module's state, and set its mode. Statistics never follow a masked batch.

        `midway` through a call, the mode may be one that the user's function has set for a moment.
        """
        layers = list(module.modules())
        with _LOCK:
            for layer in layers:
                if layer not in self._layers:
                    self._note(layer, midway)
                if is_training(layer) and (evaluating or keeps_statistics(layer)):
                    layer.training = False  # not `eval()`, which may merge weights
                    self._layers[layer].switched = True

    def leave_mode(self, module: nn.Module) -> None:
        """The user's function sets this module's mode, so what was seen midway says nothing."""
        for layer in module.modules():
            self.self_switching.add(layer)
            if layer in self._layers:
                self._layers[layer].switched = False

    def undo_swaps(self) -> None:
        """A model may replace its own layers to suit one input, as BigBird does for a short one."""
        if any(then.swapped(layer) for layer, then in self._parents.items()):
            for layer, then in self._layers.items():
                then.restore_settings(layer)

    def give_back(self) -> None:
        with _LOCK:
            for layer, then in self._layers.items():
                then.loans -= 1
                if not then.loans:
                    _SNAPSHOTS.pop(layer).restore(layer)

    def _note(self, layer: nn.Module, midway: bool) -> None:
        if layer not in _SNAPSHOTS:
            _SNAPSHOTS[layer] = _Snapshot(layer, midway)
        then = self._layers[layer] = _SNAPSHOTS[layer]
        then.loans += 1
        if then.children:
            self._parents[layer] = then


@contextmanager
def borrowing() -> Iterator[Loan]:
    """Every `Model` called inside keeps its modules until the outermost such block ends."""
    if (loan := open_loan()) is not None:
        yield loan
        return
    loan = _OPEN.loan = Loan()
    try:
        yield loan
    finally:
        _OPEN.loan = None
        loan.give_back()


def open_loan() -> Loan | None:
    """That of the `borrowing` block that this thread is in."""
    return getattr(_OPEN, "loan", None)


def is_training(layer: nn.Module) -> bool:
    """Frozen TorchScript has no mode."""
    return getattr(layer, "training", False)


class _Snapshot:
    """One layer's mode, settings, children and buffers. Counters and logs are the user's own."""

    def __init__(self, layer: nn.Module, midway: bool) -> None:
        self.loans, self.training = 0, is_training(layer)
        self.midway, self.switched = midway, False
        scripted = isinstance(layer, torch.jit.ScriptModule)
        self.attributes = {} if scripted else dict(vars(layer))
        self.attributes.pop("training", None)
        self.children = {} if scripted else dict(layer._modules)
        self.buffers = {name: own for name, own in layer._buffers.items() if _is_plain(own)}
        self.contents = [
            (own, own.detach().clone())
            for own in self.buffers.values()
            if own.numel() <= _LARGEST_BUFFER
        ]

    def swapped(self, layer: nn.Module) -> bool:
        now = layer._modules
        return now != self.children and any(
            then is not None and now.get(name) is not then for name, then in self.children.items()
        )

    def restore_settings(self, layer: nn.Module) -> None:
        if self.children and self.swapped(layer):
            layer._modules.update(self.children)
        vars(layer).update((k, v) for k, v in self.attributes.items() if type(v) is str)

    def restore(self, layer: nn.Module) -> None:
        self.restore_settings(layer)
        if is_training(layer) != self.training and (self.switched or not self.midway):
            layer.training = self.training
        now = dict(layer._buffers.items())
        for name in [name for name, then in self.buffers.items() if now.get(name) is not then]:
            layer._buffers[name] = self.buffers[name]
            vars(layer).update(self.attributes)  # a cache's size is kept beside it
        for own, then in self.contents:
            if own.shape == then.shape and not torch.equal(own, then):
                with torch.inference_mode():
                    own.copy_(then)


def keeps_statistics(layer: nn.Module) -> bool:
    return bool(getattr(layer, "track_running_stats", False))


def _is_plain(buffer: Tensor | None) -> TypeGuard[Tensor]:
    return type(buffer) is Tensor and buffer.layout == torch.strided and not buffer.is_meta
