"""What a solver returns: the matrix of a system, in a form that can be solved with."""

import abc
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxkern._data.system import System
from jaxkern._linalg.factorization import relative_residual
from jaxkern._runtime.guarded import poisoned, reciprocal
from jaxkern._runtime.tracing import stop_gradient
from jaxkern.solvers._report import Report, direct_report

LARGEST_RESIDUAL = 0.1  # Past this, rounding has left the solution hardly one right digit.


class Factor(eqx.Module):
    """The matrix B of a `System`, in a form that can be solved with.

    A subclass adds fields for what it stores, and defines `solve` and `log_det`. Both run in
    compiled code, and JAX must be able to differentiate them. Predictions, variances, samples,
    likelihoods, losses and trends all follow from those two. Set the class variable `is_exact` to
    false if they are those of an approximation to B; otherwise each solve is checked against B.

    Attributes:
        system: The system, which is the first argument of the constructor.

    >>> class Diagonal(jk.solvers.Factor):
    ...     entries: jax.Array
    ...
    ...     def solve(self, b):
    ...         return b / self.entries[:, None]
    ...
    ...     def log_det(self):
    ...         return jnp.log(self.entries).sum()
    """

    system: System
    is_exact: ClassVar[bool] = True

    @abc.abstractmethod
    def solve(self, b: Float[Array, "n q"]) -> Float[Array, "n q"]:
        """B⁻¹b, for any number of columns. It is NaN if the solve fails."""

    @abc.abstractmethod
    def log_det(self) -> Float[Array, ""]:
        """log det B, or NaN."""

    # A built-in factor overrides those below where it has a faster route.

    def solve_and_report(self, b: Float[Array, "n q"]) -> tuple[Float[Array, "n q"], Report]:
        x = self.solve(b)
        residual = relative_residual(self.system.multiply(x) if self.is_exact else b + 0 * x, b)
        return x, direct_report(residual < LARGEST_RESIDUAL, residual, exact=self.is_exact)

    def likelihood_terms(self) -> tuple[Float[Array, ""], Float[Array, ""], Report]:
        """bᵀB⁻¹b for the system's own right side, summed over the outputs, and `log_det`."""
        x, report = self.solve_and_report(b := self.system.right_side())
        return (b * x).sum(), self.log_det(), report

    def missed_variance(self) -> Float[Array, ""] | float:
        """The prior variance that an approximation of K leaves out, over the noise, summed."""
        return 0.0

    def inverted(self) -> tuple[Float[Array, "n n"], Float[Array, ""]]:
        """The whole of B⁻¹, and `log_det`."""
        return self.solve(jnp.eye(self.system.rows, dtype=self.system.dtype)), self.log_det()

    def inverse_diagonal(self) -> Float[Array, " n"]:
        return jnp.diagonal(self.inverted()[0])

    def row_variances(self) -> Float[Array, " n"]:
        """The posterior variance at each row that is present, under a penalty of 1."""
        return variances_from_inverse(self.system, self.inverse_diagonal())

    def inverse_form_factors(self, u: Float[Array, "n m"]) -> tuple[Array, Array]:
        """Two matrices such that `left.T @ right` is uᵀB⁻¹u."""
        return u, self.solve(u)

    def kept(self) -> "Factor | None":
        """What a model keeps of it, with no system. With `None` each variance factors again."""
        return None

    def extended(self, start: Array, added: int) -> "Factor | None":
        """From a kept factor of the rows before `start`, that of `added` more, if that is quick."""
        return None


def variances_from_inverse(system: System, diagonal: Float[Array, " n"]) -> Float[Array, " n"]:
    """`row_variances`, from the diagonal of B⁻¹. A tiny weight leaves it no digits."""
    return (1 - diagonal) * reciprocal(system.root_weights() ** 2)


class ReportingFactor(Factor):
    """A factor that judges its own solves."""

    @abc.abstractmethod
    def solve_and_report(self, b: Float[Array, "n q"]) -> tuple[Float[Array, "n q"], Report]: ...

    def solve(self, b: Float[Array, "n q"]) -> Float[Array, "n q"]:
        x, report = self.solve_and_report(b)
        return poisoned(x, report.ok)


class ImplicitFactor(ReportingFactor):
    """A factor whose solves take their derivatives from products with K, and not from its steps."""

    @abc.abstractmethod
    def gram_times(self, v: Float[Array, "n q"]) -> Float[Array, "n q"]:
        """K v."""

    @abc.abstractmethod
    def _solved(self, b: Float[Array, "n q"]) -> tuple[Float[Array, "n q"], Report]:
        """B⁻¹b, which is never differentiated."""

    def multiply(self, v: Float[Array, "n q"]) -> Float[Array, "n q"]:
        """B v."""
        roots = self.system.root_weights()[:, None]
        return roots * self.gram_times(roots * v) + self.system.penalties()[:, None] * v

    def solve_and_report(self, b: Float[Array, "n q"]) -> tuple[Float[Array, "n q"], Report]:
        def run(_: Any, b: Array) -> tuple[Array, Report]:
            x, report = stop_gradient(self)._solved(b)
            return poisoned(x, report.ok), report

        return jax.lax.custom_linear_solve(self.multiply, b, run, symmetric=True, has_aux=True)
