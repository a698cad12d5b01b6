"""What the surrogate and the explainer minimise."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from captum_gefa.engine.seeds import derive
from captum_gefa.models.devices import auto_batch_size, row_size_of
from shap_adapters.learned.black_box import linked
from shap_adapters.learned.data import Batch
from shap_adapters.learned.recipes import Recipe
from shap_adapters.learned.removal import Removal, SurrogateRemoval
from shap_adapters.learned.sampling import kernel_pairs, squared_error, uniform_masks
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


class Cache:
    """What is the same for a row in every epoch, such as the model's output, by row number."""

    def __init__(self, n_rows: int) -> None:
        self.n_rows = n_rows
        #: Per name: the table, and which of its rows are filled.
        self.tables: dict[str, list[Tensor]] = {}

    def get(self, name: str, numbers: Tensor | None, compute: Callable[[], Tensor]) -> Tensor:
        """The float32 entries of these rows, on the CPU if they were kept."""
        entry = self.tables.get(name)
        if numbers is not None and entry is not None and entry[1][numbers].all():
            return entry[0][numbers]
        with torch.no_grad():
            fresh = compute().float()
        if numbers is not None and self.n_rows * fresh[0].numel() <= MAX_CACHED:
            if entry is None:
                table = torch.zeros(self.n_rows, *fresh.shape[1:], dtype=fresh.dtype)
                entry = self.tables[name] = [table, torch.zeros(self.n_rows, dtype=torch.bool)]
            entry[0][numbers] = fresh.cpu()
            entry[1][numbers] = True
        return fresh


class Objective(ABC):
    """A network's loss on random coalitions, and on fixed ones for validation."""

    def __init__(
        self,
        network: nn.Module,
        removal: Removal,
        recipe: Recipe,
        scale: Tensor,
        validation: Tensor,
        n_rows: int,
        seed: int,
    ) -> None:
        self.network, self.removal, self.recipe = network, removal, recipe
        self.device, self.validation, self.seed = removal.device, validation, seed
        #: (outputs,): the typical size of an output's change, which losses are measured in.
        self.scale = scale.to(self.device, torch.float32)
        self.cache, self._validation_cache = Cache(n_rows), Cache(len(validation))
        self.low_precision = _low_precision(self.device, recipe.mixed_precision)

    @property
    def caches(self) -> list[Cache]:
        return [self.cache, self._validation_cache]

    @abstractmethod
    def losses(self, batch: Batch, rng: torch.Generator, training: bool) -> Tensor:
        """(rows,)."""

    def validation_loss(self) -> float:
        """The mean loss on the validation rows, with the same coalitions every time."""
        with torch.no_grad():
            losses = [self.losses(batch, rng, False) for batch, rng in self._validation_batches()]
        return float(torch.cat(losses).mean())

    def _validation_batches(self) -> Iterator[tuple[Batch, torch.Generator]]:
        # Sized for the CPU on any device, so that a checkpoint's coalitions can be drawn again.
        size = auto_batch_size(torch.device("cpu"), row_size_of(self.validation), [self.network])
        masks = self.recipe.validation_coalitions * self.removal.n_players
        size = max(min(size, _MASK_ELEMENTS // masks), 1)
        for index, numbers in enumerate(torch.arange(len(self.validation)).split(size)):
            rng = torch.Generator().manual_seed(derive(self.seed, index))
            yield Batch(self.validation[numbers], numbers), rng

    def _cached(
        self, name: str, batch: Batch, training: bool, compute: Callable[[], Tensor]
    ) -> Tensor:
        cache = self.cache if training else self._validation_cache
        return cache.get(name, batch.numbers, compute).to(self.device)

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
        masks = uniform_masks((count, len(wanted)), removal.n_players, rng).to(self.device)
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
        raw, values, total, _, residuals = self._fit(batch, rng, training)
        losses = (residuals / self.scale).square().mean((1, 2))
        if self.recipe.penalty:
            gap = (raw.sum(2) - total) / self.scale
            losses = losses + self.recipe.penalty * gap.square().mean(1)
        return values.shape[2] * losses

    def validation_errors(self) -> tuple[Tensor, Tensor]:
        """Each (rows, outputs), averaged over players: squared errors, and squared values."""
        errors, sizes = [], []
        with torch.no_grad():
            for batch, rng in self._validation_batches():
                _, values, total, masks, residuals = self._fit(batch, rng, False)
                errors.append(squared_error(masks, residuals, total - values.sum(2)))
                sizes.append(values.square().mean(2))
        return torch.cat(errors).cpu(), torch.cat(sizes).cpu()

    def _fit(self, batch: Batch, rng: torch.Generator, training: bool) -> tuple[Tensor, ...]:
        removal, recipe = self.removal, self.recipe
        count = recipe.coalitions if training else recipe.validation_coalitions
        masks = kernel_pairs(len(batch.rows), count // 2, removal.n_players, rng)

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
        masks = masks.to(self.device)
        return raw, values, total, masks, gains - masks.float() @ values.mT

    def _predict(self, batch: Batch, training: bool) -> Tensor:
        network: Any = self.network
        rows = batch.rows.to(self.device, torch.float32)
        with self._autocast() if training else nullcontext():
            if not self.recipe.frozen_blocks:
                return network(rows).float()
            features = self._cached("features", batch, training, lambda: network.frozen_part(rows))
            return network.trained_part(features).float()


def _low_precision(device: torch.device, wanted: bool | None) -> torch.dtype | None:
    if not (device.type == "cuda" if wanted is None else wanted):
        return None
    if device.type == "cuda" and torch.cuda.get_device_capability(device)[0] < 8:
        return torch.float16
    return torch.bfloat16
