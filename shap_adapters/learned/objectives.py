"""What the surrogate and the explainer minimise."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from captum_gefa.engine.seeds import derive
from captum_gefa.models.forms import auto_batch_size, row_size_of
from captum_gefa.training import Loop
from shap_adapters.learned.black_box import linked
from shap_adapters.learned.data import Batch, Data
from shap_adapters.learned.guide import READER_RATE
from shap_adapters.learned.recipes import Recipe
from shap_adapters.learned.removal import Removal, SurrogateRemoval
from shap_adapters.learned.sampling import kernel_pairs, uniform_masks
from shap_adapters.learned.unet import unshared

#: The most numbers that are kept under one name: 1 GiB.
MAX_CACHED = 2**28
_MASK_ELEMENTS = 2**22


def normalised(values: Tensor, total: Tensor, normalisation: str) -> Tensor:
    """(rows, outputs, players) values, made to add up to (rows, outputs) `total`."""
    sums = values.sum(2)
    if normalisation == "additive":
        return values + ((total - sums) / values.shape[2])[..., None]
    if normalisation == "multiplicative":
        return values * (total / sums)[..., None]
    return values


@dataclass
class Objective(ABC):
    """A network's loss on random coalitions, and on fixed ones for validation."""

    network: nn.Module
    removal: Removal
    recipe: Recipe
    #: (outputs,): the typical size of an output's change, which losses are measured in.
    scale: Tensor
    validation: Tensor
    seed: int

    def __post_init__(self) -> None:
        self.device, self._n_rows = self.removal.device, 0
        self.scale = self.scale.to(self.device, torch.float32)
        self.low_precision = _low_precision(self.device, self.recipe.mixed_precision)
        #: For training and for validation, by name: a table, and which of its rows are filled.
        self._caches: list[dict[str, list[Tensor]]] = [{}, {}]

    def minimise(self, data: Data, path: Path | None, label: str, shown: bool) -> list[float]:
        """Train the network and freeze it. Returns the validation losses."""
        recipe, seed, self._n_rows = self.recipe, derive(self.seed, "steps"), len(data.rows)
        steps = data.steps(recipe.batch_size, recipe.min_steps)
        reader = getattr(self.network, "reader", None)
        loop = Loop(
            self.network,
            lambda epoch: data.epoch(recipe.batch_size, recipe.min_steps, derive(seed, epoch)),
            lambda batch, rng: self.losses(batch, rng, True).mean(),
            lambda at: recipe.rate(at, steps),
            epochs=recipe.epochs,
            seed=seed,
            validation_loss=self.validation_loss,
            patience=recipe.patience,
            weight_decay=recipe.weight_decay,
            clip=recipe.clip,
            faster=reader and (reader, max(READER_RATE / recipe.learning_rate, 1)),
            half=self.low_precision == torch.float16,
            checkpoint=path,
            caches=self._caches,
        )
        loop.run(label, steps, shown)
        self.network.requires_grad_(False)
        return loop.at.history

    @abstractmethod
    def losses(self, batch: Batch, rng: torch.Generator, training: bool) -> Tensor:
        """(rows,)."""

    def validation_loss(self) -> float:
        """The mean loss on the validation rows, with the same coalitions every time."""
        losses = [self.losses(batch, rng, False) for batch, rng in self._validation_batches()]
        return float(torch.cat(losses).mean())

    def _validation_batches(self) -> Iterator[tuple[Batch, torch.Generator]]:
        # Sized for the CPU on any device, so that a checkpoint's coalitions can be drawn again.
        size = auto_batch_size(torch.device("cpu"), row_size_of(self.validation), [self.network])
        masks = self.recipe.validation_coalitions * self.removal.players.count
        size = max(min(size, _MASK_ELEMENTS // masks), 1)
        for index, numbers in enumerate(torch.arange(len(self.validation)).split(size)):
            rng = torch.Generator().manual_seed(derive(self.seed, index))
            yield Batch(self.validation[numbers], numbers), rng

    def _cached(
        self, name: str, batch: Batch, training: bool, compute: Callable[[], Tensor]
    ) -> Tensor:
        """What is the same for a row in every epoch, such as the model's output, in float32."""
        cache, numbers = self._caches[not training], batch.numbers
        n_rows = self._n_rows if training else len(self.validation)
        if numbers is not None and name in cache and cache[name][1][numbers].all():
            return cache[name][0][numbers].to(self.device)
        with torch.no_grad():
            fresh = compute().float()
        if numbers is not None and n_rows * fresh[0].numel() <= MAX_CACHED:
            if name not in cache:
                table = torch.zeros(n_rows, *fresh.shape[1:], dtype=fresh.dtype)
                cache[name] = [table, torch.zeros(n_rows, dtype=torch.bool)]
            cache[name][0][numbers] = fresh.cpu()
            cache[name][1][numbers] = True
        return fresh.to(self.device)

    def _autocast(self) -> AbstractContextManager[Any]:
        if self.low_precision is None:
            return nullcontext()
        return torch.autocast(self.device.type, self.low_precision)


class SurrogateObjective(Objective):
    """Predict the model's output on the whole row from a part of it.

    KL divergence for probabilities, else squared error: the conditional mean minimises both.
    """

    removal: SurrogateRemoval

    def losses(self, batch: Batch, rng: torch.Generator, training: bool) -> Tensor:
        removal, recipe = self.removal, self.recipe
        count = recipe.coalitions if training else recipe.validation_coalitions
        wanted = self._cached("model", batch, training, lambda: removal.model_outputs(batch.rows))
        masks = uniform_masks((count, len(wanted)), removal.players.count, rng).to(self.device)
        rows = batch.rows.to(self.device, torch.float32)
        with self._autocast():
            if training:
                outputs = self.network(torch.cat([rows] * count), masks.flatten(0, 1))
            else:
                outputs = torch.cat([self.network(rows, own) for own in masks])
        return self._divergence(outputs.float().unflatten(0, (count, -1)), wanted).mean(0)

    def _divergence(self, outputs: Tensor, wanted: Tensor) -> Tensor:
        link = self.removal.surrogate_link
        if link == "identity":
            return ((outputs - wanted) / self.scale).square().mean(-1)
        wanted = wanted.exp() if link == "log_softmax" else wanted
        if link == "sigmoid" or outputs.shape[-1] == 1:
            outputs = torch.stack([outputs, torch.zeros_like(outputs)], -1)
            wanted = torch.stack([wanted, 1 - wanted], -1)
        logs = linked("log_softmax", outputs)
        return functional.kl_div(logs, wanted.expand_as(logs), reduction="none").flatten(2).sum(2)


class ExplainerObjective(Objective):
    """Least squares under the Shapley kernel, whose minimiser is the Shapley value."""

    def losses(self, batch: Batch, rng: torch.Generator, training: bool) -> Tensor:
        raw, total, residuals = self._fit(batch, rng, training)
        residuals, total = residuals / self.scale, total / self.scale
        losses = residuals.square().mean((1, 2))
        if self.recipe.penalty:
            losses = losses + self.recipe.penalty * (raw.sum(2) / self.scale - total).square().mean(
                1
            )
        return raw.shape[2] * losses

    def _fit(self, batch: Batch, rng: torch.Generator, training: bool) -> tuple[Tensor, ...]:
        removal, recipe = self.removal, self.recipe
        count = recipe.coalitions if training else recipe.validation_coalitions
        masks = kernel_pairs(len(batch.rows), count // 2, removal.players.count, rng)

        def play() -> Tensor:
            ours = isinstance(removal, SurrogateRemoval)  # the user's model keeps its precision
            with self._autocast() if ours and training else nullcontext():
                return removal.values(batch.rows, masks, recipe.references, rng) - removal.base

        gains = play().float() if training else self._cached("gains", batch, training, play)
        total = self._cached(
            "total", batch, training, lambda: removal.full(batch.rows) - removal.base
        )
        raw = unshared(self._predict(batch, training), total)
        values = normalised(raw, total, recipe.normalisation)
        return raw, total, gains - masks.to(self.device).float() @ values.mT

    def _predict(self, batch: Batch, training: bool) -> Tensor:
        network: Any = self.network
        rows = batch.rows.to(self.device, torch.float32)
        with self._autocast() if training else nullcontext():
            if not self.recipe.frozen_blocks:
                return network(rows).float()
            features = self._cached("features", batch, training, lambda: network.frozen_part(rows))
            if not self.recipe.guided:
                return network.trained_part(features).float()
            alone = self._cached("alone", batch, training, lambda: network.guide(rows))
            return network.trained_part(features, alone).float()


def _low_precision(device: torch.device, wanted: bool | None) -> torch.dtype | None:
    if not (device.type == "cuda" if wanted is None else wanted):
        return None
    if device.type == "cuda" and torch.cuda.get_device_capability(device)[0] < 8:
        return torch.float16
    return torch.bfloat16
