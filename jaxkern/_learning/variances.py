"""The sizes of the targets and of the kernel, from which a search starts."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._data.problem import Problem
from jaxkern._inference.restriction import detrended
from jaxkern._kernel.base import Kernel, Scalar
from jaxkern._learning.survey import with_even_terms
from jaxkern._measurements.sets import output_numbers, rows_per_point
from jaxkern._points.precision import cast
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.tracing import numerics, stop_gradient


class Columns(NamedTuple):
    """What a problem holds for each row."""

    targets: Float[Array, "n q"]  # Less the prior mean,
    residuals: Float[Array, "n q"]  # and less a rough fit of any trend as well.
    prior: Float[Array, " n"]  # The kernel's diagonal, times the weights.
    weights: Float[Array, " n"]
    groups: Any  # Under a matrix kernel, a mask of the rows of each output.

    @classmethod
    def of(cls, problem: Problem) -> "Columns":
        xp, found = numerics(), _columns(problem.changed(penalty=np.zeros(())))[0]
        return cls(*jax.tree.map(lambda a: xp.asarray(a, jnp.result_type(float)), found))

    def shares(self, by_output: bool) -> Float[Array, "groups n"]:
        """The weights of a mean over all rows, or those of each output. One with none takes all."""
        xp, present = numerics(), (self.weights > 0).astype(self.weights.dtype)[None]
        own = present * self.groups if by_output else present
        own = xp.where(own.any(axis=1, keepdims=True), own, present)
        return own / own.sum(axis=1, keepdims=True)


@compiled
def _columns(problem: Problem) -> tuple[tuple[Any, ...], Kernel]:
    system, groups = problem.system(), None
    if outputs := rows_per_point(system.points):
        groups = output_numbers(system.points)[None, :] == jnp.arange(outputs[0])[:, None]
    residuals = detrended(system, cast(problem.trend, system.dtype))[0].targets
    weights = system.root_weights() ** 2
    size = jnp.average(jnp.mean(residuals**2, axis=1), weights=weights)
    even = with_even_terms(*stop_gradient((problem, size)))
    return (system.targets, residuals, system.prior_variances(), weights, groups), even


def even_kernel(problem: Problem) -> Kernel:
    """`with_even_terms` at the size of the residuals. It shares the program of `Columns`."""
    return _columns(problem.changed(penalty=np.zeros(())))[1]


class Variances(NamedTuple):
    """Weighted means over the rows and outputs, or with shape `(1, q)` for each output."""

    about_average: Scalar  # Of the squares of the residuals, less their average,
    about_mean: Scalar  # and as they are.
    prior: Scalar  # Of the kernel's diagonal.
    unit: Scalar  # What is 1 for standardised targets.
    rows: Scalar  # How many are present,
    log_weight: Scalar  # and the mean logarithm of their weights.

    @classmethod
    def of(cls, problem: Problem, by_output: bool) -> "Variances":
        xp, columns = numerics(), Columns.of(problem)
        shares, present = columns.shares(by_output), columns.weights > 0
        weights = (shares * columns.weights[None])[:, :, None]
        total = weights.sum(axis=1, keepdims=True)
        average = lambda y: (weights * y).sum(axis=1, keepdims=True) / total
        square = lambda y: (weights * y**2).sum(axis=1).mean(axis=1)
        y, residuals = columns.targets[None], columns.residuals[None]
        unit = square(y if problem.trend is None else y - average(y)) / total[:, 0, 0]
        rows = (present[None] * (columns.groups if by_output else xp.ones_like(shares))).sum(axis=1)
        log_weights = xp.log(xp.where(present, columns.weights, 1))
        means = ((shares * each[None]).sum(axis=1) for each in (columns.prior, log_weights))
        squares = square(residuals - average(residuals)), square(residuals)
        fields = *squares, next(means), unit, rows, next(means)
        return cls(*(field[None] if by_output else field[0] for field in fields))


def prior_variance(problem: Problem, by_output: bool) -> Scalar:
    """The `prior` of `Variances`, without the rest."""
    columns = Columns.of(problem)
    means = (columns.shares(by_output) * columns.prior[None]).sum(axis=1)
    return means[None] if by_output else means[0]
