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

Jets: TypeAlias = list[Float[Array, "n terms *q"]]

# Over a row's diagonal entry, by the size of a float: about the least that Cholesky always takes.
_NUGGET = {4: 1e-5, 8: 1e-12}


class Linearised(NamedTuple):
    """Linear measurements of the next iterate, and what they should read."""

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
    jacobians = [equation.jacobians(jet) for equation, jet in pairs]
    at_iterate = residuals(equations, jets)
    return Linearised(
        Measurements(tuple(map(Equation.linear, equations, jacobians)), None, equations[0].columns),
        _applied(jacobians, jets) - at_iterate,
        jnp.concatenate([jnp.repeat(e.noise, e.residual.width) for e in equations]),
        at_iterate,
    )


def residuals(equations: list[Equation], jets: Jets) -> Float[Array, " n"]:
    return jnp.concatenate([jnp.ravel(part) for part in map(Equation.residuals, equations, jets)])


@compiled
def move(
    equations: list[Equation], linear: Linearised, old: Jets, new: Jets, length: Array
) -> tuple[Jets, Float[Array, " n"], Float[Array, " n"]]:
    """The iterate after a step of `length`, its residuals, and what the linear model misses."""
    jets = [a + length * (b - a) for a, b in zip(old, new, strict=True)]
    jacobians = [
        kind.data.reshape(len(jet), -1, *jet.shape[1:])
        for kind, jet in zip(linear.rows.kinds, jets, strict=True)
    ]
    actual = residuals(equations, jets)
    return jets, actual, actual - (_applied(jacobians, jets) - linear.targets)


def _applied(jacobians: list[Array], jets: Jets) -> Float[Array, " n"]:
    terms = (jacobian * jet[:, None] for jacobian, jet in zip(jacobians, jets, strict=True))
    return jnp.concatenate([jnp.sum(each, axis=range(2, each.ndim)).ravel() for each in terms])
