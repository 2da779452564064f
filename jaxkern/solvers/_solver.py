"""The base of all solvers."""

import abc
import math
from typing import Any, Self

import equinox as eqx
import numpy as np
from jaxtyping import Array

from jaxkern._data.problem import Problem
from jaxkern._data.system import System
from jaxkern._errors import SolveError
from jaxkern._kernel.base import Kernel
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.tracing import is_concrete
from jaxkern.solvers._diagnosis import newton_failure, require_sound_input, singular_system
from jaxkern.solvers._factor import Factor
from jaxkern.solvers._gram import Gram
from jaxkern.solvers._posterior import ExactPosterior, Posterior
from jaxkern.solvers._report import Report


class Solver(eqx.Module):
    """A way to solve the linear system of a kernel. A subclass need only define `factor`.

    It then serves `ridge`, the objectives and `learn`, under any loss and trend.

    >>> class Inverse(jk.solvers.Factor):
    ...     matrix: jax.Array
    ...
    ...     def solve(self, b):
    ...         return jnp.linalg.solve(self.matrix, b)
    ...
    ...     def log_det(self):
    ...         return jnp.sum(jnp.log(jnp.linalg.eigvalsh(self.matrix)))
    >>> class Elimination(jk.solvers.Solver):
    ...     def factor(self, system):
    ...         return Inverse(system, system.matrix())
    >>> round(float(jk.ridge(jk.linear(), [1.0, 2.0], [2.0, 4.0], 5.0, solver=Elimination())(3)), 4)
    3.0
    """

    @abc.abstractmethod
    def factor(self, system: System) -> Factor:
        """The matrix of `system`, in a form that can be solved with. This runs in compiled code."""

    def prepare(self, k: Kernel, X: Any, *, weights: Any = None) -> Self:
        """This solver with what it finds from the values of `k` and of the training points `X`.

        Call it yourself, outside `jit`. Of the built-in solvers only `Vecchia` finds anything: its
        neighbours, among the rows whose `weights` are not 0. It keeps those, whatever kernel it is
        given later, and refuses other points.
        """
        return self

    # A built-in solver overrides those below where it has a faster route, or more to say.

    def configured(self, problem: Problem) -> Self:
        """This solver with its choices made. It refuses a problem that is too large for it."""
        return self

    def for_search(self, problem: Problem) -> Self:
        """The solver of the steps of `learn`, which may estimate what is slow to get exactly."""
        return self

    def gram(self, system: System) -> Gram:
        """K alone, for Newton's method, whose weights are about those of `system`."""
        return Gram(self, system)

    def posterior(self, factor: Any, solution: tuple[Array, Report] | None = None) -> Posterior:
        """From one of its factors, and the `solution` of that factor's system if it is known."""
        return ExactPosterior.of(factor, solution)

    def least_squares(self, problem: Problem) -> Posterior:
        """Least squares from Python, which lets a solver stream its rows or show its progress."""
        return _solve(self, problem)

    def least_penalty(self, rows: int, dtype: np.dtype) -> float:
        """The penalty, over the mean prior variance, below which rounding takes its place.

        Rounding each entry of K moves its eigenvalues by about √n eps of that variance.
        """
        return 2 * math.sqrt(rows) * float(np.finfo(dtype).eps)

    def _failure(self, problem: Problem, report: Report) -> str:
        """Why the solve of a concrete problem failed, and what to try."""
        return singular_system(problem)

    def _warn_of_rounding(self, problem: Problem, report: Report, *, is_objective: bool) -> None:
        """Warn if rounding has spoiled what a concrete solve gave."""

    def __hash__(self) -> int:
        return id(self)

    def __getstate__(self) -> dict[str, Any]:
        """A mesh belongs to one machine, so a pickle drops it, as `save` does."""
        return {name: None if name == "mesh" else value for name, value in vars(self).items()}

    def __deepcopy__(self, memo: Any = None) -> Self:
        """A solver is immutable, so its copy can be itself, with its mesh."""
        return self

    __copy__ = __deepcopy__


@compiled
def _solve(solver: Solver, problem: Problem) -> Posterior:
    return solver.posterior(solver.factor(problem.system()))


def raise_if_failed(
    solver: Solver, problem: Problem, report: Report, *, is_objective: bool = False
) -> None:
    """Raise for a failed solve, if that can be known now. Bad input is ruled out first."""
    if not is_concrete((report, problem)):
        return None
    if report.ok:
        return solver._warn_of_rounding(problem, report, is_objective=is_objective)
    require_sound_input(problem)
    failure = solver._failure if problem.loss is None else newton_failure
    raise SolveError(failure(problem, report))
