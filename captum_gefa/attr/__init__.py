"""The Captum face."""

from captum_gefa.attr.drop_ins import KernelShap, ShapleyValueSampling
from captum_gefa.attr.geex import GEEX
from captum_gefa.attr.gefa import GEFA

__all__ = ["GEEX", "GEFA", "KernelShap", "ShapleyValueSampling"]
