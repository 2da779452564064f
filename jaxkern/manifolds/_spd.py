"""The log-Euclidean kernel between symmetric positive definite matrices."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._catalogue.radial import Gaussian
from jaxkern._errors import InputError
from jaxkern._kernel.base import Entries, Kernel, Scalar
from jaxkern._linalg.spectral import from_spectrum, spectral_derivative
from jaxkern._parameters.parameter import positive_number
from jaxkern._points.precision import working_dtype
from jaxkern._points.sets import Point, Points, singleton
from jaxkern._runtime.arithmetic import exp, log, log1p

_ASYMMETRY_OF_ROUNDING = 1e-4


class LogEuclidean(Kernel):
    """A Gaussian in the log-Euclidean metric (Jayasumana et al., 2013)."""

    lengthscale: Any
    printed_name = "spd"

    def _logarithms(self, X: Points) -> Float[Array, "n p p"]:
        if not eqx.is_array(X) or X.ndim != 3 or X.shape[1] != X.shape[2]:
            found = f"shape {X.shape[1:]}" if eqx.is_array(X) else "another layout"
            raise InputError(f"A point of spd is a square matrix, but these have {found}.")
        X = jnp.asarray(X, working_dtype(X, self))
        roots = jnp.sqrt(jnp.abs(jnp.diagonal(jax.lax.stop_gradient(X), axis1=1, axis2=2)))
        tolerance = _ASYMMETRY_OF_ROUNDING * roots[:, :, None] * roots[:, None, :]
        is_symmetric = (jnp.abs(X - X.mT) <= tolerance).all(axis=(1, 2), keepdims=True)
        return jax.vmap(_logarithm)((X + X.mT) / 2) * jnp.where(is_symmetric, 1, jnp.nan)

    def __call__(self, x: Point, y: Point) -> Scalar:
        offset = self._logarithms(singleton(x)) - self._logarithms(singleton(y))
        return exp(-0.5 * jnp.sum((offset / self.lengthscale) ** 2))

    def gram_entries(self, X: Points, Z: Points) -> Entries:
        logarithms = self._logarithms(X)
        others = logarithms if Z is X else self._logarithms(Z)
        return Gaussian(self.lengthscale).gram_entries(logarithms, others)

    def gram_diagonal(self, X: Points) -> Float[Array, " n"]:
        return 1 + 0 * self._logarithms(X)[:, 0, 0]

    def check_domain(self, X: Points, name: str) -> None:
        if (is_bad := np.isnan(np.asarray(self.gram_diagonal(X)))).any():
            row = is_bad.argmax()
            raise InputError(
                f"Row {row} of {name} is off the manifold: a point of spd is a symmetric positive "
                "definite matrix. If it is singular, add a multiple of the identity."
            )


@jax.custom_jvp
def _logarithm(matrix: Float[Array, "p p"]) -> Float[Array, "p p"]:
    values, vectors = jnp.linalg.eigh(matrix)
    # Scaled to a unit diagonal, a singular matrix shows as such whatever the units of its rows.
    roots = jnp.sqrt(jnp.diagonal(matrix))
    pivots = jnp.diagonal(jnp.linalg.cholesky(matrix / jnp.outer(roots, roots))) ** 2
    rounding = len(matrix) * float(jnp.finfo(matrix.dtype).eps)
    is_definite = (pivots > rounding).all() & (values[0] > 0)
    return from_spectrum(vectors, log(jnp.where(is_definite, values, jnp.nan)))


@_logarithm.defjvp
def _logarithm_tangent(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """By divided differences of log, which unlike eigenvectors are smooth at equal eigenvalues."""
    values, vectors = jnp.linalg.eigh(primals[0])
    smaller = jnp.minimum(values[:, None], values[None, :])
    gap = jnp.abs(values[:, None] - values[None, :]) / smaller
    derivatives = jnp.where(gap > 0, log1p(gap) / jnp.where(gap > 0, gap, 1), 1) / smaller
    return _logarithm(primals[0]), spectral_derivative(vectors, derivatives, tangents[0])


def spd(lengthscale: Any = 1.0) -> Kernel:
    """A Gaussian kernel between symmetric positive definite matrices, such as covariances.

    Its value is exp(−‖log X − log Y‖²/(2 lengthscale²)). The logarithm is that of a matrix, and the
    norm is Frobenius's. A set has shape `(n, p, p)`.

    >>> round(float(jk.manifolds.spd()(np.eye(2), np.diag([np.e, 1.0]))), 4)
    0.6065
    """
    return LogEuclidean(positive_number(lengthscale, "lengthscale"))
