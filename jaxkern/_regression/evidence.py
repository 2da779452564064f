"""The marginal likelihood and the leave-one-out errors of a factored system.

The formulas are those of Rasmussen and Williams (2006), section 5.4.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxkern._errors import InputError
from jaxkern._kernel.base import Scalar
from jaxkern._regression.trend.basis import Trend
from jaxkern._regression.trend.posterior import Restriction, detrended
from jaxkern._runtime.arithmetic import dot
from jaxkern.solvers._problem import System
from jaxkern.solvers._protocol import Solver
from jaxkern.solvers._report import Report


class Likelihood(NamedTuple):
    """−2 log p(y) is the sum of the two terms. With A = K + diag(penalty / weights), they are:"""

    misfit: Scalar  # yᵀA⁻¹y
    complexity: Scalar  # log det 2πA for each output, plus the trace term of Titsias (2009).
    report: Report

    @classmethod
    def of(
        cls, solver: Solver, system: System, key: PRNGKeyArray | None, trend: Trend | None = None
    ) -> "Likelihood":
        """Beside a `trend` it is the restricted likelihood (Harville 1974)."""
        system = detrended(system, trend)
        factor = solver._factor(system)
        misfit, log_det, report = factor.likelihood_terms(key)
        log_det += system.rows_present() * math.log(2 * math.pi)
        if trend is not None:
            restriction = Restriction.of(factor, trend.values(system.points))
            moments = dot(restriction.solved.T, system.right_side())
            misfit -= jnp.sum(moments * restriction.precision.solve(moments))
            log_det += restriction.log_det(trend)
            report = report._requiring(restriction.report.ok)
        if system.weights is not None:
            log_det -= jnp.sum(jnp.log(jnp.where(system.present(), system.weights, 1)))
        return cls(misfit, system.targets.shape[1] * (log_det + factor.missed_variance()), report)


class LeaveOneOut(NamedTuple):
    """The solution x of a system, and the diagonal of the inverse of its matrix."""

    solution: Float[Array, "n q"]
    inverse_diagonal: Float[Array, " n"]
    report: Report

    @classmethod
    def of(cls, solver: Solver, system: System, trend: Trend | None = None) -> "LeaveOneOut":
        require_leave_one_out(solver)
        factor = solver._factor(system := detrended(system, trend))
        x, report = factor.solve(b := system.right_side())
        if trend is None:
            return cls(x, factor.inverse_diagonal(), report)
        restriction = Restriction.of(factor, trend.values(system.points))
        x -= dot(restriction.solved, restriction.precision.solve(dot(restriction.solved.T, b)))
        diagonal = (whole := factor.inverse_diagonal()) - restriction.inverse_diagonal()
        # A row without which the trend is not determined has no error to speak of.
        is_resolved = jnp.all(diagonal > 100 * float(jnp.finfo(whole.dtype).eps) * whole)
        return cls(x, diagonal, report._requiring(restriction.report.ok & is_resolved))

    def weighted_errors(self) -> Float[Array, "n q"]:
        """The error at each row of a fit without it, times the root of the row's weight."""
        return self.solution / self.inverse_diagonal[:, None]


def has_leave_one_out(solver: Solver) -> bool:
    return solver._has_inverse_diagonal


def require_leave_one_out(solver: Solver) -> None:
    if not has_leave_one_out(solver):
        raise InputError(
            f"{type(solver).__name__} cannot compute leave_one_out or generalized_cv, which "
            "need the diagonal of the inverse. Use negative_log_likelihood or holdout, learn "
            "with a batch_size, or pass solver=jk.solvers.Cholesky()."
        )
