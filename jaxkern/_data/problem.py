"""A checked ridge problem."""

import math
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxkern._data.data import Data
from jaxkern._data.noise import Noise
from jaxkern._data.system import System
from jaxkern._errors import InputError
from jaxkern._kernel.base import Kernel
from jaxkern._measurements.evaluation import measure, measure_one
from jaxkern._measurements.sets import (
    Measurements,
    outputs_of,
    plain_points,
    rows_per_point,
)
from jaxkern._parameters.stored import Stored, replace
from jaxkern._points.precision import cast
from jaxkern._points.sets import Point, Points, count, is_point_set, parts
from jaxkern._runtime.guarded import poisoned
from jaxkern._runtime.padding import may_use_host, standard_length
from jaxkern._runtime.tracing import array_module, is_concrete, stop_gradient
from jaxkern._trends.basis import Trend
from jaxkern.losses._base import Loss

# Past a thousand rows a solve outlasts its compilation. Below 64 it takes no time at all.
_FEWEST_ROWS_PADDED, _MOST_ROWS_PADDED = 64, 1024


class Problem(eqx.Module):
    """The checked arguments of `ridge`. Arrays are not yet cast, and may be on the host."""

    kernel: Kernel
    data: Data
    noise: Noise
    mean: Stored
    dtype: np.dtype = eqx.field(static=True)
    loss: Loss | None = None  # `None` for squares.
    trend: Trend | None = None
    key: PRNGKeyArray | None = None

    points = property(lambda self: self.data.points)
    targets = property(lambda self: self.data.targets)
    weights = property(lambda self: self.data.weights)
    rows = property(lambda self: self.data.rows)
    penalty = property(lambda self: self.noise.penalty)

    @property
    def outputs(self) -> tuple[int, ...]:
        """The shape of f at a row."""
        shape = self.targets.shape[1:]
        return shape if self.loss is None else self.loss.outputs(shape)

    @property
    def factors(self) -> int:
        """How many factors a solve holds at once. Under a loss each output has its own weights."""
        return 1 if self.loss is None else math.prod(self.outputs)

    @property
    def point_count(self) -> int:
        """The rows of the user's X. Under a matrix kernel each point has several rows here."""
        return count(plain_points(self.points))

    def changed(self, **fields: Any) -> Self:
        """With these fields replaced, be they its own or those of its data or its noise."""
        own = lambda part: replace(part, **{n: fields.pop(n) for n in vars(part) if n in fields})
        problem = own(self)
        return replace(problem, data=own(problem.data), noise=own(problem.noise))

    def take(self, rows: Any) -> Self:
        return replace(self, data=self.data.take(rows), noise=self.noise.take(rows))

    def take_points(self, numbers: Any) -> Self:
        """As `take`, for the rows of the user's X."""
        if not (outputs := rows_per_point(self.points)):
            return self.take(numbers)
        rows = (outputs[0] * numbers[:, None] + np.arange(outputs[0])[None, :]).ravel()
        points = Data(plain_points(self.points), None, None).take(numbers).points
        rest = self.changed(points=None).take(rows)
        return rest.changed(points=Measurements.of_points(points, outputs))

    def present_rows(self) -> np.ndarray:
        """The rows whose weight is not known to be 0."""
        if self.weights is None or not is_concrete(self.weights):
            return np.arange(self.rows)
        return np.flatnonzero(np.asarray(self.weights))

    def present_points(self) -> tuple[Any, Any]:
        """The rows of the user's X with the absent ones last, or `None`; and how many are not."""
        if self.weights is None:
            return None, np.asarray(self.point_count)
        xp = array_module(weights := stop_gradient(self.weights))
        is_absent = (xp.asarray(weights) == 0).reshape(self.point_count, -1).all(axis=1)
        return xp.argsort(is_absent, stable=True), xp.asarray(xp.sum(~is_absent))

    def resized(self, rows: int) -> Self:
        return replace(self, data=self.data.resized(rows), noise=self.noise.resized(rows))

    def padded(self) -> Self:
        """If it is small, with absent rows up to one of a few sizes, which then share programs."""
        is_plain = self.data.used is None and not any(map(is_point_set, parts(self.points)))
        if self.rows > _MOST_ROWS_PADDED or not (is_plain and may_use_host(self)):
            return self
        length = standard_length(self.rows, 2 * _FEWEST_ROWS_PADDED)
        return self.resized(max(_FEWEST_ROWS_PADDED, length))

    def system(self) -> System:
        """The system to solve, in compiled code. Under a loss its targets are a guess at f.

        That of a model that keeps no rows has only its kernel.
        """
        kernel, data, mean, trend, loss = cast(
            (self.kernel, self.data, self.mean, self.trend, self.loss), self.dtype
        )
        kernel = kernel if trend is None else trend.definite(kernel)
        if data is None:
            return System(kernel, None, None, jnp.ones((), self.dtype))  # type: ignore[arg-type]
        targets = jnp.asarray(data.targets, self.dtype).reshape(self.rows, -1)
        targets = targets if loss is None else loss.latent(targets)
        penalty = jnp.asarray(self.noise.at(self.points, self.dtype), self.dtype)
        weights = None if data.weights is None else jnp.asarray(data.weights, self.dtype)
        # Traced values could not be checked, so bad ones must make the solve fail.
        is_valid = jnp.all(penalty >= 0) & (True if weights is None else jnp.all(weights >= 0))
        if data.errors is not None:
            errors = jnp.asarray(data.errors, self.dtype)
            penalty += errors**2 * (1 if weights is None else weights)
            is_valid &= jnp.all(errors >= 0)
        targets = targets - mean_values(mean.value, data.points, targets.shape[1], self.dtype)
        points = jax.tree.map(jnp.asarray, data.points)
        return System(kernel, points, poisoned(targets, is_valid), penalty, weights, self.key)


def mean_values(
    mean: Array | Callable[[Point], Array], X: Points, outputs: int, dtype: np.dtype
) -> Float[Array, "n q"]:
    """What each row of `X` reads from the prior mean."""
    if vector := outputs_of(X):
        as_vector = lambda value: _with_outputs(jnp.ravel(jnp.asarray(value, dtype)), *vector)
        values = measure(lambda x: as_vector(mean(x) if callable(mean) else mean), X, dtype)[
            :, None
        ]
    elif callable(mean):
        values = measure(lambda x: jnp.ravel(jnp.asarray(mean(x), dtype)), X, dtype)
    else:
        values = measure_one(X, dtype)[:, None] * jnp.ravel(jnp.asarray(mean, dtype))[None, :]
    return _with_outputs(values, outputs)


def _with_outputs(values: Array, outputs: int) -> Array:
    if values.shape[-1] not in (1, outputs):
        raise InputError(
            f"The mean gives {values.shape[-1]} values for a point, but y has {outputs} "
            f"output{'s' * (outputs != 1)}. Give one value, or one for each output."
        )
    return jnp.broadcast_to(values, (*values.shape[:-1], outputs))
