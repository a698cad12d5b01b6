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
    """Compare explainers on the same model and inputs, at equal numbers of model queries.

    `run()` scores them. Every method explains the class that the model predicts. A query is a row
    that reaches the model, and a gradient pass counts as one.

    Parameters
    ----------
    explainers : list or dict, optional
        Names from `shapley_bench.explainers.names()`, `Explainer` subclasses or instances, or
        functions `(game, budget, seed)` that return (players,) values, where `game` maps (n,
        game.n_players) masks to n outputs. A dict names them. By default, all that are built in.
    ground_truth : "auto", "exact", "converged" or an explainer, default "auto"
        "exact" queries every coalition, for up to 24 players. "converged" samples, with seeds of
        its own, and reports its error. "auto" is exact if every coalition fits in `truth_queries`.
        With an explainer, distances measure agreement with it and not accuracy.
    dataset : str, path, DataFrame, (X, y) or Dataset, or a list or dict of them
        One of `shapley_bench.datasets.NAMES`; a CSV, TSV, Excel or Parquet file; a folder of
        images; data in memory; or what `shapley_bench.datasets.load` returned. A dict names them.
        By default "monks" and "breast_cancer".
    metrics : list or dict, optional
        Names, `Metric` subclasses or instances, or functions `(values, truth)` of one input, which
        may also take `game`; lower is better unless one has `higher_is_better = True`. A dict names
        them. By default all of these but the last two:

        - "l1", "l2": the distance from the ground truth;
        - "kendall": tau-b between the signed values and the truth;
        - "p": the L2 error on a logarithmic scale, from 0 (no better than zeros) to 1 (the least);
        - "time", "queries": seconds and model rows for each input;
        - "naopc": the mean relative drop of the class's probability as players go, best first;
        - "inclusion_auc", "exclusion_auc": how often the top class stays with the best players
          kept, or removed;
        - "residuals", "intervals": Shapley residuals, and interval Shapley values over `ensemble`.
          They describe the model and not an explainer, and need every coalition.
    num_samples : int, optional
        How many inputs of the test split to explain; by default 100 rows, or 10 images or texts.
    model : torch module, estimator, function, pipeline, str or dict, optional
        It is never trained or changed. A module gets tensors like `dataset.train.x`: raw values
        with categories as codes, or (rows, 3, height, width) in [0, 1]. An estimator gets a frame
        if it was fitted on one, and a function an array or a frame, whichever it accepts. For text,
        a classification pipeline or `(model, tokenizer)` is explained by tokens, and a function of
        strings by words. A string names a pretrained ViT or text classifier, and a dict gives a
        model for each dataset's name. By default an MLP is trained on a table, a head on ViT-Tiny
        for images, and text gets DistilBERT SST-2.
    target : str or int, optional
        The labels' column in your own table. By default the one called target, label, class,
        outcome or y; failing that the last, with a warning.
    budgets : list of int, default (4, 16, 64)
        Coalitions per player; each costs a query for each background row. Every explainer that
        takes a budget runs at each, and one that spends more is marked.
    seeds : int or list of int, default 3
        How many repeats, or their seeds. The 95% intervals are over inputs and seeds.
    scale : {"logit", "probability", "log_probability"}, optional
        What is explained of a classifier. By default its own output, which is taken for
        probabilities if it stays in [0, 1].
    background : int or array, optional
        That many training rows, or these rows, stand in for absent players. By default there is one
        baseline: the training mean or commonest category, or an image's mean colour. An absent
        token is removed.
    patch : int, optional
        The side of an image's players in pixels; by default a ViT's own, or a grid of 14 x 14.
    truth_queries : int, optional
        The most coalitions for one input's ground truth. By default 16 times the largest budget and
        at least 256 per player, and for a table at least 262,144 model rows.
    ensemble : list of models, optional
        For the metric "intervals": the models that join `model`. The default MLP brings two more
        seeds of itself.
    folder : path, optional
        Keeps each model, ground truth and explainer's run as it is finished, so that the same call
        goes on after an interruption, and a larger one adds to it. By default nothing is written.
    show_progress : bool, default True
        Say what is running.

    Examples
    --------
    >>> from shapley_bench import Benchmark
    >>> settings = {"dataset": "monks", "num_samples": 2, "budgets": [4], "seeds": 1}
    >>> results = Benchmark(["GEFA", "Monte Carlo"], **settings, show_progress=False).run()
    >>> results["monks"].truth.values.shape  # print(results) shows the table
    (2, 6)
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
        """Run every explainer, or whatever `folder` does not hold yet, and score them.

        Every dataset's model is tried first, so that a mistake in the last costs no long run. An
        explainer that fails is reported with the reason, and the others go on.

        Returns
        -------
        Results
            Print it for a table, or `write` its report.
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
        """Return a list with each dataset's `Task`, to try an explainer of your own on."""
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
