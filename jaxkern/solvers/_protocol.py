"""What `ridge` and the objectives ask of a solver."""

import abc
from typing import ClassVar, Self

from jaxtyping import Array, Float, PRNGKeyArray

from jaxkern._errors import InputError
from jaxkern._parameters.stored import Natural
from jaxkern._runtime.compilation import compiled
from jaxkern.solvers._problem import Problem, System
from jaxkern.solvers._solution import Report, Solution


class Solver(Natural):
    """The base of all solvers. Methods that take a `System` run in compiled code."""

    _posterior_failure: ClassVar[str | None] = None  # If a variance needs a solve that can fail.

    @property
    def _is_learned(self) -> bool:
        """Whether `learn` moves the floating arrays of this solver."""
        return False

    def _settled(self, problem: Problem) -> Self:
        """This solver with its choices made. It refuses a problem that is too large for it."""
        return self

    def _run(self, problem: Problem) -> Solution:
        """Solve from Python. A solver may override this to stream rows or to show progress."""
        return _solve(self, problem)

    @abc.abstractmethod
    def _solve(self, system: System) -> Solution: ...

    @abc.abstractmethod
    def _negative_log_likelihood(
        self, system: System, key: PRNGKeyArray
    ) -> tuple[Array, Report]: ...

    def _leave_one_out(
        self, system: System
    ) -> tuple[Float[Array, "n q"], Float[Array, " n"], Report]:
        """The solution b of the system, and the diagonal of B⁻¹."""
        raise InputError(
            f"{type(self).__name__} cannot compute leave_one_out or generalized_cv, which need the "
            "diagonal of the inverse. Use negative_log_likelihood or holdout, learn with a "
            "batch_size, or pass solver=jk.solvers.Cholesky()."
        )

    @abc.abstractmethod
    def _failure(self, problem: Problem, report: Report) -> str:
        """Why the solve of a concrete problem failed, and what to try."""


@compiled
def _solve(solver: Solver, problem: Problem) -> Solution:
    return solver._solve(problem.system())
