"""Small arrays padded to a few lengths, so that they share compiled programs.

The padding and the trimming are done by NumPy, since JAX would compile each for every length.
"""

from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PyTree

from jaxkern._runtime.device import is_committed
from jaxkern._runtime.tracing import array_module, is_concrete, is_tracing

_FINE_STEPS = 8  # Lengths to an octave, once arithmetic matters. They add an eighth at most.


def standard_length(length: int, coarse: int) -> int:
    """The next power of two up to `coarse`, and the next of several lengths an octave above it."""
    power = 1 << (length - 1).bit_length()
    step = power if power <= coarse else max(power // 2 // _FINE_STEPS, coarse // 4)
    return -(-length // step) * step


def may_use_host(tree: PyTree) -> bool:
    """Whether the arrays of `tree`, and what is computed from them, may pass through the host."""
    return not is_tracing() and not any(map(is_committed, jax.tree.leaves(tree)))


def resized(tree: PyTree, length: int, fill: Any = None) -> PyTree:
    """Each array cut or padded to `length` rows. Padding is `fill`, or copies of the last row."""

    def resize(array: Any) -> Any:
        if not eqx.is_array(array) or not array.ndim or len(array) == length:
            return array
        xp = array_module(array)
        kept = xp.asarray(array)[:length]
        extra = xp.repeat(kept[-1:], length - len(kept), axis=0)
        return xp.concatenate([kept, extra if fill is None else xp.full_like(extra, fill)])

    return jax.tree.map(resize, tree)


def to_device(tree: PyTree) -> PyTree:
    """`tree` with copies of its NumPy arrays on the default device. This compiles nothing."""
    is_host = lambda leaf: isinstance(leaf, np.ndarray | np.generic)
    return jax.tree.map(
        lambda leaf: jax.device_put(np.array(leaf)) if is_host(leaf) else leaf, tree
    )


def to_host(tree: PyTree) -> PyTree:
    """A tree of arrays as one of NumPy arrays, if it is concrete."""
    return jax.tree.map(np.asarray, tree) if is_concrete(tree) else tree
