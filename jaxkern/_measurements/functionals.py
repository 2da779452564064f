"""Linear functionals of one kind: an operator, at points or under integrals."""

from collections.abc import Callable
from typing import Any, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from jaxkern._parameters.stored import Natural, replace
from jaxkern._parameters.user_functions import call_on_points
from jaxkern._points.sets import Point, Points, count, parts, take
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.blocks import map_blocks

ScalarFunction: TypeAlias = Callable[[Point], Float[Array, ""]]

_NODES_PER_BLOCK = 1024


class Functionals(Natural):
    """`width` rows for each site. A site is a point, or with `weights` the nodes of an integral."""

    points: Points
    weights: Float[Array, "sites nodes"] | None
    data: PyTree
    op: Any  # `None` reads the value.
    width: int = eqx.field(static=True, default=1)
    order: int = eqx.field(static=True, default=0)  # The highest derivative that `op` takes.
    column_orders: tuple[int, ...] | None = eqx.field(static=True, default=None)  # If known.

    def order_by_column(self) -> Points | None:
        """`column_orders`, shaped as a set of one point."""
        if self.column_orders is None:
            return None
        orders = iter(self.column_orders)
        fill = lambda part: np.fromiter(orders, int, part.size // len(part)).reshape(
            1, *part.shape[1:]
        )
        return jax.tree.map(fill, self.points)

    @property
    def rows(self) -> int:
        return self.width * count(self.points if self.weights is None else self.weights)

    @property
    def are_values(self) -> bool:
        return self.op is None and self.weights is None

    def at_point(self, u: ScalarFunction, index: Any, dtype: np.dtype) -> Float[Array, " width"]:
        """The operator at one of `points`."""
        if self.op is None:
            return u(take(self.points, index))[None]
        given = (self.points,) if self.data is None else (self.points, self.data)
        value = call_on_points(lambda *given: self.op(u, *given), dtype, *take(given, index))
        return jnp.ravel(jnp.asarray(value, dtype))

    def read(self, u: ScalarFunction, row: Int[Array, ""], dtype: np.dtype) -> Float[Array, ""]:
        """What one row reads from the function `u`."""
        site, component = jnp.divmod(row, self.width)
        if self.weights is None:
            values = self.at_point(u, site, dtype)
        else:
            sites, nodes = self.weights.shape
            own = site if sites > 1 else 0  # Under vmap, all rows then share the work.
            at_nodes = jax.vmap(lambda node: self.at_point(u, own * nodes + node, dtype))
            values = dot(self.weights[own], map_blocks(at_nodes, nodes, _NODES_PER_BLOCK))
        return values[component if self.width > 1 else 0]

    def at_sites(self, sites: np.ndarray) -> "Functionals":
        """Only these sites, each with all its nodes."""
        nodes = 1 if self.weights is None else self.weights.shape[1]
        points, data = take(
            (self.points, self.data), (nodes * sites[:, None] + np.arange(nodes)).ravel()
        )
        return replace(self, points=points, data=data, weights=take(self.weights, sites))

    def joined(self, other: "Functionals") -> "Functionals | None":
        """These and then `other` as one kind, if they differ only in their sites."""
        ours, theirs = ((part.points, part.weights, part.data) for part in (self, other))
        has_arrays_in_op = bool(jax.tree.leaves(vars(self)["op"]))
        if (
            has_arrays_in_op
            or not all(map(eqx.is_array, parts(ours)))
            or _form(self) != _form(other)
        ):
            return None
        points, weights, data = jax.tree.map(lambda a, b: jnp.concatenate([a, b]), ours, theirs)
        return replace(self, points=points, weights=weights, data=data)


def _form(kind: Functionals) -> object:
    return jax.tree.structure(kind), [(a.shape[1:], a.dtype) for a in jax.tree.leaves(kind)]
