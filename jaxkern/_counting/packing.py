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

_STEP_BETWEEN_ROOMS = 8
_MOST_ROOMS = 3  # Each is compiled.


@compiled
def one_at_a_time(fn: Callable[..., Any], arrays: tuple[Any, ...], *settings: Any) -> Any:
    """`fn(*arrays, *settings)`, which `vmap` turns into a loop.

    Side by side, every member of a batch would take as many steps as the largest item does.
    """
    return jax.custom_batching.sequential_vmap(lambda arrays: fn(*arrays, *settings))(arrays)


class Packing(NamedTuple):
    """Cuts a sequence of items into packs of whole items, each in the least room that serves."""

    sizes: Int[Array, "items stores"]
    rooms: list[tuple[int, ...]]  # Ascending. Each has a number of slots for each store.
    most_items: int

    @classmethod
    def of(cls, stores: list[Ragged], items: Array, usual_room: int) -> "Packing":
        """`usual_room` is the number of slots in the first store that is quickest to work on."""
        sizes = jnp.stack([store.sizes(items) for store in stores], axis=1)
        usual_items = min(len(items), usual_room / stores[0].mean_size)
        least = np.array([max(8, usual_items * store.mean_size) for store in stores])
        most = np.maximum(least, [store.longest for store in stores])
        steps = min(round(math.log((most / least).max(), _STEP_BETWEEN_ROOMS)), _MOST_ROOMS - 1)
        rooms = np.geomspace(most, least, steps + 1)[::-1]
        return cls(
            sizes,
            [tuple(rounded_up(round(slots)) for slots in room) for room in rooms],
            min(len(items), rounded_up(2 * usual_items)),
        )

    def pack(self, first: Array) -> tuple[Array, Array, Array]:
        """The room for the pack from item `first` on, its length, and its members.

        Spare places among the members hold the number of items, which is out of range.
        """
        rooms = jnp.asarray(self.rooms, jnp.int32)
        room = jnp.sum((self.sizes[first][None, :] > rooms).any(axis=1), dtype=jnp.int32)
        members = first + jnp.arange(self.most_items, dtype=jnp.int32)
        filled = jnp.cumsum(self.sizes[members], axis=0, dtype=jnp.int32)
        fits = (filled <= rooms[room][None, :]).all(axis=1) & (members < len(self.sizes))
        return room, jnp.sum(fits, dtype=jnp.int32), jnp.where(fits, members, len(self.sizes))

    def fold(self, work: Callable[[tuple[int, ...], Array, Array], Array], result: Array) -> Array:
        """Update `result` by `work(room, members, result)` for each pack."""
        branches = [functools.partial(work, room) for room in self.rooms]

        def next_pack(state: tuple[Array, Array]) -> tuple[Array, Array]:
            room, length, members = self.pack(state[0])
            return state[0] + length, jax.lax.switch(room, branches, members, state[1])

        start = jnp.int32(0), result
        return jax.lax.while_loop(lambda state: state[0] < len(self.sizes), next_pack, start)[1]


def member_lists(store: Ragged, items: Array, members: Array) -> tuple[Array, Array]:
    """The starts and sizes in `store` of the members of a pack. Spare places are empty."""
    chosen = items[members]
    return store.starts[chosen], jnp.where(members < len(items), store.sizes(chosen), 0)
