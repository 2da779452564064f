"""From a table with categories, dates and gaps to a matrix of numbers, the same way each time."""

import collections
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
from jaxkern._points.frames import column_names, is_frame, named_columns

CALENDAR = {"day": 1.0, "week": 7.0, "year": 365.2425}  # In days.
_MICROS = 86_400e6  # In a day.
_MOST_DATES_PAIRED = 4
_MISSING = -1  # The code of a missing category.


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
    def of(cls, name: str | None, seen: Cells) -> "Column":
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
        days = np.nan_to_num(column.values(seen))
        cycles = (cycle for cycle, length in CALENDAR.items() if _is_resolved(days, length))
        return dataclasses.replace(column, cycles=tuple(cycles))

    @property
    def is_dates(self) -> bool:
        return self.kind in (DATE, INSTANT)

    @property
    def label(self) -> str:
        return "x" if self.name is None else self.name

    def including(self, seen: Cells) -> "Column":
        """This column, with a code of its own for each category that is new to it."""
        if self.kind != CATEGORY:
            return self
        new = set(seen.values[~seen.is_missing]).difference(self.levels)
        return dataclasses.replace(self, levels=self.levels + tuple(sorted(new)))

    def values(self, seen: Cells) -> np.ndarray:
        """A number for each cell: a code, a count of days or the number itself. A gap is NaN."""
        if self.kind == CATEGORY:
            codes = {level: code for code, level in enumerate(self.including(seen).levels)}
            return np.where(seen.is_missing, _MISSING, [codes.get(c, 0) for c in seen.values])
        if seen.is_missing.all():
            return np.full(len(seen.values), np.nan)
        if seen.kind != self.kind:
            raise InputError(
                f"{_called(self.name)} holds {seen.kind}, but in training it held {self.kind}."
            )
        values = seen.values
        if self.is_dates:
            values = cells.days_since(values, np.datetime64(int(self.middle), "us"))
        if np.isinf(values).any():
            raise InputError(
                f"{_called(self.name)} is infinite in row {np.isinf(values).argmax()}. Make such "
                "cells missing, or drop their rows."
            )
        return np.where(seen.is_missing, np.nan, values)

    def shown(self, values: np.ndarray) -> np.ndarray:
        """`values` as a person reads them: dates in place of days."""
        if not self.is_dates:
            return values
        return (self.middle + _MICROS * values).astype(int).astype("M8[us]")

    def encoded(self, values: np.ndarray) -> Iterator[np.ndarray]:
        yield (numbers := np.where(np.isnan(values), 0 if self.is_dates else self.middle, values))
        if self.has_gaps:
            yield np.isnan(values)
        for cycle in self.cycles:
            # Rounded, so that the same place in two cycles is the same number.
            length = round(CALENDAR[cycle] * _MICROS)
            angles = 2 * np.pi * (np.round(numbers * _MICROS) % length) / length
            yield from (wave(angles).round(12) for wave in (np.sin, np.cos))

    def features(self) -> Iterator[Feature]:
        label = self.label
        yield Feature(label, (self.name,), self.kind == CATEGORY)
        if self.has_gaps:
            yield Feature(f"{label} is missing", (self.name,), True)
        for cycle, wave in itertools.product(self.cycles, ("sin", "cos")):
            yield Feature(f"{wave} of {label} in its {cycle}", (self.name,))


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
        if repeated := _repeated_names(X):  # Only plain numbers can do without names that differ.
            each = [cells.read(*named) for named in named_columns(X, "X")]
            if not all(map(_is_plain, each)):
                _refuse_repeats(repeated)
        seen = {name: cells.read(column, _called(name)) for name, column in columns.items()}
        if all(map(_is_plain, seen.values())):
            return None
        rows = slice(None) if is_present is None else is_present
        kept = {
            name: Cells(own.kind, own.values[rows], own.is_missing[rows])
            for name, own in seen.items()
        }
        found = tuple(Column.of(name, own) for name, own in kept.items())
        if not any(len(own.values) for own in seen.values()):
            raise InputError("X has 0 rows; at least 1 is needed.")
        if not any(column.kind for column in found):
            raise InputError(
                "X has nothing to learn from: each column is empty, or text that differs in every "
                "row. Parse dates and numbers first. For strings, pass a kernel from jk.strings."
            )
        varying = [c for c in found if c.kind and _varies(kept[c.name])]
        if len(varying) == 1 and (time := varying[0]).is_dates and not time.has_gaps:
            # It is a series, whose kernel has seasons of its own.
            time = dataclasses.replace(time, cycles=())
            found = tuple(time if c.name == time.name else Column(c.name, None) for c in found)
        dates = [i for i, column in enumerate(found) if column.is_dates][:_MOST_DATES_PAIRED]
        return cls(found, tuple(itertools.combinations(dates, 2)))

    @property
    def used(self) -> list[Column]:
        return [column for column in self.columns if column.kind]

    @property
    def features(self) -> list[Feature]:
        own = [feature for column in self.used for feature in column.features()]
        names = [tuple(self.columns[i].name for i in pair) for pair in self.intervals]
        return own + [Feature(f"{later} − {first}", (first, later)) for first, later in names]

    @property
    def is_dates(self) -> bool:
        """Whether the matrix is one column of days."""
        return len(self.features) == 1 and self.used[0].is_dates

    def __call__(self, X: Any) -> Any:
        """The matrix of a table. A JAX array, as `model.points` is, counts as one already."""
        if isinstance(X, jax.Array):
            return X
        seen = self._read(X)
        return self.matrix(np.column_stack([c.values(seen[c.name]) for c in self.used]))

    def including(self, X: Any) -> "Encoding":
        """This encoding, remembering the codes that it gives to the new categories of `X`."""
        seen = {} if isinstance(X, jax.Array) else self._read(X)
        columns = (c.including(seen[c.name]) if c.name in seen else c for c in self.columns)
        return dataclasses.replace(self, columns=tuple(columns))

    def matrix(self, values: Float[np.ndarray, "n used"]) -> Float[np.ndarray, "n features"]:
        """The features, from the values of the columns that are used."""
        by_name = {column.name: own for column, own in zip(self.used, values.T, strict=True)}
        features = [f for column in self.used for f in column.encoded(by_name[column.name])]
        for pair in self.intervals:
            first, later = (by_name[self.columns[i].name] for i in pair)
            # In whole microseconds, or a constant interval would vary by its rounding errors.
            features.append(np.nan_to_num(np.round((later - first) * _MICROS) / _MICROS))
        return np.column_stack(features).astype(float)

    def values(self, matrix: Float[np.ndarray, "n features"]) -> Float[np.ndarray, "n used"]:
        """The inverse of `matrix`."""
        starts = np.cumsum([0] + [len(list(column.features())) for column in self.used])
        return np.column_stack(
            [
                np.where(matrix[:, j + 1], np.nan, matrix[:, j]) if c.has_gaps else matrix[:, j]
                for c, j in zip(self.used, starts[:-1], strict=True)
            ]
        )

    def _read(self, X: Any) -> dict[str | None, Cells]:
        kinds, columns = {c.name: c.kind for c in self.used}, cells.columns_of(X)
        if columns is None or (None in columns and len(kinds) > 1):
            wanted = f"a column of {kinds[None]}" if None in kinds else f"a data frame with {kinds}"
            raise InputError(
                f"This model takes {wanted}, even for one row, but X is of type {type(X).__name__}."
            )
        if len(columns) == len(kinds) == 1 and (None in columns or None in kinds):
            columns = dict(zip(kinds, columns.values(), strict=True))
        if None in kinds and None not in columns:
            raise InputError(f"This model takes one column of {kinds[None]}, not {list(columns)}.")
        if lacking := [name for name in kinds if name not in columns]:
            raise InputError(f"X lacks the columns {lacking}, which the model was fitted to.")
        _refuse_repeats([name for name in _repeated_names(X) if name in kinds])
        return {
            name: cells.read(columns[name], _called(name), as_categories=kind == CATEGORY)
            for name, kind in kinds.items()
        }


def _is_plain(seen: Cells) -> bool:
    return seen.kind == NUMBER and not seen.is_missing.any()


def _varies(seen: Cells) -> bool:
    return bool(seen.is_missing.any() or np.any(seen.values != seen.values[0]))


def _repeated_names(X: Any) -> list[str]:
    counts = collections.Counter(column_names(X)[0] if is_frame(X) else ())
    return [name for name, count in counts.items() if count > 1]


def _refuse_repeats(names: list[str]) -> None:
    if names:
        raise InputError(f"X has several columns named {names[0]!r}. They need names that differ.")


def _is_resolved(days: Float[np.ndarray, " n"], length: float) -> bool:
    """Whether the dates go round a cycle of this length, and fall at several places in it."""
    places = np.unique(np.round(days / length * 24) % 24)
    return bool(np.ptp(days) > 1.5 * length and len(places) > 3)


def _called(name: str | None) -> str:
    return "X" if name is None else f"Column {name!r} of X"
