"""The paper's pixel mode: masks of smooth blobs, made when needed and never stored.

Neighbours switch together, so a pixel is credited for its neighbourhood, and the values only
rank the pixels. The weights are the bounded ones, over every size of coalition: as the smoothing
vanishes, the estimate becomes an unbiased one of the Shapley values.
"""

import math
from typing import Any, Protocol, cast

import torch
from torch import Tensor

from captum_gefa.engine.options import Options
from captum_gefa.engine.queries.asking import batches_at_once
from captum_gefa.engine.queries.game import Game, Queries, upload
from captum_gefa.engine.run import Outcome, Run
from captum_gefa.engine.seeds import derive
from captum_gefa.engine.sizes import GOLDEN

#: The paper's budget, which is the default.
QUERIES = 5000

_WAVES = 4
_BLOCK_PAIRS, _BLOCK_PIXELS = 32, 2**22


class PixelGame(Protocol):
    """One example whose players are the pixels of a grid, row by row."""

    size: tuple[int, int]
    #: The standard deviation of the masks' blur, in pixels.
    smoothing: float


class Blobs:
    """Coalitions cut from blurred noise. Any one can be made again from its number."""

    def __init__(self, game: PixelGame, pixels: Tensor, seed: int) -> None:
        self.pixels, self.seed = pixels, seed
        self.down, self.across = (_blur_matrix(n, game.smoothing, pixels) for n in game.size)
        self.shift = derive(seed, "sizes") / 2**63

    def size(self, pair: int) -> int:
        """Sizes follow the arcsine law, and every prefix of them is spread evenly over it.

        With uniform sizes, a rare small blob would weigh enough to top the ranking by chance.
        """
        share = math.sin(math.pi / 2 * ((self.shift + pair * GOLDEN) % 1)) ** 2
        return min(1 + int(share * (len(self.pixels) - 1)), len(self.pixels) - 1)

    def chance(self, sizes: Tensor) -> Tensor:
        """The probability of drawing each of these sizes."""
        n = len(self.pixels) - 1
        return ((sizes / n).sqrt().asin() - ((sizes - 1) / n).sqrt().asin()) * 2 / math.pi

    def mask(self, pair: int) -> Tensor:
        generator = torch.Generator().manual_seed(derive(self.seed, pair))
        noise = torch.rand(self.down.shape[1], self.across.shape[1], generator=generator) - 0.5
        with torch.autocast(self.down.device.type, enabled=False):
            field = (self.down @ upload(noise, self.down.device) @ self.across.T).flatten()
        kept = field[self.pixels].topk(self.size(pair), sorted=False).indices
        return torch.zeros_like(field, dtype=torch.bool).index_fill_(0, self.pixels[kept], True)


def _blur_matrix(length: int, sigma: float, like: Tensor) -> Tensor:
    """Blurs a longer canvas and crops it. A sigma of 11 gets the paper's kernel of 51."""
    radius = math.ceil(2.25 * sigma)
    offsets = torch.arange(length + 2 * radius) - radius - torch.arange(length)[:, None]
    kernel = (-0.5 * (offsets.double() / sigma) ** 2).exp() * (offsets.abs() <= radius)
    return kernel.float().to(like.device)


class SmoothedRun(Run):
    """Running sums over complementary pairs of blobs, in blocks."""

    kind = "ranking"

    def __init__(self, game: Game, options: Options, seed: int) -> None:
        _check(options)
        super().__init__(game, options, seed)
        if options.n_samples is None:
            self.allowed = QUERIES
        self.blobs = Blobs(cast(PixelGame, game), self.oracle.relevant[0].nonzero()[:, 0], seed)
        self.block = min(max(_BLOCK_PIXELS // game.n_players, 1), _BLOCK_PAIRS)
        self.n_pairs = 0
        self.sums: dict[str, Tensor] = {}

    @property
    def control(self) -> str:
        return "none" if self.options.control_variate == "none" else "size"

    def least_total(self) -> int:
        begun = self.sums["known"].nonzero()[:, 0].tolist() if self.sums else []
        pairs = self.n_pairs + (begun[-1] // 2 + 1 if begun else 0)
        return 2 + 2 * pairs

    def finish_pending(self) -> None:
        """Nothing to do: `extend` takes up a block that was begun."""

    def extend(self, total: int, live: Tensor) -> None:
        self.pending = (total, live)
        self.ends.extend(2, live)
        self.sums = self.sums or self._empty_sums()
        pairs = (total - 2) // 2 if len(self.blobs.pixels) > 1 else 0
        while self.n_pairs < pairs:
            first = self.n_pairs
            stop = min(first + self._pairs_at_once(), pairs)
            masks = torch.stack([self.blobs.mask(pair) for pair in range(first, stop)])
            self._ask(masks)
            while self.n_pairs < stop:
                end = min((self.n_pairs // self.block + 1) * self.block, stop)
                self._add(masks[self.n_pairs - first : end - first])
        self.pending = None

    def outcome(self, live: Tensor) -> Outcome:
        if not self.ends.ready or not self.sums:
            return self._unknown()
        base, full, n = self.ends.base(), self.ends.full(), self.n_pairs
        relevant, p = self.oracle.relevant[:, None], len(self.blobs.pixels)
        mean, square = (self.sums["moments"] / max(n, 1)).chunk(2)
        values = ((full - base)[..., None] / max(p, 1) + mean) * relevant
        # Widened as Student's t is.
        variance = (square - mean.square()).clamp_min(0) / (n - 3) if n > 3 else mean + torch.inf
        std_error = variance.sqrt()[None].masked_fill(~relevant | (p < 2), 0)
        return Outcome(
            values,
            std_error,
            base,
            full,
            self.everyone() & (p < 2 and not self.oracle.game.stochastic),
        )

    def state(self) -> dict[str, Any]:
        return {**super().state(), "n_pairs": self.n_pairs, "sums": self.sums}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.n_pairs, self.sums = state["n_pairs"], self._copied(state["sums"])

    def _empty_sums(self) -> dict[str, Tensor]:
        zeros, n_outputs = self.oracle.zeros, self.oracle.n_outputs
        return {
            "moments": zeros(2 * n_outputs, self.oracle.game.n_players),
            # The control's normal equations, and their solution after the last whole block.
            "normal": zeros(_WAVES, _WAVES + n_outputs),
            "amplitudes": zeros(_WAVES, n_outputs),
            # Answers that are not in the sums yet.
            "answers": zeros(0, n_outputs),
            "known": zeros(0).bool(),
        }

    def _pairs_at_once(self) -> int:
        """On a CPU, the rest of the block. Elsewhere, enough batches to keep the device busy."""
        batches = batches_at_once(self.oracle.game)
        if batches == 1:
            return self.block - self.n_pairs % self.block
        return self.oracle.game.batch_size * batches // 2

    def _ask(self, masks: Tensor) -> None:
        """Complete the waiting answers for these coalitions and their complements."""
        both = torch.stack([masks, ~masks], 1).flatten(0, 1)
        extra, pad = max(len(both) - len(self.sums["known"]), 0), torch.nn.functional.pad
        answers = pad(self.sums["answers"], (0, 0, 0, extra))
        known = pad(self.sums["known"], (0, extra))
        self.sums = self.sums | {"answers": answers, "known": known}
        missing = (~known[: len(both)]).nonzero()[:, 0]

        def keep(rows: Tensor, outputs: Tensor) -> None:
            answers[missing[rows]], known[missing[rows]] = outputs, True

        self.oracle.ask(Queries.of(both[missing]), keep)

    def _add(self, masks: Tensor) -> None:
        """Add each pair's `(odd - control) * (z - share) * scale`, and its square."""
        sums, p, n = dict(self.sums), len(self.blobs.pixels), 2 * len(masks)
        odd = (sums["answers"][0:n:2] - sums["answers"][1:n:2]) / 2
        sizes = masks.sum(1, keepdim=True).to(odd)
        share = sizes / p
        scale = p / (sizes * (p - sizes) * self.blobs.chance(sizes))
        waves = (2 * math.pi * share * torch.arange(1, _WAVES + 1, device=odd.device)).sin()
        if self.control == "size":
            odd = odd - (self.ends.full() - self.ends.base()) * (share - 0.5)
            sums["normal"] = sums["normal"] + (waves * scale).T @ torch.cat([waves, odd], 1)
        term = (odd - waves @ sums["amplitudes"]) * scale
        slopes = torch.cat([term, term.square() * (1 - 2 * share)], 1)
        offsets = torch.cat([-term * share, (term * share).square()], 1).sum(0)
        sums["moments"] = (sums["moments"] + offsets[:, None]).addmm_(slopes.T, masks.to(odd))
        n_pairs = self.n_pairs + len(masks)
        if n_pairs % self.block == 0:
            # Fitted to earlier pairs only, so that the control adds no bias.
            ridge = sums["normal"][:, :_WAVES] + 8 * torch.eye(_WAVES, device=odd.device)
            sums["amplitudes"] = torch.linalg.solve_ex(ridge, sums["normal"][:, _WAVES:])[0]
        sums["answers"], sums["known"] = sums["answers"][n:], sums["known"][n:]
        self.sums, self.n_pairs = sums, n_pairs


def _check(options: Options) -> None:
    refused = {
        f"control_variate={options.control_variate!r}": options.control_variate
        not in ("auto", "none", "size"),
        f"sampling={options.sampling!r}": options.sampling != "stratified",
        "precision": options.precision is not None,
    }
    for setting, is_refused in refused.items():
        if is_refused:
            raise ValueError(
                f"{setting} is for Shapley values, and smoothed pixel masks give a ranking; "
                "use patches or superpixels as players, or smoothing=0"
            )
