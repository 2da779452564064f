"""The rate of Britain's coal-mining disasters, from yearly counts, under the Poisson loss.

    python examples/coal_disasters.py [coal.csv]

The file has a header and the columns year, disasters; Jarrett (1979) collected the dates. Without
one, the counts are made up.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import jaxkern as jk

if len(sys.argv) > 1:
    years, counts = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1).T
else:
    years = np.arange(1851.0, 1963.0)
    counts = np.random.default_rng(0).poisson(2 - 1.1 * np.tanh((years - 1890) / 8))

model = jk.learn(1.0 * jk.matern(2.5, 15.0), years, counts, loss=jk.losses.poisson())
low, high = model.predictive(years).interval(0.9)
print(model.kernel)
print(f"{np.mean((low <= counts) & (counts <= high)):.0%} of the years lie in their 90% intervals")

figure, ax = plt.subplots(figsize=(8, 3.5), layout="constrained")
ax.fill_between(years, low, high, step="mid", color="0.9", label="90% of counts")
jk.plot.model(model, label="rate", ax=ax)
ax.set(xlabel="year", ylabel="disasters")
figure.savefig("coal_disasters.png", dpi=120)
