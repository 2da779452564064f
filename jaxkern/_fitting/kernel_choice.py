"""The kernel and the penalty that `fit` learns, in the units of the data."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import PRNGKeyArray

from jaxkern._catalogue.radial import gaussian
from jaxkern._data.arguments import as_problem
from jaxkern._data.problem import Problem
from jaxkern._errors import InputError, warn
from jaxkern._fitting import uncertainty
from jaxkern._fitting.heavy_tails import despite_heavy_tails
from jaxkern._fitting.kernels.family import Units
from jaxkern._fitting.kernels.series import MarkovFamily, SeriesFamily
from jaxkern._fitting.kernels.smooth import SmoothFamily
from jaxkern._fitting.kernels.table import TableFamily
from jaxkern._fitting.reading import Layout
from jaxkern._fitting.repeats import without_copies
from jaxkern._fitting.sample import sample_rows
from jaxkern._fitting.search import (
    FIRST_PENALTY,
    Calendar,
    Fitted,
    despite_outliers,
    from_best_start,
    with_both_terms,
    with_covariates,
    with_seasons,
    with_wider_priors,
)
from jaxkern._fitting.units import Standardized, as_table, is_usual, is_wild
from jaxkern._fitting.validation import checked
from jaxkern._kernel.algebra import constant
from jaxkern._kernel.base import Kernel
from jaxkern._learning.learn import learn
from jaxkern._model.predictive import ParameterDraws
from jaxkern._parameters.parameter import fixed
from jaxkern._parameters.stored import replace
from jaxkern._points.sets import take
from jaxkern._runtime.randomness import host_generator
from jaxkern.losses._base import Loss
from jaxkern.losses._classes import Logistic
from jaxkern.losses._corners import Quantile
from jaxkern.losses._distribution import FromDistribution
from jaxkern.losses._own import OwnLoss
from jaxkern.losses._student import StudentT, student_t

_LENGTHS = 1.0, 0.1  # Two starts: a smooth function, and a fast one.
_MOST_COLUMNS_FAST = 4  # In more columns, no sample resolves a fast function.
_FEWEST_ROWS_SEASONAL = 12
_ROWS_COMPARED = 1000  # Three kernels are learned on them, to tell a series from a table.
_REFINING_STEPS = 25
_HEAVY_DF = 3.0  # Below it, the tails are too heavy to trust least squares.
_ROWS_OF_ALL_CLASSES = 2400  # Each class has its own factor, so more of them learn on fewer rows.


class Choice(NamedTuple):
    kernel: Kernel
    penalty: float
    loss: Loss | None
    units: np.ndarray  # The deviation of each output, over that which the kernel assumes.
    history: list[float]
    family: Any = None
    draws: ParameterDraws | None = None


def choose_kernel(
    problem: Problem, layout: Layout, key: PRNGKeyArray | None, *, is_exact: bool
) -> Choice:
    """Learn on a sample of the rows of `problem`, which has its mean, and check on the others."""
    generator = host_generator(key)
    rows, spread_out = sample_rows(problem, generator, is_exact and problem.loss is None)
    data = Scaled.of(problem, spread_out, layout)
    if not (data.outputs.deviation.any() and data.inputs.deviation.any()):
        # There is nothing to learn from, so only the size of y can set that of the intervals.
        size = float(np.mean(data.outputs.centre**2)) if _has_noise(problem) else 0.0
        amplitude = data.variance or (size if size > np.finfo(problem.dtype).tiny ** 0.8 else 1.0)
        k, penalty = amplitude * gaussian(fixed(data.inputs.scales())), amplitude * data.weight
        return Choice(k, penalty if _has_noise(problem) else 1.0, problem.loss, data.units(), [])

    if problem.loss is not None:
        most = (
            len(rows) if problem.factors <= 2 else max(_ROWS_OF_ALL_CLASSES // problem.factors, 500)
        )
        return _under_loss(data, np.sort(generator.permutation(spread_out)[:most]), layout)
    sample = data.sample(rows)
    options = [fitted := _under_squares(sample, _starts(sample, data, layout), data, layout)]
    if rows is not spread_out and not has_covariates(
        fitted.family
    ):  # Close rows can mislead, as when they are nearly copies.
        other, start = data.sample(spread_out), np.asarray(FIRST_PENALTY / 10)
        options.append(
            Fitted(other, []).improved(_REFINING_STEPS, kernel=fitted.family, penalty=start)
        )
    kernels = [data.unscaled(option, layout) for option in options]
    best, penalty = 0, kernels[0][1]
    if is_exact and problem.data.errors is None and len(problem.present_rows()) > 1.5 * len(rows):
        best, penalty = checked(problem, np.union1d(rows, spread_out), kernels, generator)
    is_few = len(problem.present_rows()) <= uncertainty.MOST_ROWS
    unscaled = lambda draw: data.unscaled(draw, layout)
    draws = uncertainty.parameter_draws(options[best], unscaled) if is_few else None
    return Choice(
        kernels[best][0], penalty, None, data.units(), options[best].history, fitted.family, draws
    )


def has_covariates(family: Any) -> bool:
    return isinstance(family, SeriesFamily) and family.effects is not None


class Scaled(NamedTuple):
    """A problem, and the scales that standardise it."""

    problem: Problem
    inputs: Standardized
    outputs: Standardized
    codes: tuple[int, ...]
    weight: float

    @classmethod
    def of(cls, problem: Problem, rows: np.ndarray, layout: Layout) -> "Scaled":
        inputs = Standardized.of(problem.points, rows, is_robust=True)
        features = [] if layout.encoding is None else layout.encoding.features
        codes = tuple(j for j, f in enumerate(features) if f.is_category and inputs.deviation[j])
        # The spikes of a series are part of it, where a table's wild targets may be mistakes.
        is_usual_target = ~is_wild(y := _latent(problem, rows)) | (len(inputs.centre) == 1)
        outputs = Standardized.of(y, np.flatnonzero(is_usual_target))
        weight = 1.0 if problem.weights is None else np.asarray(problem.weights, float)[rows].mean()
        found, limits = cls(problem, inputs, outputs, codes, float(weight)), np.finfo(problem.dtype)
        if found.variance and not limits.tiny**0.8 < found.variance < limits.max**0.8:
            raise InputError(
                f"The variance of y, {found.variance:.2g}, is out of the reach of {limits.dtype}. "
                "Rescale y."
            )
        return found

    @property
    def variance(self) -> float:
        return float(np.mean(self.outputs.deviation**2))

    @property
    def numbers(self) -> tuple[int, ...]:
        varying = np.flatnonzero(self.inputs.deviation).tolist()
        return tuple(j for j in varying if j not in self.codes)

    def units(self) -> np.ndarray:
        if not self.variance or self.problem.loss is not None:
            return np.ones_like(self.outputs.deviation)
        return self.outputs.deviation / np.sqrt(self.variance)

    def calendar(self, layout: Layout) -> Calendar | None:
        if layout.time is None:
            return None
        time, column = layout.time
        start = np.timedelta64(int(column.middle), "us") / np.timedelta64(1, "D")
        return Calendar(1 / self.inputs.deviation[time], start + self.inputs.centre[time])

    def targets(self, problem: Problem, rows: np.ndarray) -> np.ndarray:
        return self.outputs(_latent(problem, rows))[:, self.outputs.deviation > 0]

    def sample(self, rows: np.ndarray) -> Problem:
        """The standardised least-squares problem on these rows."""
        problem, dtype = self.problem, self.problem.dtype
        X = self.inputs(take(problem.points, rows))
        y = self.targets(problem, rows)
        weights = None if problem.weights is None else np.asarray(problem.weights, float)[rows]
        weights = without_copies(X, y, weights)
        weights = None if weights is None else weights / self.weight
        errors = problem.data.errors
        errors = None if errors is None else np.asarray(errors)[rows] / np.sqrt(self.variance)
        return as_problem(constant(), X.astype(dtype), y.astype(dtype), 0.0, weights, errors=errors)

    def unscaled(
        self, fitted: Fitted, layout: Layout, variance: Any = None
    ) -> tuple[Kernel, float]:
        variance = self.variance if variance is None else variance
        k = fitted.family.plain(
            Units(self.inputs.centre, self.inputs.scales(), variance, layout.labels)
        )
        return k, variance * self.weight * float(fitted.problem.penalty)


def _starts(sample: Problem, data: Scaled, layout: Layout) -> list[Any]:
    X, numbers = sample.points.astype(float), data.numbers
    if not data.codes and len(numbers) == 1 and (layout.time or _is_like_time(X[:, numbers[0]])):
        return _series_starts(sample, numbers[0], layout)
    if layout.is_mixed:
        return [TableFamily.start(X, numbers, data.codes)]
    is_narrow = len(numbers) <= _MOST_COLUMNS_FAST
    return [SmoothFamily.start(X, numbers, s) for s in _LENGTHS[: 1 + is_narrow]]


def _series_starts(sample: Problem, column: int, layout: Layout) -> list[Any]:
    X, y = sample.points.astype(float), np.asarray(sample.targets, float)
    family = MarkovFamily if layout.is_long else SeriesFamily
    return [family.start(X, y, column, layout.time is None, s) for s in _LENGTHS]


def _under_squares(sample: Problem, starts: list[Any], data: Scaled, layout: Layout) -> Fitted:
    if isinstance(starts[0], SeriesFamily):
        return _series(sample, starts, data, layout)
    tamed = sample
    if is_wild(np.asarray(sample.targets)).any():
        tamed = despite_outliers(sample, starts[0]).problem
    if isinstance(starts[0], SmoothFamily):
        return with_wider_priors(with_both_terms(from_best_start(tamed, starts)))
    return _dated(tamed, starts[0], data, layout) or despite_outliers(sample, starts[0])


def _series(sample: Problem, starts: list[Any], data: Scaled, layout: Layout) -> Fitted:
    fitted = from_best_start(sample, starts)
    is_seasonal = _has_many_times(sample, starts[0].column)
    return with_seasons(fitted, data.calendar(layout)) if is_seasonal else fitted


def _dated(sample: Problem, table: Any, data: Scaled, layout: Layout) -> Fitted | None:
    """A table with one column of dates as a series, or `None` if the dates are just a column."""
    if layout.time is None or not _has_many_times(sample, time := layout.time[0]):
        return None
    rows = np.sort(np.random.default_rng(0).permutation(sample.rows)[:_ROWS_COMPARED])
    fewer, short = sample.take(rows), layout._replace(is_long=False)
    series = _series(fewer, _series_starts(fewer, time, short), data, short)
    best, is_whole = with_covariates(series, table, data.calendar(layout)), len(rows) == sample.rows
    if isinstance(best.family, TableFamily):
        return None
    if has_covariates(best.family):
        more = best._replace(problem=replace(best.problem, data=sample.data))
        return best if is_whole else more.improved(_REFINING_STEPS)
    columns = layout.encoding.used if layout.encoding else []
    if others := [column.name for column in columns if not column.is_dates]:
        warn(
            f"The columns {others} of X add nothing to the trend and the seasons of "
            f"{layout.time[1].name!r}, and are ignored. Drop them, or give more rows.",
            UserWarning,
        )
    return best if is_whole else _series(sample, _series_starts(sample, time, layout), data, layout)


def _has_many_times(sample: Problem, column: int) -> bool:
    return len(np.unique(sample.points[:, column])) >= _FEWEST_ROWS_SEASONAL


def _under_loss(data: Scaled, rows: np.ndarray, layout: Layout) -> Choice:
    """Least squares finds any seasons and the size of any noise, and the likelihood goes on."""
    problem, loss = data.problem.take(rows), data.problem.loss
    assert loss is not None
    starts = _starts(sample := data.sample(rows), data, layout)
    fitted = Fitted(replace(sample, kernel=starts[0]), [])
    if len(starts) > 1 or loss.has_scale or not loss.has_likelihood:
        fitted = _under_squares(sample, starts, data, layout)
    else:
        fitted = _dated(sample, starts[0], data, layout) or fitted
    if isinstance(loss, StudentT | Quantile):
        is_own = isinstance(loss, StudentT)
        y = np.asarray(problem.targets, float).reshape(len(rows), -1) - problem.mean.value
        y = np.round(y / np.sqrt(data.variance), 7).astype(problem.dtype)
        df = vars(loss if is_own else student_t())["df"]
        robust = despite_heavy_tails(sample.changed(targets=y), df, fitted, starts[0])
        learned: Any = robust.problem.loss
        if is_own:
            loss = replace(loss, df=vars(learned)["df"])
            return Choice(
                *data.unscaled(robust, layout), loss, data.units(), robust.history, robust.family
            )
        fitted = robust if learned.df < _HEAVY_DF else fitted
    if loss.takes_open_ends:
        ends = (np.asarray(problem.targets, float) - problem.mean.value) / np.sqrt(data.variance)
        # To least squares a run of censored values looks free of noise, so the penalty starts anew.
        given = (
            fitted.family,
            sample.points,
            ends.astype(problem.dtype),
            FIRST_PENALTY,
            sample.weights,
        )
        found = Fitted(as_problem(*given, loss=loss), []).improved(2 * _REFINING_STEPS)
        return Choice(
            *data.unscaled(found, layout), loss, data.units(), found.history, found.family
        )
    if not loss.has_likelihood:
        # The likelihood of a pinball loss is greatest at a scale of 0.4 normal deviations.
        k, noise = data.unscaled(fitted, layout)
        penalty = 0.4 * float(np.sqrt(noise * data.weight))
        if isinstance(loss, OwnLoss):
            rise = _rise(loss, problem.targets, np.sqrt(noise / data.weight))
            penalty = 2 * rise * data.weight if 0 < rise < np.inf else penalty
            k = rescaled(k, problem, penalty)
        return Choice(k, penalty, loss, data.units(), fitted.history, fitted.family)

    y, mean = np.asarray(problem.targets).reshape(len(rows), -1), problem.mean.value
    if isinstance(loss, Logistic) and y.shape[1] == 2 and np.all(y.sum(axis=1) == 1):
        y, mean = y[:, 1:], mean[1:]  # Each of two classes mirrors the other.
    # Here weights count trials or exposure, so they keep their size.
    variance = data.variance if isinstance(loss, FromDistribution) else 1.0  # Its f has any units.
    scaled = fixed(variance) * fitted.family
    own = scaled, sample.points, y.astype(problem.dtype), 1.0, problem.weights, mean
    found = Fitted(as_problem(*own, loss=loss), []).improved(_REFINING_STEPS)
    found = found._replace(problem=replace(found.problem, kernel=found.family.kernel))
    k = data.unscaled(found, layout, variance)[0]
    return Choice(k, 1.0, found.problem.loss, data.units(), found.history, found.family)


def _rise(loss: OwnLoss, targets: Any, deviation: float) -> float:
    """What an error of one deviation costs. Over the right penalty that is ½, as for squares."""
    y: Any = np.asarray(targets).reshape(len(targets), -1)
    below, at, above = (np.mean(loss.formula(y + s * deviation, y)) for s in (-1, 0, 1))
    return float((below + above) / 2 - at)


def rescaled(k: Kernel, problem: Problem, penalty: float) -> Kernel:
    """`k` with its best amplitude, as under a user's loss f need not be in the units of y."""
    options = {"weights": problem.weights, "mean": problem.mean.value, "loss": problem.loss}
    given = 1.0 * fixed(k), problem.points, problem.targets, penalty
    model = learn(*given, steps=_REFINING_STEPS, progress=False, **options)
    return float(vars(model.kernel)["scale"].value) * k


def _latent(problem: Problem, rows: np.ndarray) -> np.ndarray:
    """The targets in the units of f. Under a loss, outliers are pulled in."""
    y: Any = as_table(take(problem.targets, rows))
    if problem.loss is None:
        return y
    latent = np.asarray(problem.loss.latent(y), np.float64)
    low, high = np.quantile(latent, [0.1, 0.9], axis=0)
    return np.where(low < high, np.clip(latent, 2 * low - high, 2 * high - low), latent)


def _has_noise(problem: Problem) -> bool:
    return problem.loss is None or problem.loss.has_scale


def _is_like_time(z: np.ndarray) -> bool:
    """Whether a standardised column is spread about evenly, with no long tail or extreme cell."""
    return bool(is_usual(z[:, None]).all() and abs(np.mean(z**3)) < 1.5)
