"""Spheres and rotations, where a kernel is a series in the angle between two points."""

import abc
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from scipy.special import gammaln

from jaxkern._errors import InputError
from jaxkern._kernel.base import Entries, Kernel
from jaxkern._kernel.blockwise import Blockwise
from jaxkern._parameters.matern_order import smoothness, stored_order
from jaxkern._parameters.parameter import positive_number
from jaxkern._points.conversion import as_numbers
from jaxkern._points.coordinates import as_matrix
from jaxkern._points.precision import working_dtype
from jaxkern._points.sets import Points
from jaxkern._runtime.arithmetic import dot, softmax
from jaxkern._runtime.tracing import is_concrete
from jaxkern._spectra.eigenpairs import checked_terms, log_weights
from jaxkern.manifolds._jacobi import evaluator

_TOLERANCE = 1e-4  # A point this near the manifold is rounded data, and is moved onto it.
_DEGREES, _DEGREES_IF_ROUGH = 2048, 4096
_COLUMNS_UNROLLED = 16


class _Spectrum(NamedTuple):
    """The Laplacian's distinct eigenvalues on a manifold, with their multiplicities."""

    dimension: int
    eigenvalues: np.ndarray
    log_multiplicities: np.ndarray
    alpha: float  # With `beta`, the Jacobi polynomials that the eigenspaces sum to.
    beta: float


class Zonal(Blockwise):
    """A Matérn kernel that depends only on the angle (Borovitskiy et al., 2020)."""

    nu: Any
    lengthscale: Any
    terms: int = eqx.field(static=True)
    _requirement: ClassVar[str]

    @abc.abstractmethod
    def _spectrum(self, columns: int) -> _Spectrum: ...

    @abc.abstractmethod
    def _embed(self, X: Float[Array, "n d"]) -> tuple[Float[Array, "n d"], Bool[Array, " n"]]:
        """Vectors whose distance is sin(θ/2), and which points are on the manifold."""

    def _vectors(self, X: Points) -> Float[Array, "n d"]:
        vectors, is_on = self._embed(as_matrix(X, working_dtype(X, self)))
        return vectors * jnp.where(is_on, 1, jnp.nan)[:, None]

    def gram_entries(self, X: Points, Z: Points) -> Entries:
        X, Z = self._vectors(X), self._vectors(Z)
        spectrum = self._spectrum(X.shape[1])
        scaled = self.lengthscale**2 * jnp.asarray(spectrum.eigenvalues, X.dtype)
        weights = softmax(
            log_weights(scaled, self.nu, spectrum.dimension)
            + jnp.asarray(spectrum.log_multiplicities, X.dtype)
        )
        profile = evaluator(weights, spectrum.alpha, spectrum.beta, len(X) * len(Z))

        def block(rows: Array, columns: Array) -> Array:
            x, z = X[rows].T, Z[columns].T
            if len(x) > _COLUMNS_UNROLLED:
                t = jnp.sum((x[:, :, None] - z[:, None, :]) ** 2, axis=0)
            else:
                first, *rest = ((u[:, None] - v[None, :]) ** 2 for u, v in zip(x, z, strict=True))
                t = sum(rest, first)
            return profile(t) + 0 * t  # Even a series of one term is NaN off the manifold.

        return block

    def gram_diagonal(self, X: Points) -> Float[Array, " n"]:
        return 1 + 0 * self._vectors(X)[:, 0]

    def check_domain(self, X: Points, name: str) -> None:
        if (is_bad := np.isnan(np.asarray(self.gram_diagonal(X)))).any():
            row = is_bad.argmax()
            raise InputError(f"Row {row} of {name} is off the manifold. {self._requirement}")

    @property
    def highest_derivative(self) -> float:
        return smoothness(self.nu)


class Sphere(Zonal):
    """Points are unit vectors, and the series is in Gegenbauer polynomials."""

    printed_name = "sphere"
    _requirement = (
        "A point of sphere is a unit vector. Divide it by its norm, or use "
        "jk.manifolds.from_degrees for latitude and longitude."
    )

    def _spectrum(self, columns: int) -> _Spectrum:
        d, n = columns - 1, np.arange(1.0, self.terms)
        harmonics = np.log(2 * n + d - 1) + gammaln(n + d - 1) - gammaln(n + 1) - gammaln(d)
        eigenvalues = np.append(0, n * (n + d - 1))
        return _Spectrum(d, eigenvalues, np.append(0, harmonics), d / 2 - 1, d / 2 - 1)

    def _embed(self, X: Array) -> tuple[Array, Array]:
        if X.shape[1] < 2:
            raise InputError(f"The points have 1 column, not 2 or more. {self._requirement}")
        norms = jnp.linalg.norm(X, axis=1)
        return X / (2 * norms[:, None]), jnp.abs(norms - 1) <= _TOLERANCE


class Rotations(Zonal):
    """Points are rotation matrices, and the series is in the characters of SO(3)."""

    printed_name = "rotations"
    _requirement = (
        "A point of rotations is an orthogonal 3 × 3 matrix of determinant 1, as "
        "scipy.spatial.transform.Rotation.as_matrix gives."
    )

    def _spectrum(self, columns: int) -> _Spectrum:
        n = np.arange(float(self.terms))
        return _Spectrum(3, n * (n + 1), 2 * np.log(2 * n + 1), 0.5, -0.5)

    def _embed(self, X: Array) -> tuple[Array, Array]:
        if X.shape[1] != 9:
            raise InputError(f"A point has {X.shape[1]} numbers, not 9. {self._requirement}")
        R = X.reshape(-1, 3, 3)
        excess = dot(R.mT, R) - jnp.eye(3, dtype=X.dtype)[None]
        is_proper = jnp.sum(jnp.cross(R[:, 0], R[:, 1]) * R[:, 2], axis=1) > 0
        is_on = (jnp.abs(excess).max(axis=(1, 2)) <= 2 * _TOLERANCE) & is_proper
        nearest = R - dot(R, excess / 2 - 0.375 * dot(excess, excess))  # R (RᵀR)^(−1/2)
        return nearest.reshape(-1, 9) * 8**-0.5, is_on


def _zonal(kind: type[Zonal], nu: Any, lengthscale: Any, terms: Any) -> Kernel:
    order, scale = stored_order(nu), positive_number(lengthscale, "lengthscale")
    is_smooth = isinstance(order.value, float) and order.value >= 1.5
    default = _DEGREES if is_smooth else _DEGREES_IF_ROUGH
    return kind(order, scale, checked_terms(terms) or default)


def sphere(nu: Any, lengthscale: Any = 1.0, *, terms: int | None = None) -> Kernel:
    """The Matérn kernel, of variance 1, between unit vectors with any number d + 1 of entries.

    It is Σ w(μ) ψ(x) ψ(y) over the spherical harmonics of degree n < `terms`, with μ = n(n + d − 1)
    and w = (2ν/lengthscale² + μ)^(−ν − d/2). `nu=inf` is the heat kernel, with
    w = exp(−lengthscale² μ/2). The lengthscale is in radians. By default there are 2,048 degrees,
    or 4,096 if ν is below 3/2 or is learned.

    >>> k = jk.manifolds.sphere(1.5, 0.5)
    >>> [round(float(k([0, 0, 1], y)), 3) for y in ([0, 0, 1], [0, 1, 0])]
    [1.0, 0.038]
    """
    return _zonal(Sphere, nu, lengthscale, terms)


def rotations(nu: Any, lengthscale: Any = 1.0, *, terms: int | None = None) -> Kernel:
    """The Matérn kernel, of variance 1, between 3 × 3 rotation matrices.

    It is Σ_{n < terms} w(n(n + 1)) (2n + 1) sin((2n + 1)θ/2)/sin(θ/2), with θ the angle of the
    rotation from one to the other, and w and the default `terms` as for `sphere` with d = 3.

    >>> round(float(jk.manifolds.rotations(np.inf)(np.eye(3), np.diag([1, -1, -1]))), 3)
    0.023
    """
    return _zonal(Rotations, nu, lengthscale, terms)


def from_degrees(latitude: Any, longitude: Any) -> Float[Array, "... 3"]:
    """The unit vectors (cos φ cos λ, cos φ sin λ, sin φ) at latitude φ, longitude λ in degrees.

    The two arguments broadcast against each other.

    >>> jk.manifolds.from_degrees([0, 90], 0).round(6).tolist()
    [[1.0, 0.0, 0.0], [0.0, 0.0, 1.0]]
    """
    latitude, longitude = as_numbers(latitude, "latitude"), as_numbers(longitude, "longitude")
    extreme = np.abs(np.asarray(latitude, float)).max(initial=0) if is_concrete(latitude) else 0
    if extreme > 90:
        raise InputError(
            f"A latitude is between -90 and 90 degrees, but one has size {extreme:g}. The order "
            "of the arguments is latitude, longitude."
        )
    dtype = working_dtype((latitude, longitude))
    try:
        north, east = jnp.broadcast_arrays(*(jnp.asarray(a, dtype) for a in (latitude, longitude)))
    except ValueError as error:
        raise InputError(
            f"latitude has shape {latitude.shape}, but longitude {longitude.shape}. Give one of "
            "each for every point."
        ) from error
    north, east = jnp.deg2rad(north), jnp.deg2rad(east)
    radius = jnp.cos(north)
    return jnp.stack([radius * jnp.cos(east), radius * jnp.sin(east), jnp.sin(north)], axis=-1)
