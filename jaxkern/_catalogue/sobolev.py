"""The reproducing kernels of Sobolev spaces."""

import cmath
import functools
import math
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._catalogue.matern_profile import matern_profile
from jaxkern._catalogue.stationary import Stationary
from jaxkern._errors import InputError
from jaxkern._kernel.base import Kernel, Scalar
from jaxkern._parameters.matern_order import smoothness
from jaxkern._parameters.printing import call
from jaxkern._points.conversion import as_numbers, whole_number
from jaxkern._points.coordinates import as_matrix, as_vector
from jaxkern._points.precision import working_dtype
from jaxkern._points.sets import Point, Points
from jaxkern._runtime.arithmetic import dot, exp
from jaxkern._runtime.tracing import is_concrete


class Sobolev(Kernel):
    """The Green's function of Σⱼ (−1)ʲ d²ʲ/dx²ʲ, with natural conditions at any ends."""

    order: int = eqx.field(static=True)
    interval: tuple[float, float] | None = eqx.field(static=True)

    def __call__(self, x: Point, y: Point) -> Scalar:
        x, y = self.line_coordinate(x), self.line_coordinate(y)
        value = self._on_line(x - y)
        if self.interval is None:
            return value
        low, high = self.interval
        coupling = jnp.asarray(_coupling(self.order, high - low), value.dtype)
        return value + dot(dot(self._echoes(x, low, high), coupling), self._echoes(y, low, high))

    def line_coordinate(self, x: Point) -> Scalar:
        vector = as_vector(x)
        if len(vector) != 1:
            raise InputError(
                f"sobolev is a kernel on 1 column, but the points have {len(vector)}. Use "
                "jk.bessel_potential, or multiply jk.select(k, column) over the columns."
            )
        return vector[0].astype(working_dtype(x))

    def _on_line(self, offset: Scalar) -> Scalar:
        # Both branches share 2 (order − 1) derivatives at 0, so either gives them exactly.
        side = jnp.sign(offset) if self.order == 1 else jnp.where(offset < 0, -1, 1)
        t = offset * side.astype(offset.dtype)
        total = jnp.zeros_like(t)
        for j, (rate, residue) in enumerate(zip(*sobolev_modes(self.order), strict=True)):
            if 2 * j < self.order:  # The other modes are the conjugates of these.
                size, phase = cmath.polar(residue * (1 if 2 * j + 1 == self.order else 2))
                decay, turn = float(rate.real), float(rate.imag)
                total += size * exp(-decay * t) * jnp.cos(turn * t - phase)
        return total

    def _echoes(self, x: Scalar, low: float, high: float) -> Float[Array, " 4*order"]:
        """The real and imaginary parts of the modes that decay from each end; NaN outside."""
        rates = np.tile(sobolev_modes(self.order)[0], 2)
        t = jnp.repeat(jnp.stack([x - low, high - x]), self.order)
        size = exp(-jnp.asarray(rates.real, t.dtype) * t)
        size = size * jnp.where((low <= x) & (x <= high), 1, jnp.nan).astype(t.dtype)
        angle = -jnp.asarray(rates.imag, t.dtype) * t
        return jnp.concatenate([size * jnp.cos(angle), size * jnp.sin(angle)])

    def check_domain(self, X: Points, name: str) -> None:
        low, high = self.interval or (-math.inf, math.inf)
        values = np.asarray(as_matrix(X, working_dtype(X)))[:, 0]
        if (is_bad := (values < low) | (values > high)).any():
            row = is_bad.argmax()
            raise InputError(
                f"Row {row} of {name} is {values[row]:g}, outside the interval of {self}. Drop the "
                "point, or widen the interval."
            )

    @property
    def highest_derivative(self) -> float:
        return self.order - 1

    def __repr__(self) -> str:
        return call("sobolev", self.order, **({"interval": self.interval} if self.interval else {}))


def sobolev_modes(order: int) -> tuple[np.ndarray, np.ndarray]:
    """On the line the kernel is Σ residue exp(−rate |t|), over the poles of its spectrum."""
    poles = np.exp(1j * np.pi * np.arange(1, order + 1) / (order + 1))
    return -1j * poles, 1j * poles * (poles**2 - 1) / (2 * order + 2)


@functools.cache
def _coupling(order: int, length: float) -> np.ndarray:
    """The form in the modes of x and y that restores the natural boundary conditions.

    Condition r asks that Σⱼ (−1)ʲ f⁽ʳ⁺¹⁺²ʲ⁾ vanish, with j below order − r. Each end reflects the
    modes that reach it, and the reflections travel to and fro in a geometric series.
    """
    rates, residues = sobolev_modes(order)
    conditions = lambda s: np.array(
        [sum((-1) ** j * s ** (r + 1 + 2 * j) for j in range(order - r)) for r in range(order)]
    )
    reflection = -np.linalg.solve(conditions(-rates), conditions(rates))
    passage, identity = reflection * np.exp(-rates * length)[None, :], np.eye(order)
    even, odd = (
        np.linalg.solve(identity - sign * passage, reflection * residues[None, :])
        for sign in (1, -1)
    )
    form = np.block([[even + odd, even - odd], [even - odd, even + odd]]) / 2
    form = (form + form.T) / 2
    return np.block([[form.real, -form.imag], [-form.imag, -form.real]])


class BesselPotential(Stationary):
    """A Matérn kernel, scaled so that its spectrum is (2π)^(−d) (1 + ‖ω‖²)^(−order)."""

    order: float = eqx.field(static=True)
    dimension: int = eqx.field(static=True)
    printed_name = "bessel_potential"

    @property
    def matern_order(self) -> float:
        return self.order - self.dimension / 2

    @property
    def peak_value(self) -> float:
        log_ratio = math.lgamma(self.matern_order) - math.lgamma(self.order)
        return math.exp(log_ratio - self.dimension / 2 * math.log(4 * math.pi))

    def column_settings(self, columns: int) -> tuple[Array, ...]:
        if columns != self.dimension:
            raise InputError(
                f"{self} is a kernel in dimension {self.dimension}, but the points have dimension "
                f"{columns}. Give it the number of columns."
            )
        return ()

    def _term(self, offset: Array, *settings: Array) -> Array:
        return offset**2

    def _profile(self, total: Array) -> Array:
        return self.peak_value * matern_profile(total, self.matern_order)

    @property
    def highest_derivative(self) -> float:
        return smoothness(self.matern_order)


def sobolev(order: int, *, interval: Any = None) -> Kernel:
    """The kernel of the norm ‖f‖² = Σ_{j ≤ order} ∫ (f⁽ʲ⁾)², on the line or on `(low, high)`.

    Its functions have `order − 1` continuous derivatives. A point outside the interval is an error.
    For another unit of length, use `jk.warp`.

    >>> round(float(jk.sobolev(1)(0.0, 0.0)), 4)
    0.5
    >>> round(float(jk.sobolev(1, interval=(0, 1))(0.0, 1.0)), 4)  # 1 / sinh 1
    0.8509
    """
    order = whole_number(order, "order", 1)
    if interval is None:
        return Sobolev(order, None)
    ends = as_numbers(interval, "interval")
    if not is_concrete(ends) or ends.shape != (2,) or not np.less(*np.asarray(ends)):
        raise InputError(f"interval must be two plain numbers low < high, not {interval}.")
    low, high = map(float, np.asarray(ends))
    return Sobolev(order, (low, high))


def bessel_potential(order: float, dimension: int) -> Kernel:
    """The kernel with the spectrum (2π)^(−d) (1 + ‖ω‖²)^(−order), for any real order above d/2.

    Its space is the Sobolev space of that order on ℝ^d, under an equivalent norm. Its value is
    2^(1−s) t^ν K_ν(t) / ((2π)^(d/2) Γ(s)), with s the order, ν = s − d/2 and t = ‖x − y‖.

    >>> round(float(jk.bessel_potential(1, 1)(0.0, 0.0)), 4)
    0.5
    """
    dimension, value = whole_number(dimension, "dimension", 1), as_numbers(order, "order")
    if not is_concrete(value) or value.ndim or not float(value) > dimension / 2:
        raise InputError(
            f"order must be a plain number above dimension/2 = {dimension / 2:g}, but is {order}. "
            "At lower orders the value at a point is unbounded, so the space has no kernel."
        )
    return BesselPotential(float(value), dimension)
