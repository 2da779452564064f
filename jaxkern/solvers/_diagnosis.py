"""Finding out why a solve failed."""

import equinox as eqx
import jax
import numpy as np

from jaxkern._errors import InputError, SolveError
from jaxkern._measurements.gram import check_domain, diagonal
from jaxkern._points.precision import or_use_float64
from jaxkern._points.sets import parts
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.tracing import is_concrete
from jaxkern.solvers._problem import Problem
from jaxkern.solvers._protocol import Solver
from jaxkern.solvers._solution import Report

NOT_A_KERNEL = "If the kernel is your own, jk.check(k, X) tells whether it is positive definite."


def raise_if_failed(solver: Solver, problem: Problem, report: Report) -> None:
    """Raise for a failed solve, if that can be known now. Bad input is ruled out first."""
    if not is_concrete((report, problem)) or report.ok:
        return
    check_domain(problem.kernel, X=problem.points)
    diagonal(problem.kernel, problem.points)
    for row in np.argwhere(~np.isfinite(_residuals(problem)))[:1, 0]:
        raise InputError(f"The mean is NaN or infinite at row {row} of X.")
    raise SolveError(solver._failure(problem, report))


def singular_system(problem: Problem) -> str:
    cause = ""
    if pair := _repeated_rows(problem):
        cause = f" X has repeated rows, such as {pair[0]} and {pair[1]}."
    return (
        f"The system of {problem.rows:,} rows, with a least penalty of "
        f"{np.min(np.asarray(problem.penalty)):.3g}, is singular or not positive definite in "
        f"{problem.dtype}.{cause} Raise the penalty, or pass solver=jk.solvers.Eigen() for the "
        f"least-squares solution{or_use_float64(problem.dtype)}. {NOT_A_KERNEL}"
    )


def _repeated_rows(problem: Problem) -> tuple[int, int] | None:
    if not all(map(eqx.is_array, parts(problem.points))):
        return None
    flat = [np.asarray(part).reshape(problem.rows, -1) for part in jax.tree.leaves(problem.points)]
    table = np.hstack(flat).astype(problem.dtype)
    _, first, group = np.unique(table, axis=0, return_index=True, return_inverse=True)
    original = first[group.ravel()]
    for row in np.flatnonzero(original != np.arange(problem.rows))[:1]:
        return int(original[row]), int(row)
    return None


@compiled
def _residuals(problem: Problem) -> jax.Array:
    return problem.system().residuals
