"""The kernels on categories."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from jaxkern._catalogue.stationary import Stationary
from jaxkern._kernel.base import Kernel
from jaxkern._parameters.parameter import constrained
from jaxkern._points.coordinates import per_column
from jaxkern._runtime.arithmetic import exp


class Categorical(Stationary):
    """A Gaussian kernel on one-hot columns, which are never made."""

    lengthscale: Any
    printed_name = "categorical"

    def column_settings(self, columns: int) -> tuple[Array, ...]:
        return (1 / per_column(self.lengthscale, columns, "lengthscale"),)

    def _term(self, offset: Array, *settings: Array) -> Array:
        return jnp.where(offset == 0, 0, settings[0])

    def _profile(self, total: Array) -> Array:
        return exp(-total)

    @property
    def highest_derivative(self) -> float:
        return 0


def categorical(lengthscale: Any = 1.0) -> Kernel:
    """A kernel for categories that are coded as numbers. It asks only whether two codes are equal.

    Its value is exp(−Σᵢ [xᵢ ≠ yᵢ]/lengthscaleᵢ). `lengthscale` is one number, or one for each
    column. The longer it is, the more alike the categories of that column are. The categories of a
    frame are coded for you. For an array, make the codes with `pandas.factorize`, for example.

    >>> round(float(jk.categorical()([0, 7], [0, 2])), 4)
    0.3679
    """
    return Categorical(constrained(lengthscale, "lengthscale", 0.0))


class Group(Stationary):
    """1 where all columns are equal, and otherwise 0."""

    printed_name = "group"

    def column_settings(self, columns: int) -> tuple[Array, ...]:
        return ()

    def _term(self, offset: Array, *settings: Array) -> Array:
        return (offset != 0).astype(offset.dtype)

    def _profile(self, total: Array) -> Array:
        return (total == 0).astype(total.dtype)

    @property
    def highest_derivative(self) -> float:
        return 0


def group() -> Kernel:
    """The kernel that is 1 where all columns are equal, and otherwise 0.

    So `c * select(group(), ["subject"])` is a random intercept of variance c, and its product with
    `select(linear(), ["day"])` is a random slope. A level that training never had is a new group.
    Beside other kernels with explicit features, groups need no n × n matrix.

    >>> jk.gram(jk.group(), [[1, 7], [1, 7], [1, 2]])[0].tolist()
    [1.0, 1.0, 0.0]
    """
    return Group()
