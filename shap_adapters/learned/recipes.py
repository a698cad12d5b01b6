"""Training settings: ours, and those of the papers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from captum_gefa.engine.options import one_of, whole_number
from captum_gefa.training import Position

NORMALISATIONS = ("additive", "multiplicative", "none")
_LEAST_RATE = 1e-5


@dataclass(frozen=True)
class Recipe:
    """How one network is built and trained. `LearnedExplainer.fit` describes the fields."""

    epochs: int
    batch_size: int
    learning_rate: float
    patience: int
    coalitions: int
    validation_coalitions: int
    #: An epoch passes over the data again until it has this many steps.
    min_steps: int = 0
    schedule: str = "plateau"
    warmup_steps: int = 0
    weight_decay: float = 0.0
    #: The largest norm of a gradient; 0 is no limit.
    clip: float = 0.0
    #: None: on a GPU only.
    mixed_precision: bool | None = None
    width: int = 128
    depth: int = 2
    frozen_blocks: int = 0
    #: An image's explainer also reads the surrogate.
    guided: bool = False
    normalisation: str = "additive"
    penalty: float = 0.0
    #: Background rows behind each pair of coalitions.
    references: int = 8

    def __post_init__(self) -> None:
        for name, least in _WHOLE.items():
            object.__setattr__(self, name, whole_number(name, getattr(self, name), least))
        for name in ("learning_rate", "weight_decay", "clip", "penalty"):
            value = getattr(self, name)
            if isinstance(value, bool) or not isinstance(value, Real):
                raise TypeError(f"{name} must be a number, not {value!r}")
            if not 0 <= float(value) < math.inf or (name == "learning_rate" and not value):
                raise ValueError(f"{name} must be positive and finite, not {value}")
            object.__setattr__(self, name, float(value))
        one_of("schedule", self.schedule, ("plateau", "cosine"))
        one_of("normalisation", self.normalisation, NORMALISATIONS)
        if self.guided not in (True, False):
            raise TypeError(f"guided must be True or False, not {self.guided!r}")
        if self.mixed_precision not in (None, True, False):
            raise TypeError(f"mixed_precision must be a bool or None, not {self.mixed_precision!r}")

    def rate(self, at: Position, steps: int | None) -> float:
        """The learning rate. `steps` is an epoch's, if that is known."""
        rate = self.learning_rate
        if self.schedule == "cosine":
            done = (at.epoch + (min(at.step / steps, 1) if steps else 0)) / self.epochs
            rate *= (1 + math.cos(math.pi * done)) / 2
        else:
            rate = max(rate / 2**at.halvings, min(rate, _LEAST_RATE))
        return rate * min((at.total_steps + 1) / max(self.warmup_steps, 1), 1)

    def stated(self) -> dict[str, Any]:
        """The fields that are not at their defaults: a new field leaves old checkpoints valid."""
        return {k: v for k, v in vars(self).items() if v != getattr(Recipe, k, None)}

    def changed(self, settings: Mapping[str, Any], unused: Mapping[str, str]) -> "Recipe":
        """With the user's settings. `unused` says why some would have no effect."""
        for name in settings:
            if name not in vars(self):
                known = ", ".join(name for name in vars(self) if name not in unused)
                raise TypeError(f"{name!r} is not a training setting; they are {known}")
            if name in unused:
                raise ValueError(f"{name} would have no effect: {unused[name]}")
        return replace(self, **settings)


_WHOLE = {
    **dict.fromkeys(("epochs", "batch_size", "patience", "width", "depth", "references"), 1),
    **dict.fromkeys(("coalitions", "validation_coalitions"), 1),
    **dict.fromkeys(("min_steps", "warmup_steps", "frozen_blocks"), 0),
}

_NO_VIT = {"frozen_blocks": "there is no ViT"}
#: Per kind of network, the settings that it has no use for, with the reason.
UNUSED = {
    "table": _NO_VIT | {"guided": "it is for images"},
    "image": _NO_VIT | {"depth": "it follows from the patches"},
    "vit": dict.fromkeys(("width", "depth"), "it follows from the ViT"),
}

_COSINE: dict[str, Any] = {"schedule": "cosine", "clip": 1.0}
_OURS: dict[str, Any] = {**_COSINE, "warmup_steps": 20}
_VIT: dict[str, Any] = {**_COSINE, "warmup_steps": 500, "weight_decay": 1e-5}

#: Per kind of network and preset, the surrogate's recipe and the explainer's. The numbers are
#: epochs, batch size, learning rate, patience, coalitions and validation coalitions.
PRESETS: dict[str, dict[str, tuple[Recipe, Recipe]]] = {
    "table": {
        "default": (
            Recipe(30, 128, 3e-3, 10, 4, 16, min_steps=50, **_OURS),
            Recipe(30, 128, 5e-3, 10, 16, 64, min_steps=50, depth=3, **_OURS),
        ),
        "paper": (
            Recipe(100, 64, 1e-3, 5, 1, 10),
            Recipe(200, 32, 2e-4, 5, 32, 128),
        ),
    },
    "image": {
        "default": (
            Recipe(30, 32, 1e-3, 10, 1, 4, min_steps=20, **_OURS),
            Recipe(30, 32, 2e-3, 10, 8, 16, min_steps=20, width=16, guided=True, **_OURS),
        ),
        "paper": (
            Recipe(100, 256, 1e-3, 10, 1, 2),
            Recipe(200, 128, 2e-4, 10, 2, 4, width=64, normalisation="none", penalty=0.01),
        ),
    },
    "vit": {
        "default": (
            Recipe(20, 32, 3e-5, 5, 1, 4, min_steps=20, **_OURS),
            Recipe(30, 32, 1e-4, 10, 8, 16, min_steps=20, guided=True, **_OURS),
        ),
        "paper": (
            Recipe(50, 64, 1e-5, 50, 1, 2, **_VIT),
            Recipe(100, 64, 1e-4, 100, 32, 32, **_VIT),
        ),
    },
}
