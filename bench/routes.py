"""`ridge`, `learn` and `fit` on real data by a CPU's routes and by a T4's, which must agree.

Both run on this machine, in float64, so the times say nothing about a GPU.
"""

import contextlib

import numpy as np

from bench.harness import DATA, Result, has_data, isolated, jax_in_float64, rmse, uci


def co2(jk):
    years, ppm = np.loadtxt(DATA / "co2" / "monthly.csv", delimiter=",", skiprows=1).T
    seasons = 2**2 * jk.gaussian(100) * jk.periodic(jk.fixed(1), 1)
    k = (
        50**2 * jk.gaussian(50)
        + seasons
        + 0.5**2 * jk.rational_quadratic()
        + 0.1**2 * jk.gaussian(0.1)
    )
    solver = jk.solvers.ConjugateGradient()
    learned = jk.learn(k, years, ppm, 0.01, mean=ppm.mean())
    solved = jk.ridge(learned.kernel, years, ppm, learned.penalty, mean=ppm.mean(), solver=solver)
    models = {"learn": learned, "ridge, iterative": solved, "fit": jk.fit(years, ppm)}
    return models, years, ppm


def kin40k(jk):
    X, y, X_test, y_test = uci("kin40k", 0)
    learned = jk.learn(1.0 * jk.matern(1.5, np.ones(8)), X[:2100], y[:2100], steps=6)
    ridge = lambda solver: jk.ridge(
        learned.kernel, X[:4000], y[:4000], learned.penalty, solver=solver
    )
    models = {
        "learn, 2,100 rows": learned,
        "ridge, iterative, 4,000 rows": ridge(jk.solvers.ConjugateGradient(tolerance=1e-5)),
        "ridge, Nystrom, 4,000 rows": ridge(jk.solvers.Nystrom(600)),
        "fit, 600 rows": jk.fit(X[:600], y[:600]),
    }
    return models, X_test, y_test


def predictions(work, is_accelerator):
    jax_in_float64()
    import jaxkern as jk
    from jaxkern._runtime.device import Device, imitating

    with imitating(Device("gpu", 11.8e9)) if is_accelerator else contextlib.nullcontext():
        models, X, y = work(jk)
        return Result(0.0, ({name: np.asarray(m.predict(X)) for name, m in models.items()}, y))


def run(large, rate):
    for work in (co2, kin40k) if has_data("routes") else ():
        (cpu, y), (accelerator, _) = (isolated(predictions, work, side).value for side in (0, 1))
        print(f"\n{work.__name__}: the RMSE by each route, and the largest difference over std(y)")
        for name in cpu:
            difference = np.abs(cpu[name] - accelerator[name]).max() / y.std()
            errors = "".join(f"{rmse(side[name], y):10.6f}" for side in (cpu, accelerator))
            print(f"{name:32}{errors}{difference:10.1e}")
            assert difference < 1e-3, name
