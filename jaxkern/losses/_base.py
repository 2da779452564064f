"""What Newton's method, the objectives and `learn` ask of a loss."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._errors import InputError
from jaxkern._parameters.printing import call
from jaxkern._parameters.stored import Natural
from jaxkern._runtime.guarded import safe_sqrt
from jaxkern._runtime.tracing import array_module
from jaxkern.losses._predictive import Predictive
from jaxkern.losses._quadrature import blurring_rule

Table: TypeAlias = Float[Array, "n q"]
Column: TypeAlias = Float[Array, "n 1"]


class Loss(Natural):
    """The base of all losses. Only `formula` has to be defined.

    The `precision` of a row is its weight over the penalty. Newton's method starts on an easier
    loss, whose features are widened by a `smoothing` in the units of f, and lets that fall to 0.
    """

    printed_name: ClassVar[str]
    has_likelihood: ClassVar[bool] = True
    has_scale: ClassVar[bool] = False  # Whether the likelihood has a best penalty.
    is_plain: ClassVar[bool] = True  # Whether `step_curvature` is the whole Hessian.
    is_coupled: ClassVar[bool] = False  # Whether it reads only differences between the outputs.
    may_diverge: ClassVar[bool] = False  # Whether it can fall for ever along a direction.
    takes_open_ends: ClassVar[bool] = False  # Whether a target may be infinite.
    takes_new_weights: ClassVar[bool] = True  # Whether `predictive` has a meaning for them.
    _domain: ClassVar[str] = ""

    @abc.abstractmethod
    def formula(self, f: Table, y: Table) -> Float[Array, "n ..."]:
        """The loss at a penalty of 1, for each entry or for each row."""

    def value(self, f: Table, y: Table, precision: Column, smoothing: Any = 0.0) -> Array:
        """What Newton's method sums. It may differ from the formula by terms that are free of f."""
        return precision * self.formula(f, y)

    def log_normaliser(self, y: Table, precision: Column) -> Array:
        """What makes `value` a whole negative log density."""
        return jnp.zeros_like(y)

    def held_out_cost(self, f: Table, y: Table, weights: Column, penalty: Array) -> Array:
        """What a held-out row costs."""
        return weights * self.formula(f, y)

    def step_curvature(self, f: Table, y: Table, precision: Column, smoothing: Any = 0.0) -> Table:
        """The diagonal of the Hessian, or a positive stand-in for it."""
        gradient = jax.grad(lambda f: jnp.sum(self.value(f, y, precision, smoothing)))
        return jax.jvp(gradient, (f,), (jnp.ones_like(f),))[1]

    def curvature(self, f: Table, y: Table, precision: Column) -> Table:
        """The precision of each observation of f in Laplace's approximation."""
        return self.step_curvature(f, y, precision)

    def averaged(
        self, fn: Callable[..., Table], f: Table, y: Table, precision: Column, variances: Table
    ) -> Table:
        """The mean of `fn`, the loss or its curvature, at f plus normal noise of these variances.

        That of the loss may be off by terms that are free of f.
        """
        nodes, weights = blurring_rule(f.shape, f.dtype, is_joint=self.is_coupled)
        at_node = lambda node: fn(f + safe_sqrt(variances) * node[None], y, precision)
        values = jax.vmap(at_node)(nodes)
        return jnp.sum(weights[:, None, None] * values, axis=0)

    def log_prior_of_penalty(self, penalty: Array) -> Any:
        """What `learn` takes for a free penalty that has no prior of its own."""
        return 0.0

    def smoothings(self, misfit: Array, precision: Array) -> tuple[Any, Any]:
        """The first smoothing and the last, from the mean of |y − f| and the largest precision."""
        return 0.0, 0.0

    def corner_curvature(self) -> Any:
        """The curvature at a rounded corner for a precision of 1, or `None` if there is none."""
        return None

    def within_reach(self, y: Table, precision: Column, most: Column) -> Column:
        """`precision`, lowered where the curvature would be past the `most` that a solve takes."""
        return precision

    def latent(self, y: Table) -> Table:
        """Roughly the f that each target stands for."""
        return y

    def response(self, f: np.ndarray, others: np.ndarray) -> np.ndarray:
        """The expected target at each f, with the other outputs held at `others`."""
        return f

    def best_constant(self, average: np.ndarray, rows: int) -> np.ndarray:
        """The constant f under which the targets of so many rows have about this average."""
        return average

    def is_outside(self, y: np.ndarray) -> np.ndarray:
        """Which entries, or rows, of the targets are not in the `_domain`."""
        return array_module(y).zeros(y.shape, bool)

    def outputs(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of f at a point, from that of a target."""
        return shape

    def beside_trend(self) -> Self:
        """This loss without any parameter that the intercept of a trend makes redundant."""
        return self

    def fitted_to(self, y: Any, weights: Any, dtype: np.dtype, outputs: int) -> Self:
        """This loss with whatever it takes from the targets.

        They have the shape as given, or under a matrix kernel `outputs` flat rows for each point.
        """
        return self

    def for_learning(self, y: Any, weights: Any, dtype: np.dtype, outputs: int) -> Self:
        """The loss under which `learn` leaves one out by default."""
        return self.fitted_to(y, weights, dtype, outputs)

    def predictive(self, mean: Array, variance: Array, penalty: Array) -> Predictive:
        """The distribution of an observation, given the normal distribution of f."""
        raise NotImplementedError

    def weighted_predictive(
        self, mean: Array, variance: Array, penalty: Array, weights: Array
    ) -> Predictive:
        """That of observations with these weights. All four have the same shape."""
        return self.predictive(mean, variance, penalty / weights)

    def require_likelihood(self, wanted: str, advice: str) -> None:
        if not self.has_likelihood:
            raise InputError(f"The loss {self} has no likelihood, and so no {wanted}. {advice}")

    def __repr__(self) -> str:
        names = [field.name for field in dataclasses.fields(self)]
        return call(self.printed_name, **{name: getattr(self, name) for name in names})
