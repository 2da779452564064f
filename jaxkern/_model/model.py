"""The result of a ridge solve: a function, and the Gaussian process posterior around it."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxkern._data.arguments import as_problem
from jaxkern._data.data import Data
from jaxkern._data.noise import Noise
from jaxkern._data.problem import Problem
from jaxkern._errors import InputError
from jaxkern._kernel.base import Kernel
from jaxkern._measurements.function import Function
from jaxkern._measurements.outputs import for_kernel
from jaxkern._measurements.sets import (
    Measurements,
    by_point,
    example_points,
    outputs_of,
    plain_points,
    rows_per_point,
)
from jaxkern._model import growth, queries
from jaxkern._model.gaps import GapErrors
from jaxkern._model.history import History
from jaxkern._model.left_out import leave_one_out
from jaxkern._model.predictive import ParameterDraws, noise_at, predictive_at
from jaxkern._model.queries import Solved, answer
from jaxkern._model.sample_paths import draw_paths
from jaxkern._model.symbolic import at_any_count
from jaxkern._model.terms import of_term, term_of
from jaxkern._parameters.parameter import Parameter, constrained, thawed
from jaxkern._parameters.paths import constraints
from jaxkern._parameters.printing import show
from jaxkern._parameters.stored import Natural, Split, replace
from jaxkern._points import sets
from jaxkern._points.conversion import as_points, as_row, whole_number
from jaxkern._points.encoding import Encoding
from jaxkern._points.frames import ColumnNames, Labels, match_columns
from jaxkern._points.grid import Grid, axes_or_points, names_of
from jaxkern._points.named import refuse_labels_as_codes
from jaxkern._points.precision import keeping, warn_of_lost_digits
from jaxkern._points.sets import Point, Points, conform
from jaxkern._runtime.padding import to_device, to_host
from jaxkern._runtime.randomness import or_default
from jaxkern._trends.anchoring import needed_degree
from jaxkern._trends.basis import Trend
from jaxkern.losses._base import Loss
from jaxkern.losses._own import as_given
from jaxkern.losses._predictive import Predictive, labelled
from jaxkern.solvers._choice import choose
from jaxkern.solvers._posterior import Posterior
from jaxkern.solvers._report import Report
from jaxkern.solvers._solver import Solver


class Model(Natural):
    """What `ridge`, `learn` and `fit` return. It is an immutable pytree.

    Attributes:
        kernel: The kernel, as used.
        mean: The prior mean, as used.
        solver: The solver, as used.

    Under a matrix kernel, answers at points have an axis of outputs, and those on measurements have
    flat rows.

    >>> model = jk.ridge(jk.gaussian(), [0.0, 1.0], [1.0, 2.0], 0.1)
    >>> model.predict([0.5, 1.5, 2.5]).shape, model.covariance([0.5, 1.5]).shape
    ((3,), (2, 2))
    """

    kernel: Kernel
    mean: Any
    solver: Solver
    _data: Data | None  # `None` if its posterior can do without them, even to grow.
    _noise: Noise
    _loss: Loss | None
    _trend: Trend | None
    _posterior: Posterior
    _units: Float[Array, " q"]  # The prior deviation of each output, over the kernel's.
    _outputs: tuple[int, ...] = eqx.field(static=True)  # The shape of one target.
    _history: History | None = None
    columns: ColumnNames = eqx.field(static=True, default=())
    encoding: Encoding | None = eqx.field(static=True, default=None)
    _rows: int | None = eqx.field(static=True, default=None)  # Those before any padding.
    _draws: ParameterDraws | None = None  # Other plausible parameters, which widen `predictive`.
    _output_names: tuple[str, ...] | None = eqx.field(static=True, default=None)
    # Under a trace, the answers of a learned model are differentiated in its fixed values too.
    _is_thawed: bool = eqx.field(static=True, default=False)

    @property
    def penalty(self) -> Any:
        """The penalty, as used. That of `jk.varying` is its scale."""
        noise = self._noise
        return self._unpadded(noise.penalty) if noise.is_by_row else noise.penalty

    @property
    def loss(self) -> Any:
        """The loss, as used."""
        return as_given(self._loss)

    @property
    def trend_weights(self) -> Float[Array, "p ..."] | None:
        """The weight of each function of the trend; `None` if there is no trend.

        For a degree those are the monomials, in the order of scikit-learn's `PolynomialFeatures`.
        """
        return None if self._trend is None else queries.read(queries.trend_weights, solved_of(self))

    @property
    def history(self) -> Float[Array, " steps"] | None:
        """The objective at each learning step; `None` after `ridge`.

        Under a trace, or in a batch of models, it is padded with NaN to the most steps allowed.
        """
        return None if self._history is None else self._history.read()

    @property
    def points(self) -> Points:
        """The training points, or under `solvers.Nystrom` the centres."""
        return self._unpadded(plain_points(self._points))

    @property
    def coefficients(self) -> Float[Array, "n ..."]:
        """The coefficient of each of `points`, with a column for each output if `y` had one."""
        values = queries.read(queries.coefficients, solved_of(self))
        return by_point(self._unpadded(values), self._points, self.report.ok.ndim)

    @property
    def feature_weights(self) -> Float[Array, "p ..."] | None:
        """The weight of each explicit feature under `solvers.Primal`; otherwise `None`."""
        return queries.read(queries.feature_weights, solved_of(self))

    @property
    def function(self) -> Function:
        """The solution less `mean` and the trend, as an element of the kernel's Hilbert space."""
        self._require_expansion()
        return replace(Function(self.kernel, self.points, self.coefficients), columns=self.columns)

    @property
    def report(self) -> Report:
        """How the solve went: `.ok`, `.exact`, `.steps` and `.residual`."""
        return self._posterior.report

    def __call__(self, x: Point) -> Float[Array, "..."]:
        """The prediction at one point, for `jax.grad` and `jax.vmap`."""
        if self.encoding is not None and not isinstance(x, jax.Array):
            raise InputError("This model encodes its rows. Use predict, with a frame of one row.")
        return self.predict(as_row(x, self.columns))[0]

    def predict(self, X: Any) -> Float[Array, "m ..."]:
        """The predictions at m points, of shape `(m,)` or `(m, outputs)`."""
        return at_any_count(lambda X: self._answer(queries.predict, self._query(X)), X)

    def variance(self, X: Any) -> Float[Array, "m ..."]:
        """The posterior variance k(x, x) − kₓᵀA⁻¹kₓ, noise excluded, shaped as `predict`."""
        self._require_likelihood("variance")
        return at_any_count(self._variance, X)

    def _variance(self, X: Any) -> Float[Array, "m ..."]:
        Z, gaps = self._query_with_gaps(X)
        if self._history is not None and self._history.penalty_note != "fixed":
            values = self._answer(queries.variance, Z)  # The search kept its own floor.
        else:
            values = by_point(queries.checked_variance(solved_of(self), Z), Z)
        return gaps.added_to_variances(values) if gaps else values

    def noise(self, X: Any) -> Float[Array, "m ..."]:
        """The penalty at each point, shaped as `predict`: for squares, the noise's variance."""
        self._noise.require_for_new_rows("noise")
        return by_point(noise_at(solved_of(self), Z := self._query(X)), Z)

    def predictive(self, X: Any, *, weights: Any = None, errors: Any = None) -> Predictive:
        """The distribution of a new observation at each point, noise included.

        It has `.mean`, `.variance`, `.quantile(level)`, `.interval(level=0.95)` and `.log_prob(y)`.
        For classes, `.mean` is the probability. `weights` and `errors` are those of the new
        observations, as for `ridge`, and by default 1 and 0. For counts a weight is an exposure,
        and for two classes a number of trials, so the distribution is of a rate or a proportion.

        >>> model = jk.ridge(jk.gaussian(), [0.0], [0.0], 3.0)
        >>> [round(float(end[0]), 2) for end in model.predictive([100.0]).interval(0.95)]
        [-3.92, 3.92]
        """
        self._require_likelihood("predictive distribution")
        self._noise.require_for_new_rows("predictive")
        Z, gaps = self._query_with_gaps(X)
        found = predictive_at(solved_of(self), X, Z, weights, errors, self._draws, gaps)
        return labelled(found, Labels(X, self._output_names))

    def covariance(self, X: Any) -> Float[Array, "m m ..."]:
        """The posterior covariance, noise excluded, of shape `(m, m)` or `(m, m, outputs)`.

        Under softmax or a matrix kernel the shape is `(m, outputs, m, outputs)`.
        """
        self._require_likelihood("covariance")
        Z, gaps = self._query_with_gaps(X)
        values = answer(queries.covariance, solved_of(self), Z)
        values = gaps.added_to_covariance(values) if gaps else values
        return values.swapaxes(1, 2) if values.ndim == 4 else by_point(by_point(values, Z, 1), Z)

    def sample(self, X: Any, count: int, *, key: PRNGKeyArray | None = None) -> Array:
        """`count` draws from the posterior, noise excluded, of shape `(count, *predict.shape)`."""
        self._require_likelihood("samples")
        (Z, gaps), draws = self._query_with_gaps(X), whole_number(count, "count", 1)
        values = by_point(answer(queries.sample, solved_of(self), Z, draws, or_default(key)), Z, 1)
        return gaps.added_to_samples(values, or_default(key)) if gaps else values

    def sample_paths(
        self, count: int, *, features: int = 1024, key: PRNGKeyArray | None = None
    ) -> Callable[[Point], Float[Array, "count ..."]]:
        """`count` draws from the posterior, as one differentiable function of a point.

        Its values have a leading axis of `count`. The prior's part of each draw uses `features`
        Fourier features for each term of the kernel that has no explicit ones. At the default, the
        variance of the paths is usually within a fifth of `variance`.

        >>> model = jk.ridge(jk.gaussian(), [0.0, 1.0], [1.0, 2.0], 1e-6)
        >>> paths = model.sample_paths(3)
        >>> paths(1.0).round(1).tolist(), jax.jacobian(paths)(0.5).shape
        ([2.0, 2.0, 2.0], (3,))
        """
        self._require_precision()
        self._require_likelihood("sample paths")
        draws, features = whole_number(count, "count", 1), whole_number(features, "features", 1)
        return draw_paths(solved_of(self), self.columns, draws, features, or_default(key))

    def leave_one_out(self) -> Predictive:
        """The predictive distribution of each training row given the others, with its own noise.

        It is exact for squares. Under a likelihood, one Newton step stands for each fit. The
        parameters stay as they are, and a grid gives its observed cells as flat rows.

        >>> model = jk.ridge(jk.constant(), [0, 1], [2.0, 4.0], 1.0)
        >>> model.leave_one_out().mean.round(4).tolist()
        [2.0, 1.0]
        """
        self._require_precision()
        self._require_likelihood("leave-one-out distribution")
        found = leave_one_out(solved_of(self), rows := self._unpadded_problem().problem)
        return labelled(found, Labels(None, self._output_names, rows.targets))

    def component(self, i: int) -> "Component":
        """Term `i` of a kernel that is a sum, with `predict`, `variance` and `covariance`.

        The predictions of all terms, the mean and the trend add up to `predict`.

        >>> model = jk.ridge(jk.linear() + jk.constant(), [2.0], [6.0], 1.0)
        >>> [round(float(model.component(i).predict([3.0])[0]), 4) for i in (0, 1)]
        [6.0, 1.0]
        """
        self._of_term(i)  # It refuses at once what it cannot do.
        return Component(self, int(i))

    def update(self, X: Any, y: Any, *, weights: Any = None, errors: Any = None) -> "Model":
        """What `ridge` would give with these rows added, and the same kernel, penalty and solver.

        `Cholesky` takes O(n²) time for each new row, and `Nystrom` needs none of the earlier rows.

        >>> model = jk.ridge(jk.linear(), [1.0], [2.0], 5.0).update([2.0], [4.0])
        >>> round(float(model(3.0)), 4)
        3.0
        """
        self._noise.require_for_new_rows("update")
        if self.encoding is not None:
            has_centres = not self._posterior.needs_rows
            self = replace(self, encoding=self.encoding.including(X, has_centres))
        given = self.kernel, self._query(X), y, self.penalty, weights
        options: Any = {"loss": self._loss, "trend": self._trend, "errors": errors}
        new = as_problem(*given, **options, may_be_absent=True)
        if math.prod(new.outputs) != len(self._units):
            raise InputError(
                f"The model has {len(self._units)} outputs, but y has shape {new.targets.shape}."
            )
        Labels(X, self._output_names).check(y)
        new = replace(new, mean=vars(self)["mean"], noise=vars(self)["_noise"], dtype=self._dtype)
        old = self._unpadded_problem()
        rows = None if old.problem.data is None else old.problem.rows + new.rows
        return self._with(growth.updated(old, new), rows)

    def reserve(self, rows: int) -> "Model":
        """This model with room for `rows` rows in all, so that `update` changes no shape.

        It can then be the carry of `lax.scan`, and a compiled function of it never recompiles.
        `points` and `coefficients` have `rows` rows, the unused coefficients being 0. Going past
        the room is an error, or when traced NaN and a false `report.ok`.

        >>> model = jk.ridge(jk.gaussian(), [0.0], [1.0], 0.1).reserve(5)
        >>> model.update([1.0], [2.0]).coefficients.shape
        (5,)
        """
        self._require_precision()
        self._noise.require_for_new_rows("reserve")
        rows = whole_number(rows, "rows", 1) * math.prod(rows_per_point(self._points))
        return self._with(growth.reserved(self._unpadded_problem(), rows), None)

    def __repr__(self) -> str:
        options: dict[str, Any] = {"loss": self._loss, "trend": self._trend}
        options["log of the noise's factor"] = (
            None if (g := self._noise.log_factor) is None else show(g)
        )
        chosen = "".join(f"  {name}: {value}\n" for name, value in options.items() if value)
        note = f" ({note})" if (note := self._history and self._history.penalty_note) else ""
        parts = {"": self.kernel, "mean.": vars(self)["mean"], "loss.": self._loss}
        return (
            f"Model(\n{self.encoding or ''}  kernel: {self.kernel}\n"
            f"  penalty: {show(self.penalty)}{note}\n{chosen}"
            f"  mean: {show(self.mean)}\n{constraints(parts)}"
            f"  points: {sets.count(self.points):,}\n"
            f"  solver: {self.solver}\n  report: {self.report}\n)"
        )

    @property
    def _dtype(self) -> np.dtype:
        return self.report.residual.dtype

    @property
    def _points(self) -> Points:
        return solved_of(self).points

    def _unpadded(self, tree: Any) -> Any:
        """NumPy cuts concrete arrays, since JAX would compile for each length."""
        if self._rows is None:
            return tree
        rows = (*[slice(None)] * self.report.ok.ndim, slice(self._rows))
        with keeping(self._dtype):
            return to_device(jax.tree.map(lambda array: array[rows], to_host(tree)))

    def _unpadded_problem(self) -> Solved:
        solved = solved_of(self)
        if self._rows is None:
            return solved
        return solved._replace(problem=solved.problem.resized(self._rows))

    def _with(self, solved: Solved, rows: int | None) -> "Model":
        """With other data, of which any past `rows` are padding."""
        problem, solver, posterior, *_ = solved
        rows = rows if rows is not None and rows < problem.rows else None
        fields = {"_data": problem.data, "_noise": problem.noise, "_posterior": posterior}
        return replace(self, solver=solver, _rows=rows, **fields)

    def _answer(self, question: Callable[..., Array], Z: Points) -> Array:
        return by_point(answer(question, solved_of(self), Z), Z)

    def _of_term(self, i: int) -> "Model":
        """A model whose answers are those of one term."""
        self._require_expansion()
        problem, solver, posterior, *_ = solved_of(self)
        k = term_of(problem.kernel, i, keeps_features=posterior.feature_weights is not None)
        whole = problem.kernel if self._trend is None else self._trend.definite(problem.kernel)
        if isinstance(self._points, Grid):  # Its solver takes only whole products.
            problem = problem.changed(points=self._points.expanded())
            solver = choose(None, problem)
        own = annotated(self, posterior=of_term(posterior, whole), data=problem.data, trend=None)
        return replace(own, kernel=k, mean=Split(np.zeros((), self._dtype)), solver=solver)

    def _require_expansion(self) -> None:
        self._require_precision()
        if not self.report.exact and needed_degree(self.kernel) >= 0:
            raise InputError(f"Under {self.solver} the solution is no expansion in {self.kernel}.")

    def _require_precision(self) -> None:
        if jax.dtypes.canonicalize_dtype(self._dtype) != self._dtype:
            raise InputError(
                "This model was solved in float64, and with x64 off its sums would lose all their "
                'digits. Call jax.config.update("jax_enable_x64", True), or use the model '
                "inside `with jax.enable_x64(True):`, as an estimator does with its model_."
            )

    def _require_likelihood(self, wanted: str) -> None:
        if self._loss is not None:
            advice = "For error bands use jk.losses.student_t(), logistic() or two quantiles."
            self._loss.require_likelihood(wanted, advice)

    def _query(self, X: Any) -> Points:
        if self.encoding is not None:
            refuse_labels_as_codes(self.encoding, X)
            X = self.encoding(X)
        return self._matched(X)

    def _query_with_gaps(self, X: Any) -> tuple[Points, GapErrors | None]:
        if self.encoding is None or isinstance(X, jax.Array):
            return self._query(X), None
        matrix, is_guess = self.encoding.with_guesses(X)
        Z: Any = self._matched(matrix)
        if not is_guess.any():
            return Z, None
        return Z, GapErrors.of(solved_of(self), self.points, Z, is_guess)

    def _matched(self, X: Any) -> Points:
        self._require_precision()
        given = X.axes if isinstance(X, Grid) else as_points(X)
        Z = match_columns(given, names_of(X), self.columns, "X")
        training = axes_or_points(example_points(self._points))
        Z = conform(Z, training, "X", "the training data")
        warn_of_lost_digits(Z, self._dtype, "X", training=training)
        if isinstance(X, Grid):  # Its gaps are answered too.
            return for_kernel(self.kernel, Grid(Z, np.zeros(0, X.gaps.dtype)))
        if isinstance(Z, Measurements):
            return for_kernel(self.kernel, Z)
        return Measurements.of_points(Z, outputs_of(self._points))


class Component(Natural):
    """What `Model.component` returns: the posterior of one term of a sum.

    Attributes:
        model: The whole model.
        index: The place of the term.
    """

    model: Model
    index: int = eqx.field(static=True)

    @property
    def kernel(self) -> Kernel:
        """The term."""
        return term_of(self.model.kernel, self.index)

    def predict(self, X: Any) -> Float[Array, "m ..."]:
        """The term's part of `Model.predict`."""
        return self.model._of_term(self.index).predict(X)

    def variance(self, X: Any) -> Float[Array, "m ..."]:
        """Its posterior variance, which allows for all the other terms and the trend."""
        return term_with_band(self).variance(X)

    def covariance(self, X: Any) -> Float[Array, "m m ..."]:
        """Its posterior covariance, shaped as `Model.covariance`."""
        return term_with_band(self).covariance(X)

    def __repr__(self) -> str:
        return f"Component({self.kernel})"


def term_with_band(component: Component) -> Model:
    if needed_degree(component.kernel) >= 0:
        raise InputError(
            f"{component.kernel} has no variance apart from its trend. Use model.variance."
        )
    return component.model._of_term(component.index)


def penalty_of(model: Model) -> Parameter:
    """The penalty as `learn` held it. It is fixed if nothing could have learned it."""
    value, history = np.asarray(model.penalty), model._history
    is_fixed = value.ndim == 1 or not value.all() or not model.loss.has_scale
    if is_fixed or (history and history.penalty_note == "fixed"):
        return constrained(value, "penalty", frozen=True)
    low, high, prior = (history and history.penalty_limits) or (0.0, math.inf, None)
    # Rounding may have put it on a bound.
    inside = np.clip(value.astype(float), np.nextafter(low, high), np.nextafter(high, low))
    return replace(constrained(inside, "penalty", low, high), prior=prior)


def solved_of(model: Model) -> Solved:
    data: Any = model._data  # A model that keeps no rows has `None`.
    given = model.kernel, data, vars(model)["_noise"], vars(model)["mean"], model._dtype
    problem = Problem(*given, model._loss, model._trend)
    problem = thawed(problem) if model._is_thawed else problem
    return Solved(problem, model.solver, model._posterior, model._units, model._outputs)


def annotated(model: Model, **fields: Any) -> Model:
    """`model` with another `history`, `units` or other part that is not its public face."""
    return replace(model, **{f"_{name}": value for name, value in fields.items()})


def answer_at(model: Model, question: Callable[..., Array], X: Any) -> Array:
    """One of the `queries` at a user's points."""
    model._require_likelihood("error bands")
    return model._answer(question, model._query(X))
