"""Kernels on some raw columns of numbers, each seen through a smooth map of its own."""

import dataclasses
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxkern._catalogue.featured import FromFeatures
from jaxkern._combinators.weighting import Modulated
from jaxkern._kernel.algebra import Sum
from jaxkern._kernel.transforms import Mapped
from jaxkern._parameters.printing import call
from jaxkern._parameters.stored import replace
from jaxkern._points.coordinates import as_matrix
from jaxkern._points.precision import working_dtype
from jaxkern._points.sets import Points
from jaxkern._runtime.tracing import is_concrete


class Columns(Mapped):
    """A kernel on some columns less their centres.

    With a `_width`, a number x becomes gain × asinh(x/width), which is a line near 0 and a
    logarithm far from it.
    """

    _numbers: tuple[int, ...] = eqx.field(static=True)
    _labels: tuple[str, ...] | None = eqx.field(static=True)  # Those of all columns.
    _centre: Any
    _width: Any = None
    _gain: Any = None

    def map_set(self, X: Points) -> Points:
        table = as_matrix(X, working_dtype(X, self))
        numbers = table[:, np.array(self._numbers)] - self._centre[None]
        if self._width is None:
            return numbers
        return self._gain[None] * self._bent(numbers / self._width[None])

    def _bent(self, u: Array) -> Array:
        return jnp.arcsinh(u)

    def __repr__(self) -> str:
        if isinstance(self.kernel, Modulated):
            return self.kernel.function.describe(self.kernel.kernel)
        if isinstance(self.kernel, FromFeatures):
            return repr(self.kernel.phi)
        lengths = getattr(self.kernel, "lengthscale", None)
        if lengths is None or lengths.shape != (len(self._numbers),) or not is_concrete(lengths):
            return f"({self.kernel})" if isinstance(self.kernel, Sum) else repr(self.kernel)
        return repr(
            replace(self.kernel, lengthscale=ByName.of(self._numbers, lengths, self._labels))
        )


class ClippedColumns(Columns):
    """Each number is as it is up to about its width, and levels off there."""

    def _bent(self, u: Array) -> Array:
        return levelled(u)

    def __repr__(self) -> str:
        return call(self.kernel.printed_name or "linear")


def levelled(u: Array) -> Array:
    """u, clipped smoothly at ±1."""
    u = jnp.clip(u, -1e4, 1e4)
    return u / (1 + u**6) ** (1 / 6)


@dataclasses.dataclass
class ByName:
    """Lengthscales to print, in the order of the columns, which a dict in a pytree would lose."""

    values: dict[Any, float]

    @classmethod
    def of(cls, columns: tuple[int, ...], lengths: Any, labels: tuple[str, ...] | None) -> "ByName":
        pairs = sorted(zip(columns, lengths.tolist(), strict=True))
        return cls({c if labels is None else labels[c]: float(f"{v:.3g}") for c, v in pairs})

    def __repr__(self) -> str:
        return repr(self.values)
