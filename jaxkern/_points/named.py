"""The columns of a frame that a user's own kernel and trend read."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxkern._errors import InputError
from jaxkern._points import cells
from jaxkern._points.cells import CATEGORY, Cells
from jaxkern._points.encoding import Column, Encoding, called
from jaxkern._points.frames import has_own_kind
from jaxkern._runtime.tracing import is_concrete

_MOST_OWN = 2.0**24  # Beyond it, float32 cannot tell neighbouring whole numbers apart.
_BOOLEANS = {"False": "0", "True": "1"}


@dataclasses.dataclass(frozen=True)
class NamedColumn(Column):
    """It has no gaps and no cycles, and its dates count in days from the first."""

    is_closed: bool = False  # A trend has no weight for a new level. To a kernel it is a new group.

    @classmethod
    def read_from(cls, name: str, column: Any, *, is_label: bool, is_closed: bool) -> "NamedColumn":
        """A column `is_label` if only its equality counts. Its numbers then keep every digit."""
        kind = CATEGORY if is_label and not has_own_kind(column) else None
        seen = _complete(name, cells.read(column, called(name), kind))
        if not len(seen.values):
            raise InputError("X has 0 rows; at least 1 is needed.")
        own = Column.of(name, seen)
        first = int(seen.values.min().astype("M8[us]").astype(int)) if own.is_dates else 0
        levels = _in_order(own.levels)
        return cls(name, own.kind, first, levels, is_text=own.is_text, is_closed=is_closed)

    def values(self, seen: Cells) -> np.ndarray:
        return super().values(_complete(self.name, seen))

    def encoded(self, values: np.ndarray) -> Iterator[np.ndarray]:
        yield np.array(codes_of(self.levels))[values.astype(int)] if self.levels else values

    def decoded(self, numbers: np.ndarray) -> np.ndarray:
        if not self.levels:
            return numbers
        narrowed = lambda codes: np.array(codes, np.float32).tolist()  # As a model may hold them.
        places = {code: place for place, code in enumerate(narrowed(codes_of(self.levels)))}
        return np.array([places.get(code, len(places)) for code in narrowed(numbers)], float)

    def including(self, seen: Cells) -> Column:
        wider = super().including(seen)
        if self.is_closed and (new := wider.levels[len(self.levels) :]):
            raise InputError(
                f"{called(self.name)} has the level {new[0]!r}, which training did not have, so "
                "the trend has no weight for it. Solve again with rows of that level, or move the "
                "column from the trend to jk.group."
            )
        return wider

    def warn_of_unseen(self, seen: Cells) -> None:
        """A new level is a new group, which needs no warning."""

    def require_learnable(self, seen: Cells, has_centres: bool) -> None:
        """`values` refuses gaps, and a user's own centres need not have every group."""

    def _key(self, text: str) -> str:
        """A label is the same whether it is held as a boolean, in float32 or in float64."""
        own, key = _number(text), super()._key
        if key(text) in (key("False"), key("True")):
            return str(int(key(text) == key("True")))
        is_narrow = text == repr(own) and abs(own) < _MOST_OWN and own == float(np.float32(own))
        return repr(float(str(np.float32(own)))) if is_narrow else key(text)


@functools.lru_cache(maxsize=8)
def codes_of(levels: tuple[str, ...]) -> tuple[float, ...]:
    """A level that is a number is its own code, so an array means what the frame meant.

    Other levels get spare codes. Among numbers, those lie where no label is its own code.
    """
    codes: dict[float, float] = {}  # By their values in float32, where they must differ too.
    is_text = math.isnan(_number(levels[0]))  # Training puts any numbers first.
    spare = itertools.count(0.0) if is_text else itertools.count(-_MOST_OWN, -_MOST_OWN)
    free = (code for code in spare if code not in codes)
    for own in map(_number, levels):
        is_kept = abs(own) < _MOST_OWN and float(np.float32(own)) not in codes
        code = own if is_kept else next(free)
        codes[float(np.float32(code))] = code
    return tuple(codes.values())


def _number(level: str) -> float:
    """NaN for text."""
    try:
        return float(_BOOLEANS.get(level, level))
    except ValueError:
        return math.nan


def refuse_labels_as_codes(encoding: Encoding, X: Any) -> None:
    """A JAX array holds codes, so a label that is not its own code would pass for a new level."""
    if not (isinstance(X, jax.Array) and is_concrete(X) and X.size):
        return
    matrix = np.asarray(X, np.promote_types(X.dtype, "float32")).reshape(len(X), -1)
    for column, given in zip(encoding.used, matrix.T, strict=False):
        if isinstance(column, NamedColumn) and column.levels:
            new = np.setdiff1d(given, np.array(codes_of(column.levels), given.dtype))
            is_given = np.isin(np.array(list(map(_number, column.levels)), given.dtype), new)
            if labels := list(itertools.compress(column.levels, is_given)):
                raise InputError(
                    f"{called(column.name)} has the label {labels[0]}, which has too many digits "
                    "for a JAX array. Pass a data frame, or the codes that model.points has."
                )


def _complete(name: str | None, seen: Cells) -> Cells:
    if (is_missing := seen.is_missing | (seen.text is not None and seen.text == "")).any():
        raise InputError(
            f"{called(name)} has a NaN or missing value in row {is_missing.argmax()}. Drop or fill "
            "in such rows, or use jk.fit, which takes them."
        )
    return seen


def _in_order(levels: tuple[str, ...]) -> tuple[str, ...]:
    """Levels that are numbers come first, and sort as numbers."""
    return tuple(levels[place] for place in np.argsort(list(map(_number, levels)), kind="stable"))
