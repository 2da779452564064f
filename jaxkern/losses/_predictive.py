"""The distribution of new observations."""

import abc
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._errors import InputError
from jaxkern._parameters.stored import Natural, replace
from jaxkern._points.conversion import as_numbers
from jaxkern._points.frames import Labels
from jaxkern._points.grid import Grid
from jaxkern._runtime.blocks import map_blocks
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.guarded import poisoned
from jaxkern._runtime.tracing import array_module, is_concrete

_ENTRIES_PER_BLOCK = 2048  # Each may hold hundreds of quadrature nodes.
_FARTHEST = 40.0  # Its sinh is 1e17.
_BRACKET, _NEWTON_STEPS = 0.04, 4  # Each step about squares the error.


class Predictive(Natural):
    """What `Model.predictive` returns: the distribution of a new observation at each point.

    Noise is included. It is an immutable pytree.
    """

    _loss: Any
    _location: Float[Array, "m ..."]  # The posterior mean of f, and its variance.
    _spread: Float[Array, "m ..."]
    _noise: Float[Array, "..."]  # The penalty over the weight, for each output or each entry.
    _labels: Labels = eqx.field(static=True, default=Labels(), kw_only=True)

    @property
    def mean(self) -> Float[Array, "m ..."]:
        """The expected observation. For classes it is the probability."""
        return _moments(self)[0]

    @property
    def variance(self) -> Float[Array, "m ..."]:
        """The variance of an observation."""
        return _moments(self)[1]

    def quantile(self, level: Any) -> Float[Array, "m ..."]:
        """The least value that an observation stays at or below with probability `level`."""
        xp = array_module(level := _as_level(level))
        return _quantile(self, xp.minimum(level, 1 - level), xp.where(level > 0.5, 1, -1))

    def interval(self, level: Any = 0.95) -> tuple[Float[Array, "m ..."], Float[Array, "m ..."]]:
        """The lower and upper ends of the central interval with this probability.

        For counts and classes, which take few values, it holds at least that probability.
        """
        level = _as_level(level)
        tail = array_module(level).where(level > 0, (1 - level) / 2, 0)
        return _quantile(self, tail, np.asarray(-1)), _quantile(self, tail, np.asarray(1))

    def log_prob(self, y: Any) -> Float[Array, " m"]:
        """The log density, or log probability, of `y` at each point, summed over the outputs."""
        self._labels.check(y)
        values, shape = as_numbers(y, "y"), self._location.shape
        if values.size != self._location.size or values.shape[:1] != shape[:1]:
            raise InputError(
                f"y must have the shape {shape} of the predictions, not {values.shape}."
            )
        self._labels.check_order(values)
        self._require_domain(values)
        return _log_prob(self, jnp.asarray(values, self._location.dtype).reshape(shape))

    def __repr__(self) -> str:
        return f"Predictive({self._loss}, {len(self._location):,} points)"

    @abc.abstractmethod
    def _moments(self) -> tuple[Array, Array]: ...

    @abc.abstractmethod
    def _quantile(self, tail: Array, side: Array) -> Array:
        """The one with this chance below it, for a `side` of −1, or above it, for 1.

        A level near 1 would have lost the digits of its tail.
        """

    @abc.abstractmethod
    def _log_prob(self, y: Array) -> Array:
        """For each entry."""

    def _require_domain(self, y: Any) -> None:
        require_domain(self._loss, y.reshape(len(y), -1), "y")

    def _each(self, fn: Callable[..., Array], *more: Array) -> Array:
        """`fn(mean, variance, noise, *more)` of scalars, for each entry."""
        shape, given = self._location.shape, (self._location, self._spread, self._noise, *more)
        flat = [jnp.broadcast_to(array, shape).ravel() for array in given]
        block = lambda rows: jax.vmap(fn)(*(array[rows] for array in flat))
        return map_blocks(block, len(flat[0]), _ENTRIES_PER_BLOCK).reshape(shape)


def require_domain(loss: Any, y: Any, name: str, weights: Any = None, X: Any = None) -> None:
    """Raise for the first row that is present, and whose targets the loss cannot take."""
    if not is_concrete((y, weights)):
        return
    if not is_concrete(is_outside := loss.is_outside(y := np.asarray(y))):
        return
    is_outside = np.asarray(is_outside).any(axis=1)
    if (is_outside := is_outside & (weights is None or np.asarray(weights) > 0)).any():
        row = is_outside.argmax()
        place = X.cell_of(row).capitalize() if isinstance(X, Grid) else f"Row {row}"
        raise InputError(
            f"{place} of {name} is {np.squeeze(y[row]).tolist()}, but {loss} takes {loss._domain}."
        )


def least_root(
    fn: Callable[[Array], Array],
    low: Array,
    high: Array,
    has_gap: Callable[[Array, Array], Any] = lambda low, high: True,
) -> Array:
    """The least x in (low, high] at which the rising `fn` is not negative, by bisection.

    It ends early once `has_gap` says that nothing of interest lies between the ends.
    """

    def halve(state: tuple[Array, Array, Any]) -> tuple[Array, Array, Any]:
        low, high, steps = state
        is_past = fn(middle := (low + high) / 2) >= 0
        return jnp.where(is_past, low, middle), jnp.where(is_past, middle, high), steps + 1

    most = jnp.finfo(low.dtype).nmant + 8
    goes_on = lambda state: (state[2] < most) & has_gap(*state[:2])
    return jax.lax.while_loop(goes_on, halve, (low, high, 0))[1]


def least_count(
    beyond: Callable[[Array], Array], tail: Array, side: Array, log_most: Array
) -> Array:
    """A quantile of counts, from the chance of at most c, or on the upper `side` of more than c."""
    count = lambda log_size: jnp.floor(jnp.exp(log_size)) - 1
    excess = lambda log_size: side * (tail - beyond(jnp.maximum(count(log_size), 0)))
    has_gap = lambda low, high: count(high) > count(low) + 1
    is_count = lambda log_size: jnp.where(count(log_size) < 0, -1, excess(log_size))
    log_most = jnp.minimum(log_most, 0.45 * math.log(jnp.finfo(tail.dtype).max))
    return count(least_root(is_count, jnp.full_like(log_most, -0.1), log_most, has_gap))


def smooth_quantile(beyond: Callable[[Array], Array], tail: Array) -> Array:
    """Where the falling chance `beyond`, which has a width of about 1, equals `tail`."""

    def root(fn: Callable[[Array], Array], zero: Array) -> Array:
        """Newton's method ends the search in a quarter of the time."""
        is_wide = lambda low, high: high - low > _BRACKET
        high = least_root(fn, zero - _FARTHEST, zero + _FARTHEST, is_wide)

        def step(_: Array, u: Array) -> Array:
            value, slope = jax.jvp(fn, (u,), (zero + 1,))
            moved = jnp.where(jnp.isfinite(value / slope), u - value / slope, u - _BRACKET / 2)
            return jnp.clip(moved, high - _BRACKET, high)

        return jax.lax.fori_loop(0, _NEWTON_STEPS, step, high)

    # Through a sinh, the search keeps its digits both near 0 and far out in the tail.
    excess = lambda u: jnp.log(tail / beyond(jnp.sinh(u)))
    divide = lambda linear, b: b / linear(jnp.ones_like(b))
    return jnp.sinh(jax.lax.custom_root(excess, jnp.zeros_like(tail), root, divide))


def _as_level(level: Any) -> Any:
    level = as_numbers(level, "level")
    if level.ndim or (is_concrete(level) and not 0 < level < 1):
        raise InputError(f"level must be one number strictly between 0 and 1, not {level}.")
    return level


@compiled
def _moments(predictive: Predictive) -> tuple[Array, Array]:
    return predictive._moments()


@compiled
def _quantile(predictive: Predictive, tail: Any, side: Any) -> Array:
    dtype = predictive._location.dtype
    values = predictive._quantile(tail.astype(dtype), side.astype(dtype))
    return poisoned(values, (tail > 0) & ~jnp.isnan(predictive._location))


@compiled
def _log_prob(predictive: Predictive, y: Array) -> Array:
    return jnp.sum(predictive._log_prob(y).reshape(len(y), -1), axis=1)


def labelled(predictive: Predictive, labels: Labels) -> Predictive:
    """`predictive`, with the labels that the targets of `log_prob` must have."""
    return replace(predictive, _labels=labels)
