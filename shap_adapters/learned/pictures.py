"""Paths and photographs, prepared for the model as `explain_image` prepares them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from captum_gefa.games.image.canvas import Canvas
from captum_gefa.games.image.models import (
    Transform,
    class_names,
    find_transform,
    input_channels,
    library,
)
from captum_gefa.games.image.reading import in_unit_range, is_list, is_picture, named_images
from captum_gefa.games.table.players import channel_axis
from shap_adapters.learned.rows import Codec

#: Training pictures of more numbers than this are read anew in each epoch.
_HELD, _BATCH = 2**28, 32


@dataclass
class Pictures:
    model: Any = None
    preprocess: Any = None
    #: Why none can be prepared as the training data was, if that is so.
    refusal: str | None = None

    def prepared(self, name: str, images: Any, codec: Codec | None = None) -> Any:
        """A batch in the training data's layout. Anything but pictures stays as it is."""
        if not _are_pictures(images, codec):
            return images
        if self.refusal:
            raise ValueError(f"{name}: {self.refusal}")
        named = [(own.replace("image", name, 1), image) for own, image in named_images(images)]
        rows = [self._one(*own) for own in named]
        last = codec is not None and channel_axis(codec.shape) == 2
        rows = [row.permute(1, 2, 0) if last else row for row in rows]
        shape = rows[0].shape if codec is None else codec.shape
        for (own, _), row in zip(named, rows, strict=True):
            if row.squeeze().shape != torch.Size(n for n in shape if n > 1):
                raise ValueError(
                    f"{own} comes to shape {tuple(row.shape)}, and not {tuple(shape)} as the "
                    "training data; give the explainer a preprocess= that resizes it"
                )
        return torch.stack(rows).reshape(-1, *shape)

    def for_training(self, name: str, images: Any) -> Any:
        if not (is_list(images) and _are_pictures(images, None)):
            return images
        if len(images := list(images)) * self._one(name, images[0]).numel() <= _HELD:
            return self.prepared(name, images)
        return DataLoader(images, _BATCH, True, collate_fn=lambda own: self.prepared(name, own))

    def doubt(self, rows: Tensor) -> str | None:
        """For an explainer that was trained on these rows, which the user had prepared."""
        if self.preprocess is None and library(self.model) is None and not in_unit_range(rows):
            return "the training data was not pixels from 0 to 1; give the explainer a preprocess="
        return None

    def class_names(self, n_outputs: int) -> list[str] | None:
        names = class_names(self.model, self.preprocess)
        return names if names and len(names) == n_outputs else None

    def saved_refusal(self) -> str | None:
        """For a file, whose reader may give neither the model nor a preprocess."""
        if self.preprocess is not None:
            return "the explainer was made with a preprocess; pass that to load() too"
        return self.refusal

    def sign(self) -> Tensor | None:
        """What a given preprocess makes of one made-up picture, to know it again."""
        if self.preprocess is None or self.preprocess is False:
            return None
        ramps = np.indices((48, 64)).transpose(1, 2, 0) @ [[5, 0, 2], [0, 4, 1]]
        inputs = self._one("preprocess", ramps.astype(np.uint8))
        return torch.nn.functional.adaptive_avg_pool2d(inputs.float(), 4)

    def check(self, then: Tensor | None) -> None:
        if then is None or (now := self.sign()) is None:
            return
        if now.shape != then.shape or (now - then).norm() > 0.02 * then.norm():
            raise ValueError("preprocess prepares a picture otherwise than that of training did")

    @cached_property
    def transform(self) -> Transform | None:
        return find_transform(self.model, self.preprocess)

    def _one(self, name: str, image: Any) -> Tensor:
        as_is = self.preprocess is False
        return Canvas(name, image, self.transform, input_channels(self.model), as_is).inputs


def _are_pictures(images: Any, codec: Codec | None) -> bool:
    """Bytes are a photograph too, unless the explainer was trained on such."""
    if codec is not None and (codec.columns or len(codec.shape) not in (2, 3)):
        return False
    first = next(iter(images), None) if is_list(images) else images
    in_bytes = getattr(first, "dtype", None) == np.uint8 and first.ndim > 2  # type: ignore[union-attr]
    return is_picture(first) or (in_bytes and codec is not None and "float" in codec.dtype)
