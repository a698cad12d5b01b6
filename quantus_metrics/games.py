"""The games of a batch of examples, which do a metric's masking and batching."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from captum_gefa.engine.queries.game import Queries, as_sums, moved
from captum_gefa.games.base import set_batch_size
from captum_gefa.games.tensor.game import TensorGame
from captum_gefa.games.text.masked_ids import MaskedIds
from captum_gefa.games.text.token_game import TokenGame
from captum_gefa.models.assumptions import PADDING, Assumptions
from captum_gefa.models.embeddings import unused_id
from captum_gefa.models.forms import row_size_of
from captum_gefa.storage.fingerprints import digest
from quantus_metrics.arrays import rows_of
from quantus_metrics.classifier import Classifier
from quantus_metrics.examples import Examples

#: From the model's scores, and each row's example within the batch, to the game's outputs.
Read = Callable[[Tensor, Tensor], Tensor]


class _Batch:
    """What both kinds of game know of their rows."""

    examples: Examples
    rows: slice
    #: (players,): the feature that each player is.
    ids: Tensor

    def example_name(self, example: int) -> str:
        return f"example {self.rows.start + example}"


class ValueGame(_Batch, TensorGame):
    """Removed elements take the values of the baseline, or of a row of the pool.

    With `shows_mask`, the model's second input is a bool tensor that is True where they stay.
    """

    def __init__(
        self,
        examples: Examples,
        rows: slice,
        classifier: Classifier,
        read: Read,
        batch_size: int | str,
        shows_mask: bool = False,
    ) -> None:
        self.examples, self.rows, self.classifier, self._read = examples, rows, classifier, read
        inputs = moved(examples.inputs[rows], classifier.device)
        self._by_row = row_keywords(examples, rows, classifier)
        features = rows_of(examples.features, rows)
        mask = (inputs.new_ones(len(inputs), *features.shape[1:], dtype=torch.bool),) * shows_mask
        super().__init__(
            classifier.model,
            (inputs, *mask),
            feature_mask=(features,) * (1 + shows_mask),
            frozen=(features < 0,) * (1 + shows_mask),
            aligned=False,
            **_references(examples, rows, shows_mask),
        )
        if examples.weights is not None:
            self.background_weights = as_sums(examples.weights, self.device)
        set_batch_size(self, batch_size, "batch_size", row_size_of(inputs), classifier.model)
        if examples.is_tokens and _takes_one_row(classifier):
            self.batch_size = 1

    def evaluate(self, queries: Queries) -> Tensor:
        by_row = {name: value[queries.examples] for name, value in self._by_row.items()}
        inputs, *mask = self.masked(queries)
        keywords = self.examples.keywords | by_row
        scores = self.classifier(self.examples.decoded(inputs), *mask, **keywords)
        return self._read(scores, queries.examples)


class IdGame(_Batch, TokenGame):
    """Removed tokens are dropped, embedded as zeros, or replaced by one id."""

    def __init__(
        self,
        examples: Examples,
        rows: slice,
        classifier: Classifier,
        read: Read,
        batch_size: int | str,
    ) -> None:
        self.examples, self.rows, self.classifier, self.read = examples, rows, classifier, read
        super().__init__(masked_ids(examples, rows, classifier), examples.n_features)
        self.ids = torch.arange(self.n_players, device=self.device)
        self.set_batching(batch_size)
        self.stochastic, self.assumptions = (
            classifier.model.stochastic,
            Assumptions(classifier.model),
        )
        self._takes_mask = classifier.takes_mask or "attention_mask" in examples.row_keywords
        if _takes_one_row(classifier):
            self.batch_size = 1
        elif classifier.is_transformer and self.tokens.pad_id is not None:
            self.assumptions.offer(PADDING)

    def score(self, inputs: dict[str, Tensor], queries: Queries) -> Tensor:
        if not self._takes_mask:
            del inputs["attention_mask"]
        scores = self.classifier(inputs.pop("input_ids"), **inputs, **self.examples.keywords)
        return self.read(scores, queries.examples)

    def fingerprint(self) -> dict[str, str]:
        return {"inputs": digest(self.tokens.ids, self.tokens.owners, self.tokens.absence)}


def removal_game(
    examples: Examples, rows: slice, classifier: Classifier, read: Read, batch_size: int | str
) -> ValueGame | IdGame:
    """The game that removes features in the way that `examples.removal` asks for."""
    trims = examples.is_tokens and classifier.is_transformer and examples.mask_id is not None
    kind = IdGame if examples.removal.absence or trims else ValueGame
    return kind(examples, rows, classifier, read, batch_size)


def row_keywords(
    examples: Examples, rows: slice | Tensor, classifier: Classifier
) -> dict[str, Tensor]:
    """The keywords that go with these rows, and an attention mask if the model takes one."""
    by_row = {name: value[rows] for name, value in examples.row_keywords.items()}
    if examples.real is not None and classifier.takes_mask:
        by_row.setdefault("attention_mask", examples.real[rows].long())
    return {name: classifier.place(value) for name, value in by_row.items()}


def edited(examples: Examples, rows: slice, kept: Tensor, references: Tensor) -> Tensor:
    """These rows with only the features in `kept`, (rows, features) bool, in their own shape.

    With a pool, `references` gives each its row of that.
    """
    numbers = torch.arange(len(kept))
    if examples.removal.absence:
        tokens = masked_ids(examples, rows, None)
        return tokens.inputs(Queries(kept, numbers, references))["input_ids"]
    features = rows_of(examples.features, rows)
    given = {"feature_mask": features, "frozen": features < 0, **_references(examples, rows)}
    game = TensorGame(nn.Identity(), examples.inputs[rows], **given)
    return game.masked(Queries(kept[:, game.ids], numbers, references))[0]


def _references(examples: Examples, rows: slice, shows_mask: bool = False) -> dict[str, Any]:
    if (pool := examples.pool) is None:
        return {"baselines": (examples.baseline(rows), *[False] * shows_mask)}
    absent = torch.zeros(len(pool), *[1] * (pool.ndim - 1), dtype=torch.bool)
    return {"background": (pool, *[absent] * shows_mask)}


def masked_ids(examples: Examples, rows: slice, classifier: Classifier | None) -> MaskedIds:
    """A transformer's rows are trimmed; any other model's keep their width if they can."""
    assert examples.real is not None
    device = "cpu" if classifier is None else classifier.device
    ids, absence = examples.inputs[rows].to(device), examples.removal.absence or "mask"
    extras = {k: v[rows].to(device) for k, v in examples.row_keywords.items()}
    extras.pop("attention_mask", None)
    if odd := [name for name, value in extras.items() if value.shape != ids.shape]:
        raise ValueError(f"{odd[0]} must have the shape of the ids, to follow their tokens")
    layout: dict[str, Any] = {"pad_id": examples.pad_id, "keep_width": examples.pad_id is not None}
    if classifier is not None and classifier.is_transformer:
        start = getattr(classifier.config, "bos_token_id", None)
        pad_id = classifier.hidden_pad_id
        layout = {"pad_id": pad_id, "empty_id": (pad_id or 0) if start is None else start}
    if classifier is not None and absence == "zero":
        layout["zero_id"] = unused_id(nn.ModuleList(classifier.embeddings))
    owners = rows_of(examples.features, rows).to(device).expand_as(ids)
    real = examples.real[rows].to(device)
    return MaskedIds(ids, owners, absence, examples.mask_id, real=real, extras=extras, **layout)


def _takes_one_row(classifier: Classifier) -> bool:
    """GPT-like classifiers refuse a batch when they have no padding token."""
    return classifier.is_transformer and classifier.pad_id is None
