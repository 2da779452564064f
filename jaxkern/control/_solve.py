"""Policy iteration, which is Newton's method on the Hamilton-Jacobi-Bellman equation."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxkern import pde
from jaxkern._errors import InputError, SolveError
from jaxkern._kernel.base import Kernel, require_scalar_kernel
from jaxkern._measurements.functionals import ScalarFunction
from jaxkern._model.model import Model
from jaxkern._points.conversion import as_points
from jaxkern._points.precision import or_use_float64, warn_of_lost_digits, working_dtype
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.tracing import require_untraced
from jaxkern.control._controller import Controller
from jaxkern.control._plant import Plant, at_rest, is_stable

_NEGATIVE_FRACTION = 1e-3  # Of the largest value; less than this is the error of the fit near 0.


def solve(
    k: Kernel,
    X: Any,
    *,
    drift: Callable[[Array], Any],
    actuation: Callable[[Array], Any],
    state_cost: Callable[[Array], Any],
    control_cost: Any,
    initial_policy: Callable[[Array], Any] | None = None,
    penalty: Any = None,
    steps: int | None = None,
) -> Controller:
    """Steer x′ = f(x) + G(x) u to the equilibrium at 0, at the least ∫ q(x) + uᵀRu dt.

    The value function V solves q + ∇V·f − ¼ ∇VᵀG R⁻¹Gᵀ∇V = 0 at the sampled states, and the policy
    is −½ R⁻¹Gᵀ∇V. The result has `.value(x)`, `.policy(x)`, `.report`, and `.simulate(x0, times)`,
    which gives `.states`, `.controls` and `.cost`.

    Args:
        k: A differentiable kernel for V.
        X: Sampled states, of shape `(n, d)`, that cover wherever paths will go.
        drift: f(x), of shape `(d,)`.
        actuation: G(x), of shape `(d, m)`.
        state_cost: q(x), a scalar.
        control_cost: R, a number or an `(m, m)` matrix.
        initial_policy: A stabilising policy to start from. The default is the linear-quadratic
            regulator of the linearisation at 0.
        penalty: One number, as for `jk.pde.solve`.
        steps: The most policy iterations, as for `jk.pde.solve`.

    >>> best = jk.control.solve(
    ...     jk.gaussian(2.0), np.linspace(-1, 1, 20)[:, None], drift=lambda x: 0 * x,
    ...     actuation=lambda x: jnp.ones((1, 1)), state_cost=lambda x: x @ x, control_cost=1.0,
    ... )
    >>> round(float(best.value([0.5])), 2), round(float(best.policy([0.5])[0]), 2)
    (0.25, -0.5)
    """
    require_scalar_kernel(k, "control.solve")
    states = as_points(X)
    given_numbers = k, states, control_cost, penalty
    require_untraced(given_numbers, "control.solve", "Solve outside, and pass the controller in.")
    if not eqx.is_array(states) or states.ndim > 2:
        raise InputError("X must be one array of states, of shape (n, d).")
    warn_of_lost_digits(states, working_dtype(states), "X")
    states = jnp.asarray(states, working_dtype(states))
    origin, region = jnp.zeros_like(states[0]), jnp.stack([states.min(axis=0), states.max(axis=0)])
    if (region[0] > 0).any() or (region[1] < 0).any():
        raise InputError("The sampled states must surround the equilibrium at 0.")
    plant = Plant(drift, actuation, state_cost, control_cost, origin)
    P = plant.riccati(origin)
    anchor = pde.equation(lambda V, x: jnp.append(V(x), jax.grad(V)(x)), origin[None])

    def value_of(policy: Callable[[ScalarFunction, Array], Array], **options: Any) -> Model:
        def bellman(V: ScalarFunction, x: Array) -> Array:
            control = policy(V, x)
            return plant.cost(x, control) + dot(
                jnp.ravel(jax.grad(V)(x)), plant.velocity(x, control)
            )

        model = pde.solve(k, [pde.equation(bellman, states), anchor], penalty=penalty, **options)
        _require_positive(model, states)
        return model

    initial: ScalarFunction = lambda x: dot(jnp.ravel(x), dot(P, jnp.ravel(x)))
    if initial_policy is not None:
        given = lambda x: jnp.ravel(jnp.asarray(initial_policy(x), x.dtype))
        _require_stabilising(plant, given, origin)
        initial = value_of(lambda _, x: given(x))
    return Controller(value_of(plant.greedy, initial=initial, steps=steps), plant, region)


def _require_stabilising(plant: Plant, policy: Callable[[Array], Array], origin: Array) -> None:
    if (found := policy(origin).size) != (wanted := len(plant.control_cost)):
        raise InputError(f"initial_policy gives {found} controls, but actuation takes {wanted}.")
    closed_loop = jax.jacfwd(lambda x: plant.velocity(x, policy(x)))
    if not is_stable(at_rest(closed_loop, origin)):
        raise InputError(
            "initial_policy does not stabilise the system at 0, so its value function would come "
            "out negative or infinite. Leave it out to start from the linear-quadratic regulator."
        )


def _require_positive(model: Model, states: Array) -> None:
    values = np.asarray(model.predict(states))
    if values.min() < -_NEGATIVE_FRACTION * np.abs(values).max():
        raise SolveError(
            f"The value function came out negative: {values.min():.3g} at row {values.argmin()} of "
            "X. Check that state_cost is not negative. Then pass an initial_policy that stabilises "
            f"the whole region, or sample a smaller one, or try another lengthscale"
            f"{or_use_float64(values.dtype)}."
        )
