"""The gap-weighted subsequence kernel.

Cell (p, q) of its dynamic program needs the cells above it and to its left, so a whole
antidiagonal is one vector operation. The letters of a pack of strings stand side by side, one to
a lane, and those of the other strings stream past them. No string is padded to another's length.
"""

import functools
import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxkern._counting.counts import Encoded
from jaxkern._counting.packing import Packing, member_lists, one_at_a_time
from jaxkern._kernel.base import Entries, Kernel, Scalar
from jaxkern._parameters.parameter import positive_number
from jaxkern._points.conversion import whole_number
from jaxkern._points.ragged import Ragged, running_total, spread
from jaxkern._points.sets import Points
from jaxkern._runtime.device import sized
from jaxkern.strings._encoding import Strings

_CPU_LANES, _ACCELERATOR_LANES = 2**10, 2**16


class Subsequence(Encoded):
    """The kernel of Lodhi et al. (2002)."""

    length: int = eqx.field(static=True)
    decay: Any
    printed_name = "subsequence"
    set_class = Strings

    def gram_entries(self, X: Points, Z: Points) -> Entries:
        X, Z = self.checked_set(X), self.checked_set(Z)
        return lambda rows, columns: _derivative(
            self.length, 0, self.decay, (X.letters, Z.letters, X.rows[rows], Z.rows[columns])
        )

    def gram_diagonal(self, X: Points) -> Float[Array, " n"]:
        block = self.gram_entries(X, X)
        return jax.lax.map(lambda row: block(row, row)[0, 0], jnp.arange(len(X))[:, None])


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _derivative(length: int, order: int, decay: Scalar, strings: Any) -> Float[Array, "b c"]:
    """A derivative of a block in the decay. Forward mode stores nothing of the loops."""
    arrays = jax.lax.stop_gradient(decay), strings
    return one_at_a_time(_forward_derivative, arrays, length, order)


@_derivative.defjvp
def _tangent(length: int, order: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    derivative = _derivative(length, order + 1, *primals)
    return _derivative(length, order, *primals), derivative * tangents[0]


def _forward_derivative(decay: Scalar, strings: Any, length: int, order: int) -> Array:
    if order == 0:
        _, z, _, right = strings
        work, lanes = functools.partial(_block, decay, length, *strings), len(right) * z.mean_size
        return sized(work, cpu=_CPU_LANES, accelerator=_ACCELERATOR_LANES, most=lanes)
    lower = lambda decay: _forward_derivative(decay, strings, length, order - 1)
    return jax.jvp(lower, (decay,), (jnp.ones_like(decay),))[1]


class _Wave(NamedTuple):
    """One antidiagonal of the dynamic program, and the results so far."""

    row: Array  # With `offset`, the next letter to enter the first lane.
    offset: Array
    stream: Array  # For each lane: its passing letter, that letter's offset, and the row it ends.
    across: Array  # Decayed sums of matches along the lanes, for each length of subsequence.
    sums: Array  # The same along both strings.
    corner: Array  # `sums` of the lane before, a step earlier.
    result: Array


def _block(
    decay: Scalar, length: int, x: Ragged, z: Ragged, left: Array, right: Array, lanes: float
) -> Array:
    b, row_sizes = len(left), x.sizes(left)
    # Gaps decay, except after the last letter of a subsequence.
    fading = jnp.where(jnp.arange(length) < length - 1, decay, 1)[:, None]
    shifted = lambda values: jnp.pad(values[:, :-1], ((0, 0), (1, 0)))
    # An accelerator waits for the host at each turn of an open loop, so a turn takes many steps.
    stride = math.ceil(lanes / _CPU_LANES)

    def sweep(capacity: tuple[int, ...], members: Array, result: Array) -> Array:
        starts, sizes = member_lists(z, right, members)
        owners, places, _ = spread(starts, sizes, capacity[0])
        letters, has_left = z.values[places], (places > starts[owners])[None, :]
        last_lanes = running_total(sizes) - 1
        columns = jnp.where(sizes > 0, jnp.arange(len(members)), len(members))

        def step(_: Array, wave: _Wave) -> _Wave:
            is_letter = (wave.row < b) & (wave.offset < row_sizes[wave.row])
            is_last = wave.offset + 1 >= row_sizes[wave.row]
            letter = jnp.where(is_letter, x.values[x.starts[left[wave.row]] + wave.offset], -1)
            entering = jnp.stack([letter, wave.offset, jnp.where(is_last, wave.row, b)])
            stream = jnp.concatenate([entering[:, None], wave.stream[:, :-1]], axis=1)
            has_above = stream[1:2] > 0
            shorter = jnp.where(has_left & has_above, wave.corner[:-1], 0)
            shorter = jnp.pad(shorter, ((1, 0), (0, 0)), constant_values=1)
            across = jnp.where(stream[:1] == letters[None, :], decay**2 * shorter, 0)
            across += jnp.where(has_left, fading * shifted(wave.across), 0)
            sums = across + jnp.where(has_above, fading * wave.sums, 0)
            done = stream[2, last_lanes], columns
            return _Wave(
                jnp.where(is_last, wave.row + 1, wave.row),
                jnp.where(is_last, 0, wave.offset + 1),
                stream,
                across,
                sums,
                shifted(wave.sums),
                wave.result.at[done].set(sums[-1, last_lanes], mode="drop"),
            )

        zero = jnp.zeros((length, capacity[0]), decay.dtype)
        idle = jnp.tile(jnp.array([[-1], [0], [b]], jnp.int32), (1, capacity[0]))
        empty = jnp.zeros((b, len(members)), decay.dtype)
        start = _Wave(jnp.int32(0), jnp.int32(0), idle, zero, zero, zero, empty)
        steps = jnp.sum(jnp.maximum(row_sizes, 1), dtype=jnp.int32) + last_lanes[-1]
        turn = step if stride == 1 else lambda _, wave: jax.lax.fori_loop(0, stride, step, wave)
        values = jax.lax.fori_loop(jnp.int32(0), -(-steps // stride), turn, start).result
        return result.at[:, members].set(values, mode="drop")

    return Packing.of([z], right, lanes).fold(sweep, jnp.zeros((b, len(right)), decay.dtype))


def subsequence(length: int, decay: Any = 0.5) -> Kernel:
    """A kernel that counts the subsequences of `length` letters that two strings share.

    A subsequence may have gaps. Each shared one has the weight decay^(span in x + span in y). A
    span runs from the first letter of an occurrence to its last. `decay` is positive and learnable.
    A pair of strings costs `length` times the product of their lengths.

    >>> X = jk.strings.encode(["cat", "cart"])
    >>> float(jk.strings.subsequence(3)(X[0], X[1]))  # "cat" spans 3 letters and 4
    0.0078125
    """
    return Subsequence(whole_number(length, "length", 1), positive_number(decay, "decay"))
