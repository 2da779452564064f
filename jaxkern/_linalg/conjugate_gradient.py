"""Preconditioned conjugate gradients on many right sides at once, judged by the true residual."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

Operator: TypeAlias = Callable[[Float[Array, "n q"]], Float[Array, "n q"]]


class Iteration(NamedTuple):
    """The state of the method, for right sides scaled to length 1."""

    solution: Float[Array, "n q"]
    remainder: Float[Array, "n q"]
    direction: Float[Array, "n q"]
    energy: Float[Array, "1 q"]
    steps: Int[Array, ""]
    is_checking: Bool[Array, ""]
    is_done: Bool[Array, ""]
    residual: Float[Array, ""]  # The true one, as of the last check.
    lanczos: Float[Array, "kept 2 q"]  # The first step lengths and direction updates.


class Method(NamedTuple):
    """The iteration for one system.

    The recurrence for the remainder drifts from b − Ax, most of all in float32. So when it claims
    convergence, one more product checks it, and the method restarts while that still helps.
    """

    multiply: Operator
    precondition: Operator
    b: Float[Array, "n q"]
    tolerance: float
    max_steps: int

    def start(self, lanczos_steps: int = 0) -> Iteration:
        remainder, no = self.b / self._lengths(), jnp.zeros((), bool)
        residual = _norms(remainder).max()
        return Iteration(
            solution=jnp.zeros_like(remainder),
            remainder=remainder,
            direction=jnp.zeros_like(remainder),
            energy=jnp.zeros_like(remainder[:1]),
            steps=jnp.zeros((), int),
            is_checking=no,
            is_done=~(residual > 0),
            residual=residual,
            lanczos=jnp.zeros((lanczos_steps, 2, self.b.shape[1]), self.b.dtype),
        )

    def run(self, state: Iteration, pause: Int[Array, ""] | None = None) -> Iteration:
        """Iterate to the end, or until `pause` steps have been taken."""

        def goes_on(state: Iteration) -> Array:
            return ~state.is_done & (True if pause is None else state.steps < pause)

        return jax.lax.while_loop(goes_on, self._advance, state)

    def solution(self, state: Iteration) -> Float[Array, "n q"]:
        return state.solution * self._lengths()

    def _lengths(self) -> Float[Array, "1 q"]:
        peak = jnp.max(jnp.abs(self.b), axis=0, keepdims=True)
        return jnp.where(peak == 0, 1, peak * _norms(self.b / jnp.where(peak == 0, 1, peak)))

    def _advance(self, state: Iteration) -> Iteration:
        """A step or a check. They share one product, so that the kernel is compiled once."""
        checking = state.is_checking
        is_active = (_norms(state.remainder) > self.tolerance) & ~checking
        preconditioned = self.precondition(state.remainder)
        energy = _inner(state.remainder, preconditioned)
        update = _ratio(energy, state.energy, is_active & (state.energy > 0))
        direction = preconditioned + update * state.direction
        product = self.multiply(jnp.where(checking, state.solution, direction))
        curvature = _inner(direction, product)
        length = _ratio(energy, jnp.where(curvature > 0, curvature, jnp.nan), is_active)
        remainder = jnp.where(
            checking, self.b / self._lengths() - product, state.remainder - length * product
        )

        residual = _norms(remainder).max()
        steps = state.steps + (~checking).astype(state.steps.dtype)
        is_over = ~(residual > self.tolerance) | (steps >= self.max_steps)
        is_stalled = residual > state.residual / 2
        lanczos = state.lanczos
        if len(lanczos):
            is_first_run = state.residual > 0.999
            record = jnp.where(is_first_run, jnp.concatenate([length, update]), 0)
            lanczos = lanczos.at[state.steps].set(record, mode="drop")
        return Iteration(
            solution=state.solution + length * direction,
            remainder=remainder,
            direction=direction,
            energy=jnp.where(checking, 0, energy),
            steps=steps,
            is_checking=~checking & is_over,
            is_done=checking & (is_over | is_stalled),
            residual=jnp.where(checking, residual, state.residual),
            lanczos=lanczos,
        )


def log_quadrature(state: Iteration) -> Float[Array, " q"]:
    """bᵀ log(A) b / bᵀb for each right side, from a run without a preconditioner.

    The step lengths and updates of conjugate gradients are the Lanczos tridiagonal in disguise.
    """

    def one_column(lengths: Array, updates: Array) -> Array:
        is_taken = lengths > 0
        inverse = 1 / jnp.where(is_taken, lengths, 1)
        coupling = jnp.where(is_taken[1:], jnp.sqrt(updates[1:]) * inverse[:-1], 0)
        diagonal = inverse.at[1:].add(updates[1:] * inverse[:-1])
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
