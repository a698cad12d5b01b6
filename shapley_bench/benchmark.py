"""The benchmark's one call."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from captum_gefa._extras import require
from captum_gefa.engine.options import one_of, whole_number
from captum_gefa.models.scales import SCALES
from captum_gefa.storage.files import PathLike
from captum_gefa.storage.store import Store
from shapley_bench.datasets import Dataset
from shapley_bench.report.records import Column
from shapley_bench.run import arguments
from shapley_bench.run.contest import Contest, Rules
from shapley_bench.run.default_models import is_name, named_model
from shapley_bench.run.describing import described
from shapley_bench.run.folder import KIND, VERSION
from shapley_bench.run.machine import machine
from shapley_bench.run.metrics import COLUMNS, OF_THE_GAME
from shapley_bench.run.progress import Progress
from shapley_bench.run.results import Results
from shapley_bench.run.truth import TruthPlan
from shapley_bench.setup.task import Task
from shapley_bench.setup.tasks import background_of, make_task

#: Perceptrons of other seeds, which join ours for interval Shapley values.
_OTHER_SEEDS = (1, 2)


class Benchmark:
    """Compare explainers on one game, at equal numbers of model queries.

    Parameters
    ----------
    explainers : list or dict, optional
        Names, `Explainer` subclasses or instances, or functions ``(game, budget, seed)``. A dict
        names them. By default, all that are built in.
    ground_truth : "auto", "exact", "converged" or an explainer
        "auto" is exact if every coalition fits in `truth_queries`, and otherwise converged. With
        an explainer, distances measure agreement with it and not accuracy.
    dataset : str, path, DataFrame, (X, y) or Dataset, or a list or dict of them
        See `shapley_bench.datasets.load`. By default "monks" and "breast_cancer".
    metrics : list or dict, optional
        Names, `Metric` subclasses or instances, or functions ``(values, truth)``. By default "l1",
        "l2", "kendall", "p", "time", "queries", "naopc", "inclusion_auc" and "exclusion_auc".
        There are also "residuals" and "intervals".
    num_samples : int, optional
        The held-out inputs to explain; by default 100 rows, or 10 images or texts.
    model : optional
        A torch module, a fitted estimator or a function, which is never trained or changed; for
        text also a pipeline or ``(model, tokenizer)``. A string names a pretrained ViT or text
        classifier. A dict gives a model for each dataset's name.
    target : str or int, optional
        The labels' column in your own table.
    budgets : list of int
        Coalitions per player.
    seeds : int or list of int
        How many repeats, or their seeds.
    scale : {"logit", "probability", "log_probability"}, optional
        By default, that of the model's own output.
    background : int or array, optional
        That many training rows, or these rows, stand in for absent players. By default there is
        one baseline: the mean, with the commonest level of a category.
    patch : int, optional
        The side of an image's players in pixels; by default a ViT's own, or a grid of 14 x 14.
    truth_queries : int, optional
        The most coalitions for one input's ground truth.
    ensemble : list of models, optional
        For the metric "intervals": the models that join `model`.
    folder : path, optional
        Keeps each finished cell, so that the same call goes on after an interruption.
    show_progress : bool
    """

    def __init__(
        self,
        explainers: Any = None,
        ground_truth: Any = "auto",
        dataset: Any = None,
        metrics: Any = None,
        num_samples: int | None = None,
        *,
        model: Any = None,
        target: str | int | None = None,
        budgets: Sequence[int] = (4, 16, 64),
        seeds: int | Sequence[int] = 3,
        scale: str | None = None,
        background: Any = None,
        patch: int | None = None,
        truth_queries: int | None = None,
        ensemble: Sequence[Any] | None = None,
        folder: PathLike | None = None,
        show_progress: bool = True,
    ) -> None:
        for module in ("scipy", "rich"):  # now, and not when a long run is to be scored
            require(module, "bench")
        self._num_samples, self._patch = _count("num_samples", num_samples), _count("patch", patch)
        if scale is not None:
            one_of("scale", scale, SCALES)
        if isinstance(background, Integral):
            _count("background", background)
        self._scale, self._background, self._folder = scale, background, folder
        self._model, self._ensemble, self._shown = model, ensemble, bool(show_progress)
        levels = arguments.read_numbers("budgets", budgets, 2)
        repeats = (
            seeds if not isinstance(seeds, Integral) else range(whole_number("seeds", seeds, 1))
        )
        truth = arguments.read_truth(ground_truth)
        method = truth if isinstance(truth, str) else "auto"
        self._rules = Rules(
            explainers=arguments.read_explainers(explainers),
            reference=None if isinstance(truth, str) else truth,
            truth=TruthPlan(method, _count("truth_queries", truth_queries, 16), levels[-1]),
            metrics=arguments.read_metrics(metrics),
            budgets=levels,
            seeds=arguments.read_numbers("seeds", repeats, 0),
        )
        self._datasets = arguments.read_datasets(
            dataset, {} if target is None else {"target": target}
        )
        self._check()

    def run(self) -> Results:
        """Run whatever `folder` does not hold yet, and score it.

        Every dataset's model is tried first, so that a mistake in the last costs no long run.
        """
        rules = self._rules
        contests = [self._contest(dataset) for dataset in self._datasets]
        datasets = [contest.run() for contest in contests]
        columns = [
            COLUMNS[name] if metric is None else Column(name, name, bool(metric.higher_is_better))
            for name, metric in rules.metrics.items()
            if name not in OF_THE_GAME
        ]
        machines = {own for contest in contests for own in contest.machines} or {machine()}
        return Results(datasets, columns, rules.budgets, rules.seeds, "; ".join(sorted(machines)))

    def tasks(self) -> list[Task]:
        """What the explainers are given, for each dataset: try one of your own on it."""
        return [self._contest(dataset).task for dataset in self._datasets]

    def _contest(self, dataset: Dataset) -> Contest:
        store = Store(KIND, VERSION, self._folder)
        progress = Progress(self._shown, f"{dataset.name}: ")
        model, line, ensemble = self._model_of(dataset), "", list(self._ensemble or ())
        if is_name(model):
            model, line = named_model(model, dataset, store, progress)
            if "intervals" in self._rules.metrics and dataset.kind == "table" and not ensemble:
                ensemble = [
                    named_model("mlp", dataset, store, progress, s)[0] for s in _OTHER_SEEDS
                ]
        game = (self._scale, self._background, self._patch)
        task = make_task(dataset, model, self._num_samples, *game)
        self._rules.truth.check(dataset.name, task.n_players)
        results = described(task, model, self._background, line)
        if len(task) < (self._num_samples or 0):
            results.notes.append(f"There are only {len(task)} held-out inputs to explain.")
        return Contest(self._rules, task, model, ensemble, results, store, progress)

    def _model_of(self, dataset: Dataset) -> Any:
        return self._model.get(dataset.name) if isinstance(self._model, Mapping) else self._model

    def _check(self) -> None:
        names, kinds = [d.name for d in self._datasets], {d.kind for d in self._datasets}
        if isinstance(self._model, Mapping) and (unknown := set(self._model) - set(names)):
            raise ValueError(
                f"model has an entry for {unknown.pop()!r:.80}, but dataset has {names}"
            )
        for dataset in self._datasets:
            self._rules.truth.check(dataset.name, len(dataset.feature_names))
            if self._background is not None and dataset.kind != "text":
                background_of(dataset, self._background)
            if self._scale and dataset.class_names is None and is_name(self._model_of(dataset)):
                raise ValueError(f"scale needs a classifier, but {dataset.name} has a regression")
        if self._patch is not None and "image" not in kinds:
            raise ValueError("patch is for images, and dataset has none")
        if self._background is not None and kinds == {"text"}:
            raise ValueError("background is not for text, whose absent tokens are removed")
        if self._ensemble is not None and "intervals" not in self._rules.metrics:
            raise ValueError('ensemble is used only by the metric "intervals"; add that to metrics')
        ours = all(d.kind == "table" and is_name(self._model_of(d)) for d in self._datasets)
        if "intervals" in self._rules.metrics and not (self._ensemble or ours):
            raise ValueError('the metric "intervals" needs ensemble, the models that join yours')


def _count(name: str, value: Any, minimum: int = 1) -> int | None:
    return None if value is None else whole_number(name, value, minimum)
