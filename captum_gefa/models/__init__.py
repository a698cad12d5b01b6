"""The one place that calls a user's model and reads its answer."""

from captum_gefa.models.model import Model
from captum_gefa.models.modules import borrowing

__all__ = ["Model", "borrowing"]
