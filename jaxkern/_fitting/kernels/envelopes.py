"""The functions by which the kernel of a series is modulated."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxkern._fitting.kernels.columns import levelled
from jaxkern._kernel.algebra import Sum
from jaxkern._kernel.base import Kernel
from jaxkern._parameters.stored import Natural
from jaxkern._runtime.arithmetic import dot

_SHARPNESS = 10.0
_REACH = 4.0  # In deviations of x. Past it an exponential goes on as a line, and cannot overflow.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(4)


class Line(Natural):
    """(exp(bend × z) − 1)/bend for z = x/unit, which at a bend of 0 is z."""

    bend: Any
    _unit: Any

    def __call__(self, x: Array) -> Array:
        z = x[0] / self._unit
        power = self.bend * _REACH * levelled(z / _REACH)
        # As the integral of the exponential, it needs no division by the bend.
        slopes = jnp.exp(power * (_NODES.astype(z.dtype) + 1) / 2)
        return z * jnp.sum(slopes * _WEIGHTS.astype(z.dtype)) / 2

    def describe(self, _: Kernel) -> str:
        return "linear() [the trend, which may bend]"


class Step(Natural):
    """From −½ to ½, smoothly, at `place`."""

    _place: Any
    _width: Any

    def __call__(self, x: Array) -> Array:
        return jnp.tanh((x[0] - self._place) / self._width) / 2

    def describe(self, _: Kernel) -> str:
        return "constant() [with a sudden step]"


class Growth(Natural):
    """1 + rate × level(x), kept above 0. The level is a broken line, plus any step."""

    rate: Any
    _unit: Any
    _knots: Any
    _coefficients: Any
    step: Step | None

    def __call__(self, x: Array) -> Array:
        level = dot(self.basis(x), self._coefficients)
        return jax.nn.softplus(_SHARPNESS * (1 + self.rate * level)) / _SHARPNESS

    def basis(self, x: Array) -> Array:
        z = x / self._unit
        corners = jax.nn.softplus(_SHARPNESS * (z - self._knots)) / _SHARPNESS
        jump = [] if self.step is None else [self.step(x)[None]]
        return jnp.concatenate([jnp.ones_like(z), z, corners, *jump])

    def describe(self, k: Kernel) -> str:
        return (f"({k})" if isinstance(k, Sum) else f"{k}") + " [scaled with the level]"


def level_coefficients(
    z: np.ndarray, y: np.ndarray, knots: np.ndarray, step: Any, periods: np.ndarray
) -> np.ndarray:
    """Those of `Growth` for standardised data, by least squares. A penalty steadies the corners.

    Waves of these periods are fitted too, or the last part of a cycle would bend the level.
    """
    corners = np.logaddexp(0, _SHARPNESS * (z[:, None] - knots)) / _SHARPNESS
    jump = [] if step is None else [np.tanh((z - step[0]) / step[1]) / 2]
    angles = 2 * np.pi * np.outer(z, np.outer([1, 2], 1 / periods))
    waves = np.hstack([np.cos(angles), np.sin(angles)])
    basis = np.column_stack([np.ones_like(z), z, corners, *jump, waves, z[:, None] * waves])
    steadied = [0, 0, *[0.3] * len(knots), *[0] * len(jump)]
    ridge = np.diag([*steadied, *[0.3] * (2 * waves.shape[1])])
    found = np.linalg.lstsq(np.vstack([basis, ridge]), np.pad(y, (0, len(ridge))))[0]
    return found[: len(steadied)]
