"""The `shapley-bench` command. Nothing heavy is imported until the arguments have been read."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from captum_gefa._extras import require
from shapley_bench.paper import command as paper
from shapley_bench.setup.plugins import resolved

_CELLS = "shapley-bench-cells"
_LOADING = ("target", "drop", "task", "image_size", "header", "sheet", "separator", "decimal")
_SHORT_RUN = {"num_samples": 6, "seeds": 2}
_EPILOG = """\
Wherever a NAME is taken, module:name or file.py:name gives an object of your own.
With no --dataset it explains 6 rows of two small tables with 2 seeds, in about a minute.
It prints a table, and writes shapley-bench.html, .csv and .json. The same command goes on
after an interruption. Its status is 1 if an explainer or a metric failed, and 2 for bad input.

examples:
  shapley-bench
  shapley-bench --dataset loans.csv --target default --model mine.py:pipeline
  shapley-bench --dataset census --explainers gefa kernelshap mine.py:Mine
  shapley-bench paper --help        the three tables of the GEFA paper
"""


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0; 1 if a part failed and the rest was reported; 2 for bad input; 130 on Ctrl-C."""
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        return paper.run(words[1:]) if words[:1] == ["paper"] else _run(_parser().parse_args(words))
    except (ImportError, OSError, TypeError, ValueError) as error:
        if "--traceback" in words:
            raise
        print(f"shapley-bench: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("shapley-bench: stopped; the same command goes on from here", file=sys.stderr)
        return 130


def _run(args: argparse.Namespace) -> int:
    for module in ("pandas", "scipy", "plotly"):  # not after an hour's run
        require(module, "bench")
    if args.list:
        return _list()
    from shapley_bench.benchmark import Benchmark

    if args.output.expanduser().is_file():
        raise NotADirectoryError(f"--output: {args.output} is a file, not a folder")
    results = Benchmark(**_settings(args), folder=args.output / _CELLS).run()
    paths = results.write(args.output)
    encoding = sys.stdout.encoding or "utf-8"
    text = f"{results}\n\nWrote {', '.join(map(str, paths))}"
    print(text.encode(encoding, "replace").decode(encoding))
    failed = any(cell.status == "failed" for own in results.datasets for cell in own.cells)
    return int(failed or any(" failed " in note for own in results.datasets for note in own.notes))


def _settings(args: argparse.Namespace) -> dict[str, Any]:
    plain = ("num_samples", "budgets", "seeds", "scale", "background", "patch", "truth_queries")
    settings = {name: getattr(args, name) for name in plain}
    for name in ("explainers", "metrics", "ensemble"):
        settings[name] = getattr(args, name) and [resolved(own) for own in getattr(args, name)]
    for name in ("model", "ground_truth"):
        settings[name] = getattr(args, name) and resolved(getattr(args, name))
    if args.dataset:
        settings["dataset"] = [_dataset(own, args) for own in args.dataset]
    elif given := [name for name in (*_LOADING, "encoding") if getattr(args, name) is not None]:
        raise ValueError(f"--{given[0].replace('_', '-')} needs --dataset")
    else:
        settings |= {name: size for name, size in _SHORT_RUN.items() if settings[name] is None}
        settings["explainers"] = settings["explainers"] or _quick_explainers()
    settings["show_progress"] = not args.quiet
    return {name: value for name, value in settings.items() if value is not None}


def _dataset(text: str, args: argparse.Namespace) -> Any:
    from shapley_bench.datasets import Dataset, load

    data = resolved(text)
    data = data() if callable(data) else data
    if isinstance(data, Dataset):
        return data
    options = {name: getattr(args, name) for name in (*_LOADING, "encoding")}
    options["header"] = False if args.header == 0 else args.header
    if args.image_size and len(args.image_size) == 1:
        options["image_size"] = args.image_size[0]
    return load(data, folder=args.data_folder, **options)


def _quick_explainers() -> list[Any]:
    """All but shapiq, which is slow to start, and with a short training for FastSHAP."""
    from shapley_bench import explainers

    quick = {"FastSHAP": explainers.FastSHAP(epochs=5)}
    return [quick.get(name, name) for name in explainers.names() if name != "shapiq"]


def _list() -> int:
    from shapley_bench import datasets, explainers
    from shapley_bench.run import metrics

    print(f"explainers: {', '.join(explainers.names())}")
    print(f"datasets: {', '.join(datasets.NAMES)}")
    print(f"metrics: {', '.join([*metrics.COLUMNS, *metrics.OF_THE_GAME])}")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="shapley-bench",
        description="Compare Shapley explainers on one game, at equal numbers of model queries.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    names: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "NAME"}
    number: dict[str, Any] = {"type": int, "metavar": "N"}
    add = parser.add_argument
    add("--dataset", **names, help="published sets, files of tables, or folders of images")
    add("--model", metavar="NAME", help="yours, or a pretrained ViT or text classifier")
    add("--explainers", **names, help="default: all")
    add("--metrics", **names, help="default: all but residuals and intervals")
    add("--ground-truth", metavar="NAME", help="auto (default), exact, converged or an explainer")
    add("--num-samples", **number, help="held-out inputs; default: 100 rows, 10 images or texts")
    add("--budgets", **number, nargs="+", help="queries per player; default: 4 16 64")
    add("--seeds", **number, help="repeats; default: 3")
    add("--output", type=Path, default=Path(), metavar="FOLDER", help="for the report; default: .")
    add("--list", action="store_true", help="list the built-in names")
    add("--quiet", action="store_true", help="show no progress")
    add("--traceback", action="store_true", help="show where an error came from")

    add = parser.add_argument_group("the game").add_argument
    add("--scale", choices=("logit", "probability", "log_probability"), help="default: the model's")
    add("--background", **number, help="average over N training rows; default: one baseline")
    add("--patch", **number, help="the side of an image's players; default: the ViT's own")
    add("--truth-queries", **number, help="the most coalitions for one input's ground truth")
    add("--ensemble", **names, help="the other models, for the metric intervals")

    add = parser.add_argument_group("reading the data").add_argument
    add("--target", metavar="COLUMN", help="the labels; default: one named so, or the last")
    add("--drop", nargs="*", metavar="COLUMN", help="default: row numbers and ids")
    add("--task", choices=("classification", "regression"), help="default: as the labels suggest")
    add("--image-size", **number, nargs="+", help="a side, or height and width; default: 224")
    add("--header", **number, help="the row that names the columns, from 1; 0 for none")
    add("--sheet", help="of a workbook, if several hold tables")
    add("--separator", help="a character, or tab; default: detected")
    add("--decimal", help="the decimal mark; default: detected")
    add("--encoding", help="such as cp1250; default: detected")
    add("--data-folder", metavar="FOLDER", help="holds the published sets; default: download")
    return parser
