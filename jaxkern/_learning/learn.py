"""Learning a kernel and a penalty by gradient, through the ridge solve."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np
import optax
from jaxtyping import PRNGKeyArray

from jaxkern import objectives
from jaxkern._data.arguments import as_problem
from jaxkern._data.problem import Problem
from jaxkern._errors import InputError, warn
from jaxkern._kernel.base import Kernel, Scalar
from jaxkern._learning.batches import Batches, for_batches, for_validation, spread_evenly
from jaxkern._learning.method import Status
from jaxkern._learning.minimise import MOST_STEPS
from jaxkern._learning.objective import OwnObjective
from jaxkern._learning.optimizers import Optax, decaying_adam
from jaxkern._learning.result import Ending, Step, Watch
from jaxkern._learning.search import Outcome, explain_bad_start, objective_of, search
from jaxkern._learning.start import as_learned_penalty
from jaxkern._learning.validation import Validation, default_fraction, split
from jaxkern._learning.verdict import warn_of_divergence, warn_of_ending, warn_of_poor_fit
from jaxkern._model.model import Model
from jaxkern._parameters.prior import with_priors
from jaxkern._parameters.stored import replace
from jaxkern._parameters.user_functions import warn_of_python_floats
from jaxkern._points.conversion import whole_number
from jaxkern._points.frames import column_names
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.progress import progress_bar, showing_progress
from jaxkern._runtime.tracing import is_concrete, is_tracing, stop_gradient
from jaxkern.losses._own import as_loss
from jaxkern.objectives import _scores
from jaxkern.objectives._holdout import Holdout
from jaxkern.solvers._choice import choose, has_leave_one_out
from jaxkern.solvers._solver import Solver

_BATCH_STEPS = 200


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
    loss: Any = None,
    trend: Any = None,
    validation: Any = None,
    callback: Callable[[Step], Any] | None = None,
) -> Model:
    """Learn the kernel and the penalty, and return the `Model` at the best step.

    With no `optimizer` and no `steps`, it also tries starts in the units of the data, and holds
    rows out if the parameters are too many for them, as a network's are. After Ctrl-C, the
    `KeyboardInterrupt` has the best model so far as its `.model`.

    It works under `jax.jit` and `jax.vmap`, with `steps` and `batch_size` static, and gives the
    same model there. Then a failure shows in `report.ok`, and nothing warns. It can be
    differentiated in the data, the weights and fixed values; the derivative is NaN if the search
    stopped before the gradient vanished.

    Args:
        k: The kernel to start from. Its `jk.fixed` values stay.
        X: n points, or measurements.
        y: Targets, of shape `(n,)` or `(n, outputs)`.
        penalty: The number to start from; `None` takes it from the data, and the kernel's
            amplitude too if that is over 1,000 times off. `jk.fixed(v)` and 0 are not learned, and
            `jk.bounded` keeps it in a range. Under a matrix kernel, `None` or a shape of `(1, q)`
            learns one for each output. Under a loss other than squares or Student's t it is
            not learned, and `None` is 1.
        objective: What to minimise; by default `jk.objectives.negative_log_likelihood`, less
            the log of any priors. For a loss with no likelihood it is `leave_one_out`, or under a
            solver that lacks that, the loss on a held-out fifth of the rows.
        optimizer: Any optax optimizer. The default is L-BFGS, or Adam with a `batch_size`.
        steps: The most steps to take, of which the first evaluates the start. `None` runs to
            convergence and warns at 1,000; with a `batch_size` it is 200.
        weights: As for `ridge`.
        mean: As for `ridge`. The floating arrays of a function are learned, as in a `warp`, and so
            is a `jk.positive` or `jk.bounded`. A bare number stays.
        solver: As for `ridge`.
        batch_size: If given, each step sees this many random rows, and `history` is the objective
            on them. The model is that of the last step, unless there is a `validation`, and is
            solved on all rows.
        key: The source of batches and of stochastic estimates.
        progress: Whether to show a bar. `None` shows it on a terminal or in a notebook.
        loss: As for `ridge`.
        trend: As for `ridge`.
        validation: `(X_val, y_val)`, or a fraction of the rows, on which the search never trains.
            It stops once their predictive density, or else their loss, no longer improves, and
            returns the best step. After a fraction, the last solve uses all rows.
        callback: Called after each step, or group of steps on batches, with an object that has
            `.step`, `.objective`, `.validation` and `.model()`. A true result stops the search.

    >>> X = np.linspace(0, 6, 30)
    >>> model = jk.learn(1.0 * jk.gaussian(0.2), X, np.sin(X), jk.fixed(0.01))
    >>> bool(model.kernel.kernel.lengthscale > 1), bool(model.history[-1] < model.history[0])
    (True, True)
    """
    problem = as_problem(k, X, y, 1.0, weights, mean, loss=loss, trend=trend, key=key)
    if penalty is None and problem.loss is not None and not problem.loss.has_scale:
        penalty = 1.0
    start, columns = as_learned_penalty(penalty, problem), column_names(X)
    # The solver is chosen for a penalty of this shape.
    shaped = start.value if start.raw.ndim else np.asarray(float(problem.loss is not None))
    problem = problem.changed(penalty=shaped)
    steps = None if steps is None else whole_number(steps, "steps")
    _check(problem, optimizer, batch_size, validation, callback)
    final = choose(solver, problem, columns)  # A problem that is too large is refused at once.
    if validation is None and optimizer is None and steps is None:
        validation = default_fraction(problem)
    training, held = (
        (problem, None) if validation is None else split(problem, validation, columns, key)
    )
    stepping = final if training is problem else choose(solver, training, columns)

    if isinstance(objective, Holdout):
        objective = objective.matched_to(columns)
    given = {"weights": weights, "solver": solver, "key": key, "loss": loss, "trend": trend}
    given["mean"] = None if isinstance(mean, float) and mean == 0 else mean
    options = tuple(name for name, value in given.items() if value is not None)
    size = None if batch_size is None or batch_size >= training.point_count else int(batch_size)
    on_batch = size and for_batches(solver and stepping, training, size)
    score, training = _score(objective, options, training, on_batch or stepping, loss)
    if score is not _scores.negative_log_likelihood and with_priors((problem, start)):
        warn("Only negative_log_likelihood takes priors, so learn ignores them.", UserWarning)
    floor = (on_batch or stepping).least_penalty(problem.rows, problem.dtype)
    of_rows = lambda rows, solver: objective_of(score, rows, start, solver, floor)

    batches, judge = None, held and Validation.of(held, start)
    if size is None:
        searched = whole = of_rows(training, stepping)
    else:
        steps = _BATCH_STEPS if steps is None else steps
        batches, optimizer = (
            Batches.of(training, size, steps, key),
            optimizer or decaying_adam(steps),
        )
        searched = of_rows(spread_evenly(training, size), on_batch)
        searched = replace(searched, prior_weight=size / training.point_count)
        whole = of_rows(training, stepping) if is_tracing() else searched.under(None, stepping)
        judge = held and Validation.of(
            held, start, *for_validation(solver and stepping, training, batches)
        )
    method = optimizer and Optax(optimizer, batches, steps is None)
    ending = Ending(
        whole, problem, final, columns, MOST_STEPS if steps is None else steps, size is not None
    )
    arguments = searched, method, judge, steps
    with showing_progress(progress):
        outcome = _run(arguments, ending, callback, has_penalty=penalty is not None)
        if is_concrete(outcome) and not outcome.record.count and steps != 0:
            explain_bad_start(searched, outcome.first)
        model = ending.model(outcome.record, outcome.record.best, outcome.first)
    if is_concrete(outcome):
        _warn_of_result(
            outcome, ending, model, is_own_limit=steps is None, is_validated=held is not None
        )
    return model


def _check(
    problem: Problem, optimizer: Any, batch_size: Any, validation: Any, callback: Any
) -> None:
    if optimizer is not None and not hasattr(optimizer, "update"):
        raise InputError(f"optimizer must be one such as optax.adam(0.05), not {optimizer!r}.")
    if callback is not None and not callable(callback):
        raise InputError(f"callback must be a function of one step, not {callback!r}.")
    if callback is not None and is_tracing():
        raise InputError("A callback runs in Python, so learn takes none under jit, grad or vmap.")
    has_batches = (
        batch_size is not None and whole_number(batch_size, "batch_size", 1) < problem.point_count
    )
    if problem.noise.is_by_row and (has_batches or validation is not None):
        raise InputError(
            "With a batch_size or a validation the penalty must be one number. Weigh the rows."
        )
    warn_of_python_floats((problem.kernel, problem.mean))


def _score(
    objective: Any, options: tuple[str, ...], rows: Problem, solver: Solver, loss: Any
) -> tuple[_scores.Score, Problem]:
    """What to minimise, and on what. A built-in objective need not check its arguments again."""
    if objective is None and rows.loss is not None and not rows.loss.has_likelihood:
        given = rows.targets, rows.weights, rows.dtype, rows.rows // rows.point_count
        rows = replace(rows, loss=as_loss(loss).for_learning(*given))  # type: ignore[union-attr]
        return _scores.leave_one_out if has_leave_one_out(solver) else _scores.held_out_fifth, rows
    objective = objective or objectives.negative_log_likelihood
    for name in "negative_log_likelihood", "leave_one_out", "generalized_cv":
        if objective is getattr(objectives, name):
            return getattr(_scores, name), rows
    return OwnObjective(objective, options), rows


def _run(
    arguments: tuple[Any, ...], ending: Ending, callback: Any, *, has_penalty: bool
) -> Outcome:
    """`search`, as one program under a trace, and otherwise watched from Python."""
    with jax.debug_nans(False):  # A healthy search may try a step at which the solve fails.
        if is_tracing():
            return stop_gradient(
                compiled(search)(*stop_gradient(arguments), has_penalty=has_penalty)
            )
        with progress_bar("learning", arguments[-1]) as bar:
            watch = Watch(ending, bar, callback, arguments[2] is not None)
            try:
                return search(*arguments, watch, has_penalty=has_penalty)
            except KeyboardInterrupt as interrupt:
                if watch.record is not None:
                    interrupt.model = ending.model(watch.record, watch.record.best)  # type: ignore[attr-defined]
                raise


def _warn_of_result(
    outcome: Outcome, ending: Ending, model: Model, *, is_own_limit: bool, is_validated: bool
) -> None:
    (best, history, count), objective = (
        jax.tree.map(
            np.asarray, outcome.record._replace(best=outcome.record.best._replace(solver=None))
        ),
        ending.objective,
    )
    if warn_of_ending(int(best.status), history[:count], is_own_limit=is_own_limit) or is_validated:
        return
    if ending.has_batches:
        warn_of_divergence(history[:count])
    elif outcome.baseline is not None and best.at.position.size and best.status != Status.STOPPED:
        own = eqx.combine(objective.free(best.at.position), objective.start).penalty.value
        is_at_floor = bool(np.any(np.asarray(own) < np.asarray(model.penalty) / 2))
        learned = ending.rows.changed(penalty=model.penalty)
        warn_of_poor_fit(float(best.at.value), outcome.baseline, learned, is_at_floor)
