"""Models of text: the players are tokens, or a plain function's words, and absent ones go."""

from typing import Any

import torch
from torch import Tensor

from captum_gefa.engine.queries.asking import ask
from captum_gefa.engine.queries.checks import settle
from captum_gefa.engine.queries.game import Queries
from captum_gefa.games.base import ModelGame
from captum_gefa.games.text.classifier import ClassifierGame
from captum_gefa.games.text.function import FunctionGame
from captum_gefa.games.text.token_models import TokenModel
from captum_gefa.games.text.tokens import tokenize
from captum_gefa.models import Model
from captum_gefa.models.pipelines import IMAGE, TEXT, Pipeline
from shapley_bench.setup.plugins import name_of


class TextModel:
    """A (model, tokenizer) pair, a pipeline, or a function from a list of strings to scores."""

    def __init__(self, model: Any) -> None:
        model, tokenizer = model if isinstance(model, tuple) else (model, None)
        pipeline = Pipeline.of(model)
        self.source = model if pipeline is None else pipeline.network
        self.name = getattr(self.source, "name_or_path", "") or name_of(self.source)
        self.tokens: TokenModel | None = None
        self.own_scale, self.multi_label = "", False
        #: The scale on which the user's model reports its classes.
        self.reported_scale = "logit"
        if pipeline is not None and pipeline.kind == IMAGE:
            raise pipeline.refusal()
        if pipeline is not None and pipeline.kind == TEXT and pipeline.reads_plainly:
            self._read_tokens(tokenizer or pipeline.source.tokenizer, pipeline)
        elif pipeline is None and tokenizer is not None:
            self._read_tokens(tokenizer, None)
        elif hasattr(model, "get_input_embeddings"):
            raise ValueError("model reads token ids; pass model=(model, tokenizer)")
        else:
            self.function = Model(model, stochastic=False)

    def settle(self, text: str) -> None:
        """Check padding and the other shortcuts once, uncounted, for all explainers alike."""
        if self.tokens is not None:
            settle(self.game(text))

    def players(self, text: str) -> list[str]:
        return list(self.game(text).describe().player_names or ())

    def scores(self, texts: list[str]) -> Tensor:
        """(texts, outputs) for whole texts."""
        games = [self.game(text) for text in texts]
        whole = [
            torch.ones(1, game.n_players, dtype=torch.bool, device=game.device) for game in games
        ]
        rows = [ask(game, Queries.of(masks)) for game, masks in zip(games, whole, strict=True)]
        return torch.cat(rows).cpu().reshape(len(texts), -1)

    def _read_tokens(self, tokenizer: Any, pipeline: Pipeline | None) -> None:
        self.tokens = TokenModel(self.source, tokenizer, "remove", None)
        problem, self._limit = self.tokens.setting("problem_type"), self.tokens.limit
        self.own_scale = "value" if problem == "regression" else "logit"
        if pipeline is not None:
            problem = pipeline.problem_type
            self._limit = min(filter(None, (pipeline.cut_length, self._limit)), default=None)
            if problem != "regression":
                self.own_scale, self.reported_scale = "logit", "probability"
        self.multi_label = problem == "multi_label_classification"

    def game(self, text: str) -> ModelGame:
        """The game of all the model's own outputs."""
        name = f"the text {text!r:.40}"
        if self.tokens is None:
            return FunctionGame(self.function, text, None, "words", name=name)
        tokens = tokenize(self.tokens.tokenizer, text, "tokens", limit=self._limit, truncation=True)
        return ClassifierGame(self.tokens, tokens, scale="logit", name=name)
