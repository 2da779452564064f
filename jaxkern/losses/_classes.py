"""The logistic and softmax losses."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax.scipy.special import log_ndtr, logit
from jaxtyping import Array

from jaxkern._errors import InputError
from jaxkern._linalg.sparse_factor import map_small
from jaxkern._linalg.spectral import square_root
from jaxkern._parameters.stored import replace
from jaxkern._runtime.arithmetic import dot, logsumexp
from jaxkern._runtime.blocks import map_blocks
from jaxkern._runtime.guarded import safe_sqrt
from jaxkern._runtime.tracing import is_concrete
from jaxkern.losses._base import Column, Loss, Table
from jaxkern.losses._likelihood import Compound
from jaxkern.losses._predictive import Predictive, least_count
from jaxkern.losses._quadrature import (
    beyond_log_ratio,
    log_ratio_deviance,
    logistic_rule,
    normal_rule,
    sobol_normal,
    stirling_rest,
)

_SOFTMAX_NODES, _POINTS_PER_BLOCK = 2**12, 64  # The nodes give a probability to about 1e-3.


class Logistic(Loss):
    """The Bernoulli likelihood with the logit link."""

    printed_name = "logistic"
    may_diverge = True
    _domain = "0 or 1, or a proportion between them. For other labels, use jk.classify"

    def formula(self, f: Table, y: Table) -> Table:
        return y * jax.nn.softplus(-f) + (1 - y) * jax.nn.softplus(f)

    def step_curvature(self, f: Table, y: Table, precision: Column, smoothing: Any = 0.0) -> Table:
        return precision * jax.nn.sigmoid(f) * jax.nn.sigmoid(-f)

    def latent(self, y: Table) -> Table:
        return 4 * y - 2

    def response(self, f: np.ndarray, others: np.ndarray) -> np.ndarray:
        return scipy.special.expit(f)

    def best_constant(self, average: np.ndarray, rows: int) -> np.ndarray:
        return np.asarray(scipy.special.logit((rows * average + 0.5) / (rows + 1)))

    def is_outside(self, y: np.ndarray) -> np.ndarray:
        return (y < 0) | (y > 1)

    def predictive(self, mean: Array, variance: Array, penalty: Array) -> Predictive:
        return Bernoulli(self, mean, variance, penalty)

    def weighted_predictive(
        self, mean: Array, variance: Array, penalty: Array, weights: Array
    ) -> Predictive:
        if is_concrete(weights) and np.any(np.asarray(weights) % 1):
            raise InputError(f"Under {self}, the weights of new rows are whole numbers of trials.")
        return Proportion(self, mean, variance, 1 / weights)


class Softmax(Loss):
    """The categorical likelihood. Its Hessian in a row is diag(p) − p pᵀ."""

    printed_name = "softmax"
    is_plain = takes_new_weights = False
    is_coupled = may_diverge = True
    _domain = "one-hot rows, or rows of proportions that sum to 1. For labels, use jk.classify"

    def formula(self, f: Table, y: Table) -> Column:
        return -jnp.sum(y * jax.nn.log_softmax(f, axis=1), axis=1, keepdims=True)

    def step_curvature(self, f: Table, y: Table, precision: Column, smoothing: Any = 0.0) -> Table:
        return precision * (p := jax.nn.softmax(f, axis=1)) * (1 - p)

    def curvature(self, f: Table, y: Table, precision: Column) -> Table:
        """The diagonal part. The rest couples the classes."""
        return precision * jax.nn.softmax(f, axis=1)

    def latent(self, y: Table) -> Table:
        return 3 * (y - 1 / y.shape[1])

    def response(self, f: np.ndarray, others: np.ndarray) -> np.ndarray:
        rest = scipy.special.logsumexp(others[:, None, :], 2, 1 - np.eye(f.shape[1]))
        return scipy.special.expit(f - rest)

    def best_constant(self, average: np.ndarray, rows: int) -> np.ndarray:
        return (logs := np.log(average + 0.5 / rows)) - logs.mean()

    def is_outside(self, y: np.ndarray) -> np.ndarray:
        return (y < 0) | (abs(y.sum(axis=1, keepdims=True) - 1) > 1e-4)

    def fitted_to(self, y: Any, weights: Any, dtype: np.dtype, outputs: int) -> Self:
        if y.ndim != 2 or y.shape[1] < 2:
            raise InputError(
                f"softmax() needs y of shape (n, classes), one-hot, but it has shape {y.shape}. "
                "Use jax.nn.one_hot, or jk.classify, which takes labels."
            )
        return self

    def predictive(self, mean: Array, variance: Array, penalty: Array) -> Predictive:
        return Categorical(self, mean, variance, penalty)


class Bernoulli(Predictive):
    """An indicator whose logit is normal."""

    def _log_probabilities(self) -> Array:
        return self._each(lambda mean, variance, _: _log_mean_sigmoid(mean, variance))

    def _moments(self) -> tuple[Array, Array]:
        return (p := jnp.exp(self._log_probabilities())), p * (1 - p)

    def _quantile(self, tail: Array, side: Array) -> Array:
        p = self._moments()[0]
        return jnp.where(side > 0, p > tail, 1 - p < tail).astype(tail.dtype)

    def _log_prob(self, y: Array) -> Array:
        against = self._each(lambda mean, variance, _: _log_mean_sigmoid(-mean, variance))
        return y * self._log_probabilities() + (1 - y) * against


class Proportion(Compound):
    """The share of successes in 1/`_noise` trials, whose logit is normal."""

    def _cost(self, f: Array, y: Array, noise: Array) -> Array:
        trials = jnp.round(1 / noise)
        wins, losses = trials * y, trials * (1 - y)
        rests = stirling_rest(wins) + stirling_rest(losses) - stirling_rest(trials)
        inner = jnp.where(is_inner := (y > 0) & (y < 1), y, 0.5)
        deviance = log_ratio_deviance(f - logit(inner), trials * inner, trials * (1 - inner))
        return rests + jnp.where(is_inner, deviance, trials * self._loss.formula(f, y))

    def _moments(self) -> tuple[Array, Array]:
        p = Bernoulli(self._loss, self._location, self._spread, self._noise).mean
        two_trials = replace(self, _noise=jnp.full_like(p, 0.5))
        mixed = jnp.exp(two_trials._log_prob(jnp.full_like(p, 0.5))) / 2  # The mean of p (1 − p).
        return p, jnp.maximum(p * (1 - p) - mixed, 0) + self._noise * mixed

    def _quantile(self, tail: Array, side: Array) -> Array:
        def one(mean: Array, variance: Array, noise: Array) -> Array:
            """There are over c successes if a beta variable is below their probability."""
            trials = jnp.round(1 / noise)

            def beyond(c: Array) -> Array:
                a, b = c + 1, jnp.maximum(trials - c, 1)
                chance = beyond_log_ratio(a, b, mean - jnp.log(a / b), safe_sqrt(variance), -side)
                return jnp.where(c < trials, chance, side < 0)

            return least_count(beyond, tail, side, jnp.log(trials + 1.5)) / trials

        return jax.lax.stop_gradient(self._each(one))


class Categorical(Bernoulli):
    """One of several classes, whose logits are jointly normal. `_spread` is `(m, q, q)`."""

    def _log_probabilities(self) -> Array:
        classes, dtype = self._location.shape[1], self._location.dtype
        nodes = jnp.asarray(sobol_normal(classes, _SOFTMAX_NODES), dtype)

        def block(rows: Array) -> Array:
            roots = map_small(square_root, self._spread[rows])
            logits = self._location[rows, :, None] + dot(roots, nodes[None])
            return logsumexp(jax.nn.log_softmax(logits, axis=1), 2) - float(np.log(_SOFTMAX_NODES))

        return map_blocks(block, len(self._location), _POINTS_PER_BLOCK)

    def _log_prob(self, y: Array) -> Array:
        return y * self._log_probabilities()


def _log_mean_sigmoid(mean: Array, variance: Array) -> Array:
    """log P(f + noise > 0), for logistic noise. The rule runs over the narrower of the two."""
    nodes, log_weights = normal_rule(mean.dtype)
    narrow = logsumexp(log_weights + jax.nn.log_sigmoid(mean + safe_sqrt(variance) * nodes))
    nodes, log_weights = logistic_rule(mean.dtype)
    deviation = jnp.sqrt(jnp.maximum(variance, 1))
    wide = logsumexp(log_weights + log_ndtr((mean + nodes) / deviation))
    return jnp.where(variance < 4, narrow, wide)


def logistic() -> Loss:
    """The loss for two classes, with y of 0 or 1. The function f is the log odds.

    Its value is (log(1 + eᶠ) − y f)/φ, where φ is the penalty. y may also be a proportion, with the
    number of trials as its weight.

    >>> X, y = [0, 1, 5, 6], [0, 0, 1, 1]
    >>> model = jk.ridge(9.0 * jk.gaussian(2.0), X, y, 1.0, loss=jk.losses.logistic())
    >>> [round(p, 2) for p in model.predictive([0.5, 3.0, 5.5]).mean.tolist()]
    [0.15, 0.5, 0.85]
    """
    return Logistic()


def softmax() -> Loss:
    """The loss for several classes, with one-hot y of shape `(n, classes)`.

    Its value is (log Σ exp f_c − Σ y_c f_c)/φ, where φ is the penalty.

    >>> model = jk.ridge(jk.gaussian(), [0, 3, 6], np.eye(3), 1.0, loss=jk.losses.softmax())
    >>> int(model.predictive([3.0]).mean.argmax()), model.covariance([1.0, 2.0]).shape
    (1, (2, 3, 2, 3))
    """
    return Softmax()
