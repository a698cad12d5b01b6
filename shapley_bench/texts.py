"""Models of text: the players are tokens, or a plain function's words, and absent ones go."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from captum_gefa.engine.game import Queries, Rows
from captum_gefa.engine.querying import ask
from captum_gefa.games.base import ModelGame
from captum_gefa.games.text_classifier import ClassifierGame
from captum_gefa.games.text_function import FunctionGame
from captum_gefa.games.token_models import TokenModel, unwrapped
from captum_gefa.games.tokens import tokenize
from shapley_bench.calling import Counter, private_copy, scoring_function
from shapley_bench.explainer import name_of


class TextModel:
    """A (model, tokenizer) pair, a pipeline, or a function from a list of strings to scores."""

    def __init__(self, model: Any) -> None:
        model, tokenizer = model if isinstance(model, tuple) else unwrapped(model, None)
        self.source, self.name = model, getattr(model, "name_or_path", "") or name_of(model)
        self.tokens: TokenModel | None = None
        self.own_scale, self.multi_label = "", False
        if tokenizer is None:
            if hasattr(model, "get_input_embeddings"):
                raise ValueError("model reads token ids; pass model=(model, tokenizer)")
            self.function = scoring_function(model)
            return
        if isinstance(model, nn.Module) and any(layer.training for layer in model.modules()):
            model = private_copy(model)
        self.tokens = TokenModel(model, tokenizer, "remove", None)
        problem = self.tokens.setting("problem_type")
        self.own_scale = "value" if problem == "regression" else "logit"
        self.multi_label = problem == "multi_label_classification"

    def game(self, text: str, counter: Counter) -> ModelGame:
        """The game of all the model's own outputs."""
        return _Counted(self._game(text), counter)

    def players(self, text: str) -> list[str]:
        return list(self._game(text).describe().player_names or ())

    def scores(self, texts: list[str]) -> Tensor:
        """(texts, outputs) for whole texts."""
        games = [self._game(text) for text in texts]
        whole = [
            torch.ones(1, game.n_players, dtype=torch.bool, device=game.device) for game in games
        ]
        rows = [ask(game, Queries.of(masks)) for game, masks in zip(games, whole, strict=True)]
        return torch.cat(rows).cpu().reshape(len(texts), -1)

    def _game(self, text: str) -> ModelGame:
        name = f"the text {text!r:.40}"
        if self.tokens is None:
            # Without a cache, every query costs what it would cost any other method.
            settings: dict[str, Any] = {"answers": {}, "stochastic": True, "name": name}
            return FunctionGame(self.function, text, None, "words", **settings)
        limit = self.tokens.limit
        tokens = tokenize(self.tokens.tokenizer, text, "tokens", limit=limit, truncation=True)
        return ClassifierGame(self.tokens, tokens, scale="logit", name=name)


class _Counted(ModelGame):
    def __init__(self, game: ModelGame, counter: Counter) -> None:
        self.game, self.counter = game, counter
        self.n_players, self.device = game.n_players, game.device

    def evaluate(self, queries: Queries) -> Tensor:
        self.counter.rows += len(queries)
        return self.game.evaluate(queries)

    def batches(self, queries: Queries) -> Iterator[Rows]:
        return self.game.batches(queries)

    def example_name(self, example: int) -> str:
        return self.game.example_name(example)

    def fingerprint(self) -> dict[str, str]:
        return self.game.fingerprint()
