"""The product of some sets of points, held as its axes."""

import math
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Int

from jaxkern._errors import InputError
from jaxkern._points.conversion import as_points, host_array
from jaxkern._points.frames import ColumnNames, column_names
from jaxkern._points.sets import Points, PointSet, count, take
from jaxkern._runtime.tracing import array_module, is_concrete


class Grid(PointSet):
    """What `jk.grid` returns. Its rows are the observed cells, and indexing gives plain tuples."""

    axes: tuple[Points, ...]
    gaps: Int[Array | np.ndarray, " g"]  # The numbers of the other cells, rising.
    names: ColumnNames = eqx.field(static=True, default=())  # Those of the columns of the axes.

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return tuple(map(count, self.axes))

    def __len__(self) -> int:
        return math.prod(self.shape) - len(self.gaps)

    def __getitem__(self, rows: Any) -> Any:
        xp = array_module((self, rows))
        places = xp.unravel_index(self.cells(xp.arange(len(self))[rows]), self.shape)
        return tuple(map(take, jax.tree.map(xp.asarray, self.axes), places))

    def __repr__(self) -> str:
        return f"Grid({' × '.join(f'{size:,}' for size in self.shape)}, {len(self.gaps):,} gaps)"

    def expanded(self) -> Points:
        return self[:]

    def cells(self, rows: Any = None) -> Int[Array, " r"]:
        """The number of the cell of each row; by default of all."""
        xp = array_module((self.gaps, rows))
        rows = xp.arange(len(self)) if rows is None else rows
        if not len(self.gaps):
            return rows
        rows_before = xp.asarray(self.gaps) - xp.arange(len(self.gaps))
        return rows + xp.searchsorted(rows_before, rows, side="right")

    def cell_of(self, row: Any) -> str:
        """The cell of a row, for a message."""
        return f"cell {tuple(map(int, np.unravel_index(self.cells(row), self.shape)))}"

    def keeping(self, rows: Any) -> "Grid":
        """With only these rows, which rise strictly, and gaps in place of the others."""
        xp, size = array_module((self.gaps, rows)), math.prod(self.shape)
        is_kept = xp.isin(xp.arange(size), self.cells(rows))
        return Grid(self.axes, xp.argsort(is_kept, stable=True)[: size - len(rows)], self.names)

    def gathered(self, table: Any) -> Any:
        """From a table that has the grid's shape and any further axes, the entry of each row."""
        flat = table.reshape(-1, *table.shape[len(self.axes) :])
        return (
            array_module((flat, self.gaps)).asarray(flat)[self.cells()] if len(self.gaps) else flat
        )

    def scattered(self, values: Any, axis: int = 0) -> Array:
        """The inverse of `gathered` along one axis, with 0 in the gaps."""
        before, after = values.shape[:axis], values.shape[axis + 1 :]
        if len(self.gaps):
            zeros = jax.numpy.zeros((*before, math.prod(self.shape), *after), values.dtype)
            values = zeros.at[(*[slice(None)] * axis, self.cells())].set(values)
        return values.reshape(*before, *self.shape, *after)


def grid(*axes: Any, observed: Any = None) -> Grid:
    """The set of all tuples with one point from each axis, the last varying fastest.

    It stores only its axes, which may hold any points. Targets, weights, predictions and variances
    on it have its `shape`. Under a `jk.tensor` of kernels it is solved by `jk.solvers.Kronecker`.

    Args:
        axes: A set of points for each axis.
        observed: A concrete mask of the grid's shape. Targets in the gaps are ignored, and may be
            NaN. A model answers in every cell; other functions see only the observed ones.

    >>> y = np.array([[1.0, 2.0, 3.0], [2.0, np.nan, 6.0]])
    >>> X = jk.grid([1.0, 2.0], [1.0, 2.0, 3.0], observed=~np.isnan(y))
    >>> jk.ridge(jk.tensor(jk.linear(), jk.linear()), X, y, 0.01).predict(X).round(1).tolist()
    [[1.0, 2.0, 3.0], [2.0, 4.0, 6.0]]
    """
    if not axes:
        raise InputError("grid needs at least one axis.")
    sets = tuple(as_points(axis, f"axis {number}") for number, axis in enumerate(axes))
    shape, index = tuple(map(count, sets)), jax.dtypes.canonicalize_dtype(int)
    if math.prod(shape) > np.iinfo(index).max:
        raise InputError(f"A grid of shape {shape} has more cells than {index} can number.")
    if observed is None:
        return Grid(sets, np.zeros(0, index), column_names(axes))
    if not is_concrete(observed):
        raise InputError("observed cannot be traced. Make the grid outside, or use weights of 0.")
    if (mask := host_array(observed, "observed")).dtype != bool or mask.shape != shape:
        raise InputError(
            f"observed must be a boolean mask of the grid's shape {shape}, such as ~np.isnan(y), "
            f"but it holds {mask.dtype} and has shape {mask.shape}."
        )
    if not mask.any():
        raise InputError("No cell of the grid is observed; at least 1 is needed.")
    return Grid(sets, np.flatnonzero(~mask).astype(index), column_names(axes))


def axes_or_points(X: Points) -> Points:
    """What has the layout, the columns and the range of the points of `X`."""
    return X.axes if isinstance(X, Grid) else X


def names_of(X: Any) -> ColumnNames:
    """`column_names`, which for a grid are those of its tuples."""
    return X.names if isinstance(X, Grid) else column_names(X)
