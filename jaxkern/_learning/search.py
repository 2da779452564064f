"""From an objective to its best position: which starts to try, and with which method."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxkern._data.problem import Problem
from jaxkern._errors import SolveError
from jaxkern._kernel.base import Kernel
from jaxkern._learning.batches import on_device, prepared, spread_evenly
from jaxkern._learning.best_of import Starts, best_of
from jaxkern._learning.lbfgs import LBFGS
from jaxkern._learning.minimise import MOST_STEPS, Record, Search
from jaxkern._learning.objective import Objective, Position, Setting
from jaxkern._learning.other_starts import in_standard_units, other_starts, scaling, step_scales
from jaxkern._learning.start import above_floor, first_setting, floor_under, has_floor
from jaxkern._learning.survey import Survey, require_distinct_images
from jaxkern._learning.validation import Validation
from jaxkern._learning.variances import Variances
from jaxkern._learning.verdict import FAR_OFF, Baseline
from jaxkern._parameters.parameter import Parameter
from jaxkern._runtime.mesh import devices_of
from jaxkern._runtime.tracing import is_concrete, is_tracing, numerics
from jaxkern.objectives._scores import Score, is_built_in
from jaxkern.solvers._choice import placed
from jaxkern.solvers._solver import Solver

_ROWS_SAMPLED = 10_000  # They are enough for the variances of the targets and of the columns.
_FEW_ROWS = 500  # Up to here a descent costs milliseconds, so even a good fit is compared.
_ROWS_TRIED_QUIETLY = 5000  # Past this, a solve at a small penalty can take many iterations.
# In raw parameters. A start so near the user's is not searched again; with few rows, only its copy.
_SAME_START, _NEAR_START = 0.01, math.log(3)


def objective_of(
    score: Score, problem: Problem, penalty: Parameter, solver: Solver, floor: float
) -> Objective:
    """With its rows on the device. A small problem is padded if absent rows change no score."""
    problem = prepared(devices_of(solver).place(problem))
    rows = on_device(
        placed(solver, problem) if is_built_in(score) and not penalty.raw.ndim else problem
    )
    start = Setting(problem.kernel, penalty, problem.mean, solver, problem.loss)
    if not jax.enable_x64.value:  # The kernel may have been made while it was on.
        start = jax.tree.map(_narrowed, start)
    least = np.asarray(floor) if has_floor(penalty) else None
    return Objective(score, start, rows, least, np.asarray(float(problem.targets.size)))


def _narrowed(leaf: Any) -> Any:
    is_wide = is_concrete(leaf) and getattr(leaf, "dtype", None) == np.float64
    return np.asarray(leaf, np.float32) if is_wide else leaf


class Plan(NamedTuple):
    """What `learn` has been asked to do. With no `method` and no `steps` it tries other starts."""

    objective: Objective
    method: Any
    validation: Validation | None
    steps: int | None
    has_penalty: bool  # Otherwise the start comes from the data.

    @property
    def limit(self) -> int:
        return MOST_STEPS if self.steps is None else self.steps


class Outcome(NamedTuple):
    """What a search found, where it began, and what that is to be judged by."""

    record: Record
    first: Position
    baseline: Baseline | None


@np.errstate(all="ignore")
def search(plan: Plan, watch: Callable[..., Any] | None = None) -> Outcome:
    objective, method, validation, steps, has_penalty = plan
    xp, is_default, limit = numerics(), method is None and steps is None, plan.limit
    rows, variances = _sample(objective)
    if not is_tracing():
        require_distinct_images(rows.kernel, rows)
    start, own = first_setting(objective, objective.start, variances, has_penalty=has_penalty)
    objective = _with_floor(objective, start, own, may_raise=is_default)
    first = objective.position(start := above_floor(start, objective.floor, own))
    method = method or LBFGS(scales=step_scales(objective, start, rows, own))
    starts, baseline = Starts.of(first[None], limit), None
    if is_default:
        starts, baseline = _default_starts(objective, first, rows, variances, has_penalty)
        # If the prior mean is exact, the likelihood has no maximum, so the start is kept.
        is_empty = xp.all(variances.about_mean == 0) & (
            rows.loss is None and has_floor(start.penalty)
        )
        limit = xp.where(is_empty, 1, limit)
        starts = starts._replace(
            bars=xp.where(is_empty & (xp.arange(len(starts.bars)) > 0), xp.inf, starts.bars)
        )
    capacity = max(plan.limit, MOST_STEPS)
    record = best_of(Search(objective, method, validation, watch), starts, limit, capacity)
    return Outcome(record, first, baseline)


def _sample(objective: Objective) -> tuple[Problem, Variances]:
    k, penalty, mean, _, loss = objective.start
    rows = objective.rows.changed(kernel=k, penalty=np.zeros(()), mean=mean, loss=loss)
    rows = spread_evenly(rows, _ROWS_SAMPLED)
    return rows, Variances.of(rows, penalty.raw.ndim == 2)


def _with_floor(
    objective: Objective, start: Setting, variances: Variances, *, may_raise: bool
) -> Any:
    if objective.floor is None:
        return objective
    floor = floor_under(start.penalty, objective.floor, variances, may_raise=may_raise)
    return objective._replace(floor=floor)


def _default_starts(
    objective: Objective, first: Any, rows: Problem, variances: Variances, has_penalty: bool
) -> tuple[Starts, Baseline]:
    """The user's start, the same in standard units, and then trials of one step.

    For a kernel with one set of lengthscales, nothing after the first depends on the units of the
    data. So the search then does whatever it would do on standardised data.
    """
    xp, start, survey = numerics(), objective.start, Survey.of(objective.start.kernel, rows)
    baseline = Baseline.of(objective, variances, objective.rows.rows / rows.rows, survey.unevenness)
    size = variances.rows.sum() * objective.rows.rows / rows.rows
    is_small, standard, is_new = size <= _FEW_ROWS, first, False
    if survey.lengthscales == 1:
        start = in_standard_units(start, rows, variances)
        variances = Variances.of(rows.changed(kernel=start.kernel), variances.prior.ndim > 0)
        setting, own = first_setting(objective, start, variances, has_penalty=has_penalty)
        standard = objective.position(above_floor(setting, objective.floor, own))
        is_new = xp.abs(standard - first).max() > xp.where(is_small, _SAME_START, _NEAR_START)
    is_far_off = (survey.mismatch > FAR_OFF) & (survey.lengthscales > 1)
    is_thorough = is_small | is_far_off
    if_doubtful = xp.where(is_thorough | survey.has_wave, -xp.inf, baseline.doubtful)
    noisy, quiet, waves = other_starts(objective, start, rows, variances, survey)
    groups = [
        (first[None], MOST_STEPS, -xp.inf),
        (standard[None], MOST_STEPS, xp.where(is_new, -xp.inf, xp.inf)),
        (noisy, 1, if_doubtful),
        (quiet, 1, xp.where(size <= _ROWS_TRIED_QUIETLY, -xp.inf, xp.inf)),
        (waves, 1, -xp.inf),
    ]
    column = lambda i, dtype: xp.concatenate([xp.full(len(g[0]), g[i], dtype) for g in groups])
    positions = xp.concatenate([group[0] for group in groups])
    final_bars = xp.stack([xp.where(is_thorough, -xp.inf, baseline.noise), baseline.noise])
    targets = (size * rows.targets.size / rows.rows).astype(first.dtype)
    plan = column(1, np.int32), column(2, first.dtype), final_bars
    return Starts(positions, *plan, scaling(objective, start), targets), baseline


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
    (rows, variances), start = _sample(objective), objective.start
    objective = _with_floor(objective, start, variances, may_raise=True)
    start = above_floor(start, objective.floor, variances)
    positions: Any = np.stack([objective.position(start._replace(kernel=k)) for k in kernels])
    method = LBFGS(least_gain, scales=step_scales(objective, start, rows, variances))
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
