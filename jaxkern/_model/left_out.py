"""The predictive distribution of each training row, given the others."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxkern._data.problem import Problem
from jaxkern._errors import InputError, SolveError
from jaxkern._inference.left_out import left_out
from jaxkern._measurements.sets import by_point
from jaxkern._model import queries
from jaxkern._model.queries import Solved
from jaxkern._parameters.stored import replace
from jaxkern._points.precision import all_finite, cast, or_use_float64
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.tracing import is_concrete
from jaxkern.losses import squared
from jaxkern.losses._predictive import Predictive
from jaxkern.solvers import Cholesky, ConjugateGradient, Kronecker, Nystrom
from jaxkern.solvers._choice import choose, has_leave_one_out, placed
from jaxkern.solvers._solver import Solver

_MOST_ROWS_FACTORISED = 4000  # This takes a second or two.


def direct_solver(solver: Solver, problem: Problem) -> tuple[Solver, Problem]:
    """The model's solver and rows. On few rows, a dense solve stands in for an iterative one."""
    if problem.data is None:
        raise InputError(
            f"A model under {solver} keeps no rows. Solve again on a sample, with model.kernel."
        )
    if isinstance(solver, ConjugateGradient | Kronecker) and problem.rows <= _MOST_ROWS_FACTORISED:
        solver = Cholesky()
    if isinstance(solver, Nystrom):
        solver = replace(solver, learn_centers=False)
    return (solver := choose(solver, problem)), placed(solver, problem)


def leave_one_out(solved: Solved, unpadded: Problem) -> Predictive:
    solver, problem = direct_solver(solved.solver, unpadded)
    if not has_leave_one_out(solver):
        raise InputError(
            f"{type(solver).__name__} does not give the diagonal of the inverse cheaply. Solve "
            "again with model.kernel and jk.solvers.Cholesky(), or hold rows out."
        )
    rows, loss = unpadded.rows, cast(problem.loss or squared(), problem.dtype)
    f, spread, noise, weights = _moments(solver, problem, solved.units, rows)
    points = problem.resized(rows).points if problem.rows > rows else problem.points
    given = unpadded.weights
    if given is not None and not (is_concrete(given) and np.all(np.asarray(given))):
        # A row of weight 0 is left out already, and counts as a new row of weight 1.
        variance = queries.point_covariances if loss.is_coupled else queries.variance
        new = (queries.answer(ask, solved, points) for ask in (queries.posterior_mean, variance))
        either = jax.vmap(lambda weight, own, other: jnp.where(weight > 0, own, other))
        f, spread = (
            either(given, a, b.reshape(a.shape)) for a, b in zip((f, spread), new, strict=True)
        )
    if is_concrete((f, spread)) and not all_finite((f, spread)):
        raise SolveError(
            "Without some row the fit is not determined, as when a level of the trend has only one "
            f"row. Drop such rows, or raise the penalty{or_use_float64(problem.dtype)}."
        )
    shaped = lambda values: by_point(values if solved.outputs else values[..., 0], points)
    if given is None or not loss.takes_new_weights:
        return loss.predictive(*map(shaped, (f, spread, noise / weights)))
    return loss.weighted_predictive(*map(shaped, (f, spread, noise, weights)))


@compiled
def _moments(solver: Solver, problem: Problem, units: Any, rows: int) -> tuple[Any, ...]:
    """Those of f, and the penalty and the weight of each entry."""
    f, spread = left_out(solver, problem)
    weights = jnp.ones(len(f), f.dtype) if problem.weights is None else problem.weights
    weights = jnp.where(weights > 0, weights, 1)
    penalties = problem.changed(weights=weights).system().penalties()
    squares = jnp.broadcast_to(units.astype(f.dtype)[None, :] ** 2, f.shape)
    spread = spread if spread.ndim == 3 else spread * squares
    tables = f, spread, penalties[:, None] * squares, jnp.broadcast_to(weights[:, None], f.shape)
    return tuple(table[:rows] for table in tables)
