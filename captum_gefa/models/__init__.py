"""The one place that calls a user's model and reads its answer."""

from captum_gefa.models.loans import borrowing
from captum_gefa.models.model import Model

__all__ = ["Model", "borrowing"]
