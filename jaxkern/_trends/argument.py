"""From the argument `trend` to a basis for the training rows."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool

from jaxkern._errors import InputError
from jaxkern._kernel.base import Kernel
from jaxkern._linalg.cholesky import Triangle
from jaxkern._measurements.evaluation import measure
from jaxkern._measurements.sets import Measurements, example_points, outputs_of
from jaxkern._parameters.stored import replace
from jaxkern._parameters.user_functions import hold_function
from jaxkern._points.conversion import whole_number
from jaxkern._points.coordinates import as_matrix
from jaxkern._points.precision import cast, or_use_float64, to_floating
from jaxkern._points.sets import Points, count, is_point_set, parts, take
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.guarded import poisoned, safe_sqrt
from jaxkern._runtime.memory import require_memory
from jaxkern._runtime.tracing import is_concrete
from jaxkern._trends.anchoring import needed_degree
from jaxkern._trends.basis import ForEachOutput, OwnTrend, PolynomialTrend, Trend, exponents


def as_trend(trend: Any, k: Kernel, X: Points, weights: Any, dtype: np.dtype) -> Trend | None:
    if isinstance(trend, Trend):
        return trend
    if isinstance(trend, bool | str | list | tuple):
        raise InputError(
            "trend is a degree, such as 0 for a constant, a function, or names of columns if X is "
            f"a data frame; not {trend!r}. Under jit, close over the frame."
        )
    degree = None if trend is None or callable(trend) else whole_number(trend, "trend")
    if (needed := needed_degree(k)) > (-1 if degree is None else degree):
        raise InputError(
            f"{k} is positive definite only beside a polynomial trend. Pass trend={needed}, or a "
            "higher degree."
        )
    if trend is None:
        return None
    if degree is not None and (degree or needed >= 0):
        _require_enough_rows(degree, X, dtype)
    given = hold_function(trend, "trend") if degree is None else degree
    found, is_independent = _orthonormal(given, needed, X, weights, dtype)
    if is_concrete(is_independent) and not is_independent:
        raise InputError(
            f"The {len(found.mix)} functions of the trend are NaN or linearly dependent on the "
            "rows of X, so their weights are not determined. Drop columns that are constant or "
            f"repeat others, or take a lower degree{or_use_float64(dtype)}."
        )
    return found


def _require_enough_rows(degree: int, X: Points, dtype: np.dtype) -> None:
    if any(map(is_point_set, parts(points := example_points(X)))):
        raise InputError("A polynomial trend needs points made of numbers. Use trend=0.")
    size = math.comb(sum(part.size // len(part) for part in parts(points)) + degree, degree)
    if size > count(X):
        raise InputError(
            f"A trend of degree {degree} has {size:,} weights, but X has only {count(X):,} rows. "
            "Take a lower degree."
        )
    require_memory(
        8 * size * count(X) * dtype.itemsize, f"A trend of {size:,} terms", "Take a lower degree."
    )


@compiled
def _orthonormal(
    given: Any, needed: int, X: Points, weights: Any, dtype: np.dtype
) -> tuple[Trend, Bool[Array, ""]]:
    X, weights = jax.tree.map(jnp.asarray, cast((X, weights), dtype))
    X, weights = jax.lax.stop_gradient(
        (X, jnp.ones(count(X), dtype) if weights is None else weights)
    )
    unset = jnp.zeros((0, 0), dtype)
    trend: Trend
    rounding: Any = math.sqrt(count(X))
    if isinstance(given, int):
        trend = _polynomial(given, needed, X, weights, unset)
        # Centring hides the offset of the points, but not the rounding that came with it.
        rounding += given * jnp.max(jnp.abs(trend.centre) / trend.scale, initial=0)
    else:
        trend = OwnTrend(unset, cast(given, dtype))
    if outputs := outputs_of(X):
        functions = jax.eval_shape(lambda: measure(trend.unmixed, example_points(X), dtype)).shape[
            1
        ]
        trend = ForEachOutput(unset, replace(trend, mix=jnp.eye(functions, dtype=dtype)), *outputs)
    values = jax.lax.stop_gradient(measure(trend.unmixed, X, dtype))
    size, values = values.shape[1], safe_sqrt(weights / weights.sum())[:, None] * values
    upper = jnp.linalg.qr(jnp.pad(values, [(0, max(0, size - len(values))), (0, 0)]), mode="r")
    pivots = jnp.abs(jnp.diagonal(upper)) / jnp.linalg.norm(upper, axis=0)
    is_independent = jnp.all(pivots > 4 * rounding * float(np.finfo(dtype).eps))
    mix = Triangle(upper).unwhiten(jnp.eye(size, dtype=dtype))
    return replace(trend, mix=poisoned(mix, is_independent)), is_independent


def _polynomial(degree: int, needed: int, X: Points, weights: Array, mix: Array) -> PolynomialTrend:
    if not degree and needed < 0:
        return PolynomialTrend(mix, 0, jnp.zeros(0, mix.dtype), jnp.zeros(0, mix.dtype))
    points = to_floating(example_points(X), mix.dtype)
    table = as_matrix(points, mix.dtype)
    shares = jnp.ones(len(table), mix.dtype) if isinstance(X, Measurements) else weights
    centre = jnp.average(table, axis=0, weights=shares)
    scale = jnp.sqrt(jnp.average((table - centre[None]) ** 2, axis=0, weights=shares))
    trend = PolynomialTrend(mix, degree, centre, jnp.where(scale > 0, scale, 1))
    if needed < 0:
        return trend
    # The exponents of the monomials, read as points, determine a polynomial of that degree.
    lattice = 3 * exponents(len(centre), needed) / max(needed, 1) - (needed > 0)
    places = np.vstack([lattice, np.outer([-2.0, 0.5, 1.5], np.ones(len(centre)))])
    vectors = centre[None] + trend.scale[None] * jnp.asarray(places, mix.dtype)
    nodes = jax.vmap(ravel_pytree(take(points, 0))[1])(vectors)
    lower = replace(trend, degree=needed)
    vandermonde = measure(lower.unmixed, take(nodes, np.arange(len(lattice))), mix.dtype)
    return replace(trend, nodes=nodes, cardinal=replace(lower, mix=jnp.linalg.inv(vandermonde)))
