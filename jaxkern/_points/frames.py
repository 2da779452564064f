"""Data frames of pandas, Polars and Arrow: their columns, and matching those by name."""

import copy
import datetime
from collections.abc import Iterable
from typing import Any, TypeAlias

import jax
import narwhals.stable.v2 as nw
import numpy as np
from narwhals import dependencies

from jaxkern._errors import InputError, warn
from jaxkern._points.sets import Point, Points, is_point_set
from jaxkern._runtime.tracing import is_concrete

ColumnNames: TypeAlias = tuple[tuple[str, ...] | None, ...]  # One entry for each part of a set.

ENCODE = "Turn text into points with jk.strings.encode, and graphs with jk.graphs.encode."
SUBTRACT_A_DATE = (
    "Subtract a start from dates, and divide by a unit: (t - start) / np.timedelta64(1, 'D')."
)
_USE_CODES = (
    "jk.fit takes such frames as X, and so do ridge and learn with jk.group or jk.categorical. "
    "Elsewhere, give those kernels a code for each category, as pandas.factorize does."
)


def is_whole(node: Any) -> bool:
    """Lists hold the numbers of one array, where tuples and dicts hold the parts of a point."""
    return isinstance(node, list) or is_point_set(node)


def is_frame(value: Any) -> bool:
    return dependencies.is_into_dataframe(value)


def is_column(value: Any) -> bool:
    return dependencies.is_into_series(value)


def is_categorical(column: Any) -> bool:
    return nw.from_native(column, series_only=True).dtype in (nw.Categorical, nw.Enum)


def has_own_kind(column: Any) -> bool:
    """Whether its type says that it holds categories, dates or durations."""
    return is_categorical(column) or nw.from_native(column, series_only=True).dtype.is_temporal()


def holds_numbers(column: Any) -> bool:
    """Whether it has no text, categories or dates. A column of objects may have any."""
    if _is_numpy(column):
        return True
    cells = nw.from_native(column, series_only=True)
    is_other = lambda cell: isinstance(cell, str | datetime.date | datetime.timedelta)
    return not has_own_kind(column) and (cells.dtype.is_numeric() or not any(map(is_other, cells)))


def places_of(names: Iterable[str], labels: tuple[str, ...], user: str) -> tuple[int, ...]:
    """The position of each name among the columns."""
    for name in names:
        if labels.count(name) != 1:
            fault = "several have" if name in labels else "none has"
            raise InputError(
                f"{user} asks for the column {name!r}, but {fault} that name. The columns are "
                f"{list(labels)}."
            )
    return tuple(map(labels.index, names))


def is_series(value: Any) -> bool:
    """Whether it is a column with an index, as the row of a pandas frame is."""
    return dependencies.is_pandas_like_series(value)


def named_columns(frame: Any, name: str) -> list[tuple[Any, str]]:
    """Each column of a frame, and what a message calls it."""
    if dependencies.is_pandas_like_dataframe(frame):  # Narwhals refuses names that repeat.
        columns = [column for _, column in frame.items()]
    elif dependencies.is_pyarrow_table(frame):
        columns = frame.columns
    else:
        columns = [column.to_native() for column in nw.from_native(frame).iter_columns()]
    return [
        (c, f"Column {label!r} of {name}") for c, label in zip(columns, _labels(frame), strict=True)
    ]


def _labels(frame: Any) -> Iterable[Any]:
    if dependencies.is_pyarrow_table(frame):
        return frame.column_names
    is_pandas = dependencies.is_pandas_like_dataframe(frame)
    return (frame if is_pandas else nw.from_native(frame)).columns


def _is_numpy(column: Any) -> bool:
    """Whether it holds plain NumPy numbers, which need none of the slower checks."""
    return isinstance(dtype := getattr(column, "dtype", None), np.dtype) and dtype.kind in "biuf"


def refuse_dates(column: Any, name: str) -> None:
    """As numbers, dates are counts of a unit that differs from one table to the next."""
    if not _is_numpy(column) and nw.from_native(column, series_only=True).dtype.is_temporal():
        raise InputError(f"{name} holds dates or durations, not numbers. {SUBTRACT_A_DATE}")


def column_values(column: Any, name: str) -> np.ndarray:
    """A column as a NumPy array, unless it holds dates, categories or text, or has a gap."""
    if _is_numpy(column):
        return column.to_numpy()
    refuse_dates(column, name)
    series = nw.from_native(column, series_only=True)
    missing = np.flatnonzero(series.is_null().to_numpy())
    if is_categorical(column):
        raise InputError(f"{name} holds categories, not numbers. {_USE_CODES}")
    if series.dtype == nw.String and len(missing) < len(series):
        raise InputError(f"{name} holds text, not numbers. {_USE_CODES} {ENCODE}")
    if missing.size:
        raise InputError(
            f"{name} has a NaN or missing value in row {missing[0]}. Drop or fill in such rows."
        )
    if not is_series(column):
        return series.to_numpy()
    column = column.infer_objects()
    is_nullable = column.dtype.kind in "biuf" and not _is_numpy(column)
    return column.to_numpy(float if is_nullable else None)


def column_names(X: Any) -> ColumnNames:
    """For each part of `X`, its column names if it is a frame, or a set made from one."""

    def names(part: Any) -> tuple[str, ...] | None:
        if is_frame(part):
            return tuple(map(str, _labels(part)))
        return getattr(part, "columns", None) if is_point_set(part) else None

    return tuple(map(names, jax.tree.leaves(X, is_leaf=is_whole)))


def row_names(x: Point, expected: ColumnNames) -> ColumnNames:
    """`column_names` for one point, whose parts may be rows of frames.

    The index 0, 1, … that a Series gets by default names nothing, unless the columns are so named.
    """
    known = {label for labels in expected for label in labels or ()}

    def names(part: Any) -> tuple[str, ...] | None:
        labels = tuple(map(str, part.index)) if is_series(part) else ()
        is_default = labels == tuple(map(str, range(len(labels))))
        return None if is_default and not known.issuperset(labels) else labels or None

    return tuple(map(names, jax.tree.leaves(x, is_leaf=is_whole)))


def match_columns(X: Points, found: ColumnNames, expected: ColumnNames, name: str) -> Points:
    """The converted set `X`, whose columns had the names `found`, in the order of `expected`."""
    if len(found) != len(expected) or not any(found):
        return X
    arrays, layout = jax.tree.flatten(X, is_leaf=is_point_set)
    return jax.tree.unflatten(
        layout,
        [
            _reordered(part, own, wanted, name) if own and wanted and own != wanted else part
            for part, own, wanted in zip(arrays, found, expected, strict=True)
        ],
    )


def _reordered(part: Any, found: tuple[str, ...], expected: tuple[str, ...], name: str) -> Any:
    if sorted(found) == sorted(expected) and len(set(expected)) == len(expected):
        order = np.array([found.index(label) for label in expected])
        reordered = part.with_columns(order) if is_point_set(part) else part[:, order]
        if reordered is not None:
            return reordered
    raise InputError(
        f"{name} has the {len(found)} columns {list(found)}, but the {len(expected)} columns "
        f"{list(expected)} are expected. Select or rename them, or pass an array."
    )


def warn_of_reordered_index(X: Any, y: Any, name: str = "y") -> None:
    """Rows are paired by position. Warn if the labels of `X` and `y` would pair them otherwise."""
    if (index := _index(y)) is None:
        return
    for own in X.rows if isinstance(X, Labels) else row_labels(X):
        # Labels of two sorts, such as names and row numbers, say nothing of each other.
        if len(own) != len(index) or own.dtype.kind != index.dtype.kind:
            continue
        if len(rows := np.flatnonzero((own != index) & (own == own))):
            is_reordered = set(own.tolist()) == set(index.tolist())
            fault = "the index of X in another order" if is_reordered else "another index than X"
            return warn(
                f"{name} has {fault}, with {index[rows[0]]} where X has {own[rows[0]]}, but rows "
                f"are paired by position. Pass {name}.loc[X.index] to pair them by index, or "
                f"{name}.to_numpy().",
                UserWarning,
            )


def row_labels(X: Any) -> list[np.ndarray]:
    """Whatever names the rows of `X`: the index of each part, or else a lone column of dates."""
    found = []
    for part in jax.tree.leaves(X, is_leaf=is_whole):
        found += [] if (index := _index(part)) is None else [index]
        is_dates = getattr(getattr(part, "dtype", None), "kind", "") == "M" and np.ndim(part) == 1
        if is_dates and not any(own.dtype.kind == "M" for own in found):
            found.append(_plain(part))
    return found


class Labels:
    """The labels of the rows and the outputs that an answer is for, to check a later y against.

    All are equal, so that as a static field they cause no compilation.
    A model keeps no index, so its own rows are known by their `targets`.
    """

    def __init__(self, X: Any = None, outputs: tuple[str, ...] | None = None, targets: Any = None):
        self.rows, self.outputs = row_labels(X), outputs
        self.targets = np.asarray(targets) if targets is not None and is_concrete(targets) else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Labels)

    def __hash__(self) -> int:
        return 0

    def check(self, y: Any) -> None:
        warn_of_reordered_index(self, y)
        if self.outputs and (found := output_names(y)) not in (None, self.outputs):
            raise InputError(
                f"y has the columns {list(found or ())}, but the model's outputs are "
                f"{list(self.outputs)}. Select or rename them, or pass an array."
            )

    def check_order(self, values: Any) -> None:
        if (own := self.targets) is None or not is_concrete(values) or values.size != own.size:
            return
        given = np.asarray(values, own.dtype).reshape(own.shape)
        if (given != own).any() and np.array_equal(np.sort(given, 0), np.sort(own, 0)):
            warn(
                "y holds the training targets in another order, but rows are paired by position. "
                "Pass them in the order of the training rows.",
                UserWarning,
            )


class HeldFrame:
    """A copy of a frame, which as a static field is equal only to itself."""

    def __init__(self, frame: Any):
        self.copy = copy.deepcopy(frame)


def output_names(y: Any) -> tuple[str, ...] | None:
    """The names of the targets, if they are several columns of a frame."""
    return names if is_frame(y) and len(names := tuple(map(str, _labels(y)))) > 1 else None


def _index(value: Any) -> np.ndarray | None:
    has_index = is_series(value) or dependencies.is_pandas_like_dataframe(value)
    if not has_index:
        return None
    return None if value.index.nlevels == 1 and value.index.hasnans else _plain(value.index)


def _plain(labels: Any) -> np.ndarray:
    """Dates with a zone come in UTC."""
    return np.asarray(getattr(labels, "values", labels))
