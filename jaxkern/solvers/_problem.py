"""A checked ridge problem, and the linear system that it stands for."""

import math
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxkern._errors import InputError
from jaxkern._kernel.base import Entries, Kernel
from jaxkern._kernel.tiles import adjusted
from jaxkern._measurements.evaluation import entries, gram_diagonal, measure, measure_one
from jaxkern._measurements.sets import (
    Measurements,
    output_numbers,
    outputs_of,
    plain_points,
    rows_per_point,
)
from jaxkern._parameters.stored import Stored, replace
from jaxkern._points.conversion import Numbers
from jaxkern._points.precision import cast
from jaxkern._points.sets import Point, Points, count, take
from jaxkern._runtime.guarded import poisoned, safe_sqrt
from jaxkern._runtime.padding import resized
from jaxkern._runtime.tracing import array_module, is_concrete


class _Rows(eqx.Module):
    """A kernel and the rows that it is fitted to."""

    kernel: Kernel
    points: Points
    targets: Any
    penalty: Any  # One number, or one for each row; in a `Problem` also `(1, q)`, by output.
    weights: Any  # `None` if all are 1.

    @property
    def rows(self) -> int:
        return len(self.targets)

    @property
    def factors(self) -> int:
        """How many factors a solve holds at once."""
        return 1

    def take(self, rows: Any) -> Self:
        """Only these rows. Concrete ones leave a host array on the host."""
        fields = self.points, self.targets, self.weights, self.penalty
        if not is_concrete(rows):
            fields = jax.tree.map(jnp.asarray, fields)
        points, targets, weights = take(fields[:3], rows)
        penalty = fields[3][rows] if np.ndim(fields[3]) == 1 else fields[3]
        return replace(self, points=points, targets=targets, weights=weights, penalty=penalty)

    def take_padded(self, rows: Any) -> Self:
        """As `take`, where a row past the end is a copy of the last one, with weight 0."""
        xp = array_module(rows)
        taken, is_real = self.take(xp.minimum(rows, self.rows - 1)), rows < self.rows
        weights = is_real.astype(self.dtype)  # type: ignore[attr-defined]
        if taken.weights is not None:
            weights = taken.weights * is_real.astype(taken.weights.dtype)
        return replace(taken, weights=weights)


class System(_Rows):
    """B x = S y, with B = S K S + diag(penalty) and S = diag(√weights), in the working dtype.

    The `targets` y have the mean taken off, and a column for each output. The coefficients of the
    function are S x. In this form a row of weight 0 just drops out, where in
    K + diag(penalty / weights) it would be infinite.
    """

    @property
    def dtype(self) -> np.dtype:
        return self.targets.dtype

    def present(self) -> Bool[Array, " n"]:
        """Which rows have a weight above 0."""
        return jnp.ones(self.rows, bool) if self.weights is None else self.weights > 0

    def rows_present(self) -> Float[Array, ""]:
        return jnp.sum(self.present(), dtype=self.dtype)

    def root_weights(self) -> Float[Array, " n"]:
        """The diagonal of S."""
        return jnp.ones(self.rows, self.dtype) if self.weights is None else safe_sqrt(self.weights)

    def right_side(self) -> Float[Array, "n q"]:
        return self.root_weights()[:, None] * self.targets

    def penalties(self, absent: Float[Array, ""] | float = 1.0) -> Float[Array, " n"]:
        """What is added to the diagonal of S K S. A row of weight 0 gets `absent`."""
        return jnp.where(self.present(), self.penalty, absent).astype(self.dtype)

    def prior_variances(self) -> Float[Array, " n"]:
        """The diagonal of S K S."""
        return self.root_weights() ** 2 * gram_diagonal(self.kernel, self.points, self.dtype)

    def weighted_entries(self) -> Entries:
        """The function that gives any block of S K S."""
        block = entries(self.kernel, self.points, self.points, self.dtype)
        if self.weights is None:
            return block
        roots = self.root_weights()
        return adjusted(block, lambda values, i, j: values * (roots[i, None] * roots[None, j]))


class Problem(_Rows):
    """The checked arguments of `ridge`. Arrays are not yet cast, and may be on the host."""

    targets: Numbers
    mean: Stored
    dtype: np.dtype = eqx.field(static=True)
    loss: Any = None  # `None` for squares. A solver sees only the least-squares problems of a loss,
    trend: Any = None  # and only more targets for a trend.

    @property
    def factors(self) -> int:
        """Under a loss each output has its own weights."""
        return 1 if self.loss is None else math.prod(self.targets.shape[1:])

    @property
    def point_count(self) -> int:
        """The rows of the user's X. Under a matrix kernel each point has several rows here."""
        return count(plain_points(self.points))

    def take_points(self, numbers: Any) -> Self:
        """As `take`, for the rows of the user's X."""
        if not (outputs := rows_per_point(self.points)):
            return self.take(numbers)
        xp, points = array_module(numbers), plain_points(self.points)
        rows = (outputs[0] * numbers[:, None] + xp.arange(outputs[0])[None, :]).ravel()
        points = take(
            points if is_concrete(numbers) else jax.tree.map(jnp.asarray, points), numbers
        )
        return replace(
            replace(self, points=None).take(rows), points=Measurements.of_points(points, outputs)
        )

    def present_points(self) -> np.ndarray:
        """The rows of the user's X that have a weight not known to be 0."""
        return np.unique(self.present_rows() // (self.rows // self.point_count))

    def row_penalties(self) -> Any:
        """The penalty as one number, or one for each row."""
        if np.ndim(self.penalty) < 2:
            return self.penalty
        return jnp.asarray(self.penalty)[0, output_numbers(self.points)]

    def present_rows(self) -> np.ndarray:
        """The rows whose weight is not known to be 0."""
        if self.weights is None or not is_concrete(self.weights):
            return np.arange(self.rows)
        return np.flatnonzero(np.asarray(self.weights))

    def padded(self, rows: int) -> "Problem":
        """With absent rows up to this number. The points must be concrete arrays."""
        weights = np.ones(self.rows, self.dtype) if self.weights is None else self.weights
        points, targets, penalty = resized((self.points, self.targets, self.penalty), rows)
        return replace(
            self, points=points, targets=targets, penalty=penalty, weights=resized(weights, rows, 0)
        )

    def system(self) -> System:
        """The system to solve, in compiled code. Under a loss its targets are a guess at f."""
        kernel, points, mean = cast((self.kernel, self.points, self.mean), self.dtype)
        targets = jnp.asarray(self.targets, self.dtype).reshape(self.rows, -1)
        targets = targets if self.loss is None else self.loss._latent(targets)
        kernel = kernel if self.trend is None else cast(self.trend, self.dtype).definite(kernel)
        penalty = jnp.asarray(self.row_penalties(), self.dtype)
        weights = None if self.weights is None else jnp.asarray(self.weights, self.dtype)
        # Traced values could not be checked, so bad ones must make the solve fail.
        is_valid = jnp.all(penalty >= 0) & (True if weights is None else jnp.all(weights >= 0))
        targets = targets - mean_values(mean.value, points, targets.shape[1], self.dtype)
        points = jax.tree.map(jnp.asarray, points)
        return System(kernel, points, poisoned(targets, is_valid), penalty, weights)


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
