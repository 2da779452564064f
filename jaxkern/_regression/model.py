"""The result of a ridge solve: a function, and the Gaussian process posterior around it."""

import math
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
from jaxkern._parameters.stored import Natural, replace
from jaxkern._points.conversion import as_point, as_points, whole_number
from jaxkern._points.frames import ColumnNames, column_names, is_series, match_columns
from jaxkern._points.precision import all_finite, cast, warn_of_lost_digits
from jaxkern._points.sets import Point, Points, conform, count, parts, singleton, take
from jaxkern._regression.history import History
from jaxkern._runtime.blocks import map_blocks
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.device import device_in_use
from jaxkern._runtime.guarded import poisoned
from jaxkern._runtime.memory import require_memory
from jaxkern._runtime.randomness import or_default
from jaxkern._runtime.tracing import is_concrete
from jaxkern.solvers._dense import require_eigh
from jaxkern.solvers._posterior import Posterior
from jaxkern.solvers._problem import Problem, mean_values
from jaxkern.solvers._protocol import Solver
from jaxkern.solvers._report import Report

_NUMBERS_PER_BLOCK = 2**23
_MOST_QUERIES_PER_BLOCK = 2**14


class Model(Natural):
    """What `ridge`, `learn` and `fit` return. It is an immutable pytree.

    Attributes:
        kernel: The kernel, as used.
        penalty: The penalty, as used.
        mean: The prior mean, as used.
        solver: The solver, as used.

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

    def __init__(self, problem: Problem, solver: Solver, posterior: Posterior):
        self.kernel, self.solver, self._posterior = problem.kernel, solver, posterior
        self.penalty = jnp.asarray(problem.penalty)
        self.mean = jax.tree.map(jnp.asarray, problem.mean)
        self._history = None
        self._units = jnp.asarray(np.ones(math.prod(problem.targets.shape[1:]), problem.dtype))
        self._outputs, self._columns = problem.targets.shape[1:], ()

    @property
    def history(self) -> Float[Array, " steps"] | None:
        """The objective at each learning step; `None` after `ridge`.

        Under a trace, or in a batch of models, it is padded with NaN to the most steps allowed.
        """
        return None if self._history is None else self._history.read()

    @property
    def points(self) -> Points:
        """The points of the expansion: the training rows, or the centres."""
        return self._posterior.points

    @property
    def coefficients(self) -> Float[Array, "n ..."]:
        """The coefficient of each of `points`, with a column for each output if `y` had one."""
        return self._shaped(self._posterior.expansion(self.kernel))

    @property
    def feature_weights(self) -> Float[Array, "p ..."] | None:
        """The weight of each explicit feature under `solvers.Primal`; otherwise `None`."""
        weights = self._posterior.feature_weights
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
        return self._posterior.report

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
        return self._answer(
            _covariance, self._joint_query(X, self._posterior.numbers_in_covariance)
        )

    def sample(self, X: Any, count: int, *, key: PRNGKeyArray | None = None) -> Array:
        """`count` draws from the posterior, noise excluded, of shape `(count, *predict.shape)`."""
        key = or_default(key)
        Z = self._joint_query(X, self._posterior.numbers_in_sampling)
        if self._posterior.feature_weights is None:
            require_eigh(len(parts(Z)[0]), "Draw at fewer points.", Z)
        return self._answer(_sample, Z, whole_number(count, "count", 1), key)

    def __repr__(self) -> str:
        return (
            f"Model(\n  kernel: {self.kernel}\n  penalty: {show(self.penalty)}\n"
            f"  mean: {show(self.mean)}\n  points: {count(self.points):,}\n"
            f"  solver: {self.solver}\n  report: {self.report}\n)"
        )

    @property
    def _dtype(self) -> np.dtype:
        return self._posterior.dtype

    def _named(self, columns: ColumnNames) -> "Model":
        """This model, matching the columns of the frames that it is asked about to these."""
        return replace(self, _columns=columns)

    def _requiring(self, condition: Array) -> "Model":
        """This model, failed unless `condition` holds."""
        posterior = self._posterior
        known = posterior.coefficients
        coefficients = None if known is None else poisoned(known, condition)
        report = posterior.report._requiring(condition)
        return replace(
            self, _posterior=replace(posterior, coefficients=coefficients, report=report)
        )

    def _lean(self) -> "Model":
        """This model in O(n) memory. Each variance then factorises again, until `_restored`."""
        return replace(self, _posterior=self._posterior.lean())

    def _restored(self) -> "Model":
        return replace(self, _posterior=self._posterior.restored(self.solver, self.kernel))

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
        bare = replace(self, _history=None, _columns=())  # These are no reason to compile again.
        answer = _ask(question, bare, self.solver._devices.place(Z), *arguments)
        if is_concrete((answer, self.report)) and not self.report.ok:
            warn("This model's solve failed inside a trace, so its values are NaN.", RuntimeWarning)
            return answer
        if question is not _predict and is_concrete(answer) and not all_finite(answer):
            self.predict(Z)  # These raise if the points are to blame.
            diagonal(self.kernel, Z)
            raise SolveError(self.solver._variance_failure)
        return finite(answer, self.kernel, X=Z)


@compiled
def _ask(question: Callable[..., Array], model: Model, Z: Points, *arguments: Any) -> Array:
    model, Z = cast((model, jax.tree.map(jnp.asarray, Z)), model._dtype)
    return model._shaped(poisoned(question(model, Z, *arguments), model.report.ok))


def _predict(model: Model, Z: Points) -> Array:
    values = model._posterior.mean(model.kernel, Z)
    return values + mean_values(model.mean, Z, values.shape[1], values.dtype)


def _variance(model: Model, Z: Points) -> Array:
    posterior = model._posterior.prepared(model.solver, model.kernel)
    # Wide blocks use the device well, and for an iterative solver they share its products.
    numbers = posterior.numbers_per_query * model.solver._vectors
    affordable = int(device_in_use().budget / (4 * numbers * model._dtype.itemsize))
    wanted = max(256, _NUMBERS_PER_BLOCK // numbers)
    block = min(_MOST_QUERIES_PER_BLOCK, wanted, affordable)
    values = map_blocks(
        lambda rows: posterior.variance(model.kernel, take(Z, rows)), count(Z), block
    )
    # Rounding alone can make a variance of 0 negative.
    return jnp.maximum(values, 0)[:, None] * model._units[None, :] ** 2


def _covariance(model: Model, Z: Points) -> Array:
    matrix = model._posterior.prepared(model.solver, model.kernel).covariance(model.kernel, Z)
    matrix = (matrix + matrix.T) / 2
    matrix = matrix - jnp.diag(jnp.minimum(jnp.diagonal(matrix), 0))
    return matrix[:, :, None] * model._units[None, None, :] ** 2


def _sample(model: Model, Z: Points, draws: int, key: PRNGKeyArray) -> Array:
    mean, k = _predict(model, Z), model.kernel
    m, outputs = mean.shape
    centred = model._posterior.prepared(model.solver, k).centred_samples(k, Z, draws * outputs, key)
    return mean[None] + centred.reshape(m, draws, outputs).swapaxes(0, 1) * model._units[None, None]
