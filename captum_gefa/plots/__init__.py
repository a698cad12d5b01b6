"""Pictures, from plain arrays and names. `Result.plot` chooses among them."""

from captum_gefa.plots.charts import bars, error_curves, heat_map
from captum_gefa.plots.images import overlay
from captum_gefa.plots.pairs import arcs
from captum_gefa.plots.texts import coloured_text

__all__ = ["arcs", "bars", "coloured_text", "error_curves", "heat_map", "overlay"]
