"""The log determinant of a matrix that is known by its products, from random probes."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxkern._linalg.conjugate_gradient import ConjugateGradients, Operator, log_quadrature
from jaxkern._runtime.guarded import poisoned

_LANCZOS_STEPS = 128


def log_det_ratio(
    multiply: Operator, solve: Operator, method: ConjugateGradients
) -> Float[Array, ""]:
    """log det P⁻¹A, with two derivatives of log det A (Gardner et al. 2018, "GPyTorch").

    `method` is for the constant A₀, with the preconditioner P and probes whose covariance is P.
    `solve` is A₀⁻¹, and `multiply` is A, whose change δA = A − A₀ is 0 but carries the derivatives.
    """
    u, state = method.solve(min(_LANCZOS_STEPS, len(method.b) + 1))
    v = method.precondition(method.b)
    estimate = jnp.sum(method.b * v, axis=0) * log_quadrature(state)
    total = jnp.mean(estimate + trace_terms(multiply, solve, u, v))
    return poisoned(total, state.error <= 10 * method.tolerance)


def trace_terms(multiply: Operator, solve: Operator, u: Array, v: Array) -> Float[Array, " probes"]:
    """Each probe's estimate of tr(A₀⁻¹δA) − tr((A₀⁻¹δA)²)/2, where u vᵀ averages to A₀⁻¹."""
    products = multiply(jnp.hstack([u, v]))
    change_u, change_v = jnp.split(products - jax.lax.stop_gradient(products), 2, axis=1)
    return jnp.sum(v * change_u - change_v * solve(change_u) / 2, axis=0)
