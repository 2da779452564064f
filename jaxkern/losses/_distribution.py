"""A user's distribution as a likelihood."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxkern._errors import InputError
from jaxkern._parameters.printing import call
from jaxkern._parameters.user_functions import (
    Parametrised,
    held_parameters,
    hold_function,
    keywords_of,
    one_number,
)
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.guarded import safe_sqrt
from jaxkern._runtime.iteration import select
from jaxkern.losses._base import Column, Loss, Table
from jaxkern.losses._likelihood import Compound, Likelihood
from jaxkern.losses._predictive import Predictive
from jaxkern.losses._quadrature import normal_rule

_CANDIDATES = np.sinh(np.linspace(-12, 12, 49))  # Values of f, among which one suits each target.
_DRAWS = 4096


class FromDistribution(Parametrised, Likelihood):
    """It need not be log-concave. A weight multiplies the log density."""

    is_plain = takes_new_weights = False
    _domain = "values whose log_prob is finite"

    def _read(self, name: str, f: Array, *arguments: Any) -> Array:
        """One member of the distribution at a number f."""
        distribution = self.function(f, **keywords_of(self))
        try:
            member = getattr(distribution, name)
            found = member(*arguments) if callable(member) else member
        except (AttributeError, NotImplementedError) as error:
            raise InputError(
                f"{self} gave a {type(distribution).__name__}, which has no {name}. Learning needs "
                "log_prob(y), and predictive also uses mean, variance and sample(key)."
            ) from error
        return one_number(found, f.dtype, f"The distribution's {name}")

    def value(self, f: Table, y: Table, precision: Column, smoothing: Any = 0.0) -> Table:
        f, y = jnp.broadcast_arrays(f, y)
        each = jax.vmap(lambda f, y: self._read("log_prob", f, y))(f.ravel(), y.ravel())
        return -precision * each.reshape(f.shape)

    def step_curvature(self, f: Table, y: Table, precision: Column, smoothing: Any = 0.0) -> Table:
        return jnp.abs(self.curvature(f, y, precision))

    def curvature(self, f: Table, y: Table, precision: Column) -> Table:
        return Loss.step_curvature(self, f, y, precision)

    def latent(self, y: Table) -> Table:
        return _likeliest(self, y)[0]

    def best_constant(self, average: np.ndarray, rows: int) -> np.ndarray:
        return np.asarray(self.latent(jnp.asarray(average)))

    def response(self, f: np.ndarray, others: np.ndarray) -> np.ndarray:
        return np.asarray(jnp.vectorize(lambda f: self._read("mean", f))(f))

    def is_outside(self, y: np.ndarray) -> Any:
        return ~jnp.isfinite(_likeliest(self, y)[1])

    def predictive(self, mean: Array, variance: Array, penalty: Array) -> Predictive:
        return Averaged(self, mean, variance, jnp.ones((), mean.dtype))

    def __repr__(self) -> str:
        return call("from_distribution", self.function, **keywords_of(self))


@compiled
def _likeliest(loss: FromDistribution, y: Any) -> tuple[Table, Table]:
    """Roughly the best f for each target, and its cost. A slight pull to 0 keeps it finite."""
    y = y.astype(jnp.result_type(y, float))

    def better(best: tuple[Array, Array], f: Array) -> tuple[tuple[Array, Array], None]:
        cost = loss.formula(f := jnp.broadcast_to(f, y.shape), y) + jnp.arcsinh(jnp.abs(f)) / 20
        return select(cost < best[1], (f, cost), best), None

    at_y = loss.formula(y, y)  # Where f is in the units of y, nothing is better.
    own = y, jnp.where(jnp.isnan(at_y), jnp.inf, at_y)
    return jax.lax.stop_gradient(jax.lax.scan(better, own, jnp.asarray(_CANDIDATES, y.dtype))[0])


class Averaged(Compound):
    """Its quantiles are those of fixed draws, and good to about 0.005 in their level."""

    def _moments(self) -> tuple[Array, Array]:
        nodes, log_weights = normal_rule(self._location.dtype)

        def over_f(name: str, mean: Array, variance: Array) -> Array:
            return jax.vmap(lambda f: self._loss._read(name, f))(mean + safe_sqrt(variance) * nodes)

        def total_variance(mean: Array, variance: Array, _: Array, expected: Array) -> Array:
            squares = (over_f("mean", mean, variance) - expected) ** 2
            return jnp.sum(jnp.exp(log_weights) * (squares + over_f("variance", mean, variance)))

        expected = self._each(lambda m, v, _: jnp.sum(jnp.exp(log_weights) * over_f("mean", m, v)))
        return expected, self._each(total_variance, expected)

    def _quantile(self, tail: Array, side: Array) -> Array:
        nodes = jax.scipy.special.ndtri((jnp.arange(_DRAWS, dtype=tail.dtype) + 0.5) / _DRAWS)
        keys, rank = jax.random.split(jax.random.key(0), _DRAWS), (tail * _DRAWS).astype(int)
        draw = jax.vmap(lambda f, key: self._loss._read("sample", f, key))
        rank = jnp.where(side > 0, _DRAWS - 1 - rank, rank)
        return self._each(lambda m, v, _: jnp.sort(draw(m + safe_sqrt(v) * nodes, keys))[rank])


def from_distribution(fn: Callable[..., Any], /, **parameters: Any) -> Loss:
    """The likelihood `fn(f, **parameters)`, which returns anything with a `log_prob(y)`.

    That may be a distribution from NumPyro. Both f and y are single numbers. The parameters are
    learned, and unconstrained unless wrapped in `jk.positive`, `jk.bounded` or `jk.fixed`.
    `predictive` also uses the object's `mean` and `variance`, and for quantiles its `sample(key)`.

    >>> class Exponential:
    ...     def __init__(self, f):
    ...         self.log_prob = lambda y: -f - y * jnp.exp(-f)
    >>> loss = jk.losses.from_distribution(Exponential)
    >>> model = jk.ridge(jk.constant(), [0, 1], [1.0, 5.0], 1.0, loss=loss, trend=0)
    >>> round(float(np.exp(model(0.0))), 2)
    3.0
    """
    return FromDistribution(hold_function(fn, "fn"), held_parameters(parameters))
