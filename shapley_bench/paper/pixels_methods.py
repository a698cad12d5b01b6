"""The columns of the two image tables. Each scores the pixels of one image, in one game."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from captum.attr import IntegratedGradients
from torch import Tensor

from captum_gefa import GEEX, explain_image
from captum_gefa._extras import require
from captum_gefa.engine.queries.asking import ask
from captum_gefa.engine.queries.game import Queries
from captum_gefa.games.image.game import ImageGame, ImageModel
from captum_gefa.games.image.players import find_segments
from captum_gefa.models.forms import auto_batch_size
from shapley_bench.explainers.shared import numpy_seeded
from shapley_bench.paper.pixels_literal import literal_gefa
from shapley_bench.paper.pixels_models import BlackBox

VG, IG, PARTITION, GEEX_NAME, RANDOM = "VG", "IG", "PartitionSHAP", "GEEX", "Random"
LITERAL, LITERAL_CV = "GEFA literal", "GEFA literal cv"
DEFAULT, RANKING = "GEFA default", "GEFA ranking"


@dataclass(frozen=True)
class Case:
    """What every method is given: the game is the probability of `target`, against `baseline`."""

    model: BlackBox
    #: (3, height, width), normalised, on the model's device; so is the baseline.
    image: Tensor
    baseline: Tensor
    target: int
    queries: int
    ig_steps: int
    seed: int

    def pixel_game(self) -> ImageGame:
        model = ImageModel(self.model, preprocess=False)
        canvas = model.canvas("the image", self.image)
        masked = model.masked(canvas, find_segments(canvas, "pixels", None, None), self.baseline)
        return ImageGame(model, masked, None, self.target, "probability", "auto")


#: One score per pixel, in any shape, by column. Columns that come together share their queries.
Method = Callable[[Case], dict[str, Tensor]]


def vanilla_gradient(case: Case) -> dict[str, Tensor]:
    image = case.image[None].clone().requires_grad_()
    with torch.enable_grad():
        (gradient,) = torch.autograd.grad(case.model.probabilities(image)[0, case.target], image)
    return {VG: gradient.sum(1)}


def integrated_gradients(case: Case) -> dict[str, Tensor]:
    rows = auto_batch_size(case.model.device, case.image.numel(), [case.model])
    values = IntegratedGradients(case.model.probabilities).attribute(
        case.image[None],
        case.baseline[None],
        case.target,
        n_steps=case.ig_steps,
        internal_batch_size=rows,
    )
    return {IG: values.sum(1)}


def partition_shap(case: Case) -> dict[str, Tensor]:
    """shap's own explainer and tree of rectangles. It masks a plane of ones, which is the mask."""
    shap, game = require("shap", "bench"), case.pixel_game()

    def value(planes: np.ndarray) -> np.ndarray:
        masks = torch.from_numpy(planes > 0).flatten(1).to(game.device)
        return ask(game, Queries.of(masks)).cpu().numpy()

    ones = np.ones((1, *game.size, 1), dtype=np.float32)
    explainer = shap.PartitionExplainer(value, shap.maskers.Image(0 * ones[0]))
    with numpy_seeded(case.seed):
        values = explainer(ones, max_evals=case.queries // 2 * 2, silent=True).values
    return {PARTITION: torch.from_numpy(values)}


def geex(case: Case) -> dict[str, Tensor]:
    values: Any = GEEX(case.model.probabilities).attribute(
        case.image[None],
        case.baseline[None],
        case.target,
        n_samples=case.queries,
        perturbations_per_eval="auto",
        seed=case.seed,
        noise_blur=0.7,
    )
    return {GEEX_NAME: values.sum(1)}


def literal(case: Case) -> dict[str, Tensor]:
    game = case.pixel_game()
    game.smooth(None)
    plain, controlled = literal_gefa(game, case.queries, case.seed)
    return {LITERAL: plain, LITERAL_CV: controlled}


def default(case: Case) -> dict[str, Tensor]:
    """The Shapley values of 7 x 7 patches. A patch's pixels tie, and so go in random order."""
    return {DEFAULT: _by_patches(case, ranking=False)}


def ranking(case: Case) -> dict[str, Tensor]:
    """The same patches, in the best order of deletion that the queries find."""
    return {RANKING: _by_patches(case, ranking=True)}


def _by_patches(case: Case, ranking: bool) -> Tensor:
    result = explain_image(
        case.model,
        case.image,
        preprocess=False,
        baseline=case.baseline,
        target=case.target,
        scale="probability",
        ranking=ranking,
        n_samples=case.queries,
        seed=case.seed,
    )
    values: Any = result.attributions
    return values[0, 0]


def random(case: Case) -> dict[str, Tensor]:
    generator = torch.Generator().manual_seed(case.seed)
    return {RANDOM: torch.rand(case.image.shape[1:], generator=generator)}


#: The methods that only query the model, and so have a budget.
BLACK_BOX = (partition_shap, geex, literal, default, ranking)
