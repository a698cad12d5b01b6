"""A model's own answers: the classes that KEAR and ROAR explain, and what it is known by."""

import torch
from torch import Tensor

from captum_gefa.engine.queries.asking import ask
from captum_gefa.engine.queries.game import Queries
from captum_gefa.models import borrowing
from quantus_metrics.arrays import chunks
from quantus_metrics.classifier import Classifier, as_table, in_unit_range
from quantus_metrics.examples import Examples
from quantus_metrics.games import Read, removal_game

_EXAMPLES_AT_ONCE = 256


def predicted_classes(
    classifier: Classifier, examples: Examples, softmax: bool | None, batch_size: int | None
) -> Tensor:
    """(examples,) long. The model is called as in the other metrics' games."""

    def read(scores: Tensor, _: Tensor) -> Tensor:
        table = as_table(scores)
        return table.argmax(1).float() if table.shape[1] > 1 else table

    found = _answers(classifier, examples, read, 1.0, batch_size)
    logits = classifier.ends_in_logits if softmax is None else softmax
    if found.ndim == 2 and logits and not classifier.ends_in_probabilities:
        return (found[:, 0] > 0).long()
    return classes_in(found)


def masked_scores(classifier: Classifier, examples: Examples, batch_size: int | None) -> Tensor:
    """(examples, outputs), with half of the features. Two trees may agree on every whole row."""
    return _answers(classifier, examples, lambda scores, _: as_table(scores), 0.5, batch_size)


def _answers(
    classifier: Classifier, examples: Examples, read: Read, share: float, batch_size: int | None
) -> Tensor:
    answers, generator = [], torch.Generator().manual_seed(0)
    with borrowing():
        for rows in chunks(len(examples), _EXAMPLES_AT_ONCE):
            game = removal_game(examples, rows, classifier, read, batch_size or "auto")
            numbers = torch.arange(game.n_examples)
            masks = torch.rand(len(numbers), game.n_players, generator=generator) < share
            answers.append(ask(game, Queries(masks, numbers, 0 * numbers).to(game.device)).cpu())
    return torch.cat(answers)


def classes_in(output: Tensor) -> Tensor:
    """From class scores, labels, or a binary model's one probability or logit."""
    scores = as_table(output)
    if scores.isnan().any():
        raise ValueError("the model that train returned gives NaN; its training may have diverged")
    if scores.shape[1] > 1:
        return scores.double().argmax(1)
    if (scores == scores.long()).all() and (scores >= 0).all():
        return scores[:, 0].long()
    return (scores[:, 0] > (0.5 if in_unit_range(scores).all() else 0)).long()
