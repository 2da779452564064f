"""The small matrices of a system at sets of neighbours, and work on them in groups."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from jaxkern._data.system import System
from jaxkern._linalg.sparse_factor import last_rows, map_small, used_only
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.blocks import map_blocks
from jaxkern._runtime.device import sized
from jaxkern._runtime.guarded import poisoned
from jaxkern._runtime.memory import Area

Submatrices: TypeAlias = Callable[[Int[Array, "g k"]], Float[Array, "g k k"]]
Features: TypeAlias = Callable[[Int[Array, " k"]], Float[Array, "k M"]]

_CPU_SHARE = 8  # Of a block of entries. A gradient holds so many arrays of a group's size.


def submatrices(system: System, features: Features | None = None) -> Submatrices:
    """Those of B, less the inner products of any weighted `features`. A −1 is no row."""
    block, penalties = system.weighted_entries(), system.penalties()

    def whole(rows: Array) -> Array:
        identity = jnp.eye(rows.shape[1], dtype=system.dtype)
        matrices = jax.vmap(block)(rows, rows) + penalties[rows][:, :, None] * identity[None]
        if features is None:
            return matrices
        return matrices - map_small(lambda own: dot(part := features(own), part.T), rows)

    return lambda rows: used_only(whole, rows)


def sparse_rows(matrices: Submatrices, rows: Int[Array, "g k"], diagonal: Array) -> Array:
    """Rows of the factor G. One is NaN if rounding is all that its neighbours leave of it."""
    values = last_rows(matrices(rows))
    rounding = rows.shape[1] * float(jnp.finfo(values.dtype).eps) * diagonal[rows[:, -1]]
    return poisoned(values, (values[:, -1] ** 2 * rounding < 1)[:, None])


def by_group_size(work: Callable[[int], Any], rows: int, numbers: int, dtype: np.dtype) -> Any:
    """`work(size)`, for groups of `rows` that each hold so many `numbers`."""
    cpu, accelerator = (area // numbers for area in Area.of(dtype.itemsize))
    return sized(work, cpu=max(1, cpu // _CPU_SHARE), accelerator=max(1, accelerator), most=rows)


def in_groups(fn: Callable[[Array], PyTree], rows: int, numbers: int, dtype: np.dtype) -> PyTree:
    """`fn(arange(rows))`, a group at a time."""
    return by_group_size(lambda size: map_blocks(fn, rows, size), rows, numbers, dtype)
