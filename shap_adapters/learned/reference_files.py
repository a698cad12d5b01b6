"""Reading the files that the papers' own code writes."""

import copy
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

_DAMAGED = (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError, SafetensorError)


def read_module(name: str, source: Any, allow_pickle: bool) -> nn.Module:
    """A copy of a module, or a pickled one from a file if the user allows that."""
    if isinstance(source, nn.Module):
        return copy.deepcopy(source).float().eval().requires_grad_(False)
    path = _file(name, source, "a torch module")
    if allow_pickle is not True:
        raise ValueError(
            f"{name}: {path} is a pickled module, and loading it runs code from the file; pass "
            "allow_pickle=True if you trust it"
        )
    try:
        module = torch.load(path, map_location="cpu", weights_only=False)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"{name}: {path} needs the code that defined it; make {error.name!r} importable"
        ) from error
    except _DAMAGED as error:
        raise ValueError(f"{name}: {path} is cut short, damaged or no pickled module") from error
    if not isinstance(module, nn.Module):
        raise TypeError(
            f"{name}: {path} holds a {type(module).__name__}, not a module; load a state dict "
            "into its module, and pass that"
        )
    return module.float().eval().requires_grad_(False)


def read_state(name: str, source: Any) -> dict[str, Tensor]:
    """The weights in a Lightning checkpoint or a state dict. No code in a file is run."""
    if not isinstance(source, Mapping):
        path = _file(name, source, "a state dict")
        try:
            source = _read_weights(path)
        except _DAMAGED as error:
            raise ValueError(f"{name}: {path} is cut short, damaged or no checkpoint") from error
    state = source.get("state_dict", source) if isinstance(source, Mapping) else None
    if not isinstance(state, Mapping) or not state:
        raise ValueError(f"{name} must hold a state dict, or a dict with a 'state_dict' entry")
    if others := [str(key) for key, value in state.items() if not isinstance(value, Tensor)]:
        raise ValueError(f"{name} does not fit. Keys that are no tensors: {', '.join(others)}")
    return {key: tensor.detach().to("cpu", copy=True) for key, tensor in state.items()}


def _file(name: str, source: Any, other: str) -> Path:
    if not isinstance(source, str | Path):
        raise TypeError(f"{name} must be {other} or a path, not {type(source).__name__}")
    if not (path := Path(source).expanduser()).is_file():
        raise FileNotFoundError(f"{name}: there is no file {path}")
    return path


def _read_weights(path: Path) -> Any:
    if path.suffix.lower() == ".safetensors":
        return load_file(path)
    if not zipfile.is_zipfile(path):
        return torch.load(path, map_location="cpu", weights_only=True)
    with zipfile.ZipFile(path) as archive:
        if any(entry.endswith("constants.pkl") for entry in archive.namelist()):
            raise pickle.UnpicklingError("a TorchScript program")
    # Lightning pickles its hyperparameters, here whole models, which weights_only would refuse.
    reader: Any = SimpleNamespace(__name__=__name__, Unpickler=_TensorsOnly)
    return torch.load(path, map_location="cpu", pickle_module=reader, weights_only=False)


class _Inert:
    """Stands in for any pickled class or function, and does nothing."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def _ignore(self, *args: Any, **kwargs: Any) -> "_Inert":
        return self

    __call__ = __setstate__ = __setitem__ = append = extend = add = _ignore


class _TensorsOnly(pickle.Unpickler):
    """Rebuilds dicts and tensors, and imports nothing."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            rebuild: Any = torch._utils._rebuild_tensor_v2
            return lambda *parts: rebuild(*parts[:4], False, OrderedDict())
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        return type("Inert", (_Inert,), {})
