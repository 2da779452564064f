"""Features for any kernel, from its values at finitely many points."""

import abc
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._catalogue.featured import FeatureMap, Features
from jaxkern._errors import InputError
from jaxkern._kernel.base import Kernel, require_scalar_kernel
from jaxkern._linalg.eigenpairs import inverse_root, leading_pairs
from jaxkern._measurements.evaluation import cancelled, entries, gram_matrix
from jaxkern._measurements.gram import check_domain, checked_sets
from jaxkern._parameters.parameter import fixed
from jaxkern._parameters.printing import call
from jaxkern._points.conversion import as_row, whole_number
from jaxkern._points.precision import cast, working_dtype
from jaxkern._points.sets import Point, conform, singleton, take
from jaxkern._points.sets import count as count_of
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.guarded import reciprocal, safe_sqrt
from jaxkern._runtime.memory import require_memory
from jaxkern._runtime.tracing import is_concrete
from jaxkern.measures._measure import Measure, empirical, require_positive_measure

_MATRICES = 7  # How many m × m arrays an eigendecomposition and its gradient hold at once.


class Projection(FeatureMap):
    """Linear combinations of the values of the kernel at the nodes of a measure."""

    _measure: Measure
    expansion_nodes = property(lambda self: self._measure.nodes)
    has_nodes = True  # They are points, so `match_nodes` matches their columns by name.

    def __call__(self, x: Point) -> Float[Array, " p"]:
        """The features of one point. Use `jax.vmap` for many."""
        return super().__call__(take(as_row(x, self._measure.columns), 0))

    @abc.abstractmethod
    def combinations(self, dtype: np.dtype) -> Float[Array, "m p"]: ...

    def feature_function(self, dtype: np.dtype) -> Features:
        matrix = self.combinations(dtype)

        def features(x: Point) -> Array:
            nodes = self._measure.nodes
            X = conform(singleton(x), nodes, "x", "the feature map's own set")
            block = entries(self.kernel, X, nodes, matrix.dtype)
            return dot(block(jnp.arange(1), jnp.arange(len(matrix)))[0], matrix)

        return features

    def finite_features(self, values: Array, x: Point = None) -> Array:
        if is_concrete(values) and not np.isfinite(np.asarray(values)).all():
            check_domain(self.kernel, **{"the centres or nodes": self._measure.nodes})
        return super().finite_features(values, x)


class NystromFeatures(Projection):
    """K^(−1/2) k(centres, x), the features of Williams and Seeger (2001)."""

    def combinations(self, dtype: np.dtype) -> Float[Array, "m m"]:
        k, nodes = self.kernel, self._measure.nodes
        return inverse_root(gram_matrix(k, nodes, None, dtype), cancelled(k, nodes, dtype).sum())

    def __repr__(self) -> str:
        return call("nystrom", self.kernel, count=len(self._measure.weights))


class Mercer(Projection):
    """The leading eigenfunctions under a measure, extended from its nodes by Nyström's method.

    See Rasmussen and Williams (2006), section 4.3.
    """

    count: int = eqx.field(static=True)

    @property
    def eigenvalues(self) -> Float[Array, " count"]:
        """The largest eigenvalues λⱼ, falling. Those that rounding hides are 0."""
        return self.finite_features(_eigenvalues(self, working_dtype(self._measure)))

    def eigenfunctions(self, x: Point) -> Float[Array, " count"]:
        """The values ψⱼ(x) at one point; 0 where the eigenvalue is."""
        features = self(x)
        return features * reciprocal(safe_sqrt(_eigenvalues(self, features.dtype)))

    def _pairs(self, dtype: np.dtype) -> tuple[Float[Array, " count"], Float[Array, "m count"]]:
        roots = safe_sqrt(self._measure.weights).astype(dtype)[:, None]
        k, nodes = self.kernel, self._measure.nodes
        matrix = gram_matrix(k, nodes, None, dtype) * (roots * roots.T)
        lost = jnp.sum(roots[:, 0] ** 2 * cancelled(k, nodes, dtype))
        values, vectors = leading_pairs(matrix, lost, self.count)
        return values, roots * vectors

    def combinations(self, dtype: np.dtype) -> Float[Array, "m count"]:
        return self._pairs(dtype)[1]

    def __repr__(self) -> str:
        return call("mercer", self.kernel, count=self.count)


@compiled
def _eigenvalues(phi: Mercer, dtype: np.dtype) -> Array:
    return cast(phi, dtype)._pairs(dtype)[0]


def nystrom(k: Kernel, centers: Any) -> FeatureMap:
    """The m features K^(−1/2) k(centers, x), for any kernel on any kind of point.

    They give `k` projected on the span of its sections at the m centres, so they are exact there.
    K may be singular. The centres are fixed, and the kernel's parameters can still be learned, so
    each call decomposes K: use `jax.vmap` for many points.

    >>> phi = jk.features.nystrom(jk.gaussian(), [0.0, 1.0, 2.0])
    >>> round(float(phi(0.0) @ phi(1.0)), 4)
    0.6065
    """
    require_scalar_kernel(k, "features.nystrom")
    return NystromFeatures(checked_sets(k, centers, None)[0], _held(empirical(centers)))


def mercer(k: Kernel, measure: Measure, count: int) -> Mercer:
    """The `count` leading features √λⱼ ψⱼ(x), where ∫ k(x, y) ψⱼ(y) dμ(y) = λⱼ ψⱼ(x).

    The ψⱼ are orthonormal under the measure. No other `count` features come closer to `k` in its
    mean square. The map also has `.eigenvalues` and `.eigenfunctions(x)`. The measure is fixed,
    and the eigenpairs follow the kernel's parameters: use `jax.vmap` for many points.

    >>> brownian = jk.kernel(jnp.minimum)
    >>> phi = jk.features.mercer(brownian, jk.measures.lebesgue(0.0, 1.0, 100), 3)
    >>> round(float(phi.eigenvalues[0]) * np.pi**2, 2)
    4.0
    """
    count, nodes = whole_number(count, "count", 1), len(require_positive_measure(measure).weights)
    if count > nodes:
        raise InputError(
            f"A measure with {nodes} nodes has at most {nodes} eigenfunctions, but count is "
            f"{count}. Give it more nodes."
        )
    return Mercer(require_scalar_kernel(k, "mercer"), _held(measure), count)


def _held(measure: Measure) -> Any:
    nodes = count_of(measure.nodes)
    require_memory(
        _MATRICES * nodes**2 * measure.weights.dtype.itemsize,
        f"The eigendecomposition on {nodes:,} points",
        "Use fewer centres or nodes.",
    )
    return fixed(measure)
