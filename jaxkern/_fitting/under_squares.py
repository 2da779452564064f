"""Which family of kernels suits the columns, and its search under least squares."""

from typing import Any

import numpy as np

from jaxkern._data.problem import Problem
from jaxkern._errors import warn
from jaxkern._fitting.kernels.series import MarkovFamily, SeriesFamily
from jaxkern._fitting.kernels.smooth import SmoothFamily
from jaxkern._fitting.kernels.table import TableFamily
from jaxkern._fitting.proposals import are_even
from jaxkern._fitting.reading import Layout
from jaxkern._fitting.sample import MOST_ROWS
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
from jaxkern._fitting.units import as_table, is_usual, is_wild
from jaxkern._parameters.stored import replace
from jaxkern._points.sets import take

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


def under_squares(
    sample: Problem, starts: list[Any], data: Scaled, *, may_be_series: bool = True
) -> Fitted:
    if isinstance(starts[0], SeriesFamily):
        return _series(sample, starts, data)
    tamed = sample
    if is_wild(np.asarray(sample.targets)).any():
        tamed = despite_outliers(sample, starts[0]).problem
    if may_be_series and (series := as_series(tamed, starts[0], data)):
        return series
    if isinstance(starts[0], SmoothFamily):
        return with_wider_priors(with_both_terms(from_best_start(tamed, starts)))
    return despite_outliers(sample, starts[0])


def as_series(sample: Problem, table: Any, data: Scaled) -> Fitted | None:
    """A table with a column of times as a series, or `None` if they are just a column."""
    layout = data.layout
    time = layout.time[0] if layout.time else _evenly_spaced_column(data)
    if time is None or not _has_many_times(sample, time):
        return None
    rows = np.sort(np.random.default_rng(0).permutation(sample.rows)[:_ROWS_COMPARED])
    fewer, short = sample.take(rows), layout._replace(is_long=False)
    series = _series(fewer, _series_starts(fewer, time, short), data)
    if not (layout.time or len(series.family.periods)):  # Such numbers may only count the rows.
        return None
    best, is_whole = with_covariates(series, table, data.calendar()), len(rows) == sample.rows
    if not isinstance(best.family, SeriesFamily):
        return None
    if has_covariates(best.family):
        more = best._replace(problem=replace(best.problem, data=sample.data))
        return best if is_whole else more.improved(REFINING_STEPS)
    names: Any = layout.labels or range(sample.points.shape[1])
    names = (
        [feature.sources[0] for feature in layout.encoding.features] if layout.encoding else names
    )
    if others := [name for name in dict.fromkeys(names) if name != names[time]]:
        warn(
            f"The columns {others} of X add nothing to the trend and the seasons of "
            f"{names[time]!r}, and are ignored. Drop them, or give more rows.",
            UserWarning,
        )
    return best if is_whole else _series(sample, _series_starts(sample, time, layout), data)


def _evenly_spaced_column(data: Scaled) -> int | None:
    """The first whose values all differ and lie on a grid, as years or the hours of a run do."""
    table = as_table(take(data.problem.points, data.problem.present_rows()[:MOST_ROWS]))
    gaps = np.diff(np.sort(table, axis=0), axis=0).T
    return next((j for j in data.numbers if gaps[j].all() and are_even(gaps[j])), None)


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


def _has_many_times(sample: Problem, column: int) -> bool:
    return len(np.unique(sample.points[:, column])) >= _FEWEST_ROWS_SEASONAL


def _is_like_time(z: np.ndarray) -> bool:
    """Whether a standardised column is spread about evenly, with no long tail or extreme cell."""
    return bool(is_usual(z[:, None]).all() and abs(np.mean(z**3)) < 1.5)
