"""Learning the kernel of `fit` on standardised data."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxkern._data.problem import Problem
from jaxkern._errors import SolveError
from jaxkern._fitting.kernels.family import Family
from jaxkern._fitting.kernels.months import month_days
from jaxkern._fitting.kernels.series import SeriesFamily
from jaxkern._fitting.outliers import discounted, weights_of, with_weights
from jaxkern._fitting.proposals import Residuals
from jaxkern._kernel.base import Kernel
from jaxkern._learning.objective import Objective
from jaxkern._learning.search import improve, objective_of
from jaxkern._learning.start import as_learned_penalty
from jaxkern._measurements.evaluation import gram_matrix
from jaxkern._parameters.prior import with_priors
from jaxkern._points.encoding import CALENDAR
from jaxkern._points.precision import cast
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.device import in_float64
from jaxkern._runtime.padding import to_host
from jaxkern.objectives._scores import negative_log_likelihood
from jaxkern.solvers import Cholesky

FIRST_PENALTY, REFINING_STEPS = 0.1, 25
_TRIAL_STEPS, _TABLE_STEPS, _MOST_STEPS = 8, 45, 150
_MOST_DISCOUNTS, _GROSS = 12, 6.0  # An outlier is gross if its weight falls by that factor.
_LEAST_GAIN = 0.1  # In log posterior. Three steps that gain less end a search.
# The spread of the log lengthscales that both terms share, and that which tells them apart. If they
# part early, the rough term grows short in the columns that do not matter, and acts as noise.
_STAGES = (0.8, 0.3), (2.5, 0.15), (2.0, 1.0)
_CLEAR_GAIN = 3.0  # Odds of twenty to one.
_GAIN_BY_CHANCE = 0.5  # What a number that is wholly free gains on pure noise, on average.
# Over the amplitude, by the size of a float. The solve on all rows needs more than the sample's
# rounding in float64. In float32 the rough term allows less than a smooth kernel would.
_LEAST_PENALTY = {4: 2e-6, 8: 1e-11}
_MOST_RAISES = 12  # Each is tenfold, so they lead from there to the amplitude itself.


class Fitted(NamedTuple):
    """A problem with the kernel and the penalty that were learned, and the way there."""

    problem: Problem
    history: list[float]

    @property
    def family(self) -> Any:
        return self.problem.kernel

    @property
    def value(self) -> float:
        """The negative log posterior, without the constants of the priors."""
        size = sum(parameter.raw.size for parameter in with_priors(self.family))
        return self.history[-1] - size * math.log(2 * math.pi) / 2

    def improved(
        self, steps: int = _MOST_STEPS, others: Sequence[Family] = (), **changes: Any
    ) -> "Fitted":
        """With `others`, each start is tried for a few steps, and the best goes on."""
        search = lambda problem: self._searched(problem, steps, others)
        return despite_rounding(search, self.problem.changed(**changes))

    def _searched(self, problem: Problem, steps: int, others: Sequence[Family]) -> "Fitted":
        objective = objective_for(problem)
        kernels = problem.kernel, *others
        best, history = improve(
            objective, kernels, steps, trial_steps=_TRIAL_STEPS, least_gain=_LEAST_GAIN
        )
        found = problem.changed(
            kernel=best.kernel, penalty=np.asarray(best.penalty), loss=best.loss
        )
        return Fitted(found, self.history + history)


def objective_for(problem: Problem) -> Objective:
    """The negative log posterior of a standardised problem, starting at its own parameters."""
    penalty = as_learned_penalty(problem.penalty, problem)
    floor = _LEAST_PENALTY[problem.dtype.itemsize]
    return objective_of(negative_log_likelihood, problem, penalty, Cholesky(), floor)


def despite_rounding(attempt: Callable[[Problem], Any], problem: Problem) -> Any:
    """A penalty that suited some rows or one kernel may be lost in the rounding of another."""
    for _ in range(_MOST_RAISES):
        try:
            return attempt(problem)
        except SolveError:
            problem = problem.changed(penalty=np.asarray(10 * problem.penalty))
    return attempt(problem)


def from_best_start(problem: Problem, starts: Sequence[Family], steps: int = _MOST_STEPS) -> Fitted:
    first = Fitted(problem.changed(penalty=np.asarray(FIRST_PENALTY)), [])
    return first.improved(steps, starts[1:], kernel=starts[0])


def with_both_terms(best: Fitted) -> Fitted:
    """If the rough term has fallen idle, see whether it explains what has passed for noise."""
    if not best.family.is_rough_term_idle:
        return best
    noise = best.problem.penalty
    tried = best.improved(kernel=best.family.with_rough_term(10 * noise), penalty=noise / 10)
    return tried if tried.value < best.value else best


def with_wider_priors(best: Fitted) -> Fitted:
    """Free the lengthscales by stages. Freed at once, they drop columns that matter a little."""
    for spreads in _STAGES:
        wider = best.improved(kernel=best.family.with_spreads(*spreads))
        if best.value - wider.value > _GAIN_BY_CHANCE * len(best.family.numbers):
            best = wider
        elif spreads == _STAGES[0]:  # The columns are alike, or the rows too few to tell.
            break
    return best


def despite_outliers(problem: Problem, family: Family) -> Fitted:
    """A few steps show which rows are outliers. The search goes on with less weight on them."""
    # With weights from the start, both searches share a program.
    problem = with_weights(problem).changed(kernel=family, penalty=np.asarray(FIRST_PENALTY))
    found = Fitted(problem, [])
    for _ in range(_MOST_DISCOUNTS):
        before = found.improved(_TRIAL_STEPS)
        found = Fitted(discounted(before.problem, problem.weights), before.history)
        # Gross outliers inflate the noise that they are judged by, so they may need further cuts.
        cuts = np.asarray(before.problem.weights) > _GROSS * np.asarray(found.problem.weights)
        if not (cuts.any() or before.problem.penalty > 1):  # The usual targets have variance 1.
            break
    return found.improved(max(_TABLE_STEPS - len(found.history), 2 * _TRIAL_STEPS))


class Calendar(NamedTuple):
    """Where standardised times lie among the dates."""

    day: float  # Its length.
    origin: float  # The time 0, in days since 1970.


def with_seasons(best: Fitted, calendar: Calendar | None, steps: int = _MOST_STEPS) -> Fitted:
    """Add seasons one at a time, and a step, for as long as the likelihood pays for them."""
    X, y = best.problem.points, np.asarray(best.problem.targets)
    periods = [days * calendar.day for days in CALENDAR.values()] if calendar else []
    for _ in range(best.family.most_seasons + 2):
        family: SeriesFamily = best.family
        residuals, options = _residuals(best.problem.changed(kernel=family.stiffened())), []
        taken = np.asarray(family.periods)[:, 0].tolist()
        # The other terms may be following a season, so one that loses a little is still tried.
        season = residuals.best_season(periods, taken) if len(taken) < family.most_seasons else None
        if season is not None and season.gain > -0.5:
            options.append((season.gain, season.cost + 1, family.with_season(*season[2:])))
        gain, step = residuals.best_step()
        if not family.is_markov and family.step is None and gain > 0:
            options.append((gain, math.log(len(y)) + 3, family.with_step(step)))
        if calendar and not family.is_markov and family.month is None:
            origin = np.array(divmod(calendar.origin, 1))
            days = month_days(residuals.z / calendar.day, origin, np)
            gain, amplitude = residuals.gain(days)
            if gain > _CLEAR_GAIN and np.median(days.sum(axis=0)) > 1:
                options.append(
                    (gain, _CLEAR_GAIN, family.with_month(amplitude, calendar.day, origin))
                )
        for _, cost, larger in sorted(options, key=lambda option: -option[0]):
            penalty = np.maximum(best.problem.penalty, 1e-4)
            tried = best.improved(steps, kernel=larger.with_level_of(X, y), penalty=penalty)
            if tried.value + cost < best.value:
                best = tried
                break
        else:
            break
    return best


def with_covariates(series: Fitted, table: Family, calendar: Calendar | None) -> Fitted:
    """The series alone, the table alone, or their sum if that is clearly the most probable."""
    both = series.family.with_effects(table, float(series.problem.penalty))
    joint = series.improved(_TABLE_STEPS, kernel=both)
    plain = from_best_start(series.problem, [table], _TABLE_STEPS)
    simple = min(series, plain, key=lambda fitted: fitted.value)
    if joint.value + _CLEAR_GAIN > simple.value:
        return simple
    # The other columns may have hidden a season.
    return with_seasons(joint, calendar, _TABLE_STEPS // 2)


def _residuals(problem: Problem) -> Residuals:
    rows, padded, column = problem.present_rows(), problem.padded(), vars(problem.kernel)["column"]
    with in_float64():  # In float32 a covariance may not factor at the learned penalty.
        gram = np.asarray(_gram(*to_host((problem.kernel, padded.points))))[np.ix_(rows, rows)]
    noise = problem.penalty / weights_of(problem)[rows] + 1e-12 * np.diag(gram)
    z, y = problem.points[rows, column].astype(float), np.asarray(problem.targets)[rows]
    return Residuals(z, y, gram + np.diag(noise))


@compiled
def _gram(k: Kernel, X: Any) -> Any:
    k, X = cast((k, X), dtype := np.dtype(float))
    return gram_matrix(k, X, None, dtype)
