"""From a model and data to a `Trained`: the surrogate if there is one, and then the explainer."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from captum_gefa.engine.options import one_of
from captum_gefa.engine.seeds import derive, drawn_seed
from captum_gefa.storage.files import PathLike
from captum_gefa.storage.fingerprints import digest
from captum_gefa.storage.store import Store
from captum_gefa.training import seeded
from shap_adapters.learned.data import Data
from shap_adapters.learned.objectives import ExplainerObjective, SurrogateObjective
from shap_adapters.learned.probes import SLACK, Probes, rounding
from shap_adapters.learned.recipes import PRESETS, UNUSED, Recipe
from shap_adapters.learned.removal import MarginalRemoval, Removal, SurrogateRemoval
from shap_adapters.learned.trained import Trained

FORMAT, VERSION = "captum-gefa training run", 1
#: The most players, and players times outputs, that a network is built for.
MAX_PLAYERS, MAX_VALUES = 2**16, 2**22
_STAGES = ("surrogate", "explainer")


@dataclass(frozen=True)
class Sample:
    """What a network's shape and units follow from."""

    data: Data
    removal: Removal
    #: A few training rows, and the model's outputs on them through the link.
    rows: Tensor
    outputs: Tensor

    @property
    def of_classes(self) -> bool:
        """The outputs are probabilities or their logarithms, and share one scale."""
        return self.removal.link != "identity" or bool(self.removal.box.probabilities)

    def scale(self, centre: Tensor) -> Tensor:
        """(outputs,): how far the outputs are from `centre`, as a root mean square."""
        squares = (self.outputs - centre).square().mean(0)
        squares = squares.mean().expand_as(squares) if self.of_classes else squares
        return torch.where(squares > 1e-30, squares.sqrt(), 1)

    def is_near(self, other: Tensor) -> bool:
        """Whether these may be the model's outputs, on another device or with other noise."""
        own, other = self.outputs.cpu(), other.cpu()
        if own.shape != other.shape:
            return False
        miss = (own - other).norm() - rounding(self.removal, own) * own.numel() ** 0.5
        if miss <= SLACK * (own - own.mean(0)).norm():
            return True
        return bool(miss <= 3 * (own - self.removal.model_outputs(self.rows).cpu()).norm())

    def value_scale(self) -> Tensor:
        """(outputs,): about the size of one Shapley value."""
        return self.scale(self.removal.base) / self.removal.players.count**0.5


class Builder(ABC):
    """The networks of one method for one kind of data."""

    kind: str
    #: The blocks that `frozen_blocks` may count.
    depth = 0
    #: The pretrained weights that the networks start from, if any.
    start: Mapping[str, Tensor] | None = None

    @abstractmethod
    def surrogate(self, sample: Sample, recipe: Recipe) -> nn.Module:
        """A new surrogate."""

    @abstractmethod
    def explainer(self, sample: Sample, recipe: Recipe) -> nn.Module:
        """A new explainer. The surrogate has been trained by now."""


def recipes(
    builder: Builder,
    removal: Removal,
    data: Any,
    preset: str,
    settings: Mapping[str, Any],
    surrogate_settings: Mapping[str, Any] | None,
) -> tuple[Recipe, Recipe]:
    """The surrogate's recipe and the explainer's, with the user's changes checked."""
    one_of("preset", preset, ("default", "paper"))
    if not isinstance(surrogate_settings, Mapping | None):
        raise TypeError(f"surrogate_settings must be a dict, not {surrogate_settings!r}")
    if surrogate_settings and not isinstance(removal, SurrogateRemoval):
        raise ValueError("surrogate_settings: a game with baselines or background has no surrogate")
    unused = dict(UNUSED[builder.kind])
    if isinstance(data, DataLoader):
        unused["batch_size"] = "the DataLoader makes the batches"
    if not isinstance(removal, MarginalRemoval):
        unused["references"] = "there is no background"
    own = dict.fromkeys(("normalisation", "penalty", "guided"), "it is a setting of the explainer")
    if builder.kind == "image":
        own["width"] = "the surrogate is a ResNet-18, or yours"
    first, second = PRESETS[builder.kind][preset]
    first = first.changed(surrogate_settings or {}, unused | own)
    second = second.changed(settings, unused)
    pairs, odd = divmod(second.validation_coalitions, 2)
    if second.coalitions % 2 or odd or pairs < 2:
        raise ValueError(
            "coalitions come in pairs, so coalitions and validation_coalitions must be even, and "
            "the latter at least 4"
        )
    if (frozen := max(first.frozen_blocks, second.frozen_blocks)) > builder.depth:
        raise ValueError(f"frozen_blocks is {frozen}, but the ViT has {builder.depth}")
    return first, second


class Checkpoint:
    """A folder with one file that says which run this is, and one for each network."""

    def __init__(self, folder: PathLike | None) -> None:
        self.store = Store(FORMAT, VERSION, folder, "checkpoint")
        self.folder, self.saved = self.store.root, self.store.get("run")

    def seed(self, given: int | None) -> int:
        """The user's seed, else the interrupted run's, else one from torch's global generator."""
        if given is None and self.saved is not None:
            return int(self.saved["identity"]["seed"])
        return drawn_seed() if given is None else given

    def claim(self, identity: Mapping[str, Any], sample: Sample) -> None:
        """Start a run, or make sure that the one in the folder is the same."""
        if self.saved is None:
            if any(path and path.exists() for path in map(self.store.path, _STAGES)):
                raise ValueError(f"checkpoint: {self.folder} holds other files; use a new folder")
            self.store.put("run", {"identity": identity, "outputs": sample.outputs})
            return
        changed = [name for name in identity if identity[name] != self.saved["identity"].get(name)]
        if changed or not sample.is_near(self.saved["outputs"]):
            raise ValueError(
                f"checkpoint: {self.folder} was made with a different "
                f"{', '.join(changed or ['model or data'])}; use a new folder, or delete this one"
            )


def fit(
    builder: Builder,
    removal: Removal,
    data: Data,
    both: tuple[Recipe, Recipe],
    seed: int,
    checkpoint: Checkpoint,
    show_progress: bool,
) -> Trained:
    """Train the networks."""
    rows = data.sample(256 if builder.kind == "table" else 32)
    removal.check_batches(rows)
    sample = Sample(data, removal, rows, removal.model_outputs(rows))
    if (n_players := removal.players.count) * (n_outputs := sample.outputs.shape[1]) > MAX_VALUES:
        raise ValueError(
            f"{n_players:,} players times {n_outputs:,} outputs is past the limit of "
            f"{MAX_VALUES:,} values per row; use groups=, or a model that returns fewer outputs"
        )
    identity = {"seed": seed, "data": data.fingerprint(), "game": removal.fingerprint()}
    used = both if isinstance(removal, SurrogateRemoval) else both[1:]
    identity["setting"] = digest(builder.kind, [recipe.stated() for recipe in used])
    if builder.kind == "vit" and checkpoint.saved:  # a ViT of version 1 had no guide
        unguided = (both[0], replace(both[1], guided=False))
        then = digest("vit", [own.stated() for own in unguided])
        if then == checkpoint.saved["identity"]["setting"]:
            both, identity["setting"] = unguided, then
    identity["network to start from"] = checkpoint.folder and digest(builder.start)
    checkpoint.claim(identity, sample)
    probes = Probes.log(removal, rows)
    history: dict[str, list[float]] = {}

    def train(name: str, kind: Any, network: nn.Module, recipe: Recipe, centre: Tensor) -> None:
        scale, own = sample.scale(centre), derive(seed, name)
        objective = kind(network, removal, recipe, scale, data.validation, own)
        path = checkpoint.store.path(name)
        history[name] = objective.minimise(data, path, name.capitalize(), show_progress)

    if isinstance(removal, SurrogateRemoval):
        plain = removal.link == "identity" and sample.of_classes
        removal.surrogate_link = "softmax" if plain else removal.link
        with seeded(derive(seed, "new surrogate")):
            removal.surrogate = builder.surrogate(sample, both[0]).to(removal.device, torch.float32)
        train("surrogate", SurrogateObjective, removal.surrogate, both[0], sample.outputs.mean(0))
    removal.start(rows)
    with seeded(derive(seed, "new explainer")):
        network = builder.explainer(sample, both[1]).to(removal.device, torch.float32)
    train("explainer", ExplainerObjective, network, both[1], removal.base)
    is_image, names = builder.kind != "table", removal.box.names
    trained = Trained(removal, network, both[1].normalisation, is_image, names, history)
    if (known := checkpoint.store.get("error")) is None:
        trained.measure(
            data.validation, both[1].validation_coalitions, derive(seed, "error"), temper=True
        )
        checkpoint.store.put("error", known := {"error": trained.error, "trust": trained.trust})
    return replace(trained, probes=probes, **known)
