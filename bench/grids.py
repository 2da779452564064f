"""Grids in float64: a full one beside NumPy, one with gaps beside BoTorch, and real stations."""

import time

import numpy as np
import scipy.spatial

from bench.harness import DATA, Result, compare, has_data, jax_in_float64, rmse, timed

LENGTHSCALES, NOISE = (0.3, 20.0), 0.1


def table(shape, missing):
    """Places by times, under a Matérn 3/2 on each."""
    generator = np.random.default_rng(0)
    places, times = generator.random((shape[0], 2)), np.arange(float(shape[1]))[:, None]
    y = np.sin(6 * places.sum(axis=1, keepdims=True) + times.T / 15)
    y += NOISE**0.5 * generator.normal(size=shape)
    return places, times, np.where(generator.random(shape) < missing, np.nan, y)


def matern(X, lengthscale):
    distances = 3**0.5 / lengthscale * scipy.spatial.distance.cdist(X, X)
    return (1 + distances) * np.exp(-distances)


def in_jaxkern(shape, missing):
    jax = jax_in_float64()
    import jaxkern as jk

    *axes, y = table(shape, missing)
    k = 1.0 * jk.tensor(*(jk.matern(1.5, scale) for scale in LENGTHSCALES))
    return jax, jk, k, jk.grid(*axes, observed=~np.isnan(y)), y


def jaxkern_step(shape):
    jax, jk, k, X, y = in_jaxkern(shape, 0)
    value = lambda k, noise, X, y: jk.objectives.negative_log_likelihood(k, X, y, noise)
    step = jax.jit(jax.value_and_grad(value, (0, 1)))
    return timed(lambda: jax.block_until_ready(step(k, NOISE, X, y))[0])


def numpy_likelihood(shape):
    *axes, y = table(shape, 0)

    def value():
        (a, U), (b, V) = map(np.linalg.eigh, map(matern, axes, LENGTHSCALES))
        spectrum = np.outer(a, b) + NOISE
        return np.sum((U.T @ y @ V) ** 2 / spectrum + np.log(2 * np.pi * spectrum)) / 2

    return timed(value)


def jaxkern_solve(shape):
    _, jk, k, X, y = in_jaxkern(shape, 0.1)
    return timed(lambda: jk.ridge(k, X, y, NOISE).predict(X), repeats=1)


def botorch_solve(shape):
    import gpytorch
    import torch
    from botorch.models.latent_kronecker_gp import LatentKroneckerGP

    places, times, y = map(torch.tensor, table(shape, 0.1))

    @torch.no_grad()
    def mean():
        kernels = [gpytorch.kernels.MaternKernel(1.5).double() for _ in LENGTHSCALES]
        options = dict(zip(("covar_module_X", "covar_module_T"), kernels, strict=True))
        model = LatentKroneckerGP(places, times, y, outcome_transform=None, **options).eval()
        for kernel, scale in zip(kernels, LENGTHSCALES, strict=True):
            kernel.lengthscale = torch.tensor(scale, dtype=y.dtype)
        model.likelihood.noise = torch.tensor(NOISE, dtype=y.dtype)
        tolerance = gpytorch.settings.eval_cg_tolerance(1e-4)
        with model.use_iterative_methods(), tolerance, gpytorch.settings.skip_posterior_variances():
            return model(places, times).mean.reshape(shape)

    return timed(mean, repeats=0)


def stations():
    """The kernel, the grid, the targets, their mean, and the mask of the test rows."""
    jax_in_float64()
    import jaxkern as jk

    rows = np.loadtxt(DATA / "spatial/stations.csv.gz", delimiter=",", skiprows=1)
    _, first, station = np.unique(rows[:, 0], return_index=True, return_inverse=True)
    days, day = np.unique(rows[:, 3], return_inverse=True)
    y, test = np.full((2, len(first), len(days)), np.nan)
    y[station, day], test[station, day] = rows[:, 4:].T
    k = 300 * jk.tensor(jk.matern(0.5, 30), jk.matern(0.5, 5))
    return k, jk.grid(rows[first, 1:3], days, observed=test == 0), y, y[test == 0].mean(), test == 1


def on_stations(is_learned):
    """The time, with compilation, is that of the predictions. The exact likelihood comes after."""
    k, X, y, mean, is_test = stations()
    import jaxkern as jk

    start = time.perf_counter()
    model = (jk.learn if is_learned else jk.ridge)(k, X, y, 2.0, mean=mean)
    error = rmse(np.asarray(model.predict(X))[is_test], y[is_test])
    middle = time.perf_counter()
    value = float(
        jk.objectives.negative_log_likelihood(model.kernel, X, y, model.penalty, mean=mean)
    )
    note = (
        f"RMSE {error:.4f}; likelihood {value:,.2f}, in {time.perf_counter() - middle:.0f} s more"
    )
    if is_learned:
        note += f"; {len(model.history)} steps to {model.kernel}, penalty {model.penalty:.3g}"
    return Result(middle - start, note=note)


def run(large, rate):
    shape = (8000, 2000) if large else (2000, 400)
    size = f"{shape[0]:,} × {shape[1]:,}"
    contestants = {"jaxkern": jaxkern_step, "numpy": numpy_likelihood}
    title = f"A full grid of {size}: the likelihood, and for jaxkern its gradient too"
    compare(title, contestants, shape, tolerance=1e-8)
    contestants = {"jaxkern": jaxkern_solve, "botorch": botorch_solve}
    title = f"A grid of {size} with a tenth missing: the mean in every cell"
    compare(title, contestants, shape, tolerance=1e-3)


def run_stations(large, rate):
    if has_data(title := "137 stations by 1,461 days"):
        compare(f"{title}: predictions", {"jaxkern": on_stations}, False)
        compare(f"{title}: learning", {"jaxkern": on_stations}, True)
