"""The Captum face."""

from captum_gefa.attr.geex import GEEX
from captum_gefa.attr.gefa import GEFA

__all__ = ["GEEX", "GEFA"]
