"""Regression and classification as scikit-learn estimators."""

import functools
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxkern._catalogue.radial import gaussian
from jaxkern._data.arguments import as_problem, per_row, require_penalty
from jaxkern._data.naming import encoded_names, for_encoding, read_frame
from jaxkern._data.noise import Varying
from jaxkern._data.problem import Problem
from jaxkern._errors import InputError
from jaxkern._fitting.classify import calibrated, indicator_problem, sorted_classes
from jaxkern._fitting.fit import fit_problem, with_average_mean
from jaxkern._fitting.reading import Layout, read_rows
from jaxkern._kernel.algebra import constant
from jaxkern._kernel.base import Kernel, require_kernel
from jaxkern._learning.learn import learn
from jaxkern._measurements.gram import match_nodes
from jaxkern._model.model import Model, annotated, solved_of
from jaxkern._model.ridge import solve
from jaxkern._parameters.parameter import fixed
from jaxkern._parameters.stored import natural, replace
from jaxkern._points.conversion import refuse_disguised, refuse_labels
from jaxkern._points.frames import column_names, is_frame, warn_of_reordered_index
from jaxkern._points.precision import cast
from jaxkern._points.sets import count
from jaxkern.losses import logistic
from jaxkern.sklearn._estimator import KernelEstimator, gaussian_for, with_x64
from jaxkern.sklearn._repeats import merged
from jaxkern.solvers._choice import choose, matched
from jaxkern.solvers._solver import Solver


class _Predictor(KernelEstimator):
    """What the regressor and the classifier share: their settings, and the regression."""

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        penalty: Any = None,
        learn: bool = True,
        solver: Solver | None = None,
        loss: Any = None,
        trend: Any = None,
    ):
        self.kernel = kernel
        self.penalty = penalty
        self.learn = learn
        self.solver = solver
        self.loss = loss
        self.trend = trend

    @property
    def _chooses_kernel(self) -> bool:
        return self.kernel is None and self.learn and self.trend is None

    def _rows(self, X: Any, y: Any, weights: Any) -> tuple[Any, Any, Any, Layout]:
        """The training data. A frame may hold more than numbers."""
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        for name, given in ("y", y), ("sample_weight", weights):
            if np.ma.is_masked(given):  # scikit-learn's conversions would hide the mask.
                refuse_disguised(given, name)
        if self._chooses_kernel and is_frame(X):
            points, y, weights, layout = read_rows(X, y, weights, has_labels=is_classifier(self))
            if layout.encoding is not None:
                validate_data(self, X, skip_check_array=True)
                return points, y, weights, layout
            X = points
        for name, given in ("y", y), ("sample_weight", weights):
            warn_of_reordered_index(X, given, name)
        k = gaussian() if self.kernel is None else self.kernel
        _, points, _, encoding = read_frame(require_kernel(k, "kernel"), X, self.trend)
        if encoding is not None:
            validate_data(self, X, skip_check_array=True)
            return points, y, weights, Layout(encoding)
        X = self._points(X, reset=True)
        names = getattr(self, "feature_names_in_", None)
        return X, y, weights, Layout(names=None if names is None else tuple(names))

    def _new_points(self, X: Any) -> Any:
        check_is_fitted(self)
        model: Any = getattr(self.model_, "model", self.model_)
        return self._points(X) if model.encoding is None else X

    def _problem(
        self, X: Any, targets: np.ndarray, sample_weight: Any, loss: Any = None
    ) -> Problem:
        if isinstance(self.penalty, Varying) or np.ndim(natural(self.penalty)):
            raise InputError(
                "penalty must be one number. For rows that differ, use sample_weight, and for "
                "jk.varying, jk.learn."
            )
        if sample_weight is not None and np.ndim(sample_weight := np.asarray(sample_weight)) > 1:
            raise InputError(f"sample_weight must have one axis, not shape {sample_weight.shape}.")
        return as_problem(constant(), X, targets, 1.0, sample_weight, loss=loss)

    def _regress(self, problem: Problem, X: Any, layout: Layout) -> Model:
        """All in the dtype of the data, so that a float32 model needs no x64 afterwards."""
        columns = column_names(X) if layout.names is None else (layout.names,)
        k, trend, names = None if self.kernel is None else self._given_kernel(), self.trend, columns
        if layout.encoding is not None and not self._chooses_kernel:
            k, trend = for_encoding(k, trend, layout.encoding)
            names = encoded_names(layout.encoding)
        model = self._model(
            match_nodes(k, columns), problem, layout, matched(self.solver, names), trend
        )
        return replace(cast(model, problem.dtype), columns=columns, encoding=layout.encoding)

    def _model(
        self, k: Kernel | None, problem: Problem, layout: Layout, solver: Solver | None, trend: Any
    ) -> Model:
        if self._chooses_kernel:
            return fit_problem(problem, layout, None, solver, self.penalty)
        if k is None:
            k = 1.0 * gaussian_for(problem.points) if self.learn else gaussian_for(problem.points)
        if trend is not None:
            given = problem.points, problem.targets, 1.0, problem.weights
            problem = as_problem(k, *given, loss=self.loss, trend=trend)
        if self.learn:
            return _learned(k, problem, self.penalty, solver)
        penalty, amplitude = self.penalty, np.ones(())
        if penalty is None and problem.loss is not None:
            has_scale = problem.loss.has_scale
            penalty = _learned(fixed(k), problem, None, solver).penalty if has_scale else 1.0
        elif penalty is None:
            penalty, amplitude = _likely_ratio(k, problem, solver)
        require_penalty(problem.loss, natural(penalty))
        problem = problem.changed(kernel=k, penalty=per_row(penalty, "penalty", problem.rows))
        model = solve(problem, choose(solver, problem))
        return annotated(model, units=np.sqrt(amplitude) * solved_of(model).units)


def _learned(k: Kernel, problem: Problem, penalty: Any, solver: Solver | None) -> Model:
    X, y, weights, mean = problem.points, problem.targets, problem.weights, problem.mean.value
    options = {"weights": weights, "mean": mean, "solver": solver, "loss": problem.loss}
    return learn(k, X, y, penalty, **options, trend=problem.trend, progress=False)


def _likely_ratio(k: Kernel, problem: Problem, solver: Solver | None) -> tuple[Any, np.ndarray]:
    """The most likely ratio of the noise to the amplitude of `k`, and each output's amplitude."""
    mean, targets = np.asarray(problem.mean.value), np.asarray(problem.targets)
    squares = np.average((targets - mean) ** 2, axis=0, weights=problem.weights)
    if not squares.any():  # The most likely amplitude is 0, and every ratio gives the same fit.
        return 1.0, squares
    shares = squares / squares.mean()
    alike = mean + (targets - mean) / np.sqrt(np.where(shares > 0, shares, 1))
    trial = _learned(
        1.0 * fixed(k), problem.changed(targets=alike.astype(problem.dtype)), None, solver
    )
    amplitude = np.asarray(vars(trial.kernel)["scale"].value)
    return trial.penalty / amplitude, amplitude * shares


class KernelRegressor(RegressorMixin, _Predictor):
    """Kernel ridge regression, with the kernel and the penalty learned by default.

    It minimises Σᵢ wᵢ (f(xᵢ) − yᵢ)² + penalty ‖f − mean‖². With a `kernel` the mean is 0, as in
    `jk.ridge` and `KernelRidge`; without one it is the average of `y`. `X` is a table of shape
    `(n, d)`, or any other points that the kernel takes.

    Args:
        kernel: `None` chooses as `jk.fit` does or, without `learn`, takes a Gaussian scaled to the
            columns. Search its parameters as `kernel__<path>`, with paths from `jk.parameters`.
        penalty: scikit-learn's `alpha`; `None` learns it. If a given kernel is learned, this is
            only the start, unless it is `jk.fixed`.
        learn: Whether to learn the kernel's parameters, by the likelihood.
        solver: One from `jk.solvers`. `None` picks one for the size.
        loss: One from `jk.losses`, or a function `loss(f, y)`. Under one with a link, such as
            `poisson()`, `predict` gives the mean of y, as scikit-learn's regressors do.
        trend: As for `jk.ridge`. With no `kernel`, it goes beside a Gaussian scaled to the columns.

    Attributes:
        model_ (Model): The fitted model.
        kernel_ (Kernel): Its kernel.
        penalty_ (float): Its penalty.

    >>> from jaxkern.sklearn import KernelRegressor
    >>> regressor = KernelRegressor(jk.linear(), penalty=5.0, learn=False)
    >>> regressor.fit([[1.0], [2.0]], [2.0, 4.0]).predict([[3.0]]).round(4).tolist()
    [3.0]
    """

    @with_x64
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to `y` of shape `(n,)` or `(n, outputs)`. A weight counts repeats of its row."""
        if getattr(self.loss, "takes_open_ends", False):
            raise InputError(f"An estimator's y cannot be the pairs of {self.loss}. Use jk.fit.")
        X, y, sample_weight, layout = self._rows(X, y, sample_weight)
        try:
            y = check_array(y, ensure_2d=False, dtype="numeric", input_name="y", estimator=self)
        except ValueError:
            refuse_labels(y, "y")
            raise
        problem = merged(self._problem(X, y, sample_weight, self.loss))
        if self.kernel is None:
            problem = with_average_mean(problem)
        self.model_ = self._regress(problem, X, layout)
        self.kernel_, self.penalty_ = self.model_.kernel, float(self.model_.penalty)
        return self

    @with_x64
    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The m predictions; with `return_std`, also their deviations, noise excluded."""
        X = self._new_points(X)
        f = np.array(self.model_.predict(X))
        response = functools.partial(self.model_.loss.response, others=f)
        if not return_std:
            return response(f)
        deviations = np.sqrt(np.asarray(self.model_.variance(X)))
        if (predictions := response(f)) is not f:
            deviations = (response(f + deviations) - response(f - deviations)) / 2
        return predictions, deviations

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class KernelClassifier(ClassifierMixin, _Predictor):
    """`jk.classify` as an estimator: ridge on class indicators, with calibrated probabilities.

    The arguments are those of `KernelRegressor`. With no `kernel`, `penalty` or `loss` it uses the
    logistic loss, and otherwise by default least squares on ±1.

    Attributes:
        classes_ (np.ndarray): The sorted labels of the rows whose weight is not 0.
        model_ (Classifier): The fitted classifier.
        kernel_ (Kernel): Its kernel.
        penalty_ (float): Its penalty.

    >>> from jaxkern.sklearn import KernelClassifier
    >>> classifier = KernelClassifier(jk.gaussian(), penalty=0.1, learn=False)
    >>> classifier.fit([[0], [1], [5], [6]], list("aabb")).predict([[0.5], [5.5]]).tolist()
    ['a', 'b']
    """

    @with_x64
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to n labels. A weight counts repeats of its row."""
        X, y, sample_weight, layout = self._rows(X, y, sample_weight)
        y = check_array(y, ensure_2d=False, dtype=None, input_name="y", estimator=self)
        check_classification_targets(y := column_or_1d(y, warn=True))
        labels, members = np.unique(y, return_inverse=True)
        rows = merged(self._problem(X, members, sample_weight), has_labels=True)
        kept = labels[np.asarray(rows.targets, int)]
        self.classes_, members = sorted_classes(kept, count(rows.points))
        loss = self.loss
        # A penalty that is given has always been that of least squares.
        if loss is None and self._chooses_kernel and self.penalty is None:
            loss = logistic()
        problem = indicator_problem(rows.points, members, len(self.classes_), rows.weights, loss)
        self.model_ = calibrated(
            model := self._regress(problem, X, layout), problem, self.classes_, None
        )
        self.kernel_, self.penalty_ = model.kernel, float(model.penalty)
        return self

    @with_x64
    def predict(self, X: Any) -> np.ndarray:
        """The label with the best score for each of m points."""
        X = self._new_points(X)
        return self.model_.predict(X)

    @with_x64
    def predict_proba(self, X: Any) -> np.ndarray:
        """The probabilities, of shape `(m, classes)`."""
        X = self._new_points(X)
        return np.array(self.model_.probabilities(X))

    @with_x64
    def decision_function(self, X: Any) -> np.ndarray:
        """The scores, of shape `(m, classes)`; for two classes `(m,)`, positive for the second."""
        X = self._new_points(X)
        scores = np.array(self.model_.scores(X))
        return (scores[:, 1] - scores[:, 0]) / 2 if scores.shape[1] == 2 else scores
