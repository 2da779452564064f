"""Learning a kernel and a penalty by gradient, through the ridge solve."""

import collections
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import PRNGKeyArray

from jaxkern._core.kernel import Kernel, Scalar
from jaxkern._core.parameter import trainable, whole_number
from jaxkern._core.stored import replace
from jaxkern._errors import ConvergenceWarning, InputError, SolveError, warn
from jaxkern._learning.loss import Loss, Setting
from jaxkern._learning.searches import Step, lbfgs_steps, optax_steps, until_level
from jaxkern._learning.start import starting_penalty
from jaxkern._points.precision import cast
from jaxkern._points.sets import is_concrete
from jaxkern._regression.model import Model
from jaxkern._regression.posing import pose
from jaxkern._regression.ridge import solve
from jaxkern.objectives import negative_log_likelihood
from jaxkern.objectives._holdout import Holdout
from jaxkern.solvers._choice import choose
from jaxkern.solvers._problem import Problem
from jaxkern.solvers._progress import progress_bar, showing_progress
from jaxkern.solvers._protocol import Solver

_MOST_STEPS = 1000
_BATCH_STEPS, _BATCH_LEARNING_RATE = 200, 0.1
_TOLERANCE = {4: 1e-6, 8: 1e-8}  # The least relative gain that counts, by the size of a float.
_STEPS_KEPT = 16


def learn(
    k: Kernel,
    X: Any,
    y: Any,
    penalty: Any = None,
    *,
    objective: Callable[..., Scalar] | None = None,
    optimizer: optax.GradientTransformation | None = None,
    steps: int | None = None,
    weights: Any = None,
    mean: Any = 0.0,
    solver: Solver | None = None,
    batch_size: int | None = None,
    key: PRNGKeyArray | None = None,
    progress: bool | None = None,
) -> Model:
    """Learn the kernel and the penalty, and return the `Model` at the best step.

    This is a Python loop around a compiled step, so it cannot be traced itself.

    Args:
        k: The kernel to start from. Its `jk.fixed` values stay.
        X: n points, or measurements.
        y: Targets, of shape `(n,)` or `(n, outputs)`.
        penalty: The number to start from; `None` takes it from the data. `jk.fixed(v)` and 0 are
            not learned, and `jk.bounded` keeps it in a range.
        objective: What to minimise; by default `jk.objectives.negative_log_likelihood`.
        optimizer: Any optax optimizer. The default is L-BFGS, or Adam with a `batch_size`.
        steps: The most steps to take, of which the first evaluates the start. `None` runs to
            convergence and warns at 1,000; with a `batch_size` it is 200.
        weights: As for `ridge`.
        mean: As for `ridge`. An Equinox module is learned too.
        solver: As for `ridge`.
        batch_size: If given, each step sees this many random rows, and `history` is the objective
            on one fixed batch. The model that is returned is solved on all rows.
        key: The source of batches and of stochastic estimates.
        progress: Whether to show a bar. `None` shows it on a terminal or in a notebook.

    >>> X = np.linspace(0, 6, 30)
    >>> model = jk.learn(1.0 * jk.gaussian(0.2), X, np.sin(X), jk.fixed(0.01))
    >>> bool(model.kernel.kernel.lengthscale > 1), bool(model.history[-1] < model.history[0])
    (True, True)
    """
    if not is_concrete((k, X, y, penalty, weights, mean)):
        raise InputError("learn cannot be traced. Inside jit or grad, use ridge and jk.objectives.")
    problem = pose(k, X, y, 0.0, weights, mean)
    limit = None if steps is None else whole_number(steps, "steps")
    if batch_size is not None:
        batch_size = whole_number(batch_size, "batch_size", 1)
    if optimizer is not None and not hasattr(optimizer, "update"):
        raise InputError(f"optimizer must be one such as optax.adam(0.05), not {optimizer!r}.")
    settled = choose(solver, problem)  # A problem that is too large is refused before learning.
    start = Setting(
        k, starting_penalty(penalty, problem), vars(problem)["mean"], solver and settled
    )
    free, held = eqx.partition(start, _movable(start))

    objective = objective or negative_log_likelihood
    if isinstance(objective, Holdout):
        objective = objective.matched_to(problem.columns)
    given = {"weights": weights, "solver": solver, "key": key}
    given["mean"] = None if isinstance(mean, float) and mean == 0 else mean
    options = tuple(name for name, value in given.items() if value is not None)
    loss = Loss(objective, held, problem, key, options)

    tolerance = _TOLERANCE[problem.dtype.itemsize]
    if batch_size is not None and batch_size < problem.rows:
        limit = _BATCH_STEPS if limit is None else limit
        schedule = optax.cosine_decay_schedule(_BATCH_LEARNING_RATE, max(limit, 1))
        batches = _batches(loss, batch_size, key)
        loss = next(batches)
        search = optax_steps(batches, free, optimizer or optax.adam(schedule), judge=loss)
    else:
        loss = replace(
            loss, problem=_on_device(replace(problem, points=k._prepare(problem.points)))
        )
        if optimizer is None:
            search = lbfgs_steps(loss, free, tolerance)
        else:
            search = optax_steps(itertools.repeat(loss), free, optimizer)
            search = until_level(search, tolerance) if limit is None else search

    with showing_progress(progress):
        history, records = _follow(search, limit, loss)
        model = _solve_at_best([loss.setting(step.free) for step in records] or [start], problem)
    return replace(model, history=jnp.asarray(np.asarray(history, problem.dtype)))


def _movable(setting: Setting) -> Setting:
    """The mask of what is learned. A mean that is a number or a plain function is not."""
    mask = trainable(setting)
    if isinstance(setting.mean, eqx.Module):
        return mask
    return replace(mask, mean=jax.tree.map(lambda _: False, vars(mask)["mean"]))


def _on_device(problem: Problem) -> Problem:
    """Only the data, moved once. The rest of a problem comes from the `Setting` at each step."""
    data = jax.device_put((problem.points, problem.targets, problem.weights))
    points, targets, weights = cast(data, problem.dtype)
    return replace(problem, points=points, targets=targets, weights=weights, kernel=None, mean=None)


def _batches(loss: Loss, size: int, key: PRNGKeyArray | None) -> Iterator[Loss]:
    """The loss on random rows. They are drawn on the host, where the data may have to stay."""
    if np.ndim(loss.held.penalty):
        raise InputError("With a batch_size the penalty must be one number. Use weights for rows.")
    seed = jax.random.bits(jax.random.key(0) if key is None else key, dtype=jnp.uint32)
    generator = np.random.default_rng(int(seed))
    problem = replace(loss.problem, points=loss.problem.kernel._prepare(loss.problem.points))
    present = None if problem.weights is None else np.flatnonzero(problem.weights)
    pool = problem.rows if present is None else len(present)
    while True:
        rows = np.sort(generator.choice(pool, min(size, pool), replace=False))
        yield replace(
            loss, problem=_on_device(problem.take(rows if present is None else present[rows]))
        )


def _follow(
    search: Iterator[Step], limit: int | None, loss: Loss
) -> tuple[list[float], list[Step]]:
    """Run a search. Returns every value, and the last few steps that were each the best so far."""
    history: list[float] = []
    records: collections.deque[Step] = collections.deque(maxlen=_STEPS_KEPT)
    with progress_bar("learning", limit) as bar:
        for step in itertools.islice(search, _MOST_STEPS if limit is None else limit):
            if not history and not math.isfinite(step.value):
                _explain_bad_start(loss, step)
            history.append(step.value)
            if not records or step.value < records[-1].value:
                records.append(step)
            bar.set_postfix(objective=f"{step.value:.6g}", refresh=False)
            bar.update()
    if limit is None and len(history) == _MOST_STEPS:
        warn(
            f"learn had not converged after {_MOST_STEPS} steps. Pass more steps, or start from "
            "parameters nearer the scale of the data.",
            ConvergenceWarning,
        )
    return history, list(records)


def _explain_bad_start(loss: Loss, step: Step) -> None:
    value = loss(step.free)  # Outside a trace, a built-in objective raises with the cause.
    fault = "gradient of the objective" if math.isfinite(value) else "objective"
    raise SolveError(
        f"The {fault} is NaN or infinite at the starting parameters. If the kernel is your own, "
        "jk.check(k, X) tests its gradients; a square root of a distance of 0 is the usual cause."
    )


def _solve_at_best(settings: list[Setting], problem: Problem) -> Model:
    """At the very edge of what the precision allows, the final solve can round differently."""
    *earlier, best = settings
    try:
        return solve(best.applied_to(problem), best.solver)
    except SolveError:
        if not earlier:
            raise
    model = _solve_at_best(earlier[: (len(earlier) + 1) // 2], problem)
    warn(
        "The solve on all rows failed at the best step of learning, so an earlier step is "
        "returned. Bound the penalty from below with jk.bounded.",
        ConvergenceWarning,
    )
    return model
