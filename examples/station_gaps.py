"""Fill the gaps in the daily temperatures of some weather stations, with error bands.

    python examples/station_gaps.py [stations.csv]

The file has a header and the columns station, lon, lat, day, tmax, test; test is 1 in a row to
hide. Without one, a small record is made up. On 137 stations by 1,461 days it takes some minutes.
"""

import sys

import jax
import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import gaussian_filter

import jaxkern as jk

jax.config.update("jax_enable_x64", True)

if len(sys.argv) > 1:
    rows = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1)
    _, first, station = np.unique(rows[:, 0], return_index=True, return_inverse=True)
    places, (days, day) = rows[first, 1:3], np.unique(rows[:, 3], return_inverse=True)
    tmax, test = np.full((2, len(places), len(days)), np.nan)
    tmax[station, day], test[station, day] = rows[:, 4:].T
else:
    rng, days = np.random.default_rng(0), np.arange(120.0)
    east, north = rng.integers(40, size=(2, 16))
    places = np.column_stack([east / 2 - 100, north / 3 + 32])
    weather = 500 * gaussian_filter(rng.normal(size=(40, 40, 120)), (10, 10, 1.5), mode="wrap")
    tmax = 50 + days / 5 - north[:, None] / 3 + weather[east, north] + rng.normal(size=(16, 120))
    test = abs(days - rng.integers(15, 105, (16, 1))) < 10  # Each station is down for 19 days.

is_seen, is_hidden = test == 0, test == 1  # A day with no record is neither.
X = jk.grid(places, days, observed=is_seen)
k = 300 * jk.tensor(jk.matern(0.5, 30), jk.matern(0.5, 5))
model = jk.learn(k, X, tmax, 2.0, mean=tmax[is_seen].mean())

print(model.kernel)
print(f"RMSE in the gaps: {np.sqrt(np.mean((model.predict(X) - tmax)[is_hidden] ** 2)):.2f} °F")

tested = np.flatnonzero(is_hidden.any(axis=1))
shown = tested[[0, len(tested) // 2, -1]]
filled = model.predictive(jk.grid(places[shown], days))
low, high = filled.interval(0.95)
figure, axes = plt.subplots(len(shown), figsize=(9, 6), layout="constrained")
for row, (ax, own) in enumerate(zip(axes, shown, strict=True)):
    seen, hidden = is_seen[own], is_hidden[own]
    ax.fill_between(days, low[row], high[row], alpha=0.25, linewidth=0, label="95% interval")
    ax.plot(days, filled.mean[row], label="mean")
    ax.plot(days[seen], tmax[own, seen], "k.", label="seen")
    ax.plot(days[hidden], tmax[own, hidden], "C3x", label="hidden")
    start, stop = max(days[0], days[hidden][0] - 25), min(days[-1], days[hidden][-1] + 25)
    near = (start <= days) & (days <= stop)
    ax.set(xlim=(start, stop), ylim=(low[row, near].min() - 2, high[row, near].max() + 2))
    ax.set_title(f"{-places[own, 0]:.1f}° W, {places[own, 1]:.1f}° N", fontsize="medium")
figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=4)
figure.supxlabel("day")
figure.supylabel("daily maximum, °F")
figure.savefig("station_gaps.png", dpi=120)
