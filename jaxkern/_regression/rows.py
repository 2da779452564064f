"""The rows of a model: joining sets of them, and keeping room for more."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._errors import InputError
from jaxkern._kernel.base import Kernel
from jaxkern._measurements.constructors import stack
from jaxkern._measurements.evaluation import gram_diagonal
from jaxkern._measurements.sets import Measurements, plain_points, rows_per_point, with_rows
from jaxkern._parameters.stored import replace
from jaxkern._points.precision import cast, is_floating, is_integral
from jaxkern._points.ragged import RaggedSet
from jaxkern._points.sets import Points, count, is_point_set, parts
from jaxkern._runtime.padding import resized, to_device
from jaxkern._runtime.tracing import array_module, is_concrete
from jaxkern.solvers._posterior import ExactPosterior, Posterior
from jaxkern.solvers._problem import Problem

_FIELDS = "points", "targets", "weights"


class Rows(eqx.Module):
    """The data of a model that has to be solved anew when it grows."""

    points: Points
    targets: Float[Array, "n q"]
    weights: Float[Array, " n"]
    used: Any = None  # How many rows are in use, if the rest are reserved.

    @classmethod
    def needed_by(cls, posterior: Posterior, problem: Problem) -> "Rows | None":
        if problem.loss is None and (
            posterior.can_grow if problem.trend is None else _grows_in_place(posterior)
        ):
            return None
        return to_device(cls.of(problem))

    @classmethod
    def of(cls, problem: Problem) -> "Rows":
        narrow = lambda array: array.astype(problem.dtype) if is_floating(array) else array
        weights = np.ones(problem.rows) if problem.weights is None else problem.weights
        given = problem.points, problem.targets.reshape(problem.rows, -1), weights
        return cls(*jax.tree.map(narrow, given))

    def problem(self, like: Problem) -> Problem:
        return replace(like, points=self.points, targets=self.targets, weights=self.weights)

    def has_room(self) -> Any:
        """Whether the rows in use have stayed within the room."""
        return self.used <= len(self.targets)

    def reserved(self, rows: int, k: Kernel, dtype: np.dtype) -> "Rows":
        used = rows_in_use(self.points, self.used, rows)
        points, targets = with_rows(self.points, rows), resized(self.targets, rows)
        return to_device(
            Rows(
                with_room_for_floats(points, k, dtype),
                targets,
                resized(self.weights, rows, 0),
                used,
            )
        )

    def followed_by(self, problem: Problem) -> "Rows":
        new = Rows.of(problem)
        if self.used is None:
            join = lambda name: joined(vars(self)[name], vars(new)[name], problem.dtype)
            return to_device(Rows(*map(join, _FIELDS)))
        require_room(self, problem)
        fields = (written(vars(self)[name], vars(new)[name], self.used) for name in _FIELDS)
        return Rows(*fields, used=self.used + problem.rows)  # type: ignore[misc]


def _grows_in_place(posterior: Posterior) -> bool:
    """Whether the weights of its trend follow from its inner posterior alone."""
    inner = vars(posterior)["inner"]
    return type(inner) is ExactPosterior and inner.coefficients is not None


def rows_in_use(points: Points, used: Any, room: int) -> Any:
    """Their count, as an array, if they can be reserved in so much `room`."""
    if any(map(is_point_set, parts(plain_points(points)))):
        raise InputError("reserve needs points that are arrays. Others take update without it.")
    known = int(used) if used is not None and is_concrete(used) else count(points)
    if room < known:
        known, room = (rows // math.prod(rows_per_point(points)) for rows in (known, room))
        raise InputError(f"The model has {known:,} rows, so it cannot reserve {room:,} in all.")
    return np.asarray(known, np.int32) if used is None else used


def written(whole: Points, rows: Points, start: Array) -> Points:
    """`whole`, an array or a set of points, with these rows from `start` on."""
    first = start // math.prod(rows_per_point(whole))
    write = lambda a, b: jax.lax.dynamic_update_slice_in_dim(a, b.astype(a.dtype), first, 0)
    return jax.tree.map(write, whole, rows)


def require_room(posterior: ExactPosterior | Rows, new: Problem) -> None:
    rows, used = count(posterior.points), posterior.used
    needed = new.rows + (int(used) if used is not None and is_concrete(used) else 0)
    if needed > rows:
        rows, needed = (n // math.prod(rows_per_point(posterior.points)) for n in (rows, needed))
        raise InputError(
            f"The model has room for {rows:,} rows, but {needed:,} are needed. Reserve more."
        )
    if any(map(is_point_set, parts(plain_points(new.points)))):
        raise InputError("A model with reserved rows takes only points that are arrays.")
    for old, part in zip(
        *(parts(plain_points(X)) for X in (posterior.points, new.points)), strict=True
    ):
        if is_floating(part) and not is_floating(old):
            raise InputError(f"The kernel takes integer points, but X holds {part.dtype}.")


def with_room_for_floats(X: Points, k: Kernel, dtype: np.dtype) -> Points:
    """Integer points as floats, so that later rows fit, unless the kernel needs integers."""
    if not any(map(is_integral, parts(plain_points(X)))):
        return X
    floats = jax.tree.map(lambda part: part.astype(dtype), X)
    try:
        jax.eval_shape(lambda X: gram_diagonal(cast(k, dtype), X, dtype), floats)
    except (TypeError, IndexError, ValueError):
        return jax.tree.map(lambda part: part.astype(int) if is_integral(part) else part, X)
    return floats


def joined(X: Points, Z: Points, dtype: np.dtype) -> Points:
    """The rows of `X` and then those of `Z`."""
    if (outputs := rows_per_point(X)) and rows_per_point(Z):
        return Measurements.of_points(joined(plain_points(X), plain_points(Z), dtype), outputs)
    if isinstance(X, Measurements) or isinstance(Z, Measurements):
        return cast(stack(X, Z), dtype)

    def join(first: Any, second: Any) -> Any:
        if isinstance(first, RaggedSet):
            return first.followed_by(second)
        xp = array_module((first, second))
        common = dtype if is_floating(first) or is_floating(second) else jnp.result_type(int)
        return xp.concatenate([xp.asarray(part, common) for part in (first, second)])

    return jax.tree.map(join, X, Z, is_leaf=is_point_set)
