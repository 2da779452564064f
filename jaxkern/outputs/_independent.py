"""Outputs that are independent under the prior."""

import itertools
import math
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from jaxkern._errors import InputError
from jaxkern._kernel.algebra import Pointwise
from jaxkern._kernel.amplitude import Amplitudes, Rescale
from jaxkern._kernel.base import Kernel, output_shape, require_kernel
from jaxkern._parameters.printing import call
from jaxkern._parameters.stored import replace
from jaxkern._points.sets import Points


class Independent(Pointwise):
    """The block diagonal matrix of the values of `kernels`."""

    kernels: tuple[Kernel, ...]
    makes_matrix = True

    def combine_values(self, *values: Array) -> Array:
        pairs = zip(self.kernels, values, strict=True)
        blocks = [value if k.is_matrix else value[..., None, None] for k, value in pairs]
        edges = [0, *itertools.accumulate(block.shape[-1] for block in blocks)]
        strips = [
            jnp.pad(block, [(0, 0)] * (block.ndim - 1) + [(start, edges[-1] - stop)])
            for block, (start, stop) in zip(blocks, itertools.pairwise(edges), strict=True)
        ]
        return jnp.concatenate(strips, axis=-2)

    def _slices(self, X: Points) -> list[slice]:
        """The outputs of each kernel."""
        sizes = (math.prod(output_shape(k, X)) for k in self.kernels)
        return list(itertools.starmap(slice, itertools.pairwise([0, *itertools.accumulate(sizes)])))

    def allows_output_derivatives(
        self, X: Points, orders: tuple[int, ...], by_column: Points | None
    ) -> bool:
        pairs = zip(self.kernels, self._slices(X), strict=True)
        return all(k.allows_output_derivatives(X, orders[own], by_column) for k, own in pairs)

    def __repr__(self) -> str:
        return call("independent", *self.kernels)


@Amplitudes.leaf.register(Independent)  # type: ignore[attr-defined]
def _rescale(reading: Amplitudes, k: Independent) -> Rescale:
    parts: list[Any] = list(map(reading, k.kernels))

    def rescale(shift: Any) -> Kernel:
        has_one_each = jnp.shape(shift) == (len(parts),)
        shifts = shift if has_one_each else [jnp.mean(shift)] * len(parts)
        return replace(k, kernels=tuple(part(own) for part, own in zip(parts, shifts, strict=True)))

    return rescale if all(parts) else None


def independent(*kernels: Kernel) -> Kernel:
    """A matrix kernel that gives each output its own kernel, with no covariance between them.

    Each may be a matrix kernel itself. An equation or a measurement can still link them.

    >>> jk.outputs.independent(jk.linear(), jk.constant())(2.0, 3.0).tolist()
    [[6.0, 0.0], [0.0, 1.0]]
    """
    if not kernels:
        raise InputError("independent needs at least one kernel.")
    return Independent(tuple(require_kernel(k, f"Kernel {i}") for i, k in enumerate(kernels)))
