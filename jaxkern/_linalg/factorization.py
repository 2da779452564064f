"""A factorised positive definite matrix, and the derivatives of what is computed from it.

Each derivative is written here once, in closed form and in terms of the matrix, whatever the
factors are. The factors stay differentiable all the same: their tangents are unused and compile
away, but where JAX drops a custom rule (nested gradients in a scan) the result is still right.
"""

import abc
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Bool, Float

from jaxkern._runtime.arithmetic import dot


class Factorization(eqx.Module):
    """A symmetric matrix, with factors from which it is solved and inverted."""

    matrix: Float[Array, "n n"]

    @abc.abstractmethod
    def is_definite(self) -> Bool[Array, ""]:
        """Whether the matrix is positive definite to working precision."""

    @abc.abstractmethod
    def _substitute(self, b: Float[Array, "n q"]) -> Float[Array, "n q"]: ...

    @abc.abstractmethod
    def _invert(self) -> Float[Array, "n n"]: ...

    @abc.abstractmethod
    def _log_pivots(self) -> Float[Array, " n"]: ...

    def _invert_diagonal(self) -> Float[Array, " n"]:
        return jnp.diagonal(self._invert())

    def solve(self, b: Float[Array, "n q"]) -> Float[Array, "n q"]:
        """A⁻¹b. Its derivative is A⁻¹(db − dA A⁻¹b), from the same factors."""
        return jax.lax.custom_linear_solve(
            lambda x: dot(self.matrix, x), b, lambda _, b: self._substitute(b), symmetric=True
        )

    def inverted(self) -> tuple[Float[Array, "n n"], Float[Array, ""]]:
        """A⁻¹ and log det A, whose derivatives both need only A⁻¹."""
        return _inverted(self)

    def inverse_diagonal(self) -> Float[Array, " n"]:
        return _inverse_diagonal(self)

    def log_determinant(self) -> Float[Array, ""]:
        return _log_determinant(self)


def keeping_inverses(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn`, of which a gradient stores only the inverses, and computes the rest again."""
    return jax.checkpoint(fn, policy=jax.checkpoint_policies.save_only_these_names("inverse"))


def relative_residual(product: Float[Array, "n q"], b: Float[Array, "n q"]) -> Float[Array, ""]:
    """The largest ‖Ax − b‖/‖b‖ over the columns, given Ax. It carries no gradient."""
    product, b = jax.lax.stop_gradient((product, b))
    peak = jnp.max(jnp.abs(b), axis=0, keepdims=True)
    unit = jnp.where(peak == 0, 1, peak)  # Squares of raw targets can overflow float32.
    error, size = (jnp.sum((part / unit) ** 2, axis=0) for part in (product - b, b))
    return jnp.sqrt(jnp.max(error / jnp.maximum(size, 1)))


@jax.custom_jvp
def _inverted(factors: Factorization) -> tuple[Array, Array]:
    return factors._invert(), jnp.sum(factors._log_pivots())


@_inverted.defjvp
def _inverted_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    (inverse, log_det), change = _inverted(*primals), tangents[0].matrix
    inverse = checkpoint_name(inverse, "inverse")
    return (inverse, log_det), (-dot(inverse, dot(change, inverse)), jnp.sum(inverse * change))


@jax.custom_jvp
def _inverse_diagonal(factors: Factorization) -> Array:
    return factors._invert_diagonal()


@_inverse_diagonal.defjvp
def _inverse_diagonal_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    inverse = _inverted(*primals)[0]
    return jnp.diagonal(inverse), -jnp.sum(inverse * dot(tangents[0].matrix, inverse), axis=0)


@jax.custom_jvp
def _log_determinant(factors: Factorization) -> Array:
    return jnp.sum(factors._log_pivots())


@_log_determinant.defjvp
def _log_determinant_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    inverse = _inverted(*primals)[0]
    return _log_determinant(*primals), jnp.sum(inverse * tangents[0].matrix)
