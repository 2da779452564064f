"""The result of a ridge solve: a function, and the Gaussian process posterior around it."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxkern._errors import InputError, SolveError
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
from jaxkern._parameters.printing import show
from jaxkern._parameters.stored import Natural, replace
from jaxkern._points import sets
from jaxkern._points.conversion import as_points, as_row, whole_number
from jaxkern._points.encoding import Encoding
from jaxkern._points.frames import (
    ColumnNames,
    column_names,
    match_columns,
    warn_of_reordered_index,
)
from jaxkern._points.precision import all_finite, cast, warn_of_lost_digits
from jaxkern._points.sets import Point, Points, conform
from jaxkern._regression import queries
from jaxkern._regression.arguments import as_problem, per_row
from jaxkern._regression.growth import all_rows, reserved, updated
from jaxkern._regression.history import History
from jaxkern._regression.queries import answer
from jaxkern._regression.rows import Rows
from jaxkern._regression.sample_paths import SamplePaths, draw
from jaxkern._regression.solving import posterior_of
from jaxkern._regression.trend.basis import Trend
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.memory import require_memory
from jaxkern._runtime.padding import resized, to_device
from jaxkern._runtime.randomness import or_default
from jaxkern._runtime.tracing import is_concrete
from jaxkern.losses import squared
from jaxkern.losses._base import Loss
from jaxkern.losses._own import as_given
from jaxkern.losses._predictive import Predictive
from jaxkern.solvers._choice import for_new_rows
from jaxkern.solvers._dense import require_eigh
from jaxkern.solvers._diagnosis import raise_if_failed
from jaxkern.solvers._low_rank.nystrom import Nystrom
from jaxkern.solvers._posterior import Posterior
from jaxkern.solvers._problem import Problem
from jaxkern.solvers._protocol import Solver
from jaxkern.solvers._report import Report


class Model(Natural):
    """What `ridge`, `learn` and `fit` return. It is an immutable pytree.

    Attributes:
        kernel: The kernel, as used.
        penalty: The penalty, as used.
        mean: The prior mean, as used.
        solver: The solver, as used.

    Under a matrix kernel, answers at points have an axis of outputs, and those on measurements have
    flat rows.

    >>> model = jk.ridge(jk.gaussian(), [0.0, 1.0], [1.0, 2.0], 0.1)
    >>> model.predict([0.5, 1.5, 2.5]).shape, model.covariance([0.5, 1.5]).shape
    ((3,), (2, 2))
    """

    kernel: Kernel
    penalty: Any
    mean: Any
    solver: Solver
    _history: History | None
    _posterior: Posterior
    _units: Float[Array, " q"]  # The prior deviation of each output, over the kernel's.
    _outputs: tuple[int, ...] = eqx.field(static=True)  # The shape of one target.
    _columns: ColumnNames = eqx.field(static=True)
    _loss: Loss | None = None
    _rows: Rows | None = None  # The data, where the posterior alone cannot take more of them.
    _encoding: Encoding | None = eqx.field(static=True, default=None)

    def __init__(self, problem: Problem, solver: Solver, posterior: Posterior):
        self.kernel, self.solver, self._posterior = problem.kernel, solver._kept(), posterior
        self._outputs, self._columns, self._history = problem.targets.shape[1:], (), None
        units = np.ones(math.prod(self._outputs), problem.dtype)
        self.penalty, self.mean, self._units = to_device((problem.penalty, problem.mean, units))
        self._loss, self._rows = to_device(problem.loss), Rows.needed_by(posterior, problem)

    @property
    def loss(self) -> Any:
        """The loss, as used."""
        return as_given(self._loss)

    @property
    def trend_weights(self) -> Float[Array, "p ..."] | None:
        """The weight of each function of the trend; `None` if there is no trend.

        For a degree those are the monomials, in the order of scikit-learn's `PolynomialFeatures`.
        """
        weights = self._posterior.trend_weights(self.kernel)
        if weights is not None and (outputs := outputs_of(self._posterior.points)):
            weights = weights.reshape(-1, *outputs, weights.shape[1])
        return None if weights is None else self._shaped(weights)

    @property
    def history(self) -> Float[Array, " steps"] | None:
        """The objective at each learning step; `None` after `ridge`.

        Under a trace, or in a batch of models, it is padded with NaN to the most steps allowed.
        """
        return None if self._history is None else self._history.read()

    @property
    def points(self) -> Points:
        """The training points, or under `solvers.Nystrom` the centres."""
        return plain_points(self._posterior.points)

    @property
    def coefficients(self) -> Float[Array, "n ..."]:
        """The coefficient of each of `points`, with a column for each output if `y` had one."""
        return by_point(
            self._shaped(self._posterior.expansion(self.kernel)), self._posterior.points
        )

    @property
    def feature_weights(self) -> Float[Array, "p ..."] | None:
        """The weight of each explicit feature under `solvers.Primal`; otherwise `None`."""
        weights = self._posterior.feature_weights
        return None if weights is None else self._shaped(weights)

    @property
    def function(self) -> Function:
        """The solution less `mean` and the trend, as an element of the kernel's Hilbert space."""
        self._require_precision()
        if not self.report.exact and self._posterior.definite(self.kernel) is not self.kernel:
            raise InputError(f"Under {self.solver} the solution is no expansion in {self.kernel}.")
        return replace(
            Function(self.kernel, self.points, self.coefficients), _columns=self._columns
        )

    @property
    def report(self) -> Report:
        """How the solve went: `.ok`, `.exact`, `.steps` and `.residual`."""
        return self._posterior.report

    def __call__(self, x: Point) -> Float[Array, "..."]:
        """The prediction at one point, for `jax.grad` and `jax.vmap`."""
        if self._encoding is not None and not isinstance(x, jax.Array):
            raise InputError("This model encodes its rows. Use predict, with a frame of one row.")
        return self.predict(as_row(x, self._columns))[0]

    def predict(self, X: Any) -> Float[Array, "m ..."]:
        """The predictions at m points, of shape `(m,)` or `(m, outputs)`."""
        return self._answer(queries.predict, self._query(X))

    def variance(self, X: Any) -> Float[Array, "m ..."]:
        """The posterior variance k(x, x) − kₓᵀA⁻¹kₓ, noise excluded, shaped as `predict`."""
        self._require_likelihood("variance")
        return self._answer(queries.variance, self._query(X))

    def predictive(self, X: Any, *, weights: Any = None) -> Predictive:
        """The distribution of a new observation at each point, noise included.

        It has `.mean`, `.variance`, `.quantile(level)`, `.interval(level=0.95)` and `.log_prob(y)`.
        For classes, `.mean` is the probability. Under normal or Student's noise, `weights` are
        those of the new observations, as for `ridge`. The default is 1.

        >>> model = jk.ridge(jk.gaussian(), [0.0], [0.0], 3.0)
        >>> [round(float(end[0]), 2) for end in model.predictive([100.0]).interval(0.95)]
        [-3.92, 3.92]
        """
        self._require_likelihood("predictive distribution")
        self._require_one_penalty("predictive")
        Z, loss = self._query(X), cast(self._loss or squared(), self._dtype)
        if self.penalty.ndim and not rows_per_point(Z):
            raise InputError(
                "This model has a penalty for each output, so predictive takes points, and not "
                "measurements, whose noise it does not know. Use predict and variance."
            )
        spread = self._answer(
            queries.point_covariances if loss._is_coupled else queries.variance, Z
        )
        noise = _noise(self.penalty, self._units)
        noise = noise if self.penalty.ndim else noise.reshape(self._outputs)
        mean = self._answer(queries.predict, Z)
        if weights is not None:
            noise = loss._weighted_noise(noise, per_row(weights, "weights", len(mean)), mean)
        return loss._predictive(mean, spread, noise)

    def covariance(self, X: Any) -> Float[Array, "m m ..."]:
        """The posterior covariance, noise excluded, of shape `(m, m)` or `(m, m, outputs)`.

        Under softmax or a matrix kernel the shape is `(m, outputs, m, outputs)`.
        """
        self._require_likelihood("covariance")
        m = sets.count(Z := self._query(X))
        self._require_memory(
            self._posterior.numbers_in_covariance(m), f"The covariance of {m:,} points"
        )
        values = answer(queries.covariance, self, Z)
        return values.swapaxes(1, 2) if values.ndim == 4 else by_point(by_point(values, Z, 1), Z)

    def sample(self, X: Any, count: int, *, key: PRNGKeyArray | None = None) -> Array:
        """`count` draws from the posterior, noise excluded, of shape `(count, *predict.shape)`."""
        self._require_likelihood("samples")
        m, draws = sets.count(Z := self._query(X)), whole_number(count, "count", 1)
        numbers = self._posterior.numbers_in_sampling(m, draws * len(self._units))
        self._require_memory(numbers, f"Drawing {draws:,} samples at {m:,} points")
        if self.feature_weights is None:
            require_eigh(m, "Draw at fewer points, or use sample_paths.", Z)
        return by_point(answer(queries.sample, self, Z, draws, or_default(key)), Z, 1)

    def sample_paths(
        self, count: int, *, features: int = 1024, key: PRNGKeyArray | None = None
    ) -> Callable[[Point], Float[Array, "count ..."]]:
        """`count` draws from the posterior, as one differentiable function of a point.

        Its values have a leading axis of `count`. The prior's part of each draw uses `features`
        random Fourier features for each term of the kernel that has no explicit ones, so the
        error in its covariance is about the amplitude over √features.

        >>> model = jk.ridge(jk.gaussian(), [0.0, 1.0], [1.0, 2.0], 1e-6)
        >>> paths = model.sample_paths(3)
        >>> paths(1.0).round(1).tolist(), jax.jacobian(paths)(0.5).shape
        ([2.0, 2.0, 2.0], (3,))
        """
        self._require_precision()
        self._require_likelihood("sample paths")
        draws, features = whole_number(count, "count", 1), whole_number(features, "features", 1)
        numbers = (
            (features + 4 * (rows := sets.count(points := self._posterior.points)))
            * draws
            * len(self._units)
        )
        self._require_memory(numbers + features * rows, f"Drawing {draws:,} paths")
        posterior, k = queries.padded(self)._posterior, self.kernel
        drawn = draw(posterior, self.solver, k, self._units, draws, features, or_default(key))
        coefficients, prior, weights = drawn
        if is_concrete(drawn) and self.report.ok and not all_finite((coefficients, weights)):
            raise SolveError(f"The paths of {k} are NaN. {self.solver._variance_failure}")
        coefficients, mean = to_device(resized(coefficients, rows)), vars(self)["mean"]
        return SamplePaths(
            k, mean, points, coefficients, prior, weights, self._outputs, self._columns
        )

    def update(self, X: Any, y: Any, *, weights: Any = None) -> "Model":
        """What `ridge` would give with these rows added, and the same kernel, penalty and solver.

        `Cholesky` takes O(n²) time for each new row, and `Nystrom` needs none of the earlier rows.

        >>> model = jk.ridge(jk.linear(), [1.0], [2.0], 5.0).update([2.0], [4.0])
        >>> round(float(model(3.0)), 4)
        3.0
        """
        self._require_one_penalty("update")
        given = self.kernel, self._query(X), y, self.penalty, weights
        new = as_problem(*given, loss=self._loss, trend=self._trend, may_be_absent=True)
        if math.prod(new.targets.shape[1:]) != len(self._units):
            raise InputError(
                f"The model has {len(self._units)} outputs, but y has shape {new.targets.shape}."
            )
        warn_of_reordered_index(X, y)
        if self._encoding is not None:
            self = replace(self, _encoding=self._encoding.including(X))
        new = replace(new, mean=vars(self)["mean"], dtype=self._dtype)
        self = replace(self, solver=for_new_rows(self.solver, new, sets.count(self.points)))
        if self._rows is not None:
            rows = self._rows.followed_by(new)
            posterior = posterior_of(self.solver._configured(whole := rows.problem(new)), whole)
            posterior = posterior if rows.used is None else posterior.requiring(rows.has_room())
            raise_if_failed(self.solver, whole, posterior.report)
            return replace(self, _posterior=posterior, _rows=rows)
        posterior = updated(self._posterior, self.solver, new)
        if is_concrete(posterior.report):
            raise_if_failed(self.solver, all_rows(posterior, new), posterior.report)
        return replace(self, _posterior=posterior)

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
        self._require_one_penalty("reserve")
        rows = whole_number(rows, "rows", 1) * math.prod(rows_per_point(self._posterior.points))
        if self._rows is not None and not isinstance(self.solver, Nystrom):
            roomy = self._rows.reserved(rows, self.kernel, self._dtype)
            fields = self.kernel, None, None, self.penalty, None, vars(self)["mean"], self._dtype
            whole = roomy.problem(Problem(*fields, self._loss, self._trend))  # type: ignore[arg-type]
            posterior = posterior_of(self.solver._configured(whole), whole)
            return replace(self, _posterior=posterior.requiring(roomy.has_room()), _rows=roomy)
        return replace(self, _posterior=reserved(self._posterior, self.solver, self.kernel, rows))

    def __repr__(self) -> str:
        options = {"loss": self._loss, "trend": self._trend}
        chosen = "".join(f"  {name}: {value}\n" for name, value in options.items() if value)
        return (
            f"Model(\n  kernel: {self.kernel}\n  penalty: {show(self.penalty)}\n{chosen}"
            f"  mean: {show(self.mean)}\n  points: {sets.count(self.points):,}\n"
            f"  solver: {self.solver}\n  report: {self.report}\n)"
        )

    @property
    def _dtype(self) -> np.dtype:
        return self._posterior.dtype

    @property
    def _trend(self) -> Trend | None:
        return self._posterior.trend_in_use

    def _named(self, columns: ColumnNames) -> "Model":
        """This model, matching the columns of the frames that it is asked about to these."""
        return replace(self, _columns=columns)

    def _lean(self) -> "Model":
        """This model in O(n) memory. Each variance then factorises again, until `_restored`."""
        return replace(self, _posterior=self._posterior.lean())

    def _restored(self) -> "Model":
        return replace(self, _posterior=self._posterior.restored(self.solver, self.kernel))

    def _answer(self, question: Callable[..., Array], Z: Points) -> Array:
        return by_point(answer(question, self, Z), Z)

    def _shaped(self, values: Array) -> Array:
        """From a last axis of outputs to the shape of a target."""
        return values if self._outputs else values[..., 0]

    def _require_precision(self) -> None:
        if jax.dtypes.canonicalize_dtype(self._dtype) != self._dtype:
            raise InputError(
                "This model was solved in float64, and with x64 off its sums would lose all their "
                'digits. Call jax.config.update("jax_enable_x64", True), or if it belongs to an '
                "estimator, use the estimator's own methods."
            )

    def _require_likelihood(self, wanted: str) -> None:
        if self._loss is not None:
            advice = "For error bands use jk.losses.student_t(), logistic() or two quantiles."
            self._loss._require_likelihood(wanted, advice)

    def _require_one_penalty(self, method: str) -> None:
        if self.penalty.ndim == 1:
            raise InputError(
                f"{method} needs a model with one penalty, since new rows have none of their own. "
                "Give ridge one penalty, and weights for the rows."
            )

    def _require_memory(self, numbers: int, work: str) -> None:
        advice = "Ask for fewer at once, or use variance(X), which works in blocks."
        require_memory(numbers * self._dtype.itemsize, work, advice, self._units)

    def _query(self, X: Any) -> Points:
        self._require_precision()
        X = X if self._encoding is None else self._encoding(X)
        Z, training = (
            match_columns(as_points(X), column_names(X), self._columns, "X"),
            example_points(self.points),
        )
        Z = conform(Z, training, "X", "the training data")
        warn_of_lost_digits(Z, self._dtype, "X", training=training)
        if isinstance(Z, Measurements):
            return for_kernel(self.kernel, Z)
        return Measurements.of_points(Z, outputs_of(self._posterior.points))


@compiled
def _noise(penalty: Array, units: Array) -> Array:
    return penalty.astype(units.dtype).ravel() * units**2
