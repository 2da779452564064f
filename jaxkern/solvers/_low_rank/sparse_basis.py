"""Features of which each row has few that are not 0, as the indicators of groups are.

Their normal equations take O(n) time (Bates et al. 2015, "Fitting linear mixed-effects models using
lme4"). No transform conditions them, since it would make the features dense.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxkern._data.system import System
from jaxkern._kernel.algebra import Scaled
from jaxkern._kernel.base import Kernel
from jaxkern._kernel.fold import Reading
from jaxkern._kernel.transforms import Mapped
from jaxkern._parameters.stored import replace
from jaxkern._points.sets import Point, map_points
from jaxkern._runtime.blocks import Blocks, map_blocks
from jaxkern._runtime.guarded import safe_sqrt
from jaxkern._runtime.mesh import Devices
from jaxkern.features._explicit import Expansion
from jaxkern.solvers._low_rank.feature_basis import FeatureBasis, lost_digits, plain_basis
from jaxkern.solvers._low_rank.groups import Indicators, has_indicators
from jaxkern.solvers._low_rank.sums import Sums, sum_over, sum_rows

# With fewer products in all, or fewer features for each that is not 0, dense sums are as fast.
_FEWEST_PRODUCTS, _FEATURES_PER_ENTRY = 2**32, 16
_MOST_DIGITS_LOST = 0.75  # As a share. In float32 the log determinant may then be off by 0.02.
_NUMBERS_PER_BLOCK, _MOST_ROWS_PER_BLOCK = 2**22, 2**14


class SparseBasis(FeatureBasis):
    """It has no transform."""

    width: int = eqx.field(static=True)  # How many features of a row may not be 0.

    @classmethod
    def of(cls, system: System) -> "SparseBasis | None":
        """`None` unless sparse sums are the faster."""
        if not has_indicators(system.kernel):
            return None
        size = plain_basis(system).size
        width = jax.eval_shape(lambda: _sparse_rows(system.take(np.arange(1))))[0].shape[1]
        pays = system.rows * size**2 > _FEWEST_PRODUCTS and _FEATURES_PER_ENTRY * width <= size
        return cls(size, None, False, width) if pays else None

    def checked_sums(self, system: System) -> tuple["SparseBasis", Sums, Array]:
        """As `sum_features`. The posterior refines its weights, which restores their digits."""
        sums, identity = (
            sum_rows(system, self, Devices(None)),
            jnp.eye(self.size, dtype=system.dtype),
        )
        lost = lost_digits(sums.products + system.penalty * identity)
        return self, sums, lost < _MOST_DIGITS_LOST

    def prior_log_det(self) -> float:
        return 0.0

    def summed(self, system: System, blocks: Blocks) -> Sums:
        def products(block: System, _: Any) -> Array:
            places, values = _sparse_rows(block)
            cells = places[:, :, None], places[:, None, :]
            return _scattered((self.size,) * 2, cells, values[:, :, None] * values[:, None, :])

        own = Blocks.of(system.rows, self._rows_per_block(self.width))
        return Sums(sum_over(products, system, own), self.project(system, system.targets))

    def project(self, system: System, v: Float[Array, "n q"]) -> Float[Array, "p q"]:
        def product(block: System, _: Any) -> Array:
            (places, values), b = _sparse_rows(block), block.right_side()
            return _scattered((self.size, b.shape[1]), places, values[:, :, None] * b[:, None, :])

        blocks = Blocks.of(system.rows, self._rows_per_block(v.shape[1]))
        return sum_over(product, replace(system, targets=v), blocks)

    def fitted(self, system: System, z: Float[Array, "p q"]) -> Float[Array, "n q"]:
        def product(rows: Array) -> Array:
            places, values = _sparse_rows(system.take(rows))
            return jnp.sum(values[:, :, None] * z[places], axis=1)

        return map_blocks(product, system.rows, self._rows_per_block(z.shape[1]))

    def _rows_per_block(self, columns: int) -> int:
        return min(_MOST_ROWS_PER_BLOCK, _NUMBERS_PER_BLOCK // (self.width * columns))


def _scattered(shape: tuple[int, ...], cells: Any, values: Float[Array, "b s c"]) -> Array:
    """The sums of the values by cell, where no two columns share a cell.

    A scatter adds in order, so it would lose digits. The leading bits of the values are therefore
    added apart, which is exact (Rump, Ogita and Oishi 2008, "Accurate floating-point summation").
    """
    fixed, limits = jax.lax.stop_gradient(values), jnp.finfo(values.dtype)
    exponents = jnp.frexp(jnp.abs(fixed).sum(axis=0, keepdims=True))[1] - limits.nmant
    unit = jnp.ldexp(jnp.ones((), values.dtype), jnp.maximum(exponents, limits.minexp))
    leading = jnp.round(fixed / unit) * unit
    add = lambda part: jnp.zeros(shape, values.dtype).at[cells].add(part)
    first, rest = jax.lax.optimization_barrier((add(leading), add(values - leading)))
    return first + rest


def _sparse_rows(system: System) -> tuple[Int[Array, "n s"], Float[Array, "n s"]]:
    """The places of the features of each row, and their values times the root of its weight."""
    of_point = lambda x: _SparseExpansion(x, system.dtype)(system.kernel)[:2]
    places, values = map_points(of_point, system.points)
    return places, system.root_weights()[:, None] * values


class _Row(NamedTuple):
    """The features of a point that may not be 0."""

    places: Int[Array, " s"]
    values: Float[Array, " s"]
    size: int  # How many features there are in all.


@dataclasses.dataclass(frozen=True)
class _SparseExpansion(Reading[_Row]):
    """The features of `Expansion` at one point, in the same order."""

    point: Point
    dtype: np.dtype

    def within(self, k: Kernel) -> "_SparseExpansion":
        return (
            _SparseExpansion(k.map_point(self.point), self.dtype) if isinstance(k, Mapped) else self
        )

    def sum(self, k: Kernel, terms: list[_Row]) -> _Row:
        join = lambda a, b: _Row(
            jnp.append(a.places, a.size + b.places), jnp.append(a.values, b.values), a.size + b.size
        )
        return functools.reduce(join, terms)

    def product(self, k: Kernel, factors: list[_Row]) -> _Row:
        def times(a: _Row, b: _Row) -> _Row:
            places = b.size * a.places[:, None] + b.places[None, :]
            return _Row(places.ravel(), jnp.outer(a.values, b.values).ravel(), a.size * b.size)

        return functools.reduce(times, factors)

    def scaled(self, k: Scaled, inner: _Row) -> _Row:
        return inner._replace(values=safe_sqrt(k.scale) * inner.values)

    def mapped(self, k: Kernel, inner: _Row) -> _Row:
        return inner

    def leaf(self, k: Kernel) -> _Row:
        if isinstance(k, Indicators):
            place, is_there = k.find(self.point)
            return _Row(place[None], is_there[None].astype(self.dtype), len(k.levels))
        values = Expansion(self.dtype)(k)(self.point)
        return _Row(jnp.arange(len(values), dtype=np.int32), values, len(values))
