"""The Weisfeiler-Lehman subtree kernel."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jaxtyping import Array

from jaxkern._counting.counts import FeatureCounting
from jaxkern._counting.hashing import Key
from jaxkern._counting.occurrences import occurrences
from jaxkern._counting.sparse_counts import Tally, count_keys
from jaxkern._kernel.base import Kernel
from jaxkern._parameters.parameter import constrained
from jaxkern._points.conversion import whole_number
from jaxkern.graphs._encoding import Graphs


class WeisfeilerLehman(FeatureCounting):
    """The kernel of Shervashidze et al. (2011)."""

    depth: int = eqx.field(static=True)
    weights: Any
    printed_name = "weisfeiler_lehman"
    set_class = Graphs

    def level_weights(self) -> Array:
        return self.weights

    def sparse_counts(self, X: Graphs) -> Tally:
        # Padding edges start at or past the last real node, so they reach no graph.
        nodes, neighbours = (X.edges.values + X.labels.starts[X.edges.owners()][:, None]).T
        owners = X.labels.owners()

        def refine(labels: Key, _: None) -> tuple[Key, Tally]:
            # A sum of hashes is a hash of the multiset of the neighbours' labels.
            sums = (jnp.zeros_like(w).at[nodes].add(w[neighbours], mode="drop") for w in labels)
            return labels.absorb(1).absorb(*sums), count_keys(labels, owners, X.labels.lists)

        return jax.lax.scan(refine, Key(*X.labels.values.T), length=self.depth + 1)[1]

    def find_occurrences(self, X: Graphs) -> list[scipy.sparse.csr_array]:
        (words, owners), (edges, graphs) = X.labels.unpadded(), X.edges.unpadded()
        ends = tuple((edges + X.labels.starts[graphs][:, None]).T)
        adjacency = scipy.sparse.csr_array(
            (np.ones(len(edges), np.uint32), ends), (len(words),) * 2
        )
        levels = [Key(*words.T)]
        for _ in range(self.depth):
            levels.append(levels[-1].absorb(1).absorb(*(adjacency @ word for word in levels[-1])))
        return [occurrences(labels, owners, X.labels.lists) for labels in levels]


def weisfeiler_lehman(depth: int) -> Kernel:
    """A kernel between graphs that counts the labelled neighbourhoods that they share.

    It is Σ_{i ≤ depth} wᵢ × the inner product of the counts of node labels after i refinements. A
    refinement replaces each label by that label together with those of its neighbours. The
    `weights` w, of shape `(depth + 1,)`, start at 1 and are learnable.

    >>> bond = [[0, 1], [1, 0]]
    >>> X = jk.graphs.encode([(bond, ["C", "O"]), (bond, ["C", "C"])])
    >>> jk.gram(jk.graphs.weisfeiler_lehman(1), X).tolist()
    [[4.0, 2.0], [2.0, 8.0]]
    """
    depth = whole_number(depth, "depth")
    return WeisfeilerLehman(depth, constrained(np.ones(depth + 1), "weights", 0.0))
