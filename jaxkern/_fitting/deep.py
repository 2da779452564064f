"""A kernel on learned features (Wilson et al., 2016), which gains from every row of a table."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import optax
import scipy
from jaxtyping import PRNGKeyArray

from jaxkern._catalogue.featured import from_features
from jaxkern._catalogue.matern import matern
from jaxkern._combinators.inputs import warp
from jaxkern._data.problem import Problem
from jaxkern._errors import ConvergenceWarning, PrecisionWarning, SolveError
from jaxkern._fitting.calibration import held_out
from jaxkern._fitting.kernels.network import Beyond, Network
from jaxkern._fitting.kernels.smooth import SmoothFamily
from jaxkern._fitting.kernels.table import TableFamily
from jaxkern._fitting.outliers import weights_of
from jaxkern._fitting.reading import Layout
from jaxkern._fitting.scaled import Scaled
from jaxkern._fitting.search import despite_rounding
from jaxkern._fitting.under_loss import rescaled
from jaxkern._fitting.units import as_table
from jaxkern._fitting.validation import neighbour_errors
from jaxkern._kernel.base import Kernel
from jaxkern._learning.learn import learn
from jaxkern._model.history import History
from jaxkern._model.model import Model, annotated
from jaxkern._model.ridge import solve
from jaxkern._parameters.parameter import fixed
from jaxkern._parameters.stored import replace
from jaxkern._points.precision import cast
from jaxkern._runtime.padding import to_device, to_host
from jaxkern._runtime.randomness import host_generator
from jaxkern.losses._classes import Logistic, Softmax
from jaxkern.solvers import Nystrom
from jaxkern.solvers._choice import choose

_FEWEST_ROWS, _FEWEST_COLUMNS = 5000, 4  # In fewer columns, such rows leave few gaps to bridge.
_MOST_STEPS, _BATCH, _RATE, _DECAY, _CENTRES = 10_000, 256, 3e-3, 0.01, 300
_ROWS_RESCALED, _LEVEL = 500, 0.9


def suits_network(problem: Problem, family: Any) -> bool:
    """Whether it is a large table, of measurements or of classes."""
    is_table = isinstance(family, SmoothFamily | TableFamily)
    columns = len(family.numbers) + len(getattr(family, "codes", ())) if is_table else 0
    is_large = len(problem.present_rows()) >= _FEWEST_ROWS and columns >= _FEWEST_COLUMNS
    return is_large and isinstance(problem.loss, Logistic | Softmax | None)


def deep_or_plain(
    problem: Problem, layout: Layout, key: PRNGKeyArray | None, plain: Callable[[Problem], Model]
) -> Model:
    """Whichever predicts held-out rows better. `problem` has the kernel that `plain` solves for."""
    asked, others = held_out(problem, key)
    held, training = problem.take(asked), problem.take(others)
    try:
        deep, units, history = _learned(training, held, layout, key)
        solved = lambda rows: solve(rows, choose(Nystrom(_CENTRES, key=key), rows))
        trial = despite_rounding(solved, deep)
    except SolveError:
        return plain(problem)
    errors = _errors(trial, held)
    # Neighbours alone predict worse than all rows would, so if they win, a solve is saved.
    if problem.loss is None and not _is_better(
        errors, neighbour_errors(problem, asked, host_generator(key))
    ):
        return plain(problem)
    rival = plain(training)
    others, penalty = _errors(rival, held), np.asarray(rival.penalty)  # It may have been raised.
    del rival  # Its preconditioner is as large as that of the next solve.
    if not _is_better(errors, others):
        return plain(problem.changed(penalty=penalty))
    if problem.loss is None:
        noise, units = _noise_and_units(trial, held, units)
        deep = deep.changed(penalty=noise)
    model = despite_rounding(solved, replace(deep, data=problem.data))
    units = to_device(units.astype(problem.dtype))
    return annotated(model, history=History.of(history, problem.dtype), units=units)


def _learned(
    training: Problem, held: Problem, layout: Layout, key: PRNGKeyArray | None
) -> tuple[Problem, np.ndarray, Any]:
    """`training` with a deep kernel, the units of its outputs, and the history of the search.

    The network is learned by least squares on batches, each scored as a data set of its own.
    """
    generator = host_generator(key)
    data = Scaled.of(training, generator.permutation(training.rows)[:_FEWEST_ROWS], layout)
    (X, y), codes, numbers = _standardised(data, training), data.codes, data.numbers
    network = Network.start(X, numbers, codes, generator)
    weights = None if training.weights is None else np.float32(training.weights / data.weight)
    steps = min(_MOST_STEPS, training.rows)
    rate = optax.warmup_cosine_decay_schedule(0, _RATE, steps // 20, steps)
    clipping = optax.clip_by_global_norm(_BATCH)  # The objective is a sum over the batch.
    # They would be about options that the user of `fit` has not set, and held-out rows judge it.
    with warnings.catch_warnings():
        for category in ConvergenceWarning, PrecisionWarning:
            warnings.simplefilter("ignore", category)
        model = learn(
            1.0 * warp(matern(1.5), network),
            X,
            y,
            optimizer=optax.chain(clipping, optax.adamw(rate, weight_decay=_DECAY)),
            steps=steps,
            weights=weights,
            solver=Nystrom(_CENTRES, key=key),
            batch_size=_BATCH,
            key=key,
        )
    found: Any = to_host(model.kernel)
    centre, scale = (fixed(a[list(numbers)]) for a in (data.inputs.centre, data.inputs.scales()))
    network = replace(found.kernel.function, _centre=centre, _scale=scale)
    k: Kernel = data.variance * float(found.scale) * warp(found.kernel.kernel, network)
    k, penalty = cast(k, training.dtype), data.variance * data.weight * float(model.penalty)
    if training.loss is not None:  # The network separates its own rows better than new ones.
        k, penalty = rescaled(k, held.take(np.arange(min(held.rows, _ROWS_RESCALED))), 1.0), 1.0
    # A network may map a row of a new sort among familiar ones. This term widens the band there.
    # It is 0 at all rows, held out or not, so it moves no prediction.
    seen = np.vstack([as_table(rows.points) for rows in (training, held)])
    beyond = Beyond.of(seen, data.inputs.scales(), codes)
    k += cast(data.variance * from_features(beyond), training.dtype)
    return training.changed(kernel=k, penalty=np.asarray(penalty)), data.units(), model.history


def _standardised(data: Scaled, rows: Problem) -> tuple[np.ndarray, np.ndarray]:
    X = data.inputs(rows.points)
    X[:, list(data.codes)] = as_table(rows.points)[:, list(data.codes)]
    return X.astype(np.float32), data.targets(rows, np.arange(rows.rows)).astype(np.float32)


def _errors(model: Model, held: Problem) -> np.ndarray:
    f, y = (as_table(np.asarray(a)) for a in (model.predict(held.points), held.targets))
    loss: Any = held.loss
    losses = (f - y) ** 2 if loss is None else np.asarray(loss.formula(f, y))
    return losses.reshape(held.rows, -1).sum(axis=1) * weights_of(held)


def _is_better(errors: np.ndarray, others: np.ndarray) -> bool:
    """By more than a standard error, as the plain kernel is the safer away from the data."""
    gains = others - errors
    return bool(gains.mean() > gains.std() / np.sqrt(len(gains)))


def _noise_and_units(model: Model, held: Problem, units: np.ndarray) -> tuple[Any, np.ndarray]:
    """Those under which intervals cover held-out rows. A network errs less on its own rows."""
    noise = np.maximum(np.mean(_errors(model, held)) / np.sum(units**2), model.penalty)
    answers = model.predict(held.points), held.targets, model.variance(held.points)
    f, y, variances = (as_table(np.asarray(a)) for a in answers)
    scores = np.abs(f - y) / np.sqrt(variances + noise / weights_of(held)[:, None])
    return noise, np.quantile(scores, _LEVEL, axis=0) / scipy.special.ndtri((1 + _LEVEL) / 2)
