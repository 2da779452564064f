"""The linear system that a set of equations gives around an iterate."""

from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxkern._kernel.base import Kernel
from jaxkern._measurements.evaluation import gram_diagonal
from jaxkern._measurements.sets import Measurements
from jaxkern._points.precision import cast
from jaxkern._runtime.compilation import compiled
from jaxkern.pde._equation import Equation

Jets: TypeAlias = list[Float[Array, "n terms"]]

_NUGGET = {4: 1e-5, 8: 1e-12}  # Over a row's diagonal entry, by the size of a float.


class Linearised(NamedTuple):
    rows: Measurements
    targets: Float[Array, " n"]
    noise: Float[Array, " n"]
    residuals: Float[Array, " n"]  # Those of the iterate.

    def sizes(self, k: Kernel) -> Float[Array, " n"]:
        """The prior variance of each row; 1 for a row that says nothing about u."""
        diagonal = gram_diagonal(cast(k, self.targets.dtype), self.rows, self.targets.dtype)
        return jnp.where(diagonal == 0, 1, diagonal)

    def penalties(self, sizes: Array, penalty: Array | None) -> Float[Array, " n"]:
        """Rows differ in size by powers of the lengthscale, so no one number serves as a nugget."""
        nugget = _NUGGET[sizes.dtype.itemsize] * sizes
        return self.noise + (nugget if penalty is None else penalty.astype(sizes.dtype))


@compiled
def linearise(equations: list[Equation], jets: Jets) -> Linearised:
    pairs = list(zip(equations, jets, strict=True))
    slopes = [equation.slopes(jet) for equation, jet in pairs]
    at_iterate = residuals(equations, jets)
    return Linearised(
        Measurements(tuple(map(Equation.linear, equations, slopes)), None, equations[0].columns),
        _applied(slopes, jets) - at_iterate,
        jnp.concatenate([jnp.repeat(e.noise, e.residual.width) for e in equations]),
        at_iterate,
    )


def residuals(equations: list[Equation], jets: Jets) -> Float[Array, " n"]:
    return jnp.concatenate([jnp.ravel(part) for part in map(Equation.residuals, equations, jets)])


@compiled
def move(
    equations: list[Equation], linear: Linearised, old: Jets, new: Jets, share: Array
) -> tuple[Jets, Float[Array, " n"], Float[Array, " n"]]:
    """The iterate a `share` of the way, its residuals, and what the linear model misses."""
    jets = [a + share * (b - a) for a, b in zip(old, new, strict=True)]
    slopes = [
        kind.data.reshape(len(jet), -1, jet.shape[1])
        for kind, jet in zip(linear.rows.kinds, jets, strict=True)
    ]
    actual = residuals(equations, jets)
    return jets, actual, actual - (_applied(slopes, jets) - linear.targets)


def _applied(slopes: list[Array], jets: Jets) -> Float[Array, " n"]:
    pairs = zip(slopes, jets, strict=True)
    return jnp.concatenate(
        [jnp.sum(slope * jet[:, None, :], axis=2).ravel() for slope, jet in pairs]
    )
