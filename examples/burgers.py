"""Burgers' equation u_t + u u_x = ν u_xx, with u(x, 0) = −sin πx and u(±1, t) = 0.

At ν = 0.02 it is compared with the Cole-Hopf formula. Given the path of a table with the columns
t,x,u, such as that of Raissi, Perdikaris and Karniadakis, it is compared with that at ν = 0.01/π.
"""

import sys

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxkern as jk
from jaxkern.pde import partial

jax.config.update("jax_enable_x64", True)


def cole_hopf(x, t, nu):
    nodes, weights = np.polynomial.hermite.hermgauss(100)
    shifted = np.pi * (x[:, None] - np.sqrt(4 * nu * t[:, None]) * nodes)
    heat = weights * np.exp(-np.cos(shifted) / (2 * np.pi * nu))
    return -(heat * np.sin(shifted)).sum(axis=1) / heat.sum(axis=1)


def zoom(p):
    """Coordinates in which the thin shock at x = 0 is wide."""
    return jnp.array([jnp.arcsinh(100 * p[0]) / np.arcsinh(100), p[1]])


if len(sys.argv) > 1:
    t, x, truth = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1).T
    nu, k = 0.01 / np.pi, jk.warp(jk.gaussian([0.1, 0.12]), zoom)
    inside, edge = jk.pde.box([-1, 0], [1, 1], 1800, 400)
    for points in inside, edge:  # Spread them evenly in the zoomed coordinates.
        points[:, 0] = np.sinh(points[:, 0] * np.arcsinh(100)) / 100
else:
    x, t = (axis.ravel() for axis in np.meshgrid(np.linspace(-1, 1, 80), np.linspace(0, 1, 30)))
    nu, k = 0.02, jk.gaussian([0.035, 0.236])
    inside, edge = jk.pde.box([-1, 0], [1, 1], 1000, 300)
    truth = cole_hopf(x, t, nu)


def burgers(u, p):
    return partial(u, 1)(p) + u(p) * partial(u, 0)(p) - nu * partial(u, 0, 0)(p)


edge = edge[edge[:, 1] < 1]  # Nothing is known at the final time.
known = jk.pde.equation(lambda u, p: u(p) + jnp.sin(jnp.pi * p[0]), edge)
solution = jk.pde.solve(k, [jk.pde.equation(burgers, inside), known], steps=12)

found = solution.predict(np.column_stack([x, t]))
error = np.sqrt(np.mean((found - truth) ** 2))
print(f"ν = {nu:.4f}: RMS error {error:.1e} after {solution.report.steps} steps")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3), sharey=True, layout="constrained")
jk.plot.field(solution, ax=left).set(xlabel="x", ylabel="t")
limit = np.abs(found - truth).max()
errors = right.tripcolor(x, t, found - truth, cmap="RdBu_r", vmin=-limit, vmax=limit)
figure.colorbar(errors, label="error")
right.set_xlabel("x")
figure.savefig("burgers.png", dpi=120)
