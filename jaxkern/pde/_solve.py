"""Solving a set of equations."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxkern._data.arguments import per_row
from jaxkern._errors import ConvergenceWarning, InputError, PrecisionWarning, SolveError, warn
from jaxkern._kernel.base import Kernel, output_shape, require_kernel
from jaxkern._model.history import History
from jaxkern._model.model import Model, annotated, solved_of
from jaxkern._parameters.stored import replace
from jaxkern._points.conversion import whole_number
from jaxkern._points.precision import cast, or_use_float64, working_dtype
from jaxkern._points.sets import conform
from jaxkern._runtime.progress import showing_progress
from jaxkern._runtime.tracing import require_untraced
from jaxkern.pde._equation import UNDER_A_TRACE, Equation
from jaxkern.pde._learning import learn_kernel
from jaxkern.pde._linearised import linearise
from jaxkern.pde._newton import Iterate, iterate, jets_of
from jaxkern.solvers import Cholesky
from jaxkern.solvers._choice import matched
from jaxkern.solvers._solver import Solver

_MOST_STEPS = 50
_LEARNING_ROUNDS, _LEAST_GAIN = 4, 1.0
_POOR_MISFIT, _USELESS_MISFIT = 1e-2, 0.5
_POOR_EXCESS = 4.0  # In standard errors of the root mean square, which is at most about 1.


def solve(
    k: Kernel,
    equations: Sequence[Equation],
    *,
    penalty: Any = None,
    initial: Callable[[Any], Any] | None = None,
    steps: int | None = None,
    learn: bool = False,
    solver: Solver | None = None,
    progress: bool | None = None,
) -> Model:
    """The function of least norm that satisfies the equations at their points, as a `Model`.

    A linear problem takes one ridge solve, and a nonlinear one damped Gauss-Newton steps.
    `report.steps` counts them, and `history` holds the relative residual after each. If no
    equation has noise and there is no `penalty`, the kernel's amplitude does not affect the
    solution, and `variance` is that under the likeliest amplitude.

    Args:
        k: A kernel that is smooth enough for the derivatives that appear. One from `jk.outputs`
            makes the unknown a vector: that of a system, or a solution beside a coefficient.
        equations: From `jk.pde.equation`: the equation itself, boundary conditions, observations.
        penalty: A number or one for each row, added to the noise. `None` is 1e-12 of each row's
            diagonal entry, or 1e-5 in float32. `model.penalty` shows the sum.
        initial: The function to start from, such as an earlier solution; 0 by default.
        steps: The most steps; 50 if `None`.
        learn: Whether to learn the kernel too, by the likelihood of the linearised equations.
        solver: One from `jk.solvers`, for each step; `Cholesky` if `None`. Learning the kernel
            always takes `Cholesky`.
        progress: Whether to show a bar. `None` shows it on a terminal or in a notebook.

    >>> inside, edge = jk.pde.box(0.0, 1.0, 10, 2)
    >>> growth = jk.pde.equation(lambda u, x: jax.grad(u)(x) - u(x), inside)
    >>> start = jk.pde.equation(lambda u, x: u(x) - 1, edge[:1])
    >>> round(float(jk.pde.solve(jk.gaussian(), [growth, start])(1.0)), 1)
    2.7
    """
    require_kernel(k)
    equations = _checked(equations)
    require_untraced((k, equations, penalty), "pde.solve", UNDER_A_TRACE)
    outputs = output_shape(k, equations[0].residual.points)
    equations = [equation.for_outputs(outputs) for equation in equations]
    solver = matched(solver, (equations[0].columns,)) or Cholesky()
    limit = _MOST_STEPS if steps is None else whole_number(steps, "steps", 1)
    if penalty is not None:
        penalty = jnp.asarray(per_row(penalty, "penalty", sum(e.residual.rows for e in equations)))
    if initial is None:
        jets = [jnp.zeros(e.jet_shape, e.noise.dtype) for e in equations]
    elif callable(initial):
        jets = jets_of(equations, initial)
    else:
        raise InputError(f"initial must be a function of a point, not {initial!r}.")

    with showing_progress(progress):
        if learn:  # A poor kernel may not converge, so the first one is learned before any step.
            k, _ = learn_kernel(k, linearise(equations, jets), penalty, widely=True)
        result = iterate(k, equations, jets, penalty, limit, solver)
        for turn in range(_LEARNING_ROUNDS if learn and len(result.history) > 1 else 0):
            k, gain = learn_kernel(k, result.linear, penalty, widely=turn == 0)
            result = iterate(k, result.equations, result.jets, penalty, limit, solver)
            if gain < _LEAST_GAIN:
                break
    _judge(result, is_own_limit=steps is None, has_penalty=penalty is not None)
    model = result.model
    report = replace(model.report, steps=jnp.asarray(len(result.history)))
    history = History.of(result.history, report.residual.dtype)
    solved = solved_of(model)
    units = solved.units * (_deviation(result) if penalty is None else 1)
    posterior = replace(solved.posterior, report=report)
    return annotated(model, history=history, posterior=posterior, units=units)


def _deviation(result: Iterate) -> float:
    """The likeliest factor on the prior's deviation, which puts the bands in the solution's units.

    Only noise gives the amplitude a meaning. Without any, it has no effect on the solution.
    """
    linear, coefficients = result.linear, np.asarray(result.model.coefficients, float).ravel()
    square = np.mean(np.asarray(linear.targets, float) * coefficients)
    return 1.0 if np.any(linear.noise) or not square > 0 else math.sqrt(square)


def _checked(equations: Any) -> list[Equation]:
    listed = [equations] if isinstance(equations, Equation) else list(equations)
    if not listed or not all(isinstance(item, Equation) for item in listed):
        raise InputError("equations must be a list of one or more results of jk.pde.equation.")
    for number, item in enumerate(listed):
        conform(item.residual.points, listed[0].residual.points, f"Equation {number}", "equation 0")
    if len(names := {item.columns for item in listed} - {None}) > 1:
        raise InputError(f"The frames have different columns, or another order: {names}.")
    return cast(listed, working_dtype([item.residual.points for item in listed]))


def _judge(result: Iterate, *, is_own_limit: bool, has_penalty: bool) -> None:
    is_single = (dtype := result.linear.targets.dtype) == np.float32
    misses = f"The solution leaves {result.misfit:.1%} of the equations unmet."
    advice = "Check that they have a solution, and try a shorter lengthscale or an initial function"
    advice += or_use_float64(dtype) + "."
    observed = np.count_nonzero(result.linear.noise)
    if observed and result.excess > 1 + _POOR_EXCESS / math.sqrt(2 * observed):
        warn(
            f"The solution misses the observations by {result.excess:.3g} times their noise. It "
            "may be a local minimum, so pass an initial function near the data; or the noise or "
            "the kernel's amplitude is too small.",
            ConvergenceWarning,
        )
    if not result.is_converged:
        if is_own_limit:
            warn(
                f"pde.solve had not converged after {_MOST_STEPS} steps. {misses} {advice}",
                ConvergenceWarning,
            )
    elif has_penalty:  # The caller chose how closely to fit.
        if result.misfit > _USELESS_MISFIT:
            warn(f"{misses} Lower the penalty. {advice}", ConvergenceWarning)
    elif result.misfit > _USELESS_MISFIT:
        raise SolveError(f"{misses} {advice}")
    elif result.misfit > _POOR_MISFIT:
        warn(f"{misses} {advice}", PrecisionWarning if is_single else ConvergenceWarning)
