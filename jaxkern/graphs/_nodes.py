"""Kernels between the nodes of one graph."""

from typing import Any

import numpy as np
import scipy.sparse
from jaxtyping import Array

from jaxkern._errors import InputError
from jaxkern._kernel.base import Kernel
from jaxkern._parameters.matern_order import stored_order
from jaxkern._parameters.parameter import Parameter, positive_number
from jaxkern._runtime.arithmetic import exp
from jaxkern._spectra.eigenpairs import (
    EigenpairMatern,
    Eigenpairs,
    checked_terms,
    lowest_eigenpairs,
)
from jaxkern.graphs._reading import weight_matrix


class Diffusion(Eigenpairs):
    """The kernel of Kondor and Lafferty (2002)."""

    time: Any
    printed_name = "diffusion"

    def spectral_weights(self, eigenvalues: Array, nodes: int) -> Array:
        return exp(-self.time * eigenvalues) / nodes


class GraphMatern(EigenpairMatern):
    """The kernel of Borovitskiy et al. (2021)."""

    printed_name = "graphs.matern"


def _spectrum(graph: Any, terms: int | None) -> tuple[Parameter, Parameter]:
    weights = weight_matrix(graph, "graph")
    if not weights.shape[0]:
        raise InputError("graph has no nodes, so a kernel between its nodes has no points.")
    laplacian = scipy.sparse.diags_array(weights.sum(axis=1)) - weights
    return lowest_eigenpairs(laplacian, np.ones(weights.shape[0]), terms)


def diffusion(graph: Any, time: Any = 1.0) -> Kernel:
    """The diffusion kernel between the nodes of one undirected graph.

    Its values are the entries of exp(−time L), where L = D − A is the graph's Laplacian. `graph` is
    an adjacency matrix of edge weights, dense or SciPy sparse, or a NetworkX graph. A point is the
    index of a node: its row in the matrix, or its position in `list(graph)`. `time` is learnable. L
    is diagonalised here, once, in O(nodes³) time.

    >>> round(float(jk.graphs.diffusion([[0, 1], [1, 0]])(0, 1)), 4)  # (1 − e⁻²)/2
    0.4323
    """
    time = positive_number(time, "time")
    return Diffusion(*_spectrum(graph, None), time)


def matern(graph: Any, nu: Any, lengthscale: Any = 1.0, *, terms: int | None = None) -> Kernel:
    """The Matérn kernel between the nodes of one undirected graph.

    Its values are the entries of (2ν/lengthscale² + L)^(−ν), scaled to a mean variance of 1.
    `graph`, L and the points are as for `diffusion`, and `nu=inf` gives exp(−lengthscale² L/2).
    `terms` keeps only that many of the lowest eigenpairs, which suits a large sparse graph.

    >>> round(float(jk.graphs.matern([[0, 1], [1, 0]], 1.0)(0, 1)), 4)
    0.3333
    """
    order, scale = stored_order(nu), positive_number(lengthscale, "lengthscale")
    values, vectors = _spectrum(graph, checked_terms(terms))
    return GraphMatern(values, vectors, order, scale, len(values.raw), 0)
