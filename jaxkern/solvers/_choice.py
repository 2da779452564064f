"""The solver that `solver=None` stands for."""

import numpy as np

from jaxkern._errors import InputError
from jaxkern._runtime.device import device_in_use
from jaxkern._runtime.tracing import is_concrete
from jaxkern.solvers._conjugate_gradient import ConjugateGradient
from jaxkern.solvers._dense import Cholesky
from jaxkern.solvers._primal import Primal, has_at_most
from jaxkern.solvers._problem import Problem
from jaxkern.solvers._protocol import Solver


def choose(solver: Solver | None, problem: Problem) -> Solver:
    """`solver`, or an exact one picked from shapes, structure and the device, never from values."""
    if solver is None:
        if _suits_primal(problem):
            return Primal()
        solver = Cholesky() if is_dense_comfortable(problem) else ConjugateGradient()
    if not isinstance(solver, Solver):
        raise InputError(f"solver must be one such as jk.solvers.Cholesky(), not {solver!r}.")
    return solver._settled(problem)


def is_dense_comfortable(problem: Problem) -> bool:
    return Cholesky()._bytes(problem) < device_in_use().budget


def _suits_primal(problem: Problem) -> bool:
    """A penalty of 0 is structure. It makes a row a constraint, which only a dense solve takes."""
    penalty = problem.penalty
    may_constrain = not np.asarray(penalty).all() if is_concrete(penalty) else penalty.ndim > 0
    if may_constrain and is_dense_comfortable(problem):
        return False
    return has_at_most(problem, problem.rows - 1)
