"""All that ridge on p features needs of the rows: sums of a fixed size, gathered block by block."""

import abc
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from jaxkern._data.system import System
from jaxkern._parameters.stored import replace
from jaxkern._points.sets import is_point_set
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.blocks import Blocks, map_blocks, sum_blocks
from jaxkern._runtime.device import sized
from jaxkern._runtime.memory import Area
from jaxkern._runtime.mesh import Devices

_CPU_NUMBERS = 2**22  # The features of a block, which matrix products need to be this large.
_FEWEST_ROWS, _MOST_CPU_ROWS = 256, 2**14
_ROWS_PER_PANEL, _MOST_PANELS = 100, 6


class Basis(eqx.Module):
    """The features φ in which the sums are taken. Their weights have a normal prior."""

    size: int = eqx.field(static=True)

    @abc.abstractmethod
    def panels(self, block: System) -> list[Float[Array, "panel b"]]:
        """The features of some rows times the roots of their weights, cut by `panel_slices`."""

    def summed(self, system: System, blocks: Blocks) -> "Sums":
        """The sums over the rows of `system`, in these blocks."""
        parts = lambda block: (self.panels(block), block.right_side())
        return Sums.of(lambda index: parts(block_of(system, blocks, index)), blocks.number)

    def finish(self, sums: Float[Array, "p q"]) -> Float[Array, "p q"]:
        """Any linear map that `panels` leaves out, as it costs less on the sums."""
        return sums

    def prior_precision(self) -> Float[Array, "p p"] | None:
        """That of the weights, if it is not the identity."""
        return None

    def prior_log_det(self) -> Float[Array, ""] | float:
        return 0.0

    def prior_covariance(self, z: Float[Array, "p q"]) -> Float[Array, "p q"]:
        """The inverse of the prior precision, times `z`."""
        return z

    def project(self, system: System, v: Float[Array, "n q"]) -> Float[Array, "p q"]:
        """Φᵀv, for a system with no weights."""
        product = lambda block, _: dot(jnp.concatenate(self.panels(block)), block.right_side())
        blocks = Blocks.of(system.rows, rows_per_block(self.size))
        return self.finish(sum_over(product, replace(system, targets=v), blocks))

    def expand(self, system: System, z: Float[Array, "p q"]) -> Float[Array, "n q"]:
        """Φ z, for a system with no weights."""
        return self.fitted(system, z)

    def fitted(self, system: System, z: Float[Array, "p q"]) -> Float[Array, "n q"]:
        """S Φ z."""
        return self.each_row(lambda features: dot(features, z), system)

    def each_row(self, fn: Callable[[Float[Array, "b p"]], Array], system: System) -> Array:
        """`fn` of the weighted features of all rows, a block at a time."""
        features = lambda rows: self.finish(jnp.concatenate(self.panels(system.take(rows)))).T
        return map_blocks(lambda rows: fn(features(rows)), system.rows, rows_per_block(self.size))


class Sums(NamedTuple):
    """The normal equations, with w the weight of a row."""

    products: Float[Array, "p p"]  # Σ w φ φᵀ, before `Basis.finish`.
    targets: Float[Array, "p q"]  # Σ w φ y, likewise.

    @classmethod
    def of(cls, block: Callable[[Any], tuple[list[Array], Array]], number: int) -> "Sums":
        """From the function that gives the panels and the weighted targets of each block."""

        def lower_half(index: Any) -> tuple[list[list[Array]], Array]:
            panels, b = block(index)
            rows = [[dot(a, other.T) for other in panels[: i + 1]] for i, a in enumerate(panels)]
            return rows, jnp.concatenate([dot(panel, b) for panel in panels])

        lower, targets = sum_each(lower_half, number)
        places = range(len(lower))
        whole = [[lower[i][j] if j <= i else lower[j][i].T for j in places] for i in places]
        return cls(jnp.block(whole), targets)

    def plus(self, other: "Sums") -> "Sums":
        return jax.tree.map(jnp.add, self, other)

    def moments(self, basis: Basis) -> Float[Array, "p p"]:
        """Σ w φ φᵀ."""
        moments = basis.finish(basis.finish(self.products).T)
        return (moments + moments.T) / 2


def panel_slices(size: int) -> list[slice]:
    """Panels halve the work of Φ Φᵀ. Each is whole vector registers, which are the fastest."""
    height = 16 * math.ceil(size / max(1, min(_MOST_PANELS, size // _ROWS_PER_PANEL)) / 16)
    return [slice(start, start + height) for start in range(0, size, height)]


def rows_per_block(size: int) -> int:
    """On a CPU. There are as many rows as features at least, or adding the sums would dominate."""
    return max(size, min(_MOST_CPU_ROWS, _CPU_NUMBERS // size))


def sum_rows(system: System, basis: Basis, devices: Devices) -> Sums:
    """Each device holds and sums its own shard of the rows."""
    shards = Blocks.divided(system.rows, devices.count)
    if shards.number * shards.size > system.rows:
        system = system.take_padded(jnp.arange(shards.number * shards.size))
    by_row = system.points, system.targets, system.penalty, system.weights
    is_split = lambda part: not is_point_set(part) and part.ndim > 0
    split, whole = eqx.partition(by_row, is_split, is_leaf=is_point_set)

    def sum_shard(shared: Any, split: Any) -> Sums:
        kernel, basis, whole = shared
        rows = devices.index() * shards.size + jnp.arange(shards.size)
        own = lambda part: part[rows] if is_point_set(part) else part
        whole = jax.tree.map(own, whole, is_leaf=is_point_set)
        shard = System(kernel, *eqx.combine(split, whole, is_leaf=is_point_set))
        return devices.sum(_sum_shard(shard, devices.count, basis))

    return devices.run(sum_shard, (system.kernel, basis, whole), split)


def _sum_shard(system: System, devices: int, basis: Basis) -> Sums:
    area = Area.of(system.dtype.itemsize).accelerator
    sizes = rows_per_block(basis.size), max(basis.size, area // basis.size)
    cpu, accelerator = (Blocks.of(system.rows, max(_FEWEST_ROWS, n // devices)) for n in sizes)
    return sized(functools.partial(basis.summed, system), cpu=cpu, accelerator=accelerator)


def sum_over(fn: Callable[[System, Any], PyTree], system: System, blocks: Blocks) -> PyTree:
    """The sum of `fn(rows, index)` over blocks of rows, of which the last has absent ones."""
    return sum_each(lambda index: fn(block_of(system, blocks, index), index), blocks.number)


def sum_each(fn: Callable[[Any], PyTree], number: int) -> PyTree:
    """The sum of `fn(index)`. A gradient computes each term again, and stores none."""
    return fn(0) if number == 1 else sum_blocks(jax.checkpoint(fn), number)


def block_of(system: System, blocks: Blocks, index: Any) -> System:
    if blocks.number == 1:
        return system
    return system.take_padded(index * blocks.size + jnp.arange(blocks.size))


def least_positive(penalties: Any) -> Any:
    """Or 0 if none is positive. Against it no weight grows, so a huge penalty overflows nothing."""
    return penalties.min(where=penalties > 0, initial=penalties.max())


def with_one_penalty(system: System, penalty: Array | None = None) -> System:
    """The same problem, with penalties by row moved into the weights.

    `penalty` is the one to keep, by default `least_positive`. A 0 among others gives infinite sums.
    """
    if penalty is None and not system.penalty.ndim:
        return system
    if penalty is None:
        penalty = jax.lax.stop_gradient(least_positive(system.penalties(0.0)))
    ratios = jnp.where(penalty > 0, penalty / jnp.where(penalty > 0, system.penalties(), 1), 1)
    return replace(system, penalty=penalty, weights=system.root_weights() ** 2 * ratios)
