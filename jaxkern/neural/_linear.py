"""The layers that are linear in their input.

The rules are those of Lee et al. (2018) and Jacot, Gabriel and Hongler (2018), and for images
those of Novak et al. (2019) and Arora et al. (2019).
"""

import functools
import operator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxkern._errors import InputError
from jaxkern._parameters.parameter import (
    Parameter,
    nonnegative,
    positive_number,
    scalar,
)
from jaxkern.neural._layer import Layer, Units, Variances, checked_layers, propagate, units_after
from jaxkern.neural._moments import Moments


class Dense(Layer):
    """Σ′ = σ_w² Σ + σ_b² and Θ′ = Σ′ + σ_w² Θ."""

    weight_std: Any
    bias_std: Any
    printed_name = "dense"

    def propagate(self, moments: Moments, variances: Variances) -> Moments:
        gain = self.weight_std**2
        covariance = gain * moments.covariance + self.bias_std**2
        distance = None if moments.distance is None else gain * moments.distance
        return Moments(covariance, covariance + gain * moments.tangent, distance, moments.sides)

    def units_after(self, units: Units) -> Units:
        return Units.NORMAL


class Conv(Dense):
    """A dense layer on the mean over equal shifts of both positions."""

    size: int | tuple[int, ...] = eqx.field(static=True)
    printed_name = "conv"

    def propagate(self, moments: Moments, variances: Variances) -> Moments:
        for axis, size in enumerate(sizes := _window(self, moments, self.size)):
            axes = range(axis, moments.sides * len(sizes), len(sizes))
            moments = moments.mapped(functools.partial(_mean_of_shifts, axes=axes, size=size))
        return super().propagate(moments, variances)


def _mean_of_shifts(values: Array, axes: range, size: int) -> Array:
    edges = [((size - 1) // 2, size // 2) if a in axes else (0, 0) for a in range(values.ndim)]
    # Without the barrier, XLA would compute the layers before this again for each shift.
    padded = jax.lax.optimization_barrier(jnp.pad(values, edges))

    def shifted(step: int) -> Array:
        starts = [step * (a in axes) for a in range(values.ndim)]
        return jax.lax.slice(padded, starts, np.add(starts, values.shape).tolist())

    return functools.reduce(operator.add, map(shifted, range(size))) / size


class Pool(Layer):
    """The mean over all pairs of positions from two windows."""

    size: int | tuple[int, ...] = eqx.field(static=True)
    printed_name = "pool"
    mixes_positions = True

    def propagate(self, moments: Moments, variances: Variances) -> Moments:
        sizes = _window(self, moments, self.size)
        if np.any(np.remainder(moments.grid, sizes)):
            raise InputError(
                f"{self} gets positions of shape {moments.grid}, which its windows do not divide. "
                "Pad or crop the points, or choose another size."
            )
        cut = [
            n for old, size in zip(moments.grid, sizes, strict=True) for n in (old // size, size)
        ]
        within = range(1, 2 * len(cut), 2)
        return moments.mapped(lambda a: a.reshape(*cut, *cut, *a.shape[-2:]).mean(tuple(within)))


class GlobalPool(Layer):
    """The mean over all pairs of positions."""

    printed_name = "global_pool"
    mixes_positions = True

    def propagate(self, moments: Moments, variances: Variances) -> Moments:
        _window(self, moments, 1)
        return moments.mapped(_mean_over_positions)


class Flatten(Layer):
    """The mean over equal positions, since each position has weights of its own after this."""

    printed_name = "flatten"

    def propagate(self, moments: Moments, variances: Variances) -> Moments:
        return moments.mapped(lambda a: _mean_over_positions(moments.at_equal_positions(a)))

    def units_after(self, units: Units) -> Units:
        return units if units is Units.INPUT else Units.OTHER  # They differ in their variances.


def _mean_over_positions(values: Array) -> Array:
    while values.ndim > 2:  # Short sums round less than one long one.
        values = values.mean(axis=0)
    return values


class Residual(Layer):
    """The sum of the moments of the skip and of the branch, which are uncorrelated."""

    layers: tuple[Layer, ...]
    printed_name = "residual"

    def propagate(self, moments: Moments, variances: Variances) -> Moments:
        branch = propagate(self.layers, moments, variances)
        if branch.grid != moments.grid:
            raise InputError(
                f"{self} adds positions of shape {branch.grid} to those of shape {moments.grid}. "
                "Pool or flatten outside it."
            )
        if moments.distance is None or branch.distance is None:
            moments, branch = moments._replace(distance=None), branch._replace(distance=None)
        return jax.tree.map(operator.add, moments, branch)._replace(sides=moments.sides)

    def units_after(self, units: Units) -> Units:
        if units is Units.INPUT:
            raise InputError(
                f"{self} would be only as wide as a point. Put a dense or conv layer before it."
            )
        has_weights = any(isinstance(layer, Dense) for layer in self.layers)
        if units_after(self.layers, units) is not Units.NORMAL or not has_weights:
            raise InputError(
                f"{self} must end with a dense or conv layer, whose own weights make it "
                "uncorrelated with the skip. Write it as residual(relu(), dense()), say."
            )
        return units


def _window(layer: Layer, moments: Moments, size: int | tuple[int, ...]) -> tuple[int, ...]:
    """The size along each axis of the positions."""
    sizes = size if isinstance(size, tuple) else (size,) * len(moments.grid)
    if not moments.grid or len(sizes) != len(moments.grid):
        found = f"positions of shape {moments.grid}" if moments.grid else "a vector"
        raise InputError(
            f"{layer} gets {found}. It needs points of shape (height, width, channels) or (length, "
            "channels), with a size for each axis but the last, and comes before any flatten or "
            "global_pool."
        )
    return sizes


def _size(size: Any, user: str) -> int | tuple[int, ...]:
    each = np.atleast_1d(size).tolist()
    if not each or not all(type(n) is int and n > 0 for n in each):
        raise InputError(
            f"The size of {user} must be a positive integer, or one for each axis, not {size!r}."
        )
    return tuple(each) if np.ndim(size) else each[0]


def _deviations(weight_std: Any, bias_std: Any) -> tuple[Parameter, Parameter]:
    weights = positive_number(weight_std, "weight_std")
    return weights, scalar(nonnegative(bias_std, "bias_std"), "bias_std")


def dense(weight_std: Any = 1.0, bias_std: Any = 0.0) -> Layer:
    """A fully connected layer, weight_std W x/√fan-in + bias_std b, for standard normal W and b.

    On an image it acts on the channels at each position. `learn` moves both deviations, but a
    `bias_std` of 0 stays 0.

    >>> float(jk.neural.nngp(jk.neural.dense(2.0, 1.0))([1.0, 1.0], [1.0, 2.0]))
    7.0
    """
    return Dense(*_deviations(weight_std, bias_std))


def conv(size: Any, weight_std: Any = 1.0, bias_std: Any = 0.0) -> Layer:
    """A convolution with stride 1, padded with zeros so that the positions keep their shape.

    A point has shape `(height, width, channels)` or `(length, channels)`. `size` is one integer, or
    one for each axis. The weights are as in `dense`, with the whole window as the fan-in.

    >>> k = jk.neural.nngp(jk.neural.conv(3), jk.neural.flatten())
    >>> round(float(k(np.ones((4, 1)), np.ones((4, 1)))), 4)  # 10 of the 12 taps are inside
    0.8333
    """
    return Conv(*_deviations(weight_std, bias_std), _size(size, "conv"))


def pool(size: Any) -> Layer:
    """The mean over windows that do not overlap. Their `size` must divide the positions.

    With pooling, an entry of the kernel takes time in the square of the number of positions.

    >>> k = jk.neural.nngp(jk.neural.dense(), jk.neural.pool(2), jk.neural.flatten())
    >>> float(k([[1.0], [3.0]], [[2.0], [4.0]]))
    6.0
    """
    return Pool(_size(size, "pool"))


def global_pool() -> Layer:
    """The mean over all positions, which leaves a vector of the channels.

    >>> k = jk.neural.nngp(jk.neural.dense(), jk.neural.global_pool())
    >>> float(k([[1.0], [3.0]], [[2.0], [4.0]]))
    6.0
    """
    return GlobalPool()


def flatten() -> Layer:
    """All positions and channels as one vector.

    >>> k = jk.neural.nngp(jk.neural.flatten(), jk.neural.dense())
    >>> float(k([[1.0], [3.0]], [[2.0], [4.0]]))
    7.0
    """
    return Flatten()


def residual(*layers: Layer) -> Layer:
    """The input plus the output of `layers`, which end with a dense or conv layer.

    >>> block = jk.neural.residual(jk.neural.relu(), jk.neural.dense())
    >>> round(float(jk.neural.nngp(jk.neural.dense(), block)(1.0, 1.0)), 4)
    1.5
    """
    return Residual(checked_layers(layers, "residual"))
