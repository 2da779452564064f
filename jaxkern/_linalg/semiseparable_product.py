"""Products with the covariance matrix of a Markov process on a line, in linear time."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxkern._linalg.lanes import (
    before_and_after,
    identity_like,
    product,
    transposed_product,
)
from jaxkern._linalg.markov import (
    Process,
    TimedRows,
    by_steps,
    in_chunks,
    in_order,
    scan_rows,
    zero_states,
)
from jaxkern._runtime.blocks import Blocks


def running_sums(
    process: Process, gaps: Float[Array, " n"], v: Float[Array, "n q"], read: Callable[..., Any]
) -> Any:
    """`read(earlier, later, A)` for each row i, whose results lead with the axis of rows.

    The sums are of h vⱼ over j < i, carried to row i − 1, and over j ≥ i, carried back to row i.
    """
    h = process.loadings[:, None, None]

    def run(chunks: Blocks) -> Any:
        def total(state: Any, row: Any) -> tuple[Any, None]:
            (carried, earlier, later), A, own = state, process.transitions(row[0]), h * row[1][None]
            carried = product(A, carried)
            earlier, later = product(A, earlier) + own, later + transposed_product(carried, own)
            return (carried, earlier, later), None

        def join(first: Any, second: Any) -> Any:
            earlier = product(second[0], first[1]) + second[1]
            later = first[2] + transposed_product(first[0], second[2])
            return product(second[0], first[0]), earlier, later

        def forwards(earlier: Array, row: Any) -> tuple[Array, Array]:
            return product(process.transitions(row[0]), earlier) + h * row[1][None], earlier

        def backwards(later: Array, row: Any) -> tuple[Array, Any]:
            A, later = process.transitions(row[0]), later + h * row[1][None]
            return transposed_product(A, later), read(row[2], later, A)

        rows = by_steps(gaps, chunks), by_steps(v, chunks)
        square, column = zero_states(process, rows[0][0], rows[1][0])
        neutral = identity_like(square), column, column
        before, after = before_and_after(join, scan_rows(total, neutral, rows)[0], neutral)
        earlier = scan_rows(forwards, before[1], rows)[1]
        found = scan_rows(backwards, after[2], (*rows, earlier), reverse=True)[1]
        return jax.tree.map(lambda a: in_order(a, chunks), found)

    return in_chunks(run, process, TimedRows(gaps, gaps, gaps, v))


def multiply(process: Process, gaps: Float[Array, " n"], v: Float[Array, "n q"]) -> Array:
    """K v."""
    h = process.loadings[:, None, None]
    read = lambda earlier, later, A: jnp.sum(h * (product(A, earlier) + later), axis=0)
    return running_sums(process, gaps, v, read)
