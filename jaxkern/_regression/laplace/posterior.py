"""Laplace's approximation: the posterior of a least-squares problem that has the same mode."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxkern._kernel.base import Kernel
from jaxkern._linalg.cholesky import CholeskyFactors
from jaxkern._linalg.factorization import keeping_inverses
from jaxkern._linalg.spectral import square_root
from jaxkern._parameters.stored import replace
from jaxkern._points.sets import Points, count
from jaxkern._regression.laplace.coupling import Coupling, offset_precision, share
from jaxkern._regression.laplace.newton import Mode
from jaxkern._regression.trend.posterior import TrendPosterior, raw_weights, with_basis
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.blocks import map_columns, sum_blocks
from jaxkern._runtime.guarded import poisoned, reciprocal
from jaxkern.losses._base import Table
from jaxkern.solvers._factor import Factor
from jaxkern.solvers._low_rank.factor import LowRankFactor
from jaxkern.solvers._low_rank.gram import LowRankGram
from jaxkern.solvers._posterior import Posterior
from jaxkern.solvers._problem import System
from jaxkern.solvers._protocol import Solver


class Working(NamedTuple):
    """The weighted least-squares problem of each output whose solution is the mode."""

    mode: Mode
    weights: Table
    targets: Table  # They leave the trend out.

    @classmethod
    def at(cls, mode: Mode, weights: Table | None = None) -> "Working":
        seen, f = mode.observations, mode.f
        weights = seen.posterior_weights(f) if weights is None else weights
        return cls(mode, weights, mode.expansion.values - seen.gradient(f) * reciprocal(weights))

    def each(self, fn: Callable[[System], PyTree]) -> PyTree:
        """`fn` of the system of each output, stacked."""
        system = lambda weights, targets: self.mode.gram.weighted(weights, targets[:, None])
        return map_columns(lambda *columns: fn(system(*columns)), self.weights, self.targets)

    def listed(self, fn: Callable[[System], Any]) -> list[Any]:
        stacked = self.each(fn)
        pick = lambda c: jax.tree.map(lambda a: a[c] if eqx.is_array(a) else a, stacked)
        return list(map(pick, range(self.weights.shape[1])))

    def coupled(self, factors: list[Factor]) -> Coupling:
        coupling = Coupling(self.mode.trend, self.mode.expansion.trend_weights)
        if not isinstance(factors[0], LowRankFactor):
            return coupling.through_offsets(factors)
        parts = [factor.posterior() for factor in factors]
        return coupling.through_features(parts, self.mode.gram.system, self.weights)[0]

    def shared_precision(self, key: PRNGKeyArray | None) -> tuple[CholeskyFactors, Array]:
        """The precision of what coupled classes share, and the sum of their own log dets."""
        gram = self.mode.gram
        coupling = Coupling(self.mode.trend, self.mode.expansion.trend_weights)
        if isinstance(gram, LowRankGram):
            factors = self.listed(gram.factor)
            parts = [factor.posterior() for factor in factors]
            apart = sum(factor.log_det(key) + factor.missed_variance() for factor in factors)
            return coupling.through_features(parts, gram.system, self.weights)[1], apart
        units, contrasts = coupling.offset_design(gram.system, self.weights)

        @keeping_inverses
        def of_class(_: Array, weights: Array, trend: Array) -> tuple[Array, Array]:
            return share(gram.factor(gram.weighted(weights)), units, trend, key)

        shares, total = sum_blocks(of_class, len(contrasts), self.weights.T, contrasts)
        return offset_precision(shares, gram.system), total

    def posterior(self) -> "Laplace":
        mode, coupling = self.mode, None
        gram, trend, weights = mode.gram, mode.trend, mode.expansion.trend_weights
        if trend is None or mode.observations.loss._is_coupled:
            parts = self.listed(lambda system: gram.factor(system).posterior())
        else:
            zero = jnp.zeros_like(weights[:, :1])
            factor = lambda system: gram.factor(with_basis(system, trend, zero)[0])
            parts = self.listed(lambda system: TrendPosterior.of(factor(system), trend, zero))
            parts = [replace(part, start=weights[:, c, None]) for c, part in enumerate(parts)]
        if mode.observations.loss._is_coupled:
            coupling = Coupling(trend, weights)
            if isinstance(gram, LowRankGram):  # Its posterior may not keep the rows.
                coupling = coupling.through_features(parts, gram.system, self.weights)[0]
        report = mode.report([part.report for part in parts])
        return Laplace(parts[0].points, None, report, tuple(parts), coupling).requiring(report.ok)


class Laplace(Posterior):
    """A posterior for each output. Its variances are `(m, q)`, and its covariances `(m, m, q)`.

    With a `coupling`, covariances are `(m, m, q, q)`.
    """

    parts: tuple[Posterior, ...]
    coupling: Coupling | None

    @property
    def feature_weights(self) -> Float[Array, "p q"] | None:
        if self.parts[0].feature_weights is None:
            return None
        return jnp.concatenate([part.feature_weights for part in self.parts], -1)  # type: ignore[misc]

    @property
    def trend_in_use(self) -> Any:
        return self.parts[0].trend_in_use if self.coupling is None else self.coupling.trend

    @property
    def numbers_per_query(self) -> int:
        q = len(self.parts)
        return self.parts[0].numbers_per_query * q * (1 if self.coupling is None else q + 2)

    def numbers_in_covariance(self, queries: int) -> int:
        blocks = len(self.parts) ** (1 if self.coupling is None else 2)
        return queries * (3 * queries * blocks + 2 * self.numbers_per_query)

    def expansion(self, k: Kernel) -> Float[Array, "n q"]:
        return jnp.concatenate([part.expansion(self._own(k)) for part in self.parts], -1)

    def trend_weights(self, k: Kernel) -> Float[Array, "p q"] | None:
        if (coupling := self.coupling) is not None and coupling.trend is not None:
            return raw_weights(self, coupling.trend, coupling.trend_weights, k)
        each: list[Any] = [part.trend_weights(k) for part in self.parts]
        return None if each[0] is None else jnp.concatenate(each, -1)

    def definite(self, k: Kernel) -> Kernel:
        return self.parts[0].definite(self._own(k))

    def prepared(self, solver: Solver, k: Kernel) -> Self:
        k, coupling = self._own(k), self.coupling
        if coupling is not None and coupling.precision is None:
            parts: Any = self.parts
            kept = lambda part: vars(part).get("inverse")
            factors = [solver._refactor(part.system(k), kept(part)) for part in parts]
            coupling = coupling.through_offsets(factors)
        return replace(self._with(lambda part: part.prepared(solver, k)), coupling=coupling)

    def lean(self) -> Self:
        return self._with(lambda part: part.lean())

    def restored(self, solver: Solver, k: Kernel) -> Self:
        return self._with(lambda part: part.restored(solver, self._own(k)))

    def resized(self, rows: int) -> Self:
        return self._with(lambda part: part.resized(rows))

    def requiring(self, condition: Array) -> Self:
        failed = replace(self, report=self.report._requiring(condition))
        if (coupling := self.coupling) is not None:
            weights = poisoned(coupling.trend_weights, condition)
            failed = replace(failed, coupling=replace(coupling, trend_weights=weights))
        return failed._with(lambda part: part.requiring(condition))

    def mean(self, k: Kernel, Z: Points) -> Float[Array, "m q"]:
        parts = self.parts
        if type(parts[0]).mean is Posterior.mean:  # Then one pass over the kernel serves them all.
            parts = (replace(parts[0], coefficients=jnp.hstack([p.coefficients for p in parts])),)
        values = jnp.hstack([part.mean(self._own(k), Z) for part in parts])
        if self.coupling is None or self.coupling.trend is None:
            return values
        return values + dot(self.coupling.trend.values(Z), self.coupling.trend_weights)

    def variance(self, k: Kernel, Z: Points) -> Float[Array, "m q"]:
        if self.coupling is not None:
            return jnp.diagonal(self.point_covariances(k, Z), axis1=1, axis2=2)
        return jnp.stack([part.variance(k, Z) for part in self.parts], axis=1)

    def point_covariances(self, k: Kernel, Z: Points) -> Float[Array, "m q q"]:
        """The covariance of the coupled outputs at each point."""
        assert self.coupling is not None
        root, replaced = self.coupling.roots(self.parts, k := self._own(k), Z)
        apart = jnp.stack([part.variance(k, Z) for part in self.parts]) - (replaced**2).sum(axis=2)
        by_point = root.swapaxes(0, 1)
        return dot(by_point.mT, by_point) + jax.vmap(jnp.diag)(apart.T)

    def covariance(self, k: Kernel, Z: Points) -> Float[Array, "m m ..."]:
        apart = jnp.stack([part.covariance(self._own(k), Z) for part in self.parts])
        if self.coupling is None:
            return apart.transpose(1, 2, 0)
        root, replaced = self.coupling.roots(self.parts, self._own(k), Z)
        flat, (_, m, q) = root.reshape(len(root), -1), root.shape
        own = jax.vmap(jax.vmap(jnp.diag))((apart - dot(replaced, replaced.mT)).transpose(1, 2, 0))
        return dot(flat.T, flat).reshape(m, q, m, q).swapaxes(1, 2) + own

    def centred_samples(self, k: Kernel, Z: Points, draws: int, key: PRNGKeyArray) -> Array:
        m, q = count(Z), len(self.parts)
        if self.coupling is None:
            keys = jax.random.split(key, q)
            each = [p.centred_samples(k, Z, draws // q, keys[c]) for c, p in enumerate(self.parts)]
            return jnp.stack(each, axis=2).reshape(m, draws)
        root = square_root(self.covariance(k, Z).swapaxes(1, 2).reshape(m * q, m * q))
        noise = jax.random.normal(key, (m * q, draws // q), self.dtype)
        return dot(root, noise).reshape(m, q, -1).swapaxes(1, 2).reshape(m, draws)

    def _own(self, k: Kernel) -> Kernel:
        """The kernel of the parts, which under a coupling have no trend of their own."""
        trend = None if self.coupling is None else self.coupling.trend
        return k if trend is None else trend.definite(k)

    def _with(self, change: Callable[[Any], Posterior]) -> Self:
        parts = tuple(map(change, self.parts))
        return replace(self, parts=parts, points=parts[0].points)
