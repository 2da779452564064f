"""Heat and Matérn kernels from the spectrum of a Laplacian: Σ w(μ) ψ(x) ψ(y)."""

import abc
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy.linalg
import scipy.sparse.csgraph
import scipy.sparse.linalg
from jaxtyping import Array, Float

from jaxkern._errors import InputError
from jaxkern._kernel.base import Entries
from jaxkern._kernel.blockwise import Blockwise
from jaxkern._parameters.matern_order import is_heat
from jaxkern._parameters.parameter import Parameter, fixed
from jaxkern._points.conversion import whole_number
from jaxkern._points.coordinates import as_matrix
from jaxkern._points.sets import Points
from jaxkern._runtime.arithmetic import dot, log1p, softmax
from jaxkern._runtime.blocks import map_blocks
from jaxkern._runtime.memory import require_host_memory

_ALWAYS_DENSE = 1500  # nodes
_NUMBERS_PER_BLOCK = 2**22


def checked_terms(terms: Any) -> int | None:
    return None if terms is None else whole_number(terms, "terms", 1)


def log_weights(scaled: Array, nu: Any, dimension: int) -> Array:
    """log w up to a constant, from the eigenvalues times the squared lengthscale."""
    return -scaled / 2 if is_heat(nu) else -(nu + dimension / 2) * log1p(scaled / (2 * nu))


def lowest_eigenpairs(
    laplacian: Any, masses: np.ndarray, terms: int | None
) -> tuple[Parameter, Parameter]:
    """The solutions of L ψ = μ M ψ of least μ, each of mean square 1 under the masses M."""
    n = len(masses)
    terms = n if terms is None else min(terms, n)
    is_dense = n <= _ALWAYS_DENSE or terms > n / 8
    require_host_memory(
        32.0 * n * (n if is_dense else terms),
        f"Finding {terms:,} eigenvectors on {n:,} nodes",
        "Use a kernel with fewer terms.",
    )
    scaling = scipy.sparse.diags_array(masses**-0.5)
    matrix = scaling @ laplacian @ scaling
    largest = matrix.diagonal().max()
    if is_dense:
        values, vectors = scipy.linalg.eigh(matrix.toarray(), driver="evd", overwrite_a=True)
    else:
        values, vectors = _lowest_by_components(matrix.tocsr(), terms)
    lowest = np.argsort(values)[:terms]
    values = np.where(values > 16 * np.finfo(float).eps * largest, values, 0)
    units = np.sqrt(masses.sum() / masses)[:, None]
    return fixed(values[lowest]), fixed(vectors[:, lowest] * units)


def _lowest_by_components(matrix: Any, terms: int) -> tuple[np.ndarray, np.ndarray]:
    """Lanczos iteration would miss some of the many zero eigenvalues of a disconnected graph."""
    number, components = scipy.sparse.csgraph.connected_components(matrix != 0, directed=False)
    found = []
    for nodes in np.split(np.argsort(components), np.cumsum(np.bincount(components))[:-1]):
        part, wanted = matrix[nodes][:, nodes], max(1, terms - number + 1)
        if len(nodes) <= max(4 * wanted, 64):
            values, vectors = scipy.linalg.eigh(part.toarray())
        else:
            start = np.random.default_rng(0).normal(size=len(nodes))
            shift = -1e-6 * np.median(part.diagonal())
            values, vectors = scipy.sparse.linalg.eigsh(part, wanted, sigma=shift, v0=start)
        found += [(value, nodes, vector) for value, vector in zip(values, vectors.T, strict=True)]
    found = sorted(found, key=lambda pair: pair[0])[:terms]
    vectors = np.zeros((matrix.shape[0], terms))
    for column, (_, nodes, vector) in enumerate(found):
        vectors[nodes, column] = vector
    return np.array([pair[0] for pair in found]), vectors


class Eigenpairs(Blockwise):
    """A kernel between the nodes of a graph or a mesh, which are given by index."""

    _eigenvalues: Any
    _eigenvectors: Any

    @abc.abstractmethod
    def spectral_weights(self, eigenvalues: Array, nodes: int) -> Float[Array, " terms"]: ...

    def allows_derivative(self, order: int, by_column: Points | None) -> bool:
        """A `highest_derivative` of 0 would bar derivatives in other columns too."""
        return not order

    def _weights(self) -> Float[Array, " terms"]:
        return self.spectral_weights(self._eigenvalues, len(self._eigenvectors))

    def _indices(self, X: Points) -> tuple[Array, Array]:
        """The node of each point, and a factor that is NaN where there is no such node."""
        given = as_matrix(X, jnp.result_type(float))
        if given.shape[1] != 1:
            raise InputError(
                f"A point of {self.printed_name} is the index of a node, but these have "
                f"{given.shape[1]} columns. Pass indices of shape (n,)."
            )
        given = given[:, 0]
        is_node = (given == jnp.round(given)) & (given >= 0) & (given < len(self._eigenvectors))
        return given.astype(int), jnp.where(is_node, 1, jnp.nan).astype(self._eigenvalues.dtype)

    def _features(self, X: Points) -> Any:
        nodes, admitted = self._indices(X)
        return lambda rows: self._eigenvectors[nodes[rows]] * admitted[rows][:, None]

    def gram_entries(self, X: Points, Z: Points) -> Entries:
        left, right, weights = self._features(X), self._features(Z), self._weights()[None, :]
        return lambda rows, columns: dot(left(rows) * weights, right(columns).T)

    def gram_diagonal(self, X: Points) -> Float[Array, " n"]:
        features, weights = self._features(X), self._weights()
        variances = lambda rows: dot(features(rows) ** 2, weights)
        return map_blocks(variances, len(self._indices(X)[0]), _NUMBERS_PER_BLOCK // len(weights))

    def check_domain(self, X: Points, name: str) -> None:
        if (is_bad := np.isnan(np.asarray(self._indices(X)[1]))).any():
            row = is_bad.argmax()
            raise InputError(
                f"Row {row} of {name} is {as_matrix(X, jnp.result_type(float))[row, 0]:g}, but a "
                f"point of {self.printed_name} is a node index from 0 to "
                f"{len(self._eigenvectors) - 1}."
            )


class EigenpairMatern(Eigenpairs):
    """The Matérn weights on given eigenpairs (Borovitskiy et al., 2020)."""

    nu: Any
    lengthscale: Any
    terms: int = eqx.field(static=True)
    _dimension: int = eqx.field(static=True)

    def spectral_weights(self, eigenvalues: Array, nodes: int) -> Array:
        scaled = self.lengthscale**2 * eigenvalues
        return softmax(log_weights(scaled, self.nu, self._dimension))
