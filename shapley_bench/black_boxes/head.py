"""A linear head: logistic or ridge regression on fixed features."""

import torch
from torch import Tensor
from torch.nn import functional

from shapley_bench.datasets import Split

PENALTIES = (1.0, 1e-1, 1e-2, 1e-3, 1e-4)


def fitted_head(train: Split, validation: Split, n_classes: int | None) -> tuple[Tensor, Tensor]:
    """The weight and bias, on raw features, with the least validation loss over the penalties."""
    mean, spread = train.x.mean(0), train.x.std(0, correction=0).clamp_min(1e-6)
    x, held_out = ((split.x - mean) / spread for split in (train, validation))
    y, held_out_y, centre, scale = train.y, validation.y, 0.0, 1.0
    if n_classes is None:
        centre, scale = float(y.mean()), float(y.std(correction=0)) or 1.0
        y, held_out_y = (y - centre) / scale, (held_out_y - centre) / scale
    fits = [(torch.zeros(n_classes or 1, x.shape[1]), torch.zeros(n_classes or 1))]
    for penalty in PENALTIES:
        fits.append(_minimised(x, y, penalty, fits[-1]))
    weight, bias = min(fits[1:], key=lambda fit: float(_loss(held_out, held_out_y, *fit)))
    weight = weight / spread
    return weight * scale, (bias - weight @ mean) * scale + centre


def _loss(x: Tensor, y: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    outputs = functional.linear(x, weight, bias)
    if y.is_floating_point():
        return functional.mse_loss(outputs[:, 0], y)
    return functional.cross_entropy(outputs, y)


def _minimised(
    x: Tensor, y: Tensor, penalty: float, start: tuple[Tensor, Tensor]
) -> tuple[Tensor, Tensor]:
    weight, bias = (own.clone().requires_grad_() for own in start)
    search = torch.optim.LBFGS(
        [weight, bias], max_iter=100, history_size=10, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        search.zero_grad()
        loss = _loss(x, y, weight, bias) + penalty / 2 * weight.square().sum()
        loss.backward()
        return loss.detach()

    search.step(objective)
    return weight.detach(), bias.detach()
