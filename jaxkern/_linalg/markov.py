"""A Markov process on a line, and its rows laid out in chunks.

All chunks take each step of a scan at once, as the last axis of every array.
"""

import abc
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxkern._linalg.lanes import (
    product,
    product_by_transpose,
)
from jaxkern._runtime.blocks import Blocks, zero_carry
from jaxkern._runtime.device import sized

_STEPS = 64  # With fewer in a chunk, joining the summaries would cost more than making them.
_CPU_NUMBERS = 2**12  # In one matrix for each chunk. A step then stays in the cache.


class Process(eqx.Module):
    """A stationary Markov process. Its leaves are floating arrays."""

    @property
    @abc.abstractmethod
    def loadings(self) -> Float[Array, " J"]:
        """h, which reads the function from the state."""

    @abc.abstractmethod
    def transitions(self, gaps: Float[Array, " c"]) -> Float[Array, "J J c"]:
        """A, over each of these lengths of time, which are not negative."""


class TimedRows(NamedTuple):
    """The rows of a system in the order of time, or one of them from each chunk."""

    gaps: Float[Array, "..."]  # The time since the row before.
    roots: Float[Array, "..."]  # The diagonal of S.
    penalties: Float[Array, "..."]
    right_side: Float[Array, "..."]


def in_chunks(run: Callable[[Blocks], Any], process: Process, rows: TimedRows) -> Any:
    """An accelerator takes as many chunks as pay, and a CPU as many as stay in its cache."""
    (n, outputs), size = rows.right_side.shape, len(process.loadings)
    most = math.ceil(n / _STEPS)
    cached = max(_STEPS, _CPU_NUMBERS // (size * max(size, outputs)))
    return sized(lambda c: run(Blocks.divided(n, c)), cpu=min(most, cached), accelerator=most)


def by_steps(values: Float[Array, "n ..."], chunks: Blocks) -> Float[Array, "steps ... chunks"]:
    return jnp.moveaxis(chunks.split(values), 0, -1)


def in_order(values: Float[Array, "steps ... chunks"], chunks: Blocks) -> Float[Array, "n ..."]:
    return chunks.join(jnp.moveaxis(values, -1, 0))


def lay_out(rows: TimedRows, chunks: Blocks) -> TimedRows:
    """A row of padding is absent, and has a 1 on the diagonal."""
    laid_out = TimedRows(*(by_steps(values, chunks) for values in rows))
    is_row = by_steps(jnp.ones(chunks.total, bool), chunks)
    return laid_out._replace(penalties=jnp.where(is_row, laid_out.penalties, 1))


def zero_states(
    process: Process, gaps: Array, right_side: Array, *others: Array
) -> tuple[Array, Array]:
    """A square matrix and a right side for each chunk, from which a scan can start."""

    def shapes(process: Process, gaps: Array, right_side: Array, *others: Array) -> Any:
        column = process.loadings[:, None, None] * right_side[None] * sum(map(jnp.sum, others), 1)
        column = product(process.transitions(gaps), column)
        return product_by_transpose(column, column), column

    return zero_carry(shapes, process, gaps, right_side, *others)


def scan_rows(step: Callable[..., Any], start: Any, rows: Any, reverse: bool = False) -> Any:
    """A gradient keeps only the state of each step."""
    return jax.lax.scan(jax.checkpoint(step, prevent_cse=False), start, rows, reverse=reverse)
