"""From an objective to its best position: which starts to try, and with which method."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxkern._data.problem import Problem
from jaxkern._errors import SolveError
from jaxkern._kernel.base import Kernel
from jaxkern._learning.batches import on_device, prepared, spread_evenly
from jaxkern._learning.best_of import Starts, best_of
from jaxkern._learning.default_starts import default_starts
from jaxkern._learning.lbfgs import LBFGS
from jaxkern._learning.means import fitting_mean
from jaxkern._learning.minimise import MOST_STEPS, Record, Search
from jaxkern._learning.objective import Objective, Position, Setting, learned_parts
from jaxkern._learning.other_starts import step_scales
from jaxkern._learning.start import above_floor, first_setting, floor_under, has_floor
from jaxkern._learning.survey import require_distinct_images
from jaxkern._learning.validation import Validation
from jaxkern._learning.variances import Variances
from jaxkern._learning.verdict import Baseline
from jaxkern._parameters.parameter import Parameter
from jaxkern._runtime.mesh import devices_of
from jaxkern._runtime.tracing import array_module, is_concrete, is_tracing, numerics, stop_gradient
from jaxkern.objectives._scores import Score, is_built_in
from jaxkern.solvers._choice import placed
from jaxkern.solvers._solver import Solver

_EXACT = 16  # A mean square of so many roundings of the targets is all rounding.
_ROWS_SAMPLED = 10_000  # They are enough for the variances of the targets and of the columns.


def objective_of(
    score: Score,
    problem: Problem,
    penalty: Parameter,
    solver: Solver,
    floor: float,
    ceiling: float | None = None,
) -> Objective:
    """With its rows on the device. A small problem is padded if absent rows change no score."""
    problem = prepared(devices_of(solver).place(problem))
    is_padded = is_built_in(score) and not penalty.raw.ndim
    rows = on_device(placed(solver, problem) if is_padded else problem)
    start = Setting(penalty=penalty, solver=solver, **learned_parts(problem))
    if not jax.enable_x64.value:  # The kernel may have been made while it was on.
        start = jax.tree.map(_narrowed, start)
    least = np.asarray(floor) if has_floor(penalty) else None
    xp = array_module(y := stop_gradient(problem.targets))
    sizes, eps = xp.abs(xp.asarray(y, jnp.result_type(float))), float(np.finfo(problem.dtype).eps)
    rounding = xp.asarray((eps * xp.where(sizes.any(), sizes.min(), 1)) ** 2)
    size = np.asarray(float(sizes.size))
    return Objective(score, start, rows, least, rounding, size, ceiling=ceiling)


def _narrowed(leaf: Any) -> Any:
    is_wide = is_concrete(leaf) and getattr(leaf, "dtype", None) == np.float64
    return np.asarray(leaf, np.float32) if is_wide else leaf


class Plan(NamedTuple):
    """What `learn` has been asked to do."""

    objective: Objective
    method: Any  # `None` for L-BFGS.
    validation: Validation | None
    steps: int | None
    has_penalty: bool  # Otherwise the start comes from the data.
    is_default: bool  # Whether the user gave no optimizer and no steps, so other starts are tried.

    @property
    def limit(self) -> int:
        return MOST_STEPS if self.steps is None else self.steps


class Outcome(NamedTuple):
    """What a search found, where it began, and what that is to be judged by."""

    record: Record
    first: Position
    scales: Position
    baseline: Baseline | None


@np.errstate(all="ignore")
def search(plan: Plan, watch: Callable[..., Any] | None = None) -> Outcome:
    objective, method, validation, _, has_penalty, is_default = plan
    xp, rows, limit = numerics(), _sample(objective), plan.limit
    if not is_tracing():
        require_distinct_images(rows.kernel, rows)
    mean, mean_scales = fitting_mean(objective.start, rows, may_move=is_default)
    objective = objective._replace(start=objective.start._replace(mean=mean))
    rows = rows.changed(mean=mean)
    variances = Variances.of(rows, objective.start.penalty.raw.ndim == 2)
    least = _EXACT * objective.rounding * xp.asarray(rows.targets).any()
    is_exact = xp.all(variances.about_mean <= least)
    variances = variances._replace(about_mean=xp.where(is_exact, 0, variances.about_mean))
    start, own = first_setting(objective, objective.start, variances, has_penalty=has_penalty)
    objective = _with_floor(objective, start, own, may_raise=is_default)
    first = objective.position(start := above_floor(start, objective.floor, own))
    scales = step_scales(objective, start, rows, own, mean_scales)
    starts, baseline = Starts.of(first[None], limit), None
    if is_default:
        starts, baseline = default_starts(objective, first, rows, variances, has_penalty)
    if is_default and method is not None:  # Descents on batches do not compare, so only one is run.
        each = starts._replace(bars=xp.full_like(starts.bars, -xp.inf))
        best = best_of(Search(objective, LBFGS()), each, 1, MOST_STEPS).best
        starts = Starts.of(best.at.position[None], limit)
    elif is_default and rows.loss is None and has_floor(start.penalty):
        # If the mean and the trend are exact, the likelihood has no maximum, so the start is kept.
        is_barred = is_exact & (xp.arange(len(starts.bars)) > 0)
        starts = starts._replace(bars=xp.where(is_barred, xp.inf, starts.bars))
        limit = xp.where(is_exact, 1, limit)
    descents = Search(objective, method or LBFGS(scales=scales), validation, watch)
    record = best_of(descents, starts, limit, max(plan.limit, MOST_STEPS))
    return Outcome(record, first, scales, baseline)


def _sample(objective: Objective) -> Problem:
    k, _, mean, _, loss, _ = objective.start
    rows = objective.rows.changed(kernel=k, penalty=np.zeros(()), mean=mean, loss=loss)
    return spread_evenly(rows, _ROWS_SAMPLED)


def _with_floor(
    objective: Objective, start: Setting, variances: Variances, *, may_raise: bool
) -> Any:
    if objective.floor is None:
        return objective
    # Targets that do not vary say nothing of the noise, so a later row must still fit in.
    is_constant = variances.about_average <= _EXACT * objective.rounding
    root_eps = np.finfo(objective.rows.dtype).eps ** 0.5
    least = numerics().where(is_constant, root_eps, objective.floor)
    floor = floor_under(start.penalty, least, variances, may_raise=may_raise)
    return objective._replace(floor=floor)


@np.errstate(all="ignore")
def improve(
    objective: Objective,
    kernels: Sequence[Kernel],
    steps: int,
    *,
    trial_steps: int = 1,
    least_gain: float = 0.0,
) -> tuple[Problem, list[float]]:
    """L-BFGS from the best of `kernels`, which differ only in free values, and its history."""
    rows, start = _sample(objective), objective.start
    variances = Variances.of(rows, False)
    objective = _with_floor(objective, start, variances, may_raise=True)
    start = above_floor(start, objective.floor, variances)
    positions: Any = np.stack([objective.position(start._replace(kernel=k)) for k in kernels])
    method = LBFGS(least_gain, scales=step_scales(objective, start, rows, variances, None))
    starts = Starts.of(positions, trial_steps if len(kernels) > 1 else steps)
    best, history, count = best_of(Search(objective, method), starts, steps, MOST_STEPS)
    if not count:
        explain_bad_start(objective, positions[0])
    found = objective.under(best.floor, best.solver).at(objective.free(best.at.position))[0]
    return found, history[:count].tolist()


def explain_bad_start(objective: Objective, position: Any) -> None:
    problem, solver = objective.at(objective.free(position))
    value: Any = objective.score(solver, problem)  # A built-in one raises.
    fault = "gradient of the objective" if np.isfinite(value).all() else "objective"
    raise SolveError(
        f"The {fault} is NaN or infinite at the starting parameters. If the kernel is your "
        "own, jk.check(k, X) tests its gradients; the root of a distance of 0 is often why."
    )
