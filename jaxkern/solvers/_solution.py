"""What a solver gives back."""

import abc
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxkern._kernel.base import Kernel
from jaxkern._linalg.spectral import square_root
from jaxkern._measurements.evaluation import gram_diagonal, gram_matrix, gram_product
from jaxkern._parameters.printing import call
from jaxkern._points.sets import Points, count
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.guarded import poisoned
from jaxkern.solvers._problem import System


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


def direct_report(ok: Any, residual: Array, *, exact: bool = True) -> Report:
    return Report(jnp.asarray(ok), exact, jnp.zeros((), int), residual)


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

    def lean(self) -> Self:
        """This solution without the n × n arrays that `prepared` can make again."""
        return self

    def restored(self, k: Kernel) -> Self:
        """The inverse of `lean`, as far as memory allows. Call it from Python."""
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


class ExactSolution(Solution):
    """A solution with a coefficient for every row. It keeps the rest of its system too."""

    residuals: Float[Array, "n q"]
    penalty: Float[Array, "*n"]
    weights: Float[Array, " n"] | None

    @classmethod
    def of(cls, system: System, coefficients: Array, report: Report, *own_fields: Any) -> Self:
        rest = system.residuals, system.penalty, system.weights
        return cls(system.points, poisoned(coefficients, report.ok), report, *rest, *own_fields)

    def system(self, k: Kernel) -> System:
        return System(k, self.points, self.residuals, self.penalty, self.weights)
