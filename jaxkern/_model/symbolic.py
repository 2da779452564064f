"""Answers at a number of points that `jax.export` leaves open."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxkern._points.sets import Points, is_symbolic, parts, take

_POINTS_PER_BLOCK = 256


def at_any_count(answer: Callable[[Points], Array], X: Points) -> Float[Array, "m ..."]:
    """`answer(X)`. A solver plans by sizes, so a symbolic count goes in blocks of a known one."""
    if not is_symbolic(X):
        return answer(X)
    size, count = _POINTS_PER_BLOCK, parts(X)[0].shape[0]
    block = lambda i: answer(take(X, jnp.minimum(i * size + jnp.arange(size), count - 1)))
    blocks = jax.lax.map(block, jnp.arange((count + size - 1) // size))
    return blocks[jnp.divmod(jnp.arange(count), size)]
