"""Work on items of mixed sizes at a cost that follows each item's own size."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxkern._points.ragged import Ragged, rounded_up
from jaxkern._runtime.compilation import compiled

_STEP_BETWEEN_CAPACITIES = 8
_MOST_CAPACITIES = 3  # Each is compiled.


@compiled
def one_at_a_time(fn: Callable[..., Any], arrays: tuple[Any, ...], *settings: Any) -> Any:
    """`fn(*arrays, *settings)`, which `vmap` turns into a loop.

    Side by side, every member of a batch would take as many steps as the largest item does.
    """
    return jax.custom_batching.sequential_vmap(lambda arrays: fn(*arrays, *settings))(arrays)


class Packing(NamedTuple):
    """Cuts a sequence of items into packs of whole items, each of the least capacity that fits."""

    sizes: Int[Array, "items stores"]
    capacities: list[tuple[int, ...]]  # Ascending. Each has a number of slots for each store.
    most_items: int

    @classmethod
    def of(cls, stores: list[Ragged], items: Array, usual_capacity: float) -> "Packing":
        """`usual_capacity` is the number of slots of the first store that is quickest."""
        sizes = jnp.stack([store.sizes(items) for store in stores], axis=1)
        usual_items = min(len(items), usual_capacity / stores[0].mean_size)
        least = np.array([max(8, usual_items * store.mean_size) for store in stores])
        most = np.maximum(least, [store.longest for store in stores])
        steps = min(
            round(math.log((most / least).max(), _STEP_BETWEEN_CAPACITIES)), _MOST_CAPACITIES - 1
        )
        capacities = np.geomspace(most, least, steps + 1)[::-1]
        return cls(
            sizes,
            [tuple(rounded_up(round(slots)) for slots in capacity) for capacity in capacities],
            min(len(items), rounded_up(2 * usual_items)),
        )

    def pack(self, first: Array) -> tuple[Array, Array, Array]:
        """The capacity for the pack from item `first` on, its length, and its members.

        Spare places among the members hold the number of items, which is out of range.
        """
        capacities = jnp.asarray(self.capacities, jnp.int32)
        capacity = jnp.sum((self.sizes[first][None, :] > capacities).any(axis=1), dtype=jnp.int32)
        members = first + jnp.arange(self.most_items, dtype=jnp.int32)
        filled = jnp.cumsum(self.sizes[members], axis=0, dtype=jnp.int32)
        fits = (filled <= capacities[capacity][None, :]).all(axis=1) & (members < len(self.sizes))
        return capacity, jnp.sum(fits, dtype=jnp.int32), jnp.where(fits, members, len(self.sizes))

    def fold(self, work: Callable[[tuple[int, ...], Array, Array], Array], result: Array) -> Array:
        """Update `result` by `work(capacity, members, result)` for each pack."""
        branches = [functools.partial(work, capacity) for capacity in self.capacities]

        def next_pack(state: tuple[Array, Array]) -> tuple[Array, Array]:
            capacity, length, members = self.pack(state[0])
            return state[0] + length, jax.lax.switch(capacity, branches, members, state[1])

        start = jnp.int32(0), result
        return jax.lax.while_loop(lambda state: state[0] < len(self.sizes), next_pack, start)[1]


def member_lists(store: Ragged, items: Array, members: Array) -> tuple[Array, Array]:
    """The starts and sizes in `store` of the members of a pack. Spare places are empty."""
    chosen = items[members]
    return store.starts[chosen], jnp.where(members < len(items), store.sizes(chosen), 0)
