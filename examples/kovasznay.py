"""Kovasznay's flow behind a grid: the steady Navier-Stokes equations at Re = 40, from rest.

The unknown has three outputs: two of velocity, and the pressure. With the argument `learn`, their
lengthscales start at 1 and are learned.
"""

import sys

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxkern as jk

jax.config.update("jax_enable_x64", True)

REYNOLDS, LOW, HIGH = 40, [-0.5, -0.5], [1.0, 1.5]
RATE = REYNOLDS / 2 - np.sqrt(REYNOLDS**2 / 4 + 4 * np.pi**2)


def exact(x):
    decay, angle = jnp.exp(RATE * x[0]), 2 * np.pi * x[1]
    across = RATE / (2 * np.pi) * decay * jnp.sin(angle)
    return jnp.array([1 - decay * jnp.cos(angle), across, (1 - decay**2) / 2])


def navier_stokes(u, x):
    slopes = jax.jacfwd(u)(x)
    momentum = slopes[:2] @ u(x)[:2] + slopes[2] - jk.pde.laplacian(u)(x)[:2] / REYNOLDS
    return jnp.append(momentum, jnp.trace(slopes[:2]))


inside, edge = jk.pde.box(LOW, HIGH, 400, 100)
equations = [
    jk.pde.equation(navier_stokes, inside),
    jk.pde.equation(lambda u, x: (u(x) - exact(x))[:2], edge),
    jk.pde.equation(lambda u, x: (u(x) - exact(x))[2], edge[:1]),
]
learn = sys.argv[1:] == ["learn"]
k = jk.outputs.independent(*3 * [jk.gaussian(1.0 if learn else 0.5)])
flow = jk.pde.solve(k, equations, learn=learn)

X = np.random.default_rng(0).uniform(LOW, HIGH, (2000, 2))
errors = flow.predict(X) - jax.vmap(exact)(X)
velocity_error = np.sqrt(np.mean(np.sum(errors[:, :2] ** 2, axis=1)))
pressure_error = np.sqrt(np.mean(errors[:, 2] ** 2))
print(flow.kernel)
print(f"RMS error {velocity_error:.1e} in velocity and {pressure_error:.1e} in pressure")

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.8), layout="constrained")
jk.plot.field(flow, output=(0, 1), ax=left).set_title("velocity")
jk.plot.field(flow, output=2, ax=right).set_title("pressure")
figure.savefig("kovasznay.png", dpi=120)
