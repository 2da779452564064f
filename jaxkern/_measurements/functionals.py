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
Several: TypeAlias = Callable[[Point], Float[Array, "*q columns"]]
"""Several functions at once, along the last axis."""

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
    outputs: tuple[int, ...] = eqx.field(static=True, default=())  # The shape of u(x).

    def order_by_column(self) -> Points | None:
        """`column_orders`, shaped as a set of one point."""
        if self.column_orders is None:
            return None
        orders = iter(self.column_orders)
        shape = lambda part: (1, *part.shape[1:])
        fill = lambda part: np.fromiter(orders, int, part.size // len(part)).reshape(shape(part))
        return jax.tree.map(fill, self.points)

    @property
    def sites(self) -> int:
        return count(self.points if self.weights is None else self.weights)

    @property
    def rows(self) -> int:
        return self.width * self.sites

    @property
    def are_values(self) -> bool:
        return self.op is None and self.weights is None

    def at_point(self, u: ScalarFunction, index: Any, dtype: np.dtype) -> Float[Array, " width"]:
        """The operator at one of `points`."""
        if self.op is None:
            return jnp.ravel(u(take(self.points, index)))
        given = (self.points,) if self.data is None else (self.points, self.data)
        value = call_on_points(lambda *given: self.op(u, *given), dtype, *take(given, index))
        return jnp.ravel(jnp.asarray(value, dtype))

    def at_site(self, u: ScalarFunction, site: Any, dtype: np.dtype) -> Float[Array, " width"]:
        """What the rows of one site read from the function `u`."""
        if self.weights is None:
            return self.at_point(u, site, dtype)
        sites, nodes = self.weights.shape
        own = site if sites > 1 else 0  # Under vmap, all rows then share the work.
        at_nodes = jax.vmap(lambda node: self.at_point(u, own * nodes + node, dtype))
        return dot(self.weights[own], map_blocks(at_nodes, nodes, _NODES_PER_BLOCK))

    def read_site(
        self, u: Several, site: Any, columns: int, dtype: np.dtype
    ) -> Float[Array, "width columns"]:
        """`at_site` for several functions. What they have in common is computed once."""
        if self.are_values:
            return u(take(self.points, site)).reshape(self.width, columns)
        one = lambda column: self.at_site(lambda x: u(x)[..., column], site, dtype)
        return one(0)[:, None] if columns == 1 else jax.vmap(one, out_axes=1)(jnp.arange(columns))

    def read_row(
        self, u: Several, row: Int[Array, ""], columns: int, dtype: np.dtype
    ) -> Float[Array, "1 columns"]:
        """One row of `read_site`."""
        if self.width == 1:
            return self.read_site(u, row, columns, dtype)
        site, component = jnp.divmod(row, self.width)
        return self.read_site(u, site, columns, dtype)[component][None]

    def combined(self, coefficients: Array) -> "Functionals":
        """One row for each point: the sum of its rows, each times its coefficient."""
        by_point = coefficients.reshape(-1, self.width)
        return _Combined(**{**vars(self), "width": 1}, coefficients=by_point)

    def at_sites(self, sites: np.ndarray) -> "Functionals":
        """Only these sites, each with all its nodes."""
        nodes = 1 if self.weights is None else self.weights.shape[1]
        own = (nodes * sites[:, None] + np.arange(nodes)).ravel()
        points, data = take((self.points, self.data), own)
        return replace(self, points=points, data=data, weights=take(self.weights, sites))

    def joined(self, other: "Functionals") -> "Functionals | None":
        """These and then `other` as one kind, if they differ only in their sites."""
        ours, theirs = ((part.points, part.weights, part.data) for part in (self, other))
        has_arrays_in_op = bool(jax.tree.leaves(vars(self)["op"]))
        are_arrays = all(map(eqx.is_array, parts(ours)))
        if has_arrays_in_op or not are_arrays or _form(self) != _form(other):
            return None
        points, weights, data = jax.tree.map(lambda a, b: jnp.concatenate([a, b]), ours, theirs)
        return replace(self, points=points, weights=weights, data=data)


class _Combined(Functionals):
    """What `Functionals.combined` returns."""

    coefficients: Float[Array, "sites rows"] = eqx.field(kw_only=True)

    def at_point(self, u: ScalarFunction, index: Any, dtype: np.dtype) -> Float[Array, " 1"]:
        return jnp.sum(self.coefficients[index] * super().at_point(u, index, dtype), keepdims=True)


def _form(kind: Functionals) -> object:
    return jax.tree.structure(kind), [(a.shape[1:], a.dtype) for a in jax.tree.leaves(kind)]
