"""The solver that `solver=None` stands for."""

from jaxkern._errors import InputError
from jaxkern.solvers._dense import Cholesky
from jaxkern.solvers._problem import Problem
from jaxkern.solvers._protocol import Solver


def choose(solver: Solver | None, problem: Problem) -> Solver:
    """`solver`, or an exact one picked from shapes, structure and the device, never from values."""
    if solver is None:
        solver = Cholesky()
    if not isinstance(solver, Solver):
        raise InputError(f"solver must be one such as jk.solvers.Cholesky(), not {solver!r}.")
    return solver._settled(problem)
