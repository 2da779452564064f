"""Find the heat source f in −u″ = f, u(0) = u(1) = 0, from noisy readings of the temperature u."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxkern as jk

jax.config.update("jax_enable_x64", True)


def temperature(x):
    return jnp.sin(jnp.pi * x) + 0.15 * jnp.sin(3 * jnp.pi * x)


def source(u, x):
    return -jk.pde.laplacian(u)(x)


X, grid = np.linspace(0.02, 0.98, 40), np.linspace(0, 1, 200)
readings = temperature(X) + 0.005 * np.random.default_rng(0).normal(size=len(X))
equations = [
    jk.pde.equation(lambda u, x, reading: u(x) - reading, X, data=readings, noise=0.005**2),
    jk.pde.equation(lambda u, x: u(x), [0.0, 1.0]),
]
model = jk.pde.solve(1.0 * jk.gaussian(0.3), equations, learn=True)

# The source is a linear measurement of u, so it comes with error bars.
query = jk.at(grid, source)
found, band = model.predict(query), 2 * np.sqrt(model.variance(query))
truth = jax.vmap(lambda x: source(temperature, x))(grid)
print(f"Relative error of the source: {np.linalg.norm(found - truth) / np.linalg.norm(truth):.3f}")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3), layout="constrained")
jk.plot.model(model, X, readings, ax=left).set_ylabel("temperature")
right.fill_between(grid, found - band, found + band, alpha=0.25, label="two deviations")
right.plot(grid, found, label="recovered")
right.plot(grid, truth, "k:", label="truth")
right.set(xlabel="x", ylabel="source")
right.legend()
figure.savefig("source_term.png", dpi=120)
