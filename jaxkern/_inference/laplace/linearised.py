"""The linear equations of a Newton step, and of the derivative of the mode.

With W the Hessian of the loss they are a + W f = r, where f = K a + H β and Hᵀa = 0. For a diagonal
W that is a ridge solve. For any other, such a solve preconditions conjugate gradients.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxkern._inference.restriction import Restriction
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.blocks import map_columns
from jaxkern.losses._base import Table
from jaxkern.solvers._gram import Gram

_MOST_STEPS = 200


class Latent(NamedTuple):
    """A function at the rows, or a change in one."""

    coefficients: Table
    values: Table  # K times those.
    trend_weights: Float[Array, "p q"]

    def at_rows(self, basis: Float[Array, "n p"]) -> Table:
        return self.values + dot(basis, self.trend_weights)

    def plus(self, factor: Any, other: "Latent") -> "Latent":
        return jax.tree.map(lambda own, more: own + factor * more, self, other)

    def centred(self) -> "Latent":
        """Without what all outputs share."""
        return jax.tree.map(lambda part: part - jnp.mean(part, axis=1, keepdims=True), self)


class Ridge:
    """The solution for the diagonal W of `weights`, with a factor for each output."""

    def __init__(self, gram: Gram, weights: Table, basis: Float[Array, "n p"], is_coupled: bool):
        self.basis, self.is_coupled = basis, is_coupled
        self.outputs = [_for_output(gram, column, basis) for column in weights.T]

    def __call__(self, r: Table, moments: Float[Array, "p q"] | None = None) -> Latent:
        """With `moments`, Hᵀa equals those in place of 0."""
        if moments is None:
            moments = jnp.zeros((self.basis.shape[1], r.shape[1]), r.dtype)
        if self.is_coupled:
            r, _, moments = Latent(r, r, moments).centred()
        each = [solve(r[:, c, None], moments[:, c, None]) for c, solve in enumerate(self.outputs)]
        joined = jax.tree.map(lambda *columns: jnp.hstack(columns), *each)
        return joined.centred() if self.is_coupled else joined


def solve_once(gram: Gram, weights: Table, basis: Array, r: Table, moments: Array) -> Latent:
    """`Ridge` for one right side. It holds, and compiles, one factor for any number of outputs."""
    one = lambda w, r, moments: _for_output(gram, w, basis)(r[:, None], moments[:, None])
    return jax.tree.map(lambda part: part[:, :, 0].T, map_columns(one, weights, r, moments))


def _for_output(gram: Gram, weights: Array, basis: Array) -> Callable[[Array, Array], Latent]:
    inverse = gram.inverse(weights)
    if not basis.shape[1]:
        return lambda r, moments: Latent(*inverse(r), moments)
    weighted = gram.weights_used(weights)[:, None] * basis

    def solve(r: Array, moments: Array) -> Latent:
        both = inverse(jnp.hstack([r, weighted]))  # They share the passes over the kernel.
        (a, followed), (values, followed_values) = (jnp.split(part, [1], axis=1) for part in both)
        beta = Restriction.of(basis, followed).weights(a, moments)
        return Latent(a - dot(followed, beta), values - dot(followed_values, beta), beta)

    return solve


class _State(NamedTuple):
    solution: Latent
    residual: Table
    direction: Latent
    rho: Array
    first_rho: Array
    steps: Array
    is_done: Array


def conjugate_gradients(
    ridge: Ridge,
    hessian: Callable[[Table], Table],
    r: Table,
    reduction: Callable[[Array], Any],
    start: Latent | None = None,
) -> Latent:
    """The solution, to where the squared error has fallen by `reduction` of its first value.

    It ends early at a direction of negative curvature, with one that still leads downhill (Nocedal
    and Wright 2006, algorithm 7.1).
    """
    basis = ridge.basis
    product = lambda x: x.coefficients + hessian(x.at_rows(basis))

    def advance(state: _State) -> _State:
        preconditioned, is_first = ridge(state.residual), state.steps == 0
        rho = jnp.sum(state.residual * preconditioned.at_rows(basis))
        first_rho = jnp.where(is_first, rho, state.first_rho)
        direction = preconditioned.plus(jnp.where(is_first, 0, rho / state.rho), state.direction)
        change = product(direction)
        curvature = jnp.sum(direction.at_rows(basis) * change)
        is_done = ~(rho > reduction(first_rho) * first_rho) | ~(curvature > 0)
        is_done |= state.steps >= _MOST_STEPS
        alpha = jnp.where(is_done, 0, rho / curvature)
        # The last correction is free. It also settles the coefficients that K cannot see.
        solution = state.solution.plus(alpha, direction).plus(is_done, preconditioned)
        residual = state.residual - alpha * change
        return _State(solution, residual, direction, rho, first_rho, state.steps + 1, is_done)

    zero = Latent(0 * r, 0 * r, jnp.zeros((basis.shape[1], r.shape[1]), r.dtype))
    one, residual = jnp.ones((), r.dtype), r if start is None else r - product(start)
    state = _State(start or zero, residual, zero, one, one, jnp.int32(0), jnp.bool(False))
    return jax.lax.while_loop(lambda state: ~state.is_done, advance, state).solution
