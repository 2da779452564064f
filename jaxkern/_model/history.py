"""The values that a search went through."""

from typing import Any, Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, Int

from jaxkern._runtime.tracing import is_concrete


class History(eqx.Module):
    """A buffer and a count, so that searches with one limit give models of one shape."""

    values: Float[Array, " limit"]  # NaN after the first `count`.
    count: Int[Array, ""]

    @classmethod
    def of(cls, values: Any, dtype: np.dtype) -> Self:
        """From concrete values, which fill the buffer."""
        values = np.asarray(values, dtype)
        return cls(*jax.device_put((values, np.full(values.shape[:-1], values.shape[-1]))))

    def read(self) -> Float[Array, " steps"]:
        if not is_concrete(self) or self.count.ndim:
            return self.values
        # Slicing on the device would compile a program for each length.
        return jax.device_put(np.asarray(self.values)[: int(self.count)])
