"""Explaining a dataset in one call."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Literal

from captum_gefa._help import documented
from captum_gefa._parameters import ESTIMATOR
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


@documented(ESTIMATOR)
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
    """Explain every row of a dataset into a folder of Parquet files, in bounded memory.

    The same call goes on where an earlier one stopped. A row that cannot be read or explained is
    recorded as bad, and tried again by the next call. A row's result depends only on its data, its
    position, the options and the seed, up to the model's rounding. Needs the `datasets` extra, or
    `ray` for workers.

    Parameters
    ----------
    model : callable, estimator, pipeline or explainer
        {model}
        A module gets tensors on its device, and any other model what the data holds: tensors,
        arrays, sparse rows or frames. Texts and images take the models that `explain_text` and
        `explain_image` do. A trained `FastSHAP` or `ViTShapley` answers in one pass, and refuses
        the options of sampling. A `GEFAExplainer` of a table brings its model, background, groups
        and options, which this call's keywords override.
    data : array, tensor, DataFrame, path, Dataset or iterable
        An array, tensor, memory map or sparse matrix; a pandas or polars frame; a CSV file, or a
        Parquet file or folder; strings, image paths or PIL images; or a torch `Dataset`, list or
        generator of single rows, each an input, an (input, label) tuple or a dict. It must come in
        the same order every time, without random transforms.
    folder : path
        New, empty, or this job's own. One of another model, data or options is refused.
    target : int, str or sequence, optional
        An output's position; "predicted" for each row's largest output; "label" for the second of
        each tuple; the name of a column or key; or one position for each row. Texts and images also
        take a class's name. An estimator's labels are looked up in its `classes_`. By default every
        output, and for an image the predicted class.
    baselines : number, array, tensor, Series or frame of one row, optional
        What an absent feature is set to, the same for all rows. Zero by default.
    background : table of rows, optional
        Reference rows to average over in place of `baselines`: an array, tensor, sparse matrix or
        frame, the result of `shap.kmeans`, or a `shap.maskers.Independent`.
    feature_mask : array of int or dict, optional
        A group id for each element of a row, or a dict such as `{"place": ["town", "country"]}`. A
        group is one player. By default each element is.
    feature_names : sequence of str, optional
        One for each player; by default a table's columns.
    output_names : sequence of str, optional
        One for each of the model's outputs; by default a classifier's classes.
    columns : sequence, optional
        The columns of a table, or the key of a dict, that the model reads. By default those that it
        was fitted on, or else all but the target and the id.
    id_column : str, optional
        A column or key that names each row. It goes to the files as `id`, and not to the model. By
        default rows are known by their position alone.
    kind : {"text", "image"}, optional
        Needed for a table's column of texts or image paths, and for images held as arrays, unless
        the model is a pipeline. By default the data shows it.
    n_samples : int, optional
        The most queries (rows sent to the model) for each row of the data. For numbers the default
        is 20 per player, or 4 per player for each of up to 100 background rows if that is more, and
        25 times as many with `precision` or `top_k`. A text or an image by default stops once its
        errors are small, and at 1,024 at the latest.
    seed : int, optional
        Fixes the coalitions. By default the folder's, or for a new job one from torch's global
        generator.
    shard_size : int, optional
        Rows in one file. By default up to 4,096 rows of numbers, fewer if they are large, or 32
        texts or images.
    show_progress : bool, default True
        Show a bar of finished rows.
    dry_run : bool, default False
        Read the data, ask and write nothing, and return the `Cost` of all rows, as for a new folder
        and without the few hundred queries that try the model.
    loader : bool, default False
        `model` is a function without arguments that returns the model, and each worker calls it
        once. Otherwise the model is pickled for the workers.
    workers : int, optional
        Run on this many Ray workers. Ray is started on this machine unless it is already
        initialised or `ray_address` is given. By default the job runs in this process.
    ray_address : str, optional
        A cluster's "host:port", "ray://host:port" or "auto". `workers` then defaults to as many as
        fit. They need this package and the model's code, but not the data or the folder.
    num_cpus : int, default 1
        Each worker's CPUs and torch threads.
    num_gpus : float, optional
        Each worker's share of a GPU, at most 1, to which the model and the rows are moved. By
        default it gets one only if the model is on a GPU.
    header : int or False, optional
        A CSV file's line of column names, counted from 1, or False if it has none. By default it is
        detected.
    separator, decimal, encoding : str, optional
        A CSV file's separator, decimal mark ("." or ",") and encoding. By default they are
        detected, and a message asks for one that is ambiguous.
    **options
        For texts and images, the keywords of `explain_text` or `explain_image`, such as
        `tokenizer`, `players`, `absence`, `preprocess`, `patch_size` and `baseline`; but not
        `text_pair`, `resume` or `sampling`.

    Returns
    -------
    Report
        Counts, and the bad rows. `read_dataset(folder)` gives the values as a `Result`.

    Notes
    -----
    `pandas.read_parquet(folder)` gives a line for each row and explained output, with the columns
    `row` (its position), any `id`, `target`, `output`, `base_value`, `n_queries`, `exact`,
    `converged` and `error` (why a bad row has no values). Up to 4,096 named players each have a
    `value.NAME` and a `std_error.NAME`. Otherwise `values` and `std_errors` hold lists, and for
    texts and images `players` their names.

    Examples
    --------
    >>> import torch
    >>> from captum_gefa import explain_dataset, read_dataset
    >>> model, rows = torch.nn.Linear(4, 2), torch.randn(10, 4)
    >>> report = explain_dataset(model, rows, "explained", target=1)
    >>> read_dataset("explained").values.shape
    torch.Size([10, 4])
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
