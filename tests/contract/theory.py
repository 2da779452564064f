"""The constructions, the Sobolev kernels, and kernels of feature maps."""

import equinox as eqx
import jax
import jax.numpy as jnp

import jaxkern as jk
from tests.contract.vectors import line, network, vectors


class Bump(eqx.Module):
    width: jax.Array

    def __call__(self, omega):
        return jnp.exp(-((self.width * omega) ** 2))


def rule():
    return jk.measures.lebesgue(-2.0, 2.0, 5)


def plane_wave(x, omega):
    return jnp.exp(jax.lax.complex(-(omega**2), omega * x))


def at_three_points(f, g):
    return sum(f(x) * g(x) for x in jnp.array([-1.0, 0.5, 1.0]))


CASES = {
    "center": lambda: (jk.center(jk.gaussian(0.8), rule()), line()),
    "from features": lambda: (jk.from_features(network()), vectors()),
    "from integral": lambda: (jk.from_integral(plane_wave, rule()), line()),
    "from spectrum": lambda: (jk.from_spectrum(Bump(jnp.ones(())), rule()), line()),
    "from Hilbert space": lambda: (
        jk.from_hilbert_space(lambda x: jnp.stack([x, jnp.cos(x)]), at_three_points),
        line(),
    ),
    "sobolev": lambda: (jk.sobolev(3) + jk.sobolev(2, interval=(-1, 1)), line()),
    "bessel potential": lambda: (jk.bessel_potential(3, 3), vectors()),
    "taylor": lambda: (jk.from_features(jk.features.taylor(jk.gaussian(0.9), 3)), vectors(2)),
    "fourier": lambda: (
        jk.from_features(jk.features.fourier(2.0 * jk.gaussian() * jk.cosine(0.2), 7, 3)),
        vectors(),
    ),
    "nystrom": lambda: (
        jk.from_features(jk.features.nystrom(jk.gaussian(0.7), [-1.0, 0.0, 0.0, 1.0])),
        line(),
    ),
    "mercer": lambda: (
        jk.from_features(jk.features.mercer(jk.gaussian(), jk.measures.normal([0, 0], 1, 3), 3)),
        vectors(2),
    ),
}
