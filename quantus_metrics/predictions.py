"""The classes that a model predicts, which KEAR and ROAR explain in place of the labels."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from captum_gefa.engine.queries.asking import ask
from captum_gefa.engine.queries.game import Queries
from captum_gefa.models import borrowing
from quantus_metrics.arrays import chunks
from quantus_metrics.classifier import Classifier, as_table
from quantus_metrics.examples import Examples
from quantus_metrics.games import removal_game
from quantus_metrics.retraining import _classes

_EXAMPLES_AT_ONCE = 256


def predicted_classes(
    classifier: Classifier, examples: Examples, softmax: bool | None, batch_size: int | None
) -> Tensor:
    """(examples,) long. The model is called as in the other metrics' games."""

    def read(scores: Tensor, _: Tensor) -> Tensor:
        table = as_table(scores)
        return table.argmax(1).float() if table.shape[1] > 1 else table

    answers = []
    with borrowing():
        for rows in chunks(len(examples), _EXAMPLES_AT_ONCE):
            game = removal_game(examples, rows, classifier, read, batch_size or "auto")
            numbers = torch.arange(game.n_examples, device=game.device)
            everyone = numbers.new_ones(len(numbers), game.n_players, dtype=torch.bool)
            answers.append(ask(game, Queries(everyone, numbers, 0 * numbers)).cpu())
    found = torch.cat(answers)
    logits = classifier.ends_in_logits if softmax is None else softmax
    if found.ndim == 2 and logits and not classifier.ends_in_probabilities:
        return (found[:, 0] > 0).long()
    return _classes(found)


def explained_by(explain_func: Any, keywords: Mapping[str, Any]) -> Any:
    """The model of a trained explainer among the function's arguments, if it has one."""
    explainer = {**getattr(explain_func, "keywords", {}), **keywords}.get("explainer")
    return getattr(explainer, "forward_func", None)
