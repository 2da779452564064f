"""A ridge problem as it was posed, and the linear system that it stands for."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxkern._errors import InputError
from jaxkern._kernel.base import Kernel
from jaxkern._measurements.evaluation import measure, measure_one
from jaxkern._parameters.stored import Natural, replace
from jaxkern._points.conversion import Numbers
from jaxkern._points.frames import ColumnNames
from jaxkern._points.precision import cast
from jaxkern._points.sets import Point, Points, count, take
from jaxkern._runtime.guarded import poisoned
from jaxkern._runtime.tracing import is_concrete


class System(eqx.Module):
    """B b = S r, with B = S K S + diag(penalty), S = diag(√weights) and r = y − mean.

    The coefficients are a = S b. In this form a row of weight 0 just drops out, where in
    K + diag(penalty / weights) it would be infinite. Everything is in the working dtype.
    """

    kernel: Kernel
    points: Points
    residuals: Float[Array, "n q"]
    penalty: Float[Array, "*n"]
    weights: Float[Array, " n"] | None

    @property
    def dtype(self) -> np.dtype:
        return self.residuals.dtype

    @property
    def rows(self) -> int:
        return len(self.residuals)

    def present(self) -> Bool[Array, " n"]:
        return jnp.ones(self.rows, bool) if self.weights is None else self.weights > 0

    def rows_present(self) -> Float[Array, ""]:
        return jnp.sum(self.present(), dtype=self.dtype)

    def roots(self) -> Float[Array, " n"]:
        """The diagonal of S."""
        if self.weights is None:
            return jnp.ones(self.rows, self.dtype)
        return jnp.where(self.present(), jnp.sqrt(jnp.where(self.present(), self.weights, 1)), 0)

    def right_side(self) -> Float[Array, "n q"]:
        return self.roots()[:, None] * self.residuals

    def shifts(self, absent: Float[Array, ""] | float = 1.0) -> Float[Array, " n"]:
        """What is added to the diagonal of S K S. A row of weight 0 gets `absent`."""
        return jnp.where(self.present(), self.penalty, absent).astype(self.dtype)

    def negative_log_likelihood(self, fit: Array, log_determinant: Array) -> Float[Array, ""]:
        """From `fit` = Σ rᵀS B⁻¹S r over the outputs, and log det B over the rows present."""
        log_weights = 2 * jnp.sum(jnp.log(jnp.where(self.present(), self.roots(), 1)))
        per_output = log_determinant - log_weights + self.rows_present() * float(np.log(2 * np.pi))
        return (fit + self.residuals.shape[1] * per_output) / 2

    def take(self, rows: Any) -> "System":
        return _with_rows(self, "residuals", rows)


class Problem(Natural):
    """The checked arguments of `ridge`. Arrays are not yet cast, and may be on the host."""

    kernel: Kernel
    points: Points
    targets: Numbers
    penalty: Numbers
    weights: Numbers | None
    mean: Any
    dtype: np.dtype = eqx.field(static=True)
    columns: ColumnNames = eqx.field(static=True)

    @property
    def rows(self) -> int:
        return len(self.targets)

    def present_rows(self) -> np.ndarray | None:
        """The rows whose weight is not 0. `None` stands for all, without listing them."""
        if self.weights is None or not is_concrete(self.weights):
            return None
        return np.flatnonzero(np.asarray(self.weights))

    def take(self, rows: Any) -> "Problem":
        return _with_rows(self, "targets", rows)

    def system(self) -> System:
        """The system to solve. Call this in compiled code."""
        kernel, points, mean = cast((self.kernel, self.points, self.mean), self.dtype)
        targets = jnp.asarray(self.targets, self.dtype).reshape(self.rows, -1)
        penalty = jnp.asarray(self.penalty, self.dtype)
        weights = None if self.weights is None else jnp.asarray(self.weights, self.dtype)
        # Traced values could not be checked, so bad ones must make the solve fail.
        is_valid = jnp.all(penalty >= 0) & (True if weights is None else jnp.all(weights >= 0))
        residuals = targets - mean_values(mean, points, targets.shape[1], self.dtype)
        points = jax.tree.map(jnp.asarray, points)
        return System(kernel, points, poisoned(residuals, is_valid), penalty, weights)


def _with_rows(whole: Any, values: str, rows: Any) -> Any:
    return replace(
        whole,
        points=take(whole.points, rows),
        penalty=whole.penalty[rows] if whole.penalty.ndim else whole.penalty,
        weights=None if whole.weights is None else whole.weights[rows],
        **{values: getattr(whole, values)[rows]},
    )


def mean_values(
    mean: Array | Callable[[Point], Array], X: Points, outputs: int, dtype: np.dtype
) -> Float[Array, "n q"]:
    """What each row of `X` reads from the prior mean."""

    if callable(mean):
        values = measure(lambda x: jnp.ravel(jnp.asarray(mean(x), dtype)), X, dtype)
    else:
        values = measure_one(X, dtype)[:, None] * jnp.ravel(jnp.asarray(mean, dtype))[None, :]
    if values.shape[1] not in (1, outputs):
        raise InputError(
            f"The mean gives {values.shape[1]} values for a point, but y has {outputs} "
            f"output{'s' * (outputs != 1)}. Give one value, or one for each output."
        )
    return jnp.broadcast_to(values, (count(X), outputs))
