"""A loss averaged over the uncertainty of f."""

from typing import Any

import jax.numpy as jnp

from jaxkern.losses._base import Column, Loss, Table
from jaxkern.losses._likelihood import Likelihood


class Blurred(Likelihood):
    """The mean of `loss` at f plus normal noise of these `variances`. It has no smoothing."""

    loss: Loss
    variances: Table

    is_plain = property(lambda self: self.loss.is_plain)  # type: ignore[assignment]
    is_coupled = property(lambda self: self.loss.is_coupled)  # type: ignore[assignment]

    def value(self, f: Table, y: Table, precision: Column, smoothing: Any = 0.0) -> Table:
        return self._mean(self.loss.value, f, y, precision)

    def step_curvature(self, f: Table, y: Table, precision: Column, smoothing: Any = 0.0) -> Table:
        return self._mean(self.loss.step_curvature, f, y, precision)

    def curvature(self, f: Table, y: Table, precision: Column) -> Table:
        """The mean of the true one. Coupled outputs get that with the same trace."""
        if self.is_plain:
            return self.step_curvature(f, y, precision)
        if not self.is_coupled:
            return super().step_curvature(f, y, precision)
        shares = self._mean(self.loss.curvature, f, y, precision) / precision
        trace = lambda diagonal: jnp.sum(diagonal, axis=1, keepdims=True)
        wanted, own = trace(self.step_curvature(f, y, precision)), trace(shares * (1 - shares))
        # Where one class is certain both traces are rounding, and so would their ratio be.
        slack = 100 * float(jnp.finfo(f.dtype).eps)
        return shares * (wanted + slack * precision) / (own + slack)

    def _mean(self, method: Any, f: Table, y: Table, precision: Column) -> Table:
        return self.loss.averaged(method, f, y, precision, self.variances)
