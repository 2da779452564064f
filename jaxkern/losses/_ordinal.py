"""Levels that have an order but no distances."""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float

from jaxkern._errors import InputError
from jaxkern._parameters.parameter import Parameter, is_parameter
from jaxkern._parameters.stored import natural, replace
from jaxkern._points.conversion import as_numbers, whole_number
from jaxkern._points.precision import is_floating
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.tracing import array_module, is_concrete
from jaxkern.losses._base import Column, Loss, Table
from jaxkern.losses._likelihood import Compound, Likelihood
from jaxkern.losses._predictive import Predictive


class Increasing(Parameter):
    """Rising numbers, stored as the first and the logarithms of the gaps."""

    starts_at_zero: bool = eqx.field(static=True, default=False)

    @property
    def value(self) -> Array:
        if not is_floating(raw := self.raw):
            return raw
        first = raw[..., :1] * (not self.starts_at_zero)
        return jnp.cumsum(jnp.concatenate([first, jnp.exp(raw[..., 1:])], axis=-1), axis=-1)


class Ordinal(Likelihood):
    """The proportional odds model (McCullagh 1980)."""

    levels: int = eqx.field(static=True)
    cuts: Any

    printed_name = "ordinal"
    may_diverge = True
    takes_new_weights = False
    _domain = property(lambda self: f"the whole numbers from 0 to {self.levels - 1}")  # type: ignore[assignment]

    def value(self, f: Table, y: Table, precision: Column, smoothing: Any = 0.0) -> Table:
        low, high = self._cuts_around(y)
        below = jnp.where(y < self.levels - 1, jax.nn.softplus(f - high), 0)
        return precision * (below + jnp.where(y > 0, jax.nn.softplus(low - f), 0))

    def log_normaliser(self, y: Table, precision: Column) -> Table:
        (low, high), is_between = self._cuts_around(y), (y > 0) & (y < self.levels - 1)
        return -precision * is_between * jnp.log(-jnp.expm1(low - high))

    def _cuts_around(self, y: Table) -> tuple[Table, Table]:
        """The first level and the last get a width of 2."""
        edges = jnp.concatenate([self.cuts[:1] - 2, self.cuts, self.cuts[-1:] + 2])
        return edges[y.astype(int)], edges[y.astype(int) + 1]

    def latent(self, y: Table) -> Table:
        low, high = self._cuts_around(y)
        return (low + high) / 2

    def response(self, f: np.ndarray, others: np.ndarray) -> np.ndarray:
        return scipy.special.expit(f[..., None] - np.asarray(self.cuts)).sum(axis=-1)

    def best_constant(self, average: np.ndarray, rows: int) -> np.ndarray:
        return np.zeros_like(average)

    def is_outside(self, y: np.ndarray) -> np.ndarray:
        return (y < 0) | (y >= self.levels) | (y % 1 != 0)

    def beside_trend(self) -> Self:
        """The trend has an intercept, which leaves the first cut nothing to say."""
        stored = vars(self)["cuts"]
        is_free = isinstance(stored, Increasing)
        return replace(self, cuts=replace(stored, starts_at_zero=True)) if is_free else self

    def predictive(self, mean: Array, variance: Array, penalty: Array) -> Predictive:
        return Levels(self, mean, variance, jnp.ones((), mean.dtype))


class Levels(Compound):
    """The level of a normal f plus logistic noise."""

    @property
    def probabilities(self) -> Float[Array, "m ... levels"]:
        """That of each level."""
        return _probabilities(self)

    def _moments(self) -> tuple[Array, Array]:
        levels = jnp.broadcast_to(jnp.arange(self._loss.levels), (p := self.probabilities).shape)
        mean = jnp.sum(p * levels, axis=-1)
        return mean, jnp.sum(p * (levels - mean[..., None]) ** 2, axis=-1)

    def _quantile(self, tail: Array, side: Array) -> Array:
        p = self.probabilities
        below, above = jnp.cumsum(p[..., :-1], -1), jnp.cumsum(p[..., :0:-1], -1)
        return jnp.sum(jnp.where(side > 0, above > tail, below < tail), axis=-1, dtype=p.dtype)


@compiled
def _probabilities(predictive: Levels) -> Array:
    of_level = lambda level: predictive._log_prob(jnp.full_like(predictive._location, level))
    return jnp.exp(jax.vmap(of_level, out_axes=-1)(jnp.arange(predictive._loss.levels)))


def ordinal(levels: int, *, cuts: Any = None) -> Loss:
    """The loss for ordered levels from 0 to `levels` − 1: P(y ≤ c) = sigmoid(`cuts`[c] − f).

    `learn` learns the cuts, unless they are `jk.fixed`. By default they start where all levels are
    equally likely at f = 0. Beside a polynomial trend, free cuts are shifted so that the first is
    0. The predictive distribution has the `.probabilities` of the levels.

    >>> X, y = [0, 1, 2, 3, 4, 5], [0, 0, 1, 1, 2, 2]
    >>> model = jk.ridge(9.0 * jk.gaussian(3.0), X, y, 1.0, loss=jk.losses.ordinal(3))
    >>> model.predictive([0.0, 5.0]).probabilities.argmax(axis=1).tolist()
    [0, 2]
    """
    levels = whole_number(levels, "levels", 2)
    even = scipy.special.logit(np.arange(1, levels) / levels)
    values = as_numbers(even if cuts is None else natural(cuts), "cuts")
    if values.shape != even.shape or (is_concrete(values) and np.any(np.diff(values) <= 0)):
        raise InputError(f"cuts must be {levels - 1} rising numbers, not {values}.")
    if is_parameter(cuts) and cuts.frozen:
        return Ordinal(levels, cuts)
    xp = array_module(values)
    raw = xp.concatenate([values[:1], xp.log(xp.diff(values))])
    prior = cuts.prior if is_parameter(cuts) else None
    return Ordinal(levels, Increasing(jnp.asarray(raw, jnp.result_type(float)), prior=prior))
