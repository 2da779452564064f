"""All that a Nyström solve needs of the rows: sums of a fixed size, gathered block by block."""

import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxkern._kernel import tiles
from jaxkern._measurements.evaluation import entries, gram_diagonal
from jaxkern._parameters.stored import replace
from jaxkern._points.sets import Points, count, is_point_set
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.blocks import Blocks
from jaxkern._runtime.mesh import Devices
from jaxkern.solvers._centre_basis import CentreBasis, lower_product
from jaxkern.solvers._problem import System

_NUMBERS_PER_BLOCK, _FEWEST_ROWS_PER_BLOCK = 2**22, 256


class Sums(NamedTuple):
    """With ω the weight of a row; divided by its penalty if each row has its own."""

    features: list[list[Array]]  # Σ ω φ φᵀ, in blocks
    targets: Float[Array, "m q"]  # Σ ω φ r
    squares: Float[Array, ""]  # Σ ω r²
    prior: Float[Array, ""]  # Σ ω k(x, x)
    log_noise: Float[Array, ""]  # Σ log(2π penalty / weight)

    def plus(self, other: "Sums") -> "Sums":
        return jax.tree.map(operator.add, self, other)


def sum_rows(system: System, centres: Points, basis: CentreBasis, devices: Devices) -> Sums:
    """Each device holds and sums its own share of the rows."""
    shares = Blocks.shared(system.rows, devices.count)
    padding = shares.number * shares.size - shares.total
    per_row = (system.points, system.residuals, system.penalty, system.weights)
    if padding:
        per_row = (*per_row[:3], system.roots() ** 2)
    parts, layout = jax.tree.flatten(per_row, is_leaf=is_point_set)
    arrays = {
        index: jnp.concatenate([part, jnp.repeat(part[-1:], padding, axis=0)]) if padding else part
        for index, part in enumerate(parts)
        if not is_point_set(part) and part.ndim
    }

    unsplit = {index: part for index, part in enumerate(parts) if index not in arrays}

    def sum_share(whole: Any, arrays: dict[int, Array]) -> Sums:
        kernel, centres, basis, unsplit = whole
        rows = shares.rows(devices.index())
        own = {index: part[rows] if is_point_set(part) else part for index, part in unsplit.items()}
        points, residuals, penalty, weights = jax.tree.unflatten(
            layout, map((own | arrays).get, range(len(parts)))
        )
        if padding:
            weights = jnp.where(shares.present(devices.index()), weights, 0)
        share = System(kernel, points, residuals, penalty, weights)
        return devices.sum(_sum_blocks(share, centres, basis, devices.count))

    return devices.run(sum_share, (system.kernel, centres, basis, unsplit), arrays)


def _sum_blocks(system: System, centres: Points, basis: CentreBasis, devices: int) -> Sums:
    m = count(centres)
    blocks = Blocks.of(
        system.rows, max(_FEWEST_ROWS_PER_BLOCK, max(m, _NUMBERS_PER_BLOCK // m) // devices)
    )
    if blocks.number == 1:
        return _sum_block(system, centres, basis)

    @jax.checkpoint
    def block_sums(block: Array) -> Sums:
        rows = system.take(blocks.rows(block))
        weights = jnp.where(blocks.present(block), rows.roots() ** 2, 0)
        return _sum_block(replace(rows, weights=weights), centres, basis)

    zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(block_sums, 0))
    add = lambda total, block: (total.plus(block_sums(block)), None)
    return jax.lax.scan(add, zero, jnp.arange(blocks.number))[0]


def _sum_block(system: System, centres: Points, basis: CentreBasis) -> Sums:
    k, dtype, present = system.kernel, system.dtype, system.present()
    roots = system.roots() * (jax.lax.rsqrt(system.shifts()) if system.penalty.ndim else 1)
    block = entries(k, centres, system.points, dtype)
    weighted = lambda rows, columns: block(rows, columns) * roots[None, columns]
    features = basis.early(tiles.assemble(weighted, count(centres), system.rows))
    residuals = roots[:, None] * system.residuals
    noise = system.shifts() / jnp.where(present, system.roots(), 1) ** 2
    return Sums(
        lower_product(features),
        jnp.concatenate([dot(panel, residuals) for panel in features]),
        jnp.sum(residuals**2),
        jnp.sum(roots**2 * gram_diagonal(k, system.points, dtype)),
        jnp.sum(jnp.where(present, jnp.log(2 * jnp.pi * noise), 0)),
    )
