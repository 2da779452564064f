"""A function near a point, as the few of its derivatives that an equation needs."""

import collections
import itertools
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._measurements.functionals import ScalarFunction
from jaxkern.pde._operators import along

_MOST_TERMS_UNROLLED = 2


class Derivatives(eqx.Module):
    """Partial derivatives, each a sorted tuple of axes, in order of their length.

    Called as an operator, it is their combination with the given coefficients. For a vector
    function those make several rows, which share the derivatives.
    """

    terms: tuple[tuple[int, ...], ...] = eqx.field(static=True)

    @classmethod
    def up_to(cls, order: int, dimension: int) -> "Derivatives":
        each = (
            itertools.combinations_with_replacement(range(dimension), j) for j in range(order + 1)
        )
        return cls(tuple(itertools.chain.from_iterable(each)))

    @property
    def order(self) -> int:
        return len(self.terms[-1])

    def jet(self, u: ScalarFunction, x: Array) -> Float[Array, "terms *q"]:
        """Their values at `x`. Those of one order share their program."""
        derivative = jax.vmap(lambda directions: along(u, x, directions))
        return jnp.concatenate([derivative(directions) for directions in self._directions(x)])

    def __call__(self, u: ScalarFunction, x: Array, coefficients: Array) -> Array:
        if coefficients.ndim > 1:
            return jnp.sum(coefficients * self.jet(u, x)[None], axis=(1, 2))
        total, start = jnp.zeros((), x.dtype), 0
        for directions in self._directions(x):
            count, order = directions.shape[:2]
            own, start = coefficients[start : start + count], start + count
            if order == 1:  # First derivatives combine into one, along the combined direction.
                total += along(u, x, [jnp.sum(own[:, None] * directions[:, 0], axis=0)])
            elif count <= _MOST_TERMS_UNROLLED:
                total += sum(own[j] * along(u, x, directions[j]) for j in range(count))
            else:
                total += jnp.sum(own * jax.vmap(lambda each: along(u, x, each))(directions))
        return total

    def polynomial(self, jet: Float[Array, "terms *q"], x: Array) -> ScalarFunction:
        """The Taylor polynomial about `x` that has these derivatives, and no others."""
        axes = np.full((len(self.terms), max(1, self.order)), x.size)
        for row, term in enumerate(self.terms):
            axes[row, : len(term)] = term
        repeats = (collections.Counter(term).values() for term in self.terms)
        factorials = np.array([math.prod(map(math.factorial, each)) for each in repeats], x.dtype)

        def taylor(z: Any) -> Array:
            offsets = jnp.append(
                jnp.ravel(jnp.asarray(z, x.dtype)) - jnp.ravel(x), jnp.ones((), x.dtype)
            )
            monomials = math.prod((offsets[column] for column in axes.T), start=1 / factorials)
            return jnp.sum(jet * jnp.expand_dims(monomials, range(1, jet.ndim)), axis=0)

        return taylor

    def _directions(self, x: Array) -> list[Float[Array, "count order d"]]:
        basis = np.eye(x.size, dtype=x.dtype)
        groups = (list(group) for _, group in itertools.groupby(self.terms, len))
        return [jnp.asarray(basis[np.array(group, int)]) for group in groups]
