"""Wide networks trained by gradient descent, beside the prediction of their tangent kernel.

At infinite width, a network that starts at f₀ ends at f₀ plus the kernel's interpolant of y − f₀
(Lee et al., 2019). With f₀ taken off its output, every network ends at the interpolant of y.
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxkern as jk
from jaxkern.neural import dense, ntk, relu

X = np.array([-2.5, -1.4, -0.3, 0.6, 1.5, 2.6])
y, grid = np.sin(1.5 * X), np.linspace(-4, 4, 200)
k = ntk(dense(1.5, 1.5), relu(), dense())
limit = jk.ridge(k, X, y, penalty=0.0).predict(grid)
rate = 1 / np.linalg.eigvalsh(jk.gram(k, X))[-1]


def network(weights, x):
    """The finite network of `k`. Its weights start as standard normals."""
    slopes, offsets, readout = weights
    return jax.nn.relu(1.5 * (jnp.outer(x, slopes) + offsets)) @ readout / len(readout) ** 0.5


@jax.jit
def trained(start):
    output = lambda weights, x: network(weights, x) - network(start, x)
    gradient = jax.grad(lambda weights: jnp.sum((output(weights, X) - y) ** 2) / 2)
    return output(jax.lax.fori_loop(0, 1500, lambda _, w: w - rate * gradient(w), start), grid)


generator = np.random.default_rng(0)
figure, axes = plt.subplots(1, 2, figsize=(8, 3), sharey=True, layout="constrained")
for ax, width in zip(axes, [64, 4096], strict=True):
    curves = np.array([trained(generator.normal(size=(3, width))) for _ in range(4)])
    print(f"Width {width}: RMS gap to the kernel {np.mean((curves - limit) ** 2) ** 0.5:.3f}")
    ax.plot(grid, curves.T, "C0", linewidth=1)[0].set_label("four trained networks")
    ax.plot(grid, limit, "k--", label="tangent kernel")
    ax.plot(X, y, "C1o", label="data")
    ax.set(title=f"width {width:,}", xlabel="x")
axes[1].legend(fontsize="small")
figure.savefig("wide_network.png", dpi=120)
