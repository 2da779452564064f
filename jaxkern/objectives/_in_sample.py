"""The objectives that need only the training data."""

from typing import Any

from jaxtyping import PRNGKeyArray

from jaxkern._data.naming import read_problem
from jaxkern._kernel.base import Kernel, Scalar
from jaxkern.objectives import _scores
from jaxkern.solvers._choice import choose
from jaxkern.solvers._solver import Solver


def negative_log_likelihood(
    k: Kernel,
    X: Any,
    y: Any,
    penalty: Any,
    *,
    weights: Any = None,
    mean: Any = 0.0,
    solver: Solver | None = None,
    key: PRNGKeyArray | None = None,
    loss: Any = None,
    trend: Any = None,
    errors: Any = None,
) -> Scalar:
    """The negative log marginal likelihood, which says how improbable the data are under `k`.

    Its value is ½ yᵀA⁻¹y + ½ log det A + (n/2) log 2π, with A = K + diag(penalty / weights). It is
    summed over rows and outputs. Of the objectives only this one fixes the overall scale of the
    kernel, and so calibrates `variance`. Under a `loss` it is Laplace's approximation, and beside a
    `trend` the restricted likelihood.

    >>> round(float(jk.objectives.negative_log_likelihood(jk.gaussian(), [0.0], [0.0], 0.0)), 4)
    0.9189
    """
    problem, columns, _ = read_problem(
        k, X, y, penalty, weights, mean, loss=loss, trend=trend, errors=errors, key=key
    )
    return _scores.negative_log_likelihood(choose(solver, problem, columns), problem)


def leave_one_out(
    k: Kernel,
    X: Any,
    y: Any,
    penalty: Any,
    *,
    weights: Any = None,
    mean: Any = 0.0,
    solver: Solver | None = None,
    key: PRNGKeyArray | None = None,
    loss: Any = None,
    trend: Any = None,
    errors: Any = None,
) -> Scalar:
    """The mean squared error of predicting each row from all the others.

    It is the mean of wᵢ eᵢ² over rows and outputs, for the weights w and those errors e. Under a
    `loss` it is the mean of wᵢ times the loss at a penalty of 1, where one Newton step stands for
    that fit. For Student's t it is the mean negative log density.

    >>> round(float(jk.objectives.leave_one_out(jk.constant(), [0, 1], [2.0, 2.0], 1.0)), 4)
    1.0
    """
    problem, columns, _ = read_problem(
        k, X, y, penalty, weights, mean, loss=loss, trend=trend, errors=errors, key=key
    )
    return _scores.leave_one_out(choose(solver, problem, columns), problem)


def generalized_cv(
    k: Kernel,
    X: Any,
    y: Any,
    penalty: Any,
    *,
    weights: Any = None,
    mean: Any = 0.0,
    solver: Solver | None = None,
    key: PRNGKeyArray | None = None,
    loss: Any = None,
    trend: Any = None,
    errors: Any = None,
) -> Scalar:
    """The score of generalised cross-validation, averaged over the outputs.

    Its value is n Σ wᵢ rᵢ² / tr(I − H)², for the residuals r and the hat matrix H. It is
    `leave_one_out` with every row given the average leverage. It is for squares only.

    >>> round(float(jk.objectives.generalized_cv(jk.constant(), [0, 1], [2.0, 2.0], 1.0)), 4)
    1.0
    """
    problem, columns, _ = read_problem(
        k, X, y, penalty, weights, mean, loss=loss, trend=trend, errors=errors, key=key
    )
    return _scores.generalized_cv(choose(solver, problem, columns), problem)
