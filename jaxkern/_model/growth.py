"""Adding rows to a solved problem, and keeping room for them."""

from typing import Any

import numpy as np

from jaxkern._data.data import Data
from jaxkern._data.problem import Problem
from jaxkern._errors import InputError
from jaxkern._inference.solving import extended
from jaxkern._measurements.sets import Measurements
from jaxkern._model.queries import Solved
from jaxkern._parameters.stored import replace
from jaxkern._runtime.padding import to_device
from jaxkern._runtime.tracing import is_concrete
from jaxkern.solvers._choice import choose, placed
from jaxkern.solvers._low_rank.groups import levels_of
from jaxkern.solvers._low_rank.nystrom import Nystrom
from jaxkern.solvers._low_rank.primal import has_levels
from jaxkern.solvers._solver import raise_if_failed
from jaxkern.solvers._state_space.solver import StateSpace
from jaxkern.solvers._vecchia.solver import unprepared


def reserved(solved: Solved, rows: int) -> Solved:
    """With absent rows up to `rows`, which `updated` fills without changing a shape."""
    if not solved.posterior.needs_rows:
        raise InputError(
            f"A model under {solved.solver} keeps no rows. Its update changes no shape."
        )
    data = solved.problem.data.reserved(rows, solved.problem.kernel)
    return _solved_again(solved, data, data.used, 0)


def updated(solved: Solved, new: Problem) -> Solved:
    """With the `new` rows added. `solved` has no padding."""
    solver, old = solved.solver, solved.problem.data
    if old is not None:
        start = np.int32(old.rows) if old.used is None else old.used
        return _solved_again(solved, old.followed_by(new.data), start, new.rows)
    if (new.loss or new.trend) is not None:
        raise InputError(
            f"A file holds none of the rows of a model under {solver}, and with a loss or a trend "
            "update needs them. Solve again on all rows."
        )
    assert isinstance(solver, Nystrom)
    raise_if_failed(solver, new, (posterior := solver.updated(solved.posterior, new)).report)
    return solved._replace(posterior=posterior)


def _solved_again(solved: Solved, data: Data, start: Any, added: int) -> Solved:
    problem, solver = replace(solved.problem, data=data), unprepared(solved.solver)
    is_off_line = isinstance(solver, StateSpace) and isinstance(data.points, Measurements)
    has_unknown_groups = has_levels(solver) and not levels_of(problem)
    solver = choose(None if is_off_line or has_unknown_groups else solver, problem)
    problem = on_device(placed(solver, problem))
    posterior = extended(solver, problem, solved.posterior, start, added)
    if data.used is not None or not is_concrete(solved.posterior.report):
        has_room = True if data.used is None else data.used <= data.rows
        posterior = posterior.fail_unless(solved.posterior.report.ok & has_room)
    raise_if_failed(solver, problem, posterior.report)
    return solved._replace(problem=problem, solver=unprepared(solver), posterior=posterior)


def on_device(problem: Problem) -> Problem:
    """`problem` as a model keeps it."""
    data = replace(problem.data, targets=problem.targets.reshape(problem.rows, -1))
    return to_device(replace(problem, data=data.on_device(problem.dtype)))
