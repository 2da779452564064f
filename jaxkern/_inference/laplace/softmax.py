"""Laplace's approximation under softmax, which ties the classes together.

The Hessian in a row is diag(d) − d dᵀ/Σd. That is what independent classes of weights d leave once
each row has a free offset, shared by its classes. So the posterior is that of the classes apart,
plus the uncertainty of the offsets and of the trend (Rasmussen and Williams 2006, section 3.5).
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jaxtyping import Array, Float, PRNGKeyArray

from jaxkern._data.system import System
from jaxkern._errors import InputError
from jaxkern._inference.laplace.outputs import OutputsPosterior
from jaxkern._kernel.base import Kernel, Scalar
from jaxkern._linalg.cholesky import CholeskyFactors, Triangle
from jaxkern._measurements.evaluation import gram_matrix
from jaxkern._parameters.stored import replace
from jaxkern._points.sets import Points, count, take
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.blocks import Blocks
from jaxkern._runtime.device import platform_in_use
from jaxkern._runtime.guarded import reciprocal
from jaxkern._runtime.memory import require_memory
from jaxkern._trends.basis import Trend
from jaxkern.solvers._factor import Factor
from jaxkern.solvers._low_rank.sums import rows_per_block, sum_over
from jaxkern.solvers._posterior import Factorize, by_query_blocks, normal_draws, require_joint

# The covariance gains the square of the first root, and each class loses that of the second.
_Roots: TypeAlias = tuple[Float[Array, "r m q"], Float[Array, "q m p"]]


class SoftmaxPosterior(OutputsPosterior):
    """The classes apart, and what they share. Its covariances are `(m, m, q, q)`.

    Under a solver of low rank they share the weights of all features, which have a `precision`.
    Under any other they share the offsets and the trend, whose n × n precision is made when needed.
    """

    trend: Trend | None = None
    shared_weights: Any = None  # Those of the trend, `(p, q)`.
    precision: Triangle | None = None

    trend_weights = property(lambda self: None if self.trend is None else self.shared_weights)

    def prepared(self, factorize: Factorize, system: System) -> Self:
        if self.precision is not None:
            return self
        return replace(self, parts=tuple(p.with_factor(factorize, s) for p, s in self.each(system)))

    def mean(self, system: System, Z: Points) -> Float[Array, "m q"]:
        values = super().mean(system, Z)
        return values + dot(self.trend.values(Z), self.shared_weights) if self.trend else values

    def variance(self, system: System, Z: Points) -> Float[Array, "m q"]:
        return jnp.diagonal(self.point_covariances(system, Z), axis1=1, axis2=2)

    def point_covariances(self, system: System, Z: Points) -> Float[Array, "m q q"]:
        """The covariance of the classes at each point."""

        def shared(block: Points) -> Array:
            root, replaced = roots(block)
            by_point = root.swapaxes(0, 1)
            return dot(by_point.mT, by_point) - jax.vmap(jnp.diag)(jnp.sum(replaced**2, axis=2).T)

        roots, numbers = self._roots(system), self.numbers_per_query * (len(self.parts) + 2)
        apart = jax.vmap(jnp.diag)(super().variance(system, Z))
        return apart + by_query_blocks(shared, Z, numbers, system.dtype)

    def covariance(self, system: System, Z: Points) -> Float[Array, "m m q q"]:
        m, q = count(Z), len(self.parts)
        require_joint(m * q * (3 * m * q + 2 * self.numbers_per_query), system.dtype, m)
        root, replaced = self._roots(system)(Z)
        apart = super().covariance(system, Z) - dot(replaced, replaced.mT).transpose(1, 2, 0)
        shared = dot((flat := root.reshape(len(root), -1)).T, flat).reshape(m, q, m, q)
        return shared.swapaxes(1, 2) + jax.vmap(jax.vmap(jnp.diag))(apart)

    def centred_samples(self, system: System, Z: Points, draws: int, key: PRNGKeyArray) -> Array:
        m, q = count(Z), len(self.parts)
        matrix = self.covariance(system, Z).swapaxes(1, 2).reshape(m * q, m * q)
        return normal_draws(matrix, draws // q, key).reshape(m, q, -1).mT.reshape(m, draws)

    def paths(self, system: System, prior: Kernel, weights: Array, key: PRNGKeyArray) -> Any:
        raise InputError("Softmax has no sample paths. model.sample draws at given points.")

    def _roots(self, system: System) -> Callable[[Points], _Roots]:
        q, dtype = len(self.parts), system.dtype
        whiten = lambda precision, a: precision.whiten(a.reshape(len(a), -1)).reshape(a.shape)

        def of_features(Z: Points) -> _Roots:
            replaced = jnp.stack([part.uncertain_features(system, Z) for part in self.parts])
            own = replaced.mT[:, :, :, None] * jnp.eye(q, dtype=dtype)[:, None, None, :]
            design = own.reshape(-1, count(Z), q), _contrasts(self.trend, Z, q, dtype).T
            return whiten(self.precision, jnp.concatenate(design)), replaced

        if self.precision is not None:
            return of_features
        factors = [part.factor_of(own) for part, own in self.each(system)]
        units, at_rows = offset_design(system, self.weights, self.trend)
        shares = (share(factor, units, at_rows[c])[0] for c, factor in enumerate(factors))
        precision = offset_precision(functools.reduce(operator.add, shares), system).triangle

        def of_offsets(Z: Points) -> _Roots:
            cross, columns = gram_matrix(system.kernel, system.points, Z, dtype), []
            for c, at_points in enumerate(shared := _contrasts(self.trend, Z, q, dtype)):
                roots = factors[c].system.root_weights()[:, None]
                solved = roots * factors[c].solve(roots * cross)
                missed = dot(at_rows[c].T, solved) - at_points.T
                columns.append(jnp.vstack([units[:, None] * solved, missed]))
            return whiten(precision, jnp.stack(columns, axis=2)), shared[:, :, :0]

        return of_offsets


def offset_design(
    system: System, weights: Any, trend: Trend | None
) -> tuple[Float[Array, " n"], Float[Array, "q n t"]]:
    """What each class reads of the offsets, in units of prior volume 1, and of the trend."""
    n, q = weights.shape
    matrices = 4 * q + 12 if platform_in_use() == "cpu" else 3 * q + 8  # Those of a gradient.
    require_memory(
        matrices * n**2 * system.dtype.itemsize,
        f"Laplace's approximation under softmax on {n:,} rows",
        "predict works. For more, use jk.solvers.Nystrom(centers), or the logistic loss.",
    )
    units = jnp.where(system.present(), weights.sum(axis=1), 1) ** -0.5
    return units, _contrasts(trend, system.points, q, system.dtype)


def share(factor: Factor, units: Array, trend: Float[Array, "n t"]) -> tuple[Array, Scalar]:
    """What one class adds to the precision of the offsets and the trend, and its own log det."""
    roots, (inverse, log_det) = factor.system.root_weights(), factor.inverted()
    scales, trend = units * roots, roots[:, None] * trend
    side = dot(inverse, trend)
    corner, side = dot(trend.T, side), scales[:, None] * side
    offsets = scales[:, None] * inverse * scales[None, :]
    return jnp.block([[offsets, side], [side.T, corner]]), log_det


def offset_precision(shares: Array, system: System) -> CholeskyFactors:
    is_absent = jnp.pad(~system.present(), (0, len(shares) - system.rows))
    return CholeskyFactors((shares + shares.T) / 2 + jnp.diag(is_absent))


def feature_precision(
    parts: Sequence[Any], system: System, weights: Float[Array, "n q"], trend: Trend | None
) -> CholeskyFactors:
    """That of the weights of every class's uncertain features, and of the trend."""

    def block_sum(block: System, _: Any) -> Array:
        d = block.root_weights()[:, None] ** 2 * block.targets
        features = [part.uncertain_features(block, block.points) for part in parts]
        shared = _contrasts(trend, block.points, q, d.dtype)
        own = jnp.hstack([d[:, c, None] * features[c] for c in range(q)])
        weighted = d.T[:, :, None] * shared
        both = jnp.hstack([own, jnp.sum(weighted, axis=0)])
        side = jnp.vstack([dot(features[c].T, weighted[c]) for c in range(q)])
        corner = jnp.sum(dot(shared.mT, weighted), axis=0)
        apart = jnp.block([[jnp.zeros((len(side),) * 2, d.dtype), side], [side.T, corner]])
        return apart - dot(both.T * reciprocal(d.sum(axis=1))[None, :], both)

    q, size = len(parts), parts[0].uncertain_features(system, take(system.points, slice(1))).size
    require_memory(
        8 * (q * size) ** 2 * system.dtype.itemsize,
        f"Softmax on {q:,} classes of {size:,} features",
        "Use fewer centres, or the logistic loss.",
    )
    rows = replace(system, targets=weights, weights=None)
    matrix = sum_over(block_sum, rows, Blocks.of(system.rows, rows_per_block(q * size)))
    return CholeskyFactors((matrix + matrix.T) / 2 + jnp.diag(jnp.arange(len(matrix)) < q * size))


def _contrasts(trend: Trend | None, X: Points, q: int, dtype: np.dtype) -> Float[Array, "q n t"]:
    """What each class reads from an orthonormal basis of the trends that sum to 0."""
    basis = jnp.zeros((count(X), 0), dtype) if trend is None else trend.values(X)
    contrasts = jnp.asarray(scipy.linalg.helmert(q).T, dtype)
    products = basis[None, :, :, None] * contrasts[:, None, None, :]
    return products.reshape(q, len(basis), basis.shape[1] * (q - 1))
