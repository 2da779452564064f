"""The solver for kernels with explicit features."""

import math
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxkern._data.problem import Problem
from jaxkern._data.system import System
from jaxkern._errors import InputError
from jaxkern._kernel.base import Kernel
from jaxkern._measurements.evaluation import gram_diagonal, gram_matrix, measure
from jaxkern._parameters.stored import replace
from jaxkern._points.precision import cast, or_use_float64
from jaxkern._points.sets import Points, count, take
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.blocks import map_blocks
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.device import device_in_use
from jaxkern._runtime.guarded import reciprocal, safe_sqrt
from jaxkern._runtime.mesh import Devices
from jaxkern.features._explicit import Expansion, TooManyFeatures, feature_matrix, without_features
from jaxkern.solvers._low_rank.factor import LowRankFactor
from jaxkern.solvers._low_rank.feature_basis import FeatureBasis, conditioned_basis, sum_features
from jaxkern.solvers._low_rank.gram import LowRankGram
from jaxkern.solvers._low_rank.groups import Levels, are_known, levels_of, with_indicators
from jaxkern.solvers._low_rank.sparse_basis import SparseBasis
from jaxkern.solvers._low_rank.sums import rows_per_block, sum_rows, with_one_penalty
from jaxkern.solvers._posterior import BY_ROW, Posterior, by_query_blocks, normal_draws
from jaxkern.solvers._report import Report
from jaxkern.solvers._solver import Solver

_MATRICES = 24  # How many p × p arrays a solve holds at once, its blocks of rows included.


class Primal(Solver):
    """The exact solver for a kernel with p explicit features: w = (ΦᵀΦ + penalty I)⁻¹Φᵀy.

    It takes O(n p²) time and O(n + p²) memory, and is the default when p is below n. Features are
    found for `linear`, `polynomial`, `geometric(p)`, `constant` and the `from_…` constructions,
    through every combinator but `exp`. A `group` has a feature for each level of the training rows,
    unless those are traced, and these sparse features take O(n + p³) time. A penalty of 0 gives
    ordinary least squares, if the features are independent; penalties by row must be all positive
    or all 0.

    >>> model = jk.ridge(jk.linear(), [1.0, 2.0], [2.0, 4.0], 5.0)
    >>> model.solver, round(float(model.feature_weights[0]), 4)
    (Primal(), 1.0)
    """

    _levels: Levels = ()

    def __init__(self) -> None:
        self._levels = ()

    def __repr__(self) -> str:
        return "Primal()"

    def configured(self, problem: Problem) -> Self:
        self = replace(self, _levels=levels_of(problem, self._levels))
        problem = problem.changed(kernel=with_indicators(problem.kernel, self._levels))
        if (part := without_features(problem.kernel)) is not None:
            raise InputError(
                f"Primal needs a kernel with finitely many explicit features, and {part} has none. "
                "Use another solver, or approximate the kernel by jk.from_features of "
                "jk.features.nystrom or jk.features.fourier."
            )
        if not has_at_most(problem, math.inf):
            raise InputError(
                f"The kernel has more than {_most_features(problem):,} features, too many for "
                f"Primal in {device_in_use(problem).bytes / 1e9:,.1f} GB of memory. Use "
                "jk.solvers.Cholesky() or jk.solvers.ConjugateGradient()."
            )
        return self

    def factor(self, system: System) -> "PrimalFactor":
        inner = _with_features(system, self._levels)
        summed = sparse.checked_sums if (sparse := SparseBasis.of(inner)) else sum_features
        basis, sums, is_regular = summed(with_one_penalty(inner))
        factor = PrimalFactor.of(inner, basis, sums, Devices(None))
        is_regular &= are_known(self._levels, system.kernel, system.points)
        return replace(factor, system=system, report=factor.report.fail_unless(is_regular))

    def gram(self, system: System) -> LowRankGram:
        inner = _with_features(system, self._levels)
        basis = SparseBasis.of(inner) or conditioned_basis(with_one_penalty(inner))
        return LowRankGram.of(self, system, inner, basis)

    def posterior(self, factor: Any, solution: tuple[Array, Report] | None = None) -> Posterior:
        basis, weights, coefficients = factor.basis, factor.basis.transformed(factor.weights), None
        if not basis.is_costly:  # Else two more passes would take longer than the solve.
            weights, coefficients = factor.refined()
        root = factor.cholesky.triangle.unwhiten(jnp.eye(basis.size, dtype=weights.dtype))
        spread = safe_sqrt(factor.scaled.penalty) * basis.transformed(root)
        return PrimalPosterior(factor.report, weights, spread, coefficients, self._levels)

    def least_penalty(self, rows: int, dtype: np.dtype) -> float:
        """Rounding acts on the features here, and so squared on the kernel."""
        return (8 * super().least_penalty(rows, dtype)) ** 2

    def _failure(self, problem: Problem, report: Report) -> str:
        return (
            f"The features of {len(problem.present_rows()):,} rows, with a least penalty of "
            f"{np.min(np.asarray(problem.penalty)):.3g}, give a singular system in "
            f"{problem.dtype}. Primal needs positive penalties for dependent features, for "
            "objectives, and where penalties differ by row. Raise the penalty, or pass "
            "solver=jk.solvers.Eigen() for the least-squares solution"
            f"{or_use_float64(problem.dtype)}."
        )


class PrimalFactor(LowRankFactor):
    """The factor of a system with explicit features. The weights of those are T z."""

    basis: FeatureBasis

    def likelihood_terms(self) -> tuple[Array, Array, Report]:
        """From the residuals, since the sums would cancel where the fit is close."""
        fitted = self.basis.fitted(self.scaled, self.weights)
        misfit = jnp.sum((self.scaled.right_side() - fitted) ** 2) / self.scaled.penalty
        norm = jnp.sum(self.basis.transformed(self.weights) ** 2)
        return misfit + norm, self.log_det(), self.report

    def refined(self) -> tuple[Float[Array, "p q"], Float[Array, "n q"]]:
        """The weights w and the coefficients a, with Φᵀa = w to rounding.

        In a = weight × residual / penalty, a small penalty magnifies the rounding of the residuals.
        One step of refinement removes the part of it that the function would show.
        """
        system, basis = self.scaled, self.basis
        plain, roots = replace(basis, transform=None), system.root_weights()[:, None]
        fitted = lambda w: plain.fitted(system, w)
        weights = basis.transformed(self.weights)
        x = (system.right_side() - fitted(weights)) * reciprocal(system.penalty)
        targets = reciprocal(roots) * x
        implied = sum_rows(replace(system, targets=targets), plain, self.devices).targets
        step = basis.transformed(self.cholesky.solve(basis.transposed(implied - weights)))
        return weights + system.penalty * step, roots * (x - fitted(step))


class PrimalPosterior(Posterior):
    """The posterior of the weights of the features, which predicts without the rows.

    What the features miss of a new group is independent of the data, and keeps its prior.
    """

    weights: Float[Array, "p q"]
    spread: Float[Array, "p p"]  # Times its transpose, their covariance.
    coefficients: Float[Array, "n q"] | None = eqx.field(metadata=BY_ROW)
    levels: Levels = ()

    feature_weights = property(lambda self: self.weights)

    @property
    def numbers_per_query(self) -> int:
        return 2 * len(self.weights)

    def expansion(self, system: System) -> Float[Array, "n q"]:
        known, inner = self.coefficients, _with_features(system, self.levels)
        return Primal().factor(inner).refined()[1] if known is None else known

    def mean(self, system: System, Z: Points) -> Float[Array, "m q"]:
        return self._applied(system, Z, self.weights)

    def variance(self, system: System, Z: Points) -> Float[Array, " m"]:
        def of_block(block: Points) -> Array:
            missed = self._missed(system, lambda k: gram_diagonal(k, block, system.dtype))
            return jnp.sum(self.uncertain_features(system, block) ** 2, axis=1) + missed

        return by_query_blocks(of_block, Z, self.numbers_per_query, system.dtype)

    def covariance(self, system: System, Z: Points) -> Float[Array, "m m"]:
        root = self.uncertain_features(system, Z)
        return dot(root, root.T) + self._missed(
            system, lambda k: gram_matrix(k, Z, None, root.dtype)
        )

    def centred_samples(self, system: System, Z: Points, draws: int, key: PRNGKeyArray) -> Array:
        noise = jax.random.normal(key, (len(self.spread), draws), system.dtype)
        known = self._applied(system, Z, dot(self.spread, noise))
        if not self.levels:
            return known
        missed = lambda: self._missed(system, lambda k: gram_matrix(k, Z, None, system.dtype))
        with_new = lambda: known + normal_draws(missed(), draws, jax.random.fold_in(key, 1))
        return jax.lax.cond(are_known(self.levels, system.kernel, Z), lambda: known, with_new)

    def paths(self, system: System, prior: Kernel, weights: Array, key: PRNGKeyArray) -> Any:
        return self.weights, dot(self.spread, weights)

    def uncertain_features(self, system: System, Z: Points) -> Float[Array, "m p"]:
        """Features whose weights are standard normal, given the data."""
        return self._applied(system, Z, self.spread)

    def _applied(self, system: System, Z: Points, matrix: Float[Array, "p r"]) -> Array:
        """The features of `Z` times `matrix`."""
        k = _with_features(system, self.levels).kernel
        block = lambda rows: dot(feature_matrix(k, take(Z, rows), system.dtype), matrix)
        return map_blocks(block, count(Z), rows_per_block(len(matrix)))

    def _missed(self, system: System, of_kernel: Callable[[Kernel], Array]) -> Any:
        known = _with_features(system, self.levels).kernel
        return of_kernel(system.kernel) - of_kernel(known) if self.levels else 0


def _with_features(system: System, levels: Levels) -> System:
    return replace(system, kernel=with_indicators(system.kernel, cast(levels, system.dtype)))


def has_levels(solver: Solver) -> bool:
    """Whether it serves only the groups of the rows that it was configured for."""
    return isinstance(solver, Primal) and bool(solver._levels)


def finite_kernel(solver: Solver, k: Kernel) -> Kernel:
    """The kernel whose features `feature_weights` are for."""
    return with_indicators(k, solver._levels) if isinstance(solver, Primal) else k


def has_at_most(problem: Problem, features: float) -> bool:
    """Whether the kernel has explicit features, no more than these, and few enough to fit."""
    if without_features(k := with_indicators(problem.kernel, levels_of(problem))) is not None:
        return False
    most, first = _most_features(problem), take(problem.points, np.arange(1))
    return _count_features(k, first, problem.dtype, most) <= min(features, most)


def _most_features(problem: Problem) -> int:
    return math.isqrt(int(device_in_use(problem).bytes) // (_MATRICES * problem.dtype.itemsize))


@compiled
def _count_features(k: Kernel, X: Points, dtype: np.dtype, most: int) -> float:
    """This reads shapes alone, and is compiled so that its answer is remembered."""
    k, X = cast((k, X), dtype)
    try:
        return measure(Expansion(dtype, most=most).features(k), X, dtype).shape[1]
    except TooManyFeatures:
        return math.inf
