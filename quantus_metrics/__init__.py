"""Attribution metrics for Quantus, and GEFA as a method that it can evaluate."""

from quantus_metrics.distances import kendall_tau, l1_distance, l2_distance, performance_score
from quantus_metrics.explaining import explain_func

__all__ = ["explain_func", "kendall_tau", "l1_distance", "l2_distance", "performance_score"]
