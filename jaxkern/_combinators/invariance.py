"""`invariant`: a kernel averaged over a group (Haasdonk and Burkhardt 2007)."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxkern._combinators.inputs import Warped
from jaxkern._errors import InputError
from jaxkern._kernel.amplitude import Amplitudes, Rescale
from jaxkern._kernel.base import Entries, Kernel, Scalar, require_kernel
from jaxkern._parameters.printing import call
from jaxkern._parameters.user_functions import hold_function
from jaxkern._points.sets import Point, Points, count, map_points, take


class Invariant(Kernel):
    """The mean of k(g(x), h(y)) over all pairs of `maps`."""

    kernel: Kernel
    maps: tuple[Any, ...]

    def orbit(self, x: Point) -> Points:
        """The set of the images of one point."""
        images = [Warped(self.kernel, g).map_point(x) for g in vars(self)["maps"]]
        forms = [(jax.tree.structure(z), *map(jnp.shape, jax.tree.leaves(z))) for z in images]
        if len(set(forms)) > 1:
            raise InputError("The maps given to invariant must all return points of one shape.")
        return jax.tree.map(lambda *each: jnp.stack(each), *images)

    def _orbits(self, X: Points) -> Points:
        """The images of the first point, then those of the second, and so on."""
        return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]), map_points(self.orbit, X))

    def __call__(self, x: Point, y: Point) -> Scalar:
        each_pair = jax.vmap(jax.vmap(self.kernel, (None, 0)), (0, None))
        return jnp.mean(each_pair(self.orbit(x), self.orbit(y)), axis=(0, 1))

    def gram_entries(self, X: Points, Z: Points) -> Entries:
        orbits, size = self._orbits(X), len(vars(self)["maps"])
        inner = self.kernel.gram_entries(orbits, orbits if Z is X else self._orbits(Z))
        images = lambda rows: (size * rows[None, :] + jnp.arange(size)[:, None]).ravel()

        def block(rows: Array, columns: Array) -> Array:
            values = inner(images(rows), images(columns))
            shape = size, len(rows), size, len(columns), *values.shape[2:]
            return jnp.mean(values.reshape(shape), axis=(0, 2))

        return block

    def cancelled_size(self, X: Points) -> Float[Array, " n"] | None:
        sizes = self.kernel.cancelled_size(self._orbits(X))
        return None if sizes is None else sizes.reshape(count(X), -1, *sizes.shape[1:]).mean(1)

    def child_kernels(self) -> list[Kernel]:
        return [self.kernel]

    def check_domain(self, X: Points, name: str) -> None:
        orbits = map_points(self.orbit, X)
        for number in range(len(vars(self)["maps"])):
            self.kernel.check_domain(take(orbits, (slice(None), number)), name)

    def allows_output_derivatives(
        self, X: Points, orders: tuple[int, ...], by_column: Points | None
    ) -> bool:
        return self.kernel.allows_output_derivatives(self._orbits(X), orders, None)

    def prepare_points(self, X: Points, is_reused: bool = True) -> Points:
        return X

    def __repr__(self) -> str:
        return call("invariant", self.kernel, self.maps)


@Amplitudes.leaf.register(Invariant)  # type: ignore[attr-defined]
def _rescale(reading: Amplitudes, k: Invariant) -> Rescale:
    return reading.mapped(k, reading(k.kernel))


def invariant(k: Kernel, maps: Iterable[Callable[[Point], Point]]) -> Kernel:
    """A kernel whose functions have a symmetry: f(g(x)) = f(x) for each g in `maps`.

    Its value is the mean of k(g(x), h(y)) over all g and h in `maps`. That needs the maps to form a
    group: the list has the identity, and the composition of any two. With m maps, a value costs m²
    values of `k`.

    >>> even = jk.invariant(jk.gaussian(), [lambda x: x, lambda x: -x])
    >>> bool(jnp.isclose(even(1.0, 2.0), even(-1.0, 2.0)))
    True
    """
    listed = list(maps) if isinstance(maps, Iterable) else []
    if not listed:
        raise InputError(f"maps must be a list of one or more functions of a point, not {maps!r}.")
    held = (hold_function(g, f"maps[{number}]") for number, g in enumerate(listed))
    return Invariant(require_kernel(k), tuple(held))
