"""The approximate solver for millions of rows."""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, PRNGKeyArray

from jaxkern._combinators.inputs import Warped
from jaxkern._data.noise import Noise
from jaxkern._data.problem import Problem
from jaxkern._data.system import System
from jaxkern._errors import InputError, PrecisionWarning, warn
from jaxkern._kernel.algebra import Scaled
from jaxkern._kernel.base import Kernel
from jaxkern._linalg.cholesky import Triangle
from jaxkern._measurements.evaluation import gram_matrix
from jaxkern._measurements.gram import diagonal
from jaxkern._measurements.outputs import for_kernel
from jaxkern._measurements.sets import Measurements, plain_points
from jaxkern._parameters.printing import call
from jaxkern._parameters.stored import replace
from jaxkern._points.conversion import as_points, whole_number
from jaxkern._points.frames import ColumnNames, column_names, match_columns
from jaxkern._points.precision import cast, or_use_float64, to_floating, warn_of_lost_digits
from jaxkern._points.sets import Points, conform, count, is_point_set, parts
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.blocks import Blocks, even_edges
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.device import device_in_use
from jaxkern._runtime.guarded import safe_sqrt
from jaxkern._runtime.memory import require_memory
from jaxkern._runtime.mesh import checked_mesh, devices_of
from jaxkern._runtime.progress import progress_bar
from jaxkern._runtime.randomness import or_default
from jaxkern._runtime.tracing import array_module, is_concrete
from jaxkern.features._explicit import feature_matrix
from jaxkern.solvers._diagnosis import NOT_A_KERNEL
from jaxkern.solvers._low_rank.centres import CentreBasis, usual_jitter
from jaxkern.solvers._low_rank.factor import LowRankFactor
from jaxkern.solvers._low_rank.gram import LowRankGram
from jaxkern.solvers._low_rank.sums import Sums, least_positive, sum_rows, with_one_penalty
from jaxkern.solvers._posterior import ExpansionPosterior, Posterior
from jaxkern.solvers._report import Report
from jaxkern.solvers._solver import Solver

_MATRICES, _GRADIENT_MATRICES = 8, 20  # How many m × m arrays are held at once.
_DOUBTFUL_EXCESS = 0.01  # In log likelihood, for each row.
_ROUNDINGS = 3  # In eps of each term of the mean: that of the kernel, and that which the fit saw.
_ROWS_PER_CHUNK = 2**15


class Nystrom(Solver):
    """The best function in the span of m centres, in O(n m²) time and O(m²) memory.

    Rows stream from a NumPy array or memory map, which may be larger than the device's memory. The
    variance includes what the centres miss, and the likelihood is the lower bound of Titsias
    (2009). So that close centres do no harm, their Gram matrix gets a jitter of a few √m eps; the
    variance and the bound account for that too.

    Args:
        centers: The points, or how many rows to draw at random; all rows if there are fewer. Under
            a matrix kernel each centre has all the outputs.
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
        return self._count if self._points is None else plain_points(self._points)

    def __repr__(self) -> str:
        options = {name: vars(self)[name] for name in ("learn_centers", "mesh") if vars(self)[name]}
        size = self._count if self._points is None else count(self.centers)
        return call("Nystrom", size, **options)

    def _matched_to(self, columns: ColumnNames) -> Self:
        if self._points is None:
            return self
        points = match_columns(self._points, self._columns, columns, "centers")
        return replace(self, _points=points, _columns=())

    def configured(self, problem: Problem) -> Self:
        if self._points is None:
            centres = _draw(problem, self._count, self._key)
        else:
            training = plain_points(problem.points)
            centres = conform(self.centers, training, "centers", "X")
            warn_of_lost_digits(centres, problem.dtype, "centers", training=training)
        if self.learn_centers:
            if all(map(is_point_set, parts(centres))):
                raise InputError("Only centres made of numbers can be learned. Drop learn_centers.")
            centres = to_floating(centres, jnp.result_type(float))
        size = count(centres := for_kernel(problem.kernel, centres))
        require_memory(
            _MATRICES * size**2 * problem.dtype.itemsize,
            f"Nystrom with {size:,} centres",
            "Use fewer centres, or jk.solvers.ConjugateGradient(), which needs only O(n) memory.",
            problem,
        )
        if isinstance(centres, Measurements) and is_concrete(centres):
            centres = centres.compacted()
        centres = devices_of(self).place(jax.tree.map(jnp.asarray, centres))
        return replace(self, _count=count(centres), _points=centres, _columns=(), _key=None)

    def factor(self, system: System) -> "NystromFactor":
        inner, basis = self._basis(system)
        sums = sum_rows(with_one_penalty(inner), basis, devices_of(self))
        factor = NystromFactor.of(inner, basis, sums, devices_of(self), exact=False)
        return replace(factor, system=system)

    def gram(self, system: System) -> LowRankGram:
        return LowRankGram.of(self, system, *self._basis(system))

    def _basis(self, system: System) -> tuple[System, CentreBasis]:
        system, centres = _unwarped(system, cast(self._points, system.dtype))
        precision = jnp.sum(system.root_weights() ** 2 / system.penalties())
        basis = CentreBasis.of(system.kernel, centres, system.rows, precision)
        return system, replace(basis, triangle=_if_gradient_fits(basis.triangle))

    def posterior(self, factor: Any, solution: tuple[Array, Report] | None = None) -> Posterior:
        basis, triangle = factor.basis, factor.cholesky.triangle
        centres = cast(self._points, factor.system.dtype)
        fields = basis.triangle.unwhiten(factor.weights), centres, basis.triangle, triangle
        return NystromPosterior(factor.report, *fields, factor.scaled.penalty)

    def least_squares(self, problem: Problem) -> Posterior:
        """Stream the rows to the device in chunks, since the posterior needs only their sums."""
        chunks = Blocks.of(problem.rows, max(_ROWS_PER_CHUNK, self._count) * devices_of(self).count)
        if chunks.number == 1 or not is_concrete((self, problem)):
            return super().least_squares(problem)
        penalties = np.asarray(problem.penalty, problem.dtype)
        if problem.data.errors is not None:  # The penalty may then be 0, and yet the noise is not.
            penalties = penalties + np.asarray(problem.data.errors, problem.dtype) ** 2
        weights = problem.weights
        total = problem.rows if weights is None else np.asarray(weights).sum(dtype=float)
        with np.errstate(divide="ignore"):
            precision = np.asarray(total / penalties.min(), problem.dtype)
        first = problem.take(np.arange(1)).changed(
            noise=Noise(np.asarray(least_positive(penalties))), errors=None
        )
        basis, sums = _basis(self, first, problem.rows, precision), None
        basis = replace(basis, takes_shortcut=bool(basis.takes_shortcut))  # One side is compiled.
        with progress_bar("solving", problem.rows, "row") as bar:
            for start in range(0, problem.rows, chunks.size):
                rows = np.arange(start, start + chunks.size)
                chunk = problem.take(np.minimum(rows, problem.rows - 1))
                weights = (rows < problem.rows) * (1 if chunk.weights is None else chunk.weights)
                chunk = chunk.changed(weights=weights.astype(problem.dtype))
                more = _sum_chunk(self, chunk, basis, first.penalty)
                # The host prepares one chunk ahead of the device. More would fill its memory.
                sums = more if sums is None else _add(jax.block_until_ready(sums), more)
                bar.update(min(chunks.size, problem.rows - start))
        assert sums is not None
        return _conclude(self, first, basis, sums)

    def updated(self, posterior: Any, new: Problem) -> Posterior:
        """The sums of the earlier rows follow from the posterior, so those rows are not needed."""
        return _updated(self, posterior, devices_of(self).place(new))

    def _warn_of_rounding(self, problem: Problem, report: Report, *, is_objective: bool) -> None:
        """The bound counts the jitter as variance that the centres miss, over the penalty."""
        if not is_objective or self._points is None:
            return
        variance = np.mean(np.asarray(diagonal(problem.kernel, cast(self._points, problem.dtype))))
        jitter = usual_jitter(self._count) * np.finfo(problem.dtype).eps * variance
        weights = 1 if problem.weights is None else np.asarray(problem.weights)
        noise = np.asarray(problem.noise.at(problem.points, problem.dtype))
        if (excess := np.mean(jitter * weights / noise) / 2) > _DOUBTFUL_EXCESS:
            warn(
                f"The penalty is so near the rounding of the kernel that the bound may be off by "
                f"{excess:.2g} for each row. Raise the penalty{or_use_float64(problem.dtype)}.",
                PrecisionWarning,
            )

    def _failure(self, problem: Problem, report: Report) -> str:
        return (
            f"The system of {self._count:,} centres is singular in {problem.dtype}. Raise the "
            f"penalty{or_use_float64(problem.dtype)}, or use fewer centres. The likelihood, and "
            f"penalties given row by row, need a penalty above 0. {NOT_A_KERNEL}"
        )


def _unwarped(system: System, centres: Points) -> tuple[System, Points]:
    """The same system on the images of an outer `warp`, if they fit in memory.

    A network then runs once for each row and centre, and not in each pass over the blocks.
    """
    whole = system.kernel
    k = whole.kernel if isinstance(whole, Scaled) else whole
    is_measured = isinstance(system.points, Measurements) or isinstance(centres, Measurements)
    if is_measured or not isinstance(k, Warped):
        return system, centres
    images = k.map_set(centres)
    held = system.rows * sum(part.nbytes for part in jax.tree.leaves(images)) / count(centres)
    if held > device_in_use().budget / 4:
        return system, centres
    inner = k.kernel if k is whole else replace(whole, kernel=k.kernel)
    return replace(system, kernel=inner, points=k.map_set(system.points)), images


@jax.custom_jvp
def _if_gradient_fits(triangle: Triangle) -> Triangle:
    """The identity. Only its derivative rule can tell that a gradient is being taken."""
    return triangle


@_if_gradient_fits.defjvp
def _require_gradient_memory(primals: Any, tangents: Any) -> tuple[Triangle, Triangle]:
    upper = primals[0].upper
    require_memory(
        _GRADIENT_MATRICES * upper.size * upper.dtype.itemsize,
        f"The gradient of Nystrom with {len(upper):,} centres",
        "Learn with fewer centres, and then solve with all of them.",
    )
    return primals[0], tangents[0]


def _draw(problem: Problem, number: int, key: PRNGKeyArray | None) -> Points:
    """One random row from each of `number` equal stretches: distinct, and O(number) work."""
    order, pool = problem.present_points()
    number = min(number, int(pool) if is_concrete(pool) else problem.point_count)
    edges = even_edges(pool, number)
    with jax.ensure_compile_time_eval():
        rows: Any = jax.random.randint(or_default(key), (number,), edges[:-1], edges[1:], jnp.int32)
    xp = array_module((rows, order))
    chosen = xp.asarray(rows) if order is None else xp.asarray(order)[rows]
    return plain_points(problem.take_points(chosen).points)


class NystromFactor(LowRankFactor):
    """The factor of a system whose K is replaced by its projection on the centres."""

    basis: CentreBasis

    def missed_variance(self) -> Float[Array, ""]:
        missed = jnp.sum(self.scaled.prior_variances()) - jnp.trace(self.moments)
        return missed / self.scaled.penalty


class NystromPosterior(ExpansionPosterior):
    """An expansion on the centres. It keeps two m × m factors, and needs none of the rows."""

    coefficients: Float[Array, "m q"]
    points: Points
    prior: Triangle
    posterior: Triangle
    penalty: Float[Array, ""]

    needs_rows = False
    centres = property(lambda self: self.points)

    def explained(self, system: System, Z: Points) -> tuple[Array, Array]:
        """Close centres can have large coefficients that cancel, so their rounding counts too."""
        cross = gram_matrix(system.kernel, Z, self.points, system.dtype).T
        uncertain = self.posterior.whiten(features := self.prior.whiten(cross))
        sizes = jnp.abs(self.coefficients).max(axis=1, keepdims=True)
        eps = float(jnp.finfo(cross.dtype).eps)
        rounding = jax.lax.stop_gradient(_ROUNDINGS * eps * sizes * cross)
        left = jnp.vstack([features, uncertain, rounding])
        return left, jnp.vstack([features, -self.penalty * uncertain, -rounding])

    def uncertain_features(self, system: System, Z: Points) -> Float[Array, "z m"]:
        """Features whose weights are standard normal, given the data."""
        cross = gram_matrix(system.kernel, Z, self.points, system.dtype).T
        return safe_sqrt(self.penalty) * self.posterior.whiten(self.prior.whiten(cross)).T

    def paths(self, system: System, prior: Kernel, weights: Array, key: PRNGKeyArray) -> Any:
        """Each path is moved to a draw of the values at the centres."""
        values = dot(feature_matrix(prior, self.points, system.dtype), weights)
        drawn = self.posterior.unwhiten(jax.random.normal(key, values.shape, system.dtype))
        moves = self.prior.unwhiten(safe_sqrt(self.penalty) * drawn - self.prior.whiten(values))
        return jnp.pad(self.coefficients, [(0, len(weights)), (0, 0)]), jnp.vstack([moves, weights])


@compiled
def _basis(solver: Nystrom, problem: Problem, rows: int, precision: Any) -> CentreBasis:
    k, centres = cast((problem.kernel, solver._points), problem.dtype)
    return CentreBasis.of(k, centres, rows, precision)


@compiled
def _sum_chunk(solver: Nystrom, chunk: Problem, basis: CentreBasis, penalty: Array) -> Sums:
    return sum_rows(with_one_penalty(chunk.system(), penalty), basis, devices_of(solver))


_add = compiled(Sums.plus)


@compiled
def _updated(solver: Nystrom, old: NystromPosterior, problem: Problem) -> Posterior:
    system, upper = with_one_penalty(problem.system(), old.penalty), old.posterior.upper
    basis = CentreBasis(len(upper), old.centres, old.prior, False)
    new, matrix = sum_rows(system, basis, devices_of(solver)), dot(upper.T, upper)
    moments = matrix - old.penalty * jnp.eye(len(upper), dtype=upper.dtype) + new.moments(basis)
    sums = Sums(moments, dot(matrix, dot(old.prior.upper, old.coefficients)) + new.targets)
    return solver.posterior(NystromFactor.of(system, basis, sums, devices_of(solver), exact=False))


@compiled
def _conclude(solver: Nystrom, problem: Problem, basis: CentreBasis, sums: Sums) -> Posterior:
    factor = NystromFactor.of(problem.system(), basis, sums, devices_of(solver), exact=False)
    return solver.posterior(factor)
