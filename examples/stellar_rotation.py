"""Find a star's period of rotation from its light curve, in time linear in the rows.

    python examples/stellar_rotation.py [light_curve.csv]

The file has a header and the columns day, flux, error. Without one, the star is made up. Spots dim
a star as they turn towards us, and they come and go, so the wave drifts in phase and in size.
"""

import sys

import jax
import matplotlib.pyplot as plt
import numpy as np
import scipy.signal
import scipy.stats

import jaxkern as jk

jax.config.update("jax_enable_x64", True)  # Two minutes are a millionth of a date in days.

if len(sys.argv) > 1:
    day, flux, error = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1).T
else:
    rng = np.random.default_rng(0)
    day = np.arange(0, 27, 1 / 144)
    day = day[np.abs(day - 13.5) > 0.8]  # The satellite stops to send its data.
    spots = (1 + 0.4 * np.sin(day / 3)) * np.sin(2 * np.pi * day / 2.3 + 0.5 * np.cos(day / 4))
    error = np.full(len(day), 4.0)
    flux = 250 + 6 * spots + np.hypot(error, 2.0) * rng.normal(size=len(day))

# A flare is far from normal, and would draw the oscillator to itself.
is_calm = flux < np.median(flux) + 4 * scipy.stats.median_abs_deviation(flux, scale="normal")
day, flux, error = day[is_calm], flux[is_calm], error[is_calm]

# The likelihood has a peak at many periods, so the search starts at that of the periodogram.
periods = 1 / np.linspace(0.1, 10, 1000)
start = periods[np.argmax(scipy.signal.lombscargle(day, flux - flux.mean(), 2 * np.pi / periods))]

# An oscillator is the rotation, and a rough term takes small flares and the instrument's drift.
k = flux.var() / 10 * jk.oscillator(start, quality=10.0) + flux.var() / 10 * jk.matern(0.5, 0.1)
model = jk.learn(k, day, flux, errors=error, mean=flux.mean())

rotation = model.kernel.terms[0].kernel
print(f"{len(day):,} rows, solved by {model.solver}")
print(f"Period: {rotation.period:.3f} days, at a quality of {rotation.quality:,.0f}")
print(f"The periodogram peaks at {start:.3f} days")
print(f"A jitter of {model.penalty**0.5:.2f} adds to stated errors of about {np.median(error):.2f}")

grid = np.linspace(day[0], day[-1] + 3, 2000)
mean, deviation = model.predict(grid), model.variance(grid) ** 0.5
figure, ax = plt.subplots(figsize=(9, 3.5), layout="constrained")
ax.plot(day, flux, ".", color="0.7", markersize=1, zorder=0, label="measured")
ax.fill_between(grid, mean - 2 * deviation, mean + 2 * deviation, alpha=0.35, linewidth=0)
ax.plot(grid, mean, linewidth=1, label=f"period {rotation.period:.2f} days, with a 95% band")
ax.set(xlabel="day", ylabel="flux", ylim=flux.mean() + 4 * flux.std() * np.array([-1, 1]))
ax.legend(loc="upper right", markerscale=6, ncols=2)
figure.savefig("stellar_rotation.png", dpi=120)
