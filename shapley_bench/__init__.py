"""Compare Shapley explainers on the same model and inputs, at equal numbers of queries.

`Benchmark(...).run()` gives `Results` to print and to write as a report, and the command
`shapley-bench` does the same. Subclass `Explainer` or `Metric` to add your own. Needs the `bench`
extra.
"""

from typing import TYPE_CHECKING

from captum_gefa._lazy import lazy_names

if TYPE_CHECKING:
    from shapley_bench.benchmark import Benchmark
    from shapley_bench.explainers.base import Explainer
    from shapley_bench.run.metrics import Metric
    from shapley_bench.run.results import Results
    from shapley_bench.setup.task import Task

__all__ = ["Benchmark", "Explainer", "Metric", "Results", "Task"]

# Loaded on first use, so that `shapley-bench --help` does not wait for torch.
__getattr__, __dir__ = lazy_names(
    __name__,
    {
        "Benchmark": "benchmark",
        "Explainer": "explainers.base",
        "Metric": "run.metrics",
        "Results": "run.results",
        "Task": "setup.task",
    },
)
