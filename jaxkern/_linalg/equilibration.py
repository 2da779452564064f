"""A factorisation of a matrix whose rows differ greatly in size."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxkern._linalg.factorization import Factorization


class Equilibrated(Factorization):
    """A, through the factors of D A D for a constant diagonal D."""

    scales: Float[Array, " n"]
    scaled: Factorization

    def is_definite(self) -> Bool[Array, ""]:
        return self.scaled.is_definite()

    def solve(self, b: Float[Array, "n q"]) -> Float[Array, "n q"]:
        return self.scales[:, None] * self.scaled.solve(self.scales[:, None] * b)

    def _substitute(self, b: Float[Array, "n q"]) -> Float[Array, "n q"]:
        return self.solve(b)

    def _invert(self) -> Float[Array, "n n"]:
        return self.scales[:, None] * self.scaled._invert() * self.scales[None, :]

    def _log_pivots(self) -> Float[Array, " n"]:
        return self.scaled._log_pivots() - 2 * jnp.log(self.scales)
