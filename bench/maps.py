"""Learning and predicting on the satellite image of Heaton et al. (2019), compilation included.

Every model has a linear trend and 30 neighbours. GPBoost's Vecchia approximation takes one term, so
the race is on a Matérn ½ with a lengthscale for each column.
"""

import time

import numpy as np
import scipy.stats

from bench.harness import DATA, Result, compare, has_data, jax_in_float64, rmse, timed


def satellite():
    table = np.loadtxt(DATA / "spatial/satellite.csv.gz", delimiter=",", skiprows=1)
    seen, hidden = table[table[:, 3] == 0], table[table[:, 3] == 1]
    # As copies, since GPBoost misreads a view of some columns.
    return [part.copy() for part in (seen[:, :2], seen[:, 2], hidden[:, :2], hidden[:, 2])]


def scores(mean, variance, truth):
    """The RMSE, the CRPS of a normal forecast, and the coverage of its 95% interval."""
    deviation, normal = np.sqrt(variance), scipy.stats.norm
    z = (truth - np.asarray(mean)) / deviation
    crps = deviation * (z * (2 * normal.cdf(z) - 1) + 2 * normal.pdf(z) - np.pi**-0.5)
    return rmse(mean, truth), float(crps.mean()), float(np.mean(np.abs(z) < normal.ppf(0.975)))


def measure(forecast):
    X, y, Z, truth = satellite()
    start = time.perf_counter()
    found = scores(*map(np.asarray, forecast(X, y, Z)), truth)
    note = "RMSE {:.3f}, CRPS {:.3f}, coverage {:.3f}".format(*found)
    return Result(time.perf_counter() - start, found, note=note)


def jaxkern(terms=1):
    jax_in_float64()
    import jaxkern as jk

    def forecast(X, y, Z):
        k = 1.0 * jk.matern(0.5, [1.0, 1.0])
        k = k if terms == 1 else k + 1.0 * jk.matern(1.5, [0.1, 0.1])
        hidden = jk.learn(k, X, y, trend=1, solver=jk.solvers.Vecchia(30)).predictive(Z)
        return hidden.mean, hidden.variance

    return measure(forecast)


def gpboost():
    from gpboost import GPModel

    def forecast(X, y, Z):
        plane = lambda X: np.column_stack([np.ones(len(X)), X])
        kernel = {"cov_function": "matern_ard", "cov_fct_shape": 0.5}
        model = GPModel(gp_coords=X, gp_approx="vecchia", num_neighbors=30, **kernel)
        model.fit(y, X=plane(X))
        hidden = model.predict(gp_coords_pred=Z, X_pred=plane(Z), predict_var=True)
        return hidden["mu"], hidden["var"]

    return measure(forecast)


def growth(rows):
    """A step of learning, a solve, and predictions with variances at a tenth as many points."""
    jax = jax_in_float64()
    import jaxkern as jk

    generator, k, solver = np.random.default_rng(0), 1.0 * jk.matern(1.5, 0.1), jk.solvers.Vecchia()
    X, Z = generator.random((rows, 2)), generator.random((rows // 10, 2))
    y = np.sin(30 * X).sum(axis=1) + 0.1 * generator.normal(size=rows)

    def job():
        slope = jax.grad(jk.objectives.negative_log_likelihood)(k, X, y, 0.01, solver=solver)
        model = jk.ridge(k, X, y, 0.01, solver=solver)
        return model.predict(Z) + model.variance(Z) + sum(jax.tree.leaves(slope))

    return timed(job, repeats=1)


def draws():
    """The time is that of the draws, with compilation, and the memory that of the process."""
    jax_in_float64()
    import jaxkern as jk

    X, y, Z, _ = satellite()
    k = 6.0 * jk.matern(0.5, [0.15, 0.1])
    model = jk.ridge(k, X, y, 0.001, trend=1, solver=jk.solvers.Vecchia(30))
    result = timed(lambda: model.sample(Z, 20), repeats=0)
    ratio = np.mean(result.value.var(axis=0, ddof=1) / model.variance(Z))
    return Result(result.seconds, note=f"their variance is {ratio:.3f} of the model's")


def run(large, rate):
    if has_data(title := "The satellite image, a Matérn ½ plus a Matérn 3/2"):
        compare(title, {"jaxkern": jaxkern}, 2)


def run_race(large, rate):
    if has_data(title := "The satellite image, a Matérn ½"):
        compare(title, {"jaxkern": jaxkern, "gpboost": gpboost})


def run_draws(large, rate):
    if has_data(title := "20 draws at the satellite image's 42,740 clouded cells"):
        compare(title, {"jaxkern": draws})


def run_growth(large, rate):
    for rows in (200_000, 2_000_000) if large else (20_000, 200_000):
        compare(f"Vecchia on {rows:,} rows: a step, a solve and answers", {"jaxkern": growth}, rows)
