"""The explicit features of a kernel, found through its combinators."""

import dataclasses
import functools
import math
from itertools import combinations
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._catalogue.dot_product import Geometric, Linear, Polynomial
from jaxkern._catalogue.featured import Featured, Features
from jaxkern._catalogue.radial import Gaussian
from jaxkern._combinators.centering import Centered
from jaxkern._combinators.inputs import Tensor
from jaxkern._combinators.invariance import Invariant
from jaxkern._combinators.normalization import Normalized, UnitExponential
from jaxkern._combinators.series import Exponential, PowerSeries
from jaxkern._errors import InputError
from jaxkern._kernel.algebra import Constant, Power, Product, Scaled, Sum
from jaxkern._kernel.base import Kernel
from jaxkern._kernel.fold import Reading
from jaxkern._kernel.transforms import Mapped, Weighted
from jaxkern._measurements.evaluation import measure
from jaxkern._measurements.sets import Measurements
from jaxkern._points.coordinates import as_vector
from jaxkern._points.sets import Point, Points, singleton
from jaxkern._runtime.arithmetic import dot, exp
from jaxkern._runtime.guarded import safe_sqrt
from jaxkern.features._monomials import count_monomials, monomials
from jaxkern.outputs._coregional import Coregional
from jaxkern.outputs._independent import Independent
from jaxkern.outputs._transform import DivergenceFree, Operated

_MOST_FEATURES = 2**22  # The table of monomials is built in Python, and this many take seconds.


class TooManyFeatures(InputError):
    """Raised before the features are formed, since there may be astronomically many."""


class _NoFeatures(InputError):
    """Its argument is the part of a kernel that cannot be expanded."""


def without_features(k: Kernel, *, as_series: bool = False) -> Kernel | None:
    """The first part of `k` that has no finite features, or `as_series` no power series either."""
    try:
        _DryRun(np.dtype(float), 0 if as_series else None)(k)
    except _NoFeatures as error:
        return error.args[0]
    return None


@dataclasses.dataclass(frozen=True)
class Expansion(Reading[Features]):
    """A φ with k(x, y) = φ(x)·φ(y), for kernels in which `without_features` finds nothing.

    That of a matrix kernel has a row of features for each output.
    """

    dtype: np.dtype
    degree: int | None = None  # Where each series is cut.
    most: int = _MOST_FEATURES

    features = Reading.__call__

    def sum(self, k: Sum, terms: list[Features]) -> Features:
        return lambda x: jnp.concatenate([phi(x) for phi in terms], axis=-1)

    def product(self, k: Product, factors: list[Features]) -> Features:
        def features(x: Point) -> Array:
            if isinstance(k, Tensor):
                k.require_parts(singleton(x))
            values = [phi(x) for phi in factors]
            self._require(math.prod(value.shape[-1] for value in values))
            return functools.reduce(_all_products, values)

        return features

    def scaled(self, k: Scaled, inner: Features) -> Features:
        return lambda x: safe_sqrt(k.scale) * inner(x)

    def power(self, k: Power, inner: Features) -> Features:
        return lambda x: self._monomials(inner(x), range(k.exponent, k.exponent + 1))

    def mapped(self, k: Mapped, inner: Features) -> Features:
        return lambda x: inner(k.map_point(x))

    def weighted(self, k: Weighted, inner: Features) -> Features:
        return lambda x: k.point_weight(x).astype(self.dtype) * inner(x)

    @functools.singledispatchmethod
    def leaf(self, k: Kernel) -> Features:
        raise _NoFeatures(k)

    @leaf.register
    def _featured(self, k: Featured) -> Features:
        return k.feature_function(self.dtype)

    @leaf.register
    def _constant(self, k: Constant) -> Features:
        return lambda x: jnp.ones(1, self.dtype)

    @leaf.register
    def _linear(self, k: Linear) -> Features:
        return self._vector

    @leaf.register
    def _polynomial(self, k: Polynomial) -> Features:
        def features(x: Point) -> Array:
            v, degrees = self._vector(x), self._degrees(k, k.degree)
            self._require(count_monomials(len(v), degrees))
            root = safe_sqrt(k.offset)
            roots = [math.sqrt(math.comb(k.degree, t)) * root ** (k.degree - t) for t in degrees]
            return monomials(v, degrees, roots)

        return features

    @leaf.register
    def _geometric(self, k: Geometric) -> Features:
        degrees = self._degrees(k, k.degree)
        return lambda x: self._monomials(k.admitted(self._vector(x)), degrees)

    @leaf.register
    def _gaussian(self, k: Gaussian) -> Features:
        degrees = self._degrees(k, None)

        def features(x: Point) -> Array:
            v = self._vector(x)
            v = v * k.column_settings(len(v))[0]
            return exp(-0.5 * jnp.sum(v**2)) * self._monomials(v, degrees, is_exponential=True)

        return features

    @leaf.register
    def _exponential(self, k: Exponential) -> Features:
        degrees, phi = self._degrees(k, None), self(k.kernel)
        return lambda x: self._monomials(phi(x), degrees, is_exponential=True)

    @leaf.register
    def _unit_exponential(self, k: UnitExponential) -> Features:
        phi = self._exponential(k)
        return lambda x: exp(-0.5 * k.kernel(x, x)) * phi(x)

    @leaf.register
    def _power_series(self, k: PowerSeries) -> Features:
        degrees, phi = self._degrees(k, len(k.coefficients) - 1), self(k.kernel)
        roots = lambda: [safe_sqrt(c) for c in k.coefficients[: len(degrees)]]
        return lambda x: self._monomials(phi(x), degrees, roots())

    @leaf.register
    def _normalized(self, k: Normalized) -> Features:
        return self(k.unit_kernel())

    @leaf.register
    def _centered(self, k: Centered) -> Features:
        phi = self(k.kernel)
        at_nodes = lambda x: measure(phi, k.nodes_like(singleton(x)), self.dtype)
        return lambda x: phi(x) - dot(k.node_probabilities(self.dtype), at_nodes(x))

    @leaf.register
    def _invariant(self, k: Invariant) -> Features:
        phi = self(k.kernel)
        return lambda x: jnp.mean(jax.vmap(phi)(k.orbit(x)), axis=0)

    @leaf.register
    def _coregional(self, k: Coregional) -> Features:
        phi = self(k.kernel)
        root = lambda: jnp.hstack([k.factor, jnp.diag(safe_sqrt(k.diagonal))]).astype(self.dtype)
        return lambda x: _all_products(root(), phi(x))

    @leaf.register
    def _independent(self, k: Independent) -> Features:
        parts = list(map(self, k.kernels))
        return lambda x: jax.scipy.linalg.block_diag(*(phi(x) for phi in parts))

    @leaf.register
    def _operated(self, k: Operated) -> Features:
        phi = self(k.kernel)
        return lambda x: measure(phi, Measurements((k.functionals_at(singleton(x)),)), self.dtype)

    @leaf.register
    def _divergence_free(self, k: DivergenceFree) -> Features:
        """In each plane of two axes, the gradient of each feature turned by a right angle."""
        gradient = self._operated(k)

        def features(x: Point) -> Array:
            slopes = gradient(x)
            turned = lambda a, b: jnp.zeros_like(slopes).at[a].set(slopes[b]).at[b].set(-slopes[a])
            return jnp.hstack([turned(*plane) for plane in combinations(range(len(slopes)), 2)])

        return features

    def _vector(self, x: Point) -> Array:
        return as_vector(x).astype(self.dtype)

    def _degrees(self, k: Kernel, degree: int | None) -> range:
        """The powers kept of the series of `k`, which ends at `degree`, or if `None` never."""
        if degree is None and self.degree is None:
            raise _NoFeatures(k)
        return range(min(d for d in (degree, self.degree) if d is not None) + 1)

    def _monomials(self, v: Array, degrees: range, *roots: Any, **options: Any) -> Array:
        self._require(count_monomials(v.shape[-1], degrees))
        of_vector = lambda v: monomials(v, degrees, *roots, **options)
        return (jax.vmap(of_vector) if v.ndim > 1 else of_vector)(v)

    def _require(self, size: int) -> None:
        if size > self.most:
            raise TooManyFeatures(
                f"The kernel has more than {self.most:,} features on these points, too many to "
                "form. Lower the degree, or approximate it with jk.features.nystrom."
            )


def _all_products(a: Array, b: Array) -> Array:
    """Each feature of one times each of the other, output by output."""
    rank = max(a.ndim, b.ndim)
    a, b = (jnp.expand_dims(part, range(rank - part.ndim)) for part in (a, b))
    products = a[..., :, None] * b[..., None, :]
    return products.reshape(*products.shape[:-2], -1)


class _DryRun(Expansion):
    """It reads structure only, and skips the work that a feature map does once for all points."""

    def leaf(self, k: Kernel) -> Features:  # type: ignore[override]
        return self._vector if isinstance(k, Featured) else super().leaf(k)


def feature_matrix(k: Kernel, X: Points, dtype: np.dtype) -> Float[Array, "n p"]:
    return measure(Expansion(dtype).features(k), X, dtype)
