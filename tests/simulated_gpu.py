"""A stand-in for CUDA devices, and for Apple's MPS, on a machine that has none.

Tensors stay in the CPU's memory and carry a device as a label. As on a real GPU, mixing devices
or calling `.numpy()` raises. Operations are counted, and those that would make the host wait.
The device "mps" also refuses float64, and the operations that some torch since 2.4 lacks there.
"""

from contextlib import contextmanager, nullcontext
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CPU = torch.device("cpu")
WAITING = {
    *("item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose"),
    *("nonzero", "argwhere", "unique", "unique_consecutive", "bincount", "masked_select"),
    *("linalg_solve", "linalg_cholesky", "linalg_inv", "linalg_eigh", "linalg_svd"),
}
MAY_MIX = {"copy_", "expand_as", "view_as", "reshape_as", "_has_compatible_shallow_copy_type"}
HOST_ONLY = {"numpy", "__array__"}
SIMULATED = ("cuda", "mps")
NOT_ON_MPS = {"special_ndtri", "cholesky_inverse"}
DOUBLES = (torch.float64, torch.complex128)


def label(tensor):
    return vars(tensor).get("simulated_device", CPU)


def check_dtype(dtype, device):
    if device.type == "mps" and dtype in DOUBLES:
        raise TypeError(f"mps does not support {dtype}")


def check_mps_kernel(name, tensors, device):
    if device.type != "mps":
        return
    if name in NOT_ON_MPS or (name.startswith("index_add") and tensors[0].dtype == torch.int64):
        raise NotImplementedError(f"{name} of {tensors[0].dtype} is not implemented for mps")
    for tensor in tensors:
        check_dtype(tensor.dtype, device)


def labelled(result, device):
    for tensor in tree_leaves(result):
        if isinstance(tensor, torch.Tensor):
            check_dtype(tensor.dtype, device)
            tensor.simulated_device = device
    return result


def normal(device):
    device = torch.device(device)
    return torch.device(device.type, device.index or 0) if device.type in SIMULATED else device


def tensors_in(*nests):
    return [leaf for leaf in tree_leaves(nests) if isinstance(leaf, torch.Tensor)]


class Generator(torch.Generator):
    device = CPU

    def __new__(cls, device=CPU):
        generator = super().__new__(cls)
        generator.device = normal(device)
        return generator

    def __init__(self, device=CPU):
        pass


def check_generator(name, kwargs, device):
    generator = kwargs.get("generator")
    if generator is not None and generator.device.type != device.type:
        raise RuntimeError(f"{name}: a generator on {generator.device} cannot draw on {device}")


def new_parameter(cls, data=None, requires_grad=True, plain=torch.nn.Parameter.__new__):
    parameter = plain(cls, data, requires_grad)
    return parameter if data is None else labelled(parameter, label(data))


def vmap(function, *settings, plain=torch.vmap, **more):
    """The real one wraps its tensors out of the simulation's sight."""
    mapped = plain(function, *settings, **more)
    return lambda *args: labelled(mapped(*args), label(tensors_in(args)[0]))


class SimulatedGPU(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.waits = self.operations = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name in ("__get__", "__set__"):
            return self._attribute(func, args)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._move(name, args[0], args[1:], kwargs)
        if name == "_parse_to":
            return func(*args, **kwargs)
        if kwargs.get("device") is not None:
            return self._make(func, name, args, kwargs)
        device = self._common_device(name, args, kwargs)
        check_generator(name, kwargs, device)
        if device != CPU:
            self.operations += 1
            self._check_operation(name, args)
            check_mps_kernel(name, tensors_in(args, kwargs), device)
        elif name in ("copy_", "__setitem__") and torch.is_tensor(source := args[-1]):
            check_dtype(args[0].dtype, label(source))
        result = func(*args, **kwargs)
        return result if device == CPU or name == "copy_" else labelled(result, device)

    def _attribute(self, func, args):
        name, device = func.__self__.__name__, label(args[0])
        if func.__name__ == "__set__":
            if name == "data":
                labelled(args[0], label(args[1]))
            return func(*args)
        if device == CPU:
            return func(*args)
        facts = {"device": device, "is_cpu": False}
        facts |= {f"is_{kind}": device.type == kind for kind in SIMULATED}
        return facts[name] if name in facts else labelled(func(*args), device)

    def _move(self, name, tensor, args, kwargs):
        copy, non_blocking = kwargs.pop("copy", False), False
        if name in ("cpu", "cuda"):
            device, dtype = normal(args[0] if args and args[0] is not None else name), None
        elif args and isinstance(args[0], torch.Tensor):
            device, dtype = label(args[0]), args[0].dtype
        else:
            device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
            device = label(tensor) if device is None else normal(device)
            tensor = labelled(tensor.to(memory_format=layout), label(tensor)) if layout else tensor
        check_dtype(dtype, label(tensor))  # on the way to the CPU, a real one may write nothing
        moves = device != label(tensor)
        self.waits += moves and CPU in (device, label(tensor)) and not non_blocking
        return labelled(tensor.to(dtype or tensor.dtype, copy=copy or moves), device)

    def _make(self, func, name, args, kwargs):
        device = normal(kwargs["device"])
        check_generator(name, kwargs, device)
        for source in tensors_in(args):
            check_dtype(kwargs.get("dtype"), label(source))
        if device.type not in SIMULATED:
            return func(*args, **kwargs)
        result = func(*args, **kwargs | {"device": CPU})
        if name in ("tensor", "as_tensor", "asarray"):
            if isinstance(args[0], torch.Tensor) and label(args[0]) == device:
                return labelled(result, device)
            self.waits += 1
            result = result.clone()
        return labelled(result, device)

    def _common_device(self, name, args, kwargs):
        tensors = tensors_in(args, kwargs)
        devices = {label(t) for t in tensors}
        if name in MAY_MIX or len(devices) < 2:
            return label(tensors[0]) if tensors else CPU
        if name == "__setitem__" and not tensors_in(args[1]):  # to a slice, this is `copy_`
            self.waits += label(args[0]) == CPU or args[2].ndim > 0
            return label(args[0])
        if name in ("__getitem__", "__setitem__"):  # indices may be the CPU's, at a price
            self.waits += any(label(t) == CPU for t in tensors_in(args[1]))
            indices = [t for t in tensors_in(args[1]) if label(t) != CPU]
            tensors = [args[0], *indices, *tensors_in(args[2:])]
        devices = {label(t) for t in tensors if t.ndim or label(t) != CPU}
        if len(devices) > 1:
            found = " and ".join(sorted(map(str, devices)))
            raise RuntimeError(f"{name}: expected all tensors on one device, but found {found}")
        return devices.pop()

    def _check_operation(self, name, args):
        if name in HOST_ONLY:
            raise TypeError(f"can't convert a {label(args[0])} tensor to numpy; use Tensor.cpu()")
        indexing = name in ("__getitem__", "__setitem__")
        by_mask = indexing and any(t.dtype == torch.bool for t in tensors_in(args[1]))
        self.waits += name in WAITING or by_mask


@contextmanager
def excusing_models(simulation):
    """Leave out the waits inside modules, such as a Hugging Face model's look at its mask."""
    before = []

    def leave(*_):
        simulation.waits = before.pop()

    hooks = torch.nn.modules.module
    with (
        hooks.register_module_forward_pre_hook(lambda *_: before.append(simulation.waits)),
        hooks.register_module_forward_hook(leave),
    ):
        yield


@contextmanager
def simulated_gpus(memory=2**30):
    """Inside, "cuda" and "mps" name simulated devices. Yields the object that counts the waits."""
    with (
        mock.patch.multiple(
            torch.cuda,
            device=lambda _: nullcontext(),
            current_device=lambda: 0,
            get_device_capability=lambda _=None: (8, 0),
            is_bf16_supported=lambda *_, **__: True,
            is_current_stream_capturing=lambda: False,
            mem_get_info=lambda _=None: (memory, memory),
            memory_allocated=lambda _=None: 0,
            memory_reserved=lambda _=None: 0,
            synchronize=lambda _=None: None,
            get_rng_state=lambda _=None: torch.get_rng_state(),
            set_rng_state=lambda state, _=None: torch.set_rng_state(state),
        ),
        mock.patch.multiple(
            torch.mps,
            synchronize=lambda: None,
            get_rng_state=lambda _=None: torch.get_rng_state(),
            set_rng_state=lambda state, _=None: torch.set_rng_state(state),
        ),
        mock.patch.multiple(torch, Generator=Generator, Event=mock.DEFAULT, vmap=vmap),
        mock.patch.object(torch.nn.Parameter, "__new__", new_parameter),
        SimulatedGPU() as simulation,
    ):
        yield simulation
