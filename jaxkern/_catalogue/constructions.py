"""Kernels from an integral of features, from a spectrum, and from a Hilbert space."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._catalogue.featured import Featured, Features, real_vector
from jaxkern._errors import InputError
from jaxkern._kernel.base import Entries, Kernel, Scalar
from jaxkern._linalg.cholesky import CholeskyFactors
from jaxkern._measurements.evaluation import measure as values_at
from jaxkern._parameters.parameter import fixed
from jaxkern._parameters.printing import call
from jaxkern._parameters.user_functions import call_on_points, hold_function, one_number
from jaxkern._points.coordinates import as_matrix, as_vector
from jaxkern._points.precision import working_dtype
from jaxkern._points.sets import Point, Points, take
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.guarded import poisoned, safe_sqrt
from jaxkern._runtime.tracing import is_concrete
from jaxkern.measures._measure import Measure, require_positive_measure

_LEAST_PIVOT = 8  # In units of eps: below this, a basis function depends on the others.


class FromIntegral(Featured):
    """The features are those of `phi` at every node of a measure."""

    phi: Any
    _measure: Measure

    def feature_function(self, dtype: np.dtype) -> Features:
        nodes, roots = self._measure.nodes, safe_sqrt(self._measure.weights).astype(dtype)

        def at_node(x: Point, node: Array) -> Array:
            values = call_on_points(self.phi, dtype, x, take(nodes, node))
            return roots[node] * real_vector(values, dtype)

        return lambda x: jax.vmap(lambda node: at_node(x, node))(jnp.arange(len(roots))).ravel()

    def __repr__(self) -> str:
        return call("from_integral", self.phi)


class FromSpectrum(Featured):
    """The features are waves at the nodes of a measure, weighted by a spectral density."""

    density: Any
    _measure: Measure

    def __call__(self, x: Point, y: Point) -> Scalar:
        frequencies, masses = self.spectral_atoms(working_dtype((x, y), self))
        return jnp.sum(masses * jnp.cos(phases(frequencies, as_vector(x) - as_vector(y))))

    def _densities(self, dtype: np.dtype) -> Float[Array, " m"]:
        at_node = lambda omega: one_number(self.density(omega), dtype, "The density")
        return values_at(at_node, self._measure.nodes, dtype)

    def spectral_atoms(self, dtype: np.dtype) -> tuple[Float[Array, "m d"], Float[Array, " m"]]:
        densities = self._densities(dtype)
        masses = poisoned(densities * self._measure.weights.astype(dtype), jnp.all(densities >= 0))
        return as_matrix(self._measure.nodes, dtype), masses

    def feature_function(self, dtype: np.dtype) -> Features:
        frequencies, masses = self.spectral_atoms(dtype)
        return lambda x: waves(phases(frequencies, as_vector(x)), safe_sqrt(masses))

    def gram_entries(self, X: Points, Z: Points) -> Entries:
        dtype = working_dtype((X, Z), self)
        X, Z = as_matrix(X, dtype), as_matrix(Z, dtype)
        origin = jax.lax.stop_gradient(Z[:1])  # Phases lose digits far from the origin.
        return super().gram_entries(X - origin, Z - origin)

    def check_domain(self, X: Points, name: str) -> None:
        densities = _densities(self)
        if is_concrete(densities) and (is_bad := ~(np.asarray(densities) >= 0)).any():
            node = is_bad.argmax()
            raise InputError(
                f"The density is {densities[node]:g} at the frequency "
                f"{take(self._measure.nodes, node)}. By Bochner's theorem only a density that "
                "is nowhere negative gives a kernel. Square it, or take its exponential."
            )

    def __repr__(self) -> str:
        return call("from_spectrum", self.density)


@compiled
def _densities(k: FromSpectrum) -> Array:
    return k._densities(working_dtype(k))


def phases(frequencies: Float[Array, "m d"], vector: Float[Array, " d"]) -> Float[Array, " m"]:
    if len(vector) != frequencies.shape[1]:
        raise InputError(
            f"The frequencies have dimension {frequencies.shape[1]}, but the points have "
            f"dimension {len(vector)}. Both need the same columns."
        )
    return dot(frequencies, vector.astype(frequencies.dtype))


def waves(angles: Float[Array, " m"], amplitudes: Float[Array, " m"]) -> Float[Array, " 2*m"]:
    return jnp.concatenate([amplitudes * jnp.cos(angles), amplitudes * jnp.sin(angles)])


class FromHilbertSpace(Featured):
    """The features are a basis, made orthonormal under `inner`."""

    basis: Any
    inner: Any

    def _factors(self) -> tuple[CholeskyFactors, Array]:
        """The factors of the Gram matrix of the basis, and whether it is that of a basis."""
        sizes = []

        def member(index: Any) -> Callable[[Point], Array]:
            def function(x: Point) -> Array:
                values = jnp.ravel(jnp.asarray(self.basis(x)))
                sizes.append(len(values))
                return values[index]

            return function

        def product(i: Any, j: Any) -> Scalar:
            return one_number(self.inner(member(i), member(j)), jnp.result_type(float), "inner")

        jax.eval_shape(lambda: product(0, 0))  # Only `inner` knows a point to try the basis on.
        if not sizes:
            raise InputError("inner(f, g) must evaluate the functions that it is given.")
        indices = jnp.arange(sizes[0])
        matrix = jax.vmap(jax.vmap(product, (None, 0)), (0, None))(indices, indices)
        factors, norms = CholeskyFactors((matrix + matrix.T) / 2), jnp.sqrt(jnp.diagonal(matrix))
        tolerance = float(jnp.finfo(matrix.dtype).eps) ** 0.5 * norms[:, None] * norms[None, :]
        is_symmetric = jnp.all(jnp.abs(matrix - matrix.T) <= tolerance)
        return factors, is_symmetric & jnp.all(factors.relative_pivots() > _LEAST_PIVOT)

    def feature_function(self, dtype: np.dtype) -> Features:
        factors, ok = self._factors()
        whitening = poisoned(factors.triangle.whitening(), ok).astype(dtype)
        return lambda x: dot(whitening, real_vector(call_on_points(self.basis, dtype, x), dtype))

    def check_domain(self, X: Points, name: str) -> None:
        if is_concrete(ok := _is_a_basis(self)) and not ok:
            raise InputError(
                "The inner products of the basis do not form a symmetric positive definite matrix "
                "at this precision. Drop or orthogonalise functions that depend on the others, "
                "and check that inner is symmetric, and positive for every function but 0."
            )

    def __repr__(self) -> str:
        return call("from_hilbert_space", self.basis, self.inner)


@compiled
def _is_a_basis(k: FromHilbertSpace) -> Array:
    return k._factors()[1]


def from_integral(phi: Callable[[Point, Point], Any], measure: Measure) -> Kernel:
    """The kernel that has a feature φ(x, ω) for each value of ω under a measure μ.

    Its value is Re ∫ φ(x, ω) conj φ(y, ω) dμ(ω), summed over the nodes of μ. `phi` may be real or
    complex.

    If `phi` is an Equinox module it is learned too. The measure is fixed.

    >>> k = jk.from_integral(lambda x, w: jnp.exp(1j * w * x), jk.measures.normal(0.0, 1.0, 20))
    >>> round(float(k(0.0, 1.0)), 4)  # the Gaussian kernel
    0.6065
    """
    return FromIntegral(hold_function(phi, "phi"), fixed(require_positive_measure(measure)))


def from_spectrum(density: Callable[[Point], Any], measure: Measure) -> Kernel:
    """The stationary kernel that has a given spectral density.

    Its value is ∫ cos(ω·(x − y)) density(ω) dμ(ω), summed over the nodes of the measure μ. By
    Bochner's theorem that is a kernel if the density is nowhere negative; a negative value is an
    error. If `density` is an Equinox module it is learned. The measure is fixed.

    >>> k = jk.from_spectrum(jax.scipy.stats.norm.pdf, jk.measures.lebesgue(-8.0, 8.0, 40))
    >>> round(float(k(0.0, 1.0)), 4)
    0.6065
    """
    k = FromSpectrum(hold_function(density, "density"), fixed(require_positive_measure(measure)))
    k.check_domain(None, "")
    return k


def from_hilbert_space(basis: Callable[[Point], Any], inner: Callable[..., Any]) -> Kernel:
    """The reproducing kernel of the functions that a basis spans, under a given inner product.

    For the basis b, its value is b(x)ᵀG⁻¹b(y), with Gᵢⱼ = inner(bᵢ, bⱼ). `basis(x)` is the vector
    of all the basis functions, and `inner(f, g)` takes two real functions of a point. Both are
    written in JAX, and either may be an Equinox module that is learned.

    >>> inner = lambda f, g: f(0.0) * g(0.0) + f(1.0) * g(1.0)
    >>> k = jk.from_hilbert_space(lambda x: jnp.array([1.0, x]), inner)
    >>> round(float(k(0.5, 0.5)), 4)
    0.5
    """
    k = FromHilbertSpace(hold_function(basis, "basis"), hold_function(inner, "inner"))
    k.check_domain(None, "")
    return k
