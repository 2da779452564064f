"""A user's function as a loss."""

import inspect
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxkern._errors import InputError
from jaxkern._parameters.printing import show
from jaxkern._parameters.stored import replace
from jaxkern._parameters.user_functions import hold_function
from jaxkern.losses._base import Column, Loss, Table
from jaxkern.losses._squared import Squared


class OwnLoss(Loss):
    """`function(f, y)` of one row. It need not be convex, and may couple the outputs."""

    function: Any
    shape: tuple[int, ...] = eqx.field(static=True, default=())  # That of one target.
    has_likelihood = is_plain = False

    def formula(self, f: Table, y: Table) -> Column:
        return jax.vmap(self._of_row)(f, y)[:, None]

    def step_curvature(self, f: Table, y: Table, precision: Column, smoothing: Any = 0.0) -> Table:
        diagonal = jax.vmap(lambda f, y: jnp.diagonal(jax.hessian(self._of_row)(f, y)))
        return precision * jnp.abs(diagonal(f, y))

    def fitted_to(self, y: Any, weights: Any, dtype: np.dtype, outputs: int) -> Self:
        return replace(self, shape=y.shape[1:])

    def _of_row(self, f: Any, y: Any) -> Any:
        value = self.function(f.reshape(self.shape), y.reshape(self.shape))
        return jnp.sum(jnp.asarray(value, f.dtype))

    def __repr__(self) -> str:
        return show(self.function)


def as_loss(loss: Any) -> Loss | None:
    """A user's `loss` as problems hold it. Squares are `None`."""
    if loss is None or isinstance(loss, Loss):
        return None if isinstance(loss, Squared) else loss
    if inspect.isfunction(loss) and loss.__module__.startswith(__package__):
        raise InputError(f"Call it to make the loss: loss=jk.losses.{loss.__name__}().")
    if not callable(loss):
        raise InputError(
            f"loss must be one from jk.losses, or a function of f and y, not {loss!r}."
        )
    return OwnLoss(hold_function(loss, "loss"))


def as_given(loss: Loss | None) -> Any:
    """The inverse of `as_loss`."""
    return loss.function if isinstance(loss, OwnLoss) else loss or Squared()
