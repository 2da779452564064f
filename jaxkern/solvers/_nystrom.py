"""The approximate solver for millions of rows."""

from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, PRNGKeyArray

from jaxkern._errors import InputError
from jaxkern._kernel.base import Kernel
from jaxkern._linalg.cholesky import CholeskyFactors, Triangle
from jaxkern._linalg.factorization import relative_residual
from jaxkern._measurements.evaluation import gram_matrix
from jaxkern._parameters.printing import call
from jaxkern._parameters.stored import replace
from jaxkern._points.conversion import as_points, whole_number
from jaxkern._points.frames import ColumnNames, column_names, match_columns
from jaxkern._points.precision import (
    cast,
    or_use_float64,
    to_floating,
    warn_of_lost_digits,
)
from jaxkern._points.sets import Points, conform, count, is_point_set, parts, take
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.blocks import Blocks
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.guarded import poisoned
from jaxkern._runtime.memory import require_memory
from jaxkern._runtime.mesh import Devices, checked_mesh
from jaxkern._runtime.progress import progress_bar
from jaxkern._runtime.randomness import or_default
from jaxkern._runtime.tracing import is_concrete
from jaxkern.solvers._centre_basis import CentreBasis, from_lower
from jaxkern.solvers._centre_sums import Sums, sum_rows
from jaxkern.solvers._diagnosis import NOT_A_KERNEL
from jaxkern.solvers._problem import Problem, System
from jaxkern.solvers._protocol import Solver
from jaxkern.solvers._solution import Report, Solution, direct_report

_MATRICES = 8  # How many m × m arrays a solve holds at once.
_ROWS_PER_CHUNK = 2**15


class Nystrom(Solver):
    """The best function in the span of m centres, in O(n m²) time and O(m²) memory.

    Rows stream from a NumPy array or memory map, which may be larger than the device's memory. The
    variance includes what the centres miss, and the likelihood is Titsias's lower bound. So that
    close centres do no harm, their Gram matrix gets a few √m eps of its diagonal added; the
    variance and the bound account for that too.

    Args:
        centers: The points, or how many rows to draw at random; all rows if there are fewer.
        learn_centers: Whether `learn` moves them.
        key: The source of the draw.
        mesh: A `jax.sharding.Mesh` over whose devices and hosts the rows are split.

    >>> X = np.linspace(0, 6, 1000)
    >>> model = jk.ridge(jk.gaussian(), X, np.sin(X), 0.01, solver=jk.solvers.Nystrom(15))
    >>> model.points.shape, model.report.exact, round(float(model(np.pi / 2)), 2)
    ((15,), False, 1.0)
    """

    _count: int = eqx.field(static=True)
    _points: Points | None
    _columns: ColumnNames = eqx.field(static=True)
    _key: PRNGKeyArray | None
    learn_centers: bool = eqx.field(static=True)
    mesh: Mesh | None = eqx.field(static=True)

    def __init__(
        self,
        centers: Any,
        *,
        learn_centers: bool = False,
        key: PRNGKeyArray | None = None,
        mesh: Mesh | None = None,
    ):
        is_count = np.isscalar(centers) or (eqx.is_array(centers) and centers.ndim == 0)
        self._points = None if is_count else as_points(centers, "centers")
        self._count = whole_number(centers, "centers", 1) if is_count else count(self._points)
        self._columns, self._key = column_names(centers), key
        self.learn_centers, self.mesh = bool(learn_centers), checked_mesh(mesh)

    @property
    def centers(self) -> Any:
        """The count or the points; in a model's solver, always the points."""
        return self._count if self._points is None else self._points

    @property
    def _is_learned(self) -> bool:
        return self.learn_centers

    def __repr__(self) -> str:
        options = {name: vars(self)[name] for name in ("learn_centers", "mesh") if vars(self)[name]}
        return call("Nystrom", self._count, **options)

    def _settled(self, problem: Problem) -> Self:
        require_memory(
            _MATRICES * self._count**2 * problem.dtype.itemsize,
            f"Nystrom with {self._count:,} centres",
            "Use fewer centres, or jk.solvers.ConjugateGradient(), which needs only O(n) memory.",
        )
        if self._points is None:
            centres = _draw(problem, self._count, self._key)
        else:
            centres = match_columns(self._points, self._columns, problem.columns, "centers")
            centres = conform(centres, problem.points, "centers", "X")
            warn_of_lost_digits(centres, problem.dtype, "centers", training=problem.points)
        if self.learn_centers:
            if all(map(is_point_set, parts(centres))):
                raise InputError("Only centres made of numbers can be learned. Drop learn_centers.")
            centres = to_floating(centres, jnp.result_type(float))
        centres = jax.tree.map(jnp.asarray, centres)
        return replace(self, _count=count(centres), _points=centres, _columns=(), _key=None)

    def _run(self, problem: Problem) -> Solution:
        chunks = Blocks.of(
            problem.rows, max(_ROWS_PER_CHUNK, self._count) * Devices(self.mesh).count
        )
        if chunks.number == 1 or not is_concrete((self, problem)):
            return super()._run(problem)
        weights = np.broadcast_to(1.0 if problem.weights is None else problem.weights, problem.rows)
        with np.errstate(divide="ignore"):
            precision = np.sum(weights) / np.min(np.asarray(problem.penalty))
        first = problem.take(np.arange(1))
        basis = _begin(self, first, problem.rows, jnp.asarray(precision))
        sums: Any = None
        with progress_bar("solving", problem.rows, "row") as bar:
            for start in range(0, problem.rows, chunks.size):
                # The last chunk is padded with rows of weight 0, so that it is not compiled anew.
                wanted = np.arange(start, start + chunks.size)
                rows = np.minimum(wanted, problem.rows - 1)
                chunk = replace(problem.take(rows), weights=weights[rows] * (wanted == rows))
                # Waiting keeps chunks from queueing up in the device's memory.
                more = jax.block_until_ready(_sum_chunk(self, chunk, basis))
                sums = more if sums is None else _add(sums, more)
                bar.update(int(np.sum(wanted == rows)))
        return _conclude(self, first, basis, sums)

    def _centres(self, dtype: np.dtype) -> Points:
        return cast(self._points, dtype)

    def _basis(self, system: System, rows: int, precision: Array) -> CentreBasis:
        gram = gram_matrix(system.kernel, self._centres(system.dtype), None, system.dtype)
        return CentreBasis.of(gram, rows, precision.astype(system.dtype))

    def _reduced(self, system: System) -> "_Reduced":
        precision = jnp.sum(system.roots() ** 2 / system.shifts())
        basis = self._basis(system, system.rows, precision)
        sums = sum_rows(system, self._centres(system.dtype), basis, Devices(self.mesh))
        return _Reduced.of(basis, sums, system)

    def _solve(self, system: System) -> Solution:
        return self._reduced(system).solution(self._centres(system.dtype))

    def _negative_log_likelihood(self, system: System, key: PRNGKeyArray) -> tuple[Array, Report]:
        reduced = self._reduced(system)
        value = reduced.negative_bound()
        return value, replace(reduced.report, ok=reduced.report.ok & jnp.isfinite(value))

    def _failure(self, problem: Problem, report: Report) -> str:
        return (
            f"The system of {self._count:,} centres is singular in {problem.dtype}. Raise the "
            f"penalty{or_use_float64(problem.dtype)}, or use fewer centres. The likelihood, and "
            f"penalties given row by row, need a penalty above 0. {NOT_A_KERNEL}"
        )


def _draw(problem: Problem, number: int, key: PRNGKeyArray | None) -> Points:
    """One random row from each of `number` equal stretches: distinct, and O(number) work."""
    present = problem.present_rows()
    pool = problem.rows if present is None else len(present)
    number = min(number, pool)
    edges = np.arange(number + 1, dtype=np.int64) * pool // number
    with jax.ensure_compile_time_eval():
        key = or_default(key)
        rows: Any = jax.random.randint(key, (number,), edges[:-1], edges[1:], jnp.int32)
    X = problem.points
    if is_concrete(rows):
        rows = np.asarray(rows)
    else:
        X, present = jax.tree.map(jnp.asarray, (X, present))
    return take(X, rows if present is None else present[rows])


class _Reduced(NamedTuple):
    """Ridge on the m features: (Σ ω φ φᵀ + penalty I) w = Σ ω φ r."""

    basis: CentreBasis
    sums: Sums
    penalty: Float[Array, ""]
    captured: Float[Array, ""]  # Σ ω ‖φ‖²
    factors: CholeskyFactors
    right_side: Float[Array, "m q"]
    weights: Float[Array, "m q"]
    report: Report

    @classmethod
    def of(cls, basis: CentreBasis, sums: Sums, system: System) -> "_Reduced":
        penalty = jnp.ones((), system.dtype) if system.penalty.ndim else system.penalty
        moments = basis.late(basis.late(from_lower(sums.features)).T)
        matrix = (moments + moments.T) / 2 + penalty * jnp.eye(len(moments), dtype=system.dtype)
        factors, right_side = CholeskyFactors(matrix), basis.late(sums.targets)
        weights = factors.solve(right_side)
        residual = relative_residual(dot(matrix, weights), right_side)
        report = direct_report(factors.is_definite() & (residual < 0.1), residual, exact=False)
        return cls(basis, sums, penalty, jnp.trace(moments), factors, right_side, weights, report)

    def solution(self, centres: Points) -> Solution:
        prior = self.basis.triangle
        coefficients = poisoned(prior.unwhiten(self.weights), self.report.ok)
        return CentredSolution(
            centres, coefficients, self.report, prior, self.factors.triangle, self.penalty
        )

    def negative_bound(self) -> Float[Array, ""]:
        (m, outputs), sums = self.weights.shape, self.sums
        fit = (sums.squares - jnp.sum(self.right_side * self.weights)) / self.penalty
        volume = self.factors.log_determinant() - m * jnp.log(self.penalty) + sums.log_noise
        missed = (sums.prior - self.captured) / self.penalty
        return (fit + outputs * (volume + missed)) / 2


class CentredSolution(Solution):
    prior: Triangle
    posterior: Triangle
    penalty: Float[Array, ""]

    def explained(self, k: Kernel, Z: Points) -> tuple[Array, Array]:
        features = self.prior.whiten(gram_matrix(k, Z, self.points, self.penalty.dtype).T)
        unsure = self.posterior.whiten(features)
        return jnp.vstack([features, unsure]), jnp.vstack([features, -self.penalty * unsure])


@compiled
def _begin(solver: Nystrom, problem: Problem, rows: int, precision: Array) -> CentreBasis:
    return solver._basis(problem.system(), rows, precision)


@compiled
def _sum_chunk(solver: Nystrom, chunk: Problem, basis: CentreBasis) -> Sums:
    return sum_rows(chunk.system(), solver._centres(chunk.dtype), basis, Devices(solver.mesh))


_add = compiled(Sums.plus)


@compiled
def _conclude(solver: Nystrom, problem: Problem, basis: CentreBasis, sums: Sums) -> Solution:
    return _Reduced.of(basis, sums, problem.system()).solution(solver._centres(problem.dtype))
