"""A predictive distribution whose rows are the cells of a grid."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from jaxkern._errors import InputError
from jaxkern._points.grid import Grid
from jaxkern._runtime.tracing import array_module
from jaxkern.losses._predictive import Predictive


class OnGrid(Predictive):
    """`flat`, with the shape of the grid in place of its axis of rows."""

    flat: Predictive
    gaps: Any
    shape: tuple[int, ...] = eqx.field(static=True)

    @classmethod
    def of(cls, flat: Predictive, X: Grid) -> "OnGrid":
        location = flat._location.reshape(*X.shape, *flat._location.shape[1:])
        return cls(flat._loss, location, flat._spread, flat._noise, flat, X.gaps, X.shape)

    @property
    def probabilities(self) -> Array:
        """Those of the levels of `ordinal`."""
        return self.flat.probabilities.reshape(*self._location.shape, -1)  # type: ignore[attr-defined]

    def log_prob(self, y: Any) -> Array:
        """It is 0 in a gap of the grid where `y` is NaN."""
        values = array_module(y).asarray(y)
        if values.shape[: len(self.shape)] != self.shape:
            raise InputError(f"y must have the grid's shape {self.shape}, not {values.shape}.")
        xp, rows = array_module((values, self.gaps)), len(self.flat._location)
        table = values.reshape(rows, *values.shape[len(self.shape) :])
        is_absent = xp.isin(xp.arange(rows), self.gaps) & xp.isnan(table).reshape(rows, -1).any(1)
        # Any target that is present is one that the loss takes.
        table = table[xp.where(is_absent, xp.argmin(is_absent), xp.arange(rows))]
        return jnp.where(is_absent, 0, self.flat.log_prob(table)).reshape(self.shape)

    def __repr__(self) -> str:
        return repr(self.flat)

    def _moments(self) -> Any:
        return tuple(part.reshape(self._location.shape) for part in self.flat._moments())

    def _quantile(self, tail: Array, side: Array) -> Array:
        return self.flat._quantile(tail, side).reshape(self._location.shape)

    def _log_prob(self, y: Array) -> Array:
        return self.flat._log_prob(y.reshape(self.flat._location.shape))
