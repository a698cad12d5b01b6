"""The learned control: a Gaussian process fitted to the run's own queries."""

from captum_gefa.engine.estimators.controls.learned.control import MAX_PLAYERS, LearnedControl

__all__ = ["MAX_PLAYERS", "LearnedControl"]
