"""The acceleration of a helmet in a crash, with noise whose variance is learned as it changes.

    python examples/motorcycle_noise.py [mcycle.csv]

The file has a header and the columns times, accel, as in Silverman (1985). Without one, the crash
is made up.
"""

import sys

import equinox as eqx
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxkern as jk

if len(sys.argv) > 1:
    times, acceleration = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1).T
else:
    rng = np.random.default_rng(0)
    times = rng.uniform(2, 58, 133)
    bump = lambda centre, width: np.exp(-(((times - centre) / width) ** 2))
    noise = (2 + 30 * bump(32, 12)) * rng.normal(size=133)
    acceleration = 40 * bump(31, 5) - 120 * bump(21, 5) + noise


class BrokenLine(eqx.Module):
    heights: jnp.ndarray

    def __call__(self, t):
        return jnp.interp(t, jnp.linspace(0, 60, len(self.heights)), self.heights)


penalties = {"even noise": 100.0, "jk.varying": jk.varying(BrokenLine(jnp.zeros(7)), 100.0)}
figure, axes = plt.subplots(1, 2, figsize=(9, 3.2), sharey=True, layout="constrained")
for ax, (name, penalty) in zip(axes, penalties.items(), strict=True):
    model = jk.learn(1000.0 * jk.matern(2.5, 8.0), times, acceleration, penalty)
    before, during = model.noise([8.0, 30.0]) ** 0.5
    print(f"{name}: a deviation of {before:.1f} g before the impact, and {during:.1f} g during it")
    jk.plot.model(model, level=0.9, ax=ax)
    ax.set(title=name, xlabel="time (ms)", ylabel="acceleration (g)")
figure.savefig("motorcycle_noise.png", dpi=120)
