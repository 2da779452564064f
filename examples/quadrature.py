"""Bayesian quadrature: an integral with an error bar, from a few values of the integrand."""

import jax
import matplotlib.pyplot as plt
import numpy as np
import scipy.integrate

import jaxkern as jk

jax.config.update("jax_enable_x64", True)


def integrand(x, y):
    return np.exp(np.sin(3 * x) * np.cos(2 * y))


truth = scipy.integrate.dblquad(integrand, 0, 1, 0, 1)[0]
area = jk.integral(jk.measures.lebesgue([0, 0], [1, 1], 20))
counts, errors, deviations, averages = [16, 64, 256], [], [], []
for count in counts:
    X, _ = jk.pde.box([0, 0], [1, 1], count, 0)
    y = integrand(*X.T)
    model = jk.learn(1.0 * jk.gaussian(0.3), X, y, jk.fixed(1e-10))
    errors.append(abs(model.predict(area)[0] - truth))
    deviations.append(np.sqrt(model.variance(area)[0]))
    averages.append(abs(y.mean() - truth))
    print(f"{count} points: error {errors[-1]:.1e}, predicted deviation {deviations[-1]:.1e}")

figure, ax = plt.subplots(figsize=(5, 3.5), layout="constrained")
ax.loglog(counts, averages, "s-", label="error of the plain average")
ax.loglog(counts, errors, "o-", label="error of Bayesian quadrature")
ax.loglog(counts, deviations, "k:", label="its predicted deviation")
ax.set(xlabel="values of the integrand", ylabel="error")
ax.set_xticks(counts, map(str, counts))
ax.minorticks_off()
ax.legend()
figure.savefig("quadrature.png", dpi=120)
