"""Text that keeps its place on a grid of characters at any size of figure."""

from typing import Any

from matplotlib.backend_bases import RendererBase
from matplotlib.text import Text


class ScaledText(Text):
    """Text whose font size is `size` units of the x axis."""

    def __init__(self, x: float, y: float, text: str, size: float, **font: Any) -> None:
        super().__init__(x, y, text, color="black", in_layout=False, **font)
        self._size_in_units = size

    def draw(self, renderer: RendererBase) -> None:
        (left, _), (right, _) = self.get_transform().transform([(0, 0), (self._size_in_units, 0)])
        self.set_fontsize(max((right - left) / renderer.points_to_pixels(1.0), 1.0))
        super().draw(renderer)
