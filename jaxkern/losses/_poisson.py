"""Counts."""

import jax.numpy as jnp
from jaxtyping import Array

from jaxkern.losses._base import Column, Loss, Table
from jaxkern.losses._log_link import Counts
from jaxkern.losses._quadrature import stirling_rest


class Poisson(Counts):
    """The Poisson likelihood with the log link."""

    printed_name = "poisson"
    _dispersion = 0.0

    def formula(self, f: Table, y: Table) -> Table:
        return jnp.exp(f) - y * f

    def held_out_cost(self, f: Table, y: Table, weights: Column, penalty: Array) -> Table:
        return weights * self.formula(f, y)

    def _deviance(self, f: Table, y: Table, precision: Column) -> Table:
        offset = f - jnp.log(jnp.where(is_zero := y == 0, 1, y))
        of_more = y * (jnp.expm1(offset) - offset)
        return precision * jnp.where(is_zero, jnp.exp(offset) - y * f, of_more)

    def log_normaliser(self, y: Table, precision: Column) -> Table:
        return stirling_rest(precision * y)

    def within_reach(self, y: Table, precision: Column, most: Column) -> Column:
        largest = jnp.max(y, axis=1, keepdims=True)
        is_past = precision * largest > most
        return jnp.where(is_past, most, precision) / jnp.where(is_past, largest, 1)


def poisson() -> Loss:
    """The loss for counts. The function f is the logarithm of the rate.

    Its value is (eᶠ − y f)/φ, where φ is the penalty. y may also be a rate, with the exposure as
    its weight.

    >>> X, y = [0, 1, 2], [4, 5, 6]
    >>> model = jk.ridge(jk.gaussian(), X, y, 1.0, loss=jk.losses.poisson(), trend=0)
    >>> [float(end[0]) for end in model.predictive([1.0]).interval(0.9)]
    [1.0, 10.0]
    """
    return Poisson()
