"""From a table with categories, dates and gaps to a matrix of numbers, the same way each time."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxkern._errors import InputError
from jaxkern._points import cells
from jaxkern._points.cells import CATEGORY, DATE, INSTANT, NUMBER, Cells
from jaxkern._points.frames import column_names, is_frame

CALENDAR = {"day": 1.0, "week": 7.0, "year": 365.2425}  # In days.
_MOST_DATES_PAIRED = 4
_UNSEEN, _MISSING = -1, -2  # Codes that no category has.


class Feature(NamedTuple):
    """A column of the matrix."""

    label: str
    sources: tuple[str | None, ...]  # The columns of the table that it is made from.
    is_category: bool = False


@dataclasses.dataclass(frozen=True)
class Column:
    """How one column of the table is encoded. With no `kind` it is ignored."""

    name: str | None
    kind: str | None
    middle: int | float = 0  # It fills gaps. Dates count days from it, in microseconds here.
    levels: tuple[str, ...] = ()
    has_gaps: bool = False
    cycles: tuple[str, ...] = ()

    @classmethod
    def of(cls, name: str | None, seen: Cells, is_alone: bool) -> "Column":
        known, has_gaps = seen.values[~seen.is_missing], bool(seen.is_missing.any())
        if not len(known):
            return cls(name, None)
        if seen.kind == CATEGORY:
            levels = tuple(sorted(set(known)))
            is_identifier = len(levels) == len(known) > 1 and not has_gaps
            return cls(name, None) if is_identifier else cls(name, CATEGORY, levels=levels)
        middle = np.sort(known)[len(known) // 2]
        if seen.kind not in (DATE, INSTANT):
            return cls(name, seen.kind, float(middle), has_gaps=has_gaps)
        column = cls(name, seen.kind, int(middle.astype("M8[us]").astype(int)), has_gaps=has_gaps)
        if is_alone and not has_gaps:  # The kernel of a series has seasons of its own.
            return column
        days = column._numbers(seen)
        cycles = (cycle for cycle, length in CALENDAR.items() if _is_resolved(days, length))
        return dataclasses.replace(column, cycles=tuple(cycles))

    def encoded(self, seen: Cells) -> Iterator[np.ndarray]:
        if self.kind == CATEGORY:
            codes = {level: code for code, level in enumerate(self.levels)}
            found = [codes.get(cells.as_text(cell), _UNSEEN) for cell in seen.values.tolist()]
            yield np.where(seen.is_missing, _MISSING, found)
            return
        yield (numbers := self._numbers(seen))
        if self.has_gaps:
            yield seen.is_missing
        for cycle in self.cycles:
            yield from (wave(2 * np.pi * numbers / CALENDAR[cycle]) for wave in (np.sin, np.cos))

    def features(self) -> Iterator[Feature]:
        label = "x" if self.name is None else self.name
        yield Feature(label, (self.name,), self.kind == CATEGORY)
        if self.has_gaps:
            yield Feature(f"{label} is missing", (self.name,), True)
        for cycle, wave in itertools.product(self.cycles, ("sin", "cos")):
            yield Feature(f"{wave} of {label} in its {cycle}", (self.name,))

    def _numbers(self, seen: Cells) -> np.ndarray:
        fill = 0 if (is_dates := self.kind in (DATE, INSTANT)) else self.middle
        if seen.is_missing.all():
            return np.full(len(seen.values), fill)
        if seen.kind != self.kind:
            raise InputError(
                f"{_called(self.name)} holds {seen.kind}, but in training it held {self.kind}."
            )
        if is_dates:
            values = (seen.values - np.datetime64(self.middle, "us")) / np.timedelta64(1, "D")  # type: ignore[call-overload]
        else:
            values = seen.values
        if np.isinf(values).any():
            raise InputError(
                f"{_called(self.name)} is infinite in row {np.isinf(values).argmax()}. Make such "
                "cells missing, or drop their rows."
            )
        return np.where(seen.is_missing, fill, values)


@dataclasses.dataclass(frozen=True)
class Encoding:
    """The columns, and the pairs of dates whose difference is a feature too."""

    columns: tuple[Column, ...]
    intervals: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, X: Any, is_present: Any = None) -> "Encoding | None":
        """That of the rows which are present, or `None` if `X` is numbers already."""
        if (columns := cells.columns_of(X)) is None:
            return None
        seen = {name: cells.read(column, _called(name)) for name, column in columns.items()}
        if all(own.kind == NUMBER and not own.is_missing.any() for own in seen.values()):
            return None
        if is_frame(X) and len(seen) < len(names := column_names(X)[0] or ()):
            raise InputError(f"The columns of X, {list(names)}, need names that differ.")
        rows = slice(None) if is_present is None else is_present
        kept = {
            name: Cells(own.kind, own.values[rows], own.is_missing[rows])
            for name, own in seen.items()
        }
        found = tuple(Column.of(name, own, len(seen) == 1) for name, own in kept.items())
        if not any(column.kind for column in found):
            raise InputError(
                "X has nothing to learn from: each column is empty, or text that differs in every "
                "row. Parse dates and numbers first. For strings, pass a kernel from jk.strings."
            )
        dates = [i for i, c in enumerate(found) if c.kind in (DATE, INSTANT)][:_MOST_DATES_PAIRED]
        return cls(found, tuple(itertools.combinations(dates, 2)))

    @property
    def features(self) -> list[Feature]:
        own = [feature for column in self.columns if column.kind for feature in column.features()]
        names = [tuple(self.columns[i].name for i in pair) for pair in self.intervals]
        return own + [Feature(f"{later} − {first}", (first, later)) for first, later in names]

    @property
    def is_dates(self) -> bool:
        """Whether the matrix is one column of days."""
        return len(self.features) == 1 and any(c.kind in (DATE, INSTANT) for c in self.columns)

    def shown(self, feature: int, values: np.ndarray) -> np.ndarray:
        """The values of a feature as a person reads them: dates in place of days."""
        label = self.features[feature].label
        for column in self.columns:
            if column.kind in (DATE, INSTANT) and label == next(column.features()).label:
                return (column.middle + 86_400e6 * values).astype(int).astype("M8[us]")
        return values

    def __call__(self, X: Any) -> Any:
        """The matrix of a table. A JAX array, as `model.points` is, counts as one already."""
        if isinstance(X, jax.Array):
            return X
        seen = self._read(X)
        each = {i: list(c.encoded(seen[c.name])) for i, c in enumerate(self.columns) if c.kind}
        for first, later in self.intervals:
            has_gap = (
                seen[self.columns[first].name].is_missing
                | seen[self.columns[later].name].is_missing
            )
            each[len(self.columns) + len(each)] = [
                np.where(has_gap, 0, each[later][0] - each[first][0])
            ]
        return np.column_stack(list(itertools.chain(*each.values()))).astype(float)

    def _read(self, X: Any) -> dict[str | None, Cells]:
        names, columns = [c.name for c in self.columns if c.kind], cells.columns_of(X)
        if columns is None:
            kinds = {c.name: c.kind for c in self.columns if c.kind}
            wanted = f"a column of {kinds[None]}" if None in kinds else f"a data frame with {kinds}"
            raise InputError(
                f"This model takes {wanted}, not a {type(X).__name__} of other values."
            )
        if len(columns) == len(self.columns) == 1 and (None in columns or None in names):
            columns = dict(zip(names, columns.values(), strict=True))
        if lacking := [name for name in names if name not in columns]:
            raise InputError(f"X lacks the columns {lacking}, which the model was fitted to.")
        return {name: cells.read(columns[name], _called(name)) for name in names}


def _is_resolved(days: Float[np.ndarray, " n"], length: float) -> bool:
    """Whether the dates go round a cycle of this length, and fall at several places in it."""
    places = np.unique(np.round(days / length * 24) % 24)
    return bool(np.ptp(days) > 1.5 * length and len(places) > 3)


def _called(name: str | None) -> str:
    return "X" if name is None else f"Column {name!r} of X"
