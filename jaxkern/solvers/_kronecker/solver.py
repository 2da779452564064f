"""The solver: which factor a system gets, and when its likelihood is estimated."""

import math
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from jaxkern._data.problem import Problem
from jaxkern._data.system import System
from jaxkern._linalg.kronecker import KroneckerSum
from jaxkern._linalg.spectral import require_eigh
from jaxkern._parameters.printing import call
from jaxkern._points.conversion import whole_number
from jaxkern._points.precision import or_use_float64
from jaxkern._runtime.device import device_in_use
from jaxkern._runtime.memory import require_memory
from jaxkern.solvers._diagnosis import NOT_A_KERNEL, warn_of_residual
from jaxkern.solvers._factor import Factor
from jaxkern.solvers._gram import Columns, Gram
from jaxkern.solvers._kronecker.factor import (
    MOST_DENSE_ROWS,
    IterativeGridFactor,
    KroneckerFactor,
    has_even_noise,
    precisions_of,
)
from jaxkern.solvers._kronecker.posterior import KroneckerPosterior
from jaxkern.solvers._kronecker.terms import axis_grams, factored
from jaxkern.solvers._posterior import Posterior
from jaxkern.solvers._report import Report
from jaxkern.solvers._solver import Solver

_PROBES, _PROBES_IN_A_SEARCH = 16, 8
# In gaps times the work of a product. Up to here an exact gradient takes about a second.
_MOST_WORK_IN_A_STEP = 5e9
_MATRICES, _TABLES = 4, 16  # How many a solve holds, of an axis and of the cells.


class Kronecker(Solver):
    """The exact solver on a `jk.grid`, for a `jk.tensor` of kernels, their multiples and sums.

    One product on p × q cells takes O(p³ + q³) time, and g gaps add O(g³ + g² max(p, q)). If the
    gaps' block does not fit in memory, and for sums, weights and losses, it runs conjugate
    gradients. The likelihood of more than 2,000 rows is then an estimate, as `report.estimated`
    says. `learn` also steps on estimates where gaps make the exact gradient slow.

    Args:
        probes: Estimate the likelihood from so many random vectors, even where it could be exact,
            unless the grid is full and needs no iterations. `None` takes 16 where it must.

    >>> X, k = jk.grid(np.arange(30.0), np.arange(40.0)), jk.tensor(jk.matern(1.5), jk.gaussian())
    >>> jk.ridge(k, X, np.ones((30, 40)), 0.1).solver
    Kronecker()
    """

    probes: int | None = eqx.field(static=True)

    def __init__(self, *, probes: int | None = None):
        self.probes = None if probes is None else whole_number(probes, "probes", 1)

    def __repr__(self) -> str:
        return call("Kronecker", **({} if self.probes is None else {"probes": self.probes}))

    def configured(self, problem: Problem) -> Self:
        terms, X = len(factored(problem.kernel, problem.points)), problem.points
        numbers = (_MATRICES + terms) * sum(size**2 for size in X.shape)
        numbers += _TABLES * math.prod(X.shape) * math.prod(problem.outputs)
        advice = "Use shorter axes, or jk.solvers.Vecchia()."
        require_memory(numbers * problem.dtype.itemsize, f"Kronecker on {X}", advice, problem)
        require_eigh(max(X.shape), advice, problem)
        return self

    def for_search(self, problem: Problem) -> Self:
        X = problem.points
        work = len(X.gaps) * math.prod(X.shape) * sum(X.shape)
        is_kept = self.probes or work <= _MOST_WORK_IN_A_STEP
        return self if is_kept else type(self)(probes=_PROBES_IN_A_SEARCH)

    def factor(self, system: System) -> Factor:
        return self.gram(system).factor(system)

    def gram(self, system: System) -> Gram:
        terms = axis_grams(system.kernel, system.points, None, system.dtype)
        return KroneckerGram(self, system, KroneckerSum.of(terms, jnp.zeros((), system.dtype)))

    def posterior(self, factor: Any, solution: tuple[Array, Report] | None = None) -> Posterior:
        return KroneckerPosterior.of(factor, solution)

    def _failure(self, problem: Problem, report: Report) -> str:
        return (
            f"The system on {problem.points} is singular or not positive definite in "
            f"{problem.dtype}: the residual is {float(report.residual):.2g} after "
            f"{int(report.steps)} iterations. Raise the penalty, which with weights must be above "
            f"0{or_use_float64(problem.dtype)}. {NOT_A_KERNEL}"
        )

    def _warn_of_rounding(self, problem: Problem, report: Report, *, is_objective: bool) -> None:
        warn_of_residual(problem, report)


class KroneckerGram(Gram):
    """The matrices of the axes and their eigenvectors, which no weight affects."""

    matrix: KroneckerSum

    def multiply(self, v: Columns) -> Columns:
        return self.system.points.gathered(self.matrix.multiply(self.system.points.scattered(v)))

    def factor(self, system: System) -> Factor:
        gaps, probes, is_even = len(system.points.gaps), self.solver.probes, has_even_noise(system)
        typical = system.penalty if is_even else 1 / jnp.mean(precisions_of(system))
        matrix = self.matrix._replace(shift=typical)
        if is_even and len(matrix.terms) == 1:
            fits = 3 * gaps**2 * system.dtype.itemsize < device_in_use().budget
            return KroneckerFactor(system, matrix, (probes or _PROBES * (not fits)) * (gaps > 0))
        is_small = system.rows <= MOST_DENSE_ROWS
        return IterativeGridFactor(system, matrix, probes or _PROBES * (not is_small))
