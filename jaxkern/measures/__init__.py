"""Measures as quadrature rules: nodes and weights."""

from jaxkern.measures._measure import Measure, empirical
from jaxkern.measures._rules import lebesgue, normal, uniform

__all__ = ["Measure", "empirical", "lebesgue", "normal", "uniform"]
