"""The values that a search went through."""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxkern._runtime.tracing import is_concrete


class History(eqx.Module):
    """A buffer and a count, so that searches with one limit give models of one shape."""

    values: Float[Array, " limit"]  # Only the first `count` have a meaning.
    count: Int[Array, ""]
    penalty_note: str = eqx.field(static=True, default="")  # If it was fixed, or had a prior.
    penalty_limits: tuple[Any, ...] = eqx.field(static=True, default=())  # Any low, high and prior.

    @classmethod
    def of(cls, values: Any, dtype: np.dtype, penalty_note: str = "") -> Self:
        """From concrete values, which fill the buffer."""
        values = np.asarray(values, dtype)
        count = np.full(values.shape[:-1], values.shape[-1])
        return cls(jax.device_put(values), jax.device_put(count), penalty_note)

    def read(self) -> Float[Array, " steps"]:
        if not is_concrete(self) or self.count.ndim:
            is_taken = jnp.arange(self.values.shape[-1]) < self.count[..., None]
            return jnp.where(is_taken, self.values, jnp.nan)
        # Slicing on the device would compile a program for each length.
        return jax.device_put(np.asarray(self.values)[: int(self.count)])
