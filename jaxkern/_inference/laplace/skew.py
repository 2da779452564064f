"""A normal posterior that allows for skew, which Laplace's approximation ignores.

Where data are one-sided, the mode is far from the mean. Each round blurs the loss by the posterior
variances at the rows, minimises that, and moves the weights halfway to its curvature. The rounds
converge to the variational Gaussian (Opper and Archambeau 2009; Khan and Lin 2017).
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxkern._data.system import System
from jaxkern._inference.laplace.linearised import Latent
from jaxkern._inference.laplace.newton import Mode
from jaxkern._inference.laplace.observations import Observations
from jaxkern._inference.laplace.working import Working
from jaxkern._inference.restriction import restricted
from jaxkern._kernel.base import Kernel
from jaxkern._parameters.stored import replace
from jaxkern._points.sets import Points, take
from jaxkern._runtime.guarded import poisoned, reciprocal
from jaxkern._runtime.iteration import when
from jaxkern._runtime.tracing import stop_gradient
from jaxkern.losses._base import Table
from jaxkern.losses._blurred import Blurred
from jaxkern.solvers._low_rank.gram import LowRankGram
from jaxkern.solvers._posterior import Factorize, Posterior

_MOST_ROUNDS = 10
_SETTLED = 0.2  # The relative change of the weights, each counted by its leverage.
_MOST_GROWTH, _MOST_HALVINGS = 100.0, 24  # Of a row's curvature in one round; of its variance.
_ROWS_SAMPLED, _NEGLIGIBLE_GAIN = 2048, 3e-4  # The gain is in log density, for each row.


class CorrectedPosterior(Posterior):
    """Its `mean` and its weights are those of the mode, and all the rest is that of `corrected`."""

    mode: Posterior
    corrected: Any

    needs_rows = property(lambda self: self.mode.needs_rows)
    centres = property(lambda self: self.mode.centres)
    feature_weights = property(lambda self: self.mode.feature_weights)
    trend_weights = property(lambda self: self.mode.trend_weights)

    @property
    def numbers_per_query(self) -> int:
        return self.mode.numbers_per_query

    def prepared(self, factorize: Factorize, system: System) -> Self:
        return replace(self, corrected=self.corrected.prepared(factorize, system))

    def expansion(self, system: System) -> Float[Array, "n q"]:
        return self.mode.expansion(system)

    def mean(self, system: System, Z: Points) -> Float[Array, "m q"]:
        return self.mode.mean(system, Z)

    def variance(self, system: System, Z: Points) -> Float[Array, "m q"]:
        return self._if_ok(self.corrected.variance(system, Z))

    def point_covariances(self, system: System, Z: Points) -> Float[Array, "m q q"]:
        return self._if_ok(self.corrected.point_covariances(system, Z))

    def covariance(self, system: System, Z: Points) -> Float[Array, "m m ..."]:
        return self._if_ok(self.corrected.covariance(system, Z))

    def centred_samples(self, system: System, Z: Points, draws: int, key: PRNGKeyArray) -> Array:
        return self._if_ok(self.corrected.centred_samples(system, Z, draws, key))

    def paths(self, system: System, prior: Kernel, weights: Array, key: PRNGKeyArray) -> Any:
        return jax.tree.map(self._if_ok, self.corrected.paths(system, prior, weights, key))

    def _if_ok(self, values: Array) -> Array:
        return poisoned(values, self.corrected.report.ok)


def is_skewed(mode: Mode, posterior: Posterior) -> Bool[Array, ""]:
    """False if a sample of many rows shows that the correction would gain next to nothing.

    Only a solver of low rank has variances that are cheap enough to ask first.
    """
    if not isinstance(mode.gram, LowRankGram) or len(mode.f) <= _ROWS_SAMPLED:
        return jnp.bool(True)
    observations, posterior, system, f = stop_gradient(
        (mode.observations, posterior, mode.gram.system, mode.f)
    )
    rows = np.linspace(0, len(f) - 1, _ROWS_SAMPLED, dtype=np.int32)
    sample, f = observations.take(rows), f[rows]
    blurred = _blurred(sample, f, posterior.variance(system, take(system.points, rows)))[0]
    pull = blurred.gradient(f) - sample.gradient(f)
    gain = jnp.sum(pull**2 * reciprocal(blurred.step_weights(f))) / 2
    return ~(gain < _NEGLIGIBLE_GAIN * jnp.sum(sample.present))


class _Round(NamedTuple):
    expansion: Latent
    weights: Table
    blur: Table  # The variances by which the loss was blurred.
    is_settled: Array


def corrected(mode: Mode) -> Posterior:
    """The corrected posterior. Its derivative is that of the rounds that were taken."""
    plain = mode.observations

    def advance(old: _Round) -> _Round:
        variances = _variances(mode, old.weights)
        observations, is_whole = _blurred(plain, old.expansion.at_rows(mode.basis), variances)
        moved = mode._replace(expansion=old.expansion).under(observations)
        wanted = observations.posterior_weights(moved.f)
        change = jnp.sum(variances * jnp.abs(wanted - old.weights))
        is_settled = is_whole & ~(change > _SETTLED * jnp.sum(variances * old.weights))
        blur = observations.loss.variances  # type: ignore[attr-defined]
        return _Round(moved.expansion, (old.weights + wanted) / 2, blur, is_settled)

    @jax.checkpoint
    def unless_settled(old: _Round, _: None) -> tuple[_Round, None]:
        return when(~old.is_settled, lambda: advance(old), old), None

    first = _Round(mode.expansion, plain.posterior_weights(mode.f), 0 * mode.f, ~mode.ok)
    last = jax.lax.scan(unless_settled, first, length=_MOST_ROUNDS)[0]
    observations = replace(plain, loss=Blurred(plain.loss, last.blur))
    moved = mode._replace(observations=observations, expansion=last.expansion)
    return Working.at(moved, last.weights).posterior()


def _variances(mode: Mode, weights: Table) -> Table:
    """Those of f at the rows. Coupled classes count as independent, given their differences."""
    observations, classes = mode.observations, weights.shape[1]
    if observations.loss.is_coupled:
        weights *= (1 - weights * reciprocal(weights.sum(1, keepdims=True))) / (1 - 1 / classes)
    of_output = lambda system: restricted(mode.gram.factor(system), mode.trend).row_variances()
    variances = Working.at(mode, observations.resolvable(weights)).each(of_output).T
    return jnp.where(observations.present, jnp.maximum(variances, 0), 0)


def _blurred(plain: Observations, f: Table, variances: Table) -> tuple[Observations, Array]:
    """The blurred observations, and whether they took the whole of the variances.

    Under a log link a large variance would raise the curvature past what a solve can bear, so such
    a row takes part of it, and the rest once f has moved.
    """
    under: Callable[..., Observations] = lambda of, v: replace(of, loss=Blurred(of.loss, v))
    fixed, f, whole = stop_gradient((plain, f, variances))
    most = _MOST_GROWTH * jnp.maximum(fixed.step_weights(f) * whole, 1)

    def halve(state: tuple[Array, Any, Any]) -> tuple[Array, Any, Any]:
        shares, _, count = state
        is_past = ~(under(fixed, shares * whole).step_weights(f) * whole <= most)
        return jnp.where(is_past, shares / 2, shares), is_past.any(), count + 1

    goes_on = lambda state: state[1] & (state[2] < _MOST_HALVINGS)
    shares = jax.lax.while_loop(goes_on, halve, (jnp.ones_like(f), True, 0))[0]
    return under(plain, shares * variances), jnp.all(shares == 1)
