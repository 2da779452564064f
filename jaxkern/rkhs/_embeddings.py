"""Samples as points of the Hilbert space. No Gram matrix is stored, nor in a gradient."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxkern._errors import InputError
from jaxkern._kernel import tiles
from jaxkern._kernel.base import Entries, Kernel, Scalar
from jaxkern._measurements.evaluation import entries, gram_diagonal, gram_product
from jaxkern._measurements.function import Function
from jaxkern._measurements.gram import check_domain, checked_sets, finite
from jaxkern._points.conversion import as_points
from jaxkern._points.precision import cast, working_dtype
from jaxkern._points.sets import Points, count
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.tracing import is_concrete


def mean_embedding(k: Kernel, X: Any) -> Function:
    """The function Σᵢ k(xᵢ, ·)/n, whose inner product with any f is the mean of f over `X`.

    >>> float(jk.rkhs.mean_embedding(jk.linear(), [1.0, 3.0])(5.0))
    10.0
    """
    n = count(points := as_points(X))
    return Function(k, X, np.full(n, 1 / n, working_dtype(points)))


def squared_mmd(k: Kernel, X: Any, Z: Any, *, unbiased: bool = False) -> Scalar:
    """The squared distance between the mean embeddings of two samples, in O(n + m) memory.

    With `unbiased`, no point is paired with itself. The mean is then 0 for two samples of one
    distribution, so the value can be negative.

    >>> float(jk.rkhs.squared_mmd(jk.linear(), [0.0, 2.0], [4.0]))
    9.0
    """
    k, X, Z, dtype = checked_sets(k, X, Z)
    if unbiased and min(count(X), count(Z)) < 2:
        raise InputError(
            f"The unbiased estimate needs at least 2 points in each sample, but X has {count(X)} "
            f"and Z has {count(Z)}."
        )
    return finite(_squared_mmd(k, X, Z, dtype, bool(unbiased)), k, X=X, Z=Z)


@compiled
def _squared_mmd(k: Kernel, X: Points, Z: Points, dtype: np.dtype, unbiased: bool) -> Scalar:
    k, X, Z = cast((k, X, Z), dtype)

    def within(sample: Points) -> Scalar:
        n, mean = count(sample), jnp.mean(_row_means(k, sample, sample, dtype))
        if not unbiased:
            return mean
        return mean + (mean - jnp.mean(gram_diagonal(k, sample, dtype))) / (n - 1)

    value = within(X) + within(Z) - 2 * jnp.mean(_row_means(k, X, Z, dtype))
    return value if unbiased else jnp.maximum(value, 0)  # Rounding can take 0 below 0.


def hsic(k1: Kernel, k2: Kernel, X: Any, Y: Any) -> Scalar:
    """tr(KHLH)/n², the Hilbert-Schmidt measure of dependence between n pairs (X[i], Y[i]).

    K and L are the Gram matrices of `X` and `Y`, and H centres them. It takes O(n) memory.

    >>> float(jk.rkhs.hsic(jk.linear(), jk.linear(), [0.0, 2.0], [0.0, 6.0]))  # covariance²
    9.0
    """
    (k1, X, *_), (k2, Y, *_) = checked_sets(k1, X, None), checked_sets(k2, Y, None)
    if count(X) != count(Y):
        raise InputError(f"X has {count(X)} rows and Y has {count(Y)}, but they must be paired.")
    value = _hsic(k1, k2, X, Y, working_dtype((X, Y)))
    if is_concrete(value) and not np.isfinite(value):
        check_domain(k1, X=X)
        check_domain(k2, Y=Y)
        raise InputError(f"{k1} or {k2} gives a NaN or infinite value. Rescale the points.")
    return value


@compiled
def _hsic(k1: Kernel, k2: Kernel, X: Points, Y: Points, dtype: np.dtype) -> Scalar:
    k1, k2, X, Y = cast((k1, k2, X, Y), dtype)
    first, second, n = _centred(k1, X, dtype), _centred(k2, Y, dtype), count(X)
    products = lambda rows, columns: first(rows, columns) * second(rows, columns)
    return jnp.mean(tiles.multiply(products, n, jnp.full((n, 1), 1 / n, dtype)))


def _centred(k: Kernel, X: Points, dtype: np.dtype) -> Entries:
    block, means = entries(k, X, X, dtype), _row_means(k, X, X, dtype)
    offsets = means - jnp.mean(means) / 2
    return lambda rows, columns: block(rows, columns) - offsets[rows, None] - offsets[None, columns]


def _row_means(k: Kernel, X: Points, Z: Points, dtype: np.dtype) -> Array:
    return gram_product(k, X, Z, jnp.full((count(Z), 1), 1 / count(Z), dtype))[:, 0]
