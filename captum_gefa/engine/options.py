"""The estimator's settings and limits, checked before any model call."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real

CONTROL_VARIATES = ("auto", "none", "size", "linear", "learned")
SAMPLINGS = ("stratified", "bernoulli")
RANKINGS = ("magnitude", "positive", "negative")

MAX_PLAYERS = 2**24
MAX_QUERIES = 2**27


@dataclass(frozen=True)
class Options:
    """What the user asked of the estimator. See `captum_gefa.shapley_values`."""

    n_samples: int | None = None
    seed: int | None = None
    control_variate: str = "auto"
    sampling: str = "stratified"
    precision: float | None = None
    show_progress: bool | None = None
    checkpoint: str | os.PathLike[str] | None = None
    dry_run: bool = False
    top_k: int | None = None
    top_by: str = "magnitude"
    interactions: bool = False
    #: What the user calls `n_samples`, for error messages.
    budget_name: str = "n_samples"
    #: Whether "auto" may learn a control.
    learns: bool = True
    #: From a few dozen queries, keep close to an even split rather than risk doing worse than it.
    cautious: bool = True
    #: Few players are expected to matter, and a small budget is to find them.
    sparse: bool = False
    #: Against a background, the queries to spend where no baseline game needs more for its fit.
    aim: int | None = None
    #: A face's own budget for so many relevant players, where `n_samples` is None.
    default_budget: Callable[[int], int] | None = None
    #: Stop each example once its estimated squared error is this share of its squared values.
    settled: float | None = None

    def __post_init__(self) -> None:
        if self.n_samples is not None:
            object.__setattr__(self, "n_samples", whole_number(self.budget_name, self.n_samples))
        if self.seed is not None:
            object.__setattr__(self, "seed", whole_number("seed", self.seed, minimum=0))
        one_of("control_variate", self.control_variate, CONTROL_VARIATES)
        one_of("sampling", self.sampling, SAMPLINGS)
        if self.sampling == "bernoulli" and self.control_variate in ("linear", "learned"):
            raise ValueError(
                f"control_variate={self.control_variate!r} needs sampling='stratified'; "
                "the paper's sampling takes 'none' or 'size'"
            )
        if self.precision is not None:
            _check_precision(self.precision)
        if self.top_k is not None:
            object.__setattr__(self, "top_k", whole_number("top_k", self.top_k, minimum=1))
        one_of("top_by", self.top_by, RANKINGS)
        if self.top_k is None and self.top_by != Options.top_by:
            raise ValueError(f"top_by={self.top_by!r} needs top_k")
        for name in ("dry_run", "interactions"):
            if not isinstance(flag := getattr(self, name), bool):
                raise TypeError(f"{name} must be True or False, not {flag!r}")
        if not isinstance(self.checkpoint, str | os.PathLike | None):
            raise TypeError(f"checkpoint must be the path of a file, not {self.checkpoint!r}")

    @property
    def has_goal(self) -> bool:
        """The user has said when to stop, so a budget is only a cap."""
        return self.precision is not None or self.top_k is not None

    def for_shapley_values(self) -> list[str]:
        """Those that were given, and that no ranking can follow."""
        names = ("precision", "top_k", "interactions")
        sampling = [f"sampling={self.sampling!r}"] * (self.sampling != "stratified")
        return sampling + [name for name in names if getattr(self, name)]


def default_budget(n_players: int, n_references: int = 1) -> int:
    """20 queries per player; with a background, 4 per player for each of up to 100 rows."""
    return max(20 * n_players, 4 * n_players * min(n_references, 100), 2)


def whole_number(name: str, value: object, minimum: int | None = None) -> int:
    """`value` as an int, or an error that names the argument."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if minimum is not None and int(value) < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {value}")
    return int(value)


def one_of(name: str, value: object, choices: tuple[str, ...]) -> None:
    """Refuse a setting that is not among the choices."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def _check_precision(precision: object) -> None:
    if isinstance(precision, bool) or not isinstance(precision, Real):
        raise TypeError(f"precision must be a number, not {precision!r}")
    if not 0 < float(precision) < 1:
        raise ValueError(f"precision is a share between 0 and 1, such as 0.05, not {precision}")
