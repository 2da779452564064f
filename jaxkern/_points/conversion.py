"""From data as people hold it to checked arrays.

NumPy input stays on the host, uncopied, so that a solver can stream a memory map.
"""

import numbers
from typing import Any, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxkern._errors import InputError
from jaxkern._points.frames import frame_values, is_frame, is_series, is_whole, series_values
from jaxkern._points.sets import Point, Points, is_point_set, parts
from jaxkern._runtime.blocks import host_blocks
from jaxkern._runtime.placement import without_explicit_axes
from jaxkern._runtime.tracing import is_concrete

Numbers: TypeAlias = np.ndarray | jax.Array

_ENCODE = "Turn text into points with jk.strings.encode, and graphs with jk.graphs.encode."


def as_numbers(value: Any, name: str) -> Numbers:
    """`value` as an array of finite real numbers."""
    array = _as_array(value, name)
    if not (array.dtype.kind in "biu" or jnp.issubdtype(array.dtype, jnp.floating)):
        advice = _ENCODE if array.dtype.kind in "UST" else "Convert it to real numbers first."
        raise InputError(f"{name} holds {array.dtype} values, not real numbers. {advice}")
    if is_concrete(array) and jnp.issubdtype(array.dtype, jnp.floating):
        _require_finite(np.asarray(array), name)
    return array


def whole_number(value: Any, name: str, least: int = 0) -> int:
    """A count or a degree. It is structure, so it cannot be traced or learned."""
    if eqx.is_array(value) and is_concrete(value) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, numbers.Real) or not float(value).is_integer() or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, but is {value!r}.")
    return int(float(value))


def as_points(X: Any, name: str = "X") -> Points:
    """`X` as a set of points: arrays, or opaque sets, of one length."""
    if isinstance(X, tuple) and all(isinstance(item, numbers.Number | str) for item in X):
        X = list(X)
    points = as_point(X, name)
    if any(not is_point_set(part) and part.ndim == 0 for part in parts(points)):
        raise InputError(f"{name} must have one row for each point. For a single point, pass [x].")
    lengths = sorted({len(part) for part in parts(points)})
    if len(lengths) > 1:
        raise InputError(f"The parts of {name} have different numbers of rows: {lengths}.")
    if lengths == [0]:
        raise InputError(f"{name} has 0 rows; at least 1 is needed.")
    return points


def as_point(x: Any, name: str) -> Point:
    """`x` with each of its parts an array, or an opaque set."""

    def convert(path: Any, part: Any) -> Any:
        if is_point_set(part):
            return part
        label = name + jax.tree_util.keystr(path)
        array = as_numbers(part, label)
        _require_integers_fit(array, label)
        # A bare float stays weakly typed, so that it follows the precision of the other data.
        return jnp.asarray(part) if type(part) is float else array

    point = jax.tree.map_with_path(convert, x, is_leaf=is_whole)
    if not parts(point):
        raise InputError(f"{name} holds no numbers: it is {x!r}.")
    return point


def _as_array(value: Any, name: str) -> Numbers:
    if isinstance(value, jax.Array):
        return without_explicit_axes(value)
    if is_frame(value):
        return frame_values(value, name)
    if is_series(value):
        return series_values(value, name)
    if isinstance(value, list | tuple) and not is_concrete(value):
        return jnp.asarray(value)
    if np.ma.is_masked(value):
        return value.astype(float).filled(np.nan)
    if isinstance(value, list | tuple) and value:
        _require_numeric(value[0], name)  # NumPy would read a graph as the list of its nodes.
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"The rows of {name} differ in length. {_ENCODE}") from error
    if array.dtype == object:
        for item in array.flat:
            _require_numeric(item, name)
    if array.dtype == object or array.dtype == np.longdouble:
        return array.astype(float)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _require_numeric(item: Any, name: str) -> None:
    if isinstance(item, numbers.Number | list | tuple | range | None) or hasattr(item, "__array__"):
        return
    if isinstance(item, dict):
        advice = "Give a set of dict points as one dict of arrays."
    elif hasattr(item, "toarray"):
        advice = "Make sparse features dense with .toarray(); for graphs use jk.graphs.encode."
    else:
        advice = _ENCODE
    raise InputError(f"{name} holds {type(item).__name__} objects, not numbers. {advice}")


def _require_finite(array: np.ndarray, name: str) -> None:
    if array.ndim == 0:
        if not np.isfinite(array):
            raise InputError(f"{name} must be finite, but is {array} (NaN or infinite).")
        return
    for rows in host_blocks(array):
        finite = np.isfinite(array[rows])
        if not finite.all():
            row = rows.start + np.argwhere(~finite)[0, 0]
            raise InputError(
                f"{name} has a NaN or infinite value in row {row}. Drop or fill in such rows."
            )


def _require_integers_fit(array: Numbers, name: str) -> None:
    limits = np.iinfo(jnp.result_type(int))
    if array.dtype.kind not in "iu" or np.can_cast(array.dtype, limits.dtype):
        return
    if array.size and is_concrete(array):
        host = np.asarray(array)
        for extreme in int(host.min()), int(host.max()):
            if not limits.min <= extreme <= limits.max:
                raise InputError(
                    f"{name} holds the integer {extreme}, which does not fit {limits.dtype}. "
                    'Subtract an offset, or call jax.config.update("jax_enable_x64", True).'
                )
