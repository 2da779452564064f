"""The cells of a table as people hold it: numbers, categories, dates and durations, with gaps."""

import datetime
import decimal
import numbers
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from narwhals import dependencies

from jaxkern._errors import InputError
from jaxkern._points.frames import column_names, is_categorical, is_column, is_frame, named_columns

# Saved files hold these names.
NUMBER, CATEGORY, DURATION = "numbers", "categories", "durations"
DATE, INSTANT = "dates with no time zone", "dates with a time zone"
_DAY = np.timedelta64(1, "D")
_TIMES = datetime.date | datetime.timedelta | np.datetime64 | np.timedelta64
_PLAIN_NUMBERS = numbers.Real | decimal.Decimal | np.bool_


class Cells(NamedTuple):
    """One column. Its `kind` is `None` if every cell is missing."""

    kind: str | None
    values: np.ndarray  # Floats, text, or dates in UTC. Durations are floats, in days.
    is_missing: np.ndarray


def columns_of(X: Any) -> dict[str | None, Any] | None:
    """The columns of a frame by name, or one under `None`. It is `None` for any other points."""
    if is_frame(X):
        names, columns = column_names(X)[0] or (), named_columns(X, "X")
        return {name: column for name, (column, _) in zip(names, columns, strict=True)}
    if dependencies.is_pandas_like_index(X):
        return {None: X.to_series()}
    if isinstance(X, list) and X and isinstance(X[0], _TIMES):
        return {None: np.asarray(X)}
    is_dates = isinstance(X, np.ndarray) and X.dtype.kind in "mM" and X.size == len(X)
    return {None: X.ravel()} if is_dates else {None: X} if is_column(X) else None


def read(column: Any, name: str, *, as_categories: bool = False) -> Cells:
    if isinstance(column, np.ndarray):
        is_objects = as_categories or column.dtype == object
        return (
            _of_objects(column.tolist(), name, as_categories) if is_objects else _of_array(column)
        )
    series = nw.from_native(column, series_only=True)
    if as_categories or is_categorical(column):
        return _of_objects(series.to_list(), name, is_category=True)
    if isinstance(dtype := series.dtype, nw.Datetime):
        is_missing = series.is_null().to_numpy()
        counts = np.zeros(len(series), int)
        counts[~is_missing] = series.drop_nulls().dt.timestamp(unit := _unit(dtype)).to_numpy()
        return Cells(INSTANT if dtype.time_zone else DATE, counts.astype(f"M8[{unit}]"), is_missing)
    if isinstance(dtype, nw.Duration) or dtype.is_integer() or dtype.is_float():
        is_missing = series.is_null().to_numpy()
        known = _of_array(series.filter(~series.is_null()).to_numpy())
        values = np.full(len(series), np.nan)
        values[~is_missing] = known.values
        return Cells(known.kind, values, np.isnan(values))
    return _of_objects(series.to_list(), name)


def days_since(dates: np.ndarray, origin: np.datetime64) -> np.ndarray:
    """Nanoseconds count apart, as a difference in them overflows after 292 years."""
    coarse = dates.astype("M8[us]")
    return (coarse - origin) / _DAY + (dates - coarse) / _DAY


def as_text(value: Any) -> str:
    """A category by its name. A code that a gap has turned into a float is still that code."""
    is_whole = isinstance(value, float) and value.is_integer()
    return str(int(value) if is_whole else value)


def is_missing(cell: Any) -> bool:
    """NaN and NaT differ from themselves, and comparing pandas.NA gives neither true nor false."""
    differs = cell != cell
    return cell is None or not isinstance(differs, bool | np.bool_) or bool(differs)


def _unit(dtype: Any) -> Any:
    return "ns" if dtype.time_unit == "ns" else "us"


def _of_array(values: np.ndarray) -> Cells:
    if values.dtype.kind == "M":
        fine = values.astype(np.promote_types(values.dtype, "M8[us]"))
        return Cells(DATE, fine, np.isnat(values))
    kind, floats = NUMBER, values
    if values.dtype.kind == "m":  # A month or a year becomes its average length.
        is_uneven = np.datetime_data(values.dtype)[0] in ("M", "Y")
        kind, floats = DURATION, (values.astype("m8[s]") if is_uneven else values) / _DAY
    return Cells(None if np.isnan(floats).all() else kind, floats, np.isnan(floats))


def _of_objects(cells: list[Any], name: str, is_category: bool = False) -> Cells:
    if any(isinstance(cell, list | dict | np.ndarray) for cell in cells):
        raise InputError(f"{name} holds lists or records. Give each of their parts a column.")
    gaps = np.array(list(map(is_missing, cells)), bool)
    known = [cell for cell, is_gap in zip(cells, gaps, strict=True) if not is_gap]
    kinds = {CATEGORY} if is_category else set(map(_kind, known))
    kind = kinds.pop() if len(kinds) == 1 else CATEGORY
    if not known:
        return Cells(None, np.full(len(cells), np.nan), gaps)
    convert, dtype = _CONVERSIONS[kind]
    values = np.full(len(cells), convert(known[0]), dtype)
    values[~gaps] = list(map(convert, known))
    return Cells(kind, values, gaps)


def _kind(cell: Any) -> str:
    if isinstance(cell, datetime.timedelta | np.timedelta64 | datetime.time):
        return DURATION
    if isinstance(cell, datetime.date | np.datetime64) or hasattr(cell, "start_time"):
        return INSTANT if getattr(cell, "tzinfo", None) else DATE
    return NUMBER if isinstance(cell, _PLAIN_NUMBERS) else CATEGORY


def _as_days(cell: Any) -> float:
    if isinstance(cell, np.timedelta64):
        return float(_of_array(np.array([cell])).values[0])
    if isinstance(cell, datetime.time):  # The time since midnight.
        cell = datetime.datetime.combine(datetime.date.min, cell, None) - datetime.datetime.min
    return float(cell / datetime.timedelta(days=1))


_CONVERSIONS: dict[str, tuple[Any, Any]] = {
    NUMBER: (float, float),
    CATEGORY: (as_text, object),
    DURATION: (_as_days, float),
    DATE: (lambda cell: np.datetime64(getattr(cell, "start_time", cell), "us"), "M8[us]"),
    INSTANT: (lambda cell: cell.astimezone(datetime.UTC).replace(tzinfo=None), "M8[us]"),
}
