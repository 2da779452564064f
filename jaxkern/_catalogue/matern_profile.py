"""m(t) = 2^(1−ν)/Γ(ν) z^ν K_ν(z) with z = √t, and its exact derivatives, also at t = 0.

Differentiating through √t gives NaN at 0, and the usual guards give wrong second derivatives.
But d/dt z^ν K_ν(z) = −z^(ν−1) K_(ν−1)(z)/2, so each derivative in t is a function of the same
family. It is a primitive because a `custom_jvp` loses its rule under nested gradients in a scan.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.scipy.special import gammaln
from jaxtyping import Array

from jaxkern._runtime.arithmetic import exp, log, log1p

_HIGHEST_CLOSED_FORM = 12.5


def matern_profile(t: Array, nu: float | Array) -> Array:
    has_closed_form = isinstance(nu, float) and nu % 1 == 0.5 and nu <= _HIGHEST_CLOSED_FORM

    def profile(t: Array) -> Array:
        order = jnp.broadcast_to(jnp.asarray(nu, t.dtype), t.shape)
        closed = nu if has_closed_form else None
        return _profile.bind(t, order, closed=closed, has_loop=closed is None, in_t=0, in_nu=0)

    if has_closed_form:
        return profile(t)
    # At high orders this cancels the rounding of the constant factor.
    return profile(t) / profile(jnp.zeros((), t.dtype))


def _derivative(
    t: Array, nu: Array, *, closed: Any, has_loop: bool, in_t: int, in_nu: int
) -> Array:
    """The profile, differentiated `in_t` times in t and `in_nu` times in ν."""
    if not has_loop:
        return _half_integer(jnp.sqrt(t), closed, in_t)
    shifted = functools.partial(_any_order, jnp.sqrt(t), nu, in_t)
    for _ in range(in_nu):
        shifted = functools.partial(_differentiate, shifted)
    return shifted(jnp.zeros_like(nu))


def _differentiate(fn: Any, at: Array) -> Array:
    return jax.jvp(fn, (at,), (jnp.ones_like(at),))[1]


def _half_integer(z: Array, nu: float, in_t: int) -> Array:
    """z^(p+½) K_(p+½)(z) is a reverse Bessel polynomial times e^(−z), and K_(−μ) is K_μ."""
    p = int(nu) - in_t
    degree = p if p >= 0 else -p - 1
    factor = (-0.5) ** in_t / _reverse_bessel(int(nu))[-1]
    z = jnp.minimum(z, -1.5 * math.log(jnp.finfo(z.dtype).tiny))  # Else ∞ × 0 far away.
    polynomial = jnp.zeros_like(z)
    for coefficient in _reverse_bessel(degree):
        polynomial = polynomial * z + factor * coefficient
    value = polynomial * exp(-z)
    if p >= 0:
        return value
    pole = 2 * degree + 1
    return jnp.where(z < _pole_radius(pole, z.dtype), 0, value / z**pole)


def _reverse_bessel(degree: int) -> list[float]:
    """The coefficients of θ_degree, highest power first."""
    return [
        math.comb(degree + j, 2 * j) * float(math.prod(range(1, 2 * j, 2)))
        for j in range(degree + 1)
    ]


def _pole_radius(pole: Any, dtype: np.dtype) -> Array:
    """Within this z, a derivative that grows as z^(−pole) counts as 0.

    In every derivative of the kernel that exists, it is multiplied by a higher power of z.
    """
    limits = jnp.finfo(dtype)
    overflow = exp(0.85 * math.log(limits.tiny) / jnp.asarray(pole, dtype))
    return jnp.maximum(float(limits.eps) ** 2, overflow)


def _any_order(z: Array, nu: Array, in_t: int, shift: Array) -> Array:
    """Derivative number `in_t` in t of the profile of order `nu + shift`, around shift = 0."""
    eps = float(jnp.finfo(z.dtype).eps)
    mu = nu - in_t
    is_pole = (mu <= 0) & (z < _pole_radius(jnp.maximum(-2 * mu, eps), z.dtype))
    # Here the integrand is too wide for its nodes, but two terms of the series are exact.
    is_tiny = (mu > 0) & (mu < 3) & (z < math.sqrt(eps) / 8)
    safe_z = jnp.clip(jnp.where(is_pole | is_tiny, 1, z), eps**2, 1 / eps)
    log_scale, integral = bessel_integral(safe_z, mu, shift)
    value = exp(log_scale - gammaln(nu + shift)) * integral

    order = jnp.where(is_tiny, mu, 1) + shift
    is_rough = (mu < 0.95) & is_tiny & (z > 0)
    rough = jnp.where(is_rough, order, 0.5)
    log_cusp = (
        gammaln(1 - rough) - gammaln(1 + rough) + 2 * rough * log(jnp.where(is_rough, z / 2, 1))
    )
    series = exp(gammaln(order) - gammaln(nu + shift)) * (1 - jnp.where(is_rough, exp(log_cusp), 0))
    return (-0.25) ** in_t * jnp.where(is_pole, 0, jnp.where(is_tiny, series, value))


def bessel_integral(z: Array, mu: Array, shift: Array) -> tuple[Array, Array]:
    """2 (z/2)^μ K_μ(z) at μ = `mu + shift`, as a logarithmic scale and a factor.

    The trapezoid rule on 2 K_a(z) = ∫ exp(a u − z cosh u) du converges geometrically. The nodes
    span the window around the peak, u = asinh(a/z), in which the integrand is above rounding.
    """
    eps = float(jnp.finfo(z.dtype).eps)
    nodes, depth = (128 if z.dtype == jnp.float64 else 48), -math.log(eps)
    a = jnp.maximum(jnp.abs(mu), eps)
    c = jnp.hypot(a, z)
    excess = z * z / (c + a)  # c − a
    right = jnp.arccosh(1 + depth / c)
    left = jnp.minimum(jnp.arccosh(1 + depth / excess), depth / a + jnp.sqrt(2 * depth / a))
    step = (left + right) / nodes
    log_half_z, log_peak = log(z / 2), log((a + c) / 2)
    sign = jnp.where(mu < 0, -jnp.ones_like(z), 1)
    log_middle = jnp.where(mu < 0, 2 * log_half_z - log_peak, log_peak)

    def add_node(total: Array, position: Array) -> tuple[Array, None]:
        s = position * step - left
        grown = exp(s)
        fall = excess * (0.5 * (grown - 1) ** 2 / grown) + a * (grown - 1 - s)
        return total + exp(shift * (sign * s + log_middle) - fall), None

    positions = jnp.arange(nodes, dtype=z.dtype) + 0.5
    total = jax.lax.scan(add_node, jnp.zeros_like(z), positions, unroll=4)[0]
    constant = a * log(a) - a
    varying = a * log1p(excess / (2 * a)) - excess + 2 * jnp.minimum(mu, 0) * log_half_z
    return constant, exp(varying) * step * total


def _batch(operands: Any, axes: Any, **orders: Any) -> tuple[Array, int]:
    pairs = list(zip(operands, axes, strict=True))
    size = next(operand.shape[axis] for operand, axis in pairs if axis is not None)
    return _profile.bind(*(batching.bdim_at_front(*pair, size) for pair in pairs), **orders), 0


def _tangent_in_t(tangent: Array, t: Array, nu: Array, *, in_t: int, **rest: Any) -> Array:
    return tangent * _profile.bind(t, nu, in_t=in_t + 1, **rest)


def _tangent_in_nu(tangent: Array, t: Array, nu: Array, *, in_nu: int, **rest: Any) -> Array:
    return tangent * _profile.bind(t, nu, in_nu=in_nu + 1, **rest)


_profile = Primitive("matern_profile")
_profile.cost = lambda closed, **_: 10 if closed else 1000  # type: ignore[attr-defined]
_profile.def_impl(_derivative)
_profile.def_abstract_eval(lambda t, nu, **orders: t)
ad.defjvp(_profile, _tangent_in_t, _tangent_in_nu)
batching.primitive_batchers[_profile] = _batch
mlir.register_lowering(_profile, mlir.lower_fun(_derivative, multiple_results=False))
