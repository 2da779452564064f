"""The exact solver that never stores the Gram matrix."""

import functools
import math
import numbers
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, PRNGKeyArray

from jaxkern._data.problem import Problem
from jaxkern._data.system import System
from jaxkern._errors import InputError
from jaxkern._kernel import tiles
from jaxkern._linalg.conjugate_gradient import (
    ConjugateGradients,
    Iteration,
    log_quadrature,
)
from jaxkern._linalg.derivatives import derivative_of
from jaxkern._linalg.log_determinant import trace_terms
from jaxkern._linalg.preconditioner import Preconditioner, SetUp, Size, in_pieces
from jaxkern._measurements.evaluation import gram_diagonal
from jaxkern._parameters.printing import call
from jaxkern._parameters.stored import replace
from jaxkern._points.conversion import whole_number
from jaxkern._points.precision import or_use_float64
from jaxkern._points.sets import Points, count, take
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.device import sized
from jaxkern._runtime.guarded import poisoned
from jaxkern._runtime.iteration import iterate
from jaxkern._runtime.memory import require_memory
from jaxkern._runtime.mesh import Devices, checked_mesh, devices_of
from jaxkern._runtime.progress import progress_bar
from jaxkern._runtime.randomness import or_default
from jaxkern._runtime.tracing import is_concrete, stop_gradient
from jaxkern.solvers._diagnosis import NOT_A_KERNEL
from jaxkern.solvers._factor import ImplicitFactor, variances_from_inverse
from jaxkern.solvers._gram import symmetric_product
from jaxkern.solvers._posterior import ExactPosterior, Posterior
from jaxkern.solvers._report import Report
from jaxkern.solvers._shared_variances import Subspace, mended
from jaxkern.solvers._solver import Solver

_MAX_STEPS = 1000
_FEWEST_ROWS_FOR_TWO_ROUTES = 2048  # Below this, tracing a second route costs more than it saves.
_FEWEST_ROWS_IN_PIECES = 5000  # Below this, the whole set-up takes under a second.
_VECTORS = 12  # How many of length n a solve holds for each right side.
# By the size of a float: the default tolerance, about √eps, and what passes if rounding stalls.
_TOLERANCE, _ROUNDING_TOLERANCE = {4: 1e-4, 8: 1e-8}, {4: 1e-2, 8: 1e-5}
# With this many probes the error of their mean is far above that of solving them so loosely.
_PROBES, _PROBE_TOLERANCE, _LANCZOS_STEPS = 32, 1e-3, 128
_VARIANCE_PROBES, _VARIANCE_PROBE_TOLERANCE = 64, 1e-2
_VARIANCE_TOLERANCE, _STANDARD_ERRORS, _ROUNDINGS = 0.1, 2.5, 10
# Up to these, solving for each variance costs no more than estimating them all.
_MOST_POINTS_SOLVED, _MOST_ROWS_SOLVED, _MOST_ROWS_INVERTED, _POINTS_MENDED = 256, 8192, 512, 64


class ConjugateGradient(Solver):
    """The exact solver for large n: preconditioned iterations of O(n²) time, in O(n) memory.

    Gradients are implicit. The likelihood's log determinant is an estimate from 32 random probes.
    So are the variances at over 256 points of a model of over 8,192 rows, which then cost about as
    much as the solve did. Any other variance, or one whose estimate is in doubt, costs a solve.

    Args:
        tolerance: The true relative residual ‖Ax − b‖/‖b‖ to reach. `None` aims at 1e-8, or 1e-4
            in float32, and accepts 1e-5, or 1e-2, where rounding allows no better.
        max_steps: The most iterations; 1,000 if `None`. Not converging is a `SolveError`.
        variance_tolerance: The relative error of an estimated deviation that is to be 2.5 standard
            errors away; 0.1 if `None`. Smaller is slower, and at 0 every variance is solved for.
        mesh: A `jax.sharding.Mesh` over whose devices and hosts the rows are split.

    >>> X = np.linspace(0, 6, 100)
    >>> solver = jk.solvers.ConjugateGradient(tolerance=1e-3)
    >>> bool(jk.ridge(jk.matern(1.5), X, np.sin(X), 0.1, solver=solver).report.residual < 1e-3)
    True
    """

    tolerance: float | None = eqx.field(static=True)
    max_steps: int | None = eqx.field(static=True)
    mesh: Mesh | None = eqx.field(static=True)
    variance_tolerance: float | None = eqx.field(static=True, default=None)

    def __init__(
        self,
        *,
        tolerance: float | None = None,
        max_steps: int | None = None,
        variance_tolerance: float | None = None,
        mesh: Mesh | None = None,
    ):
        is_fraction = lambda value: isinstance(value, numbers.Real) and 0 <= float(value) < 1
        if tolerance is not None and not (is_fraction(tolerance) and tolerance > 0):
            raise InputError(f"tolerance must be a number between 0 and 1, not {tolerance!r}.")
        if variance_tolerance is not None and not is_fraction(variance_tolerance):
            raise InputError(f"variance_tolerance must be from 0 to 1, not {variance_tolerance!r}.")
        self.tolerance = None if tolerance is None else float(tolerance)
        self.max_steps = None if max_steps is None else whole_number(max_steps, "max_steps", 1)
        self.variance_tolerance = None if variance_tolerance is None else float(variance_tolerance)
        self.mesh = checked_mesh(mesh)

    def __repr__(self) -> str:
        given = {name: value for name, value in vars(self).items() if value is not None}
        return call("ConjugateGradient", **given)

    def configured(self, problem: Problem) -> Self:
        n, itemsize = problem.rows, problem.dtype.itemsize
        vectors = _VECTORS * math.prod(problem.targets.shape[1:]) * n * itemsize
        require_memory(
            Size.for_rows(n, itemsize).peak_bytes(n, itemsize, devices_of(self).count) + vectors,
            f"Conjugate gradients on {n:,} rows",
            "Pass a mesh of more devices, or use jk.solvers.Nystrom(centers) to approximate.",
            problem,
        )
        return self

    def factor(self, system: System) -> "IterativeFactor":
        devices = devices_of(self)
        build = lambda system, _: _stage(system, devices, SetUp.whole)
        built = devices.run(build, stop_gradient(system), is_shard=Preconditioner.shards(devices))
        return IterativeFactor(system, self, built)

    def posterior(self, factor: Any, solution: tuple[Array, Report] | None = None) -> Posterior:
        return IterativePosterior.of(factor, solution)

    def least_squares(self, problem: Problem) -> Posterior:
        """Python takes the steps if it can, so that Ctrl-C stops them, with or without a bar."""
        if not is_concrete((self, problem)):
            return super().least_squares(problem)
        with progress_bar("solving", None) as bar:

            def show(state: Iteration) -> None:
                bar.set_postfix(residual=f"{float(state.estimate):.2g}", refresh=False)
                bar.update(int(state.steps) - bar.n)

            system = compiled(Problem.system)(problem)
            if self.mesh is None and problem.rows >= _FEWEST_ROWS_IN_PIECES:
                stage = functools.partial(compiled(_stage), system, Devices(None))
                preconditioner = in_pieces(stage, problem.rows, problem.dtype)
                factor = IterativeFactor(system, self, preconditioner)
            else:
                factor = compiled(ConjugateGradient.factor)(self, system)
            state = _begin(factor)
            state = iterate(lambda s: _advance(factor, s), state, lambda s: s.is_done, show)
        return _conclude(factor, state)

    def _failure(self, problem: Problem, report: Report) -> str:
        if np.isnan(np.asarray(report.residual)):
            outcome, advice = "met a direction that is not positive", "Raise the penalty"
        elif report.steps >= (self.max_steps or _MAX_STEPS):
            outcome, advice = "ran out of steps", "Raise max_steps, the tolerance or the penalty"
        else:
            outcome, advice = "stalled", "Raise the tolerance or the penalty"
        return (
            f"Conjugate gradients did not converge: they {outcome}, at a residual of "
            f"{float(report.residual):.2g} after {int(report.steps)} steps. {advice}"
            f"{or_use_float64(problem.dtype)}, or use jk.solvers.Nystrom(centers), or for a "
            f"singular system Eigen(). {NOT_A_KERNEL}"
        )


class IterativeFactor(ImplicitFactor):
    """A matrix that is known by its products, and a preconditioner for it.

    The terms of the likelihood are Taylor polynomials around the present B₀, in δB = B − B₀. That
    is 0, but it carries the derivatives of B. So a gradient costs a product and no further solve,
    and second derivatives are right too.
    """

    solver: ConjugateGradient
    preconditioner: Preconditioner

    def gram_times(self, v: Float[Array, "n q"]) -> Float[Array, "n q"]:
        return symmetric_product(self.system, v, devices_of(self.solver))

    def _solved(self, b: Float[Array, "n q"]) -> tuple[Float[Array, "n q"], Report]:
        x, state = (method := self.method(b)).solve()
        return x, self.report(method, state)

    def likelihood_terms(self) -> tuple[Array, Array, Report]:
        """For any x, with r = b − Bx, the form is xᵀ(b + r) + rᵀB⁻¹r."""
        constant, b = stop_gradient(self), self.system.right_side()
        x, report = constant.solve_and_report(stop_gradient(b))
        residual = b - self.multiply(x)
        change = residual - stop_gradient(residual)
        return jnp.sum(x * (b + residual) + change * constant.solve(change)), self.log_det(), report

    def log_det(self) -> Float[Array, ""]:
        """log det B₀ + tr(B₀⁻¹δB) − tr((B₀⁻¹δB)²)/2, with Hutchinson's estimate of each trace."""
        constant = stop_gradient(self)
        estimate, u, v = constant._lanczos_estimate(or_default(self.system.key))
        return estimate + jnp.mean(trace_terms(self.multiply, constant.solve, u, v))

    def inverse_form_factors(self, u: Float[Array, "n m"]) -> tuple[Array, Array]:
        """A variance is a small difference, so it needs more digits than a prediction does."""
        is_loose = (self.solver.tolerance or 0) > _TOLERANCE[u.dtype.itemsize]
        solver = replace(self.solver, tolerance=None) if is_loose else self.solver
        return u, replace(self, solver=solver).solve(u)

    def row_variances(self) -> Float[Array, " n"]:
        if self.system.rows <= _MOST_ROWS_INVERTED:
            return super().row_variances()
        return variances_from_inverse(self.system, self._subspace().inverse_diagonal())

    def estimated_variances(self, Z: Points) -> Float[Array, "m 2"]:
        """Each with its standard error."""
        probes = self._probes(jax.random.key(0), _VARIANCE_PROBES, _VARIANCE_PROBE_TOLERANCE, 0)[1]
        return self._subspace().variances(Z, probes, self.multiply(probes))

    def _subspace(self) -> Subspace:
        return Subspace.of(self.system, self.multiply, self.preconditioner)

    def method(self, b: Float[Array, "n q"]) -> ConjugateGradients:
        tolerance = self.solver.tolerance or _TOLERANCE[b.dtype.itemsize]
        multiply, limit = stop_gradient(self).multiply, self.solver.max_steps or _MAX_STEPS
        return ConjugateGradients(multiply, self.preconditioner, b, tolerance, limit)

    def report(self, method: ConjugateGradients, state: Iteration) -> Report:
        ok = state.error <= method.tolerance
        if self.solver.tolerance is None:
            is_stalled = state.steps < method.max_steps
            ok |= is_stalled & (state.error <= _ROUNDING_TOLERANCE[method.b.dtype.itemsize])
        return Report(ok, True, state.steps, state.error)

    def _lanczos_estimate(self, key: PRNGKeyArray) -> tuple[Array, Array, Array]:
        """log det B, and two sets of vectors for which u vᵀ averages to B⁻¹.

        The determinant of the preconditioner W is exact, so only the small rest, log det W B Wᵀ,
        is random (Wenger et al. 2022, "Preconditioning for scalable Gaussian process
        hyperparameter optimization").
        """
        n = self.system.rows
        require_memory(
            2 * _VECTORS * _PROBES * n * self.system.dtype.itemsize,
            f"The likelihood of {n:,} rows by conjugate gradients",
            "Learn with a batch_size, or with jk.solvers.Nystrom(centers).",
        )
        state, both = self._probes(key, _PROBES, _PROBE_TOLERANCE, min(_LANCZOS_STEPS, n + 1))
        estimate = self.preconditioner.log_determinant + n * jnp.mean(log_quadrature(state))
        u, v = jnp.split(both, 2, axis=1)
        return poisoned(estimate, jnp.isfinite(u).all()), u, v

    def _probes(
        self, key: PRNGKeyArray, number: int, tolerance: float, lanczos_steps: int
    ) -> tuple[Iteration, Float[Array, "n 2*number"]]:
        """A run on random right sides, and side by side the u and v whose u vᵀ averages to B⁻¹."""
        n, preconditioner = self.system.rows, self.preconditioner
        probes = jax.random.rademacher(key, (n, number), self.system.dtype)
        if n <= number:  # A whole basis costs no more, and makes the traces exact.
            probes = math.sqrt(n) * jnp.eye(n, dtype=probes.dtype)
        plain = self.method(probes)
        method = plain._replace(
            multiply=lambda t: preconditioner.whiten(plain.multiply(preconditioner.transposed(t))),
            precondition=lambda t: t,
            tolerance=max(plain.tolerance, tolerance * (n > number)),
        )
        solution, state = method.solve(lanczos_steps)
        solution = poisoned(solution, self.report(method, state).ok)
        return state, preconditioner.transposed(jnp.hstack([solution, probes]))


class IterativePosterior(ExactPosterior):
    """Each variance takes a solve, unless there are enough of them to share the work."""

    @property
    def numbers_per_query(self) -> int:
        return _VECTORS * len(self.coefficients)

    def variance(self, system: System, Z: Points) -> Float[Array, " m"]:
        factor: Any = self.factor
        is_few = count(Z) <= _MOST_POINTS_SOLVED or system.rows <= _MOST_ROWS_SOLVED
        if is_few or factor.solver.variance_tolerance == 0:
            return super().variance(system, Z)
        # The choice of neighbours has no derivative, so that takes a solve for each point.
        estimate = _estimated_variance(*stop_gradient((self, system, Z)))
        return estimate + derivative_of(ExactPosterior.variance, self, system, Z)


def _estimated_variance(posterior: Any, system: System, Z: Points) -> Float[Array, " m"]:
    values, errors = (factor := posterior.factor_of(system)).estimated_variances(Z).T
    # The relative error of a deviation is half that of its variance.
    allowed = 2 * (factor.solver.variance_tolerance or _VARIANCE_TOLERANCE) / _STANDARD_ERRORS
    prior = gram_diagonal(system.kernel, Z, system.dtype)
    rounding = _ROUNDINGS * jnp.finfo(values.dtype).eps * prior
    exact = lambda places: ExactPosterior.variance(posterior, system, take(Z, places))
    return mended(values, ~(errors + rounding <= allowed * values), exact, _POINTS_MENDED)


def _stage(system: System, devices: Devices, method: Callable[..., Any], *arguments: Any) -> Any:
    """A stage of the preconditioner's set-up."""
    block, diagonal = system.weighted_entries(), system.prior_variances() + system.penalties()
    area = tiles.entries_at_once(block)
    run = lambda area: method(SetUp(block, diagonal, devices, area), *arguments)
    if system.rows < _FEWEST_ROWS_FOR_TWO_ROUTES:
        return run(min(area))
    return sized(run, cpu=area.cpu, accelerator=area.accelerator)


@compiled
def _begin(factor: IterativeFactor) -> Iteration:
    return factor.method(factor.system.right_side()).start()


@compiled
def _advance(factor: IterativeFactor, state: Iteration) -> Iteration:
    return factor.method(factor.system.right_side()).advance(state)


@compiled
def _conclude(factor: IterativeFactor, state: Iteration) -> Posterior:
    method = factor.method(factor.system.right_side())
    return IterativePosterior.of(factor, (method.solution(state), factor.report(method, state)))
