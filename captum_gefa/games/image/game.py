"""The game of a classifier over the parts of one image."""

import difflib
import math
from dataclasses import replace
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from captum_gefa.engine.options import one_of, whole_number
from captum_gefa.engine.queries.game import Queries
from captum_gefa.games.base import Description, ModelGame, set_batch_size
from captum_gefa.games.classes import classes_named, synonyms
from captum_gefa.games.image import models as image_models
from captum_gefa.games.image.blur import PAPER_SIDE
from captum_gefa.games.image.canvas import Canvas
from captum_gefa.games.image.players import MaskedImage, Segments
from captum_gefa.models import Model
from captum_gefa.models.assumptions import Assumptions, MemoryFormat
from captum_gefa.models.forms import as_given
from captum_gefa.models.modules import unwrapped
from captum_gefa.models.scales import SCALES, scaled
from captum_gefa.storage.fingerprints import digest

#: The paper's blur of its masks, for 299 x 299 pixels.
PAPER_SMOOTHING = 11.0


class ImageModel:
    """What the games of several images share: the model, and how its input is prepared."""

    def __init__(self, model: Any, preprocess: Any, stochastic: bool | None = None) -> None:
        self.model, self.caller = model, Model(model, stochastic, first=as_given)
        self.assumptions = Assumptions(self.caller)
        self.problem_type = getattr(getattr(unwrapped(model), "config", None), "problem_type", None)
        self.library = image_models.library(model)
        self._as_is = preprocess is False
        self._transform = image_models.find_transform(model, preprocess)

    def canvas(self, name: str, image: Any) -> Canvas:
        channels = image_models.input_channels(self.model)
        return Canvas(name, image, self._transform, channels, self._as_is)

    def masked(self, canvas: Canvas, segments: Segments, baseline: Any) -> MaskedImage:
        """The image on the model's device and in the dtype of its weights."""
        dtype = self.caller.dtype or torch.get_default_dtype()
        return MaskedImage(
            canvas, segments, baseline, self.caller.device(canvas.inputs.device), dtype
        )

    def __call__(self, pixels: Tensor) -> Tensor:
        if self.library == "transformers":
            return self.caller.by_name(len(pixels), pixel_values=pixels)
        return self.caller(pixels)


class ImageGame(ModelGame):
    """One image. See `captum_gefa.explain_image` for the arguments."""

    def __init__(
        self,
        model: ImageModel,
        image: MaskedImage,
        labels: list[str] | None,
        target: Any,
        scale: str | None,
        batch_size: int | str,
    ) -> None:
        self.model, self.image, self.labels = model, image, labels
        self.n_players, self.device = image.segments.count, image.inputs.device
        self.size, self.smoothing = image.canvas.size, 0.0
        self.target = class_numbers(target, labels)
        #: The classes that are explained; with no target, known after the first query.
        self.classes = self.target
        self.problem_type = model.problem_type
        self.stochastic, self.assumptions = model.caller.stochastic, model.assumptions
        self._formatted = MemoryFormat(model.caller.module, self.assumptions, image.inputs[None])
        if scale is not None:
            one_of("scale", scale, SCALES)
        self.scale = scale
        set_batch_size(self, batch_size, "batch_size", image.inputs.numel(), model.caller)

    def smooth(self, smoothing: float | None) -> None:
        """Set the blur of pixel masks. The default is the paper's, in proportion to the image."""
        if smoothing is None:
            smoothing = PAPER_SMOOTHING * math.sqrt(math.prod(self.size)) / PAPER_SIDE
        if isinstance(smoothing, bool) or not isinstance(smoothing, Real):
            raise TypeError(f"smoothing must be a number of pixels, not {smoothing!r}")
        if not 0 <= float(smoothing) <= max(self.size):
            raise ValueError(
                f"smoothing must be from 0 to the image's {max(self.size)} pixels, not {smoothing}"
            )
        self.smoothing = float(smoothing)

    def evaluate(self, queries: Queries) -> Tensor:
        scores = self._scores(queries.masks)
        if scores.ndim < 2 and self.target is None:
            return scores
        if self.classes is None:
            # The estimator asks about the whole image first, so this costs nothing.
            whole = scores if queries.masks[0].all() else self._scores(queries.masks[:1] | True)
            self.classes = int(whole[0].argmax()) if whole[0].isfinite().all() else None
        if self.classes is None:
            return scores.sum(1)  # not finite, which the estimator reports
        wanted = self.classes if isinstance(self.classes, list) else [self.classes]
        if scores.ndim < 2 or not all(-scores.shape[1] <= i < scores.shape[1] for i in wanted):
            raise ValueError(
                f"target {self.classes} does not fit the model's output, of shape "
                f"{tuple(scores.shape)}"
            )
        return scores[:, self.classes]

    def active(self, examples: Tensor, references: Tensor) -> Tensor:
        return self.image.active.expand(len(examples), -1)

    def example_name(self, example: int) -> str:
        return self.image.canvas.name

    def fingerprint(self) -> dict[str, str]:
        own = {"target": self.target, "scale": self.scale, "smoothing": self.smoothing}
        return self.image.fingerprint() | {name: digest(value) for name, value in own.items()}

    def remember(self, earlier: Description) -> None:
        if self.classes is None:
            self.classes = earlier.notes.get("classes")

    def describe(self) -> Description:
        if self.classes is None:
            return self.image.describe()
        classes = self.classes if isinstance(self.classes, list) else [self.classes]
        labels = self.labels or ()
        names = [labels[i] if -len(labels) <= i < len(labels) else f"class {i}" for i in classes]
        return replace(self.image.describe(), output_names=names, notes={"classes": self.classes})

    def _scores(self, masks: Tensor) -> Tensor:
        scores = self.model(self._formatted(self.image(masks)))
        if scores.ndim > 2:
            raise ValueError(
                f"the model returned shape {tuple(scores.shape)}, not one score or one row of "
                "scores for each image; wrap it in a function that picks what to explain"
            )
        is_classifier = self.model.library and scores.shape[1:].numel() > 1
        default = "probability" if is_classifier and self.problem_type != "regression" else "logit"
        return scaled(scores, self.scale or default, self.problem_type)


def class_numbers(target: Any, labels: list[str] | None) -> int | list[int] | None:
    target = target.tolist() if hasattr(target, "tolist") else target
    if not isinstance(target, list | tuple):
        return None if target is None else _class(target, labels)
    if not target:
        raise ValueError("target is an empty list")
    return [_class(entry, labels) for entry in target]


def _class(target: Any, labels: list[str] | None) -> int:
    if isinstance(target, str):
        return _by_name(target, labels or [])
    index = whole_number("target", target)
    if labels and not -len(labels) <= index < len(labels):
        raise ValueError(f"target {index} is out of range for the model's {len(labels)} classes")
    return index


def _by_name(target: str, labels: list[str]) -> int:
    if not labels:
        raise ValueError(f"target {target!r}: the model names no classes, so give a number")
    found = classes_named(target, labels)
    if len(found) > 1:
        raise ValueError(f"target {target!r} names the classes {found}; give one of these numbers")
    if not found:
        known = sorted(set().union(*map(synonyms, labels)))
        close = [own for own in known if target.lower() in own.split()][:12]
        close = close or difflib.get_close_matches(target.lower(), known)
        hint = f"; the closest are {close}" if close else ""
        raise ValueError(f"target {target!r} is not a class of the model{hint}")
    return found[0]
