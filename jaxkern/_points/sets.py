"""What a set of points is, and how its rows are reached."""

import abc
import math
from collections.abc import Callable
from typing import Any, Self, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from jaxkern._errors import InputError
from jaxkern._runtime.blocks import map_blocks

Point: TypeAlias = PyTree
Points: TypeAlias = PyTree

_POINTS_PER_BLOCK = 2**14


class PointSet(eqx.Module):
    """A set whose arrays have no common leading axis, such as encoded strings.

    The library never looks inside one. It may stand alone, or in a tuple or dict beside arrays.
    """

    @abc.abstractmethod
    def __len__(self) -> int:
        """The number of rows."""

    @abc.abstractmethod
    def __getitem__(self, rows: Any) -> Self:
        """Index as NumPy does, also by traced integers.

        A scalar picks one point, and `point[None]` is the set of that point alone.
        """

    def with_columns(self, order: np.ndarray) -> Self | None:
        """If it was made from a frame, the set with its columns in this order, if there is one."""
        return None

    def expanded(self) -> Points:
        """The set as a kernel takes it, if it is held in a shorter form."""
        return self

    @property
    def shape(self) -> tuple[int]:
        """With this, scikit-learn splits the set by rows, and not into a list of points."""
        return (len(self),)


def is_point_set(node: Any) -> bool:
    return isinstance(node, PointSet)


def parts(X: Points) -> list[Any]:
    """The arrays and opaque sets that make up a point or a set of points."""
    return jax.tree.leaves(X, is_leaf=is_point_set)


def count(X: Points) -> int:
    return len(parts(X)[0])


def is_symbolic(X: Any) -> bool:
    """Whether `jax.export` has left its number of rows open."""
    traced = (part for part in jax.tree.leaves(X) if isinstance(part, jax.core.Tracer))
    return any(jax.export.is_symbolic_dim(size) for part in traced for size in part.shape[:1])


def take(X: Points, rows: Any) -> Points:
    """The given rows of a set; one point if `rows` is a scalar."""
    return jax.tree.map(lambda part: part[rows], X, is_leaf=is_point_set)


def expanded(X: Points) -> Points:
    """`X`, with each grid as the plain tuple of its observed cells."""
    return jax.tree.map(lambda p: p.expanded() if is_point_set(p) else p, X, is_leaf=is_point_set)


def singleton(x: Point) -> Points:
    """The set that holds just the point `x`."""
    return take(x, None)


def map_points(fn: Callable[[Point], PyTree], X: Points) -> PyTree:
    """`fn` at every point of `X`."""
    X = jax.tree.map(jnp.asarray, X)
    return map_blocks(jax.vmap(lambda row: fn(take(X, row))), count(X), _POINTS_PER_BLOCK)


def conform(X: Points, like: Points, name: str, like_name: str) -> Points:
    """`X` with points shaped as those of `like`; on a line, `(m,)` and `(m, 1)` are alike."""
    if is_point_set(X) or is_point_set(like):
        return X
    layout: object = jax.tree.structure(X, is_point_set)
    expected: object = jax.tree.structure(like, is_point_set)
    if layout != expected:
        raise InputError(
            f"The points of {name} are laid out as {layout}, but those of {like_name} as "
            f"{expected}. Give both the same tuple, dict or array layout."
        )

    def reshape(part: Any, model: Any) -> Any:
        if is_point_set(part) or is_point_set(model) or part.shape[1:] == model.shape[1:]:
            return part
        if math.prod(part.shape[1:]) == math.prod(model.shape[1:]) == 1:
            return part.reshape(len(part), *model.shape[1:])
        hint = " For a single point, pass [x]." if part.shape == model.shape[1:] else ""
        raise InputError(
            f"{name} has {_width(part)} (shape {part.shape}), but {like_name} has "
            f"{_width(model)}. Both need the same columns.{hint}"
        )

    return jax.tree.map(reshape, X, like, is_leaf=is_point_set)


def _width(part: np.ndarray | jax.Array) -> str:
    if part.ndim > 2:
        return f"points of shape {part.shape[1:]}"
    columns = math.prod(part.shape[1:])
    return "1 column" if columns == 1 else f"{columns} columns"
