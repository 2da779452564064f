"""The cells of a table as people hold it: numbers, categories, dates and durations, with gaps."""

import datetime
import decimal
import numbers
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from narwhals import dependencies

from jaxkern._errors import InputError, warn
from jaxkern._points.frames import column_names, is_categorical, is_column, is_frame, named_columns
from jaxkern._points.text import is_blank, parsed

# Saved files hold these names.
NUMBER, CATEGORY, DURATION = "numbers", "categories", "durations"
DATE, INSTANT = "dates with no time zone", "dates with a time zone"
NAME_THE_ZONE = "For a local clock, use pandas.to_datetime(column, utc=True).dt.tz_convert(zone)."
_DAY = np.timedelta64(1, "D")
_TIMES = datetime.date | datetime.timedelta | np.datetime64 | np.timedelta64
_PLAIN_NUMBERS = numbers.Real | decimal.Decimal | np.bool_


class Cells(NamedTuple):
    """One column. Its `kind` is `None` if every cell is missing."""

    kind: str | None
    values: np.ndarray  # Floats, text, or dates in UTC. Durations are floats, in days.
    is_missing: np.ndarray
    text: np.ndarray | None = None  # The cells as given, with "" for a gap, if they were text.
    zone: str | None = None

    def take(self, rows: Any) -> "Cells":
        text = None if self.text is None else self.text[rows]
        return Cells(self.kind, self.values[rows], self.is_missing[rows], text, self.zone)

    @property
    def is_unread(self) -> np.ndarray:
        """Which cells are missing because their text is no number or date."""
        return self.is_missing & (self.text is not None and self.text != "")


def columns_of(X: Any) -> dict[str | None, Any] | None:
    """The columns of a frame by name, or one under `None`. It is `None` for any other points."""
    if is_frame(X):
        names, columns = column_names(X)[0] or (), named_columns(X, "X")
        return {name: column for name, (column, _) in zip(names, columns, strict=True)}
    if dependencies.is_pandas_like_index(X):
        return {None: X.to_series()}
    if isinstance(X, list) and X and isinstance(X[0], _TIMES):
        return {None: np.asarray(X)}
    if isinstance(X, np.ndarray) and X.dtype.kind in "mM" and X.size == len(X):
        return {None: X.ravel()}
    return {None: X} if is_column(X) else None


def read(column: Any, name: str, expected: str | None = None) -> Cells:
    """The cells of a column. `expected` is the kind that it had in training."""
    seen = _as_typed(column, name, expected == CATEGORY)
    if seen.kind != CATEGORY or (is_column(column) and is_categorical(column) and not expected):
        return seen
    text = np.where(seen.is_missing, "", seen.values)
    text[[not cell.strip() for cell in text]] = ""
    if not expected:  # Afterwards, a category that training had must stay one.
        seen = seen._replace(is_missing=text == "")
    if expected != CATEGORY and (values := parsed(text, name, expected is not None)) is not None:
        seen = _of_objects(values, name)
        if seen.kind == CATEGORY:
            raise InputError(f"{name} has dates with a time zone and without. Give each a zone.")
        if seen.kind == INSTANT and seen.zone is None:
            warn(
                f"{name} has several offsets from UTC but names no zone, so its cycles follow UTC. "
                + NAME_THE_ZONE,
                UserWarning,
            )
    seen = seen._replace(text=text)
    if len(rows := np.flatnonzero(seen.is_unread)):
        warn(
            f"{name} is read as {seen.kind or expected}, so text such as {text[rows[0]]!r} in row "
            f"{rows[0]} is missing ({len(rows):,} in all). Correct such cells, or empty them.",
            UserWarning,
        )
    return seen


def is_units(columns: list[Cells]) -> bool:
    """Whether the first row has words, and no value, where the other rows have numbers or dates."""
    measured = [own for own in columns if own.kind not in (None, CATEGORY)]
    has_word = any(own.text is not None and not is_blank(own.text[0]) for own in measured)
    return has_word and all(own.is_missing[0] for own in measured)


def _as_typed(column: Any, name: str, as_categories: bool) -> Cells:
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
        kind = INSTANT if dtype.time_zone else DATE
        return Cells(kind, counts.astype(f"M8[{unit}]"), is_missing, zone=dtype.time_zone)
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
    zones = {str(cell.tzinfo) for cell in known} if kind == INSTANT else set()
    return Cells(kind, values, gaps, zone=zones.pop() if len(zones) == 1 else None)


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
