"""Text that keeps its place on a grid of characters at any size of figure."""

from typing import Any

from matplotlib.backend_bases import RendererBase
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.text import Text


class ScaledText(Text):
    """Text whose characters, `advance` font sizes wide, each fill one unit of the x axis."""

    def __init__(self, x: float, y: float, text: str, advance: float, **font: Any) -> None:
        super().__init__(x, y, text, in_layout=False, **font)
        self._advance = advance

    def draw(self, renderer: RendererBase) -> None:
        (left, _), (right, _) = self.get_transform().transform([(0, 0), (1, 0)])
        # Raster glyphs advance by whole pixels, and must not overrun their cells.
        cell = int(right - left) if isinstance(renderer, RendererAgg) else right - left
        point: Any = renderer.points_to_pixels(1.0)
        self.set_fontsize(max(cell / self._advance / point, 1.0))
        super().draw(renderer)
