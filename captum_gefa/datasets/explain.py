"""Explaining a dataset in one call."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Literal

from captum_gefa._warn import warn
from captum_gefa.datasets.csv_source import Wanted
from captum_gefa.datasets.explainers import arguments_of, for_model, kind_for
from captum_gefa.datasets.folder import Folder, folder_path
from captum_gefa.datasets.job import Job
from captum_gefa.datasets.opening import is_csv
from captum_gefa.datasets.ray_pool import Resources, ray_workers
from captum_gefa.datasets.reader import Reader
from captum_gefa.datasets.report import Report
from captum_gefa.datasets.settings import Settings
from captum_gefa.datasets.sources import Stream
from captum_gefa.datasets.table_files.text import Dialect
from captum_gefa.datasets.worker import Worker
from captum_gefa.engine.options import Options, one_of, whole_number
from captum_gefa.games.table.summaries import summarised
from captum_gefa.models.containers import settled
from captum_gefa.result.cost import Cost, total_cost
from captum_gefa.storage.files import PathLike

_COUNTED_AT_ONCE = 256


def explain_dataset(
    model: Any,
    data: Any,
    folder: PathLike,
    *,
    target: Any = None,
    baselines: Any = None,
    background: Any = None,
    feature_mask: Any = None,
    feature_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    columns: Sequence[Any] | None = None,
    id_column: Any = None,
    kind: str | None = None,
    n_samples: int | None = None,
    precision: float | None = None,
    top_k: int | None = None,
    top_by: str = "magnitude",
    seed: int | None = None,
    control_variate: str = "auto",
    stochastic: bool | None = None,
    batch_size: int | str = "auto",
    shard_size: int | None = None,
    show_progress: bool = True,
    dry_run: bool = False,
    loader: bool = False,
    workers: int | None = None,
    ray_address: str | None = None,
    num_cpus: int = 1,
    num_gpus: float | None = None,
    header: int | Literal[False] | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    **options: Any,
) -> Report | Any:
    """Explain every row of a dataset into Parquet shards, for `read_dataset` or pandas.

    The same call goes on where an earlier one stopped, and tries its bad rows again. A row's result
    depends only on its data, its number, the options and the seed, up to the model's rounding.

    Parameters
    ----------
    model : callable, estimator, pipeline or explainer
        From a batch of rows to a row of outputs for each. A torch module gets tensors on its
        device; any other callable gets what the data holds: tensors, arrays, sparse rows or
        frames. For texts and images, a model as `explain_text` and `explain_image` take it.
        A trained `FastSHAP` or `ViTShapley` answers in one pass. A `GEFAExplainer` of a table
        brings its model, background and options.
    data : Dataset, iterable, tensor, array, sparse matrix, DataFrame, or CSV or Parquet path
        It is read a shard at a time, and must come in the same order every time. An item is an
        input, an (input, label) tuple or a dict.
    folder : path
        New, empty, or this job's own. Another job's is refused.
    target : int, str or sequence, optional
        An output's position; "predicted" for each row's largest output; "label" for the second
        of each tuple; a column's name; or one position for each row. By default every output, and
        for an image the predicted class. For `predict_proba`, labels are looked up in `classes_`.
    baselines, background, feature_mask : optional
        As in `GEFA.explain`, and the same for all rows. They may be frames or sparse, and
        `feature_mask` a dict from a group's name to its columns. `background` may also be
        the result of `shap.kmeans`, or a `shap.maskers.Independent`.
    feature_names : sequence of str, optional
        One for each player; by default a table's columns. Named players get a column each.
    output_names : sequence of str, optional
        One for each of the model's outputs; by default a classifier's classes.
    columns : sequence, optional
        The columns of a table, or the key of a dict, that the model reads. By default those that
        it was fitted on, or else all but the target and the id.
    id_column : optional
        A column or key that names each row. It goes to the shards as `id`, and not to the model.
    kind : {"text", "image"}, optional
        Needed for a table's column of texts or image paths, and for images held as arrays.
    n_samples, precision, top_k, top_by, control_variate, stochastic
        As in `GEFA.explain`, for each row.
    seed : int, optional
        By default the folder's, or for a new job one from torch's global generator.
    batch_size : int or "auto"
        The most rows in one call of the model.
    shard_size : int, optional
        Rows in one file. By default up to 4,096, and fewer for large rows.
    show_progress : bool
        Show a bar of finished rows.
    dry_run : bool
        Read the data, ask and write nothing, and return the `Cost` of all rows, as for a new folder
        and without the few hundred queries that try the model.
    loader : bool
        `model` is a function without arguments that returns the model. Each worker calls it once.
    workers : int, optional
        Run on this many Ray workers. Ray is started on this machine unless it is already
        initialised or `ray_address` is given. By default the job runs in this process.
    ray_address : str, optional
        A cluster's address, as `ray.init` takes it. `workers` defaults to as many as fit.
    num_cpus, num_gpus : optional
        For each worker. With a GPU, the model and the rows are moved to it. By default a worker
        gets one if the model is on a GPU.
    header, separator, decimal, encoding : optional
        Of a CSV file, where a message asks for them. `header` is a line from 1, or False.
    **options
        For texts and images, passed to `explain_text` or `explain_image`: `tokenizer`, `players`,
        `preprocess`, `baseline` and so on.

    Returns
    -------
    Report
        Counts, and the bad rows. The values are in `folder`.
    """
    given = dict(locals())
    if (own := arguments_of(model)) is not None:
        defaults = explain_dataset.__kwdefaults__ or {}
        unset = {n for n, d in defaults.items() if type(given[n]) is type(d) and given[n] == d}
        own = {name: value for name, value in own.items() if name in {"model", *unset}}
        return explain_dataset(**given.pop("options"), **given | own)
    goals: dict[str, Any] = {"precision": precision, "top_k": top_k, "top_by": top_by}
    estimator = Options(
        n_samples, seed, control_variate, show_progress=False, dry_run=dry_run, **goals
    )
    resources = Resources.of(workers, ray_address, num_cpus, num_gpus)
    if kind is not None:
        one_of("kind", kind, ("text", "image"))
    if shard_size is not None:
        shard_size = whole_number("shard_size", shard_size, minimum=1)
    if loader and not callable(model):
        raise TypeError(f"with loader=True, model must be a function, not {type(model).__name__}")
    path = _folder_path(folder, data)
    baselines, background, weights = settled(baselines), settled(background), None
    if summary := summarised(background):
        background, weights = summary.rows, summary.weights
        feature_mask = summary.groups if feature_mask is None else feature_mask
    kind, references = kind or kind_for(model), baselines if background is None else background
    wanted = Wanted(
        [columns] if isinstance(columns, str) else None if columns is None else list(columns),
        target=target if isinstance(target, str) else None,
        id_column=id_column,
        prose=kind is not None,
        dialect=Dialect(header, None, separator, decimal, encoding),
    )
    wanted = for_model(wanted, None if loader else model, references, is_csv(data))
    reader = Reader(data, kind, target, wanted)
    numbers = (baselines, background, feature_mask, feature_names)
    shared, labelled = reader.targets.shared, reader.targets.field is not None
    data_shows = (labelled, reader.trials[0], reader.source.dtypes)
    rest = (weights, output_names, type(reader.source) is Stream)
    settings = Settings(
        reader.kind,
        estimator,
        shared,
        batch_size,
        stochastic,
        *numbers,
        options,
        *data_shows,
        *rest,
    )
    if dry_run:
        return _cost(Worker(model, loader, settings), reader, estimator)
    with Folder.opened(path) as opened:
        job = Job(opened, reader, settings)
        with (
            nullcontext(Worker(model, loader, settings))
            if resources is None
            else ray_workers(model, loader, settings, resources)
        ) as pool:
            report = job.run(pool, shard_size, show_progress)
    if report.n_bad:
        warn(
            f"{report.n_bad:,} of {report.n_rows:,} rows could not be explained; the report's "
            "bad_rows() and the column `error` give their causes"
        )
    return report


def _cost(worker: Worker, reader: Reader, options: Options) -> Cost:
    costs, start = [], 0
    while (block := reader.read(start, start + _COUNTED_AT_ONCE)) is not None:
        costs += [worker.explainer.cost(block, options)] if len(block.rows) else []
        start = block.stop
    return total_cost(costs)


def _folder_path(folder: PathLike, data: Any) -> Path:
    path = folder_path(folder)
    if isinstance(data, str | os.PathLike) and path.is_relative_to(
        Path(data).expanduser().resolve()
    ):
        raise ValueError("folder lies within data, where its shards would be read as more rows")
    return path
