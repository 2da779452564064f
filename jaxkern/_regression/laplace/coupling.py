"""What ties the classes together in Laplace's approximation under softmax.

The Hessian in a row is diag(d) − d dᵀ/Σd. That is what independent classes of weights d leave once
each row has a free offset, shared by its classes. So the posterior is that of the classes apart,
plus the uncertainty of the offsets and of the trend (Rasmussen and Williams 2006, section 3.5).
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import scipy
from jaxtyping import Array, Float

from jaxkern._kernel.base import Kernel
from jaxkern._linalg.cholesky import CholeskyFactors, Triangle
from jaxkern._measurements.evaluation import gram_matrix
from jaxkern._parameters.stored import replace
from jaxkern._points.sets import Points, count
from jaxkern._regression.trend.basis import Trend
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.blocks import Blocks
from jaxkern._runtime.guarded import poisoned, reciprocal
from jaxkern._runtime.memory import require_memory
from jaxkern.solvers._dense import coupled_matrices
from jaxkern.solvers._factor import Factor
from jaxkern.solvers._low_rank.sums import rows_per_block, sum_over
from jaxkern.solvers._problem import System


class Coupling(eqx.Module):
    """The trend, and the triangle of the precision of whatever the classes share.

    Under an exact solver that is the offsets and the trend, and it is made only when it is needed,
    from the `factors` of the classes. Under one of low rank it is the weights of all features.
    """

    trend: Trend | None
    trend_weights: Float[Array, "p q"]
    precision: Triangle | None = None
    factors: tuple[Factor, ...] = ()

    def through_offsets(self, factors: Sequence[Factor]) -> Self:
        weights = jnp.stack([factor.system.root_weights() ** 2 for factor in factors], axis=1)
        system = factors[0].system
        units, contrasts = self.offset_design(system, weights)
        shares = (share(factor, units, contrasts[c])[0] for c, factor in enumerate(factors))
        precision = offset_precision(functools.reduce(operator.add, shares), system)
        return replace(self, precision=precision.triangle, factors=tuple(factors))

    def offset_design(
        self, system: System, weights: Float[Array, "n q"]
    ) -> tuple[Float[Array, " n"], Float[Array, "q n t"]]:
        """What each class reads of the offsets, in units of prior volume 1, and of the trend."""
        n, q = weights.shape
        require_memory(
            coupled_matrices(q) * n**2 * system.dtype.itemsize,
            f"Laplace's approximation under softmax on {n:,} rows",
            "predict works. For more, use jk.solvers.Nystrom(centers), or the logistic loss.",
        )
        units = jnp.where(system.present(), weights.sum(axis=1), 1) ** -0.5
        return units, self._contrasts(system.points, q)

    def through_features(
        self, parts: Sequence[Any], system: System, weights: Float[Array, "n q"]
    ) -> tuple[Self, CholeskyFactors]:
        def block_sum(block: System, _: Any) -> Array:
            d = block.root_weights()[:, None] ** 2 * block.targets
            features = [part.uncertain_features(block.kernel, block.points) for part in parts]
            shared = self._contrasts(block.points, q)
            own = jnp.hstack([d[:, c, None] * features[c] for c in range(q)])
            weighted = d.T[:, :, None] * shared
            both = jnp.hstack([own, jnp.sum(weighted, axis=0)])
            side = jnp.vstack([dot(features[c].T, weighted[c]) for c in range(q)])
            corner = jnp.sum(dot(shared.mT, weighted), axis=0)
            apart = jnp.block([[jnp.zeros((len(side),) * 2, d.dtype), side], [side.T, corner]])
            return apart - dot(both.T * reciprocal(d.sum(axis=1))[None, :], both)

        first = parts[0].uncertain_features(system.kernel, system.take(jnp.arange(1)).points)
        q, size = weights.shape[1], first.size
        require_memory(
            8 * (q * size) ** 2 * system.dtype.itemsize,
            f"Softmax on {q:,} classes of {size:,} features",
            "Use fewer centres, or the logistic loss.",
        )
        rows = replace(system, targets=weights, weights=None)
        matrix = sum_over(block_sum, rows, Blocks.of(system.rows, rows_per_block(q * size)))
        is_feature = jnp.arange(len(matrix)) < q * size
        precision = CholeskyFactors((matrix + matrix.T) / 2 + jnp.diag(is_feature))
        return replace(self, precision=precision.triangle), precision

    def roots(
        self, parts: Sequence[Any], k: Kernel, Z: Points
    ) -> tuple[Float[Array, "r m q"], Float[Array, "q m p"]]:
        """Two roots. The covariance gains that of the first, and each class loses the second's."""
        assert self.precision is not None
        q, m = len(parts), count(Z)
        shared = self._contrasts(Z, q)
        if self.factors:
            system, columns = self.factors[0].system, []
            cross = gram_matrix(k, system.points, Z, system.dtype)
            weights = sum(factor.system.root_weights() ** 2 for factor in self.factors)
            units = jnp.where(system.present(), weights, 1)[:, None] ** -0.5
            at_rows = self._contrasts(system.points, q)
            for c, factor in enumerate(self.factors):
                solved = _inverse_times(factor, cross)
                columns.append(
                    jnp.vstack([units * solved, dot(at_rows[c].T, solved) - shared[c].T])
                )
            design, replaced = jnp.stack(columns, axis=2), shared[:, :, :0]
        else:
            replaced = jnp.stack([part.uncertain_features(k, Z) for part in parts])
            own = replaced.mT[:, :, :, None] * jnp.eye(q, dtype=shared.dtype)[:, None, None, :]
            design = jnp.concatenate([own.reshape(-1, m, q), shared.transpose(2, 1, 0)])
        return self.precision.whiten(design.reshape(-1, m * q)).reshape(-1, m, q), replaced

    def _contrasts(self, X: Points, q: int) -> Float[Array, "q n t"]:
        """What each class reads from an orthonormal basis of the trends that sum to 0."""
        dtype = self.trend_weights.dtype
        basis = jnp.zeros((count(X), 0), dtype) if self.trend is None else self.trend.values(X)
        contrasts = jnp.asarray(scipy.linalg.helmert(q).T, dtype)
        products = basis[None, :, :, None] * contrasts[:, None, None, :]
        return products.reshape(q, len(basis), basis.shape[1] * (q - 1))


def share(
    factor: Factor, units: Float[Array, " n"], trend: Float[Array, "n t"], key: Any = None
) -> tuple[Array, Float[Array, ""]]:
    """What one class adds to the precision of the offsets and the trend, and its own log det."""
    roots, (inverse, log_det) = factor.system.root_weights(), factor.inverted(key)
    scales, trend = units * roots, roots[:, None] * trend
    side = dot(inverse, trend)
    corner, side = dot(trend.T, side), scales[:, None] * side
    offsets = scales[:, None] * inverse * scales[None, :]
    return jnp.block([[offsets, side], [side.T, corner]]), log_det


def offset_precision(shares: Array, system: System) -> CholeskyFactors:
    is_absent = jnp.pad(~system.present(), (0, len(shares) - system.rows))
    return CholeskyFactors((shares + shares.T) / 2 + jnp.diag(is_absent))


def _inverse_times(factor: Factor, columns: Array) -> Array:
    """(K + W⁻¹)⁻¹ times them."""
    roots = factor.system.root_weights()[:, None]
    solved, report = factor.solve(roots * columns)
    return poisoned(roots * solved, report.ok)
