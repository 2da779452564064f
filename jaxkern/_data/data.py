"""The rows of a problem: picking, padding and joining them, and keeping room for more."""

import math
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxkern._errors import InputError
from jaxkern._kernel.base import Kernel
from jaxkern._measurements.constructors import stack
from jaxkern._measurements.evaluation import gram_diagonal
from jaxkern._measurements.sets import Measurements, plain_points, rows_per_point, with_rows
from jaxkern._parameters.stored import replace
from jaxkern._points.grid import Grid
from jaxkern._points.precision import cast, is_floating, is_integral
from jaxkern._points.ragged import RaggedSet
from jaxkern._points.sets import Points, is_point_set, parts, take
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.padding import resized, to_device
from jaxkern._runtime.tracing import array_module, is_concrete

_BY_ROW = "points", "targets", "weights", "errors"


class Data(eqx.Module):
    """Points, and a target and a weight for each. A row of weight 0 is absent."""

    points: Points
    targets: Any
    weights: Any  # `None` if all are 1.
    used: Any = None  # How many rows are in use, if the rest are reserved.
    errors: Any = None  # The known standard errors of the targets, or `None` if all are 0.

    @property
    def rows(self) -> int:
        return len(self.targets)

    def take(self, rows: Any) -> Self:
        """Only these rows. Concrete ones leave a host array on the host."""
        unreserved = replace(self, used=None)
        return take(unreserved if is_concrete(rows) else _as_jax(unreserved), rows)

    def resized(self, rows: int) -> Self:
        """Cut to so many rows, or filled up with absent copies of the last."""
        weights = np.ones(self.rows, self.targets.dtype) if self.weights is None else self.weights
        points = self.points if rows == self.rows else with_rows(self.points, rows)
        targets, errors = resized((self.targets, self.errors), rows)
        return type(self)(points, targets, resized(weights, rows, 0), self.used, errors)

    def on_device(self, dtype: np.dtype) -> Self:
        """In the working dtype, and safe from whoever owns the arrays that it was made from."""
        narrow = lambda a: a.astype(dtype, copy=False) if is_floating(a) else a
        return to_device(jax.tree.map(narrow, self))

    def reserved(self, rows: int, k: Kernel) -> Self:
        """With room for `rows` in all, which `followed_by` fills without changing a shape."""
        if not _are_arrays(self.points):
            advice = "" if isinstance(self.points, Grid) else " Others take update without it."
            raise InputError(f"reserve needs points that are arrays.{advice}")
        known = int(self.used) if self.used is not None and is_concrete(self.used) else self.rows
        if rows < known:
            known, rows = (self._in_points(number) for number in (known, rows))
            raise InputError(f"The model has {known:,} rows, so it cannot reserve {rows:,} in all.")
        roomy, used = self.resized(rows), np.int32(known) if self.used is None else self.used
        return replace(roomy, points=_as_floats(roomy.points, k, self.targets.dtype), used=used)

    def followed_by(self, new: "Data") -> Self:
        """These rows and then the `new` ones, in the reserved room if there is any."""
        if isinstance(self.points, Grid) or isinstance(new.points, Grid):
            raise InputError("update takes no grids. Solve again, with the new cells observed.")
        dtype, new = self.targets.dtype, replace(new, targets=new.targets.reshape(new.rows, -1))
        has_weights = self.weights is not None or new.weights is not None
        old, more = (rows.resized(rows.rows) if has_weights else rows for rows in (self, new))
        if self.errors is not None or new.errors is not None:
            old, more = old._with_errors(), more._with_errors()
        if self.used is not None:
            self._require_room(new)
            return _written(old, more.on_device(dtype))
        return replace(old, **{n: _joined(vars(old)[n], vars(more)[n], dtype) for n in _BY_ROW})

    def _with_errors(self) -> Self:
        zeros = np.zeros(self.rows, self.targets.dtype)
        return self if self.errors is not None else replace(self, errors=zeros)

    def _require_room(self, new: "Data") -> None:
        if (needed := new.rows + (int(self.used) if is_concrete(self.used) else 0)) > self.rows:
            raise InputError(
                f"The model has room for {self._in_points(self.rows):,} rows, but "
                f"{self._in_points(needed):,} are needed. Reserve more."
            )
        if not _are_arrays(new.points):
            raise InputError("A model with reserved rows takes only points that are arrays.")
        for old, part in zip(*(parts(plain_points(d.points)) for d in (self, new)), strict=True):
            if is_floating(part) and not is_floating(old):
                raise InputError(f"The kernel takes integer points, but X holds {part.dtype}.")

    def _in_points(self, rows: int) -> int:
        return rows // math.prod(rows_per_point(self.points))


def _as_jax(tree: Any) -> Any:
    return jax.tree.map(jnp.asarray, tree)


def _are_arrays(X: Points) -> bool:
    return not any(map(is_point_set, parts(plain_points(X))))


@compiled
def _written(old: Data, new: Data) -> Any:
    def write(whole: Points, rows: Points) -> Points:
        first = old.used // math.prod(rows_per_point(whole))
        into = lambda a, b: jax.lax.dynamic_update_slice_in_dim(a, b.astype(a.dtype), first, 0)
        return jax.tree.map(into, whole, rows)

    fields = {name: write(vars(old)[name], vars(new)[name]) for name in _BY_ROW}
    return replace(old, used=old.used + new.rows, **fields)


def _as_floats(X: Points, k: Kernel, dtype: np.dtype) -> Points:
    """Integer points as floats, so that later rows fit, unless the kernel needs integers."""
    if not any(map(is_integral, parts(plain_points(X)))):
        return X
    floats = jax.tree.map(lambda part: part.astype(dtype), X)
    try:
        jax.eval_shape(lambda X: gram_diagonal(cast(k, dtype), X, dtype), floats)
    except (TypeError, IndexError, ValueError):
        return jax.tree.map(lambda part: part.astype(int) if is_integral(part) else part, X)
    return floats


def _joined(X: Points, Z: Points, dtype: np.dtype) -> Points:
    """The rows of `X` and then those of `Z`."""
    if (outputs := rows_per_point(X)) and rows_per_point(Z):
        return Measurements.of_points(_joined(plain_points(X), plain_points(Z), dtype), outputs)
    if isinstance(X, Measurements) or isinstance(Z, Measurements):
        return cast(stack(X, Z), dtype)

    def join(first: Any, second: Any) -> Any:
        if isinstance(first, RaggedSet):
            return first.followed_by(second)
        xp = array_module((first, second))
        common = dtype if is_floating(first) or is_floating(second) else jnp.result_type(int)
        return xp.concatenate([xp.asarray(part, common) for part in (first, second)])

    return jax.tree.map(join, X, Z, is_leaf=is_point_set)
