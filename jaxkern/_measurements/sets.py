"""Sets of linear measurements, and their Gram matrices Lᵢ Lⱼ k."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxkern._errors import InputError
from jaxkern._kernel import tiles
from jaxkern._kernel.base import Entries, Kernel
from jaxkern._measurements.functionals import Functionals
from jaxkern._parameters.stored import replace
from jaxkern._parameters.user_functions import call_on_points
from jaxkern._points.sets import Point, Points, PointSet, conform, take
from jaxkern._runtime.blocks import map_blocks
from jaxkern._runtime.device import cpu_shortcut
from jaxkern._runtime.tracing import is_concrete

_ROWS_PER_BLOCK = 256


class Measurements(PointSet):
    """What `jk.at`, `jk.integral` and `jk.stack` return. It has `len`, and takes row indices."""

    kinds: tuple[Functionals, ...]
    chosen: Int[Array, " n"] | None = None  # Among the rows of all kinds; `None` is all in order.
    columns: tuple[str, ...] | None = eqx.field(static=True, default=None)

    @classmethod
    def of(cls, X: Points) -> "Measurements":
        return X if isinstance(X, Measurements) else cls((Functionals(X, None, None, None),))

    def __len__(self) -> int:
        return sum(kind.rows for kind in self.kinds) if self.chosen is None else len(self.chosen)

    def __getitem__(self, rows: Any) -> Self:
        if is_concrete((rows, self.chosen)):  # NumPy takes lists, and refuses a row out of range.
            numbers = np.arange(len(self)) if self.chosen is None else np.asarray(self.chosen)
            return replace(self, chosen=jnp.atleast_1d(numbers[rows]))
        return replace(self, chosen=jnp.atleast_1d(self.row_numbers()[rows]))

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
        kinds: list[Functionals] = []
        old = np.arange(len(self)) if self.chosen is None else np.asarray(self.chosen)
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

    def row_numbers(self) -> Int[Array, " n"]:
        return jnp.arange(len(self)) if self.chosen is None else self.chosen

    def locate(self, rows: Int[Array, " b"]) -> list[tuple[Int[Array, " b"], Bool[Array, " b"]]]:
        """For each kind, its nearest row to each of `rows`, and whether that is the row."""
        rows = rows if self.chosen is None else self.chosen[rows]
        starts = itertools.accumulate((kind.rows for kind in self.kinds), initial=0)
        return [
            (own := jnp.clip(rows - start, 0, kind.rows - 1), own == rows - start)
            for kind, start in zip(self.kinds, starts, strict=False)
        ]

    def each_row(self, fn: Callable[[Functionals, Int[Array, ""]], Array]) -> Float[Array, "n ..."]:
        """`fn(kind, row)` for every row, with `row` counted within its kind."""

        def for_kind(kind: Functionals, own: Array) -> Array:
            block = _ROWS_PER_BLOCK if kind.weights is None else 1
            in_kind = jax.vmap(lambda row: fn(kind, row))
            if kind.rows <= len(own):
                return map_blocks(in_kind, kind.rows, block)[own]
            return map_blocks(lambda rows: in_kind(own[rows]), len(own), block)

        result = None
        for kind, (own, is_own) in zip(self.kinds, self.locate(jnp.arange(len(self))), strict=True):
            values = for_kind(kind, own)
            is_own = is_own.reshape(-1, *[1] * (values.ndim - 1))
            result = values if result is None else jnp.where(is_own, values, result)
        return jnp.asarray(result)

    def require_smoothness(self, k: Kernel) -> None:
        for kind in self.kinds:
            if kind.order and not k._allows(kind.order, kind.order_by_column()):
                raise InputError(
                    f"The operator takes derivatives of order {kind.order}, but {k} is too rough: "
                    f"its functions have them only up to order {k._smoothness:g}. Use a smoother "
                    f"kernel, such as jk.gaussian() or jk.matern({kind.order + 0.5})."
                )

    def diagonal(self, k: Kernel, dtype: np.dtype) -> Float[Array, " n"]:
        self.require_smoothness(k)
        return self.each_row(lambda kind, row: _entry(k, kind, kind, dtype)(row, row))

    def read(self, fn: Callable[[Point], Array], dtype: np.dtype) -> Float[Array, "n ..."]:
        """What each row reads from `fn`. An operator sees one of its outputs at a time."""
        at_point = lambda x: call_on_points(fn, dtype, x)
        shape = jax.eval_shape(lambda X: at_point(take(X, 0)), self.kinds[0].points).shape

        def all_outputs(kind: Functionals, row: Array) -> Array:
            one = lambda output: kind.read(lambda x: jnp.ravel(at_point(x))[output], row, dtype)
            return jax.vmap(one)(jnp.arange(np.prod(shape, dtype=int))).reshape(shape)

        return self.each_row(all_outputs)


def measured_entries(k: Kernel, X: Measurements, Z: Measurements, dtype: np.dtype) -> Entries:
    """Any block of the Gram matrix. A CPU computes only the pairs of kinds that a block holds."""
    X.require_smoothness(k)
    Z.require_smoothness(k)
    pairs = [_pair_entries(k, *pair, dtype) for pair in itertools.product(X.kinds, Z.kinds)]

    def block(rows: Array, columns: Array) -> Array:
        places = list(itertools.product(X.locate(rows), Z.locate(columns)))
        if len(pairs) == 1:
            return pairs[0](places[0][0][0], places[0][1][0])
        total = zero = jnp.zeros((len(rows), len(columns)), dtype)
        for pair, ((own_rows, in_rows), (own_columns, in_columns)) in zip(
            pairs, places, strict=True
        ):
            is_absent = ~(in_rows.any() & in_columns.any())
            values = cpu_shortcut(is_absent, lambda: zero, partial(pair, own_rows, own_columns))
            total = jnp.where(in_rows[:, None] & in_columns[None, :], values, total)
        return total

    return block


def _pair_entries(k: Kernel, left: Functionals, right: Functionals, dtype: np.dtype) -> Entries:
    alike = conform(left.points, right.points, "X", "the other points")
    if left.are_values and right.are_values:
        plain = k._entries(alike, right.points)
        return lambda rows, columns: plain(rows, columns).astype(dtype)
    block = jax.vmap(jax.vmap(_entry(k, left, right, dtype), (None, 0)), (0, None))
    if left.weights is None and right.weights is None:
        return block
    # Integrals are few and costly, so their entries are found once, and not for each tile.
    table = tiles.assemble(block, left.rows, right.rows, is_costly=True)
    return lambda rows, columns: table[rows[:, None], columns[None, :]]


def _entry(
    k: Kernel, left: Functionals, right: Functionals, dtype: np.dtype
) -> Callable[..., Array]:
    def entry(row: Array, column: Array) -> Array:
        section = lambda x: right.read(lambda y: k(x, y).astype(dtype), column, dtype)
        return left.read(section, row, dtype)

    return entry


def example_points(X: Points) -> Points:
    """`X`, or if it is measurements, points of the shape that they read a function at."""
    return X.kinds[0].points if isinstance(X, Measurements) else X
