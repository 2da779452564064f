"""The rows and the columns of a user's table that `fit` learns from."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from jaxkern._data.arguments import per_row
from jaxkern._errors import InputError, warn
from jaxkern._points import cells
from jaxkern._points.cells import CATEGORY, NUMBER, Cells
from jaxkern._points.conversion import holds_text
from jaxkern._points.encoding import Column, Encoding, Table, called, is_plain, read_table
from jaxkern._points.frames import column_names, warn_of_reordered_index

_FEW_CATEGORIES = 20  # More are suspect if most have one row, or all begin with a digit.


class Layout(NamedTuple):
    """What is known of the columns, beyond their numbers."""

    encoding: Encoding | None = None
    names: tuple[str, ...] | None = None
    is_long: bool = False  # Whether a series is past the dense limit, and so needs a state space.
    kept: np.ndarray | None = None  # Which rows are data, if not all are.

    @property
    def time(self) -> tuple[int, Column] | None:
        """The place of the dates among the points, and their column, if only one has dates."""
        dates = [c for c in self.encoding.used if c.is_dates] if self.encoding else []
        return ((self.labels or ()).index(dates[0].label), dates[0]) if len(dates) == 1 else None

    @property
    def is_mixed(self) -> bool:
        """Whether there are categories, dates or gaps."""
        used = [] if self.encoding is None else self.encoding.used
        return any(column.kind != NUMBER or column.has_gaps for column in used)

    @property
    def labels(self) -> tuple[str, ...] | None:
        return (
            self.names if self.encoding is None else tuple(f.label for f in self.encoding.features)
        )


def read_rows(
    X: Any, y: Any, weights: Any, *, has_labels: bool = False
) -> tuple[Any, Any, Any, Layout]:
    """`X` as numbers, `y` and `weights`, less any rows that are not data; and the layout."""
    _refuse_disguised_frame(X)
    names = found[0] if len(found := column_names(X)) == 1 else None
    if has_labels and weights is not None:
        weights = _as_counts(weights)
    if (table := read_table(X)) is None or not table:
        return X, y, weights, Layout(names=names)
    if not (rows := len(next(iter(table.values())).values)):
        raise InputError("X has 0 rows; at least 1 is needed.")
    given = {"labels" if has_labels else "y": y, "weights": weights}
    y, is_kept = (y, np.ones(rows, bool)) if has_labels else _targets(y, rows)
    is_kept[0] &= not cells.is_units(list(table.values()))
    if not is_kept.all():
        warn(
            f"Rows with words in place of their numbers are left out: {np.sum(~is_kept):,} in all, "
            f"from row {is_kept.argmin()}. Drop them first, as with a row of units.",
            UserWarning,
        )
        table = {name: own.take(is_kept) for name, own in table.items()}
        y, weights = (
            np.asarray(a)[is_kept] if np.shape(a)[:1] == (rows,) else a for a in (y, weights)
        )
    is_present = per_row(weights, "weights", int(is_kept.sum())) > 0 if np.ndim(weights) else False
    present = np.asarray(is_present) if np.any(is_present) else slice(None)
    encoding = _encoding({name: own.take(present) for name, own in table.items()})
    is_as_given = is_kept.all() and all(map(is_plain, table.values()))
    for name, own in given.items():
        if not is_as_given or (name != "weights" and own is not y):  # Their labels end here.
            warn_of_reordered_index(X, own, name)
    if is_as_given:
        return X, y, weights, Layout(names=names)
    return (
        encoding.encode(table),
        y,
        weights,
        Layout(encoding, kept=None if is_kept.all() else is_kept),
    )


def _refuse_disguised_frame(X: Any) -> None:
    if isinstance(X, np.ndarray) and X.ndim == 2 and holds_text(X):
        raise InputError("X is an array with text. For categories, pass a data frame instead.")
    if isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind == "f" and np.isnan(X).any():
        raise InputError(
            f"X has a NaN in row {np.isnan(X).any(axis=1).argmax()}. Drop or fill in such rows, or "
            "pass a data frame, whose cells may be missing."
        )


def _as_counts(weights: Any) -> Any:
    """Shares, as boosting gives, would make all rows together count for as little as one."""
    values = np.asarray(per_row(weights, "weights", len(weights) if np.ndim(weights) else 1))
    mean = values[values > 0].mean() if values.any() else 1
    return weights if mean >= 1 else values / mean


def _targets(y: Any, rows: int) -> tuple[Any, np.ndarray]:
    """`y`, with any text read as numbers, and the rows in which it could be."""
    if (columns := cells.columns_of(y)) and holds_text(y):
        seen = [cells.read(own, "y") for own in columns.values()]
        if all(own.kind == NUMBER and len(own.values) == rows for own in seen):
            values = np.column_stack([own.values for own in seen])
            is_read = ~np.any([own.is_unread for own in seen], axis=0)
            return values[:, 0] if None in columns else values, is_read
    return y, np.ones(rows, bool)


def _encoding(table: Table) -> Encoding:
    """Identifiers and empty columns are left out, and so are constants beside a series."""
    columns = [Column.of(name, own) for name, own in table.items()]
    faults = {c.name: fault for c in columns if (fault := _fault(c, table[c.name]))}
    useful = [c for c in columns if c.name not in faults]
    if len(useful) == 1 and useful[0].is_dates and not useful[0].has_gaps:
        kept = [dataclasses.replace(useful[0], cycles=())]  # A series has seasons of its own.
    else:  # A constant stays in the points, so that an array of them has the frame's columns.
        kept = [c for c in columns if faults.get(c.name, "constant") == "constant"]
    if not kept:
        raise InputError(
            "X has nothing to learn from: each column is empty, or text that differs in every "
            "row. Parse dates and numbers first. For strings, pass a kernel from jk.strings."
        )
    if faults:
        warn(
            "These columns of X say nothing of new rows, and are ignored: "
            f"{', '.join(f'{name!r} is {fault}' for name, fault in faults.items())}. Drop them, "
            "or if they hold numbers or dates, parse those first.",
            UserWarning,
        )
    for column in kept:
        rows, count = len(table[column.name].values), len(column.levels)
        is_numbered = all(level[0].isdigit() for level in column.levels if column.is_text)
        if column.is_text and count > _FEW_CATEGORIES and (is_numbered or count > rows / 2):
            warn(
                f"{called(column.name)} is read as {column}, such as {column.levels[0]!r}. If it "
                "holds numbers or dates, parse those first. If not, give it a category type.",
                UserWarning,
            )
    by_name = {column.name: column for column in kept}
    return Encoding.of(by_name.get(name, Column(name, None)) for name in table)


def _fault(column: Column, seen: Cells) -> str | None:
    """Why a column is of no use."""
    if column.kind is None:
        return "empty"
    if seen.is_missing.any():
        return None
    if column.kind == CATEGORY and len(column.levels) == len(seen.values) > 1:
        return "text that differs in every row"
    is_constant = len(column.levels) == 1 or np.all(seen.values == seen.values[0])
    return "constant" if is_constant else None
