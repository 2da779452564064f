"""The kernel of a damped harmonic oscillator that white noise drives."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxkern._catalogue.stationary import Stationary
from jaxkern._errors import InputError
from jaxkern._kernel.base import Kernel
from jaxkern._parameters.parameter import positive_number
from jaxkern._runtime.arithmetic import exp

_SERIES = [1 / math.factorial(j) for j in range(22)]  # At π/2 the next term is below 2e-17.
_LONGEST_PHASE = 1e3  # At critical damping nothing is left by then, and a square could overflow.


class Oscillator(Stationary):
    """The SHO term of Foreman-Mackey et al. (2017), scaled to a variance of 1."""

    period: Any
    quality: Any
    printed_name = "oscillator"
    highest_derivative = 1

    def column_settings(self, columns: int) -> tuple[Array, ...]:
        if columns != 1:
            raise InputError(
                f"oscillator is a kernel on a line, but the points have {columns} columns. Give it "
                "one of them with jk.select."
            )
        return (2 * math.pi / self.period[None],)

    def _term(self, offset: Array, *settings: Array) -> Array:
        # Unlike abs or sign, this has the right second derivative of the kernel at 0.
        return jnp.where(offset < 0, -offset, offset) * settings[0]

    def _profile(self, total: Array) -> Array:
        damping = 0.5 / self.quality
        cosine, sine = damped_waves(total, damping)
        return cosine + damping * sine


@jax.custom_jvp
def damped_waves(phase: Array, damping: Array) -> tuple[Array, Array]:
    """e^(−γθ) cos ηθ and e^(−γθ) sin(ηθ)/η, for the phase θ ≥ 0, the damping γ and η² = 1 − γ².

    Both are analytic in η², so their series passes smoothly through γ = 1. Once whole cycles are
    taken off it serves every wave, and a CPU sums it several times faster than it calls `sin`.
    """
    squared = (1 - damping) * (1 + damping)
    swings, rate = squared > 0, jnp.sqrt(jnp.where(squared == 0, 1, jnp.abs(squared)))
    is_series = swings | (squared * phase * phase > -(math.pi**2))
    cycle = 2 * math.pi / rate
    whole_cycles = jnp.where(swings, jnp.round(phase / cycle), 0) * cycle
    half = jnp.where(is_series, phase - whole_cycles, 0) / 2
    half = jnp.clip(half, -cycle, jnp.where(squared == 0, _LONGEST_PHASE, cycle))
    cosine, sine = (_polynomial(_SERIES[first::2], -squared * half * half) for first in (0, 1))
    sine *= half
    # Overdamped, the slow decay γ − |η| is taken as 1/(γ + |η|), which does not cancel.
    decay = phase * jnp.where(is_series, damping, 1 / (damping + rate))
    fast = exp(-2 * rate * phase)
    # XLA stores a quotient, where it would sum the series again for each use of a product. Without
    # the added nothing it would make a product of this one.
    tiny = float(jnp.finfo(decay.dtype).tiny)
    growth = exp(jnp.minimum(decay, -0.45 * math.log(tiny))) + tiny
    return (
        jnp.where(is_series, 1 - 2 * squared * sine * sine, (1 + fast) / 2) / growth,
        jnp.where(is_series, 2 * sine * cosine, (1 - fast) * (0.5 / rate)) / growth,
    )


@damped_waves.defjvp
def _damped_waves_jvp(primals: Any, tangents: Any) -> Any:
    (phase, damping), (cosine, sine) = primals, damped_waves(*primals)
    squared = (1 - damping) * (1 + damping)
    is_near = (jnp.abs(squared) * phase * phase < 0.1) & (phase < _LONGEST_PHASE)
    near = jnp.where(is_near, phase, 0)
    coefficients = [(2 * j + 2) / math.factorial(2 * j + 3) for j in range(7)]
    bend = jnp.where(  # (sine − θ cosine)/η², which cancels near ηθ = 0.
        is_near,
        exp(-damping * near) * near**3 * _polynomial(coefficients, -squared * near * near),
        (sine - phase * cosine) / jnp.where(squared == 0, 1, squared),
    )
    in_phase, in_damping = tangents
    return (cosine, sine), (
        -(damping * cosine + squared * sine) * in_phase
        + phase * (damping * sine - cosine) * in_damping,
        (cosine - damping * sine) * in_phase + (damping * bend - phase * sine) * in_damping,
    )


def _polynomial(coefficients: list[float], z: Array) -> Array:
    return functools.reduce(lambda total, c: total * z + c, reversed(coefficients), 0 * z)


def oscillator(period: Any = 1.0, quality: Any = 1.0) -> Kernel:
    """exp(−ωτ/2Q) (cos ηωτ + sin(ηωτ)/2ηQ) on a line: a wave that slowly loses its phase.

    Here τ = |x − y|, ω = 2π/period, Q is the quality and η = √(1 − 1/4Q²). The wave keeps its phase
    for about Q/π periods. At Q = ½ it is a Matérn 3/2, and below that it decays without swinging.
    Its functions have one derivative, and `solvers.StateSpace` takes it in linear time.

    >>> round(float(jk.oscillator(period=2.0, quality=10.0)(0.0, 2.0)), 4)
    0.7301
    """
    return Oscillator(positive_number(period, "period"), positive_number(quality, "quality"))
