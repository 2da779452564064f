"""From graphs to a set of points."""

from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np
import scipy.sparse

from jaxkern._errors import InputError
from jaxkern._points.ragged import Ragged, RaggedSet
from jaxkern.graphs._distances import path_counts
from jaxkern.graphs._reading import (
    edge_list,
    is_labelled_pair,
    is_networkx,
    label_words,
    node_labels,
)


class Graphs(RaggedSet):
    """A set of labelled graphs, with their nodes and edges end to end."""

    labels: Ragged  # The two words of each node's hashed label.
    edges: Ragged  # (node, neighbour), numbered within the graph, in both directions.
    paths: Ragged  # See `path_counts`.

    @property
    def store(self) -> Ragged:
        return self.labels


def encode(graphs: Iterable[Any], *, label: Any = "label") -> Graphs:
    """Turn undirected graphs of any sizes into a set of points, once, outside `jit`.

    Each is a NetworkX graph, an adjacency matrix (dense or SciPy sparse), or a pair of one and its
    node labels. A NetworkX graph has its labels in the node attribute `label`. Labels are numbers
    or strings, and the nodes of a graph without any all count as alike. Edge weights play no part.

    There is no vocabulary, so sets encoded apart compare correctly. The set has `len` and takes
    row indices.

    >>> bond = [[0, 1], [1, 0]]
    >>> jk.graphs.encode([(bond, ["C", "O"]), bond, np.zeros((3, 3))])
    Graphs(3 rows)
    """
    if isinstance(graphs, Graphs):
        return graphs
    is_one = is_networkx(graphs) or (getattr(graphs, "ndim", 0) == 2 and _is_square(graphs))
    if is_one or isinstance(graphs, str | Mapping | Set) or not np.iterable(graphs):
        raise InputError(
            f"encode takes a sequence of graphs, not one {type(graphs).__name__}. Pass [graph]."
        )
    labels, edges, sizes = [], [np.zeros((0, 2), np.int32)], []
    for row, item in enumerate(graphs):
        graph, given = item if is_labelled_pair(item) else (item, None)
        nodes, ends = edge_list(graph, f"Graph {row}")
        labels += node_labels(graph, nodes, given, label, f"graph {row}")
        edges.append(ends)
        sizes.append((nodes, len(ends)))
    node_counts, edge_counts = np.array(sizes, int).reshape(-1, 2).T
    ends = np.concatenate(edges, dtype=np.int32)
    kinds, words = _hashed(labels)

    shifted = ends + np.repeat(np.cumsum(node_counts) - node_counts, edge_counts)[:, None]
    union = scipy.sparse.csr_array((np.ones(len(ends)), tuple(shifted.T)), (len(labels),) * 2)
    return Graphs(
        np.arange(len(sizes), dtype=np.int32),
        {},
        Ragged.of(words[kinds], node_counts),
        Ragged.of(ends, edge_counts),
        path_counts(union, node_counts, edge_counts, kinds, words),
    )


def _is_square(array: Any) -> bool:
    return array.shape[0] == array.shape[1] and getattr(array, "dtype", None) != np.dtype(object)


def _hashed(labels: list[Any]) -> tuple[np.ndarray, np.ndarray]:
    """The number of each label among the distinct ones, and the hashes of those."""
    distinct: dict[Any, int] = {}
    try:
        kinds = [distinct.setdefault(label, len(distinct)) for label in labels]
    except TypeError:  # Such as the elements of a JAX array, which have no hash of their own.
        words = np.array([label_words(label) for label in labels])
        words, inverse = np.unique(words, axis=0, return_inverse=True)
        return inverse.ravel(), words
    words = np.array(list(map(label_words, distinct)), np.uint32)
    return np.array(kinds, int), words.reshape(-1, 2)
