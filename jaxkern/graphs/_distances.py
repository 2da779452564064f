"""Counts of (label, label, distance), made on the host when graphs are encoded."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import dijkstra

from jaxkern._counting.hashing import Key
from jaxkern._points.ragged import Ragged

MOST_WORK = 2e8  # nodes × (nodes + 2 edges) of one graph
MOST_TRIPLES = 2**22  # that are distinct, in one graph
_BITS = 64  # A graph of no more nodes than this is small.
_NODES_PER_BATCH = 4096
_DISTANCES_AT_ONCE = 2**21


def path_counts(
    union: scipy.sparse.csr_array,
    node_counts: np.ndarray,
    edge_counts: np.ndarray,
    kinds: np.ndarray,
    words: np.ndarray,
) -> Ragged:
    """For each graph, rows (high word, low word, count) of its hashed triples, in ascending order.

    A graph that is past the limits gets one row of count 0. `union` holds all the graphs.
    """
    is_too_large = node_counts * (node_counts + edge_counts) > MOST_WORK
    starts = np.concatenate([[0], np.cumsum(node_counts)])
    owners = np.repeat(np.arange(len(node_counts)), node_counts)
    found, sizes = [np.zeros((0, 3), np.uint32)], np.zeros(len(node_counts), int)
    for first, last in _batches(node_counts):
        nodes = slice(starts[first], starts[last])
        if nodes.start == nodes.stop:
            continue
        # A node's class is its graph and its label.
        classes, of_node = np.unique(owners[nodes] * len(words) + kinds[nodes], return_inverse=True)
        graph, kind = np.divmod(classes, len(words))
        triples = None
        if node_counts[first] <= _BITS:
            triples = _small_triples(union[nodes, nodes], of_node, graph)
        elif not is_too_large[first]:
            triples = _triples(union[nodes, nodes], of_node)
        if triples is None:
            found.append(np.zeros((1, 3), np.uint32))
            sizes[first] = 1
            continue
        source, target, distance, count = triples
        key = Key(*words[kind[source]].T).absorb(distance.astype(np.uint32))
        key = key.absorb(*words[kind[target]].T)
        order = np.argsort((graph[source] << 32) | key.high)
        found.append(np.stack([*key, count.astype(np.uint32)], axis=1)[order])
        sizes[first:last] = np.bincount(graph[source] - first, minlength=last - first)
    return Ragged.of(np.concatenate(found), sizes)


def _batches(node_counts: np.ndarray) -> Iterator[tuple[int, int]]:
    """Runs of small graphs. A large graph is in a run of its own."""
    first, filled = 0, 0
    for graph, nodes in enumerate(node_counts.tolist()):
        slots = nodes if nodes <= _BITS else _NODES_PER_BATCH + 1
        if filled + slots > _NODES_PER_BATCH:
            yield first, graph
            first, filled = graph, 0
        filled += slots
    yield first, len(node_counts)


def _small_triples(
    matrix: scipy.sparse.csr_array, classes: np.ndarray, graphs: np.ndarray
) -> tuple[np.ndarray, ...]:
    """`_triples` of many graphs, by a search from all nodes at once. A set of nodes is one word.

    `graphs` has the graph of each class, in ascending order.
    """
    n, by_class = len(classes), np.argsort(classes)
    # The nodes of a graph are consecutive, so no two of them share a bit.
    reached = frontier = np.uint64(1) << (np.arange(n) % _BITS).astype(np.uint64)
    members = np.zeros(len(graphs), np.uint64)
    np.bitwise_or.at(members, classes, reached)
    # Each class as a target, with all the nodes of its graph as sources, class by class.
    lows, highs = (np.searchsorted(graphs[classes], graphs, side) for side in ("left", "right"))
    targets = np.repeat(np.arange(len(graphs)), highs - lows)
    sources = by_class[np.arange(len(targets)) + (highs - np.cumsum(highs - lows))[targets]]
    firsts = np.flatnonzero(np.diff(targets * n + classes[sources], prepend=-1))
    looped, wanted = matrix + scipy.sparse.eye_array(n, format="csr"), members[targets]
    counts = []
    while frontier.any():
        frontier = np.bitwise_or.reduceat(frontier[looped.indices], looped.indptr[:-1]) & ~reached
        reached = reached | frontier
        counts.append(np.add.reduceat(np.bitwise_count(frontier[sources] & wanted), firsts, 0, int))
    steps, pairs = (table := np.array(counts)).nonzero()
    return classes[sources[firsts]][pairs], targets[firsts][pairs], steps + 1, table[steps, pairs]


def _triples(matrix: scipy.sparse.csr_array, classes: np.ndarray) -> tuple[np.ndarray, ...] | None:
    """The distinct (class, class, distance) and their counts; `None` if there are too many."""
    n = len(classes)
    # SciPy 1.14 searches only with 32-bit indices.
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    step, by_class = max(1, _DISTANCES_AT_ONCE // n), np.argsort(classes)
    codes, counts = np.zeros(0, np.int64), np.zeros(0, np.int64)
    for first in range(0, n, step):
        sources = by_class[first : first + step]
        distances = dijkstra(matrix, indices=sources)
        is_path = (distances > 0) & (distances < np.inf)
        pairs = (classes[sources, None] * n + classes[None, :])[is_path]
        new, times = np.unique(pairs * n + distances[is_path].astype(np.int64), return_counts=True)
        if first:
            new, places = np.unique(np.concatenate([codes, new]), return_inverse=True)
            times = np.bincount(places, np.concatenate([counts, times])).astype(np.int64)
        codes, counts = new, times
        if len(codes) > MOST_TRIPLES:
            return None
    return *np.unravel_index(codes, (n, n, n)), counts
