"""A trained explainer as the `Predictor` that `explain_dataset` takes."""

from dataclasses import dataclass, replace
from typing import Any

import torch

from captum_gefa._extras import require
from captum_gefa.games.table.players import Players
from captum_gefa.models.containers import column_names
from captum_gefa.result import Result
from shap_adapters.learned.answering import Answer, by_target
from shap_adapters.learned.removal import BatchSize
from shap_adapters.learned.trained import Trained


@dataclass(frozen=True)
class Predictor:
    trained: Trained

    @property
    def function(self) -> Any:
        model = self.trained.removal.box.model
        return model and model.function

    @property
    def columns(self) -> dict[Any, Any] | None:
        codec, series = self.trained.removal.box.codec, require("pandas", "datasets").Series
        if codec.columns is None:
            return None
        zeros = {own["name"]: own["dtype"] for own in codec.columns if own["categories"] is None}
        return {
            name: series([0]).astype(zeros[name]) if name in zeros else series(codec.words(name))
            for name in codec.names or ()
        }

    @property
    def eps(self) -> float:
        model = self.trained.removal.box.model
        return max(torch.finfo(torch.float32).eps, model.eps if model else 0)

    @property
    def weights(self) -> str:
        return self.trained.fingerprint["explainer"]

    def describe(self, rows: Any) -> tuple[Players, list[str] | None, int]:
        removal = self.trained.removal
        codec, names = removal.box.codec, column_names(rows)
        if codec.names and names and set(names) != set(codec.names):
            raise ValueError(
                f"data must have the training data's columns, {codec.names}, not {names}"
            )
        if (shape := tuple(rows.shape[1:])) != codec.shape:
            raise ValueError(f"data has rows of shape {shape}, and the training data {codec.shape}")
        players = removal.players
        if names and not codec.names:
            players = replace(players, element_names=list(map(str, names)))
        return players, self.trained.output_names, len(removal.base)

    def check(self) -> int:
        return self.trained.check_model(everything=True)

    def __call__(self, rows: Any, batch_size: BatchSize) -> Result:
        unprobed = replace(self.trained, probes=None)
        encoded = unprobed.removal.box.codec.encode("data", rows)
        return Answer(
            unprobed, encoded, by_target(unprobed, None, len(encoded)), batch_size
        ).result()
