"""Combinators that change what a kernel sees."""

import numbers
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxkern._errors import InputError
from jaxkern._kernel.algebra import Product
from jaxkern._kernel.base import Entries, Kernel, Scalar, require_kernel
from jaxkern._kernel.transforms import Mapped
from jaxkern._measurements.gram import match_nodes
from jaxkern._parameters.printing import call
from jaxkern._parameters.stored import replace
from jaxkern._parameters.user_functions import call_on_points, hold_function
from jaxkern._points.frames import places_of
from jaxkern._points.precision import cast, is_floating, working_dtype
from jaxkern._points.sets import Point, Points, is_point_set, map_points, parts, singleton
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.tracing import is_concrete, stop_gradient


class Warped(Mapped):
    """A kernel behind a function of the user's."""

    function: Any

    def map_point(self, x: Point) -> Point:
        mapped = call_on_points(self.function, working_dtype(x, self), x)
        return jax.tree.map(jnp.asarray, mapped, is_leaf=lambda node: isinstance(node, list))

    def map_set(self, X: Points) -> Points:
        return map_points(self.map_point, X)

    def allows_derivative(self, order: int, by_column: Points | None) -> bool:
        """A column of the image is differentiated if it moves with any that is."""
        if by_column is None or order > self.highest_derivative:
            return super().allows_derivative(order, None)
        draw = lambda orders: np.random.default_rng(0).uniform(0.1, 0.9, orders.shape)
        X, step = (
            jax.tree.map(draw, by_column),
            jax.tree.map(lambda a: draw(a) * (a > 0), by_column),
        )
        with jax.ensure_compile_time_eval():
            moves = _moves(stop_gradient(self), X, step)
        if not is_concrete(moves):
            return True
        own = jax.tree.map(lambda is_moved: order * np.asarray(is_moved), moves)
        return self.kernel.allows_derivative(order * any(map(np.any, parts(own))), own)

    def __repr__(self) -> str:
        return call("warp", self.kernel, self.function)


@compiled
def _moves(k: Warped, X: Points, step: Points) -> Points:
    k, X, step = cast((k, X, step), working_dtype(k))
    is_moved = lambda change: change != 0 if is_floating(change) else np.zeros(change.shape, bool)
    return jax.tree.map(is_moved, jax.jvp(k.map_set, (X,), (step,))[1])


class Selected(Mapped):
    """A kernel on some columns or parts of a point."""

    columns: Any = eqx.field(static=True)  # A key, a tuple of keys, a mask or a slice's bounds.
    _form: str = eqx.field(static=True, default="keys")  # Or "mask" or "slice".
    _labels: tuple[str, ...] = eqx.field(static=True, default=())  # Those of an array's columns.

    @property
    def names(self) -> tuple[str, ...]:
        """Its keys, if they are names and not positions."""
        keys = self.columns if isinstance(self.columns, tuple) else (self.columns,)
        return keys if self._form == "keys" and all(isinstance(k, str) for k in keys) else ()

    def among(self, labels: tuple[str, ...]) -> "Selected":
        """For arrays whose columns have these names."""
        if not self.names:
            return self
        return replace(self, kernel=match_nodes(self.kernel, (self.names,)), _labels=labels)

    def _keys(self, X: Points) -> Any:
        """The key, or the list of keys, that `columns` means for the set `X`."""
        if isinstance(X, dict) or (isinstance(X, eqx.Module) and not is_point_set(X)):
            known: Any = list(X if isinstance(X, dict) else vars(X))
        elif isinstance(X, tuple | list):
            known = range(len(X))
        else:
            known = range(1 if is_point_set(X) or X.ndim == 1 else X.shape[1])
        if self._form == "slice":
            keys = list(known[slice(*self.columns)])
        elif self._form == "mask":
            if len(self.columns) != len(known):
                raise InputError(
                    f"select has a mask of {len(self.columns)} columns, but the points have "
                    f"{len(known)}."
                )
            keys = [key for key, is_kept in zip(known, self.columns, strict=True) if is_kept]
        elif eqx.is_array(X) and len(self._labels) == len(known):
            keys = list(places_of(self.names, self._labels, "select"))
            return keys if isinstance(self.columns, tuple) else keys[0]
        elif isinstance(self.columns, tuple):
            keys = [_find(column, known, X) for column in self.columns]
        else:
            return _find(self.columns, known, X)
        if not keys:
            raise InputError(f"{self} picks none of the {len(known)} columns of the points.")
        return keys

    def map_set(self, X: Points) -> Points:
        keys = self._keys(X)
        if is_point_set(X):
            return X
        if eqx.is_array(X):
            return (X[:, None] if X.ndim == 1 else X)[:, np.asarray(keys)]
        members = vars(X) if isinstance(X, eqx.Module) else X
        return tuple(members[key] for key in keys) if isinstance(keys, list) else members[keys]

    def allows_derivative(self, order: int, by_column: Points | None) -> bool:
        if by_column is None:
            return order <= self.highest_derivative
        own = self.map_set(by_column)
        return self.kernel.allows_derivative(
            min(order, sum(int(part.sum()) for part in parts(own))), own
        )

    def prepare_points(self, X: Points, is_reused: bool = True) -> Points:
        keys = self._keys(X)
        if isinstance(keys, list) or not isinstance(X, tuple | dict):
            return X
        prepared = self.kernel.prepare_points(X[keys], is_reused)
        if isinstance(X, dict):
            return {**X, keys: prepared}
        members = [*X[:keys], prepared, *X[keys + 1 :]]
        return jax.tree.unflatten(jax.tree.structure(X, lambda node: node is not X), members)

    def __repr__(self) -> str:
        columns = slice(*self.columns) if self._form == "slice" else self.columns
        return call("select", self.kernel, columns)


def _find(column: Any, known: Any, X: Points) -> Any:
    if isinstance(known, range) and isinstance(column, int):
        if not -len(known) <= column < len(known):
            raise InputError(f"select asks for column {column}, but the points have {len(known)}.")
        return known[column]
    if column in getattr(X, "_fields", ()):
        return X._fields.index(column)
    if isinstance(known, range):
        raise InputError(
            f"select asks for {column!r}, but these points have positions, not names. Use "
            "positions, or pass a data frame or a dict."
        )
    if column not in known:
        raise InputError(f"select asks for {column!r}, but the points have {known}.")
    return column


class Tensor(Product):
    """A product whose factor number i is a `Selected` that sees part i of a tuple."""

    def __call__(self, x: Point, y: Point) -> Scalar:
        self.require_parts(singleton(x))
        return super().__call__(x, y)

    def gram_entries(self, X: Points, Z: Points) -> Entries:
        self.require_parts(X)
        return super().gram_entries(X, Z)

    def require_parts(self, X: Points) -> None:
        if not isinstance(X, tuple) or len(X) != len(self.factors):
            found = f"{len(X)} parts" if isinstance(X, tuple) else "no tuple"
            raise InputError(
                f"tensor has {len(self.factors)} kernels, but the points are {found}. Pass "
                "(X1, X2, ...), or multiply jk.select(k, columns) for the columns of one array."
            )

    def __repr__(self) -> str:
        return call("tensor", *(factor.child_kernels()[0] for factor in self.factors))


def warp(k: Kernel, g: Callable[[Point], Point]) -> Kernel:
    """The kernel on transformed points, k(g(x), g(y)).

    If `g` is an Equinox module, such as a network, its arrays are learned too.

    >>> float(jk.warp(jk.linear(), jnp.square)(2.0, 3.0))
    36.0
    """
    return Warped(require_kernel(k), hold_function(g, "g"))


def select(k: Kernel, columns: Any) -> Kernel:
    """`k` on some columns of an array or a frame, or on some parts of a tuple, dict or module.

    `columns` is a list of names, keys or positions, a boolean mask or a slice. A single one hands
    `k` that part alone. Of a frame, a model reads only the columns that its kernel and trend name.

    >>> float(jk.select(jk.linear(), [0, 2])([1, 2, 3], [1, 1, 1]))
    4.0
    """
    require_kernel(k)
    if isinstance(columns, slice):
        return Selected(k, (columns.start, columns.stop, columns.step), "slice")
    if isinstance(columns, str) or not np.iterable(columns):
        return Selected(k, _plain(columns))
    keys = tuple(map(_plain, columns))
    if not keys:
        raise InputError("select needs at least one column.")
    return Selected(k, keys, "mask" if isinstance(keys[0], bool) else "keys")


def _plain(key: Any) -> Any:
    key = key.item() if eqx.is_array(key) else key
    if not isinstance(key, str | numbers.Integral):
        raise InputError(f"A column is chosen by its position or its key, not by {key!r}.")
    return key


def tensor(*kernels: Kernel) -> Kernel:
    """The product k₁(x₁, y₁) k₂(x₂, y₂) …, for points that are tuples (x₁, x₂, …).

    Pass a set of such points as a tuple of sets, one for each kernel.

    >>> k = jk.tensor(jk.linear(), jk.gaussian())
    >>> jk.gram(k, ([1.0, 2.0], [0.0, 0.0])).tolist()
    [[1.0, 2.0], [2.0, 4.0]]
    """
    if not kernels:
        raise InputError("tensor needs at least one kernel.")
    return Tensor(tuple(select(k, position) for position, k in enumerate(kernels)))
