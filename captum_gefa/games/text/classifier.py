"""The game of a classifier or regressor over one text's token ids."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from captum_gefa.engine.options import one_of, whole_number
from captum_gefa.engine.queries.game import Queries
from captum_gefa.games.base import Description
from captum_gefa.games.tensor.forward import Target
from captum_gefa.games.text.token_game import TokenGame
from captum_gefa.games.text.token_models import TokenModel
from captum_gefa.games.text.tokens import TokenizedText
from captum_gefa.models.assumptions import SKIPPING
from captum_gefa.models.encoders import Encoder
from captum_gefa.models.scales import SCALES, scaled
from captum_gefa.storage.fingerprints import digest


@dataclass(frozen=True)
class Labels:
    """The names of a model's outputs, if known, and the one to explain, if not all."""

    names: list[str] | None
    index: int | None

    @classmethod
    def choose(cls, target: Any, names: list[str] | None) -> "Labels":
        """Check a position or a name against the labels."""
        if target is None:
            return cls(names, None)
        if isinstance(target, str):
            if target not in (names or ()):
                known = f"its labels are {names!r:.200}" if names else "it names no labels"
                raise ValueError(f"target {target!r} is not a label of the model; {known}")
            return cls(names, (names or []).index(target))
        index = whole_number("target", target)
        if names and not -len(names) <= index < len(names):
            raise ValueError(f"target {index} is out of range for the model's {len(names)} labels")
        return cls(names, index)

    @property
    def shown(self) -> list[str] | None:
        """The names of the outputs that are explained."""
        if self.names is None or self.index is None:
            return self.names
        return [self.names[self.index]]

    def select(self, scores: Tensor, queries: Queries) -> Tensor:
        """The chosen output of each row."""
        return Target(self.index, 1).select(scores, queries.examples)


def check_names(output_names: list[str] | None, n_outputs: int) -> None:
    if output_names and len(output_names) != n_outputs:
        raise ValueError(
            f"output_names has {len(output_names)} names, and the model {n_outputs} outputs"
        )


class ClassifierGame(TokenGame):
    """One text, or one pair, put to a model that returns a row of logits."""

    def __init__(
        self,
        model: TokenModel,
        text: TokenizedText,
        target: Any = None,
        scale: str | None = None,
        batch_size: int | str = "auto",
        name: str = "text",
        problem: str | None = None,
        output_names: list[str] | None = None,
    ) -> None:
        super().__init__(model.masked_ids(text), text.players.n_players)
        self.model, self.text, self.name = model, text, name
        self.stochastic, self.assumptions = model.caller.stochastic, model.assumptions
        labels = model.setting("id2label")
        labels, self._given = labels and [str(labels[i]) for i in sorted(labels)], output_names
        self.labels = Labels.choose(target, output_names or labels)
        self.problem = problem or model.setting("problem_type")
        if scale is None:
            scale = "logit" if self.problem == "regression" else "probability"
        one_of("scale", scale, SCALES)
        self.scale = scale
        self.set_batching(batch_size)
        self.encoder = Encoder(model.model)
        if model.setting("model_type") and model.setting("pad_token_id") is None:
            self.batch_size = 1  # GPT-like classifiers refuse more without a padding token
        model.offer_padding(self.batch_size)
        if self.encoder.on_first:
            self.assumptions.offer(SKIPPING)

    def skips_padding(self) -> bool:
        return self.assumptions.holds(SKIPPING) and self.encoder.skips_padding(self.device)

    def score(self, inputs: dict[str, Tensor], queries: Queries) -> Tensor:
        skips = self.assumptions.holds(SKIPPING)
        with self.encoder.skipping(inputs["attention_mask"]) if skips else nullcontext():
            logits = self.model.logits(**inputs)
        if logits.ndim > 2:
            raise ValueError(
                f"the model returned logits of shape {tuple(logits.shape)}, not one row for each "
                "text; for a language model, use explain_generation"
            )
        scores = scaled(logits, self.scale, self.problem)
        check_names(self._given, scores.shape[1:].numel())
        return self.labels.select(scores, queries)

    def example_name(self, example: int) -> str:
        return self.name

    def fingerprint(self) -> dict[str, str]:
        own = {"target": digest(self.labels.index), "scale": digest(self.scale)}
        return self.model.fingerprint(self.text, "text") | own

    def describe(self) -> Description:
        players = self.text.players
        return Description(players.names, self.labels.shown, notes=players.notes)
