"""Find the permeability a in Darcy's law, −∇·(a∇u) = 1, from 40 noisy values of the pressure u.

The unknown has two outputs, u and log a. The problem is that of Chen, Hosseini, Owhadi and Stuart
(2021), and the true u comes from finite differences.
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import scipy

import jaxkern as jk

jax.config.update("jax_enable_x64", True)

CELLS, NOISE = 200, 1e-3


def permeability(x, y):
    return 2 * np.cosh(np.sin(2 * np.pi * x) + np.sin(2 * np.pi * y))


def finite_differences():
    """The pressure, which is 0 on the edge, as a function of points."""
    nodes = np.linspace(0, 1, CELLS + 1)
    faces, same = (nodes[1:] + nodes[:-1]) / 2, scipy.sparse.eye(CELLS - 1)
    step = CELLS * scipy.sparse.diags([1.0, -1.0], [0, -1], (CELLS, CELLS - 1))
    matrix = 0
    for slope, x, y in (
        (scipy.sparse.kron(step, same), faces, nodes[1:-1]),
        (scipy.sparse.kron(same, step), nodes[1:-1], faces),
    ):
        matrix += slope.T @ scipy.sparse.diags(permeability(x[:, None], y).ravel()) @ slope
    values = scipy.sparse.linalg.spsolve(matrix.tocsc(), np.ones(matrix.shape[0]))
    grid = np.pad(values.reshape(CELLS - 1, -1), 1)
    return scipy.interpolate.RegularGridInterpolator((nodes, nodes), grid)


def darcy(w, x):
    slopes = jax.jacfwd(w)(x)  # The equation is divided by a, which leaves it less nonlinear.
    return slopes[0] @ slopes[1] + jk.pde.laplacian(w)(x)[0] + jnp.exp(-w(x)[1])


pressure, (inside, edge) = finite_differences(), jk.pde.box([0, 0], [1, 1], 400, 100)
wells = inside[:40]
readings = pressure(wells) + NOISE * np.random.default_rng(0).normal(size=len(wells))
equations = [
    jk.pde.equation(darcy, inside),
    jk.pde.equation(lambda w, x: w(x)[0], edge),
    jk.pde.equation(lambda w, x, value: w(x)[0] - value, wells, data=readings, noise=NOISE**2),
]
# The curvature of u follows 1/a, so its lengthscale is the shorter.
k = jk.outputs.independent(0.03**2 * jk.gaussian(0.1), 0.5**2 * jk.gaussian(0.15) + 1.0)
solution = jk.pde.solve(k, equations)

ticks = (np.arange(40) + 0.5) / 40
X = np.stack(np.meshgrid(ticks, ticks), axis=-1).reshape(-1, 2)
truth = np.column_stack([pressure(X), np.log(permeability(*X.T))])
found, deviation = solution.predict(X), np.sqrt(solution.variance(X))
errors = np.linalg.norm(found - truth, axis=0) / np.linalg.norm(truth, axis=0)
covered = np.mean(np.abs(found - truth) < 2 * deviation, axis=0)
print(f"relative error {errors[0]:.3f} in u and {errors[1]:.3f} in log a")
print(f"two deviations cover the true u at {covered[0]:.0%} of points, log a at {covered[1]:.0%}")

figure, axes = plt.subplots(1, 3, figsize=(12, 3.4), layout="constrained")
for ax, values, title in zip(axes, (truth, found), ("true log a", "found"), strict=False):
    image = ax.tricontourf(*X.T, values[:, 1], np.linspace(0.45, 2.05, 17), extend="both")
    ax.set(title=title, xlabel="x[0]", ylabel="x[1]")
axes[1].plot(*wells.T, "w.", scalex=False, scaley=False)
figure.colorbar(image, ax=axes[1])
line = slice(None, None, len(ticks) + 1)
middle, width = found[line, 1], 2 * deviation[line, 1]
axes[2].plot(ticks, truth[line, 1], "k--", label="true")
axes[2].plot(ticks, middle, label="found")
axes[2].fill_between(ticks, middle - width, middle + width, alpha=0.25, label="two deviations")
axes[2].set(title="log a along the diagonal", xlabel="x[0] = x[1]")
axes[2].legend(fontsize="small")
figure.savefig("darcy.png", dpi=120)
