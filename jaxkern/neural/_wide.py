"""The kernels of an infinitely wide network.

One pass through the layers pairs each point with itself, and keeps its variance at each activation.
A block of entries is then one more pass, which reads those variances.
"""

import abc
import functools
import math
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxkern._errors import InputError
from jaxkern._kernel.base import Entries, Kernel
from jaxkern._kernel.blockwise import Blockwise
from jaxkern._kernel.tiles import ALWAYS_ONE_TILE, assemble
from jaxkern._parameters.printing import call
from jaxkern._points.coordinates import as_matrix
from jaxkern._points.precision import all_finite, working_dtype
from jaxkern._points.sets import Points, count, take
from jaxkern._runtime.blocks import map_blocks
from jaxkern._runtime.device import sized
from jaxkern._runtime.memory import Area, require_memory
from jaxkern.neural._hermite import LARGEST_TAIL, Activation
from jaxkern.neural._layer import (
    Layer,
    Units,
    Variances,
    checked_layers,
    every_layer,
    propagate,
    units_after,
)
from jaxkern.neural._linear import Flatten
from jaxkern.neural._moments import Inputs, Moments, aligned, first_moments

_ARRAYS_ALIVE = 8  # Of the size of the moments, in one pass.


class Wide(Blockwise):
    """One of the moments after the last layer."""

    layers: tuple[Layer, ...]
    printed_name: ClassVar[str]

    @property
    @abc.abstractmethod
    def _order(self) -> int:
        """The place of its moment in `Moments`, and the derivatives of φ that it takes."""

    def __check_init__(self) -> None:
        if units_after(checked_layers(self.layers, self.printed_name), Units.INPUT) is Units.INPUT:
            raise InputError(f"{self} needs at least one dense or conv layer.")

    def gram_entries(self, X: Points, Z: Points) -> Entries:
        dtype = working_dtype((X, Z), self)
        left = self._alone(X, dtype)[1:]
        right = left if Z is X else self._alone(Z, dtype)[1:]

        def pairs(rows: Array, columns: Array) -> Array:
            # Under pooling a tile has so few columns that only one axis of pairs fills a vector.
            down, across = jnp.meshgrid(rows, columns, indexing="ij", sparse=self._sides == 1)
            if self._sides == 2:
                down, across = down.reshape(-1, 1), across.reshape(-1, 1)
            (x, own), (z, other) = _pick(left, down), _pick(right, across)
            known = zip(own, other, strict=True)
            values = self._pass(x, z, lambda m: aligned(*next(known), len(m.grid), m.sides))
            return values.reshape(len(rows), len(columns))

        def block(rows: Array, columns: Array) -> Array:
            if not 2 * self._area(left[0]).cpu < len(rows) * len(columns) <= ALWAYS_ONE_TILE:
                return pairs(rows, columns)
            # No caller cuts so small a matrix into tiles, but these images are large.
            within = lambda down, across: pairs(rows[down], columns[across])
            return assemble(within, len(rows), len(columns), is_costly=True)

        return block

    def gram_diagonal(self, X: Points) -> Float[Array, " n"]:
        return self._alone(X, working_dtype(X, self))[0]

    def _alone(self, X: Points, dtype: np.dtype) -> tuple[Array, Inputs, list[Array]]:
        """The diagonal, the inputs, and the variances at each activation."""
        is_image = eqx.is_array(X) and X.ndim > 2 and not isinstance(self.layers[0], Flatten)
        inputs = Inputs.of(jnp.asarray(X, dtype) if is_image else as_matrix(X, dtype))

        def some(rows: Array) -> tuple[Array, list[Array]]:
            x, kept = _pick(inputs, rows[:, None]), []

            def keep(moments: Moments) -> tuple[Array, Array]:
                own = moments.at_equal_positions(moments.covariance)
                kept.append(jnp.moveaxis(own[..., 0], -1, 0))
                return aligned(own, own, len(moments.grid), moments.sides)

            return self._pass(x, x, keep)[:, 0], kept

        cpu, accelerator = self._area(inputs)
        in_blocks = functools.partial(map_blocks, some, count(X))
        diagonal, variances = sized(in_blocks, cpu=cpu, accelerator=accelerator, most=count(X))
        return diagonal, inputs, variances

    def _pass(self, x: Inputs, z: Inputs, variances: Variances) -> Float[Array, "b c"]:
        moments = propagate(self.layers, first_moments(x, z, self._sides), variances)
        if moments.grid:
            raise InputError(
                f"After {self.layers[-1]}, the network still has positions of shape "
                f"{moments.grid}. Add flatten() or global_pool(), or give each point as a vector."
            )
        return (moments.covariance, moments.tangent)[self._order]

    def _area(self, inputs: Inputs) -> Area:
        """How many pairs of such points to take at once."""
        grid, itemsize = inputs.values.shape[1:-1], inputs.values.itemsize
        widest = max(layer.footprint for layer in every_layer(self.layers))
        footprint = math.prod(grid) ** self._sides * widest
        require_memory(
            _ARRAYS_ALIVE * footprint * itemsize,
            f"One pair of points with positions of shape {grid}",
            "Use smaller points, or flatten() in place of pooling.",
        )
        return Area.of(itemsize, footprint)

    @property
    def _sides(self) -> int:
        return 1 + any(layer.mixes_positions for layer in every_layer(self.layers))

    @property
    def highest_derivative(self) -> float:
        return min(layer.smoothness for layer in every_layer(self.layers)) - self._order

    def check_domain(self, X: Points, name: str) -> None:
        cut = [layer for layer in every_layer(self.layers) if isinstance(layer, Activation)]
        if cut and not all_finite(diagonal := np.asarray(self.gram_diagonal(X))):
            raise InputError(
                f"At row {np.argmin(np.isfinite(diagonal))} of {name}, the quadrature of "
                f"{' or '.join(map(repr, cut))} errs by over {LARGEST_TAIL:.1%}. The function must "
                "be finite, and smooth except at 0. If it is, scale the points down, or lower the "
                "weight_std and bias_std before it."
            )

    def __repr__(self) -> str:
        return call(self.printed_name, *self.layers)


def _pick(tables: PyTree, rows: Array) -> PyTree:
    """The rows of each table, with the two axes of `rows` behind those of the positions."""

    def moved(node: Inputs | Array) -> Inputs | Array:
        rank = (node.variance if isinstance(node, Inputs) else node).ndim - 1
        behind = lambda table: jnp.moveaxis(table, (0, 1), (rank, rank + 1))
        return jax.tree.map(behind, take(node, rows))

    return jax.tree.map(moved, tables, is_leaf=lambda node: isinstance(node, Inputs))


class Nngp(Wide):
    """The covariance of the outputs."""

    printed_name = "nngp"
    _order = 0


class Ntk(Wide):
    """The mean product of the gradients of the outputs."""

    printed_name = "ntk"
    _order = 1


def nngp(*layers: Layer) -> Kernel:
    """The covariance of the outputs of an infinitely wide network with random weights.

    Under this kernel, `ridge` gives the Bayesian posterior of that network. The deviations of the
    layers are its parameters.

    >>> from jaxkern.neural import dense, relu
    >>> round(float(jk.neural.nngp(dense(2.0), relu(), dense())([1, 1], [1, 1])), 4)
    2.0
    """
    return Nngp(layers)


def ntk(*layers: Layer) -> Kernel:
    """The neural tangent kernel of an infinitely wide network.

    Under this kernel, `ridge` with no penalty predicts the mean of such networks after gradient
    descent on squares. The deviations of the layers are its parameters.

    >>> from jaxkern.neural import dense, relu
    >>> round(float(jk.neural.ntk(dense(2.0), relu(), dense())([1, 1], [1, 1])), 4)
    4.0
    """
    return Ntk(layers)
