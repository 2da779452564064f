"""A solved control problem, and the paths that its feedback law steers."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float

from jaxkern._errors import InputError, SolveError, warn
from jaxkern._model.model import Model
from jaxkern._parameters.stored import Natural
from jaxkern._points.conversion import as_numbers
from jaxkern._points.sets import map_points
from jaxkern._runtime.compilation import compiled
from jaxkern.control._plant import Plant
from jaxkern.solvers._report import Report


class Path(NamedTuple):
    """The states and controls at the given times, and the cost run up by the last of them."""

    states: Float[Array, "times ..."]
    controls: Float[Array, "times m"]
    cost: Float[Array, ""]


class Controller(Natural):
    """What `jk.control.solve` returns."""

    _model: Model
    _plant: Plant
    _region: Float[Array, "2 ..."]  # The least and greatest sampled state on each axis.

    @property
    def report(self) -> Report:
        """How the solve went; `.steps` counts the policy iterations."""
        return self._model.report

    def value(self, x: Any) -> Float[Array, ""]:
        """The least total cost from the state `x`."""
        return self._model(self._state(x, "x"))

    def policy(self, x: Any) -> Float[Array, " m"]:
        """The best control at the state `x`."""
        return _policy(self, self._state(x, "x"))

    def simulate(self, x0: Any, times: Any) -> Path:
        """Follow the policy from `x0` at `times[0]`. Leaving the sampled region warns."""
        start, times = self._state(x0, "x0"), np.asarray(as_numbers(times, "times"), float)
        if times.ndim != 1 or len(times) < 2 or not np.all(np.diff(times) > 0):
            raise InputError("times must be two or more increasing numbers.")
        tolerance = 1e-9 if start.dtype == np.float64 else 1e-4
        rates = lambda _, state: np.asarray(
            _rates(self, state[:-1].astype(start.dtype).reshape(start.shape))
        )
        path = scipy.integrate.solve_ivp(
            rates,
            times[[0, -1]],
            np.append(start, 0.0),
            "LSODA",
            dense_output=True,
            rtol=tolerance,
            atol=tolerance / 100,
        )
        low, high = np.asarray(self._region).reshape(2, -1, 1)
        for step in np.flatnonzero(((path.y[:-1] < low) | (path.y[:-1] > high)).any(axis=0))[:1]:
            warn(
                f"The path leaves the sampled region at time {path.t[step]:.3g}, and outside it "
                "the policy can be far from the best. Sample states over a larger region.",
                UserWarning,
            )
        if not path.success or not np.isfinite(path.y).all():
            raise SolveError(
                f"The path could not be followed past time {path.t[-1]:.3g}: it diverges."
            )
        states = jnp.asarray(path.sol(times)[:-1].T.reshape(-1, *start.shape), start.dtype)
        return Path(states, _policies(self, states), jnp.asarray(path.y[-1, -1], start.dtype))

    def __repr__(self) -> str:
        return f"Controller(kernel={self._model.kernel}, report={self.report})"

    def _state(self, x: Any, name: str) -> Array:
        state, shape = jnp.asarray(as_numbers(x, name), self._region.dtype), self._region.shape[1:]
        if state.size != self._region[0].size or state.ndim > 1:
            raise InputError(
                f"{name} must be one state, of shape {shape}, but has shape {state.shape}. For "
                "many states, use jax.vmap."
            )
        return state.reshape(shape)


@compiled
def _policy(controller: Controller, x: Array) -> Array:
    return controller._plant.greedy(controller._model, x)


@compiled
def _policies(controller: Controller, states: Array) -> Array:
    return map_points(controller.policy, states)


@compiled
def _rates(controller: Controller, x: Array) -> Array:
    control = _policy(controller, x)
    return jnp.append(controller._plant.velocity(x, control), controller._plant.cost(x, control))


def parts_of(controller: Controller) -> tuple[Model, Plant, Any]:
    """The model of its value, its plant, and the corners of its region."""
    return controller._model, controller._plant, controller._region
