"""The solvers that store and factorise the Gram matrix."""

import abc
import math
from typing import ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxkern._errors import PrecisionWarning, warn
from jaxkern._kernel import tiles
from jaxkern._kernel.base import Kernel
from jaxkern._linalg.cholesky import CholeskyFactors
from jaxkern._linalg.equilibration import Equilibrated
from jaxkern._linalg.factorization import Factorization, InverseForm, relative_residual
from jaxkern._linalg.spectral import PseudoInverse, SpectralFactors
from jaxkern._measurements.evaluation import entries, gram_diagonal, gram_matrix
from jaxkern._parameters.stored import replace
from jaxkern._points.precision import cast, or_use_float64
from jaxkern._points.sets import Points
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.device import device_in_use
from jaxkern._runtime.memory import require_memory
from jaxkern._runtime.tracing import is_concrete
from jaxkern.solvers._diagnosis import NOT_A_KERNEL, singular_system
from jaxkern.solvers._problem import Problem, System
from jaxkern.solvers._protocol import Solver
from jaxkern.solvers._solution import ExactSolution, Report, Solution, direct_report

_LARGEST_RESIDUAL = 0.1  # Past this, rounding has left the solution hardly one right digit.
_DOUBTFUL_RESIDUAL = 0.01


class DenseSolution(ExactSolution):
    solver: "Dense"
    form: InverseForm | None

    def lean(self) -> Self:
        return replace(self, form=None)

    def restored(self, k: Kernel) -> Self:
        is_batch = self.coefficients.ndim > 2  # From `vmap`.
        if is_batch or self.solver._bytes(self.system(k)) >= device_in_use().budget:
            return self
        return replace(self, form=_factorized(self, k))

    def prepared(self, k: Kernel) -> Self:
        if self.form is not None:
            return self
        require_memory(
            self.solver._bytes(self.system(k)),
            f"The variance of a dense model of {len(self.coefficients):,} rows",
            "Solve again with model.kernel and jk.solvers.ConjugateGradient(). predict works.",
        )
        return replace(self, form=_factorized(self, k))

    def explained(self, k: Kernel, Z: Points) -> tuple[Array, Array]:
        assert self.form is not None
        roots = self.system(k).roots()
        return self.form.halves((gram_matrix(k, Z, self.points, roots.dtype) * roots[None, :]).T)


@compiled
def _factorized(solution: DenseSolution, k: Kernel) -> InverseForm:
    system = solution.system(cast(k, solution.residuals.dtype))
    return solution.solver._solved(system).factors.inverse_form()


class _Solved(NamedTuple):
    factors: Factorization
    scaled_coefficients: Float[Array, "n q"]
    report: Report


class Dense(Solver):
    _matrices: ClassVar[int]  # How many n × n arrays a solve and its gradient hold at once.
    _posterior_failure = (
        "The variance is NaN: the system is singular in the rounding of this device, as a loaded "
        "one can be. Solve again with model.kernel and a larger penalty."
    )

    @abc.abstractmethod
    def _factorize(self, matrix: Array, system: System) -> _Solved: ...

    def _bytes(self, problem: Problem | System) -> float:
        return self._matrices * problem.rows**2 * problem.dtype.itemsize

    def _settled(self, problem: Problem) -> Self:
        require_memory(
            self._bytes(problem),
            f"A dense solve of {problem.rows:,} rows",
            "Use jk.solvers.ConjugateGradient(), or jk.solvers.Nystrom(centers) to approximate.",
        )
        return self

    def _solved(self, system: System) -> _Solved:
        k, X, dtype, roots = system.kernel, system.points, system.dtype, system.roots()
        block, shifts = entries(k, X, X, dtype), system.shifts()
        if system.weights is not None:
            # Absent rows get a typical entry, so that they do not sway the test for singularity.
            typical = jnp.max(roots**2 * gram_diagonal(k, X, dtype) + system.shifts(0.0))
            shifts = system.shifts(jax.lax.stop_gradient(typical))

        def shifted(rows: Array, columns: Array) -> Array:
            """Within the tiles, this costs no further pass over the matrix."""
            values = block(rows, columns)
            if system.weights is not None:
                values = values * (roots[rows, None] * roots[None, columns])
            return values + jnp.where(rows[:, None] == columns[None, :], shifts[rows, None], 0)

        return self._factorize(tiles.assemble_symmetric(shifted, system.rows), system)

    def _solved_regular(self, system: System) -> _Solved:
        """For what exists only if the system is not singular."""
        factors, b, report = self._solved(system)
        return _Solved(
            factors, b, eqx.tree_at(lambda r: r.ok, report, report.ok & factors.is_definite())
        )

    def _solve(self, system: System) -> Solution:
        factors, b, report = self._solved(system)
        coefficients = system.roots()[:, None] * b
        return DenseSolution.of(system, coefficients, report, self, factors.inverse_form())

    def _negative_log_likelihood(self, system: System, key: PRNGKeyArray) -> tuple[Array, Report]:
        factors, b, report = self._solved_regular(system)
        absent = jnp.where(system.present(), 1, jax.lax.stop_gradient(jnp.diagonal(factors.matrix)))
        log_determinant = factors.log_determinant() - jnp.sum(jnp.log(absent))
        return system.negative_log_likelihood(
            jnp.sum(b * system.right_side()), log_determinant
        ), report

    def _leave_one_out(self, system: System) -> tuple[Array, Array, Report]:
        factors, b, report = self._solved_regular(system)
        return b, factors.inverse_diagonal(), report


class Cholesky(Dense):
    """The exact dense solver, in O(n³) time and O(n²) memory. It adds no jitter.

    >>> jk.ridge(jk.gaussian(), [0, 1], [1, 2], 0.1, solver=jk.solvers.Cholesky()).solver
    Cholesky()
    """

    _matrices = 4

    def _factorize(self, matrix: Array, system: System) -> _Solved:
        factors = CholeskyFactors(matrix)
        b = factors.solve(system.right_side())
        residual = relative_residual(dot(matrix, b), system.right_side())
        ok = _pivots_are_sound(factors, system) & (residual < _LARGEST_RESIDUAL)
        return _Solved(factors, b, direct_report(ok, residual))

    def _failure(self, problem: Problem, report: Report) -> str:
        return singular_system(problem)

    def _run(self, problem: Problem) -> Solution:
        solution = super()._run(problem)
        report = solution.report
        if is_concrete(report) and report.ok and float(report.residual) > _DOUBTFUL_RESIDUAL:
            warn(
                f"Rounding left a relative residual of {float(report.residual):.2g} in the solve. "
                f"Raise the penalty{or_use_float64(problem.dtype)}.",
                PrecisionWarning,
            )
        return solution


def _pivots_are_sound(factors: CholeskyFactors, system: System) -> Bool[Array, ""]:
    """Without a penalty, the pivot of a dependent row is rounding, which may well be positive."""
    rounding = jnp.where(system.shifts() > 0, 1, 4 * math.sqrt(system.rows))
    return jnp.all(factors.pivot_shares() > rounding.astype(system.dtype))


class Eigen(Dense):
    """The exact dense solver for singular systems: the least-squares solution of least norm.

    Eigenvalues below max(4, √n/2) eps times the largest count as 0. It is several times slower
    than `Cholesky`.

    >>> model = jk.ridge(jk.gaussian(), [0, 0, 1], [1, 3, 0], 0, solver=jk.solvers.Eigen())
    >>> round(float(model(0.0)), 4)
    2.0
    """

    _matrices = 7

    def _factorize(self, matrix: Array, system: System) -> _Solved:
        # One huge row would set the noise floor for all. With a penalty on every row the system is
        # regular, so scaling its rows changes no answer.
        diagonal = jax.lax.stop_gradient(jnp.diagonal(matrix))
        is_regular = jnp.all((system.shifts() > 0) & (diagonal > 0))
        scales = jax.lax.rsqrt(jnp.where(is_regular, diagonal, 1))
        spectrum = SpectralFactors.of(scales[:, None] * matrix * scales[None, :])
        factors = Equilibrated(matrix, scales, PseudoInverse(spectrum))
        b = factors.solve(system.right_side())
        residual = relative_residual(dot(matrix, b), system.right_side())
        ok = spectrum.is_semidefinite() & jnp.isfinite(residual)
        return _Solved(factors, b, direct_report(ok, residual))

    def _failure(self, problem: Problem, report: Report) -> str:
        return (
            "The system has negative eigenvalues, or it is singular, where predictions exist but "
            f"likelihoods and leave-one-out errors do not. Raise the penalty. {NOT_A_KERNEL}"
        )
