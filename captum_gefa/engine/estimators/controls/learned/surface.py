"""A fitted Gaussian process as a function of coalitions."""

import torch
from torch import Tensor

from captum_gefa.engine.design import spans
from captum_gefa.engine.estimators.controls.learned.kernel import ODD, Kernel, size_kernel


class Surface:
    """The posterior mean, from the odd and even weights of the fitted pairs."""

    def __init__(self, kernel: Kernel, signs: Tensor, odd: Tensor, even: Tensor) -> None:
        self.kernel, self.signs, self.odd, self.even = kernel, signs, odd, even
        self.slopes = kernel.slopes() * (odd @ signs)
        self.level = kernel.scales[:, -1, :1] * even.sum(1, keepdim=True)

    def halves(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The odd and even parts at these points, each (games, points)."""
        odd, even = self.slopes @ points.T, self.level.repeat(1, len(points))
        for start, stop in spans(0, len(points), 4 * self.odd.numel()):
            parts = self.kernel.parts(self.signs, points[start:stop])
            odd[:, start:stop] += (self.odd[:, None] @ parts[0])[:, 0]
            even[:, start:stop] += (self.even[:, None] @ parts[1])[:, 0]
            if self.kernel.by_size:
                sized = self.odd @ size_kernel(self.signs, points[start:stop])
                odd[:, start:stop] += self.kernel.scales[:, ODD, 3:] * sized
        return odd, even

    def with_flips(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The mean at each point and its complement, and there with each player flipped.

        Shapes are (games, 2 * points) and (games, 2 * points, players). A flip multiplies each
        kernel term by one of two factors, so all flips cost one more matrix product.
        """
        odd_part, even_part = self.kernel.parts(points, self.signs)
        # A term's derivative in t_j has the other parity.
        columns = torch.cat([self.signs, torch.ones_like(self.signs[:, :1])], dim=1)
        weights = torch.cat([self.even[..., None] * self.signs, self.odd[..., None]], dim=2)
        from_odd = odd_part @ weights
        weights = columns * self.odd[..., None]
        weights[..., -1] = self.even
        from_even = even_part @ weights
        sums = torch.cat([from_even + from_odd, from_even - from_odd], dim=1)
        points, twice = torch.cat([points, -points]), 2 * self.kernel.relevance[:, None]
        terms, linear = sums[..., -1:], points * self.slopes[:, None]
        rest = linear.sum(2, keepdim=True) + self.level[..., None]
        flipped = terms * twice.cosh() - points * sums[..., :-1] * twice.sinh() + rest - 2 * linear
        return (terms + rest)[..., 0], flipped

    def everywhere(self) -> Tensor:
        """(games, 2**players): the mean at every coalition; player j is bit j of the index.

        The kernel is a product over players, so it is applied one player at a time.
        """
        p = self.signs.shape[1]
        index = ((self.signs > 0).long() << torch.arange(p, device=self.signs.device)).sum(1)
        table = self.odd.new_zeros(len(self.odd), 2**p)
        table.index_add_(1, index, (self.even + self.odd) * self.kernel.gain)
        table.index_add_(1, 2**p - 1 - index, (self.even - self.odd) * self.kernel.gain)
        decay, linear = (-2 * self.kernel.relevance).exp(), self.level
        for player in range(p):
            table = table.view(len(table), -1, 2, 2**player)
            table = torch.addcmul(table, table.flip(2), decay[:, player, None, None, None])
            slope = self.slopes[:, player, None]
            linear = torch.cat([linear - slope, linear + slope], dim=1)
        return table.flatten(1) + linear
