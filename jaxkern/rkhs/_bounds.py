"""Sharp constants: between the norms of two kernels, and in the error of interpolation."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._errors import InputError
from jaxkern._kernel.base import Kernel, Scalar, output_shape, require_kernel
from jaxkern._linalg.eigenpairs import inverse_root
from jaxkern._linalg.spectral import SpectralFactors
from jaxkern._measurements.evaluation import cancelled, gram_diagonal, gram_matrix
from jaxkern._measurements.gram import check_domain, checked_sets, match_nodes
from jaxkern._measurements.sets import by_point, example_points, outputs_of
from jaxkern._points.frames import column_names
from jaxkern._points.precision import cast
from jaxkern._points.sets import Points, count, take
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.blocks import map_blocks
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.guarded import poisoned, safe_sqrt
from jaxkern._runtime.memory import require_memory
from jaxkern._runtime.tracing import is_concrete

_MATRICES = 10  # How many n × n arrays are held at once.
_NUMBERS_PER_BLOCK = 2**22


def inclusion(k1: Kernel, k2: Kernel, X: Any) -> Scalar:
    """The least c for which c k₂ − k₁ is positive semidefinite on the points `X`.

    There, every function of k₁ belongs to k₂, with ‖f‖₂² ≤ c ‖f‖₁². It is infinite if k₁ has a
    function that k₂ lacks, at this precision. More points can only raise it.

    >>> round(float(jk.rkhs.inclusion(3.0 * jk.linear(), jk.linear(), [1.0, 2.0])), 4)
    3.0
    >>> float(jk.rkhs.inclusion(jk.gaussian(), jk.linear(), [1.0, 2.0]))
    inf
    """
    k2 = match_nodes(require_kernel(k2, "k2"), column_names(X))
    k1, X, _, dtype = checked_sets(k1, X, None)
    if output_shape(k2, example_points(X)) != outputs_of(X):
        raise InputError(f"{k1} and {k2} must have the same number of outputs.")
    _require_memory(X, dtype)
    return _semidefinite(_least_multiple(k1, k2, X, dtype), (k1, k2), X=X)


@compiled
def _least_multiple(k1: Kernel, k2: Kernel, X: Points, dtype: np.dtype) -> Scalar:
    """The largest Rayleigh quotient vᵀK₁v / vᵀK₂v: a generalised eigenvalue."""
    kernels, X = cast(((k1, k2), X), dtype)
    first, second = (gram_matrix(k, X, None, dtype) for k in kernels)
    lost = [cancelled(k, X, dtype).sum() for k in kernels]
    small, large = map(SpectralFactors.of, jax.lax.stop_gradient((first, second)))
    # Rounding is taken off one matrix and added to the other, so it cannot win the ratio.
    rounding, floor = 2 * small.noise_floor(lost[0]), 2 * large.noise_floor(lost[1])
    basis = large.eigenvectors / jnp.sqrt(jnp.maximum(large.eigenvalues, 0) + floor)[None, :]
    whitened = dot(basis.T, dot(small.shifted(-rounding).matrix, basis))
    worst = dot(basis, jnp.linalg.eigh(whitened)[1][:, -1])
    # The gradient in the vector is 0 at the maximum, so only the matrices need a derivative.
    worst = worst / jnp.linalg.norm(worst)
    above, below = (dot(worst, dot(matrix, worst)) for matrix in (first, second))
    ratio = jnp.where(below > floor, above / jnp.where(below > floor, below, 1), jnp.inf)
    ok = small.is_semidefinite(lost[0]) & large.is_semidefinite(lost[1])
    return poisoned(jnp.where(above > rounding, ratio, 0), ok)


def power_function(k: Kernel, X: Any, X_new: Any) -> Float[Array, "m *q"]:
    """P(x) at m new points: the interpolant of any f at `X` errs by at most P(x) ‖f‖.

    P² is k(x, x) − kₓᵀK⁺kₓ, the posterior variance at a penalty of 0. K may be singular. P is a
    square root, so it has about half the digits of the working precision.

    >>> round(float(jk.rkhs.power_function(jk.gaussian(), [0.0], [1.0])[0]) ** 2, 4)  # 1 − 1/e
    0.6321
    """
    k, X, Z, dtype = checked_sets(k, X, X_new)
    _require_memory(X, dtype)
    return by_point(_semidefinite(_power_function(k, X, Z, dtype), (k,), X=X, X_new=Z), Z)


@compiled
def _power_function(k: Kernel, X: Points, Z: Points, dtype: np.dtype) -> Array:
    k, X, Z = cast((k, X, Z), dtype)
    whitening = inverse_root(gram_matrix(k, X, None, dtype), cancelled(k, X, dtype).sum())

    def squares(rows: Array) -> Array:
        new = take(Z, rows)
        projected = dot(gram_matrix(k, new, X, dtype), whitening)
        return gram_diagonal(k, new, dtype) - jnp.sum(projected**2, axis=1)

    return safe_sqrt(jnp.maximum(map_blocks(squares, count(Z), _NUMBERS_PER_BLOCK // count(X)), 0))


def _require_memory(X: Points, dtype: np.dtype) -> None:
    require_memory(
        _MATRICES * count(X) ** 2 * dtype.itemsize,
        f"The eigendecomposition on {count(X):,} points",
        "Use fewer points.",
    )


def _semidefinite(values: Array, kernels: tuple[Kernel, ...], **sets: Points) -> Array:
    if is_concrete(values) and np.isnan(np.asarray(values)).any():
        for k in kernels:
            check_domain(k, **sets)
        raise InputError(
            f"{' or '.join(map(repr, kernels))} is not finite and positive definite on these "
            "points. jk.check(k, X) shows why."
        )
    return values
