"""The benchmark: every explainer on the same game."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shapley_bench.benchmark import Benchmark
    from shapley_bench.explainer import Explainer
    from shapley_bench.metrics import Metric
    from shapley_bench.results import Results
    from shapley_bench.task import Task

__all__ = ["Benchmark", "Explainer", "Metric", "Results", "Task"]

# Loaded on first use, so that `shapley-bench --help` does not wait for torch.
_HOMES = {
    "Benchmark": "benchmark",
    "Explainer": "explainer",
    "Metric": "metrics",
    "Results": "results",
    "Task": "task",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
