"""Finding the torch modules that run behind a model, and borrowing them for one call."""

import inspect
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from itertools import chain
from typing import Any, TypeGuard
from weakref import WeakKeyDictionary, WeakSet, ref

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

from captum_gefa.models.gauge import Gauge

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
        self._parents: list[tuple[ref[nn.Module], _Snapshot]] = []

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
        if any((layer := own()) is not None and then.swapped(layer) for own, then in self._parents):
            for each, then in self._layers.items():
                then.restore_settings(each)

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
            self._parents.append((ref(layer), then))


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


#: The calls that are surely watched: with all players, and with none.
_FIRST_CALLS = 2
#: Watching slows a small network, so it ends once this many rows have met none in training mode.
_WATCHED_ROWS = 4096

_EAGER_LOCK, _EAGER_STANCE = threading.Lock(), ExitStack()
_EAGER_USERS: list[None] = []


class Watch:
    """Runs a model's code, and borrows each module as this thread enters it."""

    def __init__(self, root: nn.Module | None, evaluating: bool) -> None:
        self.root, self.evaluating = root, evaluating
        self.n_calls = 0
        #: The rows that have been answered, as far as the caller counts them.
        self.n_rows = 0
        self._wary = False
        #: What the first call shows of the model's size.
        self.gauge = Gauge()
        #: Called once, when the first call has shown the modules.
        self.listeners: list[Callable[[], None]] = []
        self._modules: WeakKeyDictionary[nn.Module, None] = WeakKeyDictionary()
        self._layers: WeakSet[nn.Module] = WeakSet()
        self._compiled = False
        if root is not None:
            self._know(root)

    def __reduce__(self) -> tuple[Any, ...]:
        return Watch, (self.root, self.evaluating)

    @property
    def modules(self) -> list[nn.Module]:
        """The outermost modules that are known so far."""
        return list(self._modules)

    def borrow(self, loan: Loan) -> None:
        if self not in loan.borrowers:
            loan.borrowers.add(self)
            for module in self.modules:
                loan.take(module, self.evaluating)

    def run(self, function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
        loan = open_loan()
        if loan is not None and self in loan.borrowers and self.n_calls >= _FIRST_CALLS:
            watched = self.root is None and (self._wary or self.n_rows < _WATCHED_ROWS)
            return self._call(loan, watched, function, args, keywords)
        first = self.n_calls < _FIRST_CALLS
        with borrowing() as loan, eager() if first and not self._compiled else nullcontext():
            self.borrow(loan)
            if not self.n_calls and self.root is None and _is_eager():
                function = partial(_within, self.gauge.bare, function)
            answer = self._call(loan, first or self.root is None, function, args, keywords)
        if not self.n_calls:
            self.gauge.close(self.modules, [*args, *keywords.values()])
        self.n_calls += 1
        while self.listeners:
            self.listeners.pop()()
        return answer

    def _call(
        self, loan: Loan, watched: bool, function: Callable[..., Any], args: Any, keywords: Any
    ) -> Any:
        """Beside compiled code, a global hook makes torch warn, or compile it for each call."""
        hook = None
        try:
            if watched and not self._compiled:
                hook = register_module_forward_pre_hook(self._hook(loan))
            return function(*args, **keywords)
        finally:
            if hook is not None:
                hook.remove()
            loan.undo_swaps()

    def _hook(self, loan: Loan) -> Callable[[nn.Module, Any], None]:
        thread = threading.get_ident()

        def entered(module: nn.Module, inputs: Any) -> None:
            if torch.compiler.is_compiling():
                self._compiled = True
                return
            if threading.get_ident() != thread:
                return
            if not self.n_calls:
                self.gauge.add(module, inputs)
            if module not in self._layers:
                module = self._outermost(module)
                self._know(module)
                self._wary |= any(map(is_training, module.modules()))
                loan.take(module, self.evaluating, midway=True)
            elif is_training(module) and (self.evaluating or keeps_statistics(module)):
                self._respect(module, loan)

        return entered

    def _respect(self, layer: nn.Module, loan: Loan) -> None:
        """The function has switched training mode on again, as Monte Carlo dropout does."""
        self._wary = True
        if layer not in loan.self_switching:
            for module in self.modules:
                if any(own is layer for own in module.modules()):
                    loan.leave_mode(module)
        if keeps_statistics(layer):
            layer.training = False

    def _know(self, module: nn.Module) -> None:
        layers = list(module.modules())
        self._modules[module] = None
        self._layers.update(layers)
        self._compiled |= any(map(_is_compiled, layers))

    def _outermost(self, module: nn.Module) -> nn.Module:
        """No hook runs for a module that was entered by a method, such as `forward` or `encode`."""
        frame = inspect.currentframe()
        while frame is not None and frame.f_code is not Watch.run.__code__:
            owner = frame.f_locals.get("self")
            if isinstance(owner, nn.Module) and any(part is module for part in owner.modules()):
                module = owner
            self._compiled |= frame.f_globals.get("__name__") == "torch._dynamo.eval_frame"
            frame = frame.f_back
        return module


@contextmanager
def eager() -> Iterator[None]:
    """Run compiled code as it was written, where torch can: a graph enters no module."""
    if "torch._dynamo" not in sys.modules or not hasattr(torch.compiler, "set_stance"):
        yield
        return
    with _EAGER_LOCK:  # the stance belongs to the process
        if not _EAGER_USERS:
            _EAGER_STANCE.enter_context(torch.compiler.set_stance("force_eager"))
        _EAGER_USERS.append(None)
    try:
        yield
    finally:
        with _EAGER_LOCK:
            _EAGER_USERS.pop()
            if not _EAGER_USERS:
                _EAGER_STANCE.close()


def _is_eager() -> bool:
    """Within `eager`, whether no compiled code can run."""
    return "torch._dynamo" not in sys.modules or hasattr(torch.compiler, "set_stance")


def _within(context: Any, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    with context:
        return function(*args, **keywords)


def unwrapped(model: Any) -> Any:
    """The model inside `torch.compile` or a data-parallel wrapper."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    return unwrapped(model._orig_mod) if hasattr(model, "_orig_mod") else model


def takes_hooks(model: Any) -> bool:
    """Compiled code ignores a new hook, and keeps one that it was compiled with."""
    layers = list(model.modules()) if isinstance(model, nn.Module) else []
    sealed = (_is_compiled(own) or isinstance(own, torch.jit.ScriptModule) for own in layers)
    return bool(layers) and not any(sealed)


def _is_compiled(layer: nn.Module) -> bool:
    own = vars(layer)
    wrapped = hasattr(own.get("forward"), "_torchdynamo_orig_callable")
    return wrapped or "_orig_mod" in layer._modules or own.get("_compiled_call_impl") is not None


def weights_of(modules: Iterable[nn.Module]) -> Iterator[Tensor]:
    """Each module's parameters, then its buffers."""
    return chain.from_iterable(chain(own.parameters(), own.buffers()) for own in modules)


def device_of(modules: Iterable[nn.Module], default: torch.device | str = "cpu") -> torch.device:
    """Where the first weights are."""
    devices = (weight.device for weight in weights_of(modules) if not weight.is_meta)
    return next(devices, torch.device(default))


def dtype_of(modules: Iterable[nn.Module]) -> torch.dtype | None:
    """That of the first floating-point weights."""
    return next((own.dtype for own in weights_of(modules) if own.is_floating_point()), None)
