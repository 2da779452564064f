"""Samples as points of the Hilbert space. No Gram matrix is stored, nor in a gradient."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxkern._combinators.centering import centred_entries
from jaxkern._errors import InputError, PrecisionWarning, warn
from jaxkern._kernel import tiles
from jaxkern._kernel.base import Kernel, Scalar, require_scalar_kernel
from jaxkern._measurements.evaluation import cancelled, gram_diagonal, gram_product
from jaxkern._measurements.function import Function
from jaxkern._measurements.gram import check_domain, checked_sets, finite
from jaxkern._points.conversion import as_points
from jaxkern._points.precision import cast, or_use_float64, working_dtype
from jaxkern._points.sets import Points, count, is_point_set, parts
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.tracing import is_concrete

# Of the variance of a sample's features. The squared MMD of two samples of one distribution is
# about that variance over n, so from 1,000 points on, an error of this size would hide it.
_LARGEST_ERROR = 1e-3
_ROWS_JUDGED = 64  # Only the order of magnitude of that variance matters.


def mean_embedding(k: Kernel, X: Any) -> Function:
    """The function Σᵢ k(xᵢ, ·)/n, whose inner product with any f is the mean of f over `X`.

    >>> float(jk.rkhs.mean_embedding(jk.linear(), [1.0, 3.0])(5.0))
    10.0
    """
    require_scalar_kernel(k, "mean_embedding")
    n = count(points := as_points(X))
    return Function(k, X, np.full(n, 1 / n, working_dtype(points)))


def squared_mmd(k: Kernel, X: Any, Z: Any, *, unbiased: bool = False) -> Scalar:
    """The squared maximum mean discrepancy, which measures how much two samples differ.

    It is the squared distance between their mean embeddings, and takes O(n + m) memory. With
    `unbiased`, no point is paired with itself. The mean is then 0 for two samples of one
    distribution, so the value can be negative.

    >>> float(jk.rkhs.squared_mmd(jk.linear(), [0.0, 2.0], [4.0]))
    9.0
    """
    k, X, Z, dtype = checked_sets(require_scalar_kernel(k, "squared_mmd"), X, Z)
    if unbiased and min(count(X), count(Z)) < 2:
        raise InputError(
            f"The unbiased estimate needs at least 2 points in each sample, but X has {count(X)} "
            f"and Z has {count(Z)}."
        )
    value, variance, size = _squared_mmd(k, X, Z, dtype, bool(unbiased))
    finite(value, k, X=X, Z=Z)
    _warn_of_cancellation(k, [X, Z], variance, size)
    return value


@compiled
def _squared_mmd(
    k: Kernel, X: Points, Z: Points, dtype: np.dtype, unbiased: bool
) -> tuple[Scalar, ...]:
    """Gretton et al. (2012); then the arguments of `_warn_of_cancellation`."""
    k, X, Z = cast((k, X, Z), dtype)
    cross, within = _mean_entry(k, X, Z, dtype), []
    variance = size = jnp.zeros((), dtype)
    for sample in X, Z:
        mean = _mean_entry(k, sample, sample, dtype)
        diagonal = gram_diagonal(k, sample, dtype).mean()
        within.append(mean + (mean - diagonal) / (count(sample) - 1) if unbiased else mean)
        variance += diagonal / 2 - (mean + cross) / 4
        size += (diagonal + cancelled(k, sample, dtype).mean()) / 2
    value = within[0] + within[1] - 2 * cross
    # Rounding can take 0 below 0.
    return value if unbiased else jnp.maximum(value, 0), variance, size


def hsic(k1: Kernel, k2: Kernel, X: Any, Y: Any) -> Scalar:
    """The Hilbert-Schmidt independence criterion, tr(KHLH)/n², of n pairs (X[i], Y[i]).

    K and L are the Gram matrices of `X` and `Y`, and H centres them. It takes O(n) memory.

    >>> float(jk.rkhs.hsic(jk.linear(), jk.linear(), [0.0, 2.0], [0.0, 6.0]))  # covariance²
    9.0
    """
    k1, k2 = require_scalar_kernel(k1, "hsic", "k1"), require_scalar_kernel(k2, "hsic", "k2")
    (k1, X, *_), (k2, Y, *_) = checked_sets(k1, X, None), checked_sets(k2, Y, None)
    if count(X) != count(Y):
        raise InputError(f"X has {count(X)} rows and Y has {count(Y)}, but they must be paired.")
    value, *scales = _hsic(k1, k2, X, Y, working_dtype((X, Y)))
    if is_concrete(value) and not np.isfinite(value):
        check_domain(k1, X=X)
        check_domain(k2, Y=Y)
        raise InputError(f"{k1} or {k2} gives a NaN or infinite value. Rescale the points.")
    _warn_of_cancellation(k1, [X], *scales[0])
    _warn_of_cancellation(k2, [Y], *scales[1])
    return value


@compiled
def _hsic(k1: Kernel, k2: Kernel, X: Points, Y: Points, dtype: np.dtype) -> tuple[Any, ...]:
    """Gretton et al. (2005); then for each kernel the arguments of `_warn_of_cancellation`."""
    weights, blocks, scales = jnp.full(count(X), 1 / count(X), dtype), [], []
    for k, sample in cast(((k1, X), (k2, Y)), dtype):
        blocks.append(centred_entries(k, sample, sample, sample, weights))
        some = jnp.asarray(np.unique(np.linspace(0, count(X) - 1, _ROWS_JUDGED, dtype=int)))
        size = jnp.mean(gram_diagonal(k, sample, dtype) + cancelled(k, sample, dtype))
        scales.append((jnp.diagonal(blocks[-1](some, some)).mean(), size))
    products = lambda rows, columns: blocks[0](rows, columns) * blocks[1](rows, columns)
    return jnp.mean(tiles.multiply(products, count(X), weights[:, None])), *scales


def _mean_entry(k: Kernel, X: Points, Z: Points, dtype: np.dtype) -> Scalar:
    return gram_product(k, X, Z, jnp.full((count(Z), 1), 1 / count(Z), dtype)).mean()


def _warn_of_cancellation(k: Kernel, samples: list[Points], variance: Array, size: Array) -> None:
    """Given the variance of the features of the points, and the mean size of k(x, x)."""
    if not is_concrete((samples, variance, size)):
        return
    if float(size) * np.finfo(size.dtype).eps <= _LARGEST_ERROR * float(variance):
        return
    for group in zip(*map(parts, samples), strict=True):  # Equal points rightly have no variance.
        if not is_point_set(group[0]) and np.ptp(np.concatenate(group, dtype=float), axis=0).any():
            return warn(
                f"The values of {k} hardly differ on these points, so the result has lost most of "
                "its digits. Subtract an offset from the points, or shorten the lengthscale"
                f"{or_use_float64(size.dtype)}.",
                PrecisionWarning,
            )
