"""Map cadmium in the soil with the help of nickel and zinc, which are cheaper to measure.

    python examples/cokriging.py [table]

The table has a header and the columns Xloc,Yloc,Cd,Ni,Zn,test, as for the Jura data of Atteia,
Dubois and Webster (1994). At the test sites only nickel and zinc are known. Without a table, the
soil is invented.
"""

import sys

import jax
import matplotlib.pyplot as plt
import numpy as np

import jaxkern as jk

jax.config.update("jax_enable_x64", True)


def invent(count=100):
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 5, (count, 2))
    root = np.linalg.cholesky(np.exp(-np.linalg.norm(X[:, None] - X, axis=2)))
    fields = root @ rng.normal(size=(count, 3)) @ [[0.6, 0.4, 0.4], [0.1, 0.2, 0], [0.1, 0, 0.1]]
    metals = [1, 20, 70] * np.exp(fields + 0.05 * rng.normal(size=(count, 3)))
    return np.column_stack([X, metals, np.arange(count) % 3 == 0])


table = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1) if sys.argv[1:] else invent()
X, truth, is_test = table[:, :2], table[:, 2], table[:, 5] == 1
y = np.log(table[:, 2:5])
y[is_test, 0] = np.nan
mean = np.nanmean(y, axis=0)

alone = jk.learn(1.0 * jk.matern(0.5), X[~is_test], y[~is_test, 0], mean=mean[0])
k = jk.outputs.coregional(jk.matern(0.5), 3, rank=2)
together = jk.learn(k, X, y, weights=~np.isnan(y), mean=mean)

found = np.exp([alone.predict(X[is_test]), together.predict(X[is_test])[:, 0]])
errors = np.abs(found - truth[is_test]).mean(axis=1)
print(f"mean absolute error of cadmium: {errors[0]:.3f} alone, {errors[1]:.3f} with the others")
scales = np.sqrt(np.diag(together.kernel.matrix))
print("its correlations with them:", (together.kernel.matrix[0] / scales / scales[0])[1:].round(2))

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
jk.plot.field(together, output=0, ax=left).set_title("log cadmium, and the test sites")
left.plot(*X[is_test].T, "w.", markersize=3)
right.axline((1, 1), slope=1, color="black", linewidth=0.5)
for values, label in zip(found, ("alone", "with nickel and zinc"), strict=True):
    right.plot(truth[is_test], values, ".", label=label)
right.set(xlabel="measured cadmium (mg/kg)", ylabel="predicted")
right.legend(loc="lower right", fontsize="x-small")
figure.savefig("cokriging.png", dpi=120)
