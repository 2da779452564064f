"""The random walk kernel, by walking on the product of two packs of graphs."""

import functools
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxkern._counting.counts import Counting, LevelEntries
from jaxkern._counting.packing import Packing, member_lists, one_at_a_time
from jaxkern._kernel.base import Kernel
from jaxkern._parameters.parameter import positive_number
from jaxkern._points.conversion import whole_number
from jaxkern._points.ragged import Ragged, running_total, spread
from jaxkern._runtime.device import sized
from jaxkern._runtime.memory import require_memory
from jaxkern.graphs._encoding import Graphs

_CPU_PACK, _ACCELERATOR_PACK = 256, 2048  # nodes


class RandomWalk(Counting):
    """The direct product kernel of Gärtner, Flach and Wrobel (2003), cut at `steps`."""

    decay: Any
    steps: int = eqx.field(static=True)
    printed_name = "random_walk"
    set_class = Graphs

    def level_weights(self) -> Array:
        return self.decay ** jnp.arange(self.steps + 1, dtype=self.decay.dtype)

    def block_counts(self, X: Graphs, Z: Graphs, dtype: np.dtype) -> LevelEntries:
        x, z = X.labels.longest, Z.labels.longest
        require_memory(
            (3 * x * z + max(x * Z.edges.longest, z * X.edges.longest)) * dtype.itemsize,
            f"random_walk on graphs of up to {x:,} and {z:,} nodes",
            "Use weisfeiler_lehman, whose cost is linear in the size of a graph.",
        )
        stores = [X.labels, X.edges], [Z.labels, Z.edges]
        return lambda left, right: one_at_a_time(_walks, (*stores, left, right), self.steps, dtype)


class _Union(NamedTuple):
    """A pack of graphs as one graph. Sums drop what is spare, as its index is out of range."""

    labels: Int[Array, "nodes 2"]
    owners: Int[Array, " nodes"]
    nodes: Int[Array, " edges"]
    neighbours: Int[Array, " edges"]

    @classmethod
    def of(
        cls, stores: list[Ragged], items: Array, capacity: tuple[int, ...], members: Array
    ) -> Any:
        labels, edges = stores
        starts, sizes = member_lists(labels, items, members)
        owners, places, is_node = spread(starts, sizes, capacity[0])
        graphs, edge_places, is_edge = spread(*member_lists(edges, items, members), capacity[1])
        firsts = running_total(sizes) - sizes
        nodes, neighbours = (edges.values[edge_places] + firsts[graphs][:, None]).T
        owners = jnp.where(is_node, owners, len(members))
        nodes = jnp.where(is_edge, nodes, capacity[0])
        return cls(labels.values[places], owners, nodes, neighbours)

    def step(self, walks: Float[Array, "nodes other"]) -> Float[Array, "other nodes"]:
        return jax.ops.segment_sum(walks[self.neighbours], self.nodes, len(walks)).T


def _walks(
    x: list[Ragged], z: list[Ragged], left: Array, right: Array, steps: int, dtype: np.dtype
) -> Float[Array, "levels b c"]:
    def row_pack(nodes: float, capacity: tuple[int, ...], rows: Array, result: Array) -> Array:
        ours = _Union.of(x, left, capacity, rows)

        def column_pack(capacity: tuple[int, ...], columns: Array, strip: Array) -> Array:
            theirs = _Union.of(z, right, capacity, columns)
            high, low = (ours.labels[:, None, i] == theirs.labels[None, :, i] for i in range(2))
            is_alike = high & low

            def totals(walks: Array) -> Array:
                by_row = jax.ops.segment_sum(walks, ours.owners, len(rows))
                return jax.ops.segment_sum(by_row.T, theirs.owners, len(columns)).T

            def extend(walks: Array, _: None) -> tuple[Array, Array]:
                walks = jnp.where(is_alike, theirs.step(ours.step(walks)), 0)
                return walks, totals(walks)

            start = is_alike.astype(dtype)
            longer = jax.lax.scan(extend, start, length=steps)[1]
            counts = jnp.concatenate([totals(start)[None], longer])
            return strip.at[:, :, columns].set(counts, mode="drop")

        strip = jnp.zeros((steps + 1, len(rows), len(right)), dtype)
        strip = Packing.of(z, right, nodes).fold(column_pack, strip)
        return result.at[:, rows].set(strip, mode="drop")

    empty = jnp.zeros((steps + 1, len(left), len(right)), dtype)
    work = lambda nodes: Packing.of(x, left, nodes).fold(functools.partial(row_pack, nodes), empty)
    most = max(len(left) * x[0].mean_size, len(right) * z[0].mean_size)
    return sized(work, cpu=_CPU_PACK, accelerator=_ACCELERATOR_PACK, most=most)


def random_walk(decay: Any, *, steps: int) -> Kernel:
    """A kernel between graphs that counts the pairs of walks that read the same labels.

    A pair of walks of t steps has the weight decayᵗ, for each t up to `steps`. `decay` is positive
    and learnable; the sum is finite so that no value of it can diverge. A pair of graphs costs
    `steps` times the nodes of each times the edges of the other.

    >>> X = jk.graphs.encode([([[0, 1], [1, 0]], ["C", "O"])])
    >>> float(jk.graphs.random_walk(0.5, steps=2)(X[0], X[0]))  # 2 + 2/2 + 2/4
    3.5
    """
    return RandomWalk(positive_number(decay, "decay"), whole_number(steps, "steps"))
