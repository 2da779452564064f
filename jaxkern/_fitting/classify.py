"""Classification by regression on class indicators."""

from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxkern._data.arguments import as_problem
from jaxkern._data.naming import read_frame
from jaxkern._data.problem import Problem
from jaxkern._errors import InputError, warn
from jaxkern._fitting.calibration import calibrate, probabilities
from jaxkern._fitting.fit import fit_problem, with_average_mean, with_layout
from jaxkern._fitting.kernel_choice import choose_kernel
from jaxkern._fitting.reading import Layout, read_rows
from jaxkern._kernel.algebra import constant
from jaxkern._kernel.base import Kernel
from jaxkern._learning.learn import learn
from jaxkern._model.model import Model, solved_of
from jaxkern._model.padding import lean
from jaxkern._parameters.stored import Natural, replace
from jaxkern._points.cells import is_missing
from jaxkern._points.conversion import as_points, host_array
from jaxkern._points.frames import column_names, warn_of_reordered_index
from jaxkern._points.grid import Grid
from jaxkern._points.precision import working_dtype
from jaxkern._points.sets import count
from jaxkern._runtime.memory import require_host_memory
from jaxkern._runtime.progress import showing_progress
from jaxkern._runtime.tracing import require_untraced
from jaxkern.losses import logistic
from jaxkern.losses._own import as_loss
from jaxkern.objectives._holdout import Holdout
from jaxkern.solvers._choice import matched

_FEWEST_ROWS_JUDGED = 20  # In fewer rows, classes of one row each may well be meant.
_COPIES_OF_INDICATORS = 6  # On the way to a solve, and in it.


class Classifier(Natural):
    """What `classify` returns.

    Attributes:
        model: The regression of the class indicators, +1 for a row's class and −1 for the others.
            Under a loss they are 1 and 0.

    >>> classifier = jk.classify(jk.gaussian(), [0, 1, 5, 6], ["low", "low", "high", "high"])
    >>> classifier.classes.tolist(), classifier.probabilities([0.5, 2, 7]).shape
    (['high', 'low'], (3, 2))
    """

    model: Model
    _link: Float[Array, "2"]
    _classes: tuple[Any, ...] = eqx.field(static=True)
    _label_dtype: str = eqx.field(static=True)

    @property
    def classes(self) -> np.ndarray:
        """The sorted labels, in the order of the columns of `scores` and `probabilities`."""
        return np.fromiter(self._classes, self._label_dtype, len(self._classes))

    def scores(self, X: Any) -> Float[Array, "m classes"]:
        """The predicted indicator of each class."""
        return self.model.predict(X)

    def probabilities(self, X: Any) -> Float[Array, "m classes"]:
        """The probability of each class, calibrated on held-out predictions."""
        return probabilities(self.scores(X), self._link)

    def predict(self, X: Any) -> np.ndarray:
        """The label with the best score for each point, as a NumPy array."""
        return self.classes[np.argmax(np.asarray(self.scores(X)), axis=1)]

    def __repr__(self) -> str:
        return f"Classifier(classes={self.classes.tolist()}, model={self.model})"


def classify(k: Kernel | None, X: Any, labels: Any, **options_of_learn: Any) -> Classifier:
    """Learn to tell two or more classes apart. Labels are of any sortable type.

    `k=None` chooses a kernel and takes frames as `fit` does, and unless it is given options for the
    search, uses the logistic loss. The options go to `learn`; unless set, `mean` is the
    average indicator of each class. `loss` may be `softmax()`, or `logistic()` or `hinge()` for
    each class against the rest. Then the mean is the log odds of each class, or 0 for the hinge.

    >>> classifier = jk.classify(jk.gaussian(), [0, 1, 5, 6], ["low", "low", "high", "high"])
    >>> classifier.predict([0.5, 5.5]).tolist()
    ['low', 'high']
    """
    advice = "Inside jit or grad, use ridge with a loss, and jk.objectives."
    require_untraced((k, X, labels, options_of_learn), "classify", advice)
    if isinstance(X, Grid):
        raise InputError(
            "classify takes no grid. Pass X[:] and the labels of its observed cells, or use learn "
            "with loss=jk.losses.logistic()."
        )
    given, options = X, dict(options_of_learn)
    weights, key, layout = options.get("weights"), options.get("key"), Layout()
    if k is None:
        X, labels, weights, layout = read_rows(X, labels, weights, has_labels=True)
        options |= {} if weights is None else {"weights": weights}
    points, encoding = X, None
    if k is not None:
        _, points, _, encoding = read_frame(k, X, *map(options.get, ("trend", "mean", "penalty")))
    classes, members = sorted_classes(labels, count(as_points(points)))
    warn_of_reordered_index(X, labels, "labels")
    if len(members) > _FEWEST_ROWS_JUDGED and len(classes) > len(members) / 2:
        warn(
            f"The {len(members):,} labels make {len(classes):,} classes, so most have one row. If "
            "they are measured numbers, use jk.fit or jk.learn.",
            UserWarning,
        )
    chooses_all = k is None and options.keys() <= {"key", "loss", "progress", "solver", "weights"}
    if chooses_all and options.get("loss") is None:
        options["loss"] = logistic()
    if isinstance(objective := options.get("objective"), Holdout) and objective.targets.ndim == 1:
        indicators = _indicators(objective.targets, classes, options.get("loss"))
        options["objective"] = replace(objective, targets=indicators)
    problem = indicator_problem(points, members, len(classes), weights, options.get("loss"))
    with showing_progress(options.get("progress")):
        if chooses_all:
            model = fit_problem(
                problem, layout, key, matched(options.get("solver"), column_names(X))
            )
        else:
            k = choose_kernel(problem, layout, key, is_exact=False).kernel if k is None else k
            model = learn(k, X, problem.targets, **{"mean": problem.mean.value} | options)
    model = model if encoding else with_layout(model, given, layout)
    return calibrated(model, problem, classes, key)


def sorted_classes(labels: Any, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels, and the place of each row's among them."""
    labels = _as_labels(labels, rows)
    try:
        classes, members = np.unique(labels, return_inverse=True)
    except TypeError as error:
        raise InputError(f"The labels cannot be sorted: {error}. Use one type.") from error
    if len(classes) < 2:
        raise InputError(
            f"The labels are all of one class, {classes.tolist()[0]!r}; at least 2 classes are "
            "needed."
        )
    return classes, members


def indicator_problem(
    X: Any, members: np.ndarray, classes: int, weights: Any, loss: Any = None
) -> Problem:
    """The regression of the indicators about their averages, with no kernel chosen yet."""
    work = f"Telling {classes:,} classes apart in {len(members):,} rows"
    advice = "If the labels are measured numbers, use jk.fit or jk.learn."
    require_host_memory(8 * _COPIES_OF_INDICATORS * len(members) * classes, work, advice)
    targets = _indicators(members, np.arange(classes), loss).astype(working_dtype(as_points(X)))
    return with_average_mean(as_problem(constant(), X, targets, 1.0, weights, loss=loss))


def calibrated(
    model: Model, problem: Problem, classes: np.ndarray, key: PRNGKeyArray | None
) -> Classifier:
    link = calibrate(model, replace(solved_of(lean(model)).problem, data=problem.data), key)
    return Classifier(model, link, tuple(classes.tolist()), classes.dtype.str)


def _indicators(labels: Any, classes: np.ndarray, loss: Any) -> np.ndarray:
    other = -1.0 if as_loss(loss) is None else 0.0
    return np.where(np.asarray(labels)[:, None] == classes[None, :], 1.0, other)


def _as_labels(labels: Any, rows: int) -> np.ndarray:
    if hasattr(labels, "__array__"):
        array = host_array(labels, "labels")
    else:
        # NumPy would turn tuples into columns, and numbers among strings into strings.
        array = np.fromiter(labels, object)
        kinds = {isinstance(label, str) for label in array}
        if len(kinds) == 1 and not any(isinstance(label, tuple) for label in array):
            array = np.asarray(array.tolist())
    if array.shape not in ((rows,), (rows, 1)):
        raise InputError(f"X has {rows} rows, but the labels have shape {array.shape}.")
    array = array.reshape(rows)
    if any(missing := list(map(is_missing, array.tolist()))):
        raise InputError(f"The label of row {missing.index(True)} is missing. Drop such rows.")
    return array
