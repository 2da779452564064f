"""From a table with categories, dates and gaps to a matrix of numbers, the same way each time."""

import collections
import dataclasses
import datetime
import itertools
import zoneinfo
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxkern._errors import InputError, warn
from jaxkern._points import cells
from jaxkern._points.cells import CATEGORY, DATE, INSTANT, NUMBER, Cells
from jaxkern._points.frames import column_names, is_frame, named_columns
from jaxkern._points.text import folded

Table: TypeAlias = dict[str | None, Cells]

CALENDAR = {"day": 1.0, "week": 7.0, "year": 365.2425}  # In days.
_MICROS = 86_400e6  # In a day.
_MOST_DATES_PAIRED = 4
_QUARTERS = 96  # Of an hour in a day. Clocks change only on those.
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
    is_text: bool = False  # Categories from plain text match in any case, and with any spaces.
    zone: str | None = None  # That of the clock which dates are counted by; otherwise UTC.

    @classmethod
    def of(cls, name: str | None, seen: Cells) -> "Column":
        known, has_gaps = seen.values[~seen.is_missing], bool(seen.is_missing.any())
        if not len(known):
            return cls(name, None)
        if seen.kind == CATEGORY:
            column = cls(name, CATEGORY, is_text=seen.text is not None).including(seen)
            if others := sorted(set(map(str.strip, known)) - set(map(str.strip, column.levels))):
                warn(
                    f"{called(name)} has categories that differ only in case or spaces, such as "
                    f"{others[0]!r}, and they are read as one. To keep them apart, give the column "
                    "a category type.",
                    UserWarning,
                )
            return column
        middle = np.sort(known)[len(known) // 2]
        if seen.kind not in (DATE, INSTANT):
            return cls(name, seen.kind, float(middle), has_gaps=has_gaps)
        is_known = seen.zone and (
            _is_offset(seen.zone) or seen.zone in zoneinfo.available_timezones()
        )
        zone = seen.zone if is_known else None
        micros = int(middle.astype("M8[us]").astype(int))
        column = cls(name, seen.kind, micros, has_gaps=has_gaps, zone=zone)
        days = column.on_clock(np.nan_to_num(column.values(seen)))
        cycles = (cycle for cycle, length in CALENDAR.items() if _is_resolved(days, length))
        return dataclasses.replace(column, cycles=tuple(cycles))

    @property
    def is_dates(self) -> bool:
        return self.kind in (DATE, INSTANT)

    @property
    def is_complete(self) -> bool:
        """Whether it has neither a flag nor a category for its gaps."""
        return self.kind != CATEGORY and not self.has_gaps

    @property
    def label(self) -> str:
        return "x" if self.name is None else self.name

    def read(self, column: Any) -> Cells:
        """New cells of this column."""
        seen = cells.read(column, called(self.name), self.kind)
        is_blanked = self.is_text and seen.text is not None
        return seen._replace(is_missing=np.asarray(seen.text == "")) if is_blanked else seen

    def including(self, seen: Cells) -> "Column":
        """This column, with a code of its own for each category that is new to it."""
        if self.kind != CATEGORY:
            return self
        counts = collections.Counter(seen.values[~seen.is_missing])
        # Of several spellings, the commonest comes last and stays.
        spellings = {self._key(text): text for text, _ in reversed(counts.most_common())}
        new = (spellings[key] for key in spellings.keys() - map(self._key, self.levels))
        return dataclasses.replace(self, levels=self.levels + tuple(sorted(new)))

    def _key(self, text: str) -> str:
        return folded(text) if self.is_text else text

    def values(self, seen: Cells) -> np.ndarray:
        """A number for each cell: a code, a count of days or the number itself. A gap is NaN."""
        if self.kind == CATEGORY:
            codes = {self._key(c): code for code, c in enumerate(self.including(seen).levels)}
            codes = {c: codes[self._key(c)] for c in set(seen.values[~seen.is_missing])}
            pairs = zip(seen.values, seen.is_missing, strict=True)
            return np.array([_MISSING if gap else codes[c] for c, gap in pairs])
        if seen.is_missing.all():
            return np.full(len(seen.values), np.nan)
        if seen.kind != self.kind:
            raise InputError(
                f"{called(self.name)} holds {seen.kind}, but in training it held {self.kind}."
            )
        values = seen.values
        if self.is_dates:
            values = cells.days_since(values, np.datetime64(int(self.middle), "us"))
        if np.isinf(values).any():
            raise InputError(
                f"{called(self.name)} is infinite in row {np.isinf(values).argmax()}. Make such "
                "cells missing, or drop their rows."
            )
        return np.where(seen.is_missing, np.nan, values)

    def warn_of_unseen(self, seen: Cells) -> None:
        """Tell of cells of a sort that training did not have."""
        if new := self.including(seen).levels[len(self.levels) :]:
            warn(
                f"{called(self.name)} has categories that training did not have, such as "
                f"{new[0]!r} ({len(new):,} in all). Each is predicted as an unknown one. Check the "
                "spelling, or train on rows that have them.",
                UserWarning,
            )
        if _is_offset(seen.zone) and seen.zone != self.zone and "/" not in (self.zone or "/"):
            warn(
                f"{called(self.name)} is in {seen.zone}, but its cycles follow {self.zone}, as in "
                f"training. {cells.NAME_THE_ZONE} Then fit again.",
                UserWarning,
            )
        if self.is_complete and seen.is_missing.any():
            warn(
                f"{called(self.name)} is missing in row {seen.is_missing.argmax()}, but never was "
                "in training. Its median stands in, and the model's error bars widen for that.",
                UserWarning,
            )

    def require_learnable(self, seen: Cells, has_centres: bool) -> None:
        """Refuse new rows that a model would take for others, and so spoil what it knows."""
        if self.is_complete and seen.is_missing.any():
            raise InputError(
                f"{called(self.name)} is missing in row {seen.is_missing.argmax()}, but never was "
                "in training. Drop or fill in such rows, or fit again on all rows."
            )
        if has_centres and (new := self.including(seen).levels[len(self.levels) :]):
            raise InputError(
                f"{called(self.name)} has the new category {new[0]!r}, which a model under Nystrom "
                "cannot learn, as none of its centres has it. Fit again on all rows."
            )

    def on_clock(self, days: np.ndarray) -> np.ndarray:
        """Days as the local clock counts them, which repeats an hour and skips one each year."""
        if self.zone is None:
            return days
        zone, since_1970 = _clock(self.zone), self.middle + np.round(days * _MICROS)
        quarters, places = np.unique(since_1970 // (_MICROS / _QUARTERS), return_inverse=True)
        epoch, day = datetime.datetime.fromtimestamp(0, datetime.UTC), datetime.timedelta(days=1)
        times: Any = ((epoch + day / _QUARTERS * q).astimezone(zone) for q in quarters.tolist())
        return days + np.array([time.utcoffset() / day for time in times])[places]

    def shown(self, values: np.ndarray) -> np.ndarray:
        """`values` as a person reads them: dates in place of days."""
        if not self.is_dates:
            return values
        return (self.middle + _MICROS * values).astype(int).astype("M8[us]")

    def encoded(self, values: np.ndarray) -> Iterator[np.ndarray]:
        filled = np.where(np.isnan(values), 0 if self.is_dates else self.middle, values)
        yield (numbers := self.on_clock(filled))
        if self.has_gaps:
            yield np.isnan(values)
        for cycle in self.cycles:
            # Rounded, so that the same place in two cycles is the same number.
            length = round(CALENDAR[cycle] * _MICROS)
            angles = 2 * np.pi * (np.round(numbers * _MICROS) % length) / length
            yield from (wave(angles).round(12) for wave in (np.sin, np.cos))

    def decoded(self, numbers: np.ndarray) -> np.ndarray:
        """The values, from the first of the columns that `encoded` made."""
        near = 2 * numbers - self.on_clock(numbers)
        return numbers + near - self.on_clock(near)  # This step is for the hours beside a change.

    def __str__(self) -> str:
        if self.kind == CATEGORY:
            return f"{len(self.levels):,} categories"
        notes = [f"dates in {self.zone or 'UTC'}" if self.kind == INSTANT else self.kind]
        notes = ["dates"] if self.kind == DATE else notes
        notes += ["with gaps"] * self.has_gaps
        notes += [f"with their place in the {', '.join(self.cycles)}"] * bool(self.cycles)
        return " ".join(map(str, notes)) if self.kind else "ignored"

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
    def of(cls, columns: Iterable[Column]) -> "Encoding":
        columns = tuple(columns)
        dates = [i for i, column in enumerate(columns) if column.is_dates][:_MOST_DATES_PAIRED]
        return cls(columns, tuple(itertools.combinations(dates, 2)))

    @property
    def used(self) -> list[Column]:
        return [column for column in self.columns if column.kind]

    @property
    def features(self) -> list[Feature]:
        own = [feature for column in self.used for feature in column.features()]
        names = [tuple(self.columns[i].name for i in pair) for pair in self.intervals]
        return own + [Feature(f"{later} − {first}", (first, later)) for first, later in names]

    def __str__(self) -> str:
        """How each column was read, as lines of a printed model."""
        return "  columns:\n" + "".join(f"    {c.label}: {c}\n" for c in self.columns)

    def __call__(self, X: Any) -> Any:
        """The matrix of a table. A JAX array, as `model.points` is, counts as one already."""
        return X if isinstance(X, jax.Array) else self.encode(self._read_new(X))

    def with_guesses(self, X: Any) -> tuple[np.ndarray, Bool[np.ndarray, "n features"]]:
        """The matrix of a table, and the entries that stand in for a gap which no flag marks."""
        matrix = self.encode(table := self._read_new(X))
        gaps = {c.name: table[c.name].is_missing & c.is_complete for c in self.used}
        is_guess = [np.any([gaps[name] for name in f.sources], axis=0) for f in self.features]
        return matrix, np.column_stack(is_guess)

    def encode(self, table: Table) -> Float[np.ndarray, "n features"]:
        wider = self._including(table)
        return wider.matrix(np.column_stack([c.values(table[c.name]) for c in wider.used]))

    def including(self, X: Any, has_centres: bool) -> "Encoding":
        """This encoding, once a model has learned from `X`, with codes for its new categories."""
        if isinstance(X, jax.Array):
            return self
        table = self._read(X)
        for column in self.used:
            column.require_learnable(table[column.name], has_centres)
        return self._including(table)

    def _including(self, seen: Table) -> "Encoding":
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
        gaps = lambda c, j: np.where(c.has_gaps and matrix[:, j + 1], np.nan, 0)
        pairs = zip(self.used, starts[:-1], strict=True)
        return np.column_stack([c.decoded(matrix[:, j]) + gaps(c, j) for c, j in pairs])

    def _read_new(self, X: Any) -> Table:
        table = self._read(X)
        for column in self.used:
            column.warn_of_unseen(table[column.name])
        return table

    def _read(self, X: Any) -> Table:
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
        return {column.name: column.read(columns[column.name]) for column in self.used}


def read_table(X: Any) -> Table | None:
    """The cells of a frame or of one column, by name. It is `None` for any other points."""
    if (columns := cells.columns_of(X)) is None:
        return None
    if repeated := _repeated_names(X):  # Only plain numbers can do without names that differ.
        if not all(is_plain(cells.read(*named)) for named in named_columns(X, "X")):
            _refuse_repeats(repeated)
        return None
    return {name: cells.read(column, called(name)) for name, column in columns.items()}


def is_plain(seen: Cells) -> bool:
    """Whether it is numbers already, and needs no encoding."""
    return seen.kind == NUMBER and seen.text is None and not seen.is_missing.any()


def _repeated_names(X: Any) -> list[str]:
    counts = collections.Counter(column_names(X)[0] if is_frame(X) else ())
    return [name for name, count in counts.items() if count > 1]


def _refuse_repeats(names: list[str]) -> None:
    if names:
        raise InputError(f"X has several columns named {names[0]!r}. They need names that differ.")


def _is_offset(zone: str | None) -> bool:
    """Whether it is such as UTC+01:00, which knows nothing of summer time."""
    return (zone or "").startswith(("UTC+", "UTC-"))


def _clock(zone: str) -> Any:
    if _is_offset(zone):
        return datetime.datetime.strptime(zone, "UTC%z").tzinfo
    return zoneinfo.ZoneInfo(zone)


def _is_resolved(days: Float[np.ndarray, " n"], length: float) -> bool:
    """Whether the dates go round a cycle of this length, and fall at several places in it."""
    places = np.unique(np.round(days / length * 24) % 24)
    return bool(np.ptp(days) > 1.5 * length and len(places) > 3)


def called(name: str | None) -> str:
    return "X" if name is None else f"Column {name!r} of X"
