"""Data frames: their numbers, and their columns matched by name."""

from typing import Any, TypeAlias

import jax
import numpy as np

from jaxkern._errors import InputError
from jaxkern._points.sets import Points, is_point_set

ColumnNames: TypeAlias = tuple[tuple[str, ...] | None, ...]


def is_whole(node: Any) -> bool:
    """Lists hold the numbers of one array, where tuples and dicts hold the parts of a point."""
    return isinstance(node, list) or is_point_set(node)


def is_frame(value: Any) -> bool:
    return hasattr(value, "columns") and hasattr(value, "iloc")


def is_series(value: Any) -> bool:
    return hasattr(value, "iloc") and not is_frame(value)


def series_values(series: Any, name: str) -> np.ndarray:
    series = series.infer_objects()
    if series.dtype.kind not in "biuf":
        raise InputError(
            f"{name} holds {series.dtype} values, not numbers. Convert dates and categories to "
            "numbers, or turn text into points with jk.strings.encode."
        )
    if isinstance(series.dtype, np.dtype):
        return series.to_numpy()
    return series.to_numpy(dtype=float, na_value=np.nan)


def frame_values(frame: Any, name: str) -> np.ndarray:
    columns = [series_values(data, f"Column {label!r} of {name}") for label, data in frame.items()]
    if not columns:
        raise InputError(f"{name} has no columns.")
    return np.stack(columns, axis=1)


def column_names(X: Any) -> ColumnNames:
    """For each part of `X`, its column names if it is a data frame."""
    return tuple(
        tuple(map(str, part.columns)) if is_frame(part) else _remembered(part)
        for part in jax.tree.leaves(X, is_leaf=is_whole)
    )


def _remembered(part: Any) -> tuple[str, ...] | None:
    """An opaque set that was made from a frame keeps its names."""
    return getattr(part, "columns", None) if is_point_set(part) else None


def match_columns(X: Points, found: ColumnNames, expected: ColumnNames, name: str) -> Points:
    """The converted set `X`, whose columns had the names `found`, in the order of `expected`."""
    if len(found) != len(expected):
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
    if (
        is_point_set(part)
        or sorted(found) != sorted(expected)
        or len(set(expected)) < len(expected)
    ):
        raise InputError(
            f"{name} has the {len(found)} columns {list(found)}, but the {len(expected)} columns "
            f"{list(expected)} are expected. Select or rename them, or pass an array."
        )
    return part[:, np.array([found.index(label) for label in expected])]
