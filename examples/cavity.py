"""Steady flow at Re = 100 in a square cavity, driven by its sliding lid.

It is compared with the horizontal velocities that Ghia, Ghia and Shin (1982) found on the vertical
line through the middle.
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxkern as jk

jax.config.update("jax_enable_x64", True)

REYNOLDS = 100
HEIGHTS, GHIA = np.array([[0.1719, 0.4531, 0.5, 0.8516], [-0.1015, -0.2109, -0.2058, 0.2315]])


def navier_stokes(u, x):
    slopes = jax.jacfwd(u)(x)
    momentum = slopes[:2] @ u(x)[:2] + slopes[2] - jk.pde.laplacian(u)(x)[:2] / REYNOLDS
    return jnp.append(momentum, jnp.trace(slopes[:2]))


def crowded(t):
    """Towards the walls, where the flow changes fastest."""
    return (1 - np.cos(np.pi * t)) / 2


ticks, along = crowded(np.arange(1, 29) / 29), crowded((np.arange(40) + 0.5) / 40)
inside = np.stack(np.meshgrid(ticks, ticks), axis=-1).reshape(-1, 2)
walls = np.vstack([np.insert(along[:, None], axis, end, 1) for axis in (0, 1) for end in (0, 1)])
# The velocity jumps at the ends of the lid, which no smooth function can follow. So each row gets a
# noise that allows for the miss: about 1e-8 of its prior variance, where the default is 1e-12.
equations = [
    jk.pde.equation(navier_stokes, inside, noise=0.1),
    jk.pde.equation(lambda u, x: u(x)[:2] - jnp.array([x[1] == 1, 0]), walls, noise=1e-3),
    jk.pde.equation(lambda u, x: u(x)[2], [[0.5, 0.5]], noise=1e-3),
]
flow = jk.pde.solve(jk.outputs.independent(*3 * [1e5 * jk.gaussian(0.1)]), equations, steps=6)

middle = lambda heights: flow.predict(np.insert(heights[:, None], 0, 0.5, 1))[:, 0]
error = np.abs(middle(HEIGHTS) - GHIA).max()
print(f"largest difference from Ghia, Ghia and Shin: {error:.4f}")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
jk.plot.field(flow, [[0.02, 0.02], [0.98, 0.98]], output=(0, 1), ax=left).set_title("velocity")
right.plot(middle(heights := np.linspace(0, 1, 100)), heights, label="jaxkern")
right.plot(GHIA, HEIGHTS, "ko", label="Ghia, Ghia and Shin")
right.set(xlabel="horizontal velocity at x[0] = 0.5", ylabel="x[1]")
right.legend()
figure.savefig("cavity.png", dpi=120)
