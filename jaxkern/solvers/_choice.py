"""The solver that `solver=None` stands for, and what sets the built-in solvers apart."""

import math
from typing import Any

import jax
import numpy as np

from jaxkern._data.problem import Problem
from jaxkern._errors import InputError
from jaxkern._points.frames import ColumnNames
from jaxkern._points.grid import Grid
from jaxkern._runtime.device import device_in_use
from jaxkern._runtime.mesh import devices_of
from jaxkern._runtime.placement import without_explicit_axes
from jaxkern._runtime.tracing import is_concrete
from jaxkern.solvers._conjugate_gradient import ConjugateGradient
from jaxkern.solvers._dense import Cholesky
from jaxkern.solvers._kronecker.solver import Kronecker
from jaxkern.solvers._low_rank.nystrom import Nystrom
from jaxkern.solvers._low_rank.primal import Primal, has_at_most
from jaxkern.solvers._solver import Solver
from jaxkern.solvers._state_space.solver import StateSpace, count_states

# Below this a dense solve is done, even the few dozen of a search, while the filter still compiles.
_FEWEST_ROWS_FILTERED = 2000
_ROWS_PER_STATE = 150
# jaxlib calls cuSOLVER's Cholesky with 32-bit sizes, which is unverified past 2³¹ entries. A TPU's
# compiler writes out every 128 rows of a factorisation, which takes minutes for many rows.
_MOST_DENSE_ROWS = {"gpu": 46_340, "tpu": 4_000}


def choose(solver: Solver | None, problem: Problem, columns: ColumnNames = ()) -> Solver:
    """`solver`, or an exact one picked from shapes, structure and the device, configured."""
    if solver is None and isinstance(problem.points, Grid):
        solver = Kronecker()
    problem = _as_taken_by(solver, problem)
    if solver is None:
        if _suits_primal(problem):
            return Primal().configured(problem)
        if suits_state_space(problem):
            solver = StateSpace()
        else:
            solver = Cholesky() if is_dense_affordable(problem) else ConjugateGradient()
    return jax.tree.map(without_explicit_axes, matched(solver, columns)).configured(problem)


def matched(solver: Any, columns: ColumnNames) -> Any:
    """A user's `solver`, checked, and with its centres in the order of the training columns."""
    if solver is not None and not isinstance(solver, Solver):
        raise InputError(f"solver must be one such as jk.solvers.Cholesky(), not {solver!r}.")
    return solver._matched_to(columns) if isinstance(solver, Nystrom) else solver


def placed(solver: Solver, problem: Problem) -> Problem:
    """`problem` on the solver's devices, and padded if absent rows are harmless and cheap."""
    problem = _as_taken_by(solver, problem)
    is_padded = isinstance(solver, Cholesky | Primal)
    return devices_of(solver).place(problem.padded() if is_padded else problem)


def has_leave_one_out(solver: Solver) -> bool:
    """Whether the diagonal of the inverse costs it no more than a few solves."""
    return not isinstance(solver, ConjugateGradient | Kronecker | Nystrom)


def is_dense_affordable(problem: Problem) -> bool:
    device = device_in_use(problem)
    is_reliable = problem.rows <= _MOST_DENSE_ROWS.get(device.platform, math.inf)
    return is_reliable and Cholesky().needed_bytes(problem) < device.budget


def suits_state_space(problem: Problem) -> bool:
    """Whether `StateSpace` takes the problem, and is the faster."""
    if problem.rows <= _FEWEST_ROWS_FILTERED:
        return False
    try:
        return problem.rows > _ROWS_PER_STATE * count_states(problem)
    except InputError:  # Any fault of the input itself is met again by the next solver.
        return False


def _as_taken_by(solver: Solver | None, problem: Problem) -> Problem:
    """Any other solver than `Kronecker` sees the observed cells of a grid as plain points."""
    is_expanded = isinstance(problem.points, Grid) and not isinstance(solver, Kronecker)
    return problem.changed(points=problem.points.expanded()) if is_expanded else problem


def _suits_primal(problem: Problem) -> bool:
    """A penalty of 0 makes a row a constraint, which only a dense solve takes.

    If all rows have it, and those present outnumber the features, it is least squares instead.
    """
    if np.ndim(problem.penalty) and is_dense_affordable(problem):
        return False
    interpolates = is_concrete(problem.penalty) and not np.any(np.asarray(problem.penalty))
    is_counted = interpolates and is_dense_affordable(problem)
    return has_at_most(problem, (len(problem.present_rows()) if is_counted else problem.rows) - 1)
