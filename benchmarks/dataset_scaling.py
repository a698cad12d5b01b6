"""Ten times the rows should take at most eleven times as long, in the same memory.

    python -m benchmarks dataset_scaling [--rows 8192] [--repeats 2]

A 30-feature MLP's predicted class is explained for every row of a Parquet file, with the defaults.
Each job runs in a fresh process, small and large in turns. The time is that of the whole call,
reading and writing included, after a warm-up; the memory is the process's peak resident size.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

N_FEATURES = 30
MOST_TIME, MOST_MEMORY = 11, 1.1


def write_rows(path: Path, n_rows: int) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    generator = np.random.default_rng(0)
    schema = pa.schema({f"x{i}": pa.float32() for i in range(N_FEATURES)})
    with pq.ParquetWriter(path, schema) as file:
        for start in range(0, n_rows, 2**14):
            cells = generator.standard_normal((N_FEATURES, min(2**14, n_rows - start)), np.float32)
            file.write_table(pa.table(list(cells), schema=schema))


def measure(data: Path) -> dict[str, float]:
    import torch
    from torch import nn

    from captum_gefa import explain_dataset

    torch.manual_seed(0)
    hidden = nn.Linear(N_FEATURES, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU()
    model = nn.Sequential(*hidden, nn.Linear(64, 2)).eval()
    options = {"target": "predicted", "seed": 0, "show_progress": False}
    with tempfile.TemporaryDirectory() as folder:
        explain_dataset(model, torch.randn(256, N_FEATURES), Path(folder, "warm"), **options)
        start = time.perf_counter()
        report = explain_dataset(model, data, Path(folder, "job"), **options)
        seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    mib = peak / 2 ** (20 if sys.platform == "darwin" else 10)
    return {"rows": report.n_rows - report.n_bad, "seconds": seconds, "mib": mib}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=2**13, help="of the smaller job")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measure(arguments.measure)))
        return
    runs: dict[int, list[dict[str, float]]] = {arguments.rows: [], 10 * arguments.rows: []}
    with tempfile.TemporaryDirectory() as folder:
        for n_rows in runs:
            write_rows(Path(folder, str(n_rows)), n_rows)
        for n_rows in [*runs] * arguments.repeats:
            command = [sys.executable, __file__, "--measure", str(Path(folder, str(n_rows)))]
            run = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
            runs[n_rows].append(run)
            print("{rows:>9,} rows {seconds:7.2f} s {mib:6.0f} MiB".format(**run), flush=True)
    for name, label, most in ("seconds", "time", MOST_TIME), ("mib", "memory", MOST_MEMORY):
        small, large = (statistics.median(run[name] for run in own) for own in runs.values())
        verdict = "met" if large / small <= most else "MISSED"
        print(f"{label}: {large / small:.2f} times (at most {most}: {verdict})")


if __name__ == "__main__":
    main()
