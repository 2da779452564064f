"""The exact solver that never stores the Gram matrix."""

import math
import numbers
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, PRNGKeyArray

from jaxkern._errors import InputError
from jaxkern._kernel.base import Kernel
from jaxkern._linalg.conjugate_gradient import Iteration, Method, log_quadrature
from jaxkern._linalg.preconditioner import Preconditioner, Size
from jaxkern._measurements.evaluation import gram_matrix
from jaxkern._parameters.printing import call
from jaxkern._parameters.stored import replace
from jaxkern._points.conversion import whole_number
from jaxkern._points.precision import ENABLE_X64, or_use_float64
from jaxkern._points.sets import Points
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.guarded import poisoned
from jaxkern._runtime.memory import require_memory
from jaxkern._runtime.mesh import Devices, checked_mesh
from jaxkern._runtime.progress import is_showing_progress, progress_bar
from jaxkern._runtime.tracing import is_concrete
from jaxkern.solvers._diagnosis import NOT_A_KERNEL
from jaxkern.solvers._implicit import held, multiplier, preconditioner_of
from jaxkern.solvers._problem import Problem, System
from jaxkern.solvers._protocol import Solver
from jaxkern.solvers._solution import ExactSolution, Report, Solution

_MAX_STEPS = 1000
_VECTORS = 12  # How many of length n the iteration holds for each right side.
# By the size of a float: the default tolerance, and what passes if rounding allows no better.
_TOLERANCE, _ROUNDING_TOLERANCE = {4: 1e-4, 8: 1e-8}, {4: 1e-2, 8: 1e-5}
_PROBES, _PROBE_TOLERANCE, _LANCZOS_STEPS = 32, 1e-3, 128


class ConjugateGradient(Solver):
    """The exact solver for large n: preconditioned iterations of O(n²) time, in O(n) memory.

    Gradients are implicit. The likelihood's log determinant is an estimate from 32 random probes,
    and each `variance` costs a solve, done for many points at once.

    Args:
        tolerance: The true relative residual ‖Ax − b‖/‖b‖ to reach. `None` aims at 1e-8, or 1e-4
            in float32, and accepts 1e-5, or 1e-2, where rounding allows no better.
        max_steps: The most iterations; 1,000 if `None`. Not converging is a `SolveError`.
        mesh: A `jax.sharding.Mesh` over whose devices and hosts the rows are split.

    >>> X = np.linspace(0, 6, 100)
    >>> solver = jk.solvers.ConjugateGradient(tolerance=1e-3)
    >>> bool(jk.ridge(jk.matern(1.5), X, np.sin(X), 0.1, solver=solver).report.residual < 1e-3)
    True
    """

    tolerance: float | None = eqx.field(static=True)
    max_steps: int | None = eqx.field(static=True)
    mesh: Mesh | None = eqx.field(static=True)

    _posterior_failure = (
        "Conjugate gradients did not converge for the variance. Raise max_steps or the penalty, or "
        f"{ENABLE_X64}."
    )

    def __init__(
        self,
        *,
        tolerance: float | None = None,
        max_steps: int | None = None,
        mesh: Mesh | None = None,
    ):
        if tolerance is not None and not (
            isinstance(tolerance, numbers.Real) and 0 < tolerance < 1
        ):
            raise InputError(f"tolerance must be a number between 0 and 1, not {tolerance!r}.")
        self.tolerance = None if tolerance is None else float(tolerance)
        self.max_steps = None if max_steps is None else whole_number(max_steps, "max_steps", 1)
        self.mesh = checked_mesh(mesh)

    def __repr__(self) -> str:
        given = {name: value for name, value in vars(self).items() if value is not None}
        return call("ConjugateGradient", **given)

    def _settled(self, problem: Problem) -> Self:
        n, itemsize = problem.rows, problem.dtype.itemsize
        landmarks, neighbours = Size.for_rows(n, itemsize)
        vectors = _VECTORS * math.prod(problem.targets.shape[1:])
        per_row = (landmarks + 2 * neighbours) / Devices(self.mesh).count + vectors
        require_memory(
            n * per_row * itemsize,
            f"Conjugate gradients on {n:,} rows",
            "Pass a mesh of more devices, or use jk.solvers.Nystrom(centers) to approximate.",
        )
        return self

    def _run(self, problem: Problem) -> Solution:
        if not (is_showing_progress() and is_concrete(problem)):
            return super()._run(problem)
        with progress_bar("solving", None) as bar:
            system, preconditioner, state = _begin(self, problem)
            while not state.is_done:
                state = _resume(self, system, preconditioner, state)
                estimate = np.linalg.norm(state.remainder, axis=0).max()
                bar.set_postfix(residual=f"{estimate:.2g}", refresh=False)
                bar.update(int(state.steps) - bar.n)
        return _conclude(self, system, preconditioner, state)

    def _solve(self, system: System) -> Solution:
        preconditioner = preconditioner_of(system, Devices(self.mesh))
        return self._solution(system, *self._divide(system, preconditioner, system.right_side()))

    def _solution(self, system: System, b: Array, report: Report) -> Solution:
        return IterativeSolution.of(system, system.roots()[:, None] * b, report, self, None)

    def _method(self, system: System, preconditioner: Preconditioner, b: Array) -> Method:
        multiply = multiplier(held(system), Devices(self.mesh))
        tolerance = self.tolerance or _TOLERANCE[b.dtype.itemsize]
        return Method(multiply, preconditioner, b, tolerance, self.max_steps or _MAX_STEPS)

    def _report(self, method: Method, state: Iteration) -> Report:
        ok = state.residual <= method.tolerance
        if self.tolerance is None:
            is_rounding = state.steps < method.max_steps
            ok |= is_rounding & (state.residual <= _ROUNDING_TOLERANCE[method.b.dtype.itemsize])
        return Report(ok, True, state.steps, state.residual)

    def _divide(
        self, system: System, preconditioner: Preconditioner, b: Array
    ) -> tuple[Array, Report]:
        """B⁻¹b, differentiated implicitly. It is NaN, as is a derivative, whose solve fails."""
        template = self._method(system, preconditioner, b)

        def solve(_: object, b: Array) -> tuple[Array, Report]:
            method = template._replace(b=b)
            state = method.run(method.start())
            report = self._report(method, state)
            return poisoned(method.solution(state), report.ok), report

        multiply = multiplier(system, Devices(self.mesh))
        return jax.lax.custom_linear_solve(multiply, b, solve, symmetric=True, has_aux=True)

    def _negative_log_likelihood(self, system: System, key: PRNGKeyArray) -> tuple[Array, Report]:
        require_memory(
            2 * _VECTORS * _PROBES * system.rows * system.dtype.itemsize,
            f"The likelihood of {system.rows:,} rows by conjugate gradients",
            "Learn with a batch_size, or with jk.solvers.Nystrom(centers).",
        )
        constant = held(system)
        preconditioner = preconditioner_of(constant, Devices(self.mesh))
        b, report = self._divide(constant, preconditioner, constant.right_side())
        log_determinant, u, v, is_estimated = self._log_determinant(constant, preconditioner, key)

        # The solves above are constants. The first terms below restore their first derivatives,
        # and the last the second; those are 0 in value, so for a gradient their solve is free.
        product = multiplier(system, Devices(self.mesh))(jnp.hstack([b, u, v]))
        at_b, at_u, at_v = jnp.split(product, [b.shape[1], b.shape[1] + _PROBES], axis=1)
        remainder = system.right_side() - at_b
        moved_b, moved_u, moved_v = (a - jax.lax.stop_gradient(a) for a in (remainder, at_u, at_v))
        response = self._divide(constant, preconditioner, jnp.hstack([moved_b, moved_u]))[0]
        response_b, response_u = jnp.split(response, [b.shape[1]], axis=1)
        fit = jnp.sum(b * (system.right_side() + remainder) + moved_b * response_b)
        log_determinant += jnp.sum(v * moved_u - moved_v * response_u / 2) / _PROBES
        report = replace(report, ok=report.ok & is_estimated)
        return system.negative_log_likelihood(fit, log_determinant), report

    def _log_determinant(
        self, system: System, preconditioner: Preconditioner, key: PRNGKeyArray
    ) -> tuple[Array, Array, Array, Array]:
        """log det B, two sets of vectors for which u vᵀ averages to B⁻¹, and whether it worked.

        That of the preconditioner is exact, so only the small rest, log det W B Wᵀ, is random.
        """
        probes = jax.random.rademacher(key, (system.rows, _PROBES), system.dtype)
        plain = self._method(system, preconditioner, probes)
        method = plain._replace(
            multiply=lambda t: preconditioner.whiten(plain.multiply(preconditioner.transposed(t))),
            precondition=lambda t: t,
            tolerance=max(plain.tolerance, _PROBE_TOLERANCE),
        )
        state = method.run(method.start(min(_LANCZOS_STEPS, system.rows + 1)))
        estimate = preconditioner.log_determinant + system.rows * jnp.mean(log_quadrature(state))
        u, v = jnp.split(
            preconditioner.transposed(jnp.hstack([method.solution(state), probes])), 2, axis=1
        )
        return estimate, u, v, self._report(method, state).ok & jnp.isfinite(estimate)

    def _failure(self, problem: Problem, report: Report) -> str:
        if np.isnan(report.residual):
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


class IterativeSolution(ExactSolution):
    solver: ConjugateGradient
    preconditioner: Preconditioner | None

    @property
    def numbers_per_query(self) -> int:
        return _VECTORS * len(self.coefficients)

    def prepared(self, k: Kernel) -> Self:
        system = self.system(k)
        preconditioner = preconditioner_of(system, Devices(self.solver.mesh))
        # A variance is a small difference, so it needs more digits than a prediction does.
        is_loose = (self.solver.tolerance or 0) > _TOLERANCE[system.dtype.itemsize]
        solver = replace(self.solver, tolerance=None) if is_loose else self.solver
        return replace(self, solver=solver, preconditioner=preconditioner)

    def explained(self, k: Kernel, Z: Points) -> tuple[Float[Array, "n m"], Float[Array, "n m"]]:
        assert self.preconditioner is not None
        system = self.system(k)
        cross = system.roots()[:, None] * gram_matrix(k, self.points, Z, system.dtype)
        return cross, self.solver._divide(system, self.preconditioner, cross)[0]


@compiled
def _begin(solver: ConjugateGradient, problem: Problem) -> tuple[System, Preconditioner, Iteration]:
    system = problem.system()
    preconditioner = preconditioner_of(system, Devices(solver.mesh))
    return (
        system,
        preconditioner,
        solver._method(system, preconditioner, system.right_side()).start(),
    )


@compiled
def _resume(
    solver: ConjugateGradient, system: System, preconditioner: Preconditioner, state: Iteration
) -> Iteration:
    return solver._method(system, preconditioner, system.right_side()).run(state, state.steps + 1)


@compiled
def _conclude(
    solver: ConjugateGradient, system: System, preconditioner: Preconditioner, state: Iteration
) -> Solution:
    method = solver._method(system, preconditioner, system.right_side())
    return solver._solution(system, method.solution(state), solver._report(method, state))
