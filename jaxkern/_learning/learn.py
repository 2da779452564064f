"""Learning a kernel and a penalty by gradient, through the ridge solve."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from jaxkern import objectives
from jaxkern._data.arguments import as_problem
from jaxkern._data.problem import Problem
from jaxkern._errors import ConvergenceWarning, InputError, warn
from jaxkern._kernel.base import Kernel, Scalar
from jaxkern._learning.objective import OwnObjective
from jaxkern._learning.search import Search
from jaxkern._learning.start import given_penalty
from jaxkern._learning.state import Status
from jaxkern._learning.verdict import warn_of_ending, warn_of_poor_fit
from jaxkern._model import ridge
from jaxkern._model.history import History
from jaxkern._model.model import Model, annotated, solved_of
from jaxkern._parameters.prior import with_priors
from jaxkern._parameters.stored import replace
from jaxkern._points.conversion import whole_number
from jaxkern._points.frames import column_names
from jaxkern._runtime.iteration import iterate
from jaxkern._runtime.progress import showing_progress
from jaxkern._runtime.tracing import array_module, is_concrete
from jaxkern.losses._own import as_loss
from jaxkern.objectives import _scores
from jaxkern.objectives._holdout import Holdout
from jaxkern.solvers._choice import choose, has_leave_one_out
from jaxkern.solvers._solver import Solver, raise_if_failed
from jaxkern.solvers._vecchia.solver import may_be_outdated, unprepared

_RETREATS = np.array([0, 1 / 64, 1 / 8, 1 / 2, 1])  # Parts of the way from the best to the start.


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
) -> Model:
    """Learn the kernel and the penalty, and return the `Model` at the best step.

    It works under `jax.jit` and `jax.vmap`, with `steps` and `batch_size` static, and gives the
    same model there. Then a failure shows in `report.ok`, and nothing warns. With no `optimizer`
    and no `steps`, a search that explains little is started again from rescaled parameters.
    After Ctrl-C, the `KeyboardInterrupt` has the best model so far as its `.model`.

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
        mean: As for `ridge`. An Equinox module is learned too.
        solver: As for `ridge`.
        batch_size: If given, each step sees this many random rows, and `history` is the objective
            on one fixed batch. The model that is returned is solved on all rows.
        key: The source of batches and of stochastic estimates.
        progress: Whether to show a bar. `None` shows it on a terminal or in a notebook.
        loss: As for `ridge`.
        trend: As for `ridge`.

    >>> X = np.linspace(0, 6, 30)
    >>> model = jk.learn(1.0 * jk.gaussian(0.2), X, np.sin(X), jk.fixed(0.01))
    >>> bool(model.kernel.kernel.lengthscale > 1), bool(model.history[-1] < model.history[0])
    (True, True)
    """
    problem, columns = (
        as_problem(k, X, y, 1.0, weights, mean, loss=loss, trend=trend, key=key),
        column_names(X),
    )
    if problem.loss is None:
        problem = problem.changed(penalty=np.zeros(()))
    elif penalty is None and not problem.loss.has_scale:
        penalty = 1.0
    steps = None if steps is None else whole_number(steps, "steps")
    if optimizer is not None and not hasattr(optimizer, "update"):
        raise InputError(f"optimizer must be one such as optax.adam(0.05), not {optimizer!r}.")
    if penalty is not None:
        penalty = given_penalty(penalty, problem)
        problem = problem.changed(penalty=penalty.value if penalty.raw.ndim else problem.penalty)
    if batch_size is not None and whole_number(batch_size, "batch_size", 1) >= problem.point_count:
        batch_size = None
    if batch_size is not None and problem.noise.is_by_row:
        raise InputError("With a batch_size the penalty must be one number. Use weights for rows.")
    final = choose(solver, problem, columns)  # A problem that is too large is refused at once.
    stepping = final
    if batch_size is not None:
        batch_size = int(batch_size)
        stepping = final if solver else choose(None, problem.take_points(np.arange(batch_size)))

    if isinstance(objective, Holdout):
        objective = objective.matched_to(columns)
    given = {"weights": weights, "solver": solver, "key": key, "loss": loss, "trend": trend}
    given["mean"] = None if isinstance(mean, float) and mean == 0 else mean
    score = _score(objective, tuple(name for name, value in given.items() if value is not None))
    searched = problem
    if objective is None and problem.loss is not None and not problem.loss.has_likelihood:
        score = _scores.leave_one_out if has_leave_one_out(stepping) else _scores.held_out_fifth
        rows = problem.targets, problem.weights, problem.dtype, problem.rows // problem.point_count
        searched = replace(problem, loss=as_loss(loss).for_learning(*rows))  # type: ignore[union-attr]
    if score is not _scores.negative_log_likelihood and with_priors((problem, penalty)):
        warn("Only negative_log_likelihood takes priors, so learn ignores them.", UserWarning)
    options: dict[str, Any] = {"optimizer": optimizer, "steps": steps, "batch_size": batch_size}
    with showing_progress(progress):
        search = Search(
            score,
            searched,
            penalty,
            stepping,
            key=key,
            pads=not isinstance(score, OwnObjective),
            **options,
        )
        finish = lambda: replace(
            _model(search, problem, None if solver else final), columns=columns
        )
        try:
            search.run()
        except KeyboardInterrupt as interrupt:
            interrupt.model = finish()  # type: ignore[attr-defined]
            raise
        model = finish()
    if is_concrete(search.state):
        is_told = warn_of_ending(search.state, is_own_limit=search.is_own_limit)
        is_default = search.is_own_limit and optimizer is None
        if is_default and not is_told and any(jax.tree.leaves(search.objective.start.movable())):
            learned = problem.changed(penalty=model.penalty)
            value = float(search.state.least)
            warn_of_poor_fit(value, search.baseline, learned, search.is_at_floor())
    return model


def _score(objective: Callable[..., Scalar] | None, options: tuple[str, ...]) -> _scores.Score:
    """A built-in objective need not check its arguments again."""
    objective = objective or objectives.negative_log_likelihood
    for name in "negative_log_likelihood", "leave_one_out", "generalized_cv":
        if objective is getattr(objectives, name):
            return getattr(_scores, name)
    return OwnObjective(objective, options)


def _model(search: Search, rows: Problem, solver: Solver | None) -> Model:
    """The model of all `rows` at the best step, under `solver` or else that of the search.

    At the very edge of what the precision allows, this solve can round differently from that of the
    search, and on more rows than a batch it can fail. It then retreats towards the start.
    """
    best, state = search.best(), search.state

    def solve(attempt: Any) -> tuple[Any, Model]:
        xp = array_module(attempt)
        found, learned = search.result(best, xp.asarray(_RETREATS)[attempt])
        problem = rows.changed(kernel=found.kernel, penalty=found.penalty, mean=found.mean)
        if rows.loss is not None and rows.loss.has_likelihood:  # No other has learned numbers.
            problem = replace(problem, loss=found.loss)
        own = solver or learned
        own = unprepared(own).configured(problem) if may_be_outdated(own) else own
        return attempt + 1, ridge.attempt(problem, own)

    def is_done(outcome: tuple[Any, Model]) -> Array:
        ok = outcome[1].report.ok
        return (np.asarray(ok) if is_concrete(ok) else ok) | (outcome[0] == len(_RETREATS))

    attempts, model = iterate(lambda outcome: solve(outcome[0]), solve(np.int32(0)), is_done)
    problem = rows.changed(kernel=model.kernel, penalty=model.penalty, mean=vars(model)["mean"])
    raise_if_failed(model.solver, problem, model.report)
    if not is_concrete(state):
        posterior = solved_of(model).posterior.fail_unless(state.status != Status.BAD_START)
        model = annotated(model, posterior=posterior)
    elif is_concrete(attempts) and attempts > 1:
        warn(
            "The solve on all rows failed at the best step of learning, so parameters nearer the "
            "start are returned. Bound the penalty from below with jk.bounded.",
            ConvergenceWarning,
        )
    xp = array_module(state)
    values = xp.asarray(state.history)[: search.limit].astype(rows.dtype)
    return annotated(
        model, history=History(*jax.device_put((values, xp.asarray(state.steps).astype(int))))
    )
