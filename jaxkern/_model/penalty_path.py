"""Solutions for many penalties from one eigendecomposition."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxkern._data.arguments import per_row
from jaxkern._data.naming import read_problem
from jaxkern._data.problem import Problem
from jaxkern._errors import InputError, PrecisionWarning, warn
from jaxkern._kernel.base import Kernel
from jaxkern._linalg.spectral import SpectralFactors
from jaxkern._measurements.evaluation import gram_matrix
from jaxkern._measurements.sets import by_point
from jaxkern._points.conversion import as_numbers
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.guarded import poisoned
from jaxkern._runtime.tracing import is_concrete
from jaxkern.solvers import Eigen
from jaxkern.solvers._choice import choose
from jaxkern.solvers._report import direct_report
from jaxkern.solvers._solver import raise_if_failed


class PenaltyPath(eqx.Module):
    """The result of `jk.penalty_path`, with one row for each penalty."""

    coefficients: Float[Array, "penalties n ..."]
    leave_one_out: Float[Array, " penalties"]
    best_penalty: Float[Array, ""]


def penalty_path(k: Kernel, X: Any, y: Any, penalties: Any) -> PenaltyPath:
    """Solve the ridge problem for each of `penalties`, sharing one decomposition.

    That takes O(n³) time once, and O(n²) for each penalty. The result has `.coefficients`, of shape
    `(len(penalties), *y.shape)`; `.leave_one_out`, the mean squared leave-one-out error of each;
    and `.best_penalty`, where that is least.

    >>> path = jk.penalty_path(jk.gaussian(), [0, 1, 2, 3], [0, 1, 2, 3], [0.125, 100.0])
    >>> float(path.best_penalty)
    0.125
    """
    penalties = as_numbers(penalties, "penalties")
    if penalties.ndim != 1 or not penalties.size:
        raise InputError(f"penalties must be a list of numbers, not of shape {penalties.shape}.")
    penalties = per_row(penalties, "penalties", len(penalties))
    problem = read_problem(k, X, y, 0.0)[0]
    solver = choose(Eigen(), problem)
    path, solved = _path(problem, penalties)
    if is_concrete((solved, penalties)) and not np.all(ok := np.asarray(solved)):
        worst = np.max(np.asarray(penalties)[~ok])
        if not ok.any():
            raise_if_failed(solver, problem.changed(penalty=worst), direct_report(False, worst))
        warn(
            f"In {problem.dtype} the system is singular at penalties up to {worst:.3g}. Their "
            "coefficients are NaN, and their leave-one-out errors infinite.",
            PrecisionWarning,
        )
    return path


@compiled
def _path(problem: Problem, penalties: Array) -> tuple[PenaltyPath, Bool[Array, " penalties"]]:
    system, penalties = problem.system(), penalties.astype(problem.dtype)
    spectrum = SpectralFactors.of(gram_matrix(system.kernel, system.points, None, system.dtype))

    @jax.checkpoint
    def at_penalty(penalty: Array) -> tuple[Array, Array, Array]:
        factors = spectrum.shifted(penalty)
        coefficients = poisoned(factors.solve(system.targets), factors.is_definite())
        error = jnp.mean((coefficients / factors.inverse_diagonal()[:, None]) ** 2)
        shaped = by_point(coefficients.reshape(problem.targets.shape), problem.points)
        return shaped, error, jnp.isfinite(error)

    coefficients, errors, ok = jax.lax.map(at_penalty, penalties)
    errors = jnp.where(ok, errors, jnp.inf)
    best = penalties[jnp.argmin(errors)]
    return PenaltyPath(coefficients, errors, poisoned(best, ok.any())), ok
