"""The f that minimises the losses plus ½‖f‖², by Newton's method, and its implicit derivative.

It is algorithm 3.1 of Rasmussen and Williams (2006), in increments, and with a line search.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float

from jaxkern._data.problem import Problem
from jaxkern._data.system import with_unit_noise
from jaxkern._inference.laplace.line_search import step_length
from jaxkern._inference.laplace.linearised import Latent, Ridge, conjugate_gradients, solve_once
from jaxkern._inference.laplace.observations import Observations
from jaxkern._kernel.base import Scalar
from jaxkern._points.precision import cast
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.mesh import devices_of
from jaxkern._runtime.tracing import stop_gradient
from jaxkern._trends.basis import Trend, least_squares
from jaxkern.losses._base import Table
from jaxkern.solvers._diagnosis import MOST_NEWTON_STEPS
from jaxkern.solvers._gram import Gram
from jaxkern.solvers._report import Report
from jaxkern.solvers._solver import Solver

# Twice the gain that the last step promises, by the size of a float. That step is still taken.
_TOLERANCE = {4: 1e-5, 8: 1e-11}
# The tolerance on the Newton decrement with a sampled Hessian, when an exact step follows.
_ROUGH_TOLERANCE = 0.02
_WARM_TOLERANCE = 1e-4
_REDUCTION = {4: 1e-9, 8: 1e-20}  # Of the squared error of a derivative.


class Mode(NamedTuple):
    """A problem under a loss, and its solution."""

    observations: Observations
    gram: Gram
    trend: Trend | None
    basis: Float[Array, "n p"]  # With no trend it has no columns.
    expansion: Latent
    ok: Bool[Array, ""]
    steps: Array

    @classmethod
    def of(
        cls, solver: Solver, problem: Problem, *, is_refined: bool = False, known: Any = None
    ) -> "Mode":
        """It `is_refined` if the caller takes one more step, with all the rows.

        The solution, or with no trend its coefficients, may be `known`. Then no step is taken.
        """
        system, trend = problem.system(), cast(problem.trend, problem.dtype)
        observations = Observations.of(problem, system, solver)
        guess = jnp.where(observations.present, system.targets, 0)
        usual = stop_gradient(observations.step_weights(guess).mean(axis=1))
        gram = solver.gram(with_unit_noise(system, usual))
        basis = guess[:, :0] if trend is None else trend.values(system.points)
        if known is not None:
            if not isinstance(known, Latent):
                known = Latent(known, gram.multiply(known), dot(basis.T, guess))
            return cls(observations, gram, trend, basis, known, jnp.bool(True), jnp.int32(0))
        tolerance = _ROUGH_TOLERANCE if is_refined and gram.is_rough else None
        start = _first_function(*stop_gradient((observations, basis, guess)))
        unsolved = cls(observations, gram, trend, basis, start, jnp.bool(False), jnp.int32(0))
        return unsolved._solved(tolerance)

    def under(self, observations: Observations) -> "Mode":
        """From here, the minimum of a loss that differs little. One more step is to follow."""
        tolerance = _ROUGH_TOLERANCE if self.gram.is_rough else _WARM_TOLERANCE
        return self._replace(observations=observations)._solved(tolerance)

    def _solved(self, tolerance: float | None) -> "Mode":
        given = self.observations, self.gram, self.basis
        found = _minimise(*stop_gradient((*given, self.expansion)), tolerance=tolerance)
        expansion = _with_derivative(*given, found.expansion)
        return self._replace(expansion=expansion, ok=found.ok, steps=found.steps)

    @property
    def f(self) -> Table:
        return self.expansion.at_rows(self.basis)

    def report(self, solves: list[Report]) -> Report:
        """That of the whole, given those of the solves at the mode."""
        ok = jnp.stack([self.ok, *(report.ok for report in solves)]).all()
        rounding = stop_gradient(self.observations.rounding(self.f) + 0 * self.f.sum())
        residual = jnp.stack([rounding, *(report.residual for report in solves)]).max()
        exact = all(report.exact for report in solves)
        estimated = max((report.estimated for report in solves), default="")
        return Report(ok, exact, self.steps.astype(int), residual, estimated)


class _State(NamedTuple):
    expansion: Latent
    smoothing: Scalar
    steps: Array
    ok: Array
    is_done: Array


def _first_function(observations: Observations, basis: Array, guess: Table) -> Latent:
    """Any trend, fitted to a `guess` at f."""
    weights = dot(basis.T, guess)
    if basis.shape[1]:
        weights = least_squares(basis, observations.present[:, 0].astype(guess.dtype), guess)
    start = Latent(0 * guess, 0 * guess, weights)
    return start.centred() if observations.loss.is_coupled else start


def _minimise(
    observations: Observations, gram: Gram, basis: Array, start: Latent, *, tolerance: float | None
) -> _State:
    dtype, loss = basis.dtype, observations.loss
    gram = gram.for_single_solves() if loss.is_plain else gram
    eps, tolerance = float(jnp.finfo(dtype).eps), tolerance or _TOLERANCE[dtype.itemsize]

    def advance(state: _State) -> _State:
        (a, values, _), smoothing = state.expansion, state.smoothing
        f = state.expansion.at_rows(basis)
        gradient, hessian = jax.linearize(lambda f: observations.gradient(f, smoothing), f)
        weights, r = observations.step_weights(f, smoothing), -gradient - a
        if loss.is_plain:
            step = solve_once(gram, weights, basis, r, 0 * state.expansion.trend_weights)
        else:  # The nearer the mode, the more exact the step, which keeps the convergence fast.
            ridge = Ridge(gram, weights, basis, loss.is_coupled)
            step = conjugate_gradients(ridge, hessian, r, lambda rho: jnp.clip(rho, eps, 0.01))
        change = step.at_rows(basis)
        decrement = jnp.sum(r * change)

        size = jnp.abs(observations.total(f, smoothing)) + jnp.abs(jnp.sum(a * values))
        noise = jnp.sum(weights * (jnp.abs(values) + jnp.abs(f + observations.mean)) ** 2)
        noise = (10 * eps) ** 2 * (noise + observations.prior_variance * jnp.sum(a**2))
        is_small = jnp.abs(decrement) <= tolerance * jnp.minimum(size, 1) + noise
        linear, quadratic = jnp.sum(a * step.values), jnp.sum(step.coefficients * step.values)
        along = lambda t: (
            observations.total(f + t * change, smoothing) + t * linear + t**2 / 2 * quadratic
        )
        rounding = 100 * eps * (size + jnp.sum(jnp.abs(gradient * (f + observations.mean))))
        length = step_length(along, jnp.where(is_small, 0, -decrement), rounding)

        ends = jnp.stack([is_small & (smoothing == 0), ~jnp.isfinite(decrement)])
        (ok, has_failed), steps = devices_of(gram.solver).any(ends), state.steps + 1
        is_done = ok | has_failed | (steps >= MOST_NEWTON_STEPS)
        smoothing = jnp.where(smoothing / 2 < last_smoothing, 0, smoothing / 2)
        return _State(state.expansion.plus(length, step), smoothing, steps, ok, is_done)

    smoothing, last_smoothing = observations.smoothings(start.at_rows(basis))
    no = jnp.bool(False)
    state = _State(start, jnp.where(smoothing < last_smoothing, 0, smoothing), jnp.int32(0), no, no)
    state = jax.lax.while_loop(lambda state: ~state.is_done, advance, state)
    return state._replace(ok=state.ok & _is_determined(observations, basis, state.expansion))


def _is_determined(observations: Observations, basis: Array, found: Latent) -> Any:
    """False if the steps ended only because the loss is flat along part of the trend."""
    if not (basis.shape[1] and observations.loss.may_diverge):
        return True
    weights = observations.step_weights(found.at_rows(basis))
    least = jnp.stack([jnp.linalg.eigvalsh(dot(basis.T * w[None], basis))[0] for w in weights.T])
    unit = jnp.minimum(1 / observations.prior_variance, jnp.min(observations.precision))
    return jnp.all(least > 10 * _TOLERANCE[basis.dtype.itemsize] * jnp.minimum(unit, 1))


def _with_derivative(observations: Observations, gram: Gram, basis: Array, found: Latent) -> Latent:
    """`found`, as the stationary point of loss(u + H β) + aᵀu − ½ aᵀK a over a, u and β."""

    flat, unravel = ravel_pytree(found)  # JAX cannot transpose a solve that has an empty part.
    fixed, fixed_gram, fixed_basis = stop_gradient((observations, gram, basis))
    f, loss = found.at_rows(fixed_basis), fixed.loss

    def stationarity(flat: Array) -> Array:
        x = unravel(flat)
        gradient = observations.gradient(x.at_rows(basis))
        mismatch = x.values - gram.multiply(x.coefficients)
        return ravel_pytree((mismatch, gradient + x.coefficients, dot(basis.T, gradient)))[0]

    def solve(_: Any, flat: Array) -> Array:
        b, hessian = unravel(flat), jax.linearize(fixed.gradient, f)[1]
        weights, r = fixed.step_weights(f), b.values - hessian(b.coefficients)
        moments = dot(fixed_basis.T, b.values) - b.trend_weights
        if loss.is_plain and not gram.is_rough:
            x = solve_once(fixed_gram, weights, fixed_basis, r, moments)
        else:
            ridge = Ridge(fixed_gram, weights, fixed_basis, loss.is_coupled)
            start = ridge(r, moments) if basis.shape[1] else None
            reduction = lambda _: _REDUCTION[r.dtype.itemsize]
            x = conjugate_gradients(ridge, hessian, r, reduction, start)
        return ravel_pytree(x._replace(values=x.values + b.coefficients))[0]

    tangent_solve = lambda linear, b: jax.lax.custom_linear_solve(linear, b, solve, symmetric=True)
    x = unravel(jax.lax.custom_root(stationarity, flat, lambda _, flat: flat, tangent_solve))
    return x.centred() if loss.is_coupled else x
