"""The shortest path kernel."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Array

from jaxkern._counting.counts import FeatureCounting
from jaxkern._counting.hashing import Key
from jaxkern._counting.occurrences import occurrences
from jaxkern._counting.sparse_counts import Tally
from jaxkern._errors import InputError
from jaxkern._kernel.base import Kernel
from jaxkern._points.sets import Points
from jaxkern.graphs._distances import MOST_TRIPLES, MOST_WORK
from jaxkern.graphs._encoding import Graphs


class ShortestPath(FeatureCounting):
    """The kernel of Borgwardt and Kriegel (2005)."""

    printed_name = "shortest_path"
    set_class = Graphs

    def sparse_counts(self, X: Graphs) -> Tally:
        (high, low, counts), starts = X.paths.values.T, X.paths.starts
        counted = Tally(Key(high, low), counts.astype(jnp.int32), starts[:-1], starts[1:])
        return jax.tree.map(lambda array: array[None], counted)

    def find_occurrences(self, X: Graphs) -> list[scipy.sparse.csr_array]:
        triples, owners = X.paths.unpadded()
        high, low, counts = triples.T
        return [occurrences(Key(high, low), owners, X.paths.lists, counts)]

    def item_sizes(self, X: Graphs) -> tuple[float, int]:
        return X.paths.mean_size, X.labels.longest**2

    def admitted(self, X: Graphs, dtype: np.dtype) -> Array:
        first_counts = X.paths.values[X.paths.starts[X.rows], 2]
        is_skipped = (X.paths.sizes(X.rows) > 0) & (first_counts == 0)
        return jnp.where(is_skipped, jnp.nan, 1).astype(dtype)

    def check_domain(self, X: Points, name: str) -> None:
        X = self.checked_set(X)
        if (is_bad := np.isnan(np.asarray(self.admitted(X, np.dtype("float32"))))).any():
            row = is_bad.argmax()
            raise InputError(
                f"Row {row} of {name}, a graph of {int(X.labels.sizes(X.rows[row])):,} nodes, is "
                f"too large for shortest_path: nodes × (nodes + 2 edges) may be {MOST_WORK:.0e}, "
                f"with {MOST_TRIPLES:,} distinct (label, label, distance). Use weisfeiler_lehman."
            )


def shortest_path() -> Kernel:
    """A kernel between graphs that compares the distances between their labelled nodes.

    It is the inner product of the counts of (label, label, distance) over ordered pairs of nodes.
    The two nodes are distinct and connected, and a distance is a number of edges. A graph may have
    nodes × (nodes + 2 edges) up to 2e8, which is about 8,000 nodes if it is sparse.

    >>> X = jk.graphs.encode([[[0, 1], [1, 0]], 1 - np.eye(3)])  # an edge and a triangle
    >>> jk.gram(jk.graphs.shortest_path(), X).tolist()
    [[4.0, 12.0], [12.0, 36.0]]
    """
    return ShortestPath()
