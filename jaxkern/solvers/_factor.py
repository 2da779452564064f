"""What a solver returns: the matrix of a system, in a form that can be solved with."""

import abc

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxkern._linalg.factorization import InverseForm
from jaxkern._runtime.guarded import poisoned
from jaxkern.solvers._posterior import ExactPosterior, Posterior
from jaxkern.solvers._problem import System
from jaxkern.solvers._report import Report


class Factor(InverseForm):
    """The matrix B of a `System`, factored. Its methods run in compiled code.

    A solver defines `solve` and `log_det`. The likelihood, leave-one-out errors and the posterior
    follow from those, and the other methods are for a solver that has a faster route.
    """

    system: System

    @abc.abstractmethod
    def solve(self, b: Float[Array, "n q"]) -> tuple[Float[Array, "n q"], Report]:
        """B⁻¹b for any right side, and how that went."""

    @abc.abstractmethod
    def log_det(self, key: PRNGKeyArray | None) -> Float[Array, ""]:
        """log det B over the rows that are present, or NaN. An estimate draws from `key`."""

    def inverse_diagonal(self) -> Float[Array, " n"]:
        """The diagonal of B⁻¹, or NaN. Only a solver that `_has_inverse_diagonal` is asked."""
        raise NotImplementedError

    def inverted(self, key: PRNGKeyArray | None) -> tuple[Float[Array, "n n"], Float[Array, ""]]:
        """The whole of B⁻¹, or NaN, and `log_det`."""
        x, report = self.solve(jnp.eye(self.system.rows, dtype=self.system.dtype))
        return poisoned(x, report.ok), self.log_det(key)

    def missed_variance(self) -> Float[Array, ""] | float:
        """The prior variance that an approximation of K leaves out, over the noise, summed."""
        return 0.0

    def quadratic_form(self) -> tuple[Float[Array, ""], Report]:
        """bᵀB⁻¹b for the system's own right side, summed over the outputs."""
        x, report = self.solve(b := self.system.right_side())
        return (b * x).sum(), report

    def likelihood_terms(self, key: PRNGKeyArray | None) -> tuple[Array, Array, Report]:
        """`quadratic_form` and `log_det`, which a solver may find in one pass."""
        form, report = self.quadratic_form()
        return form, self.log_det(key), report

    def halves(self, u: Float[Array, "n m"]) -> tuple[Float[Array, "n m"], Float[Array, "n m"]]:
        x, report = self.solve(u)
        return u, poisoned(x, report.ok)

    def inverse_form(self) -> InverseForm | None:
        """What a model keeps for its variances. With `None` it factors again for each call."""
        return None

    def posterior(self) -> Posterior:
        x, report = self.solve(self.system.right_side())
        return ExactPosterior.of(self.system, x, report, self.inverse_form())
