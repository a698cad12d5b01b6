"""The part of a guided ViT-Shapley that turns each patch's lone output into values."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from shap_adapters.learned.black_box import linked
from shap_adapters.learned.networks import start_small

_WIDTH, _DEPTH = 48, 3
#: Its least learning rate. It is small and new, and the ViT's own rate would hardly move it.
READER_RATE = 3e-3


class GuideReader(nn.Module):
    """All outputs and patches share its weights, so it learns from far fewer images than a ViT."""

    def __init__(self, token_width: int, grid: Sequence[int], link: str) -> None:
        super().__init__()
        self.grid, self.link = tuple(grid), link
        self.tokens = nn.Sequential(nn.LayerNorm(token_width), nn.Linear(token_width, _WIDTH))
        self.first, self.last = nn.Linear(6, _WIDTH), nn.Linear(_WIDTH, 3)
        self.layers = nn.ModuleList(_Layer() for _ in range(_DEPTH))
        start_small(self.tokens[1])
        start_small(self.last)

    def forward(self, tokens: Tensor, alone: Tensor, scale: Tensor) -> Tensor:
        """(rows, patches, outputs), from `ViTSurrogate.alone`. `scale` is a value's usual size."""
        p, outputs = tokens.shape[1], linked(self.link, alone)
        gains = (outputs - outputs[:, -2:-1]) / (scale * p**0.5)
        raw = gains if self.link == "identity" else linked("log_softmax", alone) / 4
        single, total = gains[:, :p], gains[:, -1:]
        lift = raw[:, :p] - raw[:, :p].mean(1, keepdim=True)
        given = [single, total, single.asinh(), raw[:, :p] - raw[:, -2:-1], raw[:, -1:], 2 * lift]
        state = self.first(torch.stack(torch.broadcast_tensors(*given), 3))
        state = state + self.tokens(tokens)[:, :, None]
        shares = total.abs() / total.abs().sum(2, keepdim=True).clamp_min(1e-12)
        for layer in self.layers:
            state = state + layer(state, shares[..., None], self.grid)
        terms = torch.stack(torch.broadcast_tensors(total, single, total * 0 + 0.1), 3)
        return (self.last(state).float() * terms).sum(3) * scale


class _Layer(nn.Module):
    """Each cell hears its output's other patches, its neighbours, and the leading outputs."""

    def __init__(self) -> None:
        super().__init__()
        self.own, self.whole, self.leading, self.near, self.out = (
            nn.Linear(_WIDTH, _WIDTH) for _ in range(5)
        )

    def forward(self, state: Tensor, shares: Tensor, grid: tuple[int, ...]) -> Tensor:
        whole, leading = state.mean(1, keepdim=True), (state * shares).sum(2, keepdim=True)
        image = leading[:, :, 0].mT.unflatten(2, grid)
        near = functional.avg_pool2d(image, 3, 1, 1).flatten(2).mT[:, :, None]
        heard = self.own(state) + self.whole(whole) + (self.leading(leading) + self.near(near))
        return self.out(functional.gelu(heard))
