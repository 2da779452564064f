"""Explicit features, in a basis that keeps their normal equations well conditioned.

Forming ΦᵀΦ squares the condition number of Φ. So the sums run over ΦT, where the triangle T comes
from the QR factors of a random sketch of Φ and makes the equations nearly the identity (Rokhlin and
Tygert 2008, "A fast randomized algorithm for overdetermined linear least-squares regression").
Every result holds for any T, which therefore needs no derivative.
"""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxkern._data.system import System
from jaxkern._linalg.cholesky import CholeskyFactors, Triangle
from jaxkern._parameters.stored import replace
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.blocks import Blocks
from jaxkern._runtime.guarded import safe_sqrt
from jaxkern._runtime.mesh import Devices
from jaxkern._runtime.tracing import stop_gradient
from jaxkern.features._explicit import feature_matrix
from jaxkern.solvers._low_rank.sums import (
    Basis,
    Sums,
    panel_slices,
    rows_per_block,
    sum_over,
    sum_rows,
)

_COSTLY_NUMBERS = (
    2**25
)  # From this many features in all, a pass over them outlasts its compilation.


class FeatureBasis(Basis):
    """The features of the kernel, times `transform` if there is one."""

    transform: Float[Array, "p p"] | None
    is_costly: bool = eqx.field(static=True)

    def panels(self, block: System) -> list[Float[Array, "panel b"]]:
        features = feature_matrix(block.kernel, block.points, block.dtype)
        features = self.transposed((block.root_weights()[:, None] * features).T)
        return [features[panel] for panel in panel_slices(self.size)]

    def prior_precision(self) -> Float[Array, "p p"] | None:
        return None if self.transform is None else self.transposed(self.transform)

    def prior_log_det(self) -> Float[Array, ""] | float:
        assert self.transform is not None
        return 2 * jnp.sum(jnp.log(jnp.abs(jnp.diagonal(self.transform))))

    def prior_covariance(self, z: Float[Array, "p q"]) -> Float[Array, "p q"]:
        if self.transform is None:
            return z
        return Triangle(self.transform).unwhiten(Triangle(self.transform).whiten(z))

    def transformed(self, z: Float[Array, "p q"]) -> Float[Array, "p q"]:
        return z if self.transform is None else dot(self.transform, z)

    def transposed(self, w: Float[Array, "p q"]) -> Float[Array, "p q"]:
        return w if self.transform is None else dot(self.transform.T, w)


def conditioned_basis(system: System) -> FeatureBasis:
    """A basis that suits the weights of `system`, which has one penalty."""
    plain = plain_basis(system)
    return replace(plain, transform=_transform(stop_gradient(system), plain)[0])


def plain_basis(system: System) -> FeatureBasis:
    first = lambda: feature_matrix(system.kernel, system.take(np.arange(1)).points, system.dtype)
    size = jax.eval_shape(first).shape[1]
    return FeatureBasis(size, None, system.rows * size > _COSTLY_NUMBERS)


def sum_features(system: System) -> tuple[FeatureBasis, Sums, Bool[Array, ""]]:
    """A basis, the sums in it, and whether the system is regular. It has one penalty.

    Where a pass is costly, the plain sums are tried first, and kept if they are accurate.
    """
    plain = plain_basis(system)

    def conditioned() -> tuple[FeatureBasis, Sums, Array]:
        transform, is_regular = _transform(stop_gradient(system), plain)
        basis = replace(plain, transform=transform)
        return basis, sum_rows(system, basis, Devices(None)), is_regular

    if not plain.is_costly:
        return conditioned()
    sums, identity = sum_rows(system, plain, Devices(None)), jnp.eye(plain.size, dtype=system.dtype)
    as_they_are = lambda: (replace(plain, transform=identity), sums, jnp.asarray(True))
    is_accurate = lost_digits(sums.moments(plain) + system.penalty * identity) < 0.5
    return jax.lax.cond(is_accurate, as_they_are, conditioned)


def lost_digits(matrix: Float[Array, "p p"]) -> Float[Array, ""]:
    """Their share in a solve, by Σ Aᵢᵢ (A⁻¹)ᵢᵢ, which bounds the inverse of the scaled matrix."""
    matrix = stop_gradient(matrix)
    scaled = CholeskyFactors(matrix).triangle.whiten(jnp.diag(jnp.sqrt(jnp.diagonal(matrix))))
    return jnp.log(jnp.sum(scaled**2)) / -math.log(jnp.finfo(matrix.dtype).eps)


def _transform(system: System, plain: FeatureBasis) -> tuple[Array, Bool[Array, ""]]:
    """T, from a random sum of the blocks of rows, and whether the system is regular."""
    blocks = Blocks.of(system.rows, max(4 * plain.size, rows_per_block(plain.size)))

    def mixed(block: System, index: Array) -> Array:
        features = jnp.concatenate(plain.panels(block)).T
        if blocks.number == 1:
            return features
        key = jax.random.fold_in(jax.random.key(0), index)
        return jax.random.normal(key, (blocks.size, 1), system.dtype) * features

    identity = jnp.eye(plain.size, dtype=system.dtype)
    sketch = jnp.vstack([sum_over(mixed, system, blocks), safe_sqrt(system.penalty) * identity])
    upper = jnp.linalg.qr(sketch, mode="r")
    pivots = jnp.abs(jnp.diagonal(upper)) / jnp.max(jnp.abs(upper), axis=0)
    # Without a penalty, the pivot of a dependent feature is rounding, summed over the rows.
    rounding = jnp.where(system.penalty > 0, 8, 8 * len(sketch) ** 0.5).astype(system.dtype)
    is_regular = jnp.all(pivots > rounding * float(jnp.finfo(system.dtype).eps))
    return Triangle(upper).unwhiten(identity), is_regular
