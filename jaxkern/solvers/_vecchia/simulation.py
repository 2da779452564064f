"""Sequential simulation of what the landmarks leave of the field, in time linear in the points.

In a random order, each new point is drawn given its nearest rows and its nearest earlier points.
That is the response-first ordering of Katzfuss et al. (2020), "Vecchia approximations of
Gaussian-process predictions".
"""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxkern._data.system import System
from jaxkern._linalg import sparse_factor
from jaxkern._measurements.evaluation import entries, gram_diagonal
from jaxkern._points.sets import Points
from jaxkern._runtime.arithmetic import dot
from jaxkern.solvers._vecchia.conditioning import in_groups, submatrices
from jaxkern.solvers._vecchia.landmarks import Landmarks
from jaxkern.solvers._vecchia.search import Neighbourhoods


def simulated(
    system: System,
    landmarks: Landmarks,
    Z: Points,
    nearest: Int[Array, "m k"],
    among: Neighbourhoods,
    noise: Float[Array, "m draws"],
) -> Float[Array, "m draws"]:
    """Draws less their mean, to which the values at the rows therefore add nothing."""
    k, dtype, roots = system.kernel, system.dtype, system.root_weights()
    cross, block = entries(k, system.points, Z, dtype), entries(k, Z, Z, dtype)
    old, new = roots[:, None] * landmarks.features(k, system.points), landmarks.features(k, Z)
    matrices, earlier = submatrices(system), among.rows
    size, eps = nearest.shape[1] + earlier.shape[1], float(jnp.finfo(dtype).eps)
    # A draw has no noise, so points that coincide would be singular without room for rounding.
    prior = gram_diagonal(k, Z, dtype)
    rounding = (4 * size * eps + eps**0.75) * (prior + eps * prior.max())

    def joint(rows: Array, points: Array, matrix: Array) -> Array:
        is_used, rows, points = jnp.r_[rows, points] >= 0, rows.clip(0), points.clip(0)
        side, features = roots[rows, None] * cross(rows, points), jnp.r_[old[rows], new[points]]
        corner = block(points, points) + jnp.diag(rounding[points])
        rest = jnp.block([[matrix, side], [side.T, corner]]) - dot(features, features.T)
        return jnp.where(is_used[:, None] & is_used[None, :], rest, jnp.eye(size, dtype=dtype))

    def group(places: Array) -> Array:
        rows = nearest[among.order[places]]
        joints = sparse_factor.map_small(joint, rows, earlier[places], matrices(rows))
        return sparse_factor.last_rows(joints)[:, nearest.shape[1] :]

    values = in_groups(group, len(noise), size * (size + new.shape[1] // 16), dtype)
    values, places = jnp.where(among.places >= 0, values, 0), among.places
    right = sparse_factor.multiply_transposed(places, values, noise, len(noise))
    drawn = sparse_factor.solve_normal(places, values, right)
    return jnp.zeros_like(noise).at[among.order].set(drawn)
