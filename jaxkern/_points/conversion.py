"""From data as people hold it to checked arrays.

NumPy input stays on the host, uncopied, so that a solver can stream a memory map. Whatever
keeps such input must copy it, as `owned` and `cast` do.
"""

import datetime
import numbers
from collections.abc import Iterable
from typing import Any, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxkern._errors import InputError
from jaxkern._points.frames import (
    ENCODE,
    SUBTRACT_A_DATE,
    ColumnNames,
    column_values,
    is_categorical,
    is_column,
    is_frame,
    is_whole,
    match_columns,
    named_columns,
    refuse_dates,
    row_names,
)
from jaxkern._points.precision import all_finite, is_floating
from jaxkern._points.sets import Point, Points, is_point_set, is_symbolic, parts, singleton
from jaxkern._runtime.placement import without_explicit_axes
from jaxkern._runtime.tracing import is_concrete

Numbers: TypeAlias = np.ndarray | jax.Array

_DATES = datetime.date | datetime.timedelta | datetime.time | np.datetime64 | np.timedelta64


def as_numbers(value: Any, name: str) -> Numbers:
    """`value` as an array of finite real numbers."""
    array = _as_array(value, name)
    _require_real(array.dtype, name)
    if is_concrete(array) and is_floating(array) and not all_finite(array):
        if not array.ndim:
            raise InputError(f"{name} must be finite, but is {array} (NaN or infinite).")
        raise InputError(
            f"{name} has a NaN or infinite value in row {_first_bad_row(array)}. Drop or fill in "
            "such rows."
        )
    return array


def as_target_numbers(y: Any, name: str) -> Numbers:
    """`as_numbers`, with the cure for labels in place of that for points made of text."""
    try:
        return as_numbers(y, name)
    except InputError:
        refuse_labels(y, name)
        raise


def refuse_labels(y: Any, name: str) -> None:
    if isinstance(y, str):
        raise InputError(f"{name} must be the targets themselves, as in frame[{y!r}].") from None
    if holds_text(y):
        raise InputError(
            f"{name} holds text or categories, not numbers. For class labels, use jk.classify or "
            "KernelClassifier."
        ) from None


def holds_text(value: Any) -> bool:
    """Whether a frame, a column, an array or a list has text or categories."""
    if is_frame(value):
        return any(holds_text(column) for column, _ in named_columns(value, ""))
    if is_column(value) and is_categorical(value):
        return True
    if isinstance(value, Numbers) and value.dtype != object:
        return value.dtype.kind in "UST"
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        return False
    is_cells = isinstance(value, list | tuple) or hasattr(value, "__array__")
    return is_cells and any(isinstance(cell, str) for cell in np.asarray(value, object).flat)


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
    if is_symbolic(X):
        raise InputError(
            f"{name} has a symbolic number of rows, which only a model's predict and variance "
            "take. Export this call for a fixed number."
        )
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
    if isinstance(x, jax.core.Tracer) and x.dtype.kind in "bif":  # As from one kernel to the next.
        return without_explicit_axes(x)  # type: ignore[arg-type]

    def convert(path: Any, part: Any) -> Any:
        if is_point_set(part):
            return part.expanded()
        label = name + jax.tree_util.keystr(path)
        array = as_numbers(part, label)
        _require_integers_fit(array, label)
        # A bare float stays weakly typed, so that it follows the precision of the other data.
        return jnp.asarray(part) if type(part) is float else array

    point = jax.tree.map_with_path(convert, x, is_leaf=is_whole)
    if not parts(point):
        raise InputError(f"{name} holds no numbers: it is {x!r}.")
    return point


def as_row(x: Point, columns: ColumnNames) -> Points:
    """The set of the one point `x`. The row of a frame is put in the order of `columns`."""
    return match_columns(singleton(as_point(x, "x")), row_names(x, columns), columns, "x")


def refuse_disguised(value: Any, name: str) -> None:
    """Raise for masked cells and dates, which NumPy and scikit-learn would read as numbers."""
    if is_frame(value):
        for column in named_columns(value, name):
            refuse_disguised(*column)
    elif is_column(value):
        refuse_dates(value, name)
    if _has_masked(value):
        as_numbers(np.where(np.ma.getmaskarray(np.ma.array(value)), np.nan, 0), name)
    if isinstance(value, list | tuple | np.ndarray) or is_column(value):
        cells = np.asarray(value)
        for item in _kinds_of_item(cells) if cells.dtype == object else cells.flat[:1]:
            if isinstance(item, _DATES):
                _require_numeric(item, name)


def _as_array(value: Any, name: str) -> Numbers:
    if isinstance(value, jax.Array):
        return without_explicit_axes(value)
    if is_frame(value):
        return _from_frame(value, name)
    if is_column(value):
        value = column_values(value, name)
    if isinstance(value, list | tuple) and not is_concrete(value):
        return jnp.asarray(value)
    if isinstance(value, list | tuple) and value:
        _require_numeric(value[0], name)  # NumPy would read a graph as the list of its nodes.
    array = host_array(value, name)
    if array.dtype == object:
        array = _from_objects(array, name)
    if _has_masked(value):
        _require_real(array.dtype, name)
        return np.where(np.ma.getmaskarray(np.ma.array(value)), np.nan, array)
    if array.dtype == np.longdouble:
        return array.astype(float)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def host_array(value: Any, name: str) -> np.ndarray:
    """`np.asarray`, with the cure for each way in which it fails."""
    try:
        return np.asarray(value)
    except ValueError as error:
        raise InputError(f"The rows of {name} differ in length. {ENCODE}") from error
    except (TypeError, RuntimeError) as error:
        if not hasattr(value, "__dlpack__"):
            raise
        raise InputError(
            f"NumPy cannot read {name}, an array of {type(value).__module__.partition('.')[0]}. "
            f"Pass jax.numpy.from_dlpack({name}), after .detach() if it records gradients."
        ) from error


def _from_frame(frame: Any, name: str) -> np.ndarray:
    columns = [(column_values(*named), named[1]) for named in named_columns(frame, name)]
    if not columns:
        raise InputError(f"{name} has no columns.")
    is_clean = lambda values: values.dtype.kind in "biuf" and np.isfinite(values).all()
    return np.stack([v if is_clean(v) else as_numbers(v, label) for v, label in columns], axis=1)


def _has_masked(value: Any) -> bool:
    rows = value if isinstance(value, list | tuple) else [value]
    return any(isinstance(row, np.ma.MaskedArray) and np.ma.is_masked(row) for row in rows)


def _kinds_of_item(array: np.ndarray) -> Iterable[Any]:
    """One item of each type in an array of objects."""
    return {(type(item), getattr(item, "dtype", None)): item for item in array.flat}.values()


def _from_objects(array: np.ndarray, name: str) -> np.ndarray:
    for item in _kinds_of_item(array):
        _require_numeric(item, name)
    try:
        return array.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"Each cell of {name} must be one real number: {error}.") from error


def _require_real(dtype: np.dtype, name: str) -> None:
    if not (dtype.kind in "biu" or jnp.issubdtype(dtype, jnp.floating)):
        advice = dict.fromkeys("UST", ENCODE) | dict.fromkeys("mM", SUBTRACT_A_DATE)
        cure = advice.get(dtype.kind, "Convert it to real numbers first.")
        raise InputError(f"{name} holds {dtype} values, not real numbers. {cure}")


def _require_numeric(item: Any, name: str) -> None:
    if isinstance(item, np.generic | np.ndarray) and item.dtype != object:
        return _require_real(item.dtype, name)
    if isinstance(item, numbers.Number | list | tuple | range | None) or hasattr(item, "__array__"):
        return
    if isinstance(item, dict):
        advice = "Give a set of dict points as one dict of arrays."
    elif hasattr(item, "toarray"):
        advice = "Make sparse features dense with .toarray(); for graphs use jk.graphs.encode."
    elif hasattr(item, "collect"):
        advice = "Collect a lazy frame first."
    elif type(item).__name__ == "NAType":
        advice = "Drop or fill in the rows with missing values."
    else:
        advice = SUBTRACT_A_DATE if isinstance(item, _DATES) else ENCODE
    raise InputError(f"{name} holds {type(item).__name__} objects, not numbers. {advice}")


def _first_bad_row(array: Numbers) -> int:
    xp = array.__array_namespace__()
    with jax.ensure_compile_time_eval():
        return int(xp.argmin(xp.isfinite(array).all(axis=tuple(range(1, array.ndim)))))


def _require_integers_fit(array: Numbers, name: str) -> None:
    limits = np.iinfo(jnp.result_type(int))
    if array.dtype.kind not in "iu" or np.can_cast(array.dtype, limits.dtype):
        return
    if not array.size or not is_concrete(array):
        return
    with jax.ensure_compile_time_eval():
        extreme = max(int(array.max()), int(array.min()), key=lambda n: max(n, ~n))
    if not limits.min <= extreme <= limits.max:
        raise InputError(
            f"{name} holds the integer {extreme}, which does not fit {limits.dtype}. "
            'Subtract an offset, or call jax.config.update("jax_enable_x64", True).'
        )
