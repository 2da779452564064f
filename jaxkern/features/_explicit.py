"""The explicit features of a kernel, found through its combinators."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxkern._catalogue.dot_product import DotProduct, Geometric, Linear, Polynomial
from jaxkern._catalogue.featured import Featured, Features
from jaxkern._catalogue.radial import Gaussian
from jaxkern._combinators.centering import Centered
from jaxkern._combinators.inputs import Mapped, Tensor
from jaxkern._combinators.normalization import Normalized, _UnitExponential
from jaxkern._combinators.series import Exponential, PowerSeries
from jaxkern._combinators.weighting import Weighted
from jaxkern._errors import InputError
from jaxkern._kernel.algebra import Constant, Power, Product, Scaled, Sum
from jaxkern._kernel.base import Kernel
from jaxkern._measurements.evaluation import measure
from jaxkern._points.coordinates import as_vector
from jaxkern._points.sets import Point, singleton
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.guarded import safe_sqrt
from jaxkern.features._monomials import count_monomials, monomials

_MOST_FEATURES = 2**22
_COMBINATORS = Sum | Product | Scaled | Power | PowerSeries | Mapped | Weighted | Normalized


class TooManyFeatures(InputError):
    """Raised before the features are formed, since there may be astronomically many."""


def without_features(k: Kernel, *, as_series: bool = False) -> Kernel | None:
    """The first part of `k` that has no finite features, or `as_series` no power series either."""
    if isinstance(k, Exponential) or (isinstance(k, Geometric) and k.degree is None):
        if not as_series:
            return k
    elif isinstance(k, Featured | Constant | DotProduct) or (as_series and isinstance(k, Gaussian)):
        return None
    elif not isinstance(k, _COMBINATORS | Centered):
        return k
    found = (without_features(child, as_series=as_series) for child in k._children())
    return next((part for part in found if part is not None), None)


@dataclasses.dataclass(frozen=True)
class Expansion:
    """How to expand kernels for which `without_features` finds nothing."""

    dtype: np.dtype
    degree: int | None = None  # Where each series is cut.
    most: int = _MOST_FEATURES

    def features(self, k: Kernel) -> Features:
        match k:
            case Featured():
                return k._features(self.dtype)
            case Constant():
                return lambda x: jnp.ones(1, self.dtype)
            case Linear():
                return self._vector
            case Polynomial():
                return self._polynomial(k)
            case Geometric():
                degrees = self._up_to(k.degree)
                return lambda x: self._monomials(k._admitted(self._vector(x)), degrees)
            case Gaussian():
                return lambda x: self._gaussian(self._vector(x), k)
            case Normalized():
                return self.features(k._unit())
            case Sum():
                terms = list(map(self.features, k.terms))
                return lambda x: jnp.concatenate([phi(x) for phi in terms])
            case Product():
                return functools.partial(self._product, k, list(map(self.features, k.factors)))
        return self._around(k, self.features(k._children()[0]))

    def _around(self, k: Kernel, phi: Features) -> Features:
        """The features of a combinator of one kernel, whose features are `phi`."""
        match k:
            case Scaled():
                return lambda x: safe_sqrt(k.scale) * phi(x)
            case Power():
                return lambda x: self._monomials(phi(x), range(k.exponent, k.exponent + 1))
            case PowerSeries():
                degrees = self._up_to(len(k.coefficients) - 1)
                roots = [safe_sqrt(k.coefficients[t]) for t in degrees]
                return lambda x: self._monomials(phi(x), degrees, roots)
            case _UnitExponential():
                return lambda x: jnp.exp(-0.5 * k.kernel(x, x)) * self._exponential(phi(x))
            case Exponential():
                return lambda x: self._exponential(phi(x))
            case Mapped():
                return lambda x: phi(k._map_point(x))
            case Weighted():
                return lambda x: k._weight(x).astype(self.dtype) * phi(x)
        assert isinstance(k, Centered)
        shares = k._shares(self.dtype)
        return lambda x: phi(x) - dot(shares, measure(phi, k._nodes(singleton(x)), self.dtype))

    def _vector(self, x: Point) -> Array:
        return as_vector(x).astype(self.dtype)

    def _up_to(self, degree: int | None) -> range:
        return range(min(d for d in (degree, self.degree) if d is not None) + 1)

    def _polynomial(self, k: Polynomial) -> Features:
        def features(x: Point) -> Array:
            v, degrees = self._vector(x), self._up_to(k.degree)
            self._require(count_monomials(len(v), degrees))
            root = safe_sqrt(k.offset)
            roots = [math.sqrt(math.comb(k.degree, t)) * root ** (k.degree - t) for t in degrees]
            return monomials(v, degrees, roots)

        return features

    def _gaussian(self, v: Array, k: Gaussian) -> Array:
        scaled = v * k._settings(len(v))[0]
        return jnp.exp(-0.5 * jnp.sum(scaled**2)) * self._exponential(scaled)

    def _exponential(self, v: Array) -> Array:
        return self._monomials(v, self._up_to(None), is_exponential=True)

    def _monomials(self, v: Array, degrees: range, *roots: Any, **options: Any) -> Array:
        self._require(count_monomials(len(v), degrees))
        return monomials(v, degrees, *roots, **options)

    def _product(self, k: Product, factors: Sequence[Features], x: Point) -> Array:
        if isinstance(k, Tensor):
            k._require_parts(singleton(x))
        values = [phi(x) for phi in factors]
        self._require(math.prod(map(len, values)))
        return functools.reduce(lambda a, b: (a[:, None] * b[None, :]).ravel(), values)

    def _require(self, size: int) -> None:
        if size > self.most:
            raise TooManyFeatures(
                f"The kernel has more than {self.most:,} features on these points, too many to "
                "form. Lower the degree, or approximate it with jk.features.nystrom."
            )
