"""Learning a kernel and a penalty by gradient, through the ridge solve."""

from collections.abc import Callable
from typing import Any

import numpy as np
import optax
from jaxtyping import PRNGKeyArray

from jaxkern import objectives
from jaxkern._data.naming import read_problem
from jaxkern._data.noise import Varying
from jaxkern._data.problem import Problem
from jaxkern._errors import InputError, warn
from jaxkern._kernel.base import Kernel, Scalar
from jaxkern._learning.batches import Batches, for_batches, for_validation, spread_evenly
from jaxkern._learning.objective import OwnObjective, amplitude_ceiling
from jaxkern._learning.optimizers import Optax, decaying_adam
from jaxkern._learning.result import Ending
from jaxkern._learning.running import Step, run
from jaxkern._learning.search import Plan, objective_of
from jaxkern._learning.start import as_learned_penalty
from jaxkern._learning.validation import Validation, default_fraction, split
from jaxkern._model.model import Model
from jaxkern._parameters.prior import with_priors
from jaxkern._parameters.stored import replace
from jaxkern._parameters.user_functions import warn_of_python_floats
from jaxkern._points.conversion import whole_number
from jaxkern._points.frames import warn_of_reordered_index
from jaxkern._runtime.progress import showing_progress
from jaxkern._runtime.tracing import is_tracing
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
    errors: Any = None,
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
        X: As for `ridge`.
        y: Targets, of shape `(n,)` or `(n, outputs)`.
        penalty: The number to start from; `None` takes it from the data, and the kernel's
            amplitude too if that is over 1,000 times off. `jk.fixed(v)` and 0 are not learned, and
            `jk.bounded` keeps it in a range. Under a matrix kernel, `None` or a shape of `(1, q)`
            learns one for each output. Of a `jk.varying`, the scale and the function are
            learned. Under a loss with no level of noise, such as `poisson`, it is not learned, and
            `None` is 1.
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
        errors: As for `ridge`. The penalty is then the jitter: the variance that they leave out.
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
    shape = penalty if isinstance(penalty, Varying) else 1.0
    problem, columns, encoding = read_problem(
        k, X, y, shape, weights, mean, loss=loss, trend=trend, errors=errors, key=key
    )
    penalty = vars(penalty)["scale"] if isinstance(penalty, Varying) else penalty
    if penalty is None and problem.loss is not None and not problem.loss.has_scale:
        penalty = 1.0
    start = as_learned_penalty(penalty, problem)
    # The solver is chosen for a penalty of this shape, and under squares for one that may be 0.
    shaped = start.value if start.raw.ndim else np.asarray(float(problem.loss is not None))
    problem = problem.changed(penalty=shaped)
    steps = None if steps is None else whole_number(steps, "steps")
    _check(problem, optimizer, batch_size, validation, callback)
    final = choose(solver, problem, columns)  # A problem that is too large is refused at once.

    is_default = optimizer is None and steps is None
    if validation is None and is_default:
        validation = default_fraction(problem)
    if encoding and isinstance(validation, tuple | list) and len(validation) == 2:
        warn_of_reordered_index(*validation, "y_val")  # type: ignore[call-arg]
        validation = encoding(validation[0]), validation[1]
    training, held = split(problem, validation, columns)
    if batch_size is not None and batch_size < training.point_count:
        steps = _BATCH_STEPS if steps is None else steps
        optimizer = optimizer or decaying_adam(steps)
    else:
        batch_size = None

    own = final if training is problem else choose(solver, training, columns)
    own = own.for_search(training)
    stepping = own if batch_size is None else for_batches(solver and own, training, int(batch_size))
    given = {"weights": weights, "solver": solver, "key": key, "loss": loss, "trend": trend}
    given["errors"] = errors
    given["mean"] = None if isinstance(mean, float) and mean == 0 else mean
    if isinstance(objective, Holdout):
        objective = objective.matched_to(columns, encoding)
    score, training = _score(objective, given, training, stepping)
    if score is not _scores.negative_log_likelihood and with_priors((problem, start)):
        warn("Only negative_log_likelihood takes priors, so learn ignores them.", UserWarning)
    floor = stepping.least_penalty(problem.rows, problem.dtype)
    ceiling = amplitude_ceiling(problem, final)
    of_rows = lambda rows, solver: objective_of(score, rows, start, solver, floor, ceiling)

    if batch_size is None:
        searched = whole = of_rows(training, own)
        batches: Any = None
        judged_on: Any = ()
    else:
        batches = Batches.of(training, int(batch_size), steps)
        searched = of_rows(spread_evenly(training, batches.size), stepping)
        searched = searched._replace(prior_weight=batches.size / training.point_count)
        # Only a derivative needs the objective on all rows.
        whole = of_rows(training, own) if is_tracing() else searched.under(None, own)
        judged_on = held and for_validation(solver and own, training, batches)
    method = optimizer and Optax(optimizer, batches, steps is None)
    judge = held and Validation.of(held, start, *judged_on)
    plan = Plan(searched, method, judge, steps, penalty is not None, is_default)
    ending = Ending(
        whole, problem, final, columns, encoding, plan.limit, batches is not None, held is not None
    )
    with showing_progress(progress):
        return run(plan, ending, callback)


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
    warn_of_python_floats((problem.kernel, problem.mean, problem.noise))


def _score(
    objective: Any, given: dict[str, Any], rows: Problem, solver: Solver
) -> tuple[_scores.Score, Problem]:
    """What to minimise, and on what. A built-in objective need not check its arguments again."""
    if objective is None and rows.loss is not None and not rows.loss.has_likelihood:
        data = rows.targets, rows.weights, rows.dtype, rows.rows // rows.point_count
        rows = replace(rows, loss=as_loss(given["loss"]).for_learning(*data))  # type: ignore[union-attr]
        return _scores.leave_one_out if has_leave_one_out(solver) else _scores.held_out_fifth, rows
    objective = objective or objectives.negative_log_likelihood
    for name in "negative_log_likelihood", "leave_one_out", "generalized_cv":
        if objective is getattr(objectives, name):
            return getattr(_scores, name), rows
    options = tuple(name for name, value in given.items() if value is not None)
    return OwnObjective(objective, options), rows
