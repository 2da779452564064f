"""A trend as a factor, whose solves leave the trend's weights free (Harville 1974)."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxkern._data.system import System
from jaxkern._kernel.base import Scalar
from jaxkern._linalg.cholesky import CholeskyFactors
from jaxkern._parameters.stored import replace
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.guarded import poisoned, reciprocal
from jaxkern._trends.basis import Trend, least_squares
from jaxkern.solvers._factor import Factor, ReportingFactor
from jaxkern.solvers._report import Report


class Restriction(NamedTuple):
    """The Schur complement of some functions H in a system of matrix B."""

    basis: Float[Array, "n p"]  # H
    solved: Float[Array, "n p"]  # B⁻¹H
    precision: CholeskyFactors  # HᵀB⁻¹H, that of their weights.

    @classmethod
    def of(cls, basis: Float[Array, "n p"], solved: Float[Array, "n p"]) -> "Restriction":
        matrix = dot(basis.T, solved)
        return cls(basis, solved, CholeskyFactors((matrix + matrix.T) / 2))

    def weights(self, x: Float[Array, "n q"], moments: Any = 0.0) -> Float[Array, "p q"]:
        """The β for which x − B⁻¹Hβ has these products with H."""
        return self.precision.solve(dot(self.basis.T, x) - moments)


class RestrictedFactor(ReportingFactor):
    """`factor`, on what the trend leaves of the targets. Its likelihood is the restricted one."""

    factor: Factor
    trend: Trend
    restriction: Restriction
    is_sound: Bool[Array, ""]

    def solve_and_report(self, b: Float[Array, "n q"]) -> tuple[Float[Array, "n q"], Report]:
        x, report = self.factor.solve_and_report(b)
        x -= dot(self.restriction.solved, self.restriction.weights(x))
        return x, report.fail_unless(self.is_sound)

    def log_det(self) -> Scalar:
        return self.factor.log_det() + log_det_of_weights(self.restriction.precision, self.trend, 1)

    def likelihood_terms(self) -> tuple[Array, Array, Report]:
        (form, log_det, report), own = self.factor.likelihood_terms(), self.restriction
        moments = dot(own.solved.T, self.system.right_side())
        form -= jnp.sum(moments * own.precision.solve(moments))
        log_det += log_det_of_weights(own.precision, self.trend, 1)
        return form, log_det, report.fail_unless(self.is_sound)

    def missed_variance(self) -> Scalar | float:
        return self.factor.missed_variance()

    def row_variances(self) -> Float[Array, " n"]:
        """They gain that of the part of the trend which the kernel cannot follow."""
        root = self.restriction.precision.triangle.whiten(self.restriction.solved.T)
        gained = jnp.sum(root**2, axis=0) * reciprocal(self.system.root_weights() ** 2)
        return self.factor.row_variances() + gained

    def inverse_diagonal(self) -> Float[Array, " n"]:
        """It is NaN if the trend is not determined without some row."""
        diagonal, whole = self.diagonals()
        return poisoned(diagonal, jnp.all(diagonal > 100 * jnp.finfo(whole.dtype).eps * whole))

    def diagonals(self) -> tuple[Float[Array, " n"], Float[Array, " n"]]:
        """That of the inverse beside the trend, and without it."""
        whole, (_, solved, precision) = self.factor.inverse_diagonal(), self.restriction
        return whole - jnp.sum(solved.T * precision.solve(solved.T), axis=0), whole


def restricted(factor: Factor, trend: Trend | None) -> Factor:
    if trend is None:
        return factor
    basis = factor.system.root_weights()[:, None] * trend.values(factor.system.points)
    own = Restriction.of(basis, factor.solve(basis))
    return RestrictedFactor(factor.system, factor, trend, own, own.precision.is_definite())


def log_det_of_weights(precision: CholeskyFactors, trend: Trend, sets: int) -> Scalar:
    """For so many `sets` of weights, with the flat prior on those of the user's functions."""
    each = 2 * trend.log_volume() + len(trend.mix) * math.log(2 * math.pi)
    return precision.log_determinant() - sets * each


def detrended(system: System, trend: Trend | None, start: Any = None) -> tuple[System, Any]:
    """`system` less the trend of weights `start`, which changes no objective, and those weights.

    By default they are a rough fit, so that a large trend does not cancel afterwards.
    """
    if trend is None:
        return system, None
    basis = trend.values(system.points)
    if start is None:
        start = least_squares(basis, system.root_weights() ** 2, system.targets)
    return replace(system, targets=system.targets - dot(basis, start)), start
