"""A ranking, not Shapley values: the order of deletion that lowers an output fastest."""

from captum_gefa.engine.runs.ranking.run import RankingRun

__all__ = ["RankingRun"]
