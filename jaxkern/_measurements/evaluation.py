"""Kernels and functions on whole sets, inside compiled code.

This is the only way in which the layers above reach a kernel's values. Nothing is checked here,
and the kernel and the sets are already in the working dtype.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._kernel import tiles
from jaxkern._kernel.base import Entries, Kernel
from jaxkern._measurements.pairs import measured_diagonal, measured_entries
from jaxkern._measurements.sets import Measurements, plain_points, rows_per_point
from jaxkern._parameters.stored import replace
from jaxkern._parameters.user_functions import call_on_points
from jaxkern._points.grid import Grid
from jaxkern._points.sets import Point, Points, count, expanded, map_points


def entries(k: Kernel, X: Points, Z: Points, dtype: np.dtype) -> Entries:
    """The function that gives any block of the Gram matrix of `X` and `Z`."""
    if isinstance(X, Grid) or isinstance(Z, Grid):
        return entries(k, own := expanded(X), own if Z is X else expanded(Z), dtype)
    if isinstance(X, Measurements) or isinstance(Z, Measurements):
        return measured_entries(k, Measurements.of(X), Measurements.of(Z), dtype)
    block = k.gram_entries(X, Z)
    return lambda rows, columns: block(rows, columns).astype(dtype)


def gram_matrix(k: Kernel, X: Points, Z: Points | None, dtype: np.dtype) -> Float[Array, "n m"]:
    if Z is None:
        return tiles.assemble_symmetric(entries(k, X, X, dtype), count(X))
    return tiles.assemble(entries(k, X, Z, dtype), count(X), count(Z))


def gram_diagonal(k: Kernel, X: Points, dtype: np.dtype) -> Float[Array, " n"]:
    if isinstance(X, Measurements):
        return measured_diagonal(k, X, dtype)
    return k.gram_diagonal(expanded(X)).astype(dtype)


def cancelled(k: Kernel, X: Points, dtype: np.dtype) -> Float[Array, " n"]:
    """`Kernel.cancelled_size`, or zeros. Measurements all get the largest at their points."""
    if isinstance(X, Measurements):
        largest = jnp.stack([cancelled(k, kind.points, dtype).max() for kind in X.kinds]).max()
        return jnp.full(count(X), largest)
    sizes = jax.lax.stop_gradient(k.cancelled_size(X))
    return jnp.zeros(count(X), dtype) if sizes is None else sizes.astype(dtype)


def gram_product(k: Kernel, X: Points, Z: Points, v: Float[Array, "m q"]) -> Float[Array, "n q"]:
    if isinstance(Z, Measurements) and v.shape[1] == 1:
        Z, v = Z.combined(v)
    return tiles.multiply(entries(k, X, Z, v.dtype), count(X), v)


def measure(fn: Callable[[Point], Array], X: Points, dtype: np.dtype) -> Float[Array, "n ..."]:
    """What each row of `X` reads from the function `fn`."""
    if isinstance(X, Measurements):
        return X.read(fn, dtype)
    return map_points(lambda x: call_on_points(fn, dtype, x), X)


def measure_one(X: Points, dtype: np.dtype) -> Float[Array, " n"]:
    """What each row reads from the constant 1. Points need not be visited for that."""
    if isinstance(X, Measurements):
        return X.read(lambda _: jnp.ones(X.outputs, dtype), dtype)
    return jnp.ones(count(X), dtype)


def prepare(k: Kernel, X: Points, is_reused: bool = True) -> Points:
    """The concrete set `X`, with any work attached that no parameter of `k` affects."""
    if outputs := rows_per_point(X):
        return Measurements.of_points(k.prepare_points(plain_points(X), is_reused), outputs)
    if isinstance(X, Grid):
        return replace(X, axes=k.prepare_points(X.axes, is_reused))
    return X if isinstance(X, Measurements) else k.prepare_points(X, is_reused)
