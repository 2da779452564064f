"""Predictions from the nearest rows, on top of what all rows say of some landmarks.

The field is split into the part that the landmarks explain and a rest of short range, and only the
rest is approximated by neighbours. That is the full-scale form of Gyger, Furrer and Sigrist (2025),
and the structure of the preconditioner of conjugate gradients.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxkern._data.system import System
from jaxkern._errors import InputError
from jaxkern._kernel.base import Kernel
from jaxkern._linalg import sparse_factor
from jaxkern._linalg.cholesky import CholeskyFactors, Triangle
from jaxkern._measurements.evaluation import entries, gram_diagonal, gram_matrix
from jaxkern._points.sets import Points, count, take
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.blocks import Blocks, sum_blocks
from jaxkern._runtime.mesh import Devices
from jaxkern.solvers._posterior import Posterior
from jaxkern.solvers._report import direct_report
from jaxkern.solvers._vecchia.conditioning import by_group_size, in_groups, sparse_rows, submatrices
from jaxkern.solvers._vecchia.landmarks import Landmarks
from jaxkern.solvers._vecchia.search import Neighbourhoods
from jaxkern.solvers._vecchia.simulation import simulated

MOST_POINTS_DRAWN_JOINTLY = 1000


class _Local(NamedTuple):
    """The best guess of the rest of the field at new points, from their neighbours."""

    rows: Int[Array, "m k"]
    gains: Float[Array, "m k"]  # On the weighted targets at those rows.
    variance: Float[Array, " m"]  # Of its error.
    features: Float[Array, "m M"]  # Those of the points, less what the same gains make of them.


class VecchiaPosterior(Posterior):
    """The posterior of the weights of the landmarks' features."""

    landmarks: Landmarks
    precision: Triangle
    landmark_weights: Float[Array, "M q"]
    nearest: Any = None  # Of the points that are about to be asked for,
    among: Any = None  # and their `Neighbourhoods` among each other, if they are drawn in turn.

    @classmethod
    def given(cls, system: System, near: Neighbourhoods, devices: Devices) -> Self:
        landmarks = Landmarks.of(system, near.order)
        moments = lambda whole, _: _moments(devices, *whole)
        sums = devices.run(moments, (system, landmarks, near.rows))
        size = len(landmarks.is_used)
        precision = CholeskyFactors(sums[:, :size] + jnp.eye(size, dtype=system.dtype))
        found = precision.solve(sums[:, size:])
        ok = jnp.isfinite(found).all()
        report = direct_report(ok, jnp.zeros((), system.dtype), exact=False)
        return cls(report, landmarks, precision.triangle, found)

    @property
    def numbers_per_query(self) -> int:
        return 3 * len(self.landmark_weights)

    def expansion(self, system: System) -> Float[Array, "n q"]:
        raise InputError(
            "Under Vecchia each prediction comes from its own neighbours, so the model has no "
            "coefficients and no function. Use predict, or model(x), or solve again with "
            "model.kernel and jk.solvers.ConjugateGradient()."
        )

    def paths(self, system: System, prior: Kernel, weights: Array, key: PRNGKeyArray) -> Any:
        raise InputError(
            "A model under Vecchia is no expansion in the kernel, so it has no sample_paths. "
            "model.sample draws at given points."
        )

    def mean(self, system: System, Z: Points) -> Float[Array, "m q"]:
        b = system.right_side()

        def read(local: _Local) -> Array:
            near = jnp.sum(local.gains[:, :, None] * b[local.rows], axis=1)
            return near + dot(local.features, self.landmark_weights)

        return self._locally(system, Z, read)

    def variance(self, system: System, Z: Points) -> Float[Array, " m"]:
        uncertain = lambda local: jnp.sum(self.precision.whiten(local.features.T) ** 2, axis=0)
        return self._locally(system, Z, lambda local: local.variance + uncertain(local))

    def covariance(self, system: System, Z: Points) -> Float[Array, "m m"]:
        """That of the local errors, under the true kernel, plus that of the landmarks' weights."""
        k, (rows, gains, _, features) = system.kernel, self._locally(system, Z, lambda same: same)
        block, cross = system.weighted_entries(), entries(k, system.points, Z, system.dtype)
        roots, penalties, every = system.root_weights(), system.penalties(), jnp.arange(len(rows))
        used, places = jnp.arange(system.rows), rows
        if rows.size < system.rows:
            used, places = rows.ravel(), jnp.arange(rows.size).reshape(rows.shape)

        def with_all(i: Array) -> Array:
            is_same = rows[i][:, None] == used[None, :]
            matrix = block(rows[i], used) + jnp.where(is_same, penalties[rows[i], None], 0)
            guesses = jnp.sum(gains * dot(gains[i], matrix)[places], axis=1)
            return guesses / 2 - dot(gains[i] * roots[rows[i]], cross(rows[i], every))

        half = in_groups(jax.vmap(with_all), len(rows), rows.shape[1] * len(used), system.dtype)
        uncertain = self.precision.whiten(features.T)
        learned = dot(features, features.T) - dot(uncertain.T, uncertain)
        return gram_matrix(k, Z, None, system.dtype) + half + half.T - learned

    def centred_samples(self, system: System, Z: Points, draws: int, key: PRNGKeyArray) -> Array:
        if self.among is None:
            return super().centred_samples(system, Z, draws, key)
        shape, (own_key, rest_key) = (len(self.landmark_weights), draws), jax.random.split(key)
        weights = self.precision.unwhiten(jax.random.normal(own_key, shape, system.dtype))
        carried = self._locally(system, Z, lambda local: dot(local.features, weights))
        noise = jax.random.normal(rest_key, carried.shape, system.dtype)
        return carried + simulated(system, self.landmarks, Z, self.nearest, self.among, noise)

    def _locally(self, system: System, Z: Points, read: Any) -> Any:
        """`read` of the `_Local` of each group of the points."""
        k, landmarks, nearest = system.kernel, self.landmarks, self.nearest
        roots, cross = system.root_weights(), entries(k, Z, system.points, system.dtype)
        prior, own = gram_diagonal(k, Z, system.dtype), landmarks.features(k, Z)
        table, places = system.points, jnp.maximum(nearest, 0)
        if nearest.size < system.rows:  # A few points need the features of only a few rows.
            table = take(table, places.ravel())
            places = jnp.arange(nearest.size).reshape(nearest.shape)
        table, matrices = landmarks.features(k, table), submatrices(system)

        def one(i: Array, matrix: Array, covariances: Array, scales: Array) -> tuple[Array, ...]:
            features = scales[:, None] * table[places[i]]
            left = scales * covariances - dot(features, own[i])
            gains = CholeskyFactors(matrix - dot(features, features.T)).solve(left[:, None])[:, 0]
            variance = prior[i] - jnp.sum(own[i] ** 2) - jnp.sum(gains * left)
            return gains, variance, own[i] - dot(gains, features)

        def group(asked: Array) -> Any:
            rows = jnp.maximum(found := nearest[asked], 0)
            covariances = jax.vmap(cross)(asked[:, None], rows)[:, 0]
            scales = jnp.where(found >= 0, roots[rows], 0)
            local = sparse_factor.map_small(one, asked, matrices(found), covariances, scales)
            return read(_Local(rows, *local))

        return in_groups(group, count(Z), _numbers(nearest, table), system.dtype)


def _moments(devices: Devices, system: System, landmarks: Landmarks, rows: Array) -> Array:
    """ΦᵀGᵀG [Φ b], for the weighted features Φ and the factor G of what they leave of B."""
    features = system.root_weights()[:, None] * landmarks.features(system.kernel, system.points)
    matrices, b = submatrices(system, lambda rows: features[rows]), system.right_side()
    diagonal, own = system.prior_variances() + system.penalties(), devices.own_rows(rows + 1) - 1

    @jax.checkpoint
    def moments(_: Array, shifted: Array) -> Array:
        rows = shifted - 1  # Padding has no neighbours, and is no row itself.
        values = jnp.where(rows >= 0, sparse_rows(matrices, rows, diagonal), 0)
        whiten = lambda rows, values: jnp.append(dot(values, features[rows]), dot(values, b[rows]))
        white = sparse_factor.map_small(whiten, rows, values)
        return dot(white[:, : features.shape[1]].T, white)

    def total(size: int) -> Array:
        groups = Blocks.of(len(own), size)
        return sum_blocks(moments, groups.number, groups.split(own + 1))

    return devices.sum(by_group_size(total, len(own), _numbers(rows, features), system.dtype))


def _numbers(rows: Array, features: Array) -> int:
    """For each row of a group. Only an accelerator gathers the features of a group at once."""
    size = rows.shape[1]
    return size * (size + features.shape[1] // 16)
