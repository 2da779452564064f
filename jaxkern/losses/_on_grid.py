"""A predictive distribution whose rows are the cells of a grid."""

from typing import Any

import equinox as eqx
from jaxtyping import Array

from jaxkern._errors import InputError
from jaxkern._points.conversion import as_numbers
from jaxkern.losses._predictive import Predictive


class OnGrid(Predictive):
    """`flat`, with the shape of the grid in place of its axis of rows."""

    flat: Predictive
    shape: tuple[int, ...] = eqx.field(static=True)

    @classmethod
    def of(cls, flat: Predictive, shape: tuple[int, ...]) -> "OnGrid":
        location = flat._location.reshape(*shape, *flat._location.shape[1:])
        return cls(flat._loss, location, flat._spread, flat._noise, flat, shape)

    @property
    def probabilities(self) -> Array:
        """Those of the levels of `ordinal`."""
        return self.flat.probabilities.reshape(*self._location.shape, -1)  # type: ignore[attr-defined]

    def log_prob(self, y: Any) -> Array:
        if (values := as_numbers(y, "y")).shape != (shape := self._location.shape):
            raise InputError(f"y must have the predictions' shape {shape}, not {values.shape}.")
        return self.flat.log_prob(values.reshape(self.flat._location.shape)).reshape(self.shape)

    def __repr__(self) -> str:
        return repr(self.flat)

    def _moments(self) -> Any:
        return tuple(part.reshape(self._location.shape) for part in self.flat._moments())

    def _quantile(self, tail: Array, side: Array) -> Array:
        return self.flat._quantile(tail, side).reshape(self._location.shape)

    def _log_prob(self, y: Array) -> Array:
        return self.flat._log_prob(y.reshape(self.flat._location.shape))
