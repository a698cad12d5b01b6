"""Captum's call as a game. Only this module uses Captum's private helpers."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from captum._utils.common import _format_additional_forward_args
from captum.attr import InterpretableInput, LLMAttribution
from torch import Tensor

from captum_gefa.engine.options import Options, whole_number
from captum_gefa.engine.queries.game import Queries
from captum_gefa.games.base import Description, ModelGame
from captum_gefa.games.tensor.game import TensorGame
from captum_gefa.models import Model
from captum_gefa.models.answers import with_rows
from captum_gefa.models.assumptions import Assumptions
from captum_gefa.models.forms import as_given
from captum_gefa.result import Result
from captum_gefa.solve import solve

_HINT = ", or take one copy of the batch at a time (perturbations_per_eval=1)"


class OneNumberForBatch(Exception):
    """The first call showed that the model sums up its batch. Carries that paid-for call."""

    def __init__(self, queries: Queries | None = None, output: Tensor | None = None) -> None:
        super().__init__("the model returns one number for the whole batch")
        self.query, self.output = queries and queries[:1], output


class CaptumGame(TensorGame):
    """Its first call is one copy of the batch, which shows what kind of output the model has."""

    #: Refuse a model that has several outputs for an example.
    one_output = False
    _answered = False
    #: The first output is the sum of the others: `LLMAttribution`'s log-probabilities.
    _adds_up = False

    @classmethod
    def of(
        cls,
        forward_func: Callable[..., Any],
        inputs: Any,
        baselines: Any,
        target: Any,
        additional_forward_args: Any,
        feature_mask: Any,
        perturbations_per_eval: int | str | None,
        stochastic: bool | None = None,
        frozen: Any = None,
        background: Any = None,
    ) -> Self:
        """From Captum's arguments."""
        owner = _language_attribution(forward_func)
        is_local = owner is not None and forward_func == owner._forward_func
        args = _format_additional_forward_args(additional_forward_args) or ()
        model = Model(_OnePass(owner) if is_local else forward_func, stochastic, first=as_given)
        if owner and args and stochastic is None and callable(getattr(args[0], "baselines", None)):
            model.stochastic = True  # the prompt is drawn, and the modules are still evaluated
        if perturbations_per_eval is None:
            perturbations_per_eval = "auto" if stochastic is None else 1
        game = cls(
            *(model, _tensors(inputs), baselines, target, args, feature_mask),
            frozen=frozen,
            background=background,
            batch_size=_one_copy(perturbations_per_eval) if owner else perturbations_per_eval,
            batch_name="perturbations_per_eval",
        )
        game.may_be_batched = owner is None
        game._adds_up = owner is not None and owner.attr_target == "log_prob"
        return game

    def remember(self, earlier: Description) -> None:
        if WholeBatchGame.NOTE in earlier.notes:
            raise OneNumberForBatch
        self._answered = True

    def describe(self) -> Description:
        return replace(super().describe(), notes={"adds_up": True} if self._adds_up else {})

    def read(self, answer: Any, queries: Queries) -> Tensor:
        n_rows = len(queries)
        output = self.model.read(answer, n_rows)
        first = not self._answered and n_rows == self.n_examples > 1
        if first and self.background_weights is None and self.forward.target.is_one_number(output):
            raise OneNumberForBatch(queries, output)
        self._answered = True
        hint = _HINT if n_rows > self.n_examples else ""
        output = self.forward.target.select(with_rows(output, n_rows, hint), queries.examples)
        if self.one_output and output.numel() > n_rows:
            raise ValueError(f"target must pick one of the model's {output[0].numel()} outputs")
        return output


class WholeBatchGame(ModelGame):
    """One game for a model that returns one number per call: all examples share each mask."""

    NOTE = "whole_batch"
    aligned = True
    batch_size = 1

    def __init__(self, game: TensorGame, first: OneNumberForBatch | None = None) -> None:
        if not game.shrinks and game.batch_size > game.n_examples:
            raise ValueError(
                "perturbations_per_eval must be 1 when the model returns one number for the "
                "whole batch"
            )
        for name, masks in (("feature_mask", game.groups), ("frozen", game.frozen)):
            if any((mask != mask[:1]).any() for mask in masks):
                raise ValueError(
                    f"{name} must be the same for all examples when the model returns one "
                    "number for the whole batch"
                )
        self.game, self._first = game, first
        self.n_players, self.device, self.stochastic = game.n_players, game.device, game.stochastic
        self.assumptions = Assumptions(game.model)
        self._examples = torch.arange(game.n_examples, device=game.device)

    def evaluate(self, queries: Queries) -> Tensor:
        first, self._first = self._first, None
        if first and first.query and first.output is not None and _same(first.query, queries):
            output = first.output
        else:
            rows = replace(queries[torch.zeros_like(self._examples)], examples=self._examples)
            answer = self.game.forward.call(self.game.masked(rows), self._examples)
            output = self.game.model.read(answer, 1)
        return self.game.forward.target.select(with_rows(output, 1), self._examples[:1])

    def active(self, examples: Tensor, references: Tensor) -> Tensor:
        each = self.game.active(self._examples, torch.zeros_like(self._examples))
        return each.any(0).expand(len(examples), -1)

    def example_name(self, example: int) -> str:
        return "the batch"

    def fingerprint(self) -> dict[str, str]:
        return self.game.fingerprint()

    def describe(self) -> Description:
        description = self.game.describe()
        assert description.layout is not None
        layout = replace(description.layout, players=tuple(p[:1] for p in self.game.players))
        return replace(description, layout=layout, notes={self.NOTE: True})


def solve_game(
    game: CaptumGame, options: Options, resume: Result | None = None, resumable: bool = False
) -> Result:
    """By example, or as one game once the model has returned one number for its batch."""
    try:
        return solve(game, options, resume, resumable=resumable)
    except OneNumberForBatch as signal:
        first = signal
    return solve(WholeBatchGame(game, first), options, resume, resumable=resumable)


def _same(one: Queries, other: Queries) -> bool:
    return torch.equal(one.masks, other.masks) and torch.equal(one.references, other.references)


_ONE_PASS = "one pass"


class _OnePass:
    """`LLMAttribution`'s scores, without its cache, which misleads transformers 5.

    The first query is scored token by token and in one pass. If both agree, one pass serves.
    """

    def __init__(self, owner: LLMAttribution) -> None:
        self.owner, self.assumptions = owner, Assumptions(None, _ONE_PASS)

    def __call__(self, present: Tensor, prompt: Any, answer: Tensor, *settings: Any) -> Tensor:
        inspect = settings[1]  # which only the loop over tokens calls

        def scores() -> Tensor:
            by_token = not self.assumptions.holds(_ONE_PASS)
            return self.owner._forward_func(present, prompt, answer, False, inspect, by_token)

        def repeat(_: bool) -> Tensor | None:
            try:
                return self._logs(scores())
            except Exception as error:
                if not self.assumptions.excuses(error):
                    raise
                return None

        plain = scores()
        if self.assumptions.untried and inspect is None:
            self.assumptions.settle(self._logs(plain), repeat, [_ONE_PASS], noise=False)
        return plain

    def _logs(self, scores: Tensor) -> Tensor:
        """A row for each token, or one for their total."""
        logs = scores.T[1:] if scores.ndim else scores.view(1, 1)
        return logs if self.owner.attr_target == "log_prob" else logs.log()


def _language_attribution(forward_func: Callable[..., Any]) -> Any:
    owner = getattr(forward_func, "__self__", None)
    return owner if isinstance(owner, LLMAttribution) else None


def _one_copy(requested: int | str) -> int:
    if requested != "auto" and whole_number("perturbations_per_eval", requested) != 1:
        raise ValueError(
            f"perturbations_per_eval must be 1, not {requested}: Captum's LLMAttribution "
            "evaluates one coalition per call and returns one row for any batch"
        )
    return 1


def _tensors(inputs: Any) -> Any:
    """Name the call that takes what this one does not."""
    first = inputs[0] if isinstance(inputs, list | tuple) and inputs else inputs
    if isinstance(first, str):
        advice = "explain_text(model, text, tokenizer) or explain_generation takes a text"
    elif isinstance(first, InterpretableInput):
        advice = "pass it to LLMAttribution(GEFA(model), tokenizer).attribute"
    elif isinstance(first, np.ndarray) or hasattr(first, "columns"):
        advice = "use torch.as_tensor on each, or shap_adapters.GEFAExplainer for tables"
    elif isinstance(inputs, list) and all(map(torch.is_tensor, inputs)):
        advice = "pass several inputs as tuple(inputs), or examples as torch.stack(inputs)"
    else:
        return inputs
    kind = type(inputs).__name__ + ("" if first is inputs else f" of {type(first).__name__}")
    raise TypeError(f"inputs must be a tensor or a tuple of tensors, not {kind}; {advice}")
