"""Counts that vary more than Poisson's."""

import math
import numbers
from typing import Any

import jax
import jax.numpy as jnp

from jaxkern._parameters.parameter import positive_number
from jaxkern.losses._base import Column, Loss, Table
from jaxkern.losses._log_link import Counts
from jaxkern.losses._quadrature import log_ratio_deviance, stirling_rest

_MOST_DISPERSION = 20.0


class NegativeBinomial(Counts):
    """The form that Cameron and Trivedi (1998) call NB2, with the log link."""

    dispersion: Any

    printed_name = "negative_binomial"
    _dispersion = property(lambda self: self.dispersion)

    def _deviance(self, f: Table, y: Table, precision: Column) -> Table:
        size, positive = 1 / self.dispersion, jnp.where(y == 0, 1, y)
        of_zero = size * jax.nn.softplus(f + jnp.log(precision / size))
        of_more = log_ratio_deviance(f - jnp.log(positive), precision * positive, size)
        return jnp.where(y == 0, of_zero, of_more)

    def log_normaliser(self, y: Table, precision: Column) -> Table:
        count, size = precision * y, 1 / self.dispersion
        rests = stirling_rest(count) + stirling_rest(size) - stirling_rest(count + size)
        return rests + jnp.log1p(count / size)


def negative_binomial(dispersion: Any = 1.0) -> Loss:
    """The loss for counts of mean μ = eᶠ and variance μ + `dispersion` μ².

    `learn` learns the dispersion, unless it is `jk.fixed`. A plain number below 20 stays below
    20, and a `jk.positive` need not. As under `poisson`, y may be a rate, with the exposure as its
    weight.

    >>> X, y = [0, 1, 2], [0, 5, 19]
    >>> model = jk.ridge(jk.constant(), X, y, 1.0, loss=jk.losses.negative_binomial(), trend=0)
    >>> round(float(np.exp(model(1.0))))
    8
    """
    # Counts that are nearly all 0 would draw it without end, until no row said anything of f.
    is_bounded = isinstance(dispersion, numbers.Real) and float(dispersion) < _MOST_DISPERSION
    high = _MOST_DISPERSION if is_bounded else math.inf
    return NegativeBinomial(positive_number(dispersion, "dispersion", 0.0, high))
