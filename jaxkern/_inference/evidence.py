"""The marginal likelihood and the leave-one-out errors of least squares.

The formulas are those of Rasmussen and Williams (2006), section 5.4.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxkern._data.problem import Problem
from jaxkern._errors import InputError
from jaxkern._inference.restriction import detrended, restricted
from jaxkern._kernel.base import Scalar
from jaxkern._points.precision import cast
from jaxkern.solvers._choice import has_leave_one_out
from jaxkern.solvers._factor import Factor
from jaxkern.solvers._report import Report
from jaxkern.solvers._solver import Solver


def factor_of(solver: Solver, problem: Problem) -> Factor:
    """For an objective, which sees no trend in it."""
    trend = cast(problem.trend, problem.dtype)
    return restricted(solver.factor(detrended(problem.system(), trend)[0]), trend)


class Likelihood(NamedTuple):
    """−2 log p(y) is the sum of the two terms. With A = K + diag(penalty / weights), they are:"""

    misfit: Scalar  # yᵀA⁻¹y
    complexity: Scalar  # log det 2πA for each output, plus the trace term of Titsias (2009).
    report: Report

    @classmethod
    def of(cls, factor: Factor) -> "Likelihood":
        (misfit, log_det, report), system = factor.likelihood_terms(), factor.system
        log_det += system.rows_present() * math.log(2 * math.pi)
        if system.weights is not None:
            log_det -= jnp.sum(jnp.log(jnp.where(system.present(), system.weights, 1)))
        return cls(misfit, system.targets.shape[1] * (log_det + factor.missed_variance()), report)


class LeaveOneOut(NamedTuple):
    """The solution x of a system, and the diagonal of the inverse of its matrix."""

    solution: Float[Array, "n q"]
    inverse_diagonal: Float[Array, " n"]
    report: Report

    @classmethod
    def of(cls, solver: Solver, problem: Problem) -> "LeaveOneOut":
        require_leave_one_out(solver)
        x, report = (factor := factor_of(solver, problem)).solve_and_report(
            factor.system.right_side()
        )
        return cls(x, factor.inverse_diagonal(), report)

    def weighted_errors(self) -> Float[Array, "n q"]:
        """The error at each row of a fit without it, times the root of the row's weight."""
        return self.solution / self.inverse_diagonal[:, None]


def require_leave_one_out(solver: Solver) -> None:
    if not has_leave_one_out(solver):
        raise InputError(
            f"{type(solver).__name__} cannot compute leave_one_out or generalized_cv, which "
            "need the diagonal of the inverse. Use negative_log_likelihood or holdout, learn "
            "with a batch_size, or pass solver=jk.solvers.Cholesky()."
        )
