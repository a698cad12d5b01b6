"""Any model of a table or of images, as the module that explainers are handed."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from captum_gefa.engine.queries.game import as_sums
from captum_gefa.models import Model
from captum_gefa.models.answers import Reader, with_rows
from captum_gefa.models.containers import as_pandas
from captum_gefa.models.estimators import owner_of, scoring_function
from captum_gefa.models.forms import as_floats, as_given, as_tensor
from captum_gefa.models.pipelines import IMAGE, Pipeline
from quantus_metrics.classifier import as_table
from shapley_bench.datasets import Dataset

_TENSOR = "a tensor"


@dataclass
class Counter:
    """The rows that have reached a model."""

    rows: int = 0


class Adapter(nn.Module):
    """A model that can only be queried, with what turns the dataset's rows into its inputs."""

    def __init__(self, model: Model, form: Callable[[Tensor], Any]) -> None:
        super().__init__()
        self.call = lambda rows: model(form(rows.detach().cpu()))

    def forward(self, rows: Tensor) -> Tensor:
        return as_table(as_sums(self.call(rows).detach(), torch.device("cpu")))


class Unwrapped(nn.Module):
    """A network whose answer is no table of scores yet, such as one from Hugging Face."""

    def __init__(self, network: nn.Module, read: Reader) -> None:
        super().__init__()
        self.network, self.read = network, read

    def forward(self, rows: Tensor) -> Tensor:
        return as_table(with_rows(self.read(self.network(rows), len(rows)), len(rows)))


class Followed(nn.Module):
    """A model followed by a function of its scores."""

    def __init__(self, model: nn.Module, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.model, self.function = model, function

    def forward(self, rows: Tensor) -> Tensor:
        return self.function(self.model(rows))


def private_copy(network: nn.Module) -> nn.Module:
    """A copy in evaluation mode, since explainers add hooks and leave gradients."""
    # Tensors computed from the weights, as by the old weight_norm, refuse a deep copy.
    held = (value for layer in network.modules() for value in vars(layer).values())
    memo = {id(t): t.detach().clone() for t in held if isinstance(t, Tensor) and not t.is_leaf}
    own = copy.deepcopy(network, memo).eval()
    return nn.Sequential(own).eval() if isinstance(own, torch.jit.ScriptModule) else own


def count_rows(module: nn.Module, counter: Counter) -> None:
    """Count the rows that reach a module, and move them to its weights' device and dtype."""

    def before(own: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        rows = next(value for value in chain(args, kwargs.values()) if isinstance(value, Tensor))
        counter.rows += len(rows)
        return ((as_floats(rows, [own]), *args[1:]), kwargs) if args else None

    module.register_forward_pre_hook(before, with_kwargs=True)


def adapted(model: Any, dataset: Dataset, rows: Tensor) -> tuple[Callable[[], Adapter], str]:
    """A maker of adapters for the first form of input that the model takes, and that form."""
    if (pipeline := Pipeline.of(model)) is not None:
        pipeline.require(*[IMAGE] * (dataset.kind == "image"))
    function, errors, with_nan = scoring_function(model), [], []
    for name, form in _forms(model, dataset):
        # Only a tensor may still be converted: to the device and dtype of the weights.
        first = as_tensor if name == _TENSOR else as_given
        caller = Model(function, stochastic=False, first=first, strict=first is as_given)
        found = (partial(Adapter, caller, form), name)
        try:
            if found[0]()(rows).isfinite().all():
                return found
            with_nan.append(found)
        except Exception as error:
            errors.append((name, error))
    if with_nan:  # the game reports it, since that can name the input
        return with_nan[0]
    tried = "; ".join(f"given {name}: {error!r:.200}" for name, error in errors)
    raise ValueError(f"model cannot score the inputs of {dataset.name}; {tried}") from errors[0][1]


def _forms(model: Any, dataset: Dataset) -> list[tuple[str, Callable[[Tensor], Any]]]:
    """The data's own values come first: a user's model is unlikely to know our codes."""
    owner = owner_of(model)
    raw = [("a float32 array", lambda rows: rows.numpy().copy()), (_TENSOR, Tensor.clone)]
    if Pipeline.of(model) is not None:
        return [("pictures", lambda rows: rows.mul(255).round().clamp(0, 255).byte().movedim(1, 3))]
    if dataset.kind == "image":
        last = ("an array, channels last", lambda rows: rows.permute(0, 2, 3, 1).numpy().copy())
        keras = getattr(owner, "input_shape", ())[-1:] == (3,)
        return [last] if keras else [*raw, last]
    if (names := getattr(owner, "feature_names_in_", None)) is not None:
        return [("a DataFrame", lambda rows: _in_order(dataset.frame(rows), list(names)))]
    frame = ("a DataFrame", dataset.frame)
    cells = ("an array", lambda rows: _cells(as_pandas(dataset.frame(rows))))
    named = any(dataset.categorical) and not hasattr(owner, "n_features_in_")
    return [frame, cells, *raw] if named else [cells, frame, *raw]


def _cells(frame: Any) -> Any:
    numeric = all(getattr(dtype, "kind", "O") in "biuf" for dtype in frame.dtypes)
    return frame.to_numpy("float64", True, float("nan")) if numeric else frame.to_numpy(copy=True)


def _in_order(frame: Any, names: list[str]) -> Any:
    """The columns that an estimator was fitted on, by name if the data has them all."""
    return frame[names] if set(names) <= set(frame.columns) else frame
