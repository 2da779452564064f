"""What an infinitely wide network carries from layer to layer, and its start from the points.

The two last axes of each array are for the pairs of points, so that a shift of the positions moves
whole rows of memory.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree, UInt32

_MOST_CHANNELS_UNROLLED = 16


class Moments(NamedTuple):
    """Means over the weights, for the values u and v that one unit takes at two points."""

    covariance: Float[Array, "*positions b c"]  # E uv
    tangent: Float[Array, "*positions b c"]  # E ∇u·∇v, with the gradients in the weights
    # E (u − v)², while it is known without cancellation. It gives small angles all their digits.
    distance: Float[Array, "b c"] | None
    sides: int  # 1 if u and v are at equal positions, and 2 if each has axes for its own.

    @property
    def grid(self) -> tuple[int, ...]:
        """The shape of the positions in one point."""
        return self.covariance.shape[: (self.covariance.ndim - 2) // self.sides]

    def mapped(self, fn: Callable[[Array], Array]) -> Self:
        """After a linear map of the positions."""
        return self._replace(covariance=fn(self.covariance), tangent=fn(self.tangent))

    def at_equal_positions(self, values: Array) -> Float[Array, "*grid b c"]:
        if self.sides == 1:
            return values
        count, pairs = math.prod(self.grid), values.shape[-2:]
        return values.reshape(count**2, *pairs)[:: count + 1].reshape(*self.grid, *pairs)


def aligned(left: PyTree, right: PyTree, rank: int, sides: int) -> tuple[PyTree, PyTree]:
    """Arrays that start with `rank` axes of positions, made to broadcast as `Moments` do."""
    added = lambda first: lambda a: jnp.expand_dims(a, range(first, first + rank * (sides - 1)))
    return jax.tree.map(added(rank), left), jax.tree.map(added(0), right)


class Inputs(NamedTuple):
    """Points, with what each one gives alone."""

    values: Float[Array, "... channels"]
    variance: Float[Array, "..."]
    checksum: UInt32[Array, "..."]

    @classmethod
    def of(cls, X: Float[Array, "... channels"]) -> Self:
        bits = jax.lax.bitcast_convert_type(jnp.abs(X).astype(jnp.float32), jnp.uint32)
        odd = 2 * jax.lax.broadcasted_iota(jnp.uint32, X.shape, X.ndim - 1) + 1
        return cls(X, jnp.mean(X * X, axis=-1), jnp.sum(bits * odd, axis=-1, dtype=jnp.uint32))


def first_moments(x: Inputs, z: Inputs, sides: int) -> Moments:
    """Those of the channels of the points, for which the covariance is x·z/channels."""
    rank, channels = x.variance.ndim - 2, x.values.shape[-1]
    x, z = aligned(x, z, rank, sides)
    if channels <= _MOST_CHANNELS_UNROLLED:
        pairs = [(x.values[..., c], z.values[..., c]) for c in range(channels)]
        covariance = jnp.asarray(sum(u * v for u, v in pairs)) / channels
        distance = None if rank else jnp.asarray(sum((u - v) ** 2 for u, v in pairs)) / channels
        return Moments(covariance, jnp.zeros_like(covariance), distance, sides)
    product = jnp.einsum("...k,...k->...", x.values, z.values, precision="highest") / channels
    # Rounding would leave an angle of √eps between equal points. Sums of integers are exact, and
    # two that agree by chance move the product by no more than its own rounding could.
    error = jax.lax.stop_gradient((x.variance + z.variance) / 2 - product)
    is_rounding = jnp.abs(error) <= channels * float(jnp.finfo(error.dtype).eps) * x.variance
    covariance = product + jnp.where((x.checksum == z.checksum) & is_rounding, error, 0)
    return Moments(covariance, jnp.zeros_like(covariance), None, sides)
