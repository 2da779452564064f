"""`center`: a kernel whose functions have mean 0 under a measure."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._kernel.base import Entries, Kernel, Scalar, require_scalar_kernel
from jaxkern._measurements.evaluation import cancelled, entries, gram_diagonal, gram_product
from jaxkern._parameters.parameter import fixed
from jaxkern._points.precision import working_dtype
from jaxkern._points.sets import Point, Points, conform, singleton
from jaxkern.measures._measure import Measure, require_positive_measure


class Centered(Kernel):
    """The kernel of the features of `kernel` less their mean, as in kernel PCA."""

    kernel: Kernel
    _measure: Measure
    printed_name = "center"
    has_nodes = True  # They are points, so `match_nodes` matches their columns by name.

    def __call__(self, x: Point, y: Point) -> Scalar:
        dtype = working_dtype((x, y), self)
        left, right = (self._offsets(singleton(point), dtype)[0] for point in (x, y))
        return self.kernel(x, y).astype(dtype) - (left + right)

    def gram_entries(self, X: Points, Z: Points) -> Entries:
        dtype = working_dtype((X, Z), self)
        return centred_entries(
            self.kernel, X, Z, self.nodes_like(X), self.node_probabilities(dtype)
        )

    def gram_diagonal(self, X: Points) -> Float[Array, " n"]:
        dtype = working_dtype(X, self)
        return gram_diagonal(self.kernel, X, dtype) - 2 * self._offsets(X, dtype)

    def node_probabilities(self, dtype: np.dtype) -> Float[Array, " m"]:
        return (self._measure.weights / jnp.sum(self._measure.weights)).astype(dtype)

    def nodes_like(self, like: Points) -> Points:
        return conform(self._measure.nodes, like, "the measure", "the points")

    def _offsets(self, X: Points, dtype: np.dtype) -> Float[Array, " n"]:
        return _offsets(self.kernel, X, self.nodes_like(X), self.node_probabilities(dtype))

    def cancelled_size(self, X: Points) -> Float[Array, " n"]:
        dtype = working_dtype(X, self)
        return 2 * jnp.abs(self._offsets(X, dtype)) + cancelled(self.kernel, X, dtype)

    def check_domain(self, X: Points, name: str) -> None:
        self.kernel.check_domain(X, name)
        self.kernel.check_domain(self.nodes_like(X), "the measure")

    def prepare_points(self, X: Points, is_reused: bool = True) -> Points:
        return X


def centred_entries(k: Kernel, X: Points, Z: Points, nodes: Points, weights: Array) -> Entries:
    """The entries of `k`, centred under the probabilities `weights` at `nodes`."""
    block, left = entries(k, X, Z, weights.dtype), _offsets(k, X, nodes, weights)
    right = left if Z is X else _offsets(k, Z, nodes, weights)
    return lambda rows, columns: block(rows, columns) - (left[rows, None] + right[None, columns])


def _offsets(k: Kernel, X: Points, nodes: Points, weights: Array) -> Float[Array, " n"]:
    """The mean of k(x, ·), less half the mean of k."""
    means = lambda X: gram_product(k, X, nodes, weights[:, None])[:, 0]
    at_nodes = means(nodes)
    return (at_nodes if X is nodes else means(X)) - jnp.sum(weights * at_nodes) / 2


def center(k: Kernel, measure: Measure) -> Kernel:
    """The kernel `k`, with its functions shifted to have a mean of 0 under `measure`.

    Its value is k(x, y) − E k(x, ·) − E k(·, y) + E k. For those means, the measure is scaled to a
    total of 1.

    Its features are those of `k` less their mean.

    >>> float(jk.center(jk.linear(), jk.measures.empirical([1.0, 3.0]))(5.0, 4.0))
    6.0
    """
    return Centered(require_scalar_kernel(k, "center"), fixed(require_positive_measure(measure)))
