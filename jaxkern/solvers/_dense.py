"""The solvers that store and factorise the Gram matrix."""

import abc
import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxkern._data.problem import Problem
from jaxkern._data.system import System
from jaxkern._kernel import tiles
from jaxkern._linalg import panels
from jaxkern._linalg.cholesky import CholeskyFactors, Triangle
from jaxkern._linalg.equilibration import Equilibrated
from jaxkern._linalg.factorization import Factorization, relative_residual
from jaxkern._linalg.spectral import PseudoInverse, SpectralFactors, require_eigh
from jaxkern._measurements.evaluation import gram_matrix
from jaxkern._parameters.stored import replace
from jaxkern._runtime.arithmetic import dot, times
from jaxkern._runtime.guarded import poisoned
from jaxkern._runtime.memory import require_memory
from jaxkern.solvers import _newton_gram
from jaxkern.solvers._diagnosis import NOT_A_KERNEL, warn_of_residual
from jaxkern.solvers._factor import LARGEST_RESIDUAL, Factor, ReportingFactor
from jaxkern.solvers._gram import Gram
from jaxkern.solvers._report import Report, direct_report
from jaxkern.solvers._solver import Solver

_NEWTON_MATRICES = 3  # The n × n arrays that a loss adds to a solve and its gradient.


class DenseFactor(ReportingFactor):
    """A factorisation of the stored matrix, which brings its derivatives in closed form."""

    factorization: Factorization
    absent_entry: Any  # The diagonal of a row of weight 0.
    is_sound: Bool[Array, ""]
    largest_residual: float = eqx.field(static=True)

    def solve_and_report(self, b: Float[Array, "n q"]) -> tuple[Float[Array, "n q"], Report]:
        x = self.factorization.solve(b)
        residual = relative_residual(dot(self.factorization.matrix, x), b)
        return x, direct_report(self.is_sound & (residual < self.largest_residual), residual)

    def log_det(self) -> Float[Array, ""]:
        return self._of_present(self.factorization.log_determinant())

    def _of_present(self, log_det: Float[Array, ""]) -> Float[Array, ""]:
        if (system := self.system).weights is not None:
            log_det -= (system.rows - system.rows_present()) * jnp.log(self.absent_entry)
        return poisoned(log_det, self.factorization.is_definite())

    def inverse_diagonal(self) -> Float[Array, " n"]:
        return poisoned(self.factorization.inverse_diagonal(), self.factorization.is_definite())

    def inverted(self) -> tuple[Float[Array, "n n"], Float[Array, ""]]:
        inverse, log_det = self.factorization.inverted()
        return poisoned(inverse, self.factorization.is_definite()), self._of_present(log_det)

    def kept(self) -> Factor:
        if isinstance(self.factorization, CholeskyFactors):
            return TriangularFactor(None, self.factorization.triangle, None)  # type: ignore[arg-type]
        return replace(self, system=None)


class TriangularFactor(Factor):
    """A Cholesky factor that a model has kept, without the matrix."""

    triangle: Triangle
    is_sound: Any  # `None` if that was settled when it was made.

    def solve(self, b: Float[Array, "n q"]) -> Float[Array, "n q"]:
        x = self.triangle.solve(b)
        return x if self.is_sound is None else poisoned(x, self.is_sound)

    def log_det(self) -> Float[Array, ""]:
        return 2 * jnp.sum(jnp.log(jnp.diagonal(self.triangle.upper)))

    def inverted(self) -> tuple[Float[Array, "n n"], Float[Array, ""]]:
        return panels.invert(self.triangle.upper), self.log_det()

    def inverse_form_factors(self, u: Float[Array, "n m"]) -> tuple[Array, Array]:
        return (white := self.triangle.whiten(u)), white

    def kept(self) -> Factor:
        return replace(self, system=None, is_sound=None)

    def extended(self, start: Array, added: int) -> "TriangularFactor":
        """It takes O(n²) time for each row. The factor of an absent row is a 1 on the diagonal."""
        system, rows = self.system, start + jnp.arange(added, dtype=start.dtype)
        upper = self.triangle.upper[: system.rows, : system.rows]
        is_new = jnp.arange(system.rows) >= len(upper)
        upper = jnp.pad(upper, (0, system.rows - len(upper))) + jnp.diag(is_new.astype(upper.dtype))
        if not added:
            return TriangularFactor(system, Triangle(upper), None)
        block = system.weighted_entries()
        columns = tiles.assemble(lambda i, j: block(i, rows[j]), system.rows, added)
        is_earlier = jnp.arange(system.rows, dtype=start.dtype)[:, None] < start
        side = Triangle(upper).whiten(jnp.where(is_earlier, columns, 0))
        corner = columns[rows] + jnp.diag(system.penalties()[rows])
        schur = CholeskyFactors(corner - dot(side.T, side)).triangle.upper
        pivots = jnp.diagonal(schur) ** 2 / jnp.diagonal(corner) / float(jnp.finfo(schur.dtype).eps)
        side = jax.lax.dynamic_update_slice_in_dim(side, schur, start, 0)
        upper = jax.lax.dynamic_update_slice_in_dim(upper, side, start, 1)
        return TriangularFactor(system, Triangle(upper), jnp.all(pivots > _rounding(system)[rows]))


def _rounding(system: System) -> Float[Array, " n"]:
    """The least sound pivot, in eps. Without a penalty that of a dependent row may be positive."""
    return jnp.where(system.penalties() > 0, 1, 4 * jnp.sqrt(system.rows_present()))


class StoredGram(Gram):
    """K, evaluated once."""

    solver: "Dense"
    matrix: Float[Array, "n n"]

    def multiply(self, v: Float[Array, "n q"]) -> Float[Array, "n q"]:
        return times(self.matrix, v)

    def for_single_solves(self) -> Gram:
        is_large = len(self.matrix) >= _newton_gram.FEWEST_ROWS
        return _newton_gram.SketchedGram.of(self, self.matrix) if is_large else self

    def factor(self, system: System) -> Factor:
        roots = system.root_weights()
        weighted = self.matrix * (roots[:, None] * roots[None, :])
        factor = self.solver._factorize(system, lambda e: weighted + jnp.diag(system.penalties(e)))
        # Rounding can leave a large residual in a step of Newton's method, and the next mends it.
        return replace(factor, largest_residual=math.inf)


class Dense(Solver):
    """The base of the solvers that hold n × n arrays."""

    _matrices: ClassVar[int]  # How many a solve and its gradient hold at once.

    def needed_bytes(self, problem: Problem) -> float:
        return self._matrices * problem.factors * problem.rows**2 * problem.dtype.itemsize

    @abc.abstractmethod
    def _factorize(self, system: System, matrix: Callable[[Any], Array]) -> Factor:
        """The factor, from a function that gives the matrix with this entry for absent rows."""

    def factor(self, system: System) -> Factor:
        require_memory(
            self._matrices * system.rows**2 * system.dtype.itemsize,
            f"The variance of a dense model of {system.rows:,} rows",
            "Solve again with model.kernel and jk.solvers.ConjugateGradient(). predict works.",
        )
        return self._factorize(system, system.matrix)

    def gram(self, system: System) -> Gram:
        matrix = gram_matrix(system.kernel, system.points, None, system.dtype)
        return StoredGram(self, system, matrix)

    def configured(self, problem: Problem) -> Self:
        newton = _NEWTON_MATRICES * (problem.loss is not None)
        require_memory(
            self.needed_bytes(problem) + newton * problem.rows**2 * problem.dtype.itemsize,
            f"A dense solve of {problem.rows:,} rows",
            "Use jk.solvers.ConjugateGradient(), or jk.solvers.Nystrom(centers) to approximate.",
            problem,
        )
        return self

    def _warn_of_rounding(self, problem: Problem, report: Report, *, is_objective: bool) -> None:
        if not is_objective:
            warn_of_residual(problem, report)


class Cholesky(Dense):
    """The exact dense solver, in O(n³) time and O(n²) memory. It adds no jitter.

    >>> jk.ridge(jk.gaussian(), [0, 1], [1, 2], 0.1, solver=jk.solvers.Cholesky()).solver
    Cholesky()
    """

    _matrices = 4

    def _factorize(self, system: System, matrix: Callable[[Any], Array]) -> Factor:
        factors = CholeskyFactors(matrix(1.0))
        is_sound = jnp.all(factors.relative_pivots() > _rounding(system))
        return DenseFactor(system, factors, jnp.ones((), system.dtype), is_sound, LARGEST_RESIDUAL)


class Eigen(Dense):
    """The exact dense solver for singular systems: the least-squares solution of least norm.

    Eigenvalues below max(4, √n/2) eps times the largest count as 0. It is several times slower
    than `Cholesky`.

    >>> model = jk.ridge(jk.gaussian(), [0, 0, 1], [1, 3, 0], 0, solver=jk.solvers.Eigen())
    >>> round(float(model(0.0)), 4)
    2.0
    """

    _matrices = 7

    def configured(self, problem: Problem) -> Self:
        require_eigh(problem.rows, "Use jk.solvers.Cholesky().", problem)
        return super().configured(problem)

    def _factorize(self, system: System, matrix: Callable[[Any], Array]) -> Factor:
        # An absent row gets a typical entry, so that it does not sway the test for singularity.
        typical = jax.lax.stop_gradient(jnp.max(system.prior_variances() + system.penalties(0.0)))
        # One huge row would set the noise floor for all. With a penalty on every row the system is
        # regular, so scaling its rows changes no answer.
        diagonal = jax.lax.stop_gradient(jnp.diagonal(whole := matrix(typical)))
        is_regular = jnp.all((system.penalties() > 0) & (diagonal > 0))
        scales = jax.lax.rsqrt(jnp.where(is_regular, diagonal, 1))
        spectrum = SpectralFactors.of(scales[:, None] * whole * scales[None, :])
        factors = Equilibrated(whole, scales, PseudoInverse(spectrum))
        return DenseFactor(system, factors, typical, spectrum.is_semidefinite(), math.inf)

    def _warn_of_rounding(self, problem: Problem, report: Report, *, is_objective: bool) -> None:
        """Only with a penalty on every row is the system regular, and a residual rounding."""
        if np.all(np.asarray(problem.penalty) > 0):
            super()._warn_of_rounding(problem, report, is_objective=is_objective)

    def _failure(self, problem: Problem, report: Report) -> str:
        return (
            "The system has negative eigenvalues, or it is singular, where predictions exist but "
            f"likelihoods and leave-one-out errors do not. Raise the penalty. {NOT_A_KERNEL}"
        )
