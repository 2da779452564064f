"""The posterior beside a trend (Rasmussen and Williams 2006, section 2.7).

The functions H of the trend are fitted as further outputs, by the same factor.
"""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxkern._data.system import System
from jaxkern._inference.restriction import Restriction, detrended
from jaxkern._kernel.base import Kernel
from jaxkern._linalg.cholesky import Triangle
from jaxkern._parameters.stored import replace
from jaxkern._points.sets import Points
from jaxkern._runtime.arithmetic import dot
from jaxkern._trends.basis import Trend
from jaxkern.solvers._posterior import Factorize, Posterior
from jaxkern.solvers._solver import Solver


class TrendPosterior(Posterior):
    """`inner` is the posterior of the targets [y − H start, H], and has no trend itself."""

    inner: Posterior
    trend: Trend
    start: Float[Array, "p q"]
    shift: Float[Array, "p q"]  # The weights, less `start`.
    precision: Triangle

    needs_rows = property(lambda self: self.inner.needs_rows)
    centres = property(lambda self: self.inner.centres)
    trend_weights = property(lambda self: self.start + self.shift)

    @property
    def feature_weights(self) -> Float[Array, "p q"] | None:  # type: ignore[override]
        weights = self.inner.feature_weights
        return None if weights is None else self._detrended(weights)

    @property
    def numbers_per_query(self) -> int:
        return self.inner.numbers_per_query

    def prepared(self, factorize: Factorize, system: System) -> Self:
        return replace(self, inner=self.inner.prepared(factorize, self._inner(system)))

    def expansion(self, system: System) -> Float[Array, "n q"]:
        return self._detrended(self.inner.expansion(self._inner(system)))

    def mean(self, system: System, Z: Points) -> Float[Array, "m q"]:
        fitted = self._detrended(self.inner.mean(self._inner(system), Z))
        return fitted + dot(self.trend.values(Z), self.trend_weights)

    def variance(self, system: System, Z: Points) -> Float[Array, " m"]:
        return self.inner.variance(self._inner(system), Z) + jnp.sum(self._root(system, Z) ** 2, 0)

    def covariance(self, system: System, Z: Points) -> Float[Array, "m m"]:
        root = self._root(system, Z)
        return self.inner.covariance(self._inner(system), Z) + dot(root.T, root)

    def centred_samples(self, system: System, Z: Points, draws: int, key: PRNGKeyArray) -> Array:
        own_key, inner_key = jax.random.split(key)
        noise = jax.random.normal(own_key, (len(self.start), draws), system.dtype)
        inner = self.inner.centred_samples(self._inner(system), Z, draws, inner_key)
        return inner + dot(self._root(system, Z).T, noise)

    def paths(self, system: System, prior: Kernel, weights: Array, key: PRNGKeyArray) -> Any:
        """The weights of the trend follow those of the prior's features."""
        mean, centred = self.inner.paths(self._inner(system), prior, weights, key)
        shape = len(self.start), weights.shape[1]
        noise = jax.random.normal(jax.random.fold_in(key, 1), shape, system.dtype)
        shifts = self.precision.unwhiten(noise)
        centred = jnp.vstack([centred - dot(mean[:, self.start.shape[1] :], shifts), shifts])
        return jnp.vstack([self._detrended(mean), self.trend_weights]), centred

    def _inner(self, system: System) -> System:
        return _with_basis(system, self.trend, self.start)[0] if self.needs_rows else system

    def _detrended(self, columns: Float[Array, "r q+p"]) -> Float[Array, "r q"]:
        """From anything that is linear in the targets of `inner`, its value for y − H β."""
        q = self.start.shape[1]
        return columns[:, :q] - dot(columns[:, q:], self.shift)

    def _root(self, system: System, Z: Points) -> Float[Array, "p m"]:
        """That of the covariance which the weights add: what of H the kernel cannot follow."""
        followed = self.inner.mean(self._inner(system), Z)[:, self.start.shape[1] :]
        return self.precision.whiten((self.trend.values(Z) - followed).T)


def least_squares_posterior(
    solver: Solver, factorize: Factorize, system: System, trend: Trend | None
) -> Posterior:
    """That of `system` beside any `trend`, from the factor that `factorize` makes for `solver`."""
    if trend is None:
        return solver.posterior(factorize(system))
    (system, start), q = _with_basis(system, trend), system.targets.shape[1]
    x, report = solution = (factor := factorize(system)).solve_and_report(b := system.right_side())
    inner, own = solver.posterior(factor, solution), Restriction.of(b[:, q:], x[:, q:])
    report = inner.report.fail_unless(report.ok & own.precision.is_definite())
    return TrendPosterior(
        report, inner, trend, start, own.weights(x[:, :q]), own.precision.triangle
    )


def _with_basis(system: System, trend: Trend, start: Any = None) -> tuple[System, Array]:
    system, start = detrended(system, trend, start)
    return replace(system, targets=jnp.hstack([system.targets, trend.values(system.points)])), start
