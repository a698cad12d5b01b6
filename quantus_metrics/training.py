"""The default ways to train a classifier on edited data."""

import copy
import math
from collections.abc import Callable, Generator
from dataclasses import KW_ONLY, dataclass
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from captum_gefa._extras import require
from captum_gefa.engine.options import whole_number
from captum_gefa.models.modules import Watch
from captum_gefa.models.scales import scaled
from captum_gefa.training import Loop, Position, seeded
from quantus_metrics.arrays import as_classes, as_rows
from quantus_metrics.classifier import Classifier, as_table, check_classes, is_distribution
from quantus_metrics.examples import Examples, Removal
from quantus_metrics.games import row_keywords

_LEAST_EPOCHS, _LEAST_STEPS = 10, 400
#: Fewer validation rows than this would choose an epoch by chance.
_LEAST_VALIDATION = 10


class Refit:
    """A `train(x, y, seed)` that fits a scikit-learn classifier anew, with the same settings."""

    def __init__(self, estimator: Any) -> None:
        self.unfitted = require("sklearn.base", "quantus").clone(estimator)

    def __call__(self, x: Any, y: Any, seed: int) -> Any:
        new = copy.deepcopy(self.unfitted)
        seeds = {name: seed for name in new.get_params() if name.endswith("random_state")}
        return new.set_params(**seeds).fit(x, y)


@dataclass(frozen=True)
class Trainer:
    """A `train(x, y, seed)` for `KEAR` and `ROAR`, which fits copies of a torch classifier.

    It minimises cross-entropy by AdamW, with warm-up and cosine decay. From 100 rows on, it keeps
    the epoch that does best on a tenth of them. Global generators are left as they were.

    Parameters
    ----------
    network : nn.Module
        It is copied, and never changed.
    pretrained : bool, default False
        Fine-tune the network's weights, which must not have been fitted to the data at hand. By
        default, every weight is drawn anew.
    epochs : int, optional
        By default 10, or as many as make 400 steps.
    learning_rate : float, optional
        By default 1e-2 up to 100,000 weights, 1e-3 up to 30 million and 2e-4 beyond; a tenth of
        that if `pretrained`.
    batch_size : int, default 32
        Rows in one step.

    Examples
    --------
    >>> import torch
    >>> from quantus_metrics import Trainer
    >>> x = torch.randn(40, 5)
    >>> model = Trainer(torch.nn.Linear(5, 2), epochs=3)(x, (x[:, 0] > 0).long(), seed=0)
    """

    network: nn.Module
    _: KW_ONLY
    pretrained: bool = False
    epochs: int | None = None
    learning_rate: float | None = None
    batch_size: int = 32

    def __post_init__(self) -> None:
        if not isinstance(self.network, nn.Module) or not list(self.network.parameters()):
            raise TypeError(
                f"the default training needs a torch module with weights, not "
                f"{type(self.network).__name__}; pass your own train(x, y, seed)"
            )
        whole_number("batch_size", self.batch_size, minimum=1)
        if self.epochs is not None:
            whole_number("epochs", self.epochs, minimum=1)
        if self.learning_rate is not None and not 0 < self.learning_rate < math.inf:
            raise ValueError(f"learning_rate must be positive, not {self.learning_rate}")

    def __call__(self, x: Any, y: Any, seed: int) -> nn.Module:
        """Train a copy of the network, and return it in evaluation mode.

        Parameters
        ----------
        x : array or Tensor
            The inputs, with one row for each example.
        y : array or Tensor
            (examples,): their classes, from 0.
        seed : int
            Fixes the first weights and the batches.
        """
        inputs, seed = as_rows("x", x), whole_number("seed", seed, minimum=0)
        classes = as_classes("y", y, len(inputs))
        with torch.no_grad():  # or TorchScript's copies would hang on the originals' graph
            network = copy.deepcopy(self.network)
        if any(weight.dtype == torch.float16 for weight in network.parameters()):
            network.float()  # Adam's moments underflow in half precision
        with seeded(seed, next(network.parameters()).device):
            if not self.pretrained:
                _draw_weights(network)
            if not self.pretrained or not any(p.requires_grad for p in network.parameters()):
                for weight in network.parameters():
                    weight.requires_grad_()
            self._fit(network, _Loss(network, inputs, classes), torch.randperm(len(inputs)), seed)
        return network

    def _fit(self, network: nn.Module, loss: "_Loss", rows: Tensor, seed: int) -> None:
        validation, training = self._split(rows)
        # Even batches, since batch norm cannot take a last one of a single row.
        n_batches = max(min(math.ceil(len(training) / self.batch_size), len(training) // 2), 1)
        epochs = self.epochs or max(_LEAST_EPOCHS, math.ceil(_LEAST_STEPS / n_batches))
        rate = self._rate(network)

        def batches(_: int) -> Generator[Tensor, None, None]:
            yield from training[torch.randperm(len(training))].tensor_split(n_batches)

        def validation_loss() -> float:
            return float(torch.cat([*map(loss, validation.split(self.batch_size))]).sum())

        Loop(
            network,
            batches,
            lambda batch, _: loss(batch).mean(),
            lambda at: rate * _pace(at.total_steps, epochs * n_batches),
            epochs=epochs,
            seed=seed,
            validation_loss=validation_loss if len(validation) else None,
            weight_decay=0.01,
            clip=1.0,
            at=Position(history=[math.inf]),  # the untrained network is never the best
        ).run()

    def _split(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The rows that choose the epoch, and those to train on."""
        spare = len(rows) // 10 if len(rows) // 10 >= _LEAST_VALIDATION else 0
        return rows[:spare], rows[spare:]

    def _rate(self, network: nn.Module) -> float:
        count = sum(weight.numel() for weight in network.parameters())
        rate = 1e-2 if count <= 10**5 else 1e-3 if count <= 3 * 10**7 else 2e-4
        return self.learning_rate or (rate / 10 if self.pretrained else rate)


class _Unwatched(Watch):
    """The network in training is ours: its mode is the loop's, and its statistics must move."""

    def run(self, function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
        return function(*args, **keywords)


class _Loss:
    """Each row's cross-entropy, whether the network returns logits or probabilities."""

    def __init__(self, network: nn.Module, inputs: Tensor, classes: Tensor) -> None:
        self.classifier, self.classes = Classifier(network), classes
        self.classifier.model.watch = _Unwatched(network, evaluating=False)
        self.examples = Examples(inputs, Removal(feature_mask=0), self.classifier, name="x")
        network.eval()
        scores = self._scores(torch.arange(min(len(inputs), 8)))
        check_classes("y", classes, scores.shape[1])
        several = scores.shape[1] > 1 and bool(is_distribution(scores).all())
        self.probabilities = several or self.classifier.ends_in_probabilities

    def __call__(self, rows: Tensor) -> Tensor:
        scores = self._scores(rows).float()
        if scores.shape[1] == 1:
            scores = torch.cat([1 - scores if self.probabilities else 0 * scores, scores], 1)
        scores = scores.clamp(min=1e-12).log() if self.probabilities else scores
        classes = self.classes[rows, None].to(scores.device)
        return -scaled(scores, "log_probability").gather(1, classes)

    def _scores(self, rows: Tensor) -> Tensor:
        keywords = row_keywords(self.examples, rows, self.classifier)
        return as_table(self.classifier(self.examples.inputs[rows], **keywords))


def _pace(step: int, steps: int) -> float:
    return min((step + 1) / math.ceil(steps / 10), (1 + math.cos(math.pi * step / steps)) / 2)


@torch.no_grad()
def _draw_weights(network: nn.Module) -> None:
    """Leave nothing of the old weights: mark them all, let the layers reset, and fill the rest."""
    for weight in network.parameters():
        weight.fill_(math.nan)
    layers = list(network.modules())[::-1]  # a parent may overrule its children
    for layer in layers:
        reset = getattr(layer, "reset_parameters", getattr(layer, "_reset_parameters", None))
        if callable(reset):
            reset()
    spread = getattr(getattr(network, "config", None), "initializer_range", None)
    for layer in layers:
        if isinstance(layer, nn.Linear | nn.Embedding) and isinstance(spread, float):
            layer.weight.normal_(0, spread)  # what Hugging Face's transformers start from
        if isinstance(layer, nn.Embedding) and layer.padding_idx is not None:
            layer.weight[layer.padding_idx] = 0
        for name, tensor in chain(
            layer.named_parameters("", False), layer.named_buffers("", False)
        ):
            if name in ("running_mean", "running_var") or tensor.isnan().any():
                _fill(name, tensor)


def _fill(name: str, tensor: Tensor) -> None:
    if tensor.ndim < 2 and name in ("running_var", "weight", "gamma", "scale", "original0"):
        tensor.fill_(1)
    elif name == "running_mean" or "bias" in name:
        tensor.zero_()
    else:
        mixes = tensor.ndim == 2 or "weight" in name
        tensor.normal_(0, math.prod(tensor.shape[1:]) ** -0.5 if mixes else 0.02)
