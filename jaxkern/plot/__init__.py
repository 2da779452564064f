"""Pictures of models. Each function takes `ax=None`, returns the axes, and needs matplotlib."""

from jaxkern.plot._curves import components, model
from jaxkern.plot._field import field
from jaxkern.plot._history import history
from jaxkern.plot._relevance import relevance
from jaxkern.plot._residuals import residuals

__all__ = ["components", "field", "history", "model", "relevance", "residuals"]
