"""Sets of linear measurements."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxkern._errors import InputError
from jaxkern._kernel.base import Kernel
from jaxkern._measurements.functionals import Functionals
from jaxkern._parameters.stored import replace
from jaxkern._parameters.user_functions import call_on_points
from jaxkern._points.grid import Grid
from jaxkern._points.sets import Point, Points, PointSet, expanded, take
from jaxkern._runtime.blocks import map_blocks
from jaxkern._runtime.padding import resized
from jaxkern._runtime.tracing import is_concrete

_ROWS_PER_BLOCK = 256


class Measurements(PointSet):
    """What `jk.at`, `jk.integral` and `jk.stack` return. It has `len`, and takes row indices."""

    kinds: tuple[Functionals, ...]
    chosen: Int[Array, " n"] | None = None  # Among the rows of all kinds; `None` is all in order.
    columns: tuple[str, ...] | None = eqx.field(static=True, default=None)
    # Whether it stands for plain points under a matrix kernel, so that a user's arrays are (n, q).
    are_points: bool = eqx.field(static=True, default=False)

    @classmethod
    def of(cls, X: Points) -> "Measurements":
        if isinstance(X, Measurements):
            return X
        return cls((Functionals(expanded(X), None, None, None),))

    @classmethod
    def of_points(cls, X: Points, outputs: tuple[int, ...]) -> Points:
        """A row for each output at each point. With no axis of outputs, that is `X` itself."""
        if not outputs:
            return X
        values = Functionals(X, None, None, None, width=outputs[0], outputs=outputs)
        return cls((values,), are_points=True)

    @property
    def outputs(self) -> tuple[int, ...]:
        """The shape of the value of a function that it measures."""
        return self.kinds[0].outputs

    def __len__(self) -> int:
        return sum(kind.rows for kind in self.kinds) if self.chosen is None else len(self.chosen)

    def __getitem__(self, rows: Any) -> Self:
        if is_concrete((rows, self.chosen)):  # NumPy takes lists, and refuses a row out of range.
            numbers = np.arange(len(self)) if self.chosen is None else np.asarray(self.chosen)
            return replace(self, chosen=jnp.atleast_1d(numbers[rows]), are_points=False)
        return replace(self, chosen=jnp.atleast_1d(self.row_numbers()[rows]), are_points=False)

    def __iter__(self) -> Iterator[Self]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        return f"Measurements({len(self):,} rows)"

    def with_columns(self, order: np.ndarray) -> Self | None:
        if not self.columns or not all(k.op is None and eqx.is_array(k.points) for k in self.kinds):
            return None  # An operator reads columns by position.
        kinds = tuple(replace(kind, points=kind.points[:, order]) for kind in self.kinds)
        return replace(self, kinds=kinds, columns=tuple(self.columns[i] for i in order))

    def compacted(self) -> Self:
        """The same rows, without the sites that none of them reads. They must be concrete."""
        if self.chosen is None:
            return self
        kinds: list[Functionals] = []
        old = np.asarray(self.chosen)
        chosen, starts = old.copy(), [0]
        for kind in self.kinds:
            is_own = (starts[-1] <= old) & (old < starts[-1] + kind.rows)
            sites, component = np.divmod(old[is_own] - starts[-1], kind.width)
            kept, places = np.unique(sites, return_inverse=True)
            chosen[is_own] = sum(k.rows for k in kinds) + places * kind.width + component
            starts.append(starts[-1] + kind.rows)
            if len(kept):
                kinds.append(kind.at_sites(kept))
        return replace(self, kinds=tuple(kinds), chosen=jnp.asarray(chosen))

    def combined(self, v: Float[Array, "n 1"]) -> tuple[Self, Float[Array, "m 1"]]:
        """Fewer rows, with coefficients, that have the same weighted sum as these have under `v`.

        An operator on that sum then runs once for each site, and not for each of its rows.
        """
        is_wide = lambda kind: kind.width > 1 and kind.op is not None and kind.weights is None
        if self.chosen is not None or not any(map(is_wide, self.kinds)):
            return self, v
        pieces = jnp.split(v, np.cumsum([kind.rows for kind in self.kinds])[:-1])
        pairs = [
            (kind.combined(own), jnp.ones_like(own[: kind.sites])) if is_wide(kind) else (kind, own)
            for kind, own in zip(self.kinds, pieces, strict=True)
        ]
        kinds, coefficients = zip(*pairs, strict=True)
        return replace(self, kinds=kinds), jnp.concatenate(coefficients)

    def row_numbers(self) -> Int[Array, " n"]:
        return jnp.arange(len(self)) if self.chosen is None else self.chosen

    def offsets(self, rows: Int[Array, " b"]) -> list[tuple[Int[Array, " b"], Bool[Array, " b"]]]:
        """For each kind, `rows` counted from its start, and which of them lie in it."""
        rows = rows if self.chosen is None else self.chosen[rows]
        starts = itertools.accumulate((kind.rows for kind in self.kinds), initial=0)
        return [
            (rows - start, (start <= rows) & (rows < start + kind.rows))
            for kind, start in zip(self.kinds, starts, strict=False)
        ]

    def locate(self, rows: Int[Array, " b"]) -> list[tuple[Int[Array, " b"], Bool[Array, " b"]]]:
        """For each kind, its nearest row to each of `rows`, and whether that is the row."""
        pairs = zip(self.kinds, self.offsets(rows), strict=True)
        return [(jnp.clip(own, 0, kind.rows - 1), is_own) for kind, (own, is_own) in pairs]

    def each_row(self, fn: Callable[[Functionals, Int[Array, ""]], Array]) -> Float[Array, "n ..."]:
        """All rows, from the `fn(kind, site)` that gives those of one site."""

        def for_kind(kind: Functionals, own: Array) -> Array:
            block = math.ceil(_ROWS_PER_BLOCK / kind.width) if kind.weights is None else 1
            at_sites = jax.vmap(lambda site: fn(kind, site))
            if kind.sites <= len(own):
                values = map_blocks(at_sites, kind.sites, block)
                return values.reshape(kind.rows, *values.shape[2:])[own]
            sites, components = jnp.divmod(own, kind.width)
            picked = lambda rows: at_sites(sites[rows])[jnp.arange(len(rows)), components[rows]]
            return map_blocks(picked, len(own), block)

        result = None
        for kind, (own, is_own) in zip(self.kinds, self.locate(jnp.arange(len(self))), strict=True):
            values = for_kind(kind, own)
            is_own = is_own.reshape(-1, *[1] * (values.ndim - 1))
            result = values if result is None else jnp.where(is_own, values, result)
        return jnp.asarray(result)

    def require_smoothness(self, k: Kernel) -> None:
        for kind in self.kinds:  # Under a matrix kernel, `for_kernel` judges output by output.
            is_judged = kind.order and not kind.outputs
            if is_judged and not k.allows_derivative(kind.order, kind.order_by_column()):
                raise too_rough(k, kind.order)

    def read(self, fn: Callable[[Point], Array], dtype: np.dtype) -> Float[Array, "n ..."]:
        """What each row reads from `fn`, whose values have any further axes after `outputs`."""
        at_point = lambda x: call_on_points(fn, dtype, x)
        shape = jax.eval_shape(lambda X: at_point(take(X, 0)), self.kinds[0].points).shape
        rest = shape[len(self.outputs) :]
        several = lambda x: at_point(x).reshape(*self.outputs, math.prod(rest))
        values = self.each_row(lambda kind, i: kind.read_site(several, i, math.prod(rest), dtype))
        return values.reshape(len(self), *rest)


def too_rough(k: Kernel, order: int) -> InputError:
    if order <= k.highest_derivative:  # A part has refused, whose order is not known here.
        return InputError(
            f"The operator takes derivatives of order {order}, but {k} is too rough for them. Use "
            "a smoother kernel, or between the nodes of a graph or a mesh take differences."
        )
    return InputError(
        f"The operator takes derivatives of order {order}, but {k} is too rough: its functions "
        f"have them only up to order {k.highest_derivative:g}. Use a smoother kernel, such as "
        f"jk.gaussian() or jk.matern({order + 0.5})."
    )


def outputs_of(X: Points) -> tuple[int, ...]:
    """The shape of the value of a function that `X` measures: `()`, or `(q,)`."""
    return X.outputs if isinstance(X, Measurements) else ()


def rows_per_point(X: Points) -> tuple[int, ...]:
    """`(q,)` if `X` stands for points under a matrix kernel, and otherwise `()`."""
    return X.outputs if isinstance(X, Measurements) and X.are_points else ()


def plain_points(X: Points) -> Points:
    """The inverse of `Measurements.of_points`."""
    return X.kinds[0].points if rows_per_point(X) else X


def output_numbers(X: Points) -> Int[Array, " n"]:
    """The output that each row reads, for a set whose rows are or were picked from plain points."""
    return X.row_numbers() % X.outputs[0]


def with_rows(X: Points, rows: int) -> Points:
    """Plain points cut or padded to this number of rows, as by `resized`."""
    outputs = rows_per_point(X)
    return Measurements.of_points(resized(plain_points(X), rows // math.prod(outputs)), outputs)


def by_point(values: Any, X: Points, axis: int = 0) -> Any:
    """`values`, with the axis of the rows of `X` split as a user sees it."""
    if isinstance(X, Grid):
        return X.scattered(values, axis)
    if not rows_per_point(X):
        return values
    return values.reshape(*values.shape[:axis], -1, *X.outputs, *values.shape[axis + 1 :])


def example_points(X: Points) -> Points:
    """`X`, or if it is measurements, points of the shape that they read a function at."""
    return X.kinds[0].points if isinstance(X, Measurements) else X
