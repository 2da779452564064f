"""The f that minimises the losses plus ½‖f‖², by Newton's method, and its implicit derivative.

It is algorithm 3.1 of Rasmussen and Williams (2006), in increments, and with a line search.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float

from jaxkern._kernel.base import Scalar
from jaxkern._parameters.stored import replace
from jaxkern._points.precision import cast
from jaxkern._regression.laplace.line_search import step_length
from jaxkern._regression.laplace.linearised import Expansion, Ridge, conjugate_gradients, solve_once
from jaxkern._regression.laplace.observations import Observations
from jaxkern._regression.trend.basis import Trend, least_squares
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.tracing import stop_gradient
from jaxkern.losses._base import Table
from jaxkern.solvers._diagnosis import MOST_NEWTON_STEPS
from jaxkern.solvers._gram import Gram
from jaxkern.solvers._problem import Problem
from jaxkern.solvers._protocol import Solver
from jaxkern.solvers._report import Report

# Twice the gain that the last step promises, by the size of a float. That step is still taken.
_TOLERANCE = {4: 1e-5, 8: 1e-11}
# A seventh of a posterior deviation. It is enough if the steps are rough and an exact one follows.
_ROUGH_TOLERANCE = 0.02
_REDUCTION = {4: 1e-9, 8: 1e-20}  # Of the squared error of a derivative.


class Mode(NamedTuple):
    """A problem under a loss, and its solution."""

    observations: Observations
    gram: Gram
    trend: Trend | None
    basis: Float[Array, "n p"]  # With no trend it has no columns.
    expansion: Expansion
    ok: Bool[Array, ""]
    steps: Array

    @classmethod
    def of(
        cls, solver: Solver, problem: Problem, *, is_refined: bool = False, known: Any = None
    ) -> "Mode":
        """It `is_refined` if the caller takes one more step, with all the rows.

        The coefficients of a problem with no trend may be `known`, and then no step is taken.
        """
        system, trend = problem.system(), cast(problem.trend, problem.dtype)
        seen = Observations.of(problem, system, solver)
        guess = jnp.where(seen.present, system.targets, 0)
        usual = stop_gradient(seen.step_weights(guess).mean(axis=1))
        gram = solver._gram(replace(system, weights=usual, penalty=jnp.ones((), system.dtype)))
        basis = guess[:, :0] if trend is None else trend.values(system.points)
        if known is not None:
            expansion = Expansion(known, gram.multiply(known), dot(basis.T, guess))
            return cls(seen, gram, trend, basis, expansion, jnp.bool(True), jnp.int32(0))
        tolerance = _ROUGH_TOLERANCE if is_refined and gram.is_rough else None
        found = _minimise(*stop_gradient((seen, gram, basis, guess)), tolerance=tolerance)
        expansion = _with_derivative(seen, gram, basis, found.expansion)
        return cls(seen, gram, trend, basis, expansion, found.ok, found.steps)

    @property
    def f(self) -> Table:
        return self.expansion.at_rows(self.basis)

    def report(self, solves: list[Report]) -> Report:
        """That of the whole, given those of the solves at the mode."""
        ok = jnp.stack([self.ok, *(report.ok for report in solves)]).all()
        rounding = stop_gradient(self.observations.rounding(self.f) + 0 * self.f.sum())
        residual = jnp.stack([rounding, *(report.residual for report in solves)]).max()
        return Report(ok, all(report.exact for report in solves), self.steps.astype(int), residual)


class _State(NamedTuple):
    expansion: Expansion
    blur: Scalar
    steps: Array
    ok: Array
    is_done: Array


def _minimise(
    seen: Observations, gram: Gram, basis: Array, guess: Table, *, tolerance: float | None
) -> _State:
    dtype, loss = guess.dtype, seen.loss
    gram = gram.for_single_solves() if loss._is_plain else gram
    eps, tolerance = float(jnp.finfo(dtype).eps), tolerance or _TOLERANCE[dtype.itemsize]

    def advance(state: _State) -> _State:
        (a, values, _), blur = state.expansion, state.blur
        f = state.expansion.at_rows(basis)
        gradient, hessian = jax.linearize(lambda f: seen.gradient(f, blur), f)
        weights, r = seen.step_weights(f, blur), -gradient - a
        if loss._is_plain:
            step = solve_once(gram, weights, basis, r, 0 * state.expansion.trend_weights)
        else:  # The nearer the mode, the more exact the step, which keeps the convergence fast.
            ridge = Ridge(gram, weights, basis, loss._is_coupled)
            step = conjugate_gradients(ridge, hessian, r, lambda rho: jnp.clip(rho, eps, 0.01))
        change = step.at_rows(basis)
        decrement = jnp.sum(r * change)

        size = jnp.abs(seen.total(f, blur)) + jnp.abs(jnp.sum(a * values))
        noise = jnp.sum(weights * (jnp.abs(values) + jnp.abs(f + seen.mean)) ** 2)
        noise = (10 * eps) ** 2 * (noise + seen.prior_variance * jnp.sum(a**2))
        is_small = jnp.abs(decrement) <= tolerance * jnp.minimum(size, 1) + noise
        linear, quadratic = jnp.sum(a * step.values), jnp.sum(step.coefficients * step.values)
        along = lambda t: seen.total(f + t * change, blur) + t * linear + t**2 / 2 * quadratic
        rounding = 100 * eps * (size + jnp.sum(jnp.abs(gradient * (f + seen.mean))))
        length = step_length(along, jnp.where(is_small, 0, -decrement), rounding)

        ends = jnp.stack([is_small & (blur == 0), ~jnp.isfinite(decrement)])
        (ok, has_failed), steps = gram.solver._devices.any(ends), state.steps + 1
        is_done = ok | has_failed | (steps >= MOST_NEWTON_STEPS)
        blur = jnp.where(blur / 2 < last_blur, 0, blur / 2)
        return _State(state.expansion.plus(length, step), blur, steps, ok, is_done)

    start = Expansion(0 * guess, 0 * guess, dot(basis.T, guess))
    if basis.shape[1]:
        start = start._replace(
            trend_weights=least_squares(basis, seen.present[:, 0].astype(dtype), guess)
        )
    start = start.centred() if loss._is_coupled else start
    blur, last_blur = seen.blurs(start.at_rows(basis))
    no = jnp.bool(False)
    state = _State(start, jnp.where(blur < last_blur, 0, blur), jnp.int32(0), no, no)
    state = jax.lax.while_loop(lambda state: ~state.is_done, advance, state)
    return state._replace(ok=state.ok & _is_determined(seen, basis, state.expansion))


def _is_determined(seen: Observations, basis: Array, found: Expansion) -> Any:
    """False if the steps ended only because the loss is flat along part of the trend."""
    if not (basis.shape[1] and seen.loss._may_diverge):
        return True
    weights = seen.step_weights(found.at_rows(basis))
    least = jnp.stack([jnp.linalg.eigvalsh(dot(basis.T * w[None], basis))[0] for w in weights.T])
    unit = jnp.minimum(1 / seen.prior_variance, jnp.min(seen.precision))
    return jnp.all(least > 10 * _TOLERANCE[basis.dtype.itemsize] * jnp.minimum(unit, 1))


def _with_derivative(seen: Observations, gram: Gram, basis: Array, found: Expansion) -> Expansion:
    """`found`, as the stationary point of loss(u + H β) + aᵀu − ½ aᵀK a over a, u and β."""

    flat, unravel = ravel_pytree(found)  # JAX cannot transpose a solve that has an empty part.
    fixed, fixed_gram, fixed_basis = stop_gradient((seen, gram, basis))
    f, loss = found.at_rows(fixed_basis), fixed.loss

    def stationarity(flat: Array) -> Array:
        x = unravel(flat)
        gradient = seen.gradient(x.at_rows(basis))
        mismatch = x.values - gram.multiply(x.coefficients)
        return ravel_pytree((mismatch, gradient + x.coefficients, dot(basis.T, gradient)))[0]

    def solve(_: Any, flat: Array) -> Array:
        b, hessian = unravel(flat), jax.linearize(fixed.gradient, f)[1]
        weights, r = fixed.step_weights(f), b.values - hessian(b.coefficients)
        moments = dot(fixed_basis.T, b.values) - b.trend_weights
        if loss._is_plain and not gram.is_rough:
            x = solve_once(fixed_gram, weights, fixed_basis, r, moments)
        else:
            ridge = Ridge(fixed_gram, weights, fixed_basis, loss._is_coupled)
            start = ridge(r, moments) if basis.shape[1] else None
            x = conjugate_gradients(
                ridge, hessian, r, lambda _: _REDUCTION[r.dtype.itemsize], start
            )
        return ravel_pytree(x._replace(values=x.values + b.coefficients))[0]

    tangent_solve = lambda linear, b: jax.lax.custom_linear_solve(linear, b, solve, symmetric=True)
    x = unravel(jax.lax.custom_root(stationarity, flat, lambda _, flat: flat, tangent_solve))
    return x.centred() if loss._is_coupled else x
