"""The posterior beside a trend (Rasmussen and Williams 2006, section 2.7).

The functions H of the trend are fitted as further outputs. With A the matrix of the system, the
weights then follow from the small matrix [y H]ᵀA⁻¹[y H].
"""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxkern._kernel.base import Kernel, Scalar
from jaxkern._linalg.cholesky import CholeskyFactors, Triangle
from jaxkern._measurements.evaluation import gram_product
from jaxkern._parameters.stored import replace
from jaxkern._points.precision import cast
from jaxkern._points.sets import Points, take
from jaxkern._regression.trend.basis import Polynomial, Trend, least_squares
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.guarded import poisoned
from jaxkern.solvers._factor import Factor
from jaxkern.solvers._posterior import ExactPosterior, Posterior
from jaxkern.solvers._problem import System
from jaxkern.solvers._protocol import Solver
from jaxkern.solvers._report import Report


def with_basis(system: System, trend: Trend, start: Any = None) -> tuple[System, Array]:
    """`system` with the targets [y − H start, H], and `start`.

    By default that is a rough fit, so that a large trend does not cancel afterwards.
    """
    basis = trend.values(system.points)
    if start is None:
        start = least_squares(basis, system.root_weights() ** 2, system.targets)
    return replace(system, targets=jnp.hstack([system.targets - dot(basis, start), basis])), start


def detrended(system: System, trend: Trend | None) -> System:
    """`system` less a rough fit of the trend, which changes no objective."""
    if trend is None:
        return system
    return replace(
        system, targets=with_basis(system, trend)[0].targets[:, : system.targets.shape[1]]
    )


class Restriction(NamedTuple):
    """What a trend takes from a solve. G is HᵀA⁻¹H, the precision of its weights."""

    solved: Float[Array, "n p"]  # B⁻¹ S H
    precision: CholeskyFactors
    report: Report

    @classmethod
    def of(cls, factor: Factor, basis: Float[Array, "n p"]) -> "Restriction":
        solved, report = factor.solve(weighted := factor.system.root_weights()[:, None] * basis)
        precision = _factors(dot(weighted.T, solved))
        return cls(solved, precision, report._requiring(precision.is_definite()))

    def log_det(self, trend: Trend) -> Scalar:
        """What the trend adds to −2 log p(y) for each output, in the restricted likelihood."""
        return log_det_of_weights(self.precision, trend, 1)

    def inverse_diagonal(self) -> Float[Array, " n"]:
        """What it takes from the diagonal of B⁻¹."""
        return jnp.sum(self.solved.T * self.precision.solve(self.solved.T), axis=0)


def log_det_of_weights(precision: CholeskyFactors, trend: Trend, sets: int) -> Scalar:
    """For so many `sets` of weights, with the flat prior on those of the user's functions."""
    each = 2 * trend.log_volume() + len(trend.mix) * math.log(2 * math.pi)
    return precision.log_determinant() - sets * each


class TrendPosterior(Posterior):
    """`inner` is the posterior of the targets of `with_basis`, and has no trend itself."""

    inner: Posterior
    trend: Trend
    start: Float[Array, "p q"]
    shift: Float[Array, "p q"]  # The weights, less `start`.
    precision: Triangle

    @classmethod
    def of(cls, factor: Factor, trend: Trend, start: Array) -> "TrendPosterior":
        """From the factor of a system from `with_basis`."""
        inner, system = factor.posterior(), factor.system
        if isinstance(inner, ExactPosterior) and inner.coefficients is not None:
            return cls.around(inner, trend, start)
        solved, report = factor.solve(b := system.right_side())
        return cls.around(inner.requiring(report.ok), trend, start, dot(b.T, solved))

    @classmethod
    def around(cls, inner: Any, trend: Trend, start: Array, forms: Any = None) -> "TrendPosterior":
        forms = dot(inner.targets.T, inner.coefficients) if forms is None else forms
        q = start.shape[1]
        precision = _factors(forms[q:, q:])
        report = inner.report._requiring(precision.is_definite())
        shift = poisoned(precision.solve(forms[q:, :q]), report.ok)
        return cls(inner.points, None, report, inner, trend, start, shift, precision.triangle)

    @property
    def feature_weights(self) -> Float[Array, "p q"] | None:
        weights = self.inner.feature_weights
        return None if weights is None else self.detrended(weights)

    @property
    def trend_in_use(self) -> Trend:
        return self.trend

    @property
    def numbers_per_query(self) -> int:
        return self.inner.numbers_per_query + 3 * len(self.start)

    def numbers_in_sampling(self, queries: int, draws: int) -> int:
        return self.inner.numbers_in_sampling(queries, draws)

    def detrended(self, columns: Float[Array, "... q+p"]) -> Float[Array, "... q"]:
        """From anything that is linear in the targets of `inner`, its value for y − H β."""
        q = self.start.shape[-1]
        return columns[..., :q] - dot(columns[..., q:], self.shift)

    def expansion(self, k: Kernel) -> Float[Array, "n q"]:
        return self.detrended(self.inner.expansion(self.definite(k)))

    def trend_weights(self, k: Kernel) -> Float[Array, "p q"]:
        return raw_weights(self, self.trend, self.start + self.shift, k)

    def definite(self, k: Kernel) -> Kernel:
        return self.trend.definite(k)

    def prepared(self, solver: Solver, k: Kernel) -> Self:
        return replace(self, inner=self.inner.prepared(solver, self.definite(k)))

    def lean(self) -> Self:
        return replace(self, inner=self.inner.lean())

    def restored(self, solver: Solver, k: Kernel) -> Self:
        return replace(self, inner=self.inner.restored(solver, self.definite(k)))

    def resized(self, rows: int) -> Self:
        inner = self.inner.resized(rows)
        return replace(self, inner=inner, points=inner.points)

    def requiring(self, condition: Array) -> Self:
        return replace(super().requiring(condition), shift=poisoned(self.shift, condition))

    def mean(self, k: Kernel, Z: Points) -> Float[Array, "m q"]:
        fitted = self.detrended(self.inner.mean(self.definite(k), Z))
        return fitted + dot(self.trend.values(Z), self.start + self.shift)

    def variance(self, k: Kernel, Z: Points) -> Float[Array, " m"]:
        return self.inner.variance(self.definite(k), Z) + jnp.sum(self._root(k, Z) ** 2, axis=0)

    def covariance(self, k: Kernel, Z: Points) -> Float[Array, "m m"]:
        root = self._root(k, Z)
        return self.inner.covariance(self.definite(k), Z) + dot(root.T, root)

    def centred_samples(self, k: Kernel, Z: Points, draws: int, key: PRNGKeyArray) -> Array:
        own_key, inner_key = jax.random.split(key)
        noise = jax.random.normal(own_key, (len(self.start), draws), self.dtype)
        inner = self.inner.centred_samples(self.definite(k), Z, draws, inner_key)
        return inner + dot(self._root(k, Z).T, noise)

    def _root(self, k: Kernel, Z: Points) -> Float[Array, "p m"]:
        """That of the covariance which the weights add: what of H the kernel cannot follow."""
        followed = self.inner.mean(self.definite(k), Z)[:, self.start.shape[1] :]
        return self.precision.whiten((self.trend.values(Z) - followed).T)


@compiled
def raw_weights(posterior: Posterior, trend: Trend, weights: Array, k: Kernel) -> Array:
    """The weights of the user's functions, beside an expansion in the user's kernel."""
    if posterior.report.ok.ndim:  # A batch from `vmap`.
        return jax.vmap(raw_weights)(posterior, trend, weights, k)
    raw = trend.raw_weights(weights)
    if not (isinstance(trend, Polynomial) and trend.nodes is not None and posterior.report.exact):
        return raw
    k, size = cast(k, posterior.dtype), len(trend.cardinal.mix)
    at_nodes = gram_product(
        k, take(trend.nodes, jnp.arange(size)), posterior.points, posterior.expansion(k)
    )
    return raw.at[:size].add(-trend.cardinal.raw_weights(at_nodes))


def _factors(matrix: Array) -> CholeskyFactors:
    return CholeskyFactors((matrix + matrix.T) / 2)
