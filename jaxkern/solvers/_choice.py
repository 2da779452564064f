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
    """Among penalties by row, a 0 makes its row a constraint, which only a dense solve takes."""
    penalty = problem.penalty
    may_constrain = penalty.ndim and not (is_concrete(penalty) and np.asarray(penalty).all())
    if may_constrain and is_dense_affordable(problem):
        return False
    return has_at_most(problem, problem.rows - 1)
