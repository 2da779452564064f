"""The solvers that store and factorise the Gram matrix."""

import abc
import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxkern._errors import InputError, PrecisionWarning, warn
from jaxkern._kernel import tiles
from jaxkern._linalg import panels
from jaxkern._linalg.cholesky import CholeskyFactors, Triangle
from jaxkern._linalg.equilibration import Equilibrated
from jaxkern._linalg.factorization import Factorization, InverseForm, relative_residual
from jaxkern._linalg.spectral import PseudoInverse, SpectralFactors
from jaxkern._measurements.evaluation import gram_matrix
from jaxkern._points.precision import or_use_float64
from jaxkern._runtime.arithmetic import dot, times
from jaxkern._runtime.device import platform_in_use
from jaxkern._runtime.guarded import poisoned
from jaxkern._runtime.memory import require_memory
from jaxkern.solvers import _newton_gram
from jaxkern.solvers._diagnosis import NOT_A_KERNEL
from jaxkern.solvers._factor import Factor
from jaxkern.solvers._gram import Gram
from jaxkern.solvers._problem import Problem, System
from jaxkern.solvers._protocol import Solver
from jaxkern.solvers._report import Report, direct_report

LARGEST_RESIDUAL = 0.1  # Past this, rounding has left the solution hardly one right digit.
_DOUBTFUL_RESIDUAL = 0.01
_NEWTON_MATRICES = 3  # The n × n arrays that a loss adds to a solve and its gradient.
# cuSOLVER is reported to fail from about here, in any memory, and a TPU to compile for ten minutes.
_MOST_ROWS_OF_EIGH = {"gpu": 23_000, "tpu": 4_000}


class DenseFactor(Factor):
    """A factorisation of the stored matrix, which brings its derivatives in closed form."""

    factorization: Factorization
    absent_entry: Any  # The diagonal of a row of weight 0.
    is_sound: Bool[Array, ""]
    largest_residual: float = eqx.field(static=True)

    def solve(self, b: Float[Array, "n q"]) -> tuple[Float[Array, "n q"], Report]:
        x = self.factorization.solve(b)
        residual = relative_residual(dot(self.factorization.matrix, x), b)
        return x, direct_report(self.is_sound & (residual < self.largest_residual), residual)

    def log_det(self, key: PRNGKeyArray | None) -> Float[Array, ""]:
        return self._of_present(self.factorization.log_determinant())

    def _of_present(self, log_det: Float[Array, ""]) -> Float[Array, ""]:
        if (system := self.system).weights is not None:
            log_det -= (system.rows - system.rows_present()) * jnp.log(self.absent_entry)
        return poisoned(log_det, self.factorization.is_definite())

    def inverse_diagonal(self) -> Float[Array, " n"]:
        return poisoned(self.factorization.inverse_diagonal(), self.factorization.is_definite())

    def inverted(self, key: PRNGKeyArray | None) -> tuple[Float[Array, "n n"], Float[Array, ""]]:
        inverse, log_det = self.factorization.inverted()
        return poisoned(inverse, self.factorization.is_definite()), self._of_present(log_det)

    def inverse_form(self) -> InverseForm:
        return self.factorization.inverse_form()


class TriangularFactor(Factor):
    """A Cholesky factor that a model has kept, without the matrix."""

    triangle: Triangle
    is_sound: Any

    def solve(self, b: Float[Array, "n q"]) -> tuple[Float[Array, "n q"], Report]:
        x, system = self.triangle.unwhiten(self.triangle.whiten(b)), self.system
        product = tiles.multiply(system.weighted_entries(), system.rows, x)
        residual = relative_residual(product + system.penalties()[:, None] * x, b)
        return x, direct_report(self.is_sound & (residual < LARGEST_RESIDUAL), residual)

    def log_det(self, key: PRNGKeyArray | None) -> Float[Array, ""]:
        return 2 * jnp.sum(jnp.log(jnp.diagonal(self.triangle.upper)))

    def inverted(self, key: PRNGKeyArray | None) -> tuple[Float[Array, "n n"], Float[Array, ""]]:
        return poisoned(panels.invert(self.triangle.upper), self.is_sound), self.log_det(key)

    def inverse_form(self) -> Triangle:
        return self.triangle

    def extend(self, start: Array, added: int) -> "TriangularFactor":
        """Factor `added` rows that were absent, as all from `start` on were, in O(n²) for each."""
        system, rows = self.system, start + jnp.arange(added, dtype=start.dtype)
        block = system.weighted_entries()
        columns = tiles.assemble(lambda i, j: block(i, rows[j]), system.rows, added)
        is_earlier = jnp.arange(system.rows, dtype=start.dtype)[:, None] < start
        side = self.triangle.whiten(jnp.where(is_earlier, columns, 0))
        corner = columns[rows] + jnp.diag(system.penalties()[rows])
        schur = CholeskyFactors(corner - dot(side.T, side)).triangle.upper
        pivots = jnp.diagonal(schur) ** 2 / jnp.diagonal(corner) / float(jnp.finfo(schur.dtype).eps)
        side = jax.lax.dynamic_update_slice_in_dim(side, schur, start, 0)
        upper = jax.lax.dynamic_update_slice_in_dim(self.triangle.upper, side, start, 1)
        return TriangularFactor(system, Triangle(upper), jnp.all(pivots > _rounding(system)[rows]))


def _rounding(system: System) -> Float[Array, " n"]:
    """The least sound pivot, in eps. Without a penalty that of a dependent row may be positive."""
    return jnp.where(system.penalties() > 0, 1, 4 * jnp.sqrt(system.rows_present()))


def _matrix(system: System, absent_entry: Any) -> Float[Array, "n n"]:
    penalties = system.penalties(absent_entry)

    def penalised(block: Array, rows: Array, columns: Array) -> Array:
        """Within the tiles, this costs no further pass over the matrix."""
        is_diagonal = rows[:, None] == columns[None, :]
        return block + jnp.where(is_diagonal, penalties[rows, None], 0)

    return tiles.assemble_symmetric(
        tiles.adjusted(system.weighted_entries(), penalised), system.rows
    )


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
        return self.solver._factorize(system, lambda e: weighted + jnp.diag(system.penalties(e)))


class Dense(Solver):
    """The base of the solvers that hold n × n arrays."""

    _has_inverse_diagonal = True
    _matrices: ClassVar[int]  # How many a solve and its gradient hold at once.

    def _dense_bytes(self, problem: Problem | System) -> float:
        return self._matrices * problem.factors * problem.rows**2 * problem.dtype.itemsize

    @abc.abstractmethod
    def _factorize(self, system: System, matrix: Callable[[Any], Array]) -> Factor:
        """The factor, from a function that gives the matrix with this entry for absent rows."""

    def _factor(self, system: System) -> Factor:
        return self._factorize(system, lambda absent_entry: _matrix(system, absent_entry))

    def _gram(self, system: System) -> Gram:
        matrix = gram_matrix(system.kernel, system.points, None, system.dtype)
        return StoredGram(self, system, matrix)

    def _configured(self, problem: Problem) -> Self:
        newton = _NEWTON_MATRICES * (getattr(problem, "loss", None) is not None)
        require_memory(
            self._dense_bytes(problem) + newton * problem.rows**2 * problem.dtype.itemsize,
            f"A dense solve of {problem.rows:,} rows",
            "Use jk.solvers.ConjugateGradient(), or jk.solvers.Nystrom(centers) to approximate.",
            problem,
        )
        return self

    def _warn_of_rounding(self, problem: Problem, report: Report, *, is_objective: bool) -> None:
        if not is_objective and float(report.residual) > _DOUBTFUL_RESIDUAL:
            warn(
                f"Rounding left a relative residual of {float(report.residual):.2g} in the solve. "
                f"Raise the penalty{or_use_float64(problem.dtype)}.",
                PrecisionWarning,
            )


class Cholesky(Dense):
    """The exact dense solver, in O(n³) time and O(n²) memory. It adds no jitter.

    >>> jk.ridge(jk.gaussian(), [0, 1], [1, 2], 0.1, solver=jk.solvers.Cholesky()).solver
    Cholesky()
    """

    _matrices = 4
    _is_padded = True

    def _factorize(self, system: System, matrix: Callable[[Any], Array]) -> Factor:
        factors = CholeskyFactors(matrix(1.0))
        is_sound = jnp.all(factors.relative_pivots() > _rounding(system))
        return DenseFactor(system, factors, jnp.ones((), system.dtype), is_sound, LARGEST_RESIDUAL)

    def _refactor(
        self, system: System, inverse: InverseForm | None, start: Any = 0, added: int = 0
    ) -> Factor:
        if not isinstance(inverse, Triangle):
            return self._factor(system)
        kept = TriangularFactor(system, inverse, True)
        return kept.extend(start, added) if added else kept


class Eigen(Dense):
    """The exact dense solver for singular systems: the least-squares solution of least norm.

    Eigenvalues below max(4, √n/2) eps times the largest count as 0. It is several times slower
    than `Cholesky`.

    >>> model = jk.ridge(jk.gaussian(), [0, 0, 1], [1, 3, 0], 0, solver=jk.solvers.Eigen())
    >>> round(float(model(0.0)), 4)
    2.0
    """

    _matrices = 7

    def _configured(self, problem: Problem) -> Self:
        require_eigh(problem.rows, "Use jk.solvers.Cholesky().", problem)
        return super()._configured(problem)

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


def coupled_matrices(classes: int) -> int:
    """How many n × n arrays the likelihood of coupled classes and its gradient hold at once."""
    return 4 * classes + 12 if platform_in_use() == "cpu" else 3 * classes + 8


def require_eigh(rows: int, advice: str, data: object) -> None:
    """Refuse an eigendecomposition that the device of `data` cannot be relied on for."""
    if rows > (most := _MOST_ROWS_OF_EIGH.get(platform := platform_in_use(data), math.inf)):
        raise InputError(
            f"This needs the eigenvectors of a matrix of {rows:,} rows, but on a "
            f"{platform.upper()} the limit is {most:,}. {advice}"
        )
