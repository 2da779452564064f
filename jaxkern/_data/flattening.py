"""From the `(n, q)` arguments of a matrix kernel to the flat rows that a solver sees."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxkern._errors import InputError
from jaxkern._kernel.base import Kernel
from jaxkern._measurements.sets import plain_points, rows_per_point
from jaxkern._parameters.stored import natural
from jaxkern._points.conversion import Numbers, as_numbers
from jaxkern._points.grid import Grid
from jaxkern._points.sets import Points, count
from jaxkern._runtime.tracing import array_module, is_concrete


def flat_targets(k: Kernel, y: Any, weights: Numbers | None, X: Points) -> Any:
    """`y` with a row for each of `X`. Where the flat `weights` are 0, it may be NaN."""
    y = y if weights is None else _without_absent(y, weights)
    if not (outputs := rows_per_point(X)):
        return y
    _refuse_missing(y)
    targets, shape = as_numbers(y, "y"), (count(plain_points(X)), *outputs)
    if targets.shape != shape and (*targets.shape, 1) != shape:
        raise InputError(
            f"{k} has {shape[1]} outputs and X has {shape[0]} rows, so y must have shape {shape}, "
            f"but it has shape {targets.shape}. Give a missing target a weight of 0."
        )
    return targets.ravel()


def flat_values(value: Any, name: str, X: Points) -> Any:
    """Numbers for each point, each output or both, as one for each row of `X`."""
    if isinstance(X, Grid) and np.ndim(natural(value)):
        return observed_values(natural(value), name, X)
    if not (outputs := rows_per_point(X)) or not (values := as_numbers(natural(value), name)).ndim:
        return value
    n, q = count(plain_points(X)), *outputs
    if values.shape not in ((n,), (n, 1), (1, q), (n, q)):
        raise InputError(
            f"{name} must be one number, or have shape ({n},) for the points, (1, {q}) for the "
            f"outputs or ({n}, {q}) for both, but it has shape {values.shape}."
        )
    return array_module(values).broadcast_to(values.reshape(len(values), -1), (n, q)).ravel()


def observed_values(
    value: Any, name: str, X: Grid, has_outputs: bool = False, loss: Any = None
) -> Numbers:
    """From a table of the grid's shape, the entries outside its gaps."""
    table = as_numbers(value, name) if (table := with_nans(value)) is None else table
    if table.shape[: len(X.shape)] != X.shape or table.ndim > len(X.shape) + has_outputs:
        raise InputError(f"{name} must have the grid's shape {X.shape}, but has {table.shape}.")
    values = X.gathered(table)
    if not is_concrete(values):
        return values
    is_bad = np.isnan(values) if loss is not None and loss.takes_open_ends else ~np.isfinite(values)
    if is_bad.any():
        raise InputError(
            f"{name} is NaN or infinite in {X.cell_of(np.argwhere(is_bad)[0, 0])}, which is not a "
            "gap. Mark the gaps, as with jk.grid(..., observed=~np.isnan(y))."
        )
    return values


def is_by_output(value: Any, X: Points) -> bool:
    """Whether `value` has one number for each output at the points `X`."""
    outputs = rows_per_point(X)
    return bool(outputs) and as_numbers(natural(value), "penalty").shape == (1, *outputs)


def _without_absent(y: Any, weights: Numbers) -> Any:
    """`y`, with 0 for what is missing in a row of weight 0. Other faults are left to be found."""
    values = with_nans(y)
    if values is None or not values.ndim or values.size % len(weights):
        return y
    if is_concrete(values) and np.isfinite(values).all():
        return y
    xp, table = array_module((values, weights)), values.reshape(len(weights), -1)
    return xp.where((xp.asarray(weights)[:, None] == 0) & ~xp.isfinite(table), 0, table).reshape(
        values.shape
    )


def _refuse_missing(y: Any) -> None:
    values = with_nans(y) if is_concrete(y) else None
    if values is not None and values.ndim == 2 and np.isnan(values).any():
        row, output = np.argwhere(np.isnan(values))[0]
        raise InputError(
            f"y has a NaN for output {output} in row {row}. Give a missing target a weight of 0, "
            "as with weights=~np.isnan(y)."
        )


def with_nans(y: Any) -> Any:
    """`y` as an array, with NaN for a missing or masked cell. `None` if it holds no numbers."""
    try:
        if not is_concrete(y):
            return jnp.asarray(y)
        values = np.asanyarray(y)
        if values.dtype == object:  # As from a frame of nullable columns.
            cells = [np.nan if type(cell).__name__ == "NAType" else cell for cell in values.flat]
            values = np.array(cells, float).reshape(values.shape)
        if np.ma.is_masked(values):
            values = np.ma.filled(values + 0.0, np.nan)
        return np.asarray(values) if values.dtype.kind in "biuf" else None
    except (TypeError, ValueError):
        return None
