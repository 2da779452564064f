"""Points as vectors: every number in a point, in pytree order, is a column."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._errors import InputError
from jaxkern._points.sets import Point, Points, is_point_set, parts


def as_vector(x: Point) -> Float[Array, " d"]:
    return jnp.concatenate([jnp.ravel(part) for part in _arrays(x)])


def as_matrix(X: Points, dtype: np.dtype, xp: Any = jnp) -> Float[Array, "n d"]:
    arrays = (xp.asarray(part, dtype) for part in _arrays(X))
    return xp.concatenate([a.reshape(len(a), math.prod(a.shape[1:])) for a in arrays], axis=1)


def per_column(values: Array, columns: int, name: str) -> Float[Array, " d"]:
    """A parameter that is one number, or one for each column, as one for each column."""
    if values.ndim and values.size != columns:
        raise InputError(
            f"The kernel has {values.size} values of {name}, but the points have {columns} "
            f"column{'s' * (columns != 1)}. Give one number, or one for each column."
        )
    return values.ravel() if values.ndim else jnp.broadcast_to(values, columns)


def _arrays(X: Points) -> list[Any]:
    for part in parts(X):
        if is_point_set(part):
            raise InputError(
                f"This kernel works on numbers, but the points hold {type(part).__name__}. Use a "
                "kernel made for them, and jk.tensor or jk.select to give each kernel its part."
            )
    return parts(X)
