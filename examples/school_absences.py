"""Days of absence from school, which vary far more than Poisson's distribution allows.

    python examples/school_absences.py [quine.csv]

The file has a header, four categories and then the days, as in Aitkin (1978). Without one, the
pupils are made up.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import jaxkern as jk

if len(sys.argv) > 1:
    cells = np.loadtxt(sys.argv[1], str, delimiter=",", skiprows=1).T
    groups = np.column_stack([np.unique(column, return_inverse=True)[1] for column in cells[:-1]])
    days = cells[-1].astype(int)
else:
    rng = np.random.default_rng(0)
    groups = rng.integers(0, [2, 2, 4, 2], (146, 4))
    days = rng.poisson(np.exp(2.2 + groups @ [0.6, 0, 0.2, -0.3]) * rng.gamma(1.4, 1 / 1.4, 146))

figure, axes = plt.subplots(1, 2, figsize=(9, 3.2), sharey=True, layout="constrained")
for ax, name in zip(axes, ["poisson", "negative_binomial"], strict=True):
    loss = getattr(jk.losses, name)()
    model = jk.learn(0.3 * jk.categorical(), groups, days, loss=loss, mean=np.log(days.mean()))
    found = model.predictive(groups)
    (low, high), order = found.interval(0.9), np.argsort(found.mean)
    share = np.mean((low <= days) & (days <= high))
    print(f"{model.loss}: the 90% intervals hold {share:.0%} of the pupils")
    ax.fill_between(range(len(days)), low[order], high[order], alpha=0.3, label="90% interval")
    ax.plot(days[order], "k.", markersize=4, label="pupil")
    ax.set(title=f"{name}: {share:.0%} inside", xlabel="pupils, by expected days")
axes[0].set(ylabel="days absent")
axes[0].legend()
figure.savefig("school_absences.png", dpi=120)
