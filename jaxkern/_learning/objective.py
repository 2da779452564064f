"""An objective as a function of one vector, which holds the numbers that learning may move."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PyTree

from jaxkern._data.problem import Problem
from jaxkern._kernel.base import Kernel, Scalar
from jaxkern._learning.start import Variances
from jaxkern._measurements.sets import by_point, plain_points
from jaxkern._parameters.parameter import Parameter, trainable
from jaxkern._parameters.prior import log_prior, with_priors
from jaxkern._parameters.stored import Stored
from jaxkern._parameters.user_functions import one_number
from jaxkern.losses._base import Loss
from jaxkern.losses._own import OwnLoss, as_given
from jaxkern.objectives._scores import Score
from jaxkern.solvers._solver import Solver

# Positions are padded to a multiple of this, so that kernels share the optimizer's program.
_SIZE_STEP = 16


class Setting(NamedTuple):
    """Everything that may hold learnable numbers."""

    kernel: Kernel
    penalty: Parameter
    mean: Stored
    solver: Solver
    loss: Loss | None = None

    def movable(self) -> "Setting":
        """The mask of what is learned. A mean that is a number or a plain function is not."""
        mask, nothing = trainable(self), jax.tree.map(lambda _: False, self)
        return mask._replace(
            mean=(mask if isinstance(self.mean.value, eqx.Module) else nothing).mean,
            solver=(mask if getattr(self.solver, "learn_centers", False) else nothing).solver,
            loss=(nothing if isinstance(self.loss, OwnLoss) else mask).loss,
        )


class Objective(eqx.Module):
    """A score on some rows. Its arrays are arguments of compiled code, and never constants.

    A position is the free numbers of a `Setting`, as they are stored, after one more number. That
    is the logarithm of a factor on `floor`, which has no gradient, but which a search may raise.
    """

    score: Score
    start: Setting
    rows: Problem  # Its kernel, penalty and mean are not used.
    floor: (
        Scalar | None
    )  # The least penalty, over the mean prior variance. It is added to the rest.
    prior_weight: float = eqx.field(static=True, default=0.0)  # The share of the rows in a batch.

    def __call__(self, position: Float[Array, " size"]) -> Scalar:
        problem, solver = self.at(position)
        # Line searches in optax need the value in the dtype of the parameters.
        value = one_number(self.score(solver, problem), position.dtype, "An objective")
        if not self.prior_weight:
            return value
        total = log_prior((problem.kernel, problem.mean, problem.loss))
        for penalty in with_priors(self.start.penalty):  # The stored one leaves out the floor.
            total += penalty.prior.log_density(problem.penalty)  # type: ignore[union-attr]
        return value - self.prior_weight * total.astype(value.dtype)

    def at(self, position: Float[Array, " size"]) -> tuple[Problem, Solver]:
        """The problem and the solver that a position stands for."""
        kernel, stored, mean, solver, loss = eqx.combine(self.free(position), self.start)
        problem = self.rows.changed(kernel=kernel, penalty=stored.value, mean=mean, loss=loss)
        if self.floor is None:
            return problem, solver
        floor = self.floor * jnp.exp(jax.lax.stop_gradient(position[0]))
        least = floor * mean_prior_variance(problem).astype(floor.dtype)
        return problem.changed(penalty=jnp.minimum(problem.penalty + least, stored.high)), solver

    def position(self, free: PyTree) -> Float[Array, " size"]:
        """The position of the free half of a setting, or of a whole one."""
        numbers = ravel_pytree(eqx.filter(free, self.start.movable()))[0].astype(float)
        numbers = jnp.where(numbers == -jnp.inf, 0, numbers)
        return jnp.pad(numbers, (1, -(len(numbers) + 1) % _SIZE_STEP))

    def free(self, position: Float[Array, " size"]) -> PyTree:
        """The free half of a setting. A positive number that was traced at 0 stays there."""
        start, unravel = ravel_pytree(eqx.filter(self.start, self.start.movable()))
        numbers = position[1 : len(start) + 1].astype(start.dtype)
        return unravel(jnp.where(start == -jnp.inf, start, numbers))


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
        known["trend"] = problem.trend and problem.trend.given
        options = {name: known[name] for name in self.options}
        return self.function(
            problem.kernel, plain_points(X), shaped(problem.targets), penalty, **options
        )


def mean_prior_variance(problem: Problem) -> Scalar:
    """It has the shape of a penalty that is one number, or one for each output."""
    system = problem.system()
    if problem.noise.is_by_output:
        return Variances.by_output(system).prior
    return jnp.sum(system.prior_variances()) / system.rows_present()
