"""The noise on the targets, whose variance in a row is the penalty over the row's weight."""

from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxkern._errors import InputError
from jaxkern._measurements.sets import output_numbers
from jaxkern._parameters.stored import replace
from jaxkern._points.sets import Points
from jaxkern._runtime.padding import resized
from jaxkern._runtime.tracing import is_concrete


class Noise(eqx.Module):
    """The penalty: one number, one for each row, or with shape `(1, q)` one for each output."""

    penalty: Any

    @property
    def is_by_row(self) -> bool:
        return np.ndim(self.penalty) == 1

    @property
    def is_by_output(self) -> bool:
        return np.ndim(self.penalty) == 2

    def at(self, X: Points) -> Any:
        """The penalty of the rows `X`: one number, or one for each."""
        return (
            jnp.asarray(self.penalty)[0, output_numbers(X)] if self.is_by_output else self.penalty
        )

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
                "Give ridge one penalty, and weights for the rows."
            )
