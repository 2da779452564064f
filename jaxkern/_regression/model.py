"""The result of a ridge solve: a function, and the Gaussian process posterior around it."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxkern._errors import InputError, SolveError, warn
from jaxkern._kernel.base import Kernel
from jaxkern._measurements.function import Function
from jaxkern._measurements.gram import diagonal, finite
from jaxkern._parameters.printing import show
from jaxkern._parameters.stored import Natural, Split, replace
from jaxkern._points.conversion import as_point, as_points, whole_number
from jaxkern._points.frames import ColumnNames, column_names, is_series, match_columns
from jaxkern._points.precision import cast, warn_of_lost_digits
from jaxkern._points.sets import Point, Points, conform, count, singleton, take
from jaxkern._runtime.blocks import map_blocks
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.device import device_in_use
from jaxkern._runtime.guarded import poisoned
from jaxkern._runtime.memory import require_memory
from jaxkern._runtime.randomness import or_default
from jaxkern._runtime.tracing import is_concrete
from jaxkern.solvers._problem import Problem, mean_values
from jaxkern.solvers._protocol import Solver
from jaxkern.solvers._solution import Report, Solution

_NUMBERS_PER_BLOCK = 2**23
_MOST_QUERIES_PER_BLOCK = 2**14


class Model(Natural):
    """What `ridge`, `learn` and `fit` return. It is an immutable pytree.

    Attributes:
        kernel: The kernel, as used.
        penalty: The penalty, as used.
        mean: The prior mean, as used.
        solver: The solver, as used.
        history: The objective at each learning step; `None` after `ridge`.

    >>> model = jk.ridge(jk.gaussian(), [0.0, 1.0], [1.0, 2.0], 0.1)
    >>> model.predict([0.5, 1.5, 2.5]).shape, model.covariance([0.5, 1.5]).shape
    ((3,), (2, 2))
    """

    kernel: Kernel
    penalty: Any
    mean: Any
    solver: Solver
    history: Float[Array, " steps"] | None
    _solution: Solution
    _units: Float[Array, " q"]  # The prior deviation of each output, over the kernel's.
    _outputs: tuple[int, ...] = eqx.field(static=True)  # The shape of one target.
    _columns: ColumnNames = eqx.field(static=True)

    def __init__(self, problem: Problem, solver: Solver, solution: Solution):
        self.kernel, self.solver, self._solution = problem.kernel, solver, solution
        self.penalty = jnp.asarray(problem.penalty)
        self.mean = Split(problem.mean if callable(problem.mean) else jnp.asarray(problem.mean))
        self.history = None
        self._units = jnp.asarray(np.ones(solution.coefficients.shape[1], problem.dtype))
        self._outputs, self._columns = problem.targets.shape[1:], problem.columns

    @property
    def points(self) -> Points:
        """The points of the expansion: the training rows, or the centres."""
        return self._solution.points

    @property
    def coefficients(self) -> Float[Array, "n ..."]:
        """The coefficient of each of `points`, with a column for each output if `y` had one."""
        return self._shaped(self._solution.coefficients)

    @property
    def feature_weights(self) -> Float[Array, "p ..."] | None:
        """The weight of each explicit feature under `solvers.Primal`; otherwise `None`."""
        weights = self._solution.feature_weights
        return None if weights is None else self._shaped(weights)

    @property
    def function(self) -> Function:
        """The solution less `mean`, as an element of the kernel's Hilbert space."""
        self._require_precision()
        return replace(
            Function(self.kernel, self.points, self.coefficients), _columns=self._columns
        )

    @property
    def report(self) -> Report:
        """How the solve went: `.ok`, `.exact`, `.steps` and `.residual`."""
        return self._solution.report

    def __call__(self, x: Point) -> Float[Array, "..."]:
        """The prediction at one point, for `jax.grad` and `jax.vmap`."""
        if is_series(x):  # A row of a data frame, whose columns are matched by name.
            return self.predict(x.to_frame().T)[0]
        return self.predict(singleton(as_point(x, "x")))[0]

    def predict(self, X: Any) -> Float[Array, "m ..."]:
        """The predictions at m points, of shape `(m,)` or `(m, outputs)`."""
        return self._answer(_predict, self._query(X))

    def variance(self, X: Any) -> Float[Array, "m ..."]:
        """The posterior variance k(x, x) − kₓᵀA⁻¹kₓ, noise excluded, shaped as `predict`."""
        return self._answer(_variance, self._query(X))

    def covariance(self, X: Any) -> Float[Array, "m m ..."]:
        """The posterior covariance, noise excluded, of shape `(m, m)` or `(m, m, outputs)`."""
        return self._answer(_covariance, self._joint_query(X, self._solution.numbers_in_covariance))

    def sample(self, X: Any, count: int, *, key: PRNGKeyArray | None = None) -> Array:
        """`count` draws from the posterior, noise excluded, of shape `(count, *predict.shape)`."""
        key = or_default(key)
        Z = self._joint_query(X, self._solution.numbers_in_sampling)
        return self._answer(_sample, Z, whole_number(count, "count", 1), key)

    def __repr__(self) -> str:
        return (
            f"Model(\n  kernel: {self.kernel}\n  penalty: {show(self.penalty)}\n"
            f"  mean: {show(self.mean)}\n  points: {count(self.points):,}\n"
            f"  solver: {self.solver}\n  report: {self.report}\n)"
        )

    @property
    def _dtype(self) -> np.dtype:
        return self._solution.coefficients.dtype

    def _lean(self) -> "Model":
        """This model in O(n) memory. Each variance then factorises again, until `_restored`."""
        return replace(self, _solution=self._solution.lean())

    def _restored(self) -> "Model":
        return replace(self, _solution=self._solution.restored(self.kernel))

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

    def _query(self, X: Any) -> Points:
        self._require_precision()
        Z = match_columns(as_points(X), column_names(X), self._columns, "X")
        Z = conform(Z, self.points, "X", "the training data")
        warn_of_lost_digits(Z, self._dtype, "X", training=self.points)
        return Z

    def _joint_query(self, X: Any, numbers: Callable[[int], int]) -> Points:
        Z = self._query(X)
        require_memory(
            numbers(count(Z)) * self._dtype.itemsize,
            f"The joint posterior at {count(Z):,} points",
            "Use fewer points, or variance(X), which works in blocks.",
        )
        return Z

    def _answer(self, question: Callable[..., Array], Z: Points, *arguments: Any) -> Array:
        # The length of the history is no reason to compile again.
        answer = _ask(question, replace(self, history=None), Z, *arguments)
        if is_concrete((answer, self.report)) and not self.report.ok:
            warn("This model's solve failed inside a trace, so its values are NaN.", RuntimeWarning)
            return answer
        failure = None if question is _predict else self.solver._posterior_failure
        if failure and is_concrete(answer) and np.isnan(answer).any():
            self.predict(Z)  # These raise if the points are to blame.
            diagonal(self.kernel, Z)
            raise SolveError(failure)
        return finite(answer, self.kernel, X=Z)


@compiled
def _ask(question: Callable[..., Array], model: Model, Z: Points, *arguments: Any) -> Array:
    model, Z = cast((model, jax.tree.map(jnp.asarray, Z)), model._dtype)
    return model._shaped(poisoned(question(model, Z, *arguments), model.report.ok))


def _predict(model: Model, Z: Points) -> Array:
    values = model._solution.predict(model.kernel, Z)
    return values + mean_values(model.mean, Z, values.shape[1], values.dtype)


def _variance(model: Model, Z: Points) -> Array:
    solution = model._solution.prepared(model.kernel)
    # Wide blocks use the device well, and for an iterative solver they share its products.
    affordable = int(
        device_in_use().budget / (4 * solution.numbers_per_query * model._dtype.itemsize)
    )
    wanted = max(256, _NUMBERS_PER_BLOCK // solution.numbers_per_query)
    block = min(_MOST_QUERIES_PER_BLOCK, wanted, affordable)
    values = map_blocks(
        lambda rows: solution.variance(model.kernel, take(Z, rows)), count(Z), block
    )
    # Rounding alone can make a variance of 0 negative.
    return jnp.maximum(values, 0)[:, None] * model._units[None, :] ** 2


def _covariance(model: Model, Z: Points) -> Array:
    matrix = model._solution.prepared(model.kernel).covariance(model.kernel, Z)
    matrix = (matrix + matrix.T) / 2
    matrix = matrix - jnp.diag(jnp.minimum(jnp.diagonal(matrix), 0))
    return matrix[:, :, None] * model._units[None, None, :] ** 2


def _sample(model: Model, Z: Points, draws: int, key: PRNGKeyArray) -> Array:
    centre = _predict(model, Z)
    m, outputs = centre.shape
    deviations = model._solution.prepared(model.kernel).deviations(
        model.kernel, Z, draws * outputs, key
    )
    return (
        centre[None]
        + deviations.reshape(m, draws, outputs).swapaxes(0, 1) * model._units[None, None]
    )
