"""`center`: a kernel whose functions have mean 0 under a measure."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._kernel.base import Entries, Kernel, Scalar, require_kernel
from jaxkern._measurements.evaluation import entries, gram_diagonal, gram_product
from jaxkern._parameters.parameter import fixed
from jaxkern._points.precision import working_dtype
from jaxkern._points.sets import Point, Points, conform, singleton
from jaxkern.measures._measure import Measure, require_positive_measure


class Centered(Kernel):
    kernel: Kernel
    _measure: Measure
    _name = "center"
    _has_nodes = True  # They are points, so `match_nodes` matches their columns by name.

    def __call__(self, x: Point, y: Point) -> Scalar:
        dtype = working_dtype((x, y), self)
        left, right = (self._offsets(singleton(point), dtype)[0] for point in (x, y))
        return self.kernel(x, y).astype(dtype) - (left + right)

    def _entries(self, X: Points, Z: Points) -> Entries:
        dtype = working_dtype((X, Z), self)
        block, left = entries(self.kernel, X, Z, dtype), self._offsets(X, dtype)
        right = left if Z is X else self._offsets(Z, dtype)
        return lambda rows, columns: (
            block(rows, columns) - (left[rows][:, None] + right[columns][None, :])
        )

    def _diagonal(self, X: Points) -> Float[Array, " n"]:
        dtype = working_dtype(X, self)
        return gram_diagonal(self.kernel, X, dtype) - 2 * self._offsets(X, dtype)

    def _probabilities(self, dtype: np.dtype) -> Float[Array, " m"]:
        return (self._measure.weights / jnp.sum(self._measure.weights)).astype(dtype)

    def _nodes(self, like: Points) -> Points:
        return conform(self._measure.nodes, like, "the measure", "the points")

    def _offsets(self, X: Points, dtype: np.dtype) -> Float[Array, " n"]:
        """The mean of k(x, ·), less half the mean of k."""
        nodes, weights = self._nodes(X), self._probabilities(dtype)[:, None]
        overall = jnp.sum(weights * gram_product(self.kernel, nodes, nodes, weights))
        return gram_product(self.kernel, X, nodes, weights)[:, 0] - overall / 2

    def _check_domain(self, X: Points, name: str) -> None:
        self.kernel._check_domain(X, name)
        self.kernel._check_domain(self._nodes(X), "the measure")

    def _prepare(self, X: Points, is_reused: bool = True) -> Points:
        return X


def center(k: Kernel, measure: Measure) -> Kernel:
    """k(x, y) − E k(x, ·) − E k(·, y) + E k, with means under `measure` scaled to total 1.

    Its features are those of `k` less their mean, so all its functions have mean 0.

    >>> float(jk.center(jk.linear(), jk.measures.empirical([1.0, 3.0]))(5.0, 4.0))
    6.0
    """
    return Centered(require_kernel(k), fixed(require_positive_measure(measure)))
