"""The solver for kernels with explicit features."""

import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxkern._errors import InputError
from jaxkern._kernel.base import Kernel
from jaxkern._measurements.evaluation import measure
from jaxkern._points.precision import cast, or_use_float64
from jaxkern._points.sets import Points, count, take
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.blocks import map_blocks
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.device import device_in_use
from jaxkern._runtime.guarded import poisoned
from jaxkern.features._explicit import Expansion, TooManyFeatures, without_features
from jaxkern.solvers._least_squares import LeastSquares, rows_per_block
from jaxkern.solvers._problem import Problem, System
from jaxkern.solvers._protocol import Solver
from jaxkern.solvers._solution import ExactSolution, Report, Solution, direct_report

_MATRICES = 24  # How many p × p arrays a solve holds at once, its blocks of rows included.


class PrimalSolution(ExactSolution):
    primal: Float[Array, "p q"]
    spread: Float[Array, "p p"]  # spread @ spread.T is the posterior covariance of the weights.

    @property
    def feature_weights(self) -> Float[Array, "p q"]:
        return self.primal

    @property
    def numbers_per_query(self) -> int:
        return 2 * len(self.primal)

    def numbers_in_sampling(self, queries: int) -> int:
        return queries

    def _applied(self, k: Kernel, Z: Points, matrix: Float[Array, "p r"]) -> Float[Array, "m r"]:
        """The features of `Z` times `matrix`."""
        phi = Expansion(matrix.dtype).features(k)
        block = lambda rows: dot(measure(phi, take(Z, rows), matrix.dtype), matrix)
        return map_blocks(block, count(Z), rows_per_block(len(matrix)))

    def features(self, k: Kernel, Z: Points) -> Float[Array, "m p"]:
        return measure(Expansion(self.spread.dtype).features(k), Z, self.spread.dtype)

    def predict(self, k: Kernel, Z: Points) -> Float[Array, "m q"]:
        return self._applied(k, Z, self.primal)

    def explained(self, k: Kernel, Z: Points) -> tuple[Array, Array]:
        prior = self.features(k, Z)
        left = dot(prior, self.spread)
        return jnp.hstack([prior, left]).T, jnp.hstack([prior, -left]).T

    def variance(self, k: Kernel, Z: Points) -> Float[Array, " m"]:
        return jnp.sum(self._applied(k, Z, self.spread) ** 2, axis=1)

    def covariance(self, k: Kernel, Z: Points) -> Float[Array, "m m"]:
        root = self._applied(k, Z, self.spread)
        return dot(root, root.T)

    def deviations(self, k: Kernel, Z: Points, draws: int, key: PRNGKeyArray) -> Array:
        noise = jax.random.normal(key, (len(self.spread), draws), self.spread.dtype)
        return self._applied(k, Z, dot(self.spread, noise))


class Primal(Solver):
    """The exact solver for a kernel with p explicit features: w = (ΦᵀΦ + penalty I)⁻¹Φᵀy.

    It takes O(n p²) time and O(n + p²) memory, and is the default when p is below n. Features are
    found for `linear`, `polynomial`, `geometric(p)`, `constant` and the `from_…` constructions,
    through every combinator but `exp`. A penalty of 0 gives ordinary least squares, if the
    features are independent; penalties by row must be all positive or all 0.

    >>> model = jk.ridge(jk.linear(), [1.0, 2.0], [2.0, 4.0], 5.0)
    >>> model.solver, round(float(model.feature_weights[0]), 4)
    (Primal(), 1.0)
    """

    def _settled(self, problem: Problem) -> Self:
        if (part := without_features(problem.kernel)) is not None:
            raise InputError(
                f"Primal needs a kernel with finitely many explicit features, and {part} has none. "
                "Use another solver, or approximate the kernel by jk.from_features of "
                "jk.features.nystrom or jk.features.fourier."
            )
        if not has_at_most(problem, math.inf):
            raise InputError(
                f"The kernel has more than {_most_features(problem):,} features, too many for "
                f"Primal in {device_in_use().bytes / 1e9:,.1f} GB of memory. Use "
                "jk.solvers.Cholesky() or jk.solvers.ConjugateGradient()."
            )
        return self

    def _solve(self, system: System) -> Solution:
        fit = LeastSquares(system)
        weights, coefficients = fit.refined()
        report, weights = direct_report(fit.ok, fit.residual), poisoned(weights, fit.ok)
        return PrimalSolution.of(system, coefficients, report, weights, fit.spread())

    def _negative_log_likelihood(self, system: System, key: PRNGKeyArray) -> tuple[Array, Report]:
        fit = LeastSquares(system)
        misfit = jnp.sum(fit.precisions[:, None] * fit.errors() ** 2)
        value = system.negative_log_likelihood(
            misfit / fit.ridge + jnp.sum(fit.weights**2),
            fit.log_determinant() + jnp.sum(jnp.log(system.shifts())),
        )
        return value, direct_report(fit.ok & (fit.ridge > 0), fit.residual)

    def _leave_one_out(self, system: System) -> tuple[Array, Array, Report]:
        fit = LeastSquares(system)
        b = (system.roots() / system.shifts())[:, None] * fit.errors()
        freedom = 1 - fit.leverages()
        ok = fit.ok & (fit.ridge > 0) & jnp.all(freedom > 4 * float(jnp.finfo(system.dtype).eps))
        return b, freedom / system.shifts(), direct_report(ok, fit.residual)

    def _failure(self, problem: Problem, report: Report) -> str:
        return (
            f"The features of {problem.rows:,} rows, with a least penalty of "
            f"{np.min(np.asarray(problem.penalty)):.3g}, give a singular system in "
            f"{problem.dtype}. Primal needs positive penalties for dependent features, for "
            "objectives, and where penalties differ by row. Raise the penalty, or pass "
            "solver=jk.solvers.Eigen() for the least-squares solution"
            f"{or_use_float64(problem.dtype)}."
        )


def has_at_most(problem: Problem, features: float) -> bool:
    """Whether the kernel has explicit features, no more than these, and few enough to fit."""
    if without_features(problem.kernel) is not None:
        return False
    most = int(min(features, _most_features(problem)))
    first = take(problem.points, np.arange(1))
    return _count_features(problem.kernel, first, problem.dtype, most) <= most


def _most_features(problem: Problem) -> int:
    return math.isqrt(int(device_in_use().bytes) // (_MATRICES * problem.dtype.itemsize))


@compiled
def _count_features(k: Kernel, X: Points, dtype: np.dtype, most: int) -> float:
    """This reads shapes alone, and is compiled so that its answer is remembered."""
    k, X = cast((k, X), dtype)
    try:
        return measure(Expansion(dtype, most=most).features(k), X, dtype).shape[1]
    except TooManyFeatures:
        return math.inf
