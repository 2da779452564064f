"""The noise on the targets, whose variance in a row is the penalty over the row's weight."""

from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxkern._errors import InputError
from jaxkern._measurements.evaluation import measure
from jaxkern._measurements.sets import Measurements, output_numbers, plain_points, rows_per_point
from jaxkern._parameters.parameter import constrained, scalar
from jaxkern._parameters.printing import call
from jaxkern._parameters.stored import Natural, replace
from jaxkern._parameters.user_functions import hold_function, one_number
from jaxkern._points.precision import cast
from jaxkern._points.sets import Point, Points, count
from jaxkern._runtime.padding import resized
from jaxkern._runtime.tracing import is_concrete


class Varying(Natural):
    """What `varying` returns."""

    function: Any
    scale: Any

    def __repr__(self) -> str:
        return call("varying", self.function, scale=self.scale)


def varying(g: Callable[[Point], Any], scale: Any = 1.0) -> Varying:
    """A `penalty` for noise that varies with x. Its variance is `scale` · exp(g(x)).

    `g` is any function of a point that returns one number, such as a network. `learn` learns the
    scale, and `g` as it would a `warp`. `model.penalty` is the scale, and `model.noise(X)` the
    variance at points.

    >>> model = jk.ridge(jk.gaussian(), [0, 1], [1, 2], jk.varying(lambda x: jnp.log(1 + x), 0.1))
    >>> [round(v, 4) for v in model.noise([0.0, 3.0]).tolist()]
    [0.1, 0.4]
    """
    return Varying(hold_function(g, "g"), scalar(constrained(scale, "scale", 0.0), "scale"))


class Noise(eqx.Module):
    """The penalty: one number, one for each row, or with shape `(1, q)` one for each output."""

    penalty: Any
    log_factor: Any = None  # The stored function of a `varying` penalty.

    @property
    def is_by_row(self) -> bool:
        return np.ndim(self.penalty) == 1

    @property
    def is_by_output(self) -> bool:
        return np.ndim(self.penalty) == 2

    def at(self, X: Points, dtype: np.dtype) -> Any:
        """The penalty of the rows `X`: one number, or one for each."""
        if self.is_by_output:
            return jnp.asarray(self.penalty)[0, output_numbers(X)]
        return self.penalty if self.log_factor is None else self.penalty * self.factors(X, dtype)

    def factors(self, X: Points, dtype: np.dtype) -> Any:
        """What a `varying` penalty is multiplied by in each row."""
        if isinstance(X, Measurements) and not rows_per_point(X):
            raise InputError(
                "jk.varying gives the noise at points, and measurements have none. Give them "
                "weights, or a penalty for each row."
            )
        g, points = cast((self.log_factor, plain_points(X)), dtype)
        values = measure(lambda x: one_number(g.value(x), dtype, "The g of varying"), points, dtype)
        return jnp.repeat(jnp.exp(values), count(X) // len(values))

    def take(self, rows: Any) -> Self:
        if not self.is_by_row:
            return self
        penalty = self.penalty if is_concrete(rows) else jnp.asarray(self.penalty)
        return replace(self, penalty=penalty[rows])

    def resized(self, rows: int) -> Self:
        return replace(self, penalty=resized(self.penalty, rows)) if self.is_by_row else self

    def require_for_new_rows(self, user: str) -> None:
        if self.is_by_row:
            raise InputError(
                f"{user} needs a model with one penalty, since new rows have none of their own. "
                "Give ridge one penalty with weights or errors for the rows, or use jk.varying."
            )
