"""An objective as a function of the numbers that learning may move."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray, PyTree

from jaxkern._kernel.base import Kernel, Scalar
from jaxkern._parameters.stored import Natural, replace
from jaxkern._parameters.user_functions import one_number
from jaxkern._runtime.compilation import compiled
from jaxkern.solvers._problem import Problem
from jaxkern.solvers._protocol import Solver


class Setting(Natural):
    """Everything that may hold learnable numbers."""

    kernel: Kernel
    penalty: Any
    mean: Any
    solver: Solver | None

    def applied_to(self, problem: Problem) -> Problem:
        return replace(problem, kernel=self.kernel, penalty=self.penalty, mean=vars(self)["mean"])


class Loss(eqx.Module):
    """Call it on the free half of a `Setting`. Its arrays are arguments, never constants."""

    objective: Callable[..., Scalar]
    held: Setting
    problem: Problem
    key: PRNGKeyArray | None
    options: tuple[str, ...] = eqx.field(static=True)  # Those that the caller of `learn` set.

    def setting(self, free: PyTree) -> Setting:
        return eqx.combine(free, self.held)

    def __call__(self, free: PyTree) -> Scalar:
        setting, problem = self.setting(free), self.problem
        known = {
            "weights": problem.weights,
            "mean": setting.mean,
            "solver": setting.solver,
            "key": self.key,
        }
        value = self.objective(
            setting.kernel,
            problem.points,
            problem.targets,
            setting.penalty,
            **{name: known[name] for name in self.options},
        )
        # Line searches in optax need the loss in the dtype of the parameters.
        return one_number(value, jnp.result_type(float), "An objective")


@compiled
def value(loss: Loss, free: PyTree) -> Scalar:
    return loss(free)


@compiled
def value_and_gradient(loss: Loss, free: PyTree) -> tuple[Scalar, PyTree]:
    return jax.value_and_grad(loss)(free)
