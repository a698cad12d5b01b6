"""What a torch module is made of, and finding those that run behind a function."""

import inspect
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

from captum_gefa.models.loans import Loan, borrowing, is_training, keeps_statistics, open_loan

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
            answer = self._call(loan, first or self.root is None, function, args, keywords)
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

        def entered(module: nn.Module, _: Any) -> None:
            if torch.compiler.is_compiling():
                self._compiled = True
                return
            if threading.get_ident() != thread:
                return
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
