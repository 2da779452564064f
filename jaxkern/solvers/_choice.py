"""The solver that `solver=None` stands for."""

from typing import Any

import jax
import numpy as np

from jaxkern._errors import InputError
from jaxkern._points.frames import ColumnNames
from jaxkern._runtime.device import device_in_use
from jaxkern._runtime.placement import without_explicit_axes
from jaxkern._runtime.tracing import is_concrete
from jaxkern.solvers._conjugate_gradient import ConjugateGradient
from jaxkern.solvers._dense import Cholesky
from jaxkern.solvers._low_rank.primal import Primal, has_at_most
from jaxkern.solvers._problem import Problem
from jaxkern.solvers._protocol import Solver


def choose(solver: Solver | None, problem: Problem, columns: ColumnNames = ()) -> Solver:
    """`solver`, or an exact one picked from shapes, structure and the device, configured."""
    if solver is None:
        if _suits_primal(problem):
            return Primal()
        solver = Cholesky() if is_dense_affordable(problem) else ConjugateGradient()
    return jax.tree.map(without_explicit_axes, matched(solver, columns))._configured(problem)


def matched(solver: Any, columns: ColumnNames) -> Any:
    """A user's `solver`, checked, and with its centres in the order of the training columns."""
    if solver is not None and not isinstance(solver, Solver):
        raise InputError(f"solver must be one such as jk.solvers.Cholesky(), not {solver!r}.")
    return solver and solver._matched_to(columns)


def is_dense_affordable(problem: Problem) -> bool:
    return Cholesky()._dense_bytes(problem) < device_in_use(problem).budget


def _suits_primal(problem: Problem) -> bool:
    """A penalty of 0 makes a row a constraint, which only a dense solve takes.

    If all rows have it, and those present outnumber the features, it is least squares instead.
    """
    penalty, rows = problem.penalty, problem.rows
    may_constrain = not np.asarray(penalty).all() if is_concrete(penalty) else penalty.ndim > 0
    if may_constrain and is_dense_affordable(problem):
        if penalty.ndim:
            return False
        rows = len(problem.present_rows())
    return has_at_most(problem, rows - 1)
