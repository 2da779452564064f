"""An objective as a function of one vector, which holds the numbers that learning may move."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxkern._data.noise import Noise, Varying
from jaxkern._data.problem import Problem
from jaxkern._kernel.amplitude import rescaled
from jaxkern._kernel.base import Kernel, Scalar
from jaxkern._learning.variances import prior_variance
from jaxkern._measurements.sets import by_point, plain_points
from jaxkern._parameters.parameter import Parameter, is_parameter, trainable
from jaxkern._parameters.prior import log_prior, with_priors
from jaxkern._parameters.stored import replace
from jaxkern._parameters.user_functions import one_number
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.padding import to_device
from jaxkern._runtime.tracing import numerics
from jaxkern.losses._base import Loss
from jaxkern.losses._own import OwnLoss, as_given
from jaxkern.objectives._scores import Score, negative_log_likelihood
from jaxkern.solvers._solver import Solver

Position: TypeAlias = Float[Array, " size"]  # The free numbers of a setting, as they are stored.
_CORNER_MARGIN = 10  # Newton's method needs the rounding of f to be well inside the corner.
_TOLERANCE = {4: 1e-6, 8: 1e-8}  # The least relative gain that counts, by the size of a float.


class Setting(NamedTuple):
    """Everything that may hold learnable numbers."""

    kernel: Kernel
    penalty: Parameter
    mean: Any
    solver: Solver
    loss: Loss | None = None
    log_factor: Any = None  # That of a varying penalty.

    def movable(self) -> "Setting":
        """The mask of what is learned. A mean that is a bare number or array is not."""
        mask, nothing = trainable(self), jax.tree.map(lambda _: False, self)
        return mask._replace(
            mean=(nothing if eqx.is_array(self.mean.whole) else mask).mean,
            solver=(mask if getattr(self.solver, "learn_centers", False) else nothing).solver,
            loss=(nothing if isinstance(self.loss, OwnLoss) else mask).loss,
        )


class Objective(NamedTuple):
    """A score on some rows. Its arrays are arguments of compiled code, and never constants."""

    score: Score
    start: Setting  # A position replaces its free numbers.
    rows: Problem  # Its kernel, penalty and mean are not used.
    floor: Any  # Times the mean prior variance, it is added to a learned penalty. Or `None`.
    rounding: Any  # The variance of that of the smallest target. It is added as well.
    size: Any  # The number of targets, without any padding.
    prior_weight: float = 1.0  # The share of the rows in a batch.
    ceiling: Any = None  # On the mean prior variance over the penalty, if the penalty has no floor.

    def __call__(self, position: Position) -> Scalar:
        return self.value(self.free(position))

    def value(self, free: PyTree) -> Scalar:
        """The objective at the free half of a setting."""
        problem, solver = self.at(free)
        # Line searches in optax need the value in the dtype of the parameters.
        value = one_number(self.score(solver, problem), jnp.result_type(float), "An objective")
        if not (self.is_likelihood and (problem.loss is not None or with_priors(self.start))):
            return value
        total = log_prior(learned_parts(problem))
        if problem.loss is not None and not (self.start.penalty.frozen or self.start.penalty.prior):
            total += problem.loss.log_prior_of_penalty(problem.penalty)
        for penalty in with_priors(self.start.penalty):  # The stored one leaves out the floor.
            total += penalty.prior.log_density(problem.penalty)  # type: ignore[union-attr]
        return value - self.prior_weight * total.astype(value.dtype)

    @property
    def is_likelihood(self) -> bool:
        """Only a likelihood takes priors, and fixes the overall scale of kernel and penalty."""
        return self.score is negative_log_likelihood

    def magnitude(self, value: Scalar) -> Scalar:
        """What gains and gradients are measured against.

        A log likelihood shifts with the units of y, but its changes grow with the count of targets.
        """
        xp = numerics()
        return xp.asarray(self.size, value.dtype) if self.is_likelihood else xp.abs(value)

    def least_gain(self, value: Scalar) -> Scalar:
        return _TOLERANCE[self.rows.dtype.itemsize] * self.magnitude(value)

    def at(self, free: PyTree) -> tuple[Problem, Solver]:
        """The problem and the solver that the free half of a setting stands for."""
        whole = eqx.combine(free, self.start)
        whole = jax.tree.map(_kept_at_zero, whole, self.start, is_leaf=is_parameter)
        kernel, stored, mean, solver, loss, log_factor = to_device(whole)
        problem = self.rows.changed(
            kernel=kernel, penalty=stored.value, mean=mean, loss=loss, log_factor=log_factor
        )
        if self.ceiling is not None:
            problem = problem.changed(kernel=_below(self.ceiling, problem))
        if self.floor is None:
            return problem, solver
        xp, least = numerics(), self.floor * prior_variance(problem, problem.noise.is_by_output)
        least += self.rounding * (self.floor > 0)  # A penalty that was traced at 0 has no floor.
        if log_factor is not None:  # The floor is under the quietest row.
            factors = compiled(Noise.factors)(problem.noise, problem.points, problem.dtype)
            least /= xp.min(xp.asarray(factors))
        penalty = xp.minimum(xp.asarray(problem.penalty) + least, stored.high)
        return problem.changed(penalty=xp.asarray(penalty)), solver

    def position(self, setting: PyTree) -> Position:
        """The position of a setting, or of its free half."""
        xp, dtype = numerics(), jnp.result_type(float)
        leaves = jax.tree.leaves(eqx.filter(setting, self.start.movable()))
        numbers = xp.concatenate([xp.asarray(a, dtype).ravel() for a in [np.zeros(0), *leaves]])
        return xp.where(numbers == -xp.inf, 0, numbers)

    def free(self, position: Position) -> PyTree:
        """The free half of a setting."""
        leaves, layout = jax.tree.flatten(eqx.filter(self.start, self.start.movable()))
        pieces = numerics().split(position, np.cumsum([leaf.size for leaf in leaves], dtype=int))
        shaped = lambda piece, leaf: piece.reshape(leaf.shape).astype(leaf.dtype)
        return jax.tree.unflatten(layout, map(shaped, pieces, leaves))

    def under(self, floor: Any, solver: Solver) -> Self:
        """With the two things that a search may change on its way."""
        return self._replace(floor=floor, start=self.start._replace(solver=solver))


def amplitude_ceiling(problem: Problem, solver: Solver) -> float | None:
    """The most prior variance, in penalties, that `solver` can bear under a loss with a corner.

    A search may round the corner widely, so its own solves do not show this.
    """
    if problem.loss is None or (curvature := problem.loss.corner_curvature()) is None:
        return None
    return 1 / (_CORNER_MARGIN * curvature * solver.least_penalty(problem.rows, problem.dtype))


def _below(ceiling: Scalar, problem: Problem) -> Kernel:
    """The kernel, with its free amplitudes levelling off as they near the ceiling."""
    xp, k = numerics(), problem.kernel
    ratio = prior_variance(problem, False) / (
        xp.asarray(ceiling) * xp.min(xp.asarray(problem.penalty))
    )
    return to_device(rescaled(k, 1 / xp.hypot(1, ratio)) or k)


def learned_parts(problem: Problem) -> dict[str, Any]:
    """Those besides the penalty, by their names for `Problem.changed`."""
    parts = {"kernel": problem.kernel, "mean": problem.mean, "loss": problem.loss}
    return parts | {"log_factor": problem.noise.log_factor}


def with_learned(rows: Problem, learned: Problem, penalty: Any) -> Problem:
    """`rows` under what was learned, but for a loss with no likelihood, which a search smooths."""
    is_smoothed = learned.loss is not None and not learned.loss.has_likelihood
    parts = learned_parts(learned) | ({"loss": rows.loss} if is_smoothed else {})
    return rows.changed(penalty=penalty, **parts)


@compiled
def value_and_gradient(objective: Objective, position: Position) -> tuple[Scalar, Position]:
    return jax.value_and_grad(objective.__call__)(position)


def _kept_at_zero(node: Any, start: Any) -> Any:
    """A positive number that was traced at 0 stays there, as it would from Python."""
    if not is_parameter(node) or node.frozen or node.low == -np.inf:
        return node
    xp = numerics()
    return replace(node, raw=xp.where(xp.asarray(start.raw) == -xp.inf, -xp.inf, node.raw))


class OwnObjective(eqx.Module):
    """A user's objective as a score. It is passed only the `options` that the caller set."""

    function: Callable[..., Scalar]
    options: tuple[str, ...] = eqx.field(static=True)

    def __call__(self, solver: Solver, problem: Problem) -> Scalar:
        X, penalty = problem.points, problem.penalty
        shaped = lambda values: None if values is None else by_point(values, X)
        penalty = shaped(penalty) if penalty.ndim == 1 else penalty
        known: dict[str, Any] = {"weights": shaped(problem.weights), "mean": problem.mean.value}
        known |= {"solver": solver, "key": problem.key, "loss": as_given(problem.loss)}
        if (g := problem.noise.log_factor) is not None:
            penalty = Varying(g, penalty)
        known["errors"] = shaped(problem.data.errors)
        known["trend"] = problem.trend and problem.trend.given
        options = {name: known[name] for name in self.options}
        points, targets = plain_points(X), shaped(problem.targets)
        return self.function(problem.kernel, points, targets, penalty, **options)
