"""Finding out why a solve failed."""

import equinox as eqx
import jax
import numpy as np

from jaxkern._data.problem import Problem
from jaxkern._errors import InputError, PrecisionWarning, warn
from jaxkern._measurements.gram import check_domain, diagonal
from jaxkern._points.precision import or_use_float64
from jaxkern._points.sets import parts
from jaxkern._runtime.compilation import compiled
from jaxkern.solvers._report import Report

MOST_NEWTON_STEPS = 200
_DOUBTFUL_RESIDUAL = 0.01
NOT_A_KERNEL = "If the kernel is your own, jk.check(k, X) tells whether it is positive definite."


def require_sound_input(problem: Problem) -> None:
    """Raise if a point or the mean is to blame for a failed solve."""
    check_domain(problem.kernel, X=problem.points)
    diagonal(problem.kernel, problem.points)
    is_bad = ~np.isfinite(np.asarray(compiled(Problem.system)(problem).targets)).all(axis=1)
    if is_bad.any():
        raise InputError(f"The mean is NaN or infinite at row {is_bad.argmax()} of X.")


def warn_of_residual(problem: Problem, report: Report) -> None:
    if float(report.residual) > _DOUBTFUL_RESIDUAL:
        warn(
            f"Rounding left a relative residual of {float(report.residual):.2g} in the solve. "
            f"Raise the penalty{or_use_float64(problem.dtype)}.",
            PrecisionWarning,
        )


def newton_failure(problem: Problem, report: Report) -> str:
    loss, steps = problem.loss, int(report.steps)
    precise = f"Raise the penalty, lower the kernel's amplitude{or_use_float64(problem.dtype)}."
    if problem.trend and loss and loss.may_diverge and np.isfinite(np.asarray(report.residual)):
        return (
            f"Newton's method found no minimum of {loss} in {steps} steps. There is none if the "
            "trend alone separates the classes, or if a class or a count is 0 all along it. Drop "
            "the trend, and add a term such as jk.constant() or jk.linear() to the kernel."
        )
    if steps >= MOST_NEWTON_STEPS:
        return (
            f"Newton's method did not converge on the loss {loss} in {steps} steps. A loss needs "
            f"two derivatives, so round any corner, or widen its smoothing. {precise}"
        )
    return (
        f"Newton's method failed in step {steps}: the loss {loss} was NaN or infinite, or a solve "
        f"failed in {problem.dtype}. {precise} {NOT_A_KERNEL}"
    )


def singular_system(problem: Problem) -> str:
    return (
        f"The system of {len(problem.present_rows()):,} rows, with a least penalty of "
        f"{np.min(np.asarray(problem.penalty)):.3g}, is singular or not positive definite in "
        f"{problem.dtype}.{repeats(problem)} Raise the penalty, or pass "
        "solver=jk.solvers.Eigen() for the "
        f"least-squares solution{or_use_float64(problem.dtype)}. {NOT_A_KERNEL}"
    )


def repeats(problem: Problem) -> str:
    pair = repeated_rows(problem)
    return f" X has repeated rows, such as {pair[0]} and {pair[1]}." if pair else ""


def repeated_rows(problem: Problem) -> tuple[int, int] | None:
    """The first two rows with the same point, if the points are arrays."""
    if not all(map(eqx.is_array, parts(problem.points))):
        return None
    rows = problem.present_rows()
    flat = [np.asarray(a)[rows].reshape(len(rows), -1) for a in jax.tree.leaves(problem.points)]
    table = np.hstack(flat).astype(problem.dtype)
    _, first, group = np.unique(table, axis=0, return_index=True, return_inverse=True)
    originals = rows[first[group.ravel()]]
    place = np.argmax(originals != rows)
    return None if originals[place] == rows[place] else (int(originals[place]), int(rows[place]))
