"""The solver that `solver=None` stands for."""

import math
from typing import Any

import jax
import numpy as np

from jaxkern._errors import InputError
from jaxkern._measurements.sets import Measurements
from jaxkern._parameters.stored import replace
from jaxkern._points.frames import ColumnNames
from jaxkern._runtime.device import device_in_use
from jaxkern._runtime.placement import without_explicit_axes
from jaxkern._runtime.tracing import is_concrete
from jaxkern.solvers._conjugate_gradient import ConjugateGradient
from jaxkern.solvers._dense import Cholesky
from jaxkern.solvers._low_rank.primal import Primal, has_at_most
from jaxkern.solvers._problem import Problem
from jaxkern.solvers._protocol import Solver
from jaxkern.solvers._state_space.solver import StateSpace, count_states

# Below this a dense solve is done, even the few dozen of a search, while the filter still compiles.
_FEWEST_ROWS_FILTERED = 2000
_ROWS_PER_STATE = 150
# jaxlib calls cuSOLVER's Cholesky with 32-bit sizes, which is unverified past 2³¹ entries. A TPU's
# compiler writes out every 128 rows of a factorisation, which takes minutes for many rows.
_MOST_DENSE_ROWS = {"gpu": 46_340, "tpu": 4_000}


def choose(solver: Solver | None, problem: Problem, columns: ColumnNames = ()) -> Solver:
    """`solver`, or an exact one picked from shapes, structure and the device, configured."""
    if solver is None or is_stand_in(solver):
        if _suits_primal(problem):
            return Primal()
        if suits_state_space(problem):
            solver = replace(StateSpace(), _is_stand_in=True)
        else:
            solver = Cholesky() if is_dense_affordable(problem) else ConjugateGradient()
    return jax.tree.map(without_explicit_axes, matched(solver, columns))._configured(problem)


def matched(solver: Any, columns: ColumnNames) -> Any:
    """A user's `solver`, checked, and with its centres in the order of the training columns."""
    if solver is not None and not isinstance(solver, Solver):
        raise InputError(f"solver must be one such as jk.solvers.Cholesky(), not {solver!r}.")
    return solver and solver._matched_to(columns)


def is_dense_affordable(problem: Problem) -> bool:
    device = device_in_use(problem)
    is_reliable = problem.rows <= _MOST_DENSE_ROWS.get(device.platform, math.inf)
    return is_reliable and Cholesky()._dense_bytes(problem) < device.budget


def is_stand_in(solver: Any) -> bool:
    """Whether `solver=None` picked it for one kernel and one line, so that others pick anew."""
    return isinstance(solver, StateSpace) and solver._is_stand_in


def for_new_rows(solver: Solver, new: Problem, rows: int) -> Solver:
    """The solver of a model of `rows` rows that gains the `new` ones, which may be on no line."""
    if not (is_stand_in(solver) and isinstance(new.points, Measurements)):
        return solver
    whole = replace(new, targets=jax.ShapeDtypeStruct((rows + new.rows, 1), new.dtype))
    return Cholesky() if is_dense_affordable(whole) else ConjugateGradient()


def suits_state_space(problem: Problem) -> bool:
    """Whether `StateSpace` takes the problem, and is the faster."""
    if problem.rows <= _FEWEST_ROWS_FILTERED:
        return False
    try:
        return problem.rows > _ROWS_PER_STATE * count_states(problem)
    except InputError:  # Any fault of the input itself is met again by the next solver.
        return False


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
