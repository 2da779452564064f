"""The columns of a frame that a user's own kernel and trend read."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxkern._errors import InputError
from jaxkern._points import cells
from jaxkern._points.cells import CATEGORY, Cells
from jaxkern._points.encoding import Column, Encoding, called
from jaxkern._points.frames import has_own_kind
from jaxkern._runtime.tracing import is_concrete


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


def refuse_labels_as_codes(encoding: Encoding, X: Any) -> None:
    """A JAX array holds codes. Those of new levels follow on from the known ones, without a gap."""
    if not (isinstance(X, jax.Array) and is_concrete(X) and X.size):
        return
    for column, codes in zip(encoding.used, np.asarray(X).reshape(len(X), -1).T, strict=False):
        if isinstance(column, NamedColumn) and (known := len(column.levels)):
            new = np.unique(codes[codes >= known])
            stray = [f"{code:.17g}" for code in new[new != known + np.arange(len(new))]]
            if labels := sorted(set(stray) & set(column.levels)):
                raise InputError(
                    f"{called(column.name)} has the label {labels[0]}, but a JAX array must hold "
                    f"codes, as model.points does: here 0 to {known - 1}. Pass a data frame."
                )


def _complete(name: str | None, seen: Cells) -> Cells:
    if (is_missing := seen.is_missing | (seen.text is not None and seen.text == "")).any():
        raise InputError(
            f"{called(name)} has a NaN or missing value in row {is_missing.argmax()}. Drop or fill "
            "in such rows, or use jk.fit, which takes them."
        )
    return seen


def _in_order(levels: tuple[str, ...]) -> tuple[str, ...]:
    """Levels that are numbers sort as numbers."""
    try:
        return tuple(sorted(levels, key=float))
    except ValueError:
        return levels
