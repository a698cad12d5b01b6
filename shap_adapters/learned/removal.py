"""The game that an explainer learns: what it means for a player to be absent."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from captum_gefa.engine.queries.asking import ask
from captum_gefa.engine.queries.checks import settle
from captum_gefa.engine.queries.game import Queries, as_sums
from captum_gefa.games.base import ModelGame, set_batch_size
from captum_gefa.games.table.averaged import AveragedGame, Link
from captum_gefa.games.table.players import Players
from captum_gefa.games.tensor.game import TensorGame
from captum_gefa.models import Model
from captum_gefa.models.assumptions import BATCHES, Assumptions
from captum_gefa.models.forms import auto_batch_size, row_size_of
from captum_gefa.models.modules import device_of
from captum_gefa.storage.fingerprints import digest
from shap_adapters.learned.black_box import BlackBox, are_probabilities, linked

BatchSize = int | str


@dataclass
class Removal(ABC):
    """Games for any rows. Their outputs are flat, and have been through the link."""

    name: ClassVar[str]
    box: BlackBox
    link: str
    players: Players
    device: torch.device
    #: (outputs,): the value of the empty coalition, set by `start`.
    base: Tensor = field(init=False)

    @cached_property
    def groups(self) -> Tensor:
        """(1, *shape of a row): each element's player."""
        return torch.tensor(self.players.of_element).view(1, *self.box.codec.shape)

    @property
    def references(self) -> Tensor | None:
        """The rows that stand in for absent players, if any do."""
        return getattr(self, "baseline", getattr(self, "background", None))

    @abstractmethod
    def game(self, rows: Tensor, batch_size: BatchSize = "auto") -> ModelGame:
        """The game of these rows."""

    def declared(self, stochastic: bool | None) -> Self:
        """The same game, with the user's word on whether the model is random."""
        if stochastic is None or self.box.model is None:
            return self
        removal = copy.copy(self)
        removal.box = replace(self.box, model=Model(self.box.source, stochastic))
        return removal

    def fingerprint(self) -> str:
        """A hash of what the user chose."""
        references = [getattr(self, name, None) for name in ("baseline", "background", "weights")]
        return digest(self.link, self.groups, references)

    def check_batches(self, rows: Tensor) -> None:
        """Find out whether the model treats the rows of a batch apart. It gets only whole rows."""
        whole = {"baselines": rows[-2:], "feature_mask": torch.zeros_like(self.groups)}
        settle(game := _ModelGame(self, self.box, rows[:2], "auto", None, **whole))
        self.box.mixes_rows = not game.assumptions.holds(BATCHES)

    def start(self, rows: Tensor) -> None:
        """Find the base value. Any row serves."""
        self.base = as_sums(_ends(self.game(rows[:1]), present=False)[0], self.device)

    def full(self, rows: Tensor, batch_size: BatchSize = "auto") -> Tensor:
        """(rows, outputs): the value of the full coalition, for one query each."""
        return self.model_outputs(rows, batch_size)

    def values(self, rows: Tensor, masks: Tensor, references: int, rng: torch.Generator) -> Tensor:
        """(rows, coalitions, outputs) for pairs of masks, or an unbiased estimate of that."""
        return as_sums(_on_masks(self.game(rows), masks), self.device)

    def raw_outputs(self, rows: Tensor, batch_size: BatchSize = "auto") -> Tensor:
        """What the model itself returns for whole rows."""
        game = _ModelGame(self, self.box, rows, batch_size)
        return as_sums(_ends(game, present=True), self.device)

    def model_outputs(self, rows: Tensor, batch_size: BatchSize = "auto") -> Tensor:
        """The same through the link."""
        return self._linked(self.raw_outputs(rows, batch_size))

    def _linked(self, outputs: Tensor) -> Tensor:
        if "softmax" in self.link and sum(size > 1 for size in self.box.output_shape or ()) > 1:
            raise ValueError(
                f"link={self.link!r} needs one axis of classes, but the model's output per row "
                f"has shape {self.box.output_shape}"
            )
        if self.box.probabilities is None:
            self.box.probabilities = are_probabilities(outputs.flatten(0, -2))
        return linked(self.link, outputs, self.box.probabilities)


@dataclass
class BaselineRemoval(Removal):
    """An absent player takes its values from one row."""

    name = "baseline"
    baseline: Tensor

    def game(self, rows: Tensor, batch_size: BatchSize = "auto") -> ModelGame:
        def scores(masked: Tensor) -> Tensor:
            return self._linked(self.box(masked))

        return _ModelGame(self, scores, rows, batch_size, baselines=self.baseline)


@dataclass
class MarginalRemoval(Removal):
    """The link of the model's mean over background rows."""

    name = "marginal"
    background: Tensor
    weights: Tensor
    #: (references, outputs): what the model returns for the background, set by `start`.
    empty: Tensor = field(init=False)

    @property
    def is_mean(self) -> bool:
        """The link changes nothing, so the game is a mean of baseline games."""
        return self.link == "identity" or (
            bool(self.box.probabilities) and self.link != "log_softmax"
        )

    def start(self, rows: Tensor) -> None:
        self.empty = self.raw_outputs(self.background)
        self.base = self._linked(self.weights.to(self.empty)[None] @ self.empty)[0]

    def game(self, rows: Tensor, batch_size: BatchSize = "auto") -> ModelGame:
        pool = _PoolGame(self, rows, batch_size)
        return pool if self.is_mean else AveragedGame(pool, _RowLink(self._linked))

    def values(self, rows: Tensor, masks: Tensor, references: int, rng: torch.Generator) -> Tensor:
        if not self.is_mean:
            return super().values(rows, masks, references, rng)
        game, (n_rows, n_masks, _) = self.game(rows), masks.shape
        if len(self.weights) <= references:
            chosen = torch.arange(len(self.weights)).expand(n_rows, n_masks, -1)
            outputs = _on_masks(game, masks, chosen).to(self.empty)
            return torch.einsum("nmrk,r->nmk", outputs, self.weights.to(outputs))
        count = n_rows * n_masks // 2 * references
        chosen = torch.multinomial(self.weights, count, replacement=True, generator=rng)
        chosen = chosen.view(n_rows, -1, references).repeat_interleave(2, dim=1)
        means = _on_masks(game, masks, chosen).mean(2).to(self.empty)
        # What the drawn rows themselves are off by has mean zero, and explains much of the noise.
        absent = 1 - masks.to(means).mean(2, keepdim=True)
        return means - absent * (self.empty[chosen.to(self.device)].mean(2) - self.base)


@dataclass
class SurrogateRemoval(Removal):
    """A network that was trained on masked rows answers for the model."""

    name = "surrogate"
    surrogate: nn.Module = field(init=False)
    #: From the surrogate's outputs to the explained ones.
    surrogate_link: str = field(init=False)

    def game(self, rows: Tensor, batch_size: BatchSize = "auto") -> ModelGame:
        return _SurrogateGame(self, rows, batch_size)

    def full(self, rows: Tensor, batch_size: BatchSize = "auto") -> Tensor:
        return _ends(self.game(rows, batch_size), present=True)


class _ModelGame(TensorGame):
    """Masks encoded rows for `scores`, which decodes them for the model."""

    def __init__(
        self,
        removal: Removal,
        scores: Callable[[Tensor], Tensor],
        rows: Tensor,
        batch_size: BatchSize,
        device: str | None = None,
        **how: Any,
    ) -> None:
        how.setdefault("feature_mask", removal.groups)
        super().__init__(
            removal.box.model,
            rows.to(device or removal.box.device(removal.device)),
            batch_size=1 if removal.box.mixes_rows else batch_size,
            aligned=False,
            **how,
        )
        self._scores = scores
        self.assumptions = Assumptions(self.model)  # it takes none of a TensorGame's shortcuts

    def evaluate(self, queries: Queries) -> Tensor:
        return self._scores(self.masked(queries)[0])


class _PoolGame(_ModelGame):
    """Its background's own outputs were paid for in training, if the model repeats them."""

    def __init__(self, removal: MarginalRemoval, rows: Tensor, batch_size: BatchSize) -> None:
        device = None if removal.is_mean else "cpu"
        super().__init__(
            removal, removal.box, rows, batch_size, device, background=removal.background
        )
        self.background_weights = as_sums(removal.weights, self.device)
        self.known = as_sums(removal.empty, self.device)

    def background_outputs(self, references: Tensor) -> tuple[Tensor, int]:
        if self.repeatable:
            return self.known[None, references], 0
        nobody, pool = torch.zeros(1, 1, self.n_players).bool(), references.cpu()
        return _on_masks(self, nobody, pool.view(1, 1, -1))[0], len(pool)


class _SurrogateGame(ModelGame):
    def __init__(self, removal: SurrogateRemoval, rows: Tensor, batch_size: BatchSize) -> None:
        self._removal, self.device = removal, device_of([removal.surrogate], removal.device)
        self._rows = rows.to(self.device, torch.float32)
        self.n_examples, self.n_players = len(rows), removal.players.count
        most = auto_batch_size(self.device, row_size_of(rows), [removal.surrogate])
        set_batch_size(self, batch_size, "batch_size", row_size_of(rows), most=most)

    def evaluate(self, queries: Queries) -> Tensor:
        outputs = self._removal.surrogate(self._rows[queries.examples], queries.masks)
        return linked(self._removal.surrogate_link, outputs.float())

    def fingerprint(self) -> dict[str, str]:
        return {"inputs": digest(self._rows)}


class _RowLink(Link):
    """A link that needs a whole row of outputs, as softmax does."""

    def __call__(self, outputs: Tensor) -> Tensor:
        return self.function(outputs)


def _ends(game: ModelGame, present: bool) -> Tensor:
    masks = torch.full((game.n_examples, 1, game.n_players), present)
    return _on_masks(game, masks)[:, 0]


def _on_masks(game: ModelGame, masks: Tensor, references: Tensor | None = None) -> Tensor:
    """(rows, coalitions, [references,] outputs) for masks of (rows, coalitions, players)."""
    shape = masks.shape[:2] if references is None else references.shape
    flat = masks.flatten(0, 1).repeat_interleave(shape[2:].numel(), dim=0).to(game.device)
    examples = torch.arange(len(masks), device=game.device).repeat_interleave(shape[1:].numel())
    queries = Queries(flat, examples, torch.zeros_like(examples))
    if references is not None:
        queries = replace(queries, references=references.flatten().to(game.device))
    return ask(game, queries).unflatten(0, shape)
