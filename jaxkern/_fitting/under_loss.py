"""The search of `fit` under a loss other than squares."""

from typing import Any

import numpy as np

from jaxkern._data.arguments import as_problem
from jaxkern._data.problem import Problem
from jaxkern._fitting.heavy_tails import despite_heavy_tails
from jaxkern._fitting.scaled import Choice, Scaled
from jaxkern._fitting.search import (
    FIRST_PENALTY,
    REFINING_STEPS,
    Fitted,
)
from jaxkern._fitting.under_squares import as_series, first_kernels, under_squares
from jaxkern._kernel.base import Kernel
from jaxkern._learning.learn import learn
from jaxkern._parameters.parameter import fixed
from jaxkern._parameters.stored import replace
from jaxkern.losses._base import Loss
from jaxkern.losses._classes import Logistic
from jaxkern.losses._corners import Quantile
from jaxkern.losses._distribution import FromDistribution
from jaxkern.losses._own import OwnLoss
from jaxkern.losses._student import StudentT, student_t

_HEAVY_DF = 3.0  # Below it, the tails are too heavy to trust least squares.


def under_loss(data: Scaled, rows: np.ndarray) -> Choice:
    """Least squares finds any seasons and the size of any noise, and the likelihood goes on."""
    problem, loss = data.problem.take(rows), data.problem.loss
    assert loss is not None
    starts = first_kernels(sample := data.sample(rows), data)
    if len(starts) > 1 or loss.has_scale or not loss.has_likelihood:
        fitted = under_squares(sample, starts, data)
    else:
        fitted = as_series(sample, starts[0], data) or Fitted(replace(sample, kernel=starts[0]), [])
    if isinstance(loss, StudentT | Quantile):
        df = vars(loss if isinstance(loss, StudentT) else student_t())["df"]
        tailed = sample.changed(targets=_standard_targets(data, problem))
        robust = despite_heavy_tails(tailed, df, fitted, starts[0])
        learned: Any = robust.problem.loss
        if isinstance(loss, StudentT):
            return data.choice(robust, replace(loss, df=vars(learned)["df"]))
        fitted = robust if learned.df < _HEAVY_DF else fitted
    if loss.takes_open_ends:
        # To least squares a run of censored values looks free of noise, so the penalty starts anew.
        rest = _standard_targets(data, problem), FIRST_PENALTY, sample.weights
        first = Fitted(as_problem(fitted.family, sample.points, *rest, loss=loss), [])
        return data.choice(first.improved(2 * REFINING_STEPS), loss)
    if loss.has_likelihood:
        return _by_likelihood(data, problem, loss, fitted.family, sample.points)
    return _without_likelihood(data.choice(fitted, loss), problem, data.weight)


def _standard_targets(data: Scaled, problem: Problem) -> np.ndarray:
    """As they were given, with no outlier or open end pulled in."""
    y = np.asarray(problem.targets, float).reshape(problem.rows, -1) - problem.mean.value
    return np.round(y / np.sqrt(data.variance), 7).astype(problem.dtype)


def _by_likelihood(data: Scaled, problem: Problem, loss: Loss, family: Any, points: Any) -> Choice:
    """For a likelihood with no scale of noise."""
    y, mean = np.asarray(problem.targets).reshape(problem.rows, -1), problem.mean.value
    if isinstance(loss, Logistic) and y.shape[1] == 2 and np.all(y.sum(axis=1) == 1):
        y, mean = y[:, 1:], mean[1:]  # Each of two classes mirrors the other.
    variance = data.variance if isinstance(loss, FromDistribution) else 1.0  # Its f has any units.
    # Here weights count trials or exposure, so they keep their size.
    own = fixed(variance) * family, points, y.astype(problem.dtype), 1.0, problem.weights, mean
    found = Fitted(as_problem(*own, loss=loss), []).improved(REFINING_STEPS)
    found = found._replace(problem=replace(found.problem, kernel=found.family.kernel))
    return data.choice(found, found.problem.loss, variance)._replace(penalty=1.0)


def _without_likelihood(squares: Choice, problem: Problem, weight: float) -> Choice:
    """The choice of least squares, with the penalty that suits the loss."""
    # The likelihood of a pinball loss is greatest at a scale of 0.4 normal deviations.
    penalty = 0.4 * float(np.sqrt(squares.penalty * weight))
    if not isinstance(problem.loss, OwnLoss):
        return squares._replace(penalty=penalty)
    rise = _rise(problem.loss, problem.targets, np.sqrt(squares.penalty / weight))
    penalty = 2 * rise * weight if 0 < rise < np.inf else penalty
    return squares._replace(kernel=rescaled(squares.kernel, problem, penalty), penalty=penalty)


def _rise(loss: OwnLoss, targets: Any, deviation: float) -> float:
    """What an error of one deviation costs. Over the right penalty that is ½, as for squares."""
    y: Any = np.asarray(targets).reshape(len(targets), -1)
    below, at, above = (np.mean(loss.formula(y + s * deviation, y)) for s in (-1, 0, 1))
    return float((below + above) / 2 - at)


def rescaled(k: Kernel, problem: Problem, penalty: float) -> Kernel:
    """`k` with its best amplitude, as under a user's loss f need not be in the units of y."""
    options = {"weights": problem.weights, "mean": problem.mean.value, "loss": problem.loss}
    given = 1.0 * fixed(k), problem.points, problem.targets, penalty
    model = learn(*given, steps=REFINING_STEPS, progress=False, **options)
    return float(vars(model.kernel)["scale"].value) * k
