"""Which family of kernels suits the columns, and its search under least squares."""

from typing import Any

import numpy as np

from jaxkern._data.problem import Problem
from jaxkern._errors import warn
from jaxkern._fitting.kernels.series import MarkovFamily, SeriesFamily
from jaxkern._fitting.kernels.smooth import SmoothFamily
from jaxkern._fitting.kernels.table import TableFamily
from jaxkern._fitting.reading import Layout
from jaxkern._fitting.scaled import Scaled
from jaxkern._fitting.search import (
    REFINING_STEPS,
    Fitted,
    despite_outliers,
    from_best_start,
    with_both_terms,
    with_covariates,
    with_seasons,
    with_wider_priors,
)
from jaxkern._fitting.units import is_usual, is_wild
from jaxkern._parameters.stored import replace

_FEWEST_ROWS_SEASONAL = 12
_ROWS_COMPARED = 1000  # Three kernels are learned on them, to tell a series from a table.


def first_kernels(sample: Problem, data: Scaled) -> list[Any]:
    """The starts of the family that suits the columns."""
    X, numbers, layout = sample.points.astype(float), data.numbers, data.layout
    if not data.codes and len(numbers) == 1 and (layout.time or _is_like_time(X[:, numbers[0]])):
        return _series_starts(sample, numbers[0], layout)
    if layout.is_mixed:
        return [TableFamily.start(X, numbers, data.codes)]
    return SmoothFamily.starts(X, numbers)


def under_squares(sample: Problem, starts: list[Any], data: Scaled) -> Fitted:
    if isinstance(starts[0], SeriesFamily):
        return _series(sample, starts, data)
    tamed = sample
    if is_wild(np.asarray(sample.targets)).any():
        tamed = despite_outliers(sample, starts[0]).problem
    if isinstance(starts[0], SmoothFamily):
        return with_wider_priors(with_both_terms(from_best_start(tamed, starts)))
    return as_series(tamed, starts[0], data) or despite_outliers(sample, starts[0])


def as_series(sample: Problem, table: Any, data: Scaled) -> Fitted | None:
    """A table with one column of dates as a series, or `None` if the dates are just a column."""
    if (layout := data.layout).time is None or not _has_many_times(sample, time := layout.time[0]):
        return None
    rows = np.sort(np.random.default_rng(0).permutation(sample.rows)[:_ROWS_COMPARED])
    fewer, short = sample.take(rows), layout._replace(is_long=False)
    series = _series(fewer, _series_starts(fewer, time, short), data)
    best, is_whole = with_covariates(series, table, data.calendar()), len(rows) == sample.rows
    if isinstance(best.family, TableFamily):
        return None
    if has_covariates(best.family):
        more = best._replace(problem=replace(best.problem, data=sample.data))
        return best if is_whole else more.improved(REFINING_STEPS)
    columns = layout.encoding.used if layout.encoding else []
    if others := [column.name for column in columns if not column.is_dates]:
        warn(
            f"The columns {others} of X add nothing to the trend and the seasons of "
            f"{layout.time[1].name!r}, and are ignored. Drop them, or give more rows.",
            UserWarning,
        )
    return best if is_whole else _series(sample, _series_starts(sample, time, layout), data)


def _has_many_times(sample: Problem, column: int) -> bool:
    return len(np.unique(sample.points[:, column])) >= _FEWEST_ROWS_SEASONAL


def has_covariates(family: Any) -> bool:
    return isinstance(family, SeriesFamily) and family.effects is not None


def _series_starts(sample: Problem, column: int, layout: Layout) -> list[Any]:
    X, y = sample.points.astype(float), np.asarray(sample.targets, float)
    family = MarkovFamily if layout.is_long else SeriesFamily
    return family.starts(X, y, column, is_smooth=layout.time is None)


def _series(sample: Problem, starts: list[Any], data: Scaled) -> Fitted:
    fitted = from_best_start(sample, starts)
    is_seasonal = _has_many_times(sample, starts[0].column)
    return with_seasons(fitted, data.calendar()) if is_seasonal else fitted


def _is_like_time(z: np.ndarray) -> bool:
    """Whether a standardised column is spread about evenly, with no long tail or extreme cell."""
    return bool(is_usual(z[:, None]).all() and abs(np.mean(z**3)) < 1.5)
