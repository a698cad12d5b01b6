"""The command line. A table is a module with `PRESETS` and `run(settings, job) -> Table`."""

import argparse
import importlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

_PROGRAM = "shapley-bench paper"
_TABLES = {
    "text": "Table 1: nAOPC of tokens in Amazon reviews",
    "pixels": "Table 2: nAOPC of pixels in ImageNet images",
    "retraining": "Table 3: ROAR, ROAR-abs and KEAR on Cats vs Dogs",
}


def run(words: Sequence[str]) -> int:
    """Run `shapley-bench paper` with these arguments."""
    name = _chooser().parse_args(words[:1]).table
    module = importlib.import_module(f"shapley_bench.paper.{name}")
    from shapley_bench.paper.job import Job, flags

    arguments = _parser(name, module.PRESETS).parse_args(words[1:])
    preset = module.PRESETS[arguments.preset]
    given = {field.name: getattr(arguments, field.name) for field in flags(preset)}
    settings = replace(preset, **{key: value for key, value in given.items() if value is not None})
    output = arguments.output or Path(f"paper-{name}-{arguments.preset}")
    job = Job(name, settings, output, arguments.device, arguments.data_folder, not arguments.quiet)
    table = module.run(settings, job)
    table.save(job.output, job.summary())
    print(table.as_text())
    print(f"{job.cpu_seconds / 60:.1f} CPU minutes. table.md, .csv and .json are in {job.output}")
    return 0


def _chooser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(_PROGRAM, description="Run a table of the GEFA paper.")
    tables = parser.add_subparsers(dest="table", required=True)
    for name, summary in _TABLES.items():
        tables.add_parser(name, help=summary)
    return parser


def _parser(name: str, presets: dict[str, Any]) -> argparse.ArgumentParser:
    from shapley_bench.paper.job import flags

    parser = argparse.ArgumentParser(
        f"{_PROGRAM} {name}", description=_TABLES[name], allow_abbrev=False
    )
    add = parser.add_argument
    add("--preset", choices=list(presets), default="small", help="small (default) suits a CPU")
    add("--device", help="such as cpu or cuda:1; by default a GPU if there is one")
    add("--data-folder", type=Path, help="a folder of datasets; by default they are downloaded")
    add("--output", type=Path, help=f"for progress and tables; by default paper-{name}-PRESET")
    add("--quiet", action="store_true", help="show no progress")
    for field in flags(presets["small"]):
        values = {key: getattr(preset, field.name) for key, preset in presets.items()}
        defaults = ", ".join(f"{key}: {value}" for key, value in values.items())
        text = f"{field.metadata['help']} ({defaults})".replace("%", "%%")
        add(f"--{field.name.replace('_', '-')}", type=type(values["small"]), help=text)
    return parser
