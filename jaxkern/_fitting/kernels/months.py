"""Effects of the day of the month, which no period describes, as months differ in length."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._parameters.stored import Natural

# The first day of each month in the 400 years after which the calendar repeats, from 1970.
_STARTS = np.arange(4801).astype("M8[M]").astype("M8[D]").astype(int)
_SLACK = 0.004  # In days, so that rounding cannot move midnight into the day before.


class MonthDay(Natural):
    """Indicators of each day of the month, and of its last, at `origin` + x/`unit` days."""

    _unit: Any
    _origin: Any  # Since 1970: whole days, and the rest, which float32 could not add to them.

    def __call__(self, x: Float[Array, "1"]) -> Float[Array, "32"]:
        return month_days(x[0] / self._unit, self._origin, jnp).astype(x.dtype)

    def __repr__(self) -> str:
        return "categorical() [the day of the month]"


def month_days(days: Any, origin: Any, xp: Any) -> Any:
    """The indicators on a last axis, in NumPy or JAX."""
    starts = xp.asarray(_STARTS.astype(np.int32))
    day = (xp.floor(days + origin[1] + _SLACK) + origin[0]).astype(np.int32) % starts[-1]
    month = xp.searchsorted(starts, day, side="right")
    since, left = (day - starts[month - 1])[..., None], (starts[month] - day)[..., None]
    return xp.concatenate([since == xp.arange(31).reshape(*[1] * day.ndim, -1), left == 1], -1)
