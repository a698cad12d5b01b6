"""From a model and data to a `Trained`: the surrogate if there is one, and then the explainer."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from captum_gefa.engine.options import one_of
from captum_gefa.engine.seeds import derive
from captum_gefa.games.image.models import class_names
from captum_gefa.games.table.players import Players
from captum_gefa.storage.files import PathLike, read_tree, write_tree
from captum_gefa.storage.fingerprints import digest
from captum_gefa.training import seeded
from shap_adapters.learned.data import Data
from shap_adapters.learned.objectives import ExplainerObjective, SurrogateObjective
from shap_adapters.learned.recipes import PRESETS, Recipe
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

    def value_scale(self) -> Tensor:
        """(outputs,): about the size of one Shapley value."""
        return self.scale(self.removal.base) / self.removal.n_players**0.5


class Builder(ABC):
    """The networks of one method for one kind of data."""

    kind: str
    players: Players
    #: The settings that this kind has no use for, with the reason.
    unused: Mapping[str, str]
    unused_by_surrogate: Mapping[str, str]
    #: The pretrained weights that the networks start from, if any.
    start: Mapping[str, Tensor] | None = None

    @abstractmethod
    def surrogate(self, sample: Sample, recipe: Recipe) -> nn.Module:
        """A new surrogate."""

    @abstractmethod
    def explainer(self, sample: Sample, recipe: Recipe) -> nn.Module:
        """A new explainer. The surrogate has been trained by now."""

    def check(self, recipe: Recipe) -> None:  # noqa: B027
        """Refuse a recipe that does not suit the networks."""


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
    unused = dict(builder.unused)
    if isinstance(data, DataLoader):
        unused["batch_size"] = "the DataLoader makes the batches"
    if not isinstance(removal, MarginalRemoval):
        unused["references"] = "there is no background"
    own = dict.fromkeys(("normalisation", "penalty", "guided"), "it is a setting of the explainer")
    first, second = PRESETS[builder.kind][preset]
    first = first.changed(
        surrogate_settings or {}, {**unused, **own, **builder.unused_by_surrogate}
    )
    second = second.changed(settings, unused)
    if (
        second.coalitions % 2
        or second.validation_coalitions % 2
        or second.validation_coalitions < 4
    ):
        raise ValueError(
            "coalitions come in pairs, so coalitions and validation_coalitions must be even, and "
            "the latter at least 4"
        )
    for recipe in (first, second):
        builder.check(recipe)
    return first, second


class Checkpoint:
    """A folder with one file that says which run this is, and one for each network."""

    def __init__(self, folder: PathLike | None) -> None:
        self.folder = None if folder is None else Path(folder).expanduser()
        self.saved: dict[str, Any] | None = None
        if self.folder is not None and self.folder.is_file():
            raise ValueError(f"checkpoint must be a folder, but {self.folder} is a file")
        if (path := self.file("run")) is not None and path.exists():
            self.saved = read_tree(path, FORMAT, VERSION)[1]

    def file(self, name: str) -> Path | None:
        return self.folder and self.folder / f"{name}.safetensors"

    def seed(self, given: int | None) -> int:
        """The user's seed, else the interrupted run's, else one from torch's global generator."""
        if given is None and self.saved is not None:
            return int(self.saved["identity"]["seed"])
        return int(torch.randint(2**62, (), device="cpu")) if given is None else given

    def claim(self, identity: Mapping[str, Any], outputs: Tensor) -> None:
        """Start a run, or make sure that the one in the folder is the same."""
        if self.folder is None:
            return
        if self.saved is None:
            self.folder.mkdir(parents=True, exist_ok=True)
            if any((self.folder / f"{name}.safetensors").exists() for name in _STAGES):
                raise ValueError(f"checkpoint: {self.folder} holds other files; use a new folder")
            tree = {"identity": identity, "outputs": outputs}
            write_tree(self.folder / "run.safetensors", FORMAT, VERSION, tree)
            return
        changed = [name for name in identity if identity[name] != self.saved["identity"].get(name)]
        if changed or not similar(self.saved["outputs"], outputs):
            raise ValueError(
                f"checkpoint: {self.folder} was made with a different "
                f"{', '.join(changed or ['model or data'])}; use a new folder, or delete this one"
            )


def similar(one: Tensor, other: Tensor) -> bool:
    """Outputs that may be one model's, on another device or in another precision."""
    one, other = one.cpu().double(), other.cpu().double()
    return one.shape == other.shape and bool((one - other).norm() <= 0.02 * one.norm() + 1e-6)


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
    _check_size(removal.n_players, sample.outputs.shape[1])
    identity = {"seed": seed, "data": data.fingerprint(), "game": removal.fingerprint()}
    used = both if isinstance(removal, SurrogateRemoval) else both[1:]
    identity["setting"] = digest(builder.kind, [recipe.stated() for recipe in used])
    identity["network to start from"] = checkpoint.folder and digest(builder.start)
    checkpoint.claim(identity, sample.outputs)
    history: dict[str, list[float]] = {}

    def train(name: str, kind: Any, network: nn.Module, recipe: Recipe, centre: Tensor) -> Any:
        scale, own = sample.scale(centre), derive(seed, name)
        objective = kind(network, removal, recipe, scale, data.validation, own)
        path = checkpoint.file(name)
        history[name] = objective.minimise(data, path, name.capitalize(), show_progress)
        return objective

    if isinstance(removal, SurrogateRemoval):
        plain = removal.link == "identity" and sample.of_classes
        removal.surrogate_link = "softmax" if plain else removal.link
        with seeded(derive(seed, "new surrogate")):
            removal.surrogate = builder.surrogate(sample, both[0]).to(removal.device, torch.float32)
        train("surrogate", SurrogateObjective, removal.surrogate, both[0], sample.outputs.mean(0))
    removal.start(rows)
    with seeded(derive(seed, "new explainer")):
        network = builder.explainer(sample, both[1]).to(removal.device, torch.float32)
    objective = train("explainer", ExplainerObjective, network, both[1], removal.base)
    is_image = builder.kind != "table"
    trained = Trained(removal, network, builder.players, both[1].normalisation, is_image)
    trained.measure(objective)
    return replace(trained, output_names=output_names(removal), history=history)


def output_names(removal: Removal) -> list[str] | None:
    """A classifier's classes, where the model knows them."""
    if (model := removal.box.model) is None:
        return None
    names = model.output_names or class_names(model.source, None)
    return names if names and len(names) == len(removal.base) else None


def _check_size(n_players: int, n_outputs: int) -> None:
    if n_players * n_outputs > MAX_VALUES:
        raise ValueError(
            f"{n_players:,} players times {n_outputs:,} outputs is past the limit of "
            f"{MAX_VALUES:,} values per row; use groups=, or a model that returns fewer outputs"
        )
