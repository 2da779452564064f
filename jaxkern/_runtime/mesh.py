"""Work shared over the devices of a mesh, by JAX's own sharding and collectives."""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, PyTree

from jaxkern._errors import InputError
from jaxkern._runtime.blocks import Blocks
from jaxkern._runtime.device import is_committed
from jaxkern._runtime.placement import with_auto_axes


def checked_mesh(mesh: Any) -> Mesh | None:
    if mesh is not None and not isinstance(mesh, Mesh):
        raise InputError(
            'mesh must be one such as jax.make_mesh((jax.device_count(),), ("rows",)), '
            f"not {mesh!r}."
        )
    return mesh


@dataclasses.dataclass(frozen=True)
class Devices:
    """All devices of a mesh as one line; one device, with no communication, if there is no mesh.

    `index` and the collectives are for use within `run`.
    """

    mesh: Mesh | None

    @property
    def count(self) -> int:
        return 1 if self.mesh is None else self.mesh.size

    def run(
        self,
        fn: Callable[[Any, Any], PyTree],
        whole: PyTree,
        shards: PyTree = None,
        *,
        is_shard: PyTree = False,
    ) -> PyTree:
        """`fn(whole, shard)` on every device, with its shard of the rows of `shards`.

        `fn` closes over no array. `is_shard` marks the results that are shards and not whole.
        """
        if self.mesh is None:
            return fn(whole, shards)
        spec = lambda is_split: PartitionSpec(self._axes) if is_split else PartitionSpec()
        arrays, rest = eqx.partition(whole, eqx.is_array)
        shared = jax.shard_map(
            lambda arrays, shards: fn(eqx.combine(arrays, rest), shards),
            mesh=with_auto_axes(self.mesh),
            in_specs=(spec(False), spec(True)),
            out_specs=jax.tree.map(spec, is_shard),
            check_vma=False,  # A user's kernel may hold loops that were not written for a mesh.
        )
        if not jax.sharding.get_abstract_mesh().explicit_axes:
            return shared(arrays, shards)
        replicated = jax.sharding.auto_axes(shared, out_sharding=PartitionSpec())
        return replicated(arrays, shards)

    def place(self, tree: PyTree) -> PyTree:
        """`tree`, with any array that is committed to other devices copied to all of these."""
        if (mesh := self.mesh) is None:
            return tree

        def placed(leaf: Any) -> Any:
            if not is_committed(leaf) or leaf.devices() == set(mesh.devices.flat):
                return leaf
            return jax.device_put(leaf, jax.NamedSharding(with_auto_axes(mesh), PartitionSpec()))

        return jax.tree.map(placed, tree)

    def any(self, flags: Array) -> Array:
        """Whether each flag is set on some device. Call it outside `run`.

        A GPU's atomic sums round differently on each device. A loop that holds a collective would
        hang if only some of the devices left it.
        """
        return self.run(lambda flags, _: self.sum(flags.astype(int)) > 0, flags)

    def index(self) -> Array | int:
        return 0 if self.mesh is None else jax.lax.axis_index(self._axes)

    def sum(self, part: PyTree) -> PyTree:
        return part if self.mesh is None else jax.lax.psum(part, self._axes)

    def join(self, rows: Array) -> Array:
        """The rows of all devices, in order."""
        return rows if self.mesh is None else jax.lax.all_gather(rows, self._axes, tiled=True)

    def sum_own_rows(self, part: Array) -> Array:
        """This device's shard of the rows of the sum."""
        return part if self.mesh is None else jax.lax.psum_scatter(part, self._axes, tiled=True)

    def own_rows(self, values: Array) -> Array:
        """This device's shard of whole `values`, padded with zeros."""
        return Blocks.divided(len(values), self.count).split(values)[self.index()]

    @property
    def _axes(self) -> tuple[str, ...]:
        return () if self.mesh is None else self.mesh.axis_names


def devices_of(solver: Any) -> Devices:
    return Devices(getattr(solver, "mesh", None))
