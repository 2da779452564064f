"""Semiseparable matrices, which are those of a Markov process on a line, in linear time.

The matrix is B = S K S + diag(penalties), with Kᵢⱼ = hᵀ Aᵢ Aᵢ₋₁ ⋯ Aⱼ₊₁ h for i ≥ j. Each transition
A is a contraction of a state whose prior covariance is the identity. Forwards, the Kalman filter
factors B, and backwards the smoother of Bryson and Frazier solves with it (Bierman, 1977).

A first pass sums up each chunk of rows by itself. The summaries compose associatively (Särkkä and
García-Fernández, 2021), and so give each chunk the state at its two ends.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxkern._linalg.lanes import (
    before_and_after,
    identity_like,
    inverse,
    product,
    product_by_transpose,
    transposed_product,
)
from jaxkern._linalg.markov import (
    Process,
    TimedRows,
    in_chunks,
    in_order,
    lay_out,
    scan_rows,
    zero_states,
)
from jaxkern._runtime.arithmetic import log
from jaxkern._runtime.blocks import Blocks


class Past(NamedTuple):
    """What earlier rows say of a state."""

    explained: Float[Array, "J J c"]  # The prior covariance less the posterior.
    mean: Float[Array, "J q c"]


class Future(NamedTuple):
    """With U the loadings of the later rows on a state, and C their covariance given the past:"""

    information: Float[Array, "J J c"]  # Uᵀ C⁻¹ U
    pull: Float[Array, "J q c"]  # Uᵀ x, for the solution x.


class Smoothed(NamedTuple):
    """What the two passes find for each row. Whatever is not used compiles away."""

    solution: Float[Array, "n q"]
    inverse_diagonal: Float[Array, " n"]
    is_sound: Bool[Array, " n"]


class Explained(NamedTuple):
    """How much of the prior covariance of a state the rows on one side of it explain."""

    by_earlier: Float[Array, "n J J"]  # At the row before, by the rows up to that.
    by_later: Float[Array, "n J J"]  # At this row, by the rows from this on.
    is_sound: Bool[Array, ""]


def smooth(process: Process, rows: TimedRows, *, is_serial: bool = False) -> Smoothed:
    """Solve for `rows.right_side`, which has a column for each output.

    If it `is_serial` it takes one row at a time, which is slow, but as stable as a dense solve.
    """

    def run(chunks: Blocks) -> Smoothed:
        def keep(_: Past, __: TimedRows, step: _Filtered, back: _Smoothed) -> Smoothed:
            return Smoothed(back.solution[0], back.inverse_diagonal[0, 0], step.is_sound)

        kept = _sweep(process, lay_out(rows, chunks), keep)[1]
        return jax.tree.map(lambda a: in_order(a, chunks), kept)

    return run(Blocks.divided(len(rows.gaps), 1)) if is_serial else in_chunks(run, process, rows)


def filter_both_ways(process: Process, rows: TimedRows) -> Explained:
    """The two filters of Fraser and Potter (1969). The last row must be absent.

    The smoother could give variances too. But beside a gap it takes them as the difference of two
    numbers of the size of 1/penalty, and so loses twice the digits that a dense solve does.
    """

    def one_way(way: tuple[Array, TimedRows]) -> tuple[Array, Array]:
        def run(chunks: Blocks) -> tuple[Array, Array]:
            (_, unsound), pasts, _ = _filter(_Directed(process, way[0]), lay_out(way[1], chunks))
            return in_order(pasts.explained, chunks), unsound

        return in_chunks(run, process, way[1])

    # Backwards the absent row comes last again, and each gap belongs to the row before it.
    gaps, *rest = (values[::-1] for values in rows)
    backwards = TimedRows(gaps, *(jnp.roll(values, -1, axis=0) for values in rest))
    ways = jnp.arange(2, dtype=gaps.dtype), jax.tree.map(lambda *a: jnp.stack(a), rows, backwards)
    (earlier, later), unsound = jax.lax.map(one_way, ways)
    return Explained(earlier, later[::-1], jnp.all(unsound == 0))


def likelihood_terms(
    process: Process, rows: TimedRows
) -> tuple[Float[Array, " 2"], Bool[Array, ""]]:
    """bᵀB⁻¹b and log det B, and whether B is positive definite to working precision."""

    def run(chunks: Blocks) -> tuple[Array, Array]:
        terms, unsound = _terms(process, lay_out(rows, chunks))
        return terms, unsound == 0

    return in_chunks(run, process, rows)


class _Directed(Process):
    """Under a prior of the identity, the transitions back in time are the transposes."""

    process: Process
    is_backwards: Float[Array, ""]

    @property
    def loadings(self) -> Float[Array, " J"]:
        return self.process.loadings

    def transitions(self, gaps: Float[Array, " c"]) -> Float[Array, "J J c"]:
        A = self.process.transitions(gaps)
        return jnp.where(self.is_backwards > 0, A.swapaxes(0, 1), A)


class _Filtered(NamedTuple):
    """One step of the filter."""

    transition: Float[Array, "J J c"]
    loadings: Float[Array, "J 1 c"]  # u = s h
    gain: Float[Array, "J 1 c"]
    pivot: Float[Array, "1 1 c"]  # The variance of the innovation.
    innovation: Float[Array, "1 q c"]
    is_sound: Bool[Array, " c"]
    past: Past  # With this row.

    @classmethod
    def of(cls, process: Process, past: Past, row: TimedRows) -> Self:
        A = process.transitions(row.gaps)
        u = process.loadings[:, None, None] * row.roots[None, None]
        explained = product_by_transpose(product(A, past.explained), A)
        mean = product(A, past.mean)
        covariance = u - product(explained, u)
        pivot = row.penalties[None, None] + transposed_product(u, covariance)
        gain, innovation = covariance / pivot, row.right_side[None] - transposed_product(u, mean)
        past = Past(explained + product_by_transpose(gain, covariance), mean + gain * innovation)
        # Without a penalty, rounding can leave a dependent row a small positive pivot.
        rounding = jnp.where(row.penalties > 0, 1, 64) * float(jnp.finfo(u.dtype).eps)
        is_sound = pivot[0, 0] > rounding * jnp.sum(u * u, axis=(0, 1))
        return cls(A, u, gain, pivot, innovation, is_sound, past)


class _Smoothed(NamedTuple):
    """One step of the smoother."""

    solution: Float[Array, "1 q c"]
    inverse_diagonal: Float[Array, "1 1 c"]
    informed_gain: Float[Array, "J 1 c"]
    future: Future  # With this row,
    carried_information: Float[Array, "J J c"]  # its information times the transition,
    earlier: Future  # and it for the state at the row before.

    @classmethod
    def of(cls, future: Future, step: _Filtered) -> Self:
        A, u, gain = step.transition, step.loadings, step.gain
        x = step.innovation / step.pivot - transposed_product(gain, future.pull)
        informed = product(future.information, gain)
        diagonal = 1 / step.pivot + transposed_product(gain, informed)
        half = diagonal / 2 * u - informed
        change = product_by_transpose(u, half) + product_by_transpose(half, u)
        future = Future(future.information + change, future.pull + u * x)
        carried = product(future.information, A)
        earlier = Future(transposed_product(A, carried), transposed_product(A, future.pull))
        return cls(x, diagonal, informed, future, carried, earlier)


class _Summary(NamedTuple):
    """A run of rows by itself, as the past of the state after it and the future of that before."""

    past: Past
    future: Future
    carried: Float[Array, "J J c"]  # What the filter lets through of an earlier mean.

    def with_row(self, step: _Filtered) -> "_Summary":
        carried = product(step.transition, self.carried)
        seen = transposed_product(carried, step.loadings)
        weighted = seen / step.pivot
        future = Future(
            self.future.information + product_by_transpose(weighted, seen),
            self.future.pull + weighted * step.innovation,
        )
        return _Summary(step.past, future, carried - product_by_transpose(step.gain, seen))

    def then(self, later: "_Summary") -> "_Summary":
        (explained, mean), (gain, given) = self.past, _given(self.past, later.future)
        onward = product_by_transpose(later.carried, gain)
        more = product_by_transpose(product(onward, explained), later.carried)
        past = Past(
            later.past.explained + _symmetric(more),
            later.past.mean + product(later.carried, mean - product(explained, given.pull)),
        )
        more = transposed_product(self.carried, product(given.information, self.carried))
        future = Future(
            self.future.information + _symmetric(more),
            self.future.pull + transposed_product(self.carried, given.pull),
        )
        return _Summary(past, future, product(onward, self.carried))


def _given(past: Past, alone: Future) -> tuple[Array, Future]:
    """The future of a state given its past, from that of the later rows `alone`, by Woodbury."""
    gain = inverse(identity_like(past.explained) - product(alone.information, past.explained))
    pull = product(gain, alone.pull - product(alone.information, past.mean))
    return gain, Future(_symmetric(product(gain, alone.information)), pull)


def _filter(process: Process, rows: TimedRows) -> tuple[tuple[Array, Array], Past, Future]:
    """The likelihood's terms with the count of unsound pivots, each past, and the last futures."""

    def summarise(summary: _Summary, row: TimedRows) -> tuple[_Summary, None]:
        return summary.with_row(_Filtered.of(process, summary.past, row)), None

    def advance(state: Any, row: TimedRows) -> tuple[Any, Past]:
        past, (misfit, log_det, unsound) = state
        step = _Filtered.of(process, past, row)
        misfit += jnp.sum(step.innovation**2 / step.pivot, axis=(0, 1))
        totals = misfit, log_det + log(step.pivot[0, 0]), jnp.where(step.is_sound, unsound, 1)
        return (step.past, totals), past

    square, column = zero_states(
        process, rows.gaps[0], rows.right_side[0], rows.roots, rows.penalties
    )
    neutral = _Summary(Past(square, column), Future(square, column), identity_like(square))
    before = after = neutral
    if square.shape[-1] > 1:
        summaries = scan_rows(summarise, neutral, rows)[0]
        before, after = before_and_after(_Summary.then, summaries, neutral)
    (last, totals), pasts = scan_rows(advance, (before.past, (square[0, 0],) * 3), rows)
    misfit, log_det, unsound = map(jnp.sum, totals)
    return (jnp.stack([misfit, log_det]), unsound), pasts, _given(last, after.future)[1]


def _sweep(process: Process, rows: TimedRows, keep: Callable[..., Any]) -> tuple[Any, Any]:
    """Filter and smooth. It gives the likelihood's terms, and what `keep` makes of each step."""

    def retreat(future: Future, step: tuple[Past, TimedRows]) -> tuple[Future, Any]:
        filtered = _Filtered.of(process, *step)  # It is quicker to repeat than to store.
        smoothed = _Smoothed.of(future, filtered)
        return smoothed.earlier, keep(*step, filtered, smoothed)

    terms, pasts, futures = _filter(process, rows)
    return terms, scan_rows(retreat, futures, (pasts, rows), reverse=True)[1]


@jax.custom_jvp
def _terms(process: Process, rows: TimedRows) -> tuple[Array, Array]:
    return _filter(process, rows)[0]


@_terms.defjvp
def _terms_jvp(primals: Any, tangents: Any) -> Any:
    """The smoother gives both gradients in closed form, so no loop is differentiated."""
    process, h = primals[0], primals[0].loadings[:, None, None]

    def gradients(past: Past, row: TimedRows, step: _Filtered, back: _Smoothed) -> Any:
        A, x, pull = step.transition, back.solution, back.future.pull
        earlier = past.mean - product(past.explained, back.earlier.pull)
        in_transitions = (
            -2 * product_by_transpose(pull, earlier),
            -2 * product(back.carried_information, past.explained),
        )
        informed = back.informed_gain
        explained = product(A, product(past.explained, transposed_product(A, informed)))
        in_loadings = (
            -2 * product_by_transpose(product(A, earlier) + pull, x),
            2 * (back.inverse_diagonal * step.pivot * step.gain - informed + explained),
        )
        in_penalties = -jnp.sum(x * x, axis=(0, 1)), back.inverse_diagonal[0, 0]
        both = lambda process, gaps: (process.transitions(gaps), process.loadings)
        pull_back = jax.vjp(both, process, row.gaps)[1]

        def one(A: Array, u: Array, penalties: Array, right_side: Array) -> Any:
            own, gaps = pull_back((A, jnp.sum(u[:, 0] * row.roots[None], axis=1)))
            return own, TimedRows(gaps, jnp.sum(u * h, axis=(0, 1)), penalties, right_side)

        return list(map(one, in_transitions, in_loadings, in_penalties, (2 * x[0], 0 * x[0])))

    (terms, unsound), found = _sweep(process, primals[1], gradients)
    inner = lambda gradient, tangent: jnp.sum(gradient * jnp.broadcast_to(tangent, gradient.shape))
    changes = [sum(map(inner, jax.tree.leaves(one), jax.tree.leaves(tangents))) for one in found]
    return (terms, unsound), (jnp.stack(changes), jnp.zeros_like(unsound))


def _symmetric(a: Float[Array, "J J c"]) -> Float[Array, "J J c"]:
    return (a + a.swapaxes(0, 1)) / 2
