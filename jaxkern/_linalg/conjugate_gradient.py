"""Preconditioned conjugate gradients on many right sides at once, judged by the true residual.

The names follow Saad (2003), "Iterative methods for sparse linear systems", algorithm 9.1.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

Operator: TypeAlias = Callable[[Float[Array, "n q"]], Float[Array, "n q"]]


class Iteration(NamedTuple):
    """The state of the method, for right sides scaled to length 1."""

    solution: Float[Array, "n q"]
    residual: Float[Array, "n q"]
    direction: Float[Array, "n q"]
    rho: Float[Array, "1 q"]  # The residual times the preconditioned residual.
    steps: Int[Array, ""]
    restarts: Int[Array, ""]
    is_checking: Bool[Array, ""]
    is_done: Bool[Array, ""]
    estimate: Float[Array, ""]  # The largest norm of `residual`.
    error: Float[Array, ""]  # That of the true residual, as of the last check.
    lanczos: Float[Array, "kept 2 q"]  # The first values of α and β.


class ConjugateGradients(NamedTuple):
    """The iteration for one system.

    The recurrence for the residual drifts from b − Ax, most of all in float32. So when it claims
    convergence, one more product checks it, and the method restarts while that still helps.
    """

    multiply: Operator
    precondition: Operator
    b: Float[Array, "n q"]
    tolerance: float
    max_steps: int

    def start(self, lanczos_steps: int = 0) -> Iteration:
        residual = self.b / self._lengths()
        zeros, error = jnp.zeros_like(residual), _norms(residual).max()
        return Iteration(
            solution=zeros,
            residual=residual,
            direction=zeros,
            rho=zeros[:1],
            steps=jnp.zeros((), int),
            restarts=jnp.zeros((), int),
            is_checking=jnp.zeros((), bool),
            is_done=~(error > 0),
            estimate=error,
            error=error,
            lanczos=jnp.zeros((lanczos_steps, 2, self.b.shape[1]), self.b.dtype),
        )

    def solve(self, lanczos_steps: int = 0) -> tuple[Float[Array, "n q"], Iteration]:
        """The solution, and the last state."""
        goes_on = lambda state: ~state.is_done
        state = jax.lax.while_loop(goes_on, self.advance, self.start(lanczos_steps))
        return self.solution(state), state

    def solution(self, state: Iteration) -> Float[Array, "n q"]:
        return state.solution * self._lengths()

    def advance(self, state: Iteration) -> Iteration:
        """A step or a check. They share one product, so that the kernel is compiled once."""
        checking = state.is_checking
        is_active = (_norms(state.residual) > self.tolerance) & ~checking
        preconditioned = self.precondition(state.residual)
        rho = _inner(state.residual, preconditioned)
        beta = _ratio(rho, state.rho, is_active & (state.rho > 0))
        direction = preconditioned + beta * state.direction
        product = self.multiply(jnp.where(checking, state.solution, direction))
        curvature = _inner(direction, product)
        alpha = _ratio(rho, jnp.where(curvature > 0, curvature, jnp.nan), is_active)
        true_residual = self.b / self._lengths() - product
        residual = jnp.where(checking, true_residual, state.residual - alpha * product)

        estimate = _norms(residual).max()
        steps = state.steps + (~checking).astype(state.steps.dtype)
        is_over = ~(estimate > self.tolerance) | (steps >= self.max_steps)
        lanczos = state.lanczos
        if len(lanczos):  # A restart begins another Krylov space, so only the first run counts.
            record = jnp.where(state.restarts == 0, jnp.concatenate([alpha, beta]), 0)
            lanczos = lanczos.at[state.steps].set(record, mode="drop")
        return Iteration(
            solution=state.solution + alpha * direction,
            residual=residual,
            direction=direction,
            rho=jnp.where(checking, 0, rho),
            steps=steps,
            restarts=state.restarts + checking.astype(steps.dtype),
            is_checking=~checking & is_over,
            is_done=checking & (is_over | (estimate > state.error / 2)),
            estimate=estimate,
            error=jnp.where(checking, estimate, state.error),
            lanczos=lanczos,
        )

    def _lengths(self) -> Float[Array, "1 q"]:
        peak = jnp.max(jnp.abs(self.b), axis=0, keepdims=True)
        return jnp.where(peak == 0, 1, peak * _norms(self.b / jnp.where(peak == 0, 1, peak)))


def log_quadrature(state: Iteration) -> Float[Array, " q"]:
    """bᵀ log(A) b / bᵀb for each right side, from a run without a preconditioner.

    This is the Lanczos quadrature of Ubaru, Chen and Saad (2017), "Fast estimation of tr(f(A)) via
    stochastic Lanczos quadrature". The Lanczos tridiagonal follows from α and β (Saad, 6.7.3).
    """

    def one_column(alpha: Array, beta: Array) -> Array:
        is_taken = alpha > 0
        inverse = 1 / jnp.where(is_taken, alpha, 1)
        coupling = jnp.where(is_taken[1:], jnp.sqrt(beta[1:]) * inverse[:-1], 0)
        diagonal = inverse.at[1:].add(beta[1:] * inverse[:-1])
        tridiagonal = jnp.diag(diagonal) + jnp.diag(coupling, 1) + jnp.diag(coupling, -1)
        nodes, vectors = jnp.linalg.eigh(tridiagonal)
        return jnp.sum(vectors[0] ** 2 * jnp.log(nodes))

    return jax.vmap(one_column, 1)(state.lanczos[:, 0], state.lanczos[:, 1])


def _inner(a: Array, b: Array) -> Float[Array, "1 q"]:
    return jnp.sum(a * b, axis=0, keepdims=True)


def _norms(columns: Array) -> Float[Array, "1 q"]:
    return jnp.sqrt(_inner(columns, columns))


def _ratio(top: Array, bottom: Array, where: Array) -> Array:
    return jnp.where(where, top / jnp.where(where, bottom, 1), 0)
