"""Laplace's approximation: the posterior of a least-squares problem that has the same mode."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
from jaxtyping import Array, PyTree

from jaxkern._data.system import System, with_unit_noise
from jaxkern._inference.laplace import softmax
from jaxkern._inference.laplace.newton import Mode
from jaxkern._inference.laplace.outputs import OutputsPosterior
from jaxkern._inference.trend import least_squares_posterior
from jaxkern._kernel.base import Scalar
from jaxkern._linalg.cholesky import CholeskyFactors
from jaxkern._linalg.factorization import keeping_inverses
from jaxkern._runtime.blocks import map_columns, sum_blocks
from jaxkern._runtime.guarded import reciprocal
from jaxkern.losses._base import Table
from jaxkern.solvers._low_rank.gram import LowRankGram
from jaxkern.solvers._posterior import Posterior


class Working(NamedTuple):
    """The weighted least-squares problem of each output whose solution is the mode."""

    mode: Mode
    weights: Table
    targets: Table

    @classmethod
    def at(cls, mode: Mode, weights: Table | None = None) -> "Working":
        """Coupled outputs share their trend, so their targets leave it out."""
        observations, f = mode.observations, mode.f
        weights = observations.posterior_weights(f) if weights is None else weights
        values = mode.expansion.values if observations.loss.is_coupled else f
        return cls(mode, weights, values - observations.gradient(f) * reciprocal(weights))

    def each(self, fn: Callable[[System], PyTree]) -> PyTree:
        """`fn` of the system of each output, stacked."""
        system = lambda weights, y: with_unit_noise(self.mode.gram.system, weights, y[:, None])
        return map_columns(lambda *columns: fn(system(*columns)), self.weights, self.targets)

    def listed(self, fn: Callable[[System], Any]) -> tuple[Any, ...]:
        stacked = self.each(fn)
        pick = lambda c: jax.tree.map(lambda a: a[c] if eqx.is_array(a) else a, stacked)
        return tuple(map(pick, range(self.weights.shape[1])))

    def posterior(self) -> Posterior:
        (observations, gram, trend, *_), precision = self.mode, None
        own = None if observations.loss.is_coupled else trend
        parts = self.listed(lambda s: least_squares_posterior(gram.solver, gram.factor, s, own))
        rows = (self.targets, self.weights) if parts[0].needs_rows else (None, None)
        fields: Any = self.mode.report([part.report for part in parts]), parts, *rows
        if not observations.loss.is_coupled:
            return OutputsPosterior(*fields)
        if isinstance(gram, LowRankGram):
            precision = softmax.feature_precision(parts, gram.system, self.weights, trend).triangle
        fields += trend, self.mode.expansion.trend_weights, precision
        return softmax.SoftmaxPosterior(*fields)

    def shared_precision(self) -> tuple[CholeskyFactors, Scalar]:
        """The precision of what coupled classes share, and the sum of their own log dets."""
        gram, trend = self.mode.gram, self.mode.trend
        if isinstance(gram, LowRankGram):
            parts = list(map(gram.solver.posterior, factors := self.listed(gram.factor)))
            apart: Any = sum(factor.log_det() + factor.missed_variance() for factor in factors)
            return softmax.feature_precision(parts, gram.system, self.weights, trend), apart
        units, contrasts = softmax.offset_design(gram.system, self.weights, trend)

        @keeping_inverses
        def of_class(_: Array, weights: Array, trend: Array) -> tuple[Array, Array]:
            return softmax.share(gram.factor(with_unit_noise(gram.system, weights)), units, trend)

        shares, total = sum_blocks(of_class, len(contrasts), self.weights.T, contrasts)
        return softmax.offset_precision(shares, gram.system), total
