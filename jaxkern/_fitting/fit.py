"""Regression with no choices to make."""

import math
from typing import Any

import numpy as np
from jaxtyping import PRNGKeyArray

from jaxkern._data.arguments import as_problem, per_row, require_penalty
from jaxkern._data.problem import Problem
from jaxkern._errors import InputError
from jaxkern._fitting.deep import deep_or_plain, suits_network
from jaxkern._fitting.dispersion import warn_of_dispersion
from jaxkern._fitting.kernel_choice import choose_kernel
from jaxkern._fitting.kernels.series import SeriesFamily
from jaxkern._fitting.kernels.table import TableFamily
from jaxkern._fitting.outliers import MOST_ROWS, screened, weights_of
from jaxkern._fitting.proportional import in_proportion, spans_decades
from jaxkern._fitting.reading import Layout, read_rows
from jaxkern._fitting.scaled import Choice
from jaxkern._fitting.search import despite_rounding
from jaxkern._fitting.under_squares import has_covariates
from jaxkern._fitting.units import as_table, is_wild
from jaxkern._fitting.varying_noise import NoiseSearch, predicts_better
from jaxkern._kernel.algebra import constant
from jaxkern._model import queries
from jaxkern._model.history import History
from jaxkern._model.model import Model, annotated, answer_at
from jaxkern._model.ridge import solve
from jaxkern._parameters.stored import Split, natural, replace
from jaxkern._points.frames import column_names, output_names, warn_of_reordered_index
from jaxkern._points.sets import take
from jaxkern._runtime.device import device_in_use
from jaxkern._runtime.padding import to_device
from jaxkern._runtime.progress import showing_progress
from jaxkern._runtime.randomness import host_generator
from jaxkern._runtime.tracing import require_untraced
from jaxkern.losses import squared
from jaxkern.losses._poisson import Poisson
from jaxkern.solvers import Cholesky, ConjugateGradient, Nystrom, Vecchia
from jaxkern.solvers._choice import choose, is_dense_affordable, suits_state_space
from jaxkern.solvers._solver import Solver

# A CPU takes minutes at these sizes. An accelerator goes further, as far as its memory allows.
_CPU_EXACT_ROWS, _CPU_CENTRES = 70_000, 4000
_MOST_EXACT_ROWS, _MOST_CENTRES = 1_000_000, 10_000
_NUMBERS_PER_EXACT_ROW = 6000  # With less memory than this, the preconditioner has to shrink.
_TOLERANCE, _MAX_STEPS = 1e-3, 200  # A smaller residual is lost in the noise of real data.
_MOST_COLUMNS_OF_MAP, _MISSED_SHARE = 3, 0.1  # In so few columns, neighbours screen off the rest.


def fit(
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    loss: Any = None,
    errors: Any = None,
    key: PRNGKeyArray | None = None,
    progress: bool | None = None,
) -> Model:
    """Choose a kernel, learn it and solve. The units of `X` and `y` make no difference.

    A data frame may hold numbers, booleans, categories, text, dates and missing cells; the model
    then predicts from such frames. With one column of dates, or just one of numbers, it looks for a
    trend and seasons. From 5,000 rows, it also tries a kernel on features that a network learns
    from all rows. If the solve is not exact, `report.exact` is false.

    Args:
        X: A data frame, a column of dates, or n points made of numbers.
        y: Targets, of shape `(n,)` or `(n, outputs)`. Each output's variance is in its own units.
        weights: As for `ridge`.
        loss: As for `ridge`.
        errors: As for `ridge`, with one output. The penalty is then the jitter.
        key: The source of the rows that a large problem learns from.
        progress: Whether to show bars. `None` shows them on a terminal or in a notebook.

    >>> X = np.linspace(0, 6000, 30)
    >>> round(float(jk.fit(X, 50 * np.sin(X / 1000))(1571.0)))
    50
    """
    require_untraced((X, y, weights), "fit", "Inside jit or grad, use ridge and jk.objectives.")
    points, targets, weights, layout = read_rows(X, y, weights)
    if errors is not None:
        warn_of_reordered_index(X, errors, "errors")
        if layout.kept is not None and np.ndim(errors):
            errors = np.asarray(errors)[layout.kept]
    problem = as_problem(constant(), points, targets, 1.0, weights, loss=loss, errors=errors)
    if errors is not None and math.prod(problem.outputs) > 1:
        raise InputError("With errors, fit takes one output, as each has its own units. Fit each.")
    with showing_progress(progress):
        model = fit_problem(problem, layout, key)
    if isinstance(problem.loss, Poisson):
        warn_of_dispersion(problem, model)
    return annotated(with_layout(model, X, layout), output_names=output_names(y))


def with_layout(model: Model, X: Any, layout: Layout) -> Model:
    """`model`, taking new points as `X` was given."""
    if layout.encoding is None:
        return replace(model, columns=column_names(X))
    return replace(model, encoding=layout.encoding)


def fit_problem(
    problem: Problem,
    layout: Layout,
    key: PRNGKeyArray | None,
    solver: Solver | None = None,
    penalty: Any = None,
) -> Model:
    """`fit` to the weighted rows of `problem`. A `solver` or `penalty` replaces its own choice.

    Any centres of the solver are in the order of the problem's columns.
    """
    problem = with_average_mean(problem)
    planned: Solver | None = _solver_for(problem, key) if solver is None else solver
    may_change_solver = solver is None and not isinstance(planned, Cholesky)
    is_narrow = may_change_solver and _width(problem) <= _MOST_COLUMNS_OF_MAP
    is_exact = is_narrow or not isinstance(planned, Nystrom)
    choice = choose_kernel(
        problem, layout._replace(is_long=may_change_solver), key, is_exact=is_exact
    )
    problem = problem.changed(
        kernel=choice.kernel, loss=choice.loss, penalty=np.asarray(choice.penalty)
    )
    if may_change_solver and suits_state_space(problem):
        planned = None  # The default picks it.
    elif may_change_solver and has_covariates(choice.family):
        problem, planned = _about_centres(problem, choice.family.column, key)
    elif is_narrow and isinstance(planned, Nystrom) and _centres_miss_much(problem, planned):
        planned = Vecchia(key=key)
    if solver is not None or penalty is not None:
        return _solved(problem, choice, planned, penalty)
    if problem.data.errors is None and suits_network(problem, choice.family):
        return deep_or_plain(problem, layout, key, lambda rows: _solved(rows, choice, planned))
    model = _solved(problem, choice, planned)
    is_screened = isinstance(model.solver, Cholesky) and problem.rows <= MOST_ROWS
    if is_screened and problem.loss is None and problem.data.errors is None and choice.history:
        return _with_better_noise(problem, model, choice.family, layout, key)
    return model


def _with_better_noise(
    problem: Problem, model: Model, family: Any, layout: Layout, key: PRNGKeyArray | None
) -> Model:
    """`model`, or one whose noise grows with y or varies with x, if its errors call for that."""

    def learned(rows: Problem, earlier: Any = None) -> tuple[Problem, Choice]:
        own = choose_kernel(rows, layout, key, is_exact=True, earlier=earlier)
        return rows.changed(kernel=own.kernel, penalty=np.asarray(own.penalty)), own

    if spans_decades(problem):
        y = np.log(np.where(np.asarray(problem.targets) > 0, problem.targets, 1))
        logs, choice = learned(with_average_mean(problem.changed(targets=y.astype(problem.dtype))))
        if found := in_proportion(problem, model, _solved(logs, choice, Cholesky())):
            return _solved(found, choice._replace(family=None, draws=None), Cholesky())
    if (search := NoiseSearch.of(problem, model)) is None:
        return model
    weighted, choice = learned(search.weighted(), family)
    solved = lambda rows: _solved(rows, choice._replace(penalty=float(rows.penalty)), Cholesky())
    varied = solved(search.refined(weighted.changed(weights=problem.weights), solved))
    return varied if predicts_better(problem, varied, model) else model


def _solved(problem: Problem, choice: Choice, planned: Solver | None, penalty: Any = None) -> Model:
    solver, units, draws = choose(planned, problem), choice.units, None
    history = History.of(choice.history, problem.dtype)
    if penalty is None:
        is_series = isinstance(choice.family, SeriesFamily) and _width(problem) == 1
        if problem.loss is None and choice.family is not None and not is_series:
            problem, units = screened(problem, units, isinstance(choice.family, TableFamily))
        model = despite_rounding(lambda raised: solve(raised, solver), problem)
        if float(model.penalty) > 2 * choice.penalty:
            history = replace(history, penalty_note="raised, as a smaller one is lost in rounding")
        draws = choice.draws if isinstance(solver, Cholesky) else None
    else:
        require_penalty(problem.loss, natural(penalty))
        model = solve(problem.changed(penalty=per_row(penalty, "penalty", problem.rows)), solver)
    units = to_device(units.astype(problem.dtype))
    return annotated(model, history=history, units=units, draws=draws)


def _width(problem: Problem) -> int:
    return as_table(take(problem.points, slice(1))).size


def with_average_mean(problem: Problem) -> Problem:
    """`problem` with the constant mean that suits its targets."""
    average = average_target(problem)
    return replace(
        problem, mean=Split((problem.loss or squared()).best_constant(average, problem.rows))
    )


def average_target(problem: Problem) -> np.ndarray:
    """Under least squares, wild targets do not count."""
    rows = problem.present_rows()
    targets = np.asarray(problem.targets, float)[rows]
    if problem.loss is not None and problem.loss.takes_open_ends:
        targets = problem.loss.latent(targets)[:, 0]  # type: ignore[arg-type, assignment]
    weights = weights_of(problem)[rows]
    is_counted = problem.loss is not None or ~is_wild(targets.reshape(len(rows), -1))
    return np.asarray(np.average(targets, axis=0, weights=weights * is_counted))


def _solver_for(problem: Problem, key: PRNGKeyArray | None) -> Solver:
    if is_dense_affordable(problem):
        return Cholesky()
    device, rows, centres = device_in_use(problem), _CPU_EXACT_ROWS, _CPU_CENTRES
    if device.is_accelerator:
        numbers = int(device.budget) // problem.dtype.itemsize
        rows = max(rows, min(_MOST_EXACT_ROWS, numbers // _NUMBERS_PER_EXACT_ROW))
        centres = max(centres, min(_MOST_CENTRES, math.isqrt(numbers // 8)))
    if problem.rows <= rows:
        return ConjugateGradient(tolerance=_TOLERANCE, max_steps=_MAX_STEPS)
    return Nystrom(centres, key=key)


def _centres_miss_much(problem: Problem, solver: Nystrom) -> bool:
    """Whether the kernel has detail between the centres that is not lost in the noise."""
    rows = np.linspace(0, problem.rows - 1, min(problem.rows, solver.centers + 500), dtype=int)
    asked, centres = np.split(np.random.default_rng(0).permutation(rows), [len(rows) // 9])
    return bool(np.mean(_missed(problem, centres, asked)) > _MISSED_SHARE * problem.penalty)


def _about_centres(problem: Problem, time: int, key: PRNGKeyArray | None) -> tuple[Problem, Solver]:
    """A long series with covariates in O(n). The latest rows are centres, as forecasts need them.

    What the centres miss of a row counts as more noise in it (Snelson and Ghahramani, 2006).
    """
    rows = problem.present_rows()
    rows = rows[np.argsort(-np.asarray(problem.points)[rows, time], kind="stable")]
    latest, earlier = np.split(rows, [_CPU_CENTRES // 4])
    centres = np.r_[latest, host_generator(key).permutation(earlier)][:_CPU_CENTRES]
    if problem.loss is None:
        given, missed = weights_of(problem), _missed(problem, centres, slice(None))
        weights = given / (1 + given * missed / problem.penalty)
        problem = problem.changed(weights=np.asarray(weights, problem.dtype))
    return problem, Nystrom(take(problem.points, centres))


def _missed(problem: Problem, centres: np.ndarray, asked: Any) -> np.ndarray:
    """The variance of f at the rows that are asked for, given its values at the centres."""
    # Rows with a little noise stand for the centres, whose own values many rows would fix.
    sample = problem.take(centres).changed(
        weights=None, errors=None, loss=None, penalty=problem.penalty / 10
    )
    sample = sample.changed(targets=np.zeros(len(centres), problem.dtype), mean=Split(np.zeros(())))
    model = despite_rounding(lambda raised: solve(raised, Cholesky()), sample)
    return np.asarray(answer_at(model, queries.variance, take(problem.points, asked)))
