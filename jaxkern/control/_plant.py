"""The system x′ = f(x) + G(x) u with the running cost q(x) + uᵀRu."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float

from jaxkern._errors import InputError
from jaxkern._parameters.stored import Natural
from jaxkern._parameters.user_functions import hold_function, one_number
from jaxkern._points.conversion import as_numbers
from jaxkern._runtime.arithmetic import dot


class Plant(Natural):
    drift: Any
    actuation: Any
    state_cost: Any
    control_cost: Float[Array, "m m"]
    _gain: Float[Array, "m m"]  # −R⁻¹/2

    def __init__(
        self, drift: Any, actuation: Any, state_cost: Any, control_cost: Any, origin: Array
    ):
        self.drift = hold_function(drift, "drift")
        self.actuation = hold_function(actuation, "actuation")
        self.state_cost = hold_function(state_cost, "state_cost")
        d, f, G = origin.size, jnp.asarray(drift(origin)), jnp.asarray(actuation(origin))
        if f.size != d or G.ndim > 2 or (G.shape[0] if G.ndim else 1) != d:
            raise InputError(
                f"With {d} states, drift(x) must have shape ({d},) and actuation(x) ({d}, m), but "
                f"they have {f.shape} and {G.shape}."
            )
        R, m = np.asarray(as_numbers(control_cost, "control_cost"), float), G.size // d
        R = R * np.eye(m) if R.ndim == 0 else R
        if R.shape != (m, m) or not np.allclose(R, R.T) or np.linalg.eigvalsh(R)[0] <= 0:
            raise InputError(
                f"control_cost must be a positive number, or a positive definite matrix of shape "
                f"({m}, {m}), but is {control_cost}."
            )
        self.control_cost, self._gain = (
            jnp.asarray(a, origin.dtype) for a in (R, -np.linalg.inv(R) / 2)
        )
        resting = np.append(f, state_cost(origin))
        if not np.abs(resting).max() <= np.sqrt(np.finfo(origin.dtype).eps):
            raise InputError(
                f"0 must be an equilibrium without cost, but drift(0) is {f} and state_cost(0) is "
                f"{resting[-1]:g}. Shift the coordinates."
            )

    def velocity(self, x: Array, control: Float[Array, " m"]) -> Float[Array, " d"]:
        return jnp.ravel(jnp.asarray(self.drift(x), x.dtype)) + dot(self._actuation(x), control)

    def cost(self, x: Array, control: Float[Array, " m"]) -> Float[Array, ""]:
        effort = dot(control, dot(self.control_cost, control))
        return one_number(self.state_cost(x), x.dtype, "state_cost") + effort

    def greedy(self, value: Callable[[Array], Array], x: Array) -> Float[Array, " m"]:
        """The control −½ R⁻¹Gᵀ∇V."""
        return dot(self._gain, dot(jnp.ravel(jax.grad(value)(x)), self._actuation(x)))

    def _actuation(self, x: Array) -> Float[Array, "d m"]:
        return jnp.asarray(self.actuation(x), x.dtype).reshape(x.size, -1)

    def riccati(self, origin: Array) -> Float[Array, "d d"]:
        """P such that xᵀPx is the value function of the linearisation at 0."""
        d, rest = origin.size, jnp.zeros(len(self.control_cost), origin.dtype)
        A = at_rest(lambda x: jax.jacfwd(self.velocity)(x, rest), origin)
        Q = at_rest(lambda x: jax.hessian(self.cost)(x, rest), origin) / 2
        B, R = (np.asarray(a, float) for a in (self._actuation(origin), self.control_cost))
        spectrum = np.linalg.eigvalsh(Q) if np.isfinite(Q).all() else np.array([np.nan])
        if not spectrum[0] >= -1e-6 * abs(spectrum[-1]):
            raise InputError("state_cost must be smooth at 0, and must not be negative around it.")
        # This is only a start. A cost on every state makes sure that it is a stabilising one.
        Q = (Q + Q.T) / 2 + 1e-3 * (spectrum[-1] or 1.0) * np.eye(d)
        try:
            P = scipy.linalg.solve_continuous_are(A, B, Q, R)
        except (np.linalg.LinAlgError, ValueError):
            P = np.full((d, d), np.nan)
        if not is_stable(A - B @ np.linalg.solve(R, B.T @ P)):
            raise InputError(
                "The system cannot be stabilised: its linearisation at 0 has a mode that does not "
                "decay and that the controls do not reach. Check drift and actuation."
            )
        return jnp.asarray(P, origin.dtype)


def at_rest(derivative: Callable[[Array], Array], origin: Array) -> np.ndarray:
    """A matrix of derivatives at 0, or just beside it if autodiff fails there, as for a norm."""
    matrix = np.asarray(derivative(origin), float)
    if not np.isfinite(matrix).all():
        matrix = np.asarray(derivative(origin + 1e-6), float)
    return matrix.reshape(origin.size, origin.size)


def is_stable(matrix: Any) -> bool:
    return bool(np.isfinite(matrix).all() and np.linalg.eigvals(matrix).real.max() < 0)
