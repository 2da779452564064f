"""The intrinsic coregionalisation model (Goovaerts 1997; Bonilla, Chai and Williams 2008)."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._errors import InputError
from jaxkern._kernel.algebra import Pointwise
from jaxkern._kernel.amplitude import Amplitudes, Rescale, is_free_amplitude, shifted
from jaxkern._kernel.base import Kernel, require_scalar_kernel
from jaxkern._parameters.parameter import constrained
from jaxkern._parameters.stored import replace
from jaxkern._points.conversion import whole_number
from jaxkern._runtime.arithmetic import dot


class Coregional(Pointwise):
    """B k(x, y), with B = WWᵀ + diag(v)."""

    factor: Any
    diagonal: Any
    kernel: Kernel
    printed_name = "coregional"
    makes_matrix = True

    @property
    def matrix(self) -> Float[Array, "q q"]:
        """B, the covariance between the outputs."""
        factor, diagonal = self.factor, self.diagonal
        if factor.ndim != 2 or diagonal.shape != factor.shape[:1]:
            raise InputError(
                "The factor of coregional must be (count, rank) and its diagonal (count,), but "
                f"they have shapes {factor.shape} and {diagonal.shape}."
            )
        return dot(factor, factor.T) + jnp.diag(diagonal)

    def combine_values(self, *values: Array) -> Array:
        matrix = jnp.expand_dims(self.matrix.astype(values[0].dtype), range(values[0].ndim))
        return values[0][..., None, None] * matrix


@Amplitudes.leaf.register(Coregional)  # type: ignore[attr-defined]
def _rescale(reading: Amplitudes, k: Coregional) -> Rescale:
    factor, diagonal = vars(k)["factor"], vars(k)["diagonal"]
    if factor.frozen or not is_free_amplitude(diagonal):
        return reading.mapped(k, reading(k.kernel))

    def rescale(shift: Any) -> Kernel:
        rows = jnp.exp(jnp.reshape(shift, (-1, 1)) / 2).astype(factor.raw.dtype)
        longer = replace(factor, raw=rows * factor.raw)
        return replace(k, factor=longer, diagonal=shifted(diagonal, shift))

    return rescale


def coregional(k: Kernel, count: int, *, rank: int = 1) -> Kernel:
    """A matrix kernel for `count` outputs that are correlated with each other.

    Its value is B k(x, y), where B = WWᵀ + diag(v) is the learnable covariance between outputs. Its
    parameters are `factor` (W, with `rank` columns), `diagonal` (v) and `kernel`, and `.matrix` is
    B, which starts with a diagonal of ones. A sum of these is the linear model of
    coregionalisation.

    >>> k = jk.outputs.coregional(jk.gaussian(), 2)
    >>> np.round(k(0.0, 0.0).tolist(), 4).tolist()
    [[1.0, 0.5], [0.5, 1.0]]
    """
    require_scalar_kernel(k, "coregional")
    count, rank = whole_number(count, "count", 1), whole_number(rank, "rank", 1)
    if rank > count:
        raise InputError(f"rank must be at most the count of outputs, {count}, but is {rank}.")
    # A column of W that is 0, or equal to another, would stay so under its gradient.
    angles = np.pi * np.outer(np.arange(count) + 0.5, np.arange(rank)) / count
    factor = np.cos(angles) / (1 + np.arange(rank))
    factor *= np.sqrt(0.5) / np.linalg.norm(factor, axis=1, keepdims=True)
    diagonal = constrained(np.full(count, 0.5), "diagonal", 0.0)
    return Coregional(constrained(factor, "factor"), diagonal, k)
