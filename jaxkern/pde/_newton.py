"""Damped Gauss-Newton steps: linearise, solve by ridge, and repeat.

The method is that of Chen, Hosseini, Owhadi and Stuart (2021), "Solving and learning nonlinear PDEs
with Gaussian processes".
"""

import collections
import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxkern._errors import InputError, SolveError
from jaxkern._kernel.base import Kernel
from jaxkern._measurements.evaluation import gram_product
from jaxkern._measurements.functionals import ScalarFunction
from jaxkern._measurements.sets import Measurements, outputs_of
from jaxkern._model.model import Model, solved_of
from jaxkern._model.ridge import ridge
from jaxkern._parameters.user_functions import one_number
from jaxkern._points.precision import cast
from jaxkern._points.sets import Points
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.progress import progress_bar
from jaxkern.pde._equation import Equation
from jaxkern.pde._linearised import Jets, Linearised, linearise, move
from jaxkern.solvers._solver import Solver

_TOLERANCE = {4: 1e-5, 8: 1e-11}  # What the linear model may miss, by the size of a float.
_HARMLESS = 1e-3  # A step is never damped for missing less than this.
_LENGTHS = 0.5 ** np.arange(12)


class Iterate(NamedTuple):
    """Where the steps have led."""

    equations: list[Equation]
    model: Model
    jets: Jets
    linear: Linearised
    history: list[float]  # After each step, the size of the residuals over that of the targets.
    misfit: float  # The same for the rows without noise, at the end.
    excess: float  # The root mean square of the other residuals, in deviations of their noise.
    is_converged: bool


def iterate(
    k: Kernel,
    equations: list[Equation],
    jets: Jets,
    penalty: Array | None,
    steps: int,
    solver: Solver,
) -> Iterate:
    history: list[float] = []
    recent: collections.deque[Array] = collections.deque(maxlen=3)
    missed, is_converged = np.inf, False
    with progress_bar("solving", None) as bar:
        while len(history) < steps and not is_converged:
            linear = linearise(equations, jets)
            _require_finite(linear, len(history))
            sizes, penalties = _sizes_and_penalties(k, linear, penalty)
            model = ridge(k, linear.rows, linear.targets, penalties, solver=solver)
            expansion = solved_of(model).points, model.coefficients.ravel()
            new = _jets_of_expansion(equations, k, *expansion)

            # Newton's residual may well rise for a step, so only a rise over several is damped.
            recent.append(linear.residuals)
            size, missed_before = _relative_size(linear, sizes), missed
            allowed = max(_HARMLESS, *map(size, recent))
            is_last = len(history) + 1 == steps  # The model that is returned is a whole step.
            for length in _LENGTHS[: 1 if is_last else None].astype(sizes.dtype):
                moved, residuals, unforeseen = move(
                    equations, linear, jets, new, jnp.asarray(length)
                )
                if (missed := size(unforeseen)) <= length * allowed:
                    break
            tolerance = _TOLERANCE[sizes.dtype.itemsize]
            is_rounding = missed_before <= missed <= np.sqrt(tolerance)
            is_foreseen = bool(length == 1 and (missed <= tolerance or is_rounding))
            is_converged = is_foreseen and _has_settled(equations, linear, jets, moved, tolerance)
            jets = moved
            history.append(size(residuals))
            bar.set_postfix(residual=f"{history[-1]:.2g}", refresh=False)
            bar.update()
    if _misses_a_term(equations, k, *expansion, new):
        # Probes can miss a term that acts only in a window, so go on with every derivative.
        equations = [equation.complete() for equation in equations]
        jets = _jets_of_expansion(equations, k, *expansion)
        residuals, is_converged = linearise(equations, jets).residuals, False
        history[-1] = size(residuals)
        if len(history) < steps:
            rest = iterate(k, equations, jets, penalty, steps - len(history), solver)
            return rest._replace(history=history + rest.history)
    misfit = size(np.where(is_noisy := np.asarray(linear.noise) > 0, 0, residuals))
    squares = np.asarray(residuals)[is_noisy] ** 2 / np.asarray(penalties)[is_noisy]
    excess = float(np.sqrt(squares.sum() / max(1, len(squares))))
    return Iterate(equations, model, jets, linear, history, misfit, excess, is_converged)


def _has_settled(
    equations: list[Equation], linear: Linearised, old: Jets, new: Jets, tolerance: float
) -> bool:
    """Whether a step that the linear model foresaw was short, or has left that model as it was.

    A product of two unknowns is linear while one of them stays 0. So a long step can be foreseen
    exactly, and yet lead to where the equations have other slopes.
    """
    before, after = (np.concatenate([np.ravel(jet) for jet in jets]) for jets in (old, new))
    if np.abs(after - before).max() <= tolerance**0.25 * np.abs(after).max():
        return True
    pairs = zip(linear.rows.kinds, linearise(equations, new).rows.kinds, strict=True)
    return all(np.array_equal(own.data, other.data) for own, other in pairs)


def _relative_size(linear: Linearised, sizes: Array) -> Callable[[Any], float]:
    """The norm, over that of the targets, with each row in units of its prior deviation."""
    norm = lambda values: float(np.linalg.norm(np.asarray(values, float) / np.sqrt(sizes)))
    scale = norm(linear.targets) or 1.0
    return lambda values: norm(values) / scale


@compiled
def jets_of(equations: list[Equation], u: ScalarFunction) -> Jets:
    dtype, outputs = equations[0].noise.dtype, equations[0].residual.outputs

    def checked(x: Array) -> Array:
        if not outputs:
            return one_number(u(x), dtype, "initial")
        if (value := jnp.asarray(u(x), dtype)).shape not in ((), outputs):
            raise InputError(
                f"initial must return the kernel's {outputs[0]} outputs, not shape {value.shape}."
            )
        return jnp.broadcast_to(value, outputs)

    return [equation.jets(checked) for equation in equations]


@compiled
def _jets_of_expansion(
    equations: list[Equation], k: Kernel, rows: Points, coefficients: Array
) -> Jets:
    return [equation.jets(_expansion(k, rows, coefficients)) for equation in equations]


@compiled
def _misses_a_term(
    equations: list[Equation], k: Kernel, rows: Points, coefficients: Array, jets: Jets
) -> Any:
    u = _expansion(k, rows, coefficients)
    return functools.reduce(
        operator.or_, (e.misses_a_term(u, jet) for e, jet in zip(equations, jets, strict=True))
    )


def _expansion(k: Kernel, rows: Points, coefficients: Array) -> ScalarFunction:
    k, outputs = cast(k, coefficients.dtype), outputs_of(rows)
    at = lambda x: Measurements.of_points(x[None], outputs)
    return lambda x: gram_product(k, at(x), rows, coefficients[:, None]).reshape(outputs)


@compiled
def _sizes_and_penalties(
    k: Kernel, linear: Linearised, penalty: Array | None
) -> tuple[Array, Array]:
    sizes = linear.sizes(k)
    return sizes, linear.penalties(jnp.where(sizes > 0, sizes, 1), penalty)


def _require_finite(linear: Linearised, steps: int) -> None:
    if (is_bad := ~np.isfinite(np.asarray(linear.targets))).any():
        row = is_bad.argmax()
        when = f"after {steps} steps" if steps else "for the initial function"
        raise SolveError(
            f"The residual or its derivative is NaN or infinite at row {row} {when}. Pass an "
            "initial function, 0 by default, that is near a solution and in its domain."
        )
