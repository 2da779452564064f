"""Kernels that are the inner product of a finite feature map."""

import abc
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._errors import InputError
from jaxkern._kernel.base import Entries, Kernel, Scalar
from jaxkern._measurements.evaluation import measure
from jaxkern._measurements.gram import check_domain
from jaxkern._parameters.printing import call
from jaxkern._parameters.stored import Natural
from jaxkern._parameters.user_functions import call_on_points, hold_function
from jaxkern._points.conversion import as_point
from jaxkern._points.precision import cast, working_dtype
from jaxkern._points.sets import Point, Points, count, singleton, take
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.blocks import map_blocks
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.device import device_in_use
from jaxkern._runtime.tracing import is_concrete

Features: TypeAlias = Callable[[Point], Float[Array, " p"]]

_MOST_NUMBERS_KEPT = 2**24  # Past this, features are computed again for each tile.
_BLOCKS_IN_BUDGET = 8  # Two blocks of features are alive, with their parts and their gradients.


class FeatureMap(Natural):
    """A built-in map from a point to a vector, which follows the parameters of its kernel."""

    kernel: Kernel

    @abc.abstractmethod
    def feature_function(self, dtype: np.dtype) -> Features:
        """Do once the work that all points share, and return the map."""

    def __call__(self, x: Point) -> Float[Array, " p"]:
        """The features of one point. Use `jax.vmap` for many."""
        x = as_point(x, "x")
        return self.finite_features(_features_at(self, x), x)

    def finite_features(self, values: Array, x: Point = None) -> Array:
        if is_concrete(values) and not np.isfinite(np.asarray(values)).all():
            check_domain(self.kernel, x=singleton(x))
            raise InputError(
                f"{self} gives a NaN or infinite value. If it overflows, rescale the points. If "
                "the kernel is your own, jk.check(k, X) tells whether it is positive definite."
            )
        return values


@compiled
def _features_at(phi: FeatureMap, x: Point) -> Array:
    dtype = working_dtype(x, phi)
    return call_on_points(cast(phi, dtype).feature_function(dtype), dtype, x)


class Featured(Kernel):
    """k(x, y) = φ(x)·φ(y)."""

    @abc.abstractmethod
    def feature_function(self, dtype: np.dtype) -> Features:
        """Do once the work that all points share, and return φ."""

    def __call__(self, x: Point, y: Point) -> Scalar:
        phi = self.feature_function(working_dtype((x, y), self))
        return jnp.sum(phi(x) * phi(y))

    def gram_entries(self, X: Points, Z: Points) -> Entries:
        dtype = working_dtype((X, Z), self)
        phi = self.feature_function(dtype)
        left, most = _rows_of_features(phi, X, dtype)
        right, most_right = (left, most) if Z is X else _rows_of_features(phi, Z, dtype)

        def block(rows: Array, columns: Array) -> Array:
            def strip(some: Array) -> Array:
                own = left(rows[some])
                piece = lambda others: dot(right(columns[others]), own.T)
                return map_blocks(piece, len(columns), most_right or len(columns)).T

            return map_blocks(strip, len(rows), most or len(rows))

        return block if most or most_right else lambda i, j: dot(left(i), right(j).T)

    def gram_diagonal(self, X: Points) -> Float[Array, " n"]:
        dtype = working_dtype(X, self)
        features, most = _rows_of_features(self.feature_function(dtype), X, dtype)
        squares = lambda rows: jnp.sum(features(rows) ** 2, axis=1)
        return map_blocks(squares, count(X), most or count(X))

    def prepare_points(self, X: Points, is_reused: bool = True) -> Points:
        return X

    def child_kernels(self) -> list[Kernel]:
        return []  # Only a user's function knows what it does with any kernel that it holds.


def _rows_of_features(
    phi: Features, X: Points, dtype: np.dtype
) -> tuple[Callable[[Array], Array], int | None]:
    """The features of any rows, and how many rows to ask for at once if they are not kept."""
    X = jax.tree.map(jnp.asarray, X)
    n, p = jax.eval_shape(lambda: measure(phi, X, dtype)).shape
    if n * p > _MOST_NUMBERS_KEPT and n > 1:
        most = max(1, int(device_in_use().budget / _BLOCKS_IN_BUDGET / dtype.itemsize / p))
        return lambda rows: measure(phi, take(X, rows), dtype), most
    table = measure(phi, X, dtype)
    return lambda rows: table[rows], None


def real_vector(values: Any, dtype: np.dtype) -> Float[Array, " p"]:
    """Features as one real vector: Re(u·conj v) is the product of the parts, side by side."""
    flat = [jnp.ravel(jnp.asarray(leaf)) for leaf in jax.tree.leaves(values)]
    if not sum(leaf.size for leaf in flat):
        raise InputError(f"A feature map must return at least one number, but returned {values}.")
    real = [leaf.real for leaf in flat] + [leaf.imag for leaf in flat if jnp.iscomplexobj(leaf)]
    return jnp.concatenate([part.astype(dtype) for part in real])


class FromFeatures(Featured):
    """The features are a user's function, or a built-in map."""

    phi: Any

    def feature_function(self, dtype: np.dtype) -> Features:
        if isinstance(self.phi, FeatureMap):
            return self.phi.feature_function(dtype)
        return lambda x: real_vector(call_on_points(self.phi, dtype, x), dtype)

    def child_kernels(self) -> list[Kernel]:
        return [self.phi.kernel] if isinstance(self.phi, FeatureMap) else []

    def check_domain(self, X: Points, name: str) -> None:
        super().check_domain(X, name)
        if isinstance(self.phi, FeatureMap):
            self.phi(take(X, 0))

    @property
    def highest_derivative(self) -> float:
        return math.inf if getattr(self.phi, "is_smooth", False) else super().highest_derivative

    def allows_derivative(self, order: int, by_column: Points | None) -> bool:
        return getattr(self.phi, "is_smooth", False) or super().allows_derivative(order, by_column)

    def __repr__(self) -> str:
        return call("from_features", self.phi)


def from_features(phi: Callable[[Point], Any]) -> Kernel:
    """The kernel φ(x)·φ(y) of a feature map, which is a function from a point to p numbers.

    If the features are complex, its value is Re φ(x)·conj φ(y). If `phi` is an Equinox module, or a
    map from `jk.features`, its parameters are learned too. With more rows than features, `ridge`
    solves in time linear in the rows.

    >>> float(jk.from_features(lambda x: jnp.array([1.0, x]))(2.0, 3.0))
    7.0
    """
    return FromFeatures(hold_function(phi, "phi"))
