"""How observations err. Pass one as `loss=` to `ridge`, `learn`, an objective or `classify`.

A loss is −log p(y | f, φ), where φ is the penalty, or φ/w in a row of weight w. Any JAX function
`loss(f, y)` of one row is a loss too; its value is divided by φ.
"""

from jaxkern.losses._classes import logistic, softmax
from jaxkern.losses._corners import hinge, quantile
from jaxkern.losses._poisson import poisson
from jaxkern.losses._squared import squared
from jaxkern.losses._student import student_t

__all__ = ["hinge", "logistic", "poisson", "quantile", "softmax", "squared", "student_t"]
