"""The sum of the losses, as a function of f at the rows."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxkern._data.problem import Problem, mean_values
from jaxkern._data.system import System
from jaxkern._kernel.base import Scalar
from jaxkern._parameters.stored import replace
from jaxkern._points.precision import cast
from jaxkern._runtime.guarded import poisoned, reciprocal
from jaxkern.losses._base import Column, Loss, Table
from jaxkern.solvers._solver import Solver


class Observations(eqx.Module):
    """Here f leaves out the prior mean. An absent row holds harmless values, and adds nothing."""

    loss: Loss
    y: Table
    latent: Table  # Roughly the f of each target.
    mean: Table
    weights: Column
    penalty: Float[Array, "#n 1"]
    precision: Column
    present: Bool[Array, "n 1"]
    prior_variance: Scalar  # The mean over the rows.

    @classmethod
    def of(cls, problem: Problem, system: System, solver: Solver) -> "Observations":
        dtype, present = system.dtype, system.present()[:, None]
        loss, mean = cast((problem.loss, problem.mean), dtype)
        y = jnp.asarray(problem.targets, dtype).reshape(system.rows, -1)
        y = jnp.where(present, y, y[None, jnp.argmax(present)])
        weights = jnp.where(present, system.root_weights()[:, None] ** 2, 1)
        penalty = system.penalty.reshape(-1, 1)
        # Traced values could not be checked, so bad ones must make the solve fail.
        is_valid = ~loss.is_outside(y).any() & jnp.all(penalty > 0) & jnp.all(weights > 0)
        is_valid &= jnp.isfinite(jnp.where(present, system.targets, 0)).all()

        variances = system.prior_variances()[:, None] / weights
        # Cholesky can fail up to about n eps, where rounding takes the place of the noise.
        rows = system.rows_present()
        least = solver.least_penalty(1, dtype) * jnp.maximum(jnp.sqrt(rows), rows / 4)
        most = jnp.where(variances > 0, reciprocal(variances) / least, jnp.inf)
        precision = poisoned(loss.within_reach(y, weights / penalty, most), is_valid)
        typical = jax.lax.stop_gradient(jnp.sum(variances) / rows)
        mean = mean_values(mean.value, system.points, system.targets.shape[1], dtype)
        typical = jnp.where(typical > 0, typical, 1)
        return cls(loss, y, loss.latent(y), mean, weights, penalty, precision, present, typical)

    def take(self, rows: np.ndarray) -> "Observations":
        is_by_row = lambda value: getattr(value, "shape", ())[:1] == self.y.shape[:1]
        return replace(self, **{name: v[rows] for name, v in vars(self).items() if is_by_row(v)})

    def total(self, f: Table, smoothing: Any = 0.0) -> Scalar:
        return self._sum(self.loss.value(self._whole(f), self.y, self.precision, smoothing))

    def constant(self) -> Scalar:
        """A lowered precision counts in coarser steps, which must not make a row more probable."""
        coarsening = jnp.log(self.weights / self.penalty / self.precision)
        return self._sum(self.loss.log_normaliser(self.y, self.precision) + coarsening)

    def score(self, f: Table) -> Scalar:
        """The mean cost of the rows, had they been held out and predicted as `f`."""
        costs = self.loss.held_out_cost(self._whole(f), self.y, self.weights, self.penalty)
        return self._sum(costs) / (jnp.sum(self.present, dtype=f.dtype) * costs.shape[1])

    def gradient(self, f: Table, smoothing: Any = 0.0) -> Table:
        return jax.grad(self.total)(f, smoothing)

    def smoothings(self, f: Table) -> tuple[Scalar, Scalar]:
        misfit = self._sum(jnp.abs(self.latent - self._whole(f))) / self._sum(jnp.ones_like(f))
        largest = jnp.max(jnp.where(self.present, self.precision, 0))
        first, last = self.loss.smoothings(misfit, largest)
        return jnp.asarray(first, f.dtype), jnp.asarray(last, f.dtype)

    def step_weights(self, f: Table, smoothing: Any = 0.0) -> Table:
        curvature = self.loss.step_curvature(self._whole(f), self.y, self.precision, smoothing)
        return self._positive(curvature, self.gradient(f, smoothing))

    def posterior_weights(self, f: Table) -> Table:
        """Those of the least-squares problem whose posterior stands for this one."""
        curvature = self.loss.curvature(self._whole(f), self.y, self.precision)
        if not self.loss.has_likelihood:  # Then only the mean counts, which any weights give.
            curvature = jnp.maximum(curvature, 1 / self.prior_variance)
        return self._positive(curvature, self.gradient(f))

    def resolvable(self, weights: Table) -> Table:
        """A row's variance is read from how far its diagonal is from 1, which tiny weights lose."""
        least = math.sqrt(jnp.finfo(weights.dtype).eps) / self.prior_variance
        return jnp.where(self.present, jnp.maximum(weights, least), 0)

    def rounding(self, f: Table) -> Scalar:
        """How far a row is from its target because its precision had to be lowered."""
        is_lowered = self.present & (self.precision < self.weights / self.penalty)
        return jnp.max(jnp.where(is_lowered, jnp.abs(self.gradient(f)) / self.step_weights(f), 0))

    def _positive(self, curvature: Table, gradient: Table) -> Table:
        """Clip the curvature from below, so that the working targets stay bounded."""
        eps = float(jnp.finfo(curvature.dtype).eps)
        pull = jnp.minimum(gradient**2, 1 / self.prior_variance)
        floor = jax.lax.stop_gradient(math.sqrt(eps) * pull + eps**2 / self.prior_variance)
        return jnp.where(self.present, jnp.maximum(curvature, floor), 0)

    def _whole(self, f: Table) -> Table:
        return jnp.where(self.present, f + self.mean, self.latent)

    def _sum(self, values: Array) -> Scalar:
        return jnp.sum(jnp.where(self.present, values, 0))
