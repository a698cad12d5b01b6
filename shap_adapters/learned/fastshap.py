"""FastSHAP, for tables and images."""

import math
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from captum_gefa._help import documented
from captum_gefa._parameters import ESTIMATOR
from captum_gefa.engine.options import one_of
from captum_gefa.games.table.game import _weights
from captum_gefa.games.table.players import Players, find_players, pixel_shape
from captum_gefa.games.table.rows import as_array
from shap_adapters._parameters import TRAINED
from shap_adapters.learned.black_box import LINKS, BlackBox, model_of
from shap_adapters.learned.data import first_rows
from shap_adapters.learned.explainer import Device, LearnedExplainer, chosen_device
from shap_adapters.learned.fastshap_builders import ImageBuilder, TableBuilder
from shap_adapters.learned.fitting import MAX_PLAYERS, Builder
from shap_adapters.learned.recipes import NORMALISATIONS
from shap_adapters.learned.reference_files import read_module
from shap_adapters.learned.reference_modules import ReferenceExplainer, ReferenceSurrogate
from shap_adapters.learned.removal import (
    BaselineRemoval,
    MarginalRemoval,
    Removal,
    SurrogateRemoval,
)
from shap_adapters.learned.rows import Codec, named_row
from shap_adapters.learned.trained import Trained


@documented(TRAINED, ESTIMATOR)
class FastSHAP(LearnedExplainer):
    """A network that returns Shapley values in one pass, once `fit` has trained it.

    Then use `attribute` and `explain` as with `GEFA`, or call it and `shap_values` as with
    `GEFAExplainer`. `check` measures its error, and `refine` lowers it with a few queries.

    Give at most one of `background`, `baselines` and `surrogate`; each has other Shapley values.
    With neither of the first two, `fit` first trains a surrogate: a network that predicts the
    model's output from the features that are present. Rows with three axes are images and get a
    U-Net, and others a perceptron. It takes at most 65,536 players.

    The method is that of Jethani, Sudarshan, Covert, Lee and Ranganath, "FastSHAP: Real-Time
    Shapley Value Estimation" (ICLR 2022).

    Parameters
    ----------
    model : callable, estimator, booster or torch module
        {model}
        It gets rows of the kind that `fit` is given; a module gets tensors.
    link : {"identity", "softmax", "log_softmax", "sigmoid"}, default "identity"
        Applied to the model's output, after a background's mean. Softmax is a sigmoid for one
        output, and is not applied again to a distribution. A link that changes the output makes
        each coalition take the whole background.
    surrogate : torch module, optional
        For images: a convolutional network with the model's outputs, perhaps pretrained, of which a
        copy is fine-tuned. By default a new ResNet-18, which needs the `vision` extra.

    Attributes
    ----------
    result : captum_gefa.Result or None
        Of the latest call of the explainer itself or of `shap_values`.

    Examples
    --------
    >>> import torch
    >>> from shap_adapters import FastSHAP
    >>> model, rows = torch.nn.Linear(5, 3), torch.randn(200, 5)
    >>> explainer = FastSHAP(model, baselines=0).fit(rows, epochs=1)
    >>> explainer.attribute(rows[:4], target=1).shape
    torch.Size([4, 5])
    """

    def __init__(
        self,
        model: Any,
        background: Any = None,
        *,
        baselines: Any = None,
        groups: Any = None,
        link: str = "identity",
        surrogate: nn.Module | None = None,
        device: Device = None,
        preprocess: Any = None,
    ) -> None:
        _one_game(background=background, baselines=baselines, surrogate=surrogate)
        if not isinstance(surrogate, nn.Module | None):
            raise TypeError(f"surrogate must be a torch module, not {type(surrogate).__name__}")
        game = {"background": background, "baselines": baselines}
        super().__init__(
            model, link, device, preprocess, groups=groups, surrogate=surrogate, **game
        )

    def _plan(self, rows: Any, validation: Any, **choices: Any) -> tuple[Builder, Removal]:
        groups, body = choices.pop("groups"), choices.pop("surrogate")
        removal = _game(self.forward_func, rows, validation, groups, **choices)
        if _is_image(removal.box.codec.shape, groups):
            return ImageBuilder(removal, body), removal
        if body is not None:
            raise ValueError("surrogate: a module to start from is for images only")
        return TableBuilder(), removal

    @classmethod
    @documented(TRAINED)
    def from_reference(
        cls,
        network: Any,
        data: Any,
        *,
        link: str,
        normalisation: str,
        surrogate: Any = None,
        model: Any = None,
        background: Any = None,
        baselines: Any = None,
        groups: Any = None,
        device: Device = None,
        allow_pickle: bool = False,
    ) -> Self:
        """Make an explainer of networks that were trained with the FastSHAP paper's own code.

        It has no standard errors, and cannot `refine`, until `validate(rows)` has been called.

        Parameters
        ----------
        network : torch module or path
            The explainer, which returns raw values.
        data : array, tensor, DataFrame or DataLoader
            At least one input, to show their form.
        link : {"identity", "softmax", "log_softmax", "sigmoid"}
            What training applied to the output. The files do not hold it.
        normalisation : {"additive", "multiplicative", "none"}
            How training made the values add up. The files do not hold it.
        surrogate : torch module or path, optional
            It takes `(rows, masks)`. Otherwise give `model`, and `background` or `baselines`.
        model : callable or estimator, optional
            The model that is explained. Needed without a surrogate.
        groups : dict, list of lists, int or array of int, optional
            The features that training took as one player. By default each column is one, and an
            image's patches follow from the network's output.
        allow_pickle : bool, default False
            Allow paths. Loading a pickled module runs code and imports its classes, so the file
            must be one that you trust.
        """
        one_of("link", link, LINKS)
        one_of("normalisation", normalisation, NORMALISATIONS)
        _one_game(background=background, baselines=baselines, surrogate=surrogate)
        if surrogate is None and (model is None or (background is None and baselines is None)):
            raise ValueError(
                "state the game: pass surrogate, or model with background or baselines"
            )
        rows = first_rows(data)
        own = chosen_device(device, model, rows)
        body = read_module("network", network, allow_pickle).to(own)
        example = Codec.of(rows).encode("data", rows)[:2].to(own, torch.float32)
        if example.ndim == 4 and groups is None:
            groups = _superpixels(body(example), example)
        removal = _game(model, rows, None, groups, link, own, background, baselines)
        if isinstance(removal, SurrogateRemoval):
            mask = removal.groups[0, :1] if example.ndim == 4 else removal.groups[0]
            wrapped = ReferenceSurrogate(
                mask.shape, read_module("surrogate", surrogate, allow_pickle)
            )
            wrapped.groups.copy_(mask)
            removal.surrogate, removal.surrogate_link = wrapped.to(own).eval(), link
        removal.start(rows := removal.box.codec.encode("data", rows))
        explainer = ReferenceExplainer(len(removal.base), removal.players.count, body).eval()
        trained = Trained.imported(removal, explainer, normalisation, rows)
        explainer(example)  # checks its shape
        return cls._of(trained)


def _one_game(**given: Any) -> None:
    if len(names := [name for name, value in given.items() if value is not None]) > 1:
        raise ValueError(f"{' and '.join(names)} are different games; give one")


def _is_image(shape: tuple[int, ...], groups: Any) -> bool:
    return len(shape) == 3 or (len(shape) == 2 and isinstance(groups, Integral))


def _game(
    model: Any,
    rows: Any,
    validation: Any,
    groups: Any,
    link: str,
    device: torch.device,
    background: Any,
    baselines: Any,
) -> Removal:
    weights = None
    if type(background).__module__.partition(".")[0] == "shap":
        from shap_adapters.backgrounds import background_of

        if (table := background_of(background)) is None or table.groups:
            raise TypeError("background must be a table of rows; give any groups as groups=")
        background, weights = table.rows, table.weights
    codec = Codec.of(rows, (validation, background, named_row(baselines)))
    shared = (BlackBox(model_of(model), codec), link, _players(groups, codec), device)
    if background is not None:
        pool = codec.encode_reference("background", background)
        return MarginalRemoval(*shared, pool, _weights(weights, len(pool)))
    if baselines is not None:
        return BaselineRemoval(*shared, codec.encode_one("baselines", baselines))
    return SurrogateRemoval(*shared)


def _players(groups: Any, codec: Codec) -> Players:
    shape = codec.shape
    if groups is None and len(shape) == 3:
        groups = 2 ** max(math.ceil(math.log2(max(pixel_shape(shape)) / 16)), 0)
    elif isinstance(groups, list | tuple) and len(shape) == 1 and any(map(np.iterable, groups)):
        groups = _labels(groups, shape[0])
    elif np.ndim(groups) == len(shape) + 1 and len(groups) == 1:  # Captum's axis of examples
        groups = groups[0]
    players = find_players(groups, shape, codec.names)
    if players.count > MAX_PLAYERS:
        raise ValueError(
            f"groups: {players.count:,} players are past the limit of {MAX_PLAYERS:,}; group them"
        )
    return players


def _labels(groups: Any, width: int) -> Any:
    """From lists of column positions, as the reference code takes them."""
    members = [as_array("groups", group).reshape(-1) for group in groups]
    columns = np.concatenate(members)
    if sorted(columns.tolist()) != list(range(width)):
        raise ValueError(f"groups must list each of the positions 0 to {width - 1} exactly once")
    return np.repeat(np.arange(len(members)), list(map(len, members)))[columns.argsort()]


def _superpixels(values: Tensor, images: Tensor) -> int:
    side = images.shape[2] // values.shape[2] if values.ndim == 4 else 0
    if not side or [side * size for size in values.shape[2:]] != list(images.shape[2:]):
        raise ValueError(
            f"network returns shape {tuple(values.shape)}, which is no grid of square patches on "
            f"images of shape {tuple(images.shape)}; pass groups="
        )
    return side
