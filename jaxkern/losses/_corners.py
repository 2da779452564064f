"""The pinball and hinge losses, whose corner a softplus rounds."""

import abc
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxkern._errors import InputError
from jaxkern._parameters.parameter import Parameter, positive_number
from jaxkern._parameters.stored import replace
from jaxkern._runtime.tracing import array_module, is_concrete
from jaxkern.losses._base import Column, Loss, Table

# Over the scale of the targets, by the size of a float. A narrower corner is more curved than a
# solve in that precision can bear.
_WIDTH = {4: 2e-3, 8: 5e-4}
# One Newton step predicts a left-out row only if the curvature changes little over that step.
_WIDTH_FOR_LEARNING = 0.2
# Past this ratio of spreads, float32 cannot see the corner in the wider column, and float64 takes
# over a hundred steps.
_MOST_UNEVEN = 1e4


class Cornered(Loss):
    """A loss that is linear on both sides of a corner."""

    smoothing: Any
    has_likelihood = False

    @abc.abstractmethod
    def _rounded(self, f: Table, y: Table, width: Array) -> Table: ...

    @abc.abstractmethod
    def _scale(self, y: Any, present: Any) -> Any:
        """The size of a residual that is not small."""

    def formula(self, f: Table, y: Table) -> Table:
        return self._rounded(f, y, self.smoothing)

    def value(self, f: Table, y: Table, precision: Column, smoothing: Any = 0.0) -> Table:
        return precision * self._rounded(f, y, jnp.maximum(self.smoothing, smoothing))

    def smoothings(self, misfit: Array, precision: Array) -> tuple[Any, Any]:
        return misfit, self.smoothing

    def corner_curvature(self) -> Any:
        return 0.25 / self.smoothing

    def fitted_to(self, y: Any, weights: Any, dtype: np.dtype, outputs: int) -> Self:
        return self._with_width(_WIDTH[dtype.itemsize], y, weights, outputs)

    def for_learning(self, y: Any, weights: Any, dtype: np.dtype, outputs: int) -> Self:
        return self._with_width(_WIDTH_FOR_LEARNING, y, weights, outputs)

    def _with_width(self, fraction: float, y: Any, weights: Any, outputs: int) -> Self:
        if self.smoothing is not None:
            return self
        xp = array_module((y, weights))
        by_point = lambda rows: xp.asarray(rows).reshape(len(y) // outputs, -1)
        scale = self._scale(by_point(y), True if weights is None else by_point(weights) > 0)
        return replace(self, smoothing=_width(fraction * scale))


class Quantile(Cornered):
    """The pinball loss (Koenker and Bassett 1978)."""

    level: Any
    printed_name = "quantile"

    def _rounded(self, f: Table, y: Table, width: Array) -> Table:
        return self.level * _ramp(y - f, width) + (1 - self.level) * _ramp(f - y, width)

    def _scale(self, y: Any, present: Any) -> Any:
        return _spread(y, present)


class Hinge(Cornered):
    """The loss of the support vector machine (Cortes and Vapnik 1995)."""

    printed_name = "hinge"
    _domain = "0 or 1. For other labels, −1 and 1 too, use jk.classify"

    def _rounded(self, f: Table, y: Table, width: Array) -> Table:
        return _ramp(1 - (2 * y - 1) * f, width)

    def _scale(self, y: Any, present: Any) -> Any:
        return 1.0

    def smoothings(self, misfit: Array, precision: Array) -> tuple[Any, Any]:
        return 1.0, self.smoothing

    def latent(self, y: Table) -> Table:
        return 2 * y - 1

    def best_constant(self, average: np.ndarray, rows: int) -> np.ndarray:
        return np.zeros_like(average)

    def is_outside(self, y: np.ndarray) -> np.ndarray:
        return (y != 0) & (y != 1)


def _spread(y: Any, present: Any) -> Any:
    """A deviation that outliers hardly move, of the column that varies least; 1 if none varies.

    A corner as wide as another column would move the quantiles of this one.
    """
    xp = array_module((y, present))
    present = xp.broadcast_to(present, y.shape)
    known = xp.where(present, y, xp.where(present.any(axis=0, keepdims=True), xp.nan, 0))
    offsets = xp.abs(known - xp.nanmedian(known, axis=0, keepdims=True))
    robust, plain = xp.nanmedian(offsets, axis=0), xp.nanmean(offsets, axis=0)
    spreads = xp.where(robust > 0, robust, plain)
    least, most = xp.min(xp.where(spreads > 0, spreads, xp.inf)), xp.max(spreads)
    is_uneven = most > _MOST_UNEVEN * least
    if is_concrete(is_uneven) and is_uneven:
        raise InputError(
            f"The spreads of the columns of y run from {least:.3g} to {most:.3g}, so no one "
            "smoothing of the quantile loss suits them all. Divide each column by its spread."
        )
    return xp.where(is_uneven, xp.nan, xp.where(least < xp.inf, least, 1))


def _ramp(u: Array, width: Array) -> Array:
    """max(0, u), rounded."""
    return width * jax.nn.softplus(u / width)


def _width(smoothing: Any) -> Parameter | None:
    return None if smoothing is None else positive_number(smoothing, "smoothing", frozen=True)


def quantile(level: Any, *, smoothing: Any = None) -> Loss:
    """The pinball loss, under which the function is the quantile of y at `level`.

    The loss is divided by the penalty. Its corner is rounded over the width `smoothing`; `None` is
    small beside the spread of y. It has no likelihood, so a model under it has no variance.

    >>> y = np.arange(101.0)
    >>> model = jk.ridge(jk.gaussian(), 0 * y, y, 1.0, loss=jk.losses.quantile(0.9), trend=0)
    >>> round(float(model(0.0)))
    90
    """
    level = positive_number(level, "level", high=1.0, frozen=True)
    return Quantile(_width(smoothing), level)


def hinge(*, smoothing: Any = None) -> Loss:
    """The loss of a support vector machine, for y of 0 or 1.

    Its value is max(0, 1 − (2y − 1) f)/φ, where φ is the penalty. So the usual C is 1/φ. Its corner
    is rounded over the width `smoothing`; `None` is small beside the margin. Pass `trend=0` for the
    usual intercept. It has no likelihood, so a model under it has no variance.

    >>> model = jk.ridge(jk.linear(), [1, 3], [0, 1], 0.1, loss=jk.losses.hinge(), trend=0)
    >>> round(float(model(3.0)), 1)
    1.0
    """
    return Hinge(_width(smoothing))
