"""How observations err. Pass one as `loss=` to `ridge`, `learn`, an objective or `classify`.

A loss is −log p(y | f, φ), where φ is the penalty, or φ/w in a row of weight w. Any JAX function
`loss(f, y)` of one row is a loss too; its value is divided by φ.
"""

from jaxkern.losses._censored import censored
from jaxkern.losses._classes import logistic, softmax
from jaxkern.losses._corners import hinge, quantile
from jaxkern.losses._distribution import from_distribution
from jaxkern.losses._gamma import gamma
from jaxkern.losses._negative_binomial import negative_binomial
from jaxkern.losses._ordinal import ordinal
from jaxkern.losses._poisson import poisson
from jaxkern.losses._squared import squared
from jaxkern.losses._student import student_t

__all__ = [
    "censored",
    "from_distribution",
    "gamma",
    "hinge",
    "logistic",
    "negative_binomial",
    "ordinal",
    "poisson",
    "quantile",
    "softmax",
    "squared",
    "student_t",
]
