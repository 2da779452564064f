"""The kernels among which `fit` chooses, with a prior that keeps small data from overfitting."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._catalogue.matern import matern
from jaxkern._catalogue.radial import gaussian
from jaxkern._kernel.base import Entries, Kernel, Scalar
from jaxkern._parameters.parameter import constrained, fixed, positive
from jaxkern._parameters.stored import replace
from jaxkern._points.precision import cast
from jaxkern._points.sets import Point, Points, count
from jaxkern.objectives._scores import Key, negative_log_likelihood
from jaxkern.solvers._problem import Problem
from jaxkern.solvers._protocol import Solver

# The standard deviations of two weak priors, which only keep a flat likelihood from drifting.
_LOG_AMPLITUDE_STD, _LOG_LENGTH_STD = 2.0, 3.0


class Family(Kernel):
    """A Gaussian plus a Matérn 3/2 on standardised columns: a smooth part and a rough one.

    The log lengthscale of a part in a column is that of the part, plus `spread[0]` times a shift
    that both parts share, plus or minus `spread[1]` times a shift that tells them apart. The
    shifts have a standard normal prior. A spread is data, so all share one compilation.
    """

    amplitudes: Any
    lengths: Any
    shifts: Any
    spread: Any

    @classmethod
    def start(cls, columns: int, length: float, spread: float) -> "Family":
        return cls(
            positive([0.5, 0.5]),
            positive([length * math.sqrt(columns)] * 2),
            constrained(np.zeros((2, columns)), "shifts"),
            fixed([spread, 0.0]),
        )

    def with_spread(self, shared: float, apart: float) -> "Family":
        """The same kernel under a wider prior."""
        old, new = np.asarray(self.spread), np.array([shared, apart])
        shifts = np.asarray(self.shifts) * (old / np.where(new > 0, new, 1))[:, None]
        return replace(self, shifts=constrained(shifts, "shifts"), spread=fixed(new))

    def lengthscales(self) -> Float[Array, "2 d"]:
        shared, apart = self.spread[:, None] * self.shifts
        return self.lengths[:, None] * jnp.exp(jnp.stack([shared + apart, shared - apart]))

    def negative_log_prior(self) -> Scalar:
        scores = (
            self.shifts,
            jnp.log(self.amplitudes) / _LOG_AMPLITUDE_STD,
            jnp.log(self.lengths / math.sqrt(self.shifts.shape[1])) / _LOG_LENGTH_STD,
        )
        return jnp.sum(jnp.stack([jnp.sum(score**2) for score in scores])) / 2

    def __call__(self, x: Point, y: Point) -> Scalar:
        return self._plain()(x, y)

    def _entries(self, X: Points, Z: Points) -> Entries:
        return self._plain()._entries(X, Z)

    def _diagonal(self, X: Points) -> Float[Array, " n"]:
        return jnp.full(count(X), jnp.sum(self.amplitudes))

    def _plain(self) -> Kernel:
        return cast(smooth_plus_rough(self.amplitudes, self.lengthscales()), self.shifts.dtype)


def smooth_plus_rough(amplitudes: Any, lengthscales: Any) -> Kernel:
    return amplitudes[0] * gaussian(lengthscales[0]) + amplitudes[1] * matern(1.5, lengthscales[1])


def negative_log_posterior(solver: Solver, problem: Problem, key: Key) -> Scalar:
    assert isinstance(problem.kernel, Family)
    likelihood = negative_log_likelihood(solver, problem, key)
    return likelihood + problem.kernel.negative_log_prior().astype(likelihood.dtype)
