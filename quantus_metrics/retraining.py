"""Editing a data set by its attributions, training on it anew, and taking the accuracy."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from captum_gefa._bar import progress_bar
from captum_gefa._warn import warn
from captum_gefa.engine.seeds import derive
from captum_gefa.models import Model, borrowing
from captum_gefa.models.containers import column_names, in_order, is_frame
from captum_gefa.models.estimators import owner_of
from captum_gefa.models.modules import is_training
from captum_gefa.storage.fingerprints import content_digest, digest
from captum_gefa.storage.store import Store, named
from quantus_metrics.arrays import as_numpy, as_tensor, chunks
from quantus_metrics.classifier import Classifier
from quantus_metrics.examples import Examples, Removal
from quantus_metrics.games import edited, row_keywords
from quantus_metrics.masks_alone import mask_accuracy
from quantus_metrics.predictions import classes_in
from quantus_metrics.ranking import count_features, random_scores, rank, share_of
from quantus_metrics.report import Report

Train = Callable[[Any, np.ndarray, int], Any]

_ELEMENTS_AT_ONCE = 2**22


def split(held_out: Any, labels: Tensor, seed: int) -> Tensor:
    """(examples,) bool, True on the rows to test on: as given, or a share of every class."""
    if isinstance(held_out, Real) and 0 < float(held_out) < 1:
        generator = torch.Generator().manual_seed(derive(seed, "split"))
        shuffled = torch.randperm(len(labels), generator=generator)
        by_class = shuffled[labels[shuffled].argsort(stable=True)]
        tested = torch.zeros(len(labels), dtype=torch.bool)
        tested[by_class] = share_of(torch.arange(len(labels) + 1), float(held_out)).diff() > 0
    else:
        tested = as_tensor("held_out", held_out)
    if tested.dtype != torch.bool or tested.shape != labels.shape:
        raise ValueError(
            f"held_out must be a share between 0 and 1, or {len(labels)} booleans that are True "
            "on the rows to test on"
        )
    if not tested.any() or len(labels[~tested].unique()) < 2:
        raise ValueError(
            f"held_out leaves {int(tested.sum())} of {len(labels)} rows to test on, and "
            f"{len(labels[~tested].unique())} classes to train on; at least 1 and 2 are needed"
        )
    return tested


@dataclass
class Retraining:
    """A labelled data set with its split and its training function."""

    examples: Examples
    labels: np.ndarray
    #: From `split`.
    tested: Tensor
    train: Train
    seed: int = 0
    #: The explained model, which `train` must leave alone.
    model: Model | None = None
    batch_size: int | None = None
    store: Store = field(default_factory=Store)
    #: What the store calls `train`.
    name: str = ""
    #: For accuracies in a folder of version 1: whether training again gave the same. None if they
    #: are known to be another function's.
    confirmed: list[bool] | None = None
    #: Accuracies of the random control, which serves every method of the same job.
    controls: dict[tuple[float, int], float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        absence = self.examples.removal.absence
        if absence == "zero" or (absence == "remove" and self.examples.pad_id is None):
            raise ValueError(
                "an edited data set holds ids: use perturb_baseline='remove' with a pad_id, or "
                "the id of a mask token"
            )

    def job(self) -> dict[str, str]:
        """A digest of all that an accuracy depends on, but for `train` and the features kept."""
        examples = self.examples
        x = _numbers(examples.source) if is_frame(examples.source) else examples.inputs
        cells = content_digest(examples.source) if x is None else [x[own] for own in self._chunks()]
        job = {
            "x_batch": digest(cells),
            "y_batch": digest(_as_recorded(self.labels)),
            "held_out": digest(self.tested),
            "perturb_baseline": digest(_baseline_as_recorded(examples), examples.pad_id),
            "features": digest(examples.features),
            "model_predict_kwargs": digest(examples.keywords, examples.row_keywords),
            "seed": digest(self.seed),
        }
        if examples.pool is not None:
            job["background"] = content_digest(examples.references, examples.weights)
        return job

    def run(
        self,
        batches: Iterable[tuple[slice, Tensor]],
        keep: Sequence[float],
        repeats: int,
        top: bool,
        progress: bool = False,
    ) -> Report:
        """Keep each share of the top features, or of the bottom ones, and of random ones.

        `batches` gives all rows in order, with their `ranking.feature_scores`.
        """
        ranked = [(count_features(s), rank(s, self.seed, rows.start)) for rows, s in batches]
        sizes, ranks = (torch.cat(parts) for parts in zip(*ranked, strict=True))
        del ranked
        accuracies, alone = np.empty((2, len(keep), repeats)), np.empty(len(keep))
        with progress_bar(progress, total=accuracies.size, unit="model") as bar:
            for i, share in enumerate(keep):
                counts = share_of(sizes, share).clamp(min=int(share > 0))[:, None]
                kept = ranks < counts if top else ranks >= sizes[:, None] - counts
                present = kept & (ranks < sizes[:, None])
                alone[i] = mask_accuracy(present, self.labels, self.tested, self.examples.plane)
                for repeat in range(repeats):
                    accuracies[0, i, repeat] = self._accuracy(kept, repeat)
                    bar.update()
                    if (share, repeat) not in self.controls:
                        chosen = self._random_ranks(repeat) < counts
                        self.controls[share, repeat] = self._accuracy(chosen, repeat)
                    accuracies[1, i, repeat] = self.controls[share, repeat]
                    bar.update()
        return Report(tuple(keep), accuracies[0], accuracies[1], alone)

    def _chunks(self) -> Iterator[slice]:
        size = max(_ELEMENTS_AT_ONCE // self.examples.inputs[0].numel(), 1)
        return chunks(len(self.examples), size)

    def _random_ranks(self, repeat: int) -> Tensor:
        seed = derive(self.seed, "control", repeat)
        return torch.cat(
            [rank(random_scores(self.examples, rows), seed, rows.start) for rows in self._chunks()]
        )

    def _references(self, repeat: int) -> Tensor:
        """For each example, the row of the pool that fills it in."""
        weights, n = self.examples.weights, len(self.examples)
        if weights is None:
            return torch.zeros(n, dtype=torch.long)
        generator = torch.Generator().manual_seed(derive(self.seed, "background", repeat))
        return torch.multinomial(weights, n, replacement=True, generator=generator)

    def _handed(self, inputs: Tensor) -> Any:
        """An array that shares their memory, or a frame."""
        cells = self.examples.cells
        return as_numpy(inputs, copy=False) if cells is None else cells.decoded(inputs)

    def _accuracy(self, kept: Tensor, repeat: int) -> float:
        """Version 1 could not tell two lambdas apart, so its first two accuracies are checked."""
        old = None if self.confirmed is None else self.store.get(f"accuracy-{digest(kept, repeat)}")
        if old and self.confirmed == [True, True]:
            return float(old["value"])
        accuracy = self.store.fetch(
            named("accuracy", (self.name, kept, repeat)),
            lambda: {"value": float(self.correct(kept, repeat).mean())},
        )["value"]
        if old and self.confirmed is not None:
            self.confirmed.append(accuracy == float(old["value"]))
        return accuracy

    def correct(self, kept: Tensor, repeat: int) -> np.ndarray:
        """Per tested row, whether a model that was trained on the `kept` features gets it right.

        Each repeat edits anew, since `train` may write to its arrays.
        """
        inputs, references = torch.empty_like(self.examples.inputs), self._references(repeat)
        for rows in self._chunks():
            inputs[rows] = edited(self.examples, rows, kept[rows], references[rows])
        tested = self.tested.numpy()
        x, y = self._handed(inputs[~self.tested]), self.labels[~tested]
        inputs = inputs[self.tested]
        trained = self._trained(x, y, derive(self.seed, "train", repeat) % 2**31)
        return self._predict(trained, inputs, self.tested) == self.labels[tested]

    def unedited_predictions(self) -> Tensor:
        """The class of every row, by a model that is trained on all features of the untested."""
        x, y = self._handed(self.examples.inputs[~self.tested]), self.labels[~self.tested.numpy()]
        trained = self._trained(x, y, derive(self.seed, "unedited") % 2**31)
        predictions = self._predict(trained, self.examples.inputs.clone(), slice(None))
        return torch.tensor(predictions, dtype=torch.long)

    def _trained(self, x: Any, y: np.ndarray, seed: int) -> Any:
        explained = None if self.model is None else owner_of(self.model.function)
        state = _estimator_state(explained)
        with _untouched([] if self.model is None else self.model.modules):
            trained = self.train(x, y, seed)
        if trained is explained and state is not None:
            trained.__dict__ = state
            raise ValueError(
                "train returned the explained model, which is now put back as it was; it must "
                "fit a new one, such as sklearn.base.clone(model)"
            )
        if trained is not None and trained is explained:
            warn("train returned the explained model itself; it must return a new one")
        return trained

    def _predict(self, trained: Any, inputs: Tensor, which: Tensor | slice) -> np.ndarray:
        if hasattr(trained, "predict") and not isinstance(trained, nn.Module):
            predict = Model(trained.predict)
            if hasattr(trained, "classes_"):  # its labels may be strings
                answer = predict.answer(self._handed(inputs.clone()))
                if np.size(answer) == len(inputs):
                    return np.ravel(answer)
            return classes_in(predict(self._handed(inputs)).detach().cpu()).numpy()
        if not callable(trained):
            raise TypeError(f"train must return the trained model, not {type(trained).__name__}")
        classifier = Classifier(trained)
        by_row = {name: rows[which] for name, rows in self.examples.row_keywords.items()}
        removal = Removal(feature_mask=0, pad_id=self.examples.pad_id)
        test = Examples(inputs, removal, classifier, keywords=by_row)
        scores = []
        with torch.no_grad(), borrowing():
            for rows in chunks(len(inputs), self.batch_size or classifier.batch_size(inputs)):
                keywords = self.examples.keywords | row_keywords(test, rows, classifier)
                scores.append(classifier(self.examples.decoded(inputs[rows]), **keywords).cpu())
        return classes_in(torch.cat(scores)).numpy()


def _numbers(value: Any) -> Tensor | None:
    """Folders know anything that holds only numbers by the digest of a tensor."""
    with suppress(TypeError):
        return as_tensor("", value)
    return None


def _baseline_as_recorded(examples: Examples) -> Any:
    if examples.pool is not None:
        return "background"
    baseline = in_order(examples.given.baseline, column_names(examples.source))
    if (numbers := _numbers(baseline)) is not None:
        return numbers.double()
    return baseline if examples.references is None else content_digest(examples.references)


def _as_recorded(labels: np.ndarray) -> Any:
    """Folders know class numbers by the digest of a tensor."""
    return torch.from_numpy(labels) if labels.dtype == np.int64 else labels.tolist()


def _estimator_state(model: Any) -> dict[str, Any] | None:
    """A copy of all that a scikit-learn classifier has learned, since its `fit` works in place."""
    if hasattr(model, "classes_") and not isinstance(model, nn.Module):
        with suppress(TypeError, RuntimeError):  # it cannot be copied
            return copy.deepcopy(vars(model))
    return None


@contextmanager
def _untouched(modules: list[nn.Module]) -> Iterator[None]:
    """Undo and refuse any training of the user's own model."""
    network = nn.ModuleList(modules)
    modes = {layer: is_training(layer) for layer in network.modules()}
    state = network.state_dict()
    before = {k: v.to("cpu", copy=True) for k, v in state.items() if isinstance(v, Tensor)}
    try:
        yield
    finally:
        for layer, mode in modes.items():
            if is_training(layer) != mode:
                layer.training = mode
        state = network.state_dict()
        changed = [k for k, v in before.items() if digest(state[k]) != digest(v)]
        for name in changed:
            state[name].copy_(before[name])
    if changed:
        raise ValueError(
            "train changed the explained model's weights, which are now put back; it must build "
            "and train a new model"
        )
