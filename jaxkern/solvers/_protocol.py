"""What `ridge` and the objectives ask of a solver, and what a solver gives back."""

import abc
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxkern._core.compilation import compiled
from jaxkern._core.evaluation import gram_diagonal, gram_matrix, gram_product
from jaxkern._core.formula import call
from jaxkern._core.kernel import Kernel
from jaxkern._core.stored import Natural
from jaxkern._errors import InputError
from jaxkern._linalg.products import dot
from jaxkern._linalg.spectral import square_root
from jaxkern._points.sets import Points, count
from jaxkern.solvers._problem import Problem, System


class Report(eqx.Module):
    """How a solve went.

    Attributes:
        ok: Whether it succeeded. Outside a trace a failure raises instead.
        exact: False if the solver approximates the kernel.
        steps: The iterations taken; 0 for a direct solver.
        residual: ‖Ax − b‖/‖b‖ for the system that was solved, in the worst output.
    """

    ok: Bool[Array, ""]
    exact: bool = eqx.field(static=True)
    steps: Int[Array, ""]
    residual: Float[Array, ""]

    def __repr__(self) -> str:
        return call(
            "Report", ok=self.ok, exact=self.exact, steps=self.steps, residual=self.residual
        )


class Solution(eqx.Module):
    """A solved system: the expansion of the function, and the posterior around it.

    The methods run in compiled code, on a kernel and new points `Z` in the working dtype.
    """

    points: Points
    coefficients: Float[Array, "n q"]
    report: Report

    @abc.abstractmethod
    def explained(self, k: Kernel, Z: Points) -> tuple[Float[Array, "r m"], Float[Array, "r m"]]:
        """Two matrices such that `left.T @ right` is the prior covariance less the posterior."""

    @property
    def feature_weights(self) -> Float[Array, "p q"] | None:
        return None

    @property
    def numbers_per_query(self) -> int:
        """About how many numbers `variance` holds for each new point."""
        return len(self.coefficients)

    def numbers_in_covariance(self, queries: int) -> int:
        return queries * (3 * queries + 2 * self.numbers_per_query)

    def numbers_in_sampling(self, queries: int) -> int:
        return self.numbers_in_covariance(queries) + 3 * queries**2

    def prepared(self, k: Kernel) -> Self:
        """This solution with whatever the posterior needs that is too large to keep."""
        return self

    def predict(self, k: Kernel, Z: Points) -> Float[Array, "m q"]:
        return gram_product(k, Z, self.points, self.coefficients)

    def variance(self, k: Kernel, Z: Points) -> Float[Array, " m"]:
        left, right = self.explained(k, Z)
        return gram_diagonal(k, Z, left.dtype) - jnp.sum(left * right, axis=0)

    def covariance(self, k: Kernel, Z: Points) -> Float[Array, "m m"]:
        left, right = self.explained(k, Z)
        return gram_matrix(k, Z, None, left.dtype) - dot(left.T, right)

    def deviations(self, k: Kernel, Z: Points, draws: int, key: PRNGKeyArray) -> Array:
        """Posterior samples less the posterior mean, of shape `(m, draws)`."""
        root = square_root(self.covariance(k, Z))
        return dot(root, jax.random.normal(key, (count(Z), draws), root.dtype))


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


def direct_report(ok: Any, residual: Array, *, exact: bool = True) -> Report:
    return Report(jnp.asarray(ok), exact, jnp.zeros((), int), residual)


@compiled
def _solve(solver: Solver, problem: Problem) -> Solution:
    return solver._solve(problem.system())
