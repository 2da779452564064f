"""Sets whose items differ in size: one flat store, and the rows that are selected from it."""

import abc
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxkern._errors import InputError
from jaxkern._points.sets import PointSet
from jaxkern._runtime.tracing import is_concrete

_SMALLEST_STORE = 64
_FINELY_ROUNDED = 2**12


def rounded_up(size: float) -> int:
    """The next of a few standard sizes, so that similar data share a compiled program."""
    whole = max(1, int(np.ceil(size)))
    power = 1 << (whole - 1).bit_length()
    step = power if power <= _FINELY_ROUNDED else power // 8
    return -(-whole // step) * step


@jax.jit
def running_total(values: Int[Array, " n"]) -> Int[Array, " n"]:
    """`cumsum`. On a CPU a plain loop compiles and runs several times faster."""
    add = lambda total, value: (total + value,) * 2
    return jax.lax.platform_dependent(
        values,
        cpu=lambda values: jax.lax.scan(add, jnp.zeros((), values.dtype), values)[1],
        default=jax.lax.cumsum,
    )


class Ragged(eqx.Module):
    """Lists laid end to end, then padding. List i is `values[starts[i]:starts[i + 1]]`."""

    values: Any
    starts: Any
    longest: int = eqx.field(static=True)  # An upper bound.

    @classmethod
    def of(cls, values: np.ndarray, sizes: Any) -> "Ragged":
        if len(values) >= 2**30:
            raise InputError(f"One set cannot hold {len(values):,} entries. Encode it in parts.")
        padded = np.zeros(
            (rounded_up(max(len(values), _SMALLEST_STORE)), *values.shape[1:]), values.dtype
        )
        padded[: len(values)] = values
        starts = np.concatenate([[0], np.cumsum(sizes)]).astype(np.int32)
        return cls(padded, starts, rounded_up(np.max(sizes, initial=1)))

    @property
    def lists(self) -> int:
        return len(self.starts) - 1

    @property
    def mean_size(self) -> float:
        """An upper bound that is known from shapes alone."""
        return min(len(self.values) / max(1, self.lists), self.longest)

    def sizes(self, lists: Array) -> Array:
        return self.starts[lists + 1] - self.starts[lists]

    def owners(self) -> Int[Array, " entries"]:
        """The list that each entry is in. Padding is in a list after the last."""
        return _owners(self.starts[1:], len(self.values))

    def unpadded(self) -> tuple[np.ndarray, np.ndarray]:
        """The entries, and the list that each is in, on the host."""
        owners = np.repeat(np.arange(self.lists), np.diff(self.starts))
        return np.asarray(self.values)[: len(owners)], owners

    def subset(self, lists: np.ndarray) -> "Ragged":
        """A new store of these lists alone, made on the host."""
        starts = np.asarray(self.starts)
        sizes = starts[lists + 1] - starts[lists]
        shifts = np.repeat(starts[lists] - (np.cumsum(sizes) - sizes), sizes)
        return Ragged.of(np.asarray(self.values)[shifts + np.arange(len(shifts))], sizes)


def spread(
    starts: Int[Array, " lists"], sizes: Int[Array, " lists"], capacity: int
) -> tuple[Int[Array, " capacity"], Int[Array, " capacity"], Bool[Array, " capacity"]]:
    """Lay some lists end to end: each slot's list, its place in the store, and if it is used."""
    ends, slots = running_total(sizes), jnp.arange(capacity, dtype=jnp.int32)
    owners = jnp.minimum(_owners(ends, capacity), len(sizes) - 1)
    return owners, slots + (starts + sizes - ends)[owners], slots < ends[-1]


def _owners(ends: Array, capacity: int) -> Array:
    return running_total(jnp.zeros(capacity, jnp.int32).at[ends].add(1, mode="drop"))


class RaggedSet(PointSet):
    """Items held in `Ragged` fields, of which `rows` says which make up the set.

    A traced index only selects rows. A concrete one also drops the other items from the store,
    unless `tables`, which kernels attach and which are indexed by item, would go stale.
    """

    rows: Any
    tables: dict[str, Array]

    @property
    @abc.abstractmethod
    def store(self) -> Ragged:
        """The field with one entry for each letter or node."""

    def __len__(self) -> int:
        if not self.rows.ndim:
            raise InputError("This is one point, not a set. For a set of one row, use X[[i]].")
        return len(self.rows)

    def __getitem__(self, rows: Any) -> Self:
        if not is_concrete((self, rows)):
            rows = np.asarray(rows) if isinstance(rows, list) and is_concrete(rows) else rows
            return self.with_rows(jnp.asarray(self.rows)[rows])
        chosen = np.asarray(np.asarray(self.rows)[rows])
        if chosen.ndim > 1:
            raise InputError(f"Rows are chosen along one axis, not in the shape {chosen.shape}.")
        if self.tables:
            return self.with_rows(chosen)
        items, places = np.unique(chosen, return_inverse=True)
        compact = jax.tree.map(
            lambda node: node.subset(items) if isinstance(node, Ragged) else node,
            self,
            is_leaf=lambda node: isinstance(node, Ragged),
        )
        return compact.with_rows(np.asarray(places, np.int32).reshape(chosen.shape))

    def followed_by(self, other: Any) -> Self:
        """The rows of this set and then those of another, in a new store made on the host."""
        if type(other) is not type(self) or not is_concrete((self, other)):
            raise InputError(f"{self} can be joined only to another such set, and outside jit.")
        first, second = (eqx.tree_at(lambda s: s.tables, own, {}) for own in (self, other))

        def join(a: Any, b: Any) -> Any:
            if not isinstance(a, Ragged):  # The rows.
                return np.concatenate([a, np.asarray(b) + self.store.lists]).astype(np.int32)
            values = np.concatenate([store.unpadded()[0] for store in (a, b)])
            return Ragged.of(values, np.concatenate([np.diff(store.starts) for store in (a, b)]))

        return jax.tree.map(join, first, second, is_leaf=lambda node: isinstance(node, Ragged))

    def with_rows(self, rows: Any) -> Self:
        return eqx.tree_at(lambda points: points.rows, self, rows)

    def shares_store(self, other: "RaggedSet") -> bool:
        """Whether both sets are known to select from the very same arrays."""
        mine, theirs = (jax.tree.leaves(points.with_rows(0)) for points in (self, other))
        return list(map(id, mine)) == list(map(id, theirs))

    def __repr__(self) -> str:
        size = f"{len(self.rows):,} rows" if np.ndim(self.rows) else "one point"
        return f"{type(self).__name__}({size})"
