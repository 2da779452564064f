"""One graph, from NetworkX or a matrix, as edges and node labels."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse

from jaxkern._errors import InputError
from jaxkern._points.conversion import as_numbers

_UNDIRECTED = "These kernels need undirected graphs: use graph.to_undirected(), or A + A.T."
_ASYMMETRY_OF_ROUNDING = 1e-6


def is_networkx(graph: Any) -> bool:
    return hasattr(graph, "is_directed") and hasattr(graph, "adjacency")


def is_labelled_pair(item: Any) -> bool:
    """A pair (graph, labels), as against the two rows of a 2 × 2 matrix."""
    if not isinstance(item, tuple | list) or len(item) != 2:
        return False
    first = item[0]
    if isinstance(first, tuple | list):
        return not first or np.iterable(first[0])
    return is_networkx(first) or getattr(first, "ndim", 0) == 2


def edge_list(graph: Any, name: str) -> tuple[int, np.ndarray]:
    """The number of nodes, and each edge in both directions as a row (node, neighbour)."""
    if not is_networkx(graph):
        matrix = _matrix(graph, name)
        return matrix.shape[0], np.stack(matrix.nonzero(), axis=1)
    index = _node_index(graph, name)
    ends = [
        end
        for node, neighbours in graph.adjacency()
        for other in neighbours
        for end in (index[node], index[other])
    ]
    return len(index), np.array(ends, np.int32).reshape(-1, 2)


def weight_matrix(graph: Any, name: str) -> scipy.sparse.csr_array:
    """The adjacency matrix. NetworkX edges weigh their attribute "weight", or else 1."""
    if is_networkx(graph):
        index = _node_index(graph, name)
        edges = [(index[u], index[v], w) for u, v, w in graph.edges(data="weight", default=1)]
        rows, columns, weights = as_numbers(edges, f"The edge list of {name}").reshape(-1, 3).T
        ends = np.asarray(rows, int), np.asarray(columns, int)
        half = scipy.sparse.csr_array((weights, ends), (len(index),) * 2, float)
        graph = half + half.T
    matrix = scipy.sparse.csr_array(_matrix(graph, name), dtype=float)
    return (matrix + matrix.T) / 2


def _node_index(graph: Any, name: str) -> dict[Any, int]:
    if graph.is_directed():
        raise InputError(f"{name} is directed. {_UNDIRECTED}")
    return {node: position for position, node in enumerate(graph)}


def _matrix(graph: Any, name: str) -> Any:
    if scipy.sparse.issparse(graph):
        matrix = scipy.sparse.csr_array(graph, dtype=float, copy=True)
        matrix.sum_duplicates()
        values = as_numbers(matrix.data, f"The list of weights of {name}")
    else:
        values = matrix = np.asarray(as_numbers(graph, name), float)
        matrix = matrix.reshape(0, 0) if matrix.shape == (0,) else matrix
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(
            f"{name} must be a NetworkX graph or a square adjacency matrix, but has shape "
            f"{matrix.shape}."
        )
    if values.size and values.min() < 0:
        raise InputError(f"{name} has a negative edge weight. Pass adjacencies, not a Laplacian.")
    excess = abs(matrix - matrix.T) - _ASYMMETRY_OF_ROUNDING * matrix
    if values.size and excess.max() > 0:
        raise InputError(f"{name} is not symmetric, so it is a directed graph. {_UNDIRECTED}")
    return matrix


def node_labels(graph: Any, nodes: int, given: Any, attribute: Any, name: str) -> list[Any]:
    """The labels `given` beside a graph, or else its own; `None` for each if it has neither."""
    if isinstance(given, Mapping):
        labels = [given.get(node) for node in (graph if is_networkx(graph) else range(nodes))]
    elif given is not None:
        labels = list(given) if np.iterable(given) else [given]
    elif is_networkx(graph) and attribute is not None:
        labels = [data.get(attribute) for _, data in graph.nodes(data=True)]
    else:
        return [None] * nodes
    if len(labels) != nodes:
        raise InputError(f"{name} has {nodes} nodes, but {len(labels)} labels. Give one for each.")
    missing = sum(label is None for label in labels)
    if missing and (missing < nodes or given is not None or attribute != "label"):
        source = "label" if given is not None else f"attribute {attribute!r}"
        raise InputError(
            f"{missing} of the {nodes} nodes of {name} have no {source}. Label every node, or "
            "pass label=None to ignore the attribute."
        )
    return labels


def label_words(label: Any) -> np.ndarray:
    """A 64-bit hash that is the same in every process, and for equal numbers of any type."""
    text = _canonical(label).encode("utf-8", "surrogatepass")
    return np.frombuffer(hashlib.blake2b(text, digest_size=8).digest(), "<u4")


def _canonical(label: Any) -> str:
    label = label.item() if getattr(label, "ndim", None) == 0 else label
    if isinstance(label, tuple):
        return repr(tuple(map(_canonical, label)))
    if isinstance(label, str):
        return "text " + label
    if label is None:
        return "absent"
    if isinstance(label, int | float) and abs(label) < np.inf:
        return f"number {int(label) if label == int(label) else float(label)}"
    raise InputError(f"A node label must be a string or a finite number, but one is {label!r}.")
