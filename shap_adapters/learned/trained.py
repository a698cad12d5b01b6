"""A trained network with its game: all that is saved, and all that answering needs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from captum_gefa._warn import warn
from captum_gefa.engine.queries.game import sum_dtype
from captum_gefa.games.base import Description
from captum_gefa.models.forms import auto_batch_size, row_size_of
from captum_gefa.storage.fingerprints import digest
from shap_adapters.learned.checking import POOR_ERROR
from shap_adapters.learned.objectives import normalised
from shap_adapters.learned.pictures import Pictures
from shap_adapters.learned.probes import Probes
from shap_adapters.learned.removal import BatchSize, Removal
from shap_adapters.learned.unet import channels_first, unshared
from shap_adapters.learned.validation import measure


@dataclass
class Trained:
    """Rows are encoded and outputs are flat."""

    removal: Removal
    network: nn.Module
    normalisation: str
    is_image: bool
    output_names: list[str] | None = None
    #: Validation losses of each network.
    history: dict[str, list[float]] = field(default_factory=dict)
    #: (3, outputs), on validation rows: the mean squares of a value's error, of a true value, and
    #: of one of ours.
    error: Tensor | None = None
    #: The share of the way from an even split to the network's values that those rows bear out.
    trust: float = 1.0
    probes: Probes | None = None
    pictures: Pictures = field(default_factory=Pictures)

    @classmethod
    def imported(
        cls, removal: Removal, network: nn.Module, normalisation: str, rows: Tensor
    ) -> "Trained":
        """A network of the papers' own code, for inputs like `rows`. `removal` has been started."""
        box, probes, n_outputs = removal.box, None, len(removal.base)
        if box.model is not None:
            if (width := removal.model_outputs(rows[:2]).shape[1]) != n_outputs:
                raise ValueError(f"model has {width} outputs and the surrogate {n_outputs}")
            probes = Probes.log(removal, rows[:256])
        box.output_shape = (n_outputs,) if box.output_shape is None else box.output_shape
        own: dict[str, Any] = {"probes": probes, "pictures": Pictures(box.source)}
        return cls(removal, network, normalisation, rows.ndim == 4, box.names, **own)

    def check_model(self, everything: bool = False) -> int:
        """Refuse a model that no longer answers as in training. Returns the number of queries."""
        return 0 if self.probes is None else self.probes.check(self.removal, everything)

    def encode(self, name: str, inputs: Any) -> Tensor:
        """Rows of any kind that the user may give."""
        codec = self.removal.box.codec
        return codec.encode(name, self.photographs(name, inputs))

    def photographs(self, name: str, inputs: Any) -> Any:
        """Pictures as a batch like the training data; other rows as they are."""
        return self.pictures.prepared(name, inputs, self.removal.box.codec)

    def warn_if_poor(self) -> None:
        if (error := self.relative_error or 0) > POOR_ERROR:
            warn(
                f"the network's validation error is {error:.2f} of the true values' size, so some "
                "signs will be wrong. Train it for longer or on more rows; see check() and refine()"
            )

    def predict(self, rows: Tensor, full: Tensor, batch_size: BatchSize) -> Tensor:
        """(rows, outputs, players) values, given the full coalition's `full`."""
        device, base = self.removal.device, self.removal.base
        cells = getattr(self.network, "cells", None)
        if cells is not None and not cells.missing and rows.isnan().any():
            warn("the network saw no missing values in training, and takes them for the mean")
        if isinstance(batch_size, str):
            batch_size = auto_batch_size(device, row_size_of(rows), [self.network])
        with torch.no_grad():
            parts = [
                self.network(part.to(device, torch.float32)) for part in rows.split(batch_size)
            ]
        values = unshared(torch.cat(parts).to(sum_dtype(device)), full - base)
        values = normalised(values, full - base, self.normalisation)
        if self.trust < 1:
            values = (
                ((full - base)[..., None] / values.shape[2]).to(values).lerp(values, self.trust)
            )
        if not (finite := values.isfinite()).all():
            example = int((~finite).nonzero()[0, 0])
            raise ValueError(f"the network's values for example {example} are not finite")
        return values

    def measure(self, rows: Tensor, coalitions: int, seed: int, temper: bool = False) -> None:
        """Set `error` from at least so many coalitions for each row; to `temper`, `trust` too."""
        found = measure(
            self.removal, rows, partial(self.predict, batch_size="auto"), coalitions // 2, seed
        )
        self.error = found.at(share := found.trust() if temper else 1.0).float()
        self.trust *= share

    @property
    def relative_error(self) -> float | None:
        """The validation error's root mean square, as a share of the true values'."""
        if self.error is None:
            return None
        error, size, _ = self.error.sum(1).tolist()
        return error and (error / max(size, 1e-30)) ** 0.5

    def variance(self, values: Tensor) -> Tensor:
        """(rows, outputs, 1): the validation error, scaled up for rows with large values."""
        assert self.error is not None
        error, _, size = self.error.to(values)
        share = (values.square().mean(2) / size).nan_to_num(1, posinf=1)
        return (error * (1 + share) / 2)[..., None]

    def describe(self, rows: Tensor) -> Description:
        """Names and layout, and for images what a picture needs."""
        description, shape = self.removal.players.describe(), self.removal.box.codec.shape
        assert description.layout is not None
        data = {}
        if self.is_image:
            segments = channels_first(self.removal.groups, shape)[:, 0]
            data = {"image": channels_first(rows, shape).to("cpu", copy=True), "segments": segments}
        return replace(description, data=data, layout=replace(description.layout, dtype=rows.dtype))

    @cached_property
    def fingerprint(self) -> Mapping[str, Any]:
        """What `resume=` must find unchanged."""
        return {"explainer": digest(self.network.state_dict(), self.removal.link)}
