"""Quantiles of the acceleration of a helmet in a crash, whose noise changes with time.

    python examples/motorcycle_quantiles.py [mcycle.csv]

The file has a header and the columns times, accel, as in Silverman (1985). Without one, the crash
is made up.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import jaxkern as jk

if len(sys.argv) > 1:
    times, acceleration = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1).T
else:
    rng = np.random.default_rng(0)
    times = rng.uniform(2, 58, 133)
    bump = lambda centre, width: np.exp(-(((times - centre) / width) ** 2))
    acceleration = (
        40 * bump(31, 5) - 120 * bump(21, 5) + (2 + 30 * bump(30, 14)) * rng.normal(size=133)
    )

figure, ax = plt.subplots(figsize=(8, 3.5), layout="constrained")
for level in 0.1, 0.5, 0.9:
    loss = jk.losses.quantile(level)
    model = jk.learn(500.0 * jk.matern(2.5, 8.0), times, acceleration, loss=loss)
    print(
        f"level {level}: {np.mean(acceleration < model.predict(times)):.0%} of the rows lie below"
    )
    jk.plot.model(model, label=f"{level:.0%} quantile", ax=ax)
ax.set(xlabel="time (ms)", ylabel="acceleration (g)")
figure.savefig("motorcycle_quantiles.png", dpi=120)
