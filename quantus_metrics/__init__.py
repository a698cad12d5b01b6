"""Attribution metrics for Quantus, and GEFA as a method that it can evaluate.

Importing this lists `NAOPC`, `InclusionAUC`, `ExclusionAUC`, `KEAR` and `ROAR` in
`quantus.AVAILABLE_METRICS`. They need the `quantus` extra; `explain_func`, `Trainer` and the
distances do not.
"""

from typing import Any

from captum_gefa._extras import require
from quantus_metrics.distances import kendall_tau, l1_distance, l2_distance, performance_score
from quantus_metrics.explaining import explain_func
from quantus_metrics.training import Trainer

__all__ = [
    "KEAR",
    "NAOPC",
    "ROAR",
    "ExclusionAUC",
    "InclusionAUC",
    "Trainer",
    "explain_func",
    "kendall_tau",
    "l1_distance",
    "l2_distance",
    "performance_score",
]

try:
    _quantus = require("quantus", "quantus")
except ImportError:

    def __getattr__(name: str) -> Any:
        if name in __all__:
            require("quantus", "quantus")  # raises again, now that a metric is wanted
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

else:
    from quantus_metrics.curve_metrics import NAOPC, ExclusionAUC, InclusionAUC
    from quantus_metrics.retraining_metrics import KEAR, ROAR

    _quantus.AVAILABLE_METRICS["Faithfulness"].update(
        {metric.name: metric for metric in (NAOPC, KEAR, ROAR, InclusionAUC, ExclusionAUC)}
    )
