"""The factor of B = S Φ Φᵀ S + diag(penalty), by Woodbury's identity."""

from typing import Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxkern._data.system import System
from jaxkern._linalg.cholesky import CholeskyFactors
from jaxkern._linalg.factorization import relative_residual
from jaxkern._parameters.stored import replace
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.guarded import poisoned, reciprocal
from jaxkern._runtime.mesh import Devices
from jaxkern.solvers._factor import LARGEST_RESIDUAL, ReportingFactor
from jaxkern.solvers._low_rank.sums import Basis, Sums, sum_rows, with_one_penalty
from jaxkern.solvers._report import Report, direct_report


class LowRankFactor(ReportingFactor):
    """Ridge on p features: A z = Σ w φ y, with A = Σ w φ φᵀ + penalty × the prior precision of z.

    A exists at a penalty of 0 too, where B is singular. Then only the posterior does.
    """

    scaled: System  # The same system as the basis sees it, with one penalty for all rows.
    basis: Basis
    moments: Float[Array, "p p"]
    right_side: Float[Array, "p q"]
    cholesky: CholeskyFactors
    weights: Float[Array, "p q"]
    report: Report
    devices: Devices = eqx.field(static=True)

    @classmethod
    def of(
        cls, system: System, basis: Basis, sums: Sums, devices: Devices, *, exact: bool = True
    ) -> Self:
        """From the `sums` over the rows of `with_one_penalty(system)`."""
        scaled = with_one_penalty(system)
        moments = sums.moments(basis)
        prior = basis.prior_precision()
        prior = jnp.eye(basis.size, dtype=system.dtype) if prior is None else prior
        cholesky = CholeskyFactors(matrix := moments + scaled.penalty * prior)
        weights = cholesky.solve(b := basis.finish(sums.targets))
        residual = relative_residual(dot(matrix, weights), b)
        ok = cholesky.is_definite() & (residual < LARGEST_RESIDUAL)
        report = direct_report(ok, residual, exact=exact)
        return cls(system, scaled, basis, moments, b, cholesky, weights, report, devices)

    def solve_and_report(self, b: Float[Array, "n q"]) -> tuple[Float[Array, "n q"], Report]:
        targets = reciprocal(self.system.root_weights())[:, None] * b
        sums = sum_rows(replace(self.scaled, targets=targets), self.basis, self.devices)
        weights = self.cholesky.solve(self.basis.finish(sums.targets))
        rows = replace(self.scaled, weights=self.system.weights)
        fitted = self.basis.fitted(rows, weights)
        x = (b - fitted) / self.system.penalties()[:, None]
        return x, self.report.fail_unless(self.scaled.penalty > 0)

    def likelihood_terms(self) -> tuple[Array, Array, Report]:
        """From the sums, with no further pass over the rows."""
        total = jnp.sum(self.scaled.right_side() ** 2)
        unexplained = total - jnp.sum(self.right_side * self.weights)
        return unexplained / self.scaled.penalty, self.log_det(), self.report

    def log_det(self) -> Float[Array, ""]:
        prior = self.basis.prior_log_det() + self.basis.size * jnp.log(self.scaled.penalty)
        return self.cholesky.log_determinant() - prior + jnp.sum(jnp.log(self.system.penalties()))

    def row_variances(self) -> Float[Array, " n"]:
        """With whatever of the prior variance an approximation's features miss."""

        def variances(features: Array) -> Array:
            leverage = jnp.sum(self.cholesky.triangle.whiten(features.T) ** 2, axis=0)
            return leverage if self.report.exact else leverage - jnp.sum(features**2, axis=1)

        prior = 0 if self.report.exact else self.scaled.prior_variances()
        weighted = prior + self.basis.each_row(variances, self.scaled)
        return weighted * reciprocal(self.system.root_weights() ** 2)

    def inverse_diagonal(self) -> Float[Array, " n"]:
        leverage = lambda features: jnp.sum(self.cholesky.triangle.whiten(features.T) ** 2, axis=0)
        freedom = 1 - self.basis.each_row(leverage, self.scaled)
        is_resolved = jnp.all(freedom > 4 * float(jnp.finfo(freedom.dtype).eps))
        return poisoned(freedom / self.system.penalties(), is_resolved)
