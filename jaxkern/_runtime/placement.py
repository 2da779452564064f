"""Arrays that a user has spread over a mesh with explicit axes.

The type of such an array names its mesh, and JAX then asks every indexing and every new array how
it is sharded. The library leaves that to the compiler.
"""

from typing import Any

import jax
from jax.sharding import AxisType, Mesh, PartitionSpec

from jaxkern._runtime.tracing import is_concrete


def with_auto_axes(mesh: Mesh) -> Mesh:
    return mesh.update(axis_types=(AxisType.Auto,) * len(mesh.axis_names))


def without_explicit_axes(array: Any) -> Any:
    """Any leaf of a tree, placed as it was, but on a mesh whose axes are automatic."""
    if not isinstance(array, jax.Array):
        return array
    sharding: Any = jax.typeof(array).sharding
    if not sharding.mesh.explicit_axes:
        return array
    if jax.sharding.get_abstract_mesh().explicit_axes:  # Under jax.set_mesh, every type names it.
        return jax.sharding.reshard(array, PartitionSpec())
    sharding = array.sharding if is_concrete(array) else sharding
    return jax.device_put(array, sharding.update(mesh=with_auto_axes(sharding.mesh)))
