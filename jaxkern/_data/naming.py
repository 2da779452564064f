"""From a frame to a problem, through the columns that the kernel and the trend name."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxkern._catalogue.categorical import Categorical, Group
from jaxkern._combinators.inputs import Selected
from jaxkern._combinators.normalization import Normalized
from jaxkern._data.arguments import as_problem
from jaxkern._data.noise import Varying
from jaxkern._data.problem import Problem
from jaxkern._errors import InputError
from jaxkern._kernel.algebra import Constant, Pointwise
from jaxkern._kernel.base import Kernel, require_kernel
from jaxkern._kernel.transforms import Mapped
from jaxkern._measurements.gram import match_nodes
from jaxkern._points.cells import CATEGORY, NUMBER, columns_of
from jaxkern._points.encoding import Encoding, called
from jaxkern._points.frames import (
    ColumnNames,
    column_names,
    holds_numbers,
    is_frame,
    places_of,
    warn_of_reordered_index,
)
from jaxkern._points.grid import names_of
from jaxkern._points.named import NamedColumn
from jaxkern._trends.covariates import Covariates


def read_problem(
    k: Kernel, X: Any, y: Any, penalty: Any, weights: Any = None, mean: Any = 0.0, **options: Any
) -> tuple[Problem, ColumnNames, Encoding | None]:
    """`as_problem` for any frame, with the names that its points have, and any encoding."""
    k, points, trend, encoding = read_frame(k, X, options.pop("trend", None), mean, penalty)
    if encoding is not None:
        for name, given in ("y", y), ("weights", weights), ("errors", options.get("errors")):
            warn_of_reordered_index(X, given, name)
    problem = as_problem(k, points, y, penalty, weights, mean, trend=trend, **options)
    return problem, names_of(X) if encoding is None else encoded_names(encoding), encoding


def encoded_names(encoding: Encoding) -> ColumnNames:
    """Those of the matrix. The column of a frame matches only one that holds it unchanged."""
    return (tuple(c.label if c.kind == NUMBER else f"code of {c.label}" for c in encoding.used),)


def read_frame(
    k: Kernel, X: Any, trend: Any = None, mean: Any = None, penalty: Any = None
) -> tuple[Kernel, Any, Any, Encoding | None]:
    """The kernel, the points and the trend for `as_problem`, and the encoding if one is needed."""
    named = _names_in(trend)
    if not is_frame(X):
        return k, X, trend, None
    columns: Any = columns_of(X)
    is_named = _has_names(require_kernel(k)) or named is not None
    if not is_named and all(map(holds_numbers, columns.values())):
        return k, X, trend, None
    labels = column_names(X)[0] or ()
    places_of(named or (), labels, "trend")
    uses = [*_uses(k, labels), *((name, "trend") for name in named or ())]
    used = [name for name in labels if any(name == own for own, _ in uses)] or list(labels)
    places_of(used, labels, "The kernel")
    if named is None and trend:
        uses += [(name, "a trend that is not a list of names") for name in used]
    if callable(mean) or isinstance(penalty, Varying):
        uses += [(name, "the function of the mean or the noise") for name in used]
    read = (_column(name, columns[name], [by for own, by in uses if own == name]) for name in used)
    points = (encoding := Encoding(tuple(read), ()))(X)
    floats = {str(columns[name].dtype).lower() for name in used} & {"float32", "float64"}
    if floats == {"float32"} and np.array_equal(narrow := points.astype(np.float32), points):
        points = narrow
    k, trend = for_encoding(k, trend, encoding)
    return k, points, trend, encoding


def for_encoding(k: Any, trend: Any, encoding: Encoding) -> tuple[Any, Any]:
    """The kernel and the trend, with the places that their names have in the matrix."""
    trend = trend if (named := _names_in(trend)) is None else Covariates.of(named, encoding)
    return match_nodes(k, (tuple(column.label for column in encoding.used),)), trend


def _column(name: str, cells: Any, users: list[Any]) -> NamedColumn:
    others = [user for user in users if not isinstance(user, Group | Categorical | None)]
    column = NamedColumn.read_from(name, cells, is_label=not others, is_closed="trend" in others)
    if column.kind == CATEGORY and (refused := [user for user in others if user != "trend"]):
        raise InputError(
            f"{called(name)} holds {'text' if column.is_text else 'categories'}, not numbers, so "
            f"{refused[0]} cannot take it. Give it to jk.select(jk.group(), [{name!r}]), to "
            "jk.categorical or to trend=[...], and name the other columns with jk.select. jk.fit "
            "chooses for you, and jk.strings.encode makes points of text."
        )
    return column


def _uses(k: Kernel, visible: tuple[str, ...]) -> Iterator[tuple[str, Kernel | None]]:
    """Each column that counts, beside each part of `k` that reads it."""
    if isinstance(k, Selected):
        if not k.names:  # All columns stay, so that each keeps its position.
            yield from ((name, None) for name in visible)
        places = k.among(visible).map_set(np.arange(len(visible))[None])
        yield from _uses(k.kernel, tuple(visible[place] for place in places.ravel()))
        return
    if not isinstance(k, Pointwise | Normalized | Constant):
        yield from ((name, k) for name in visible)
    for child in () if isinstance(k, Mapped) else k.child_kernels():
        yield from _uses(child, visible)


def _has_names(k: Kernel) -> bool:
    if isinstance(k, Mapped):
        return isinstance(k, Selected) and bool(k.names or _has_names(k.kernel))
    return any(map(_has_names, k.child_kernels()))


def _names_in(trend: Any) -> tuple[str, ...] | None:
    if isinstance(trend, str):
        return (trend,)
    return tuple(map(str, trend)) if np.iterable(trend) and not callable(trend) else None
