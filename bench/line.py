"""The likelihood and its gradient on a line, for an oscillator plus a Matérn ½, in float64."""

import numpy as np

from bench.harness import DATA, compare, has_data, jax_in_float64, timed

# The logarithms of the period, the quality, the oscillator's variance, the Matérn's lengthscale and
# variance, and a factor on the noise.
START = np.log([3.0, 2.0, 1.0, 0.5, 0.1, 1.0])


def series(rows):
    """Sorted times, since the peers need them so; values; and the noise variance of each."""
    if rows is None:
        day, flux, error = np.loadtxt(DATA / "series/tess.csv.gz", delimiter=",", skiprows=1).T
        return day, (flux - flux.mean()) / flux.std(), (error / flux.std()) ** 2
    generator = np.random.default_rng(0)
    t = np.sort(generator.uniform(0, rows / 100, rows))
    return t, np.sin(2 * t) + 0.3 * generator.normal(size=rows), np.full(rows, 0.1)


def measure(loss, rows):
    jax = jax_in_float64()
    step = jax.jit(jax.value_and_grad(lambda logs, *data: loss(*jax.numpy.exp(logs), *data)))
    data = jax.device_put(series(rows))
    result = timed(lambda: np.append(*step(START, *data)), repeats=5)
    result.note = f"negative log likelihood {result.value[0]:.6f}"
    return result


def jaxkern(rows):
    jax_in_float64()
    import jaxkern as jk

    def loss(period, quality, swing, lengthscale, rough, factor, t, y, noise):
        k = swing * jk.oscillator(period, quality) + rough * jk.matern(0.5, lengthscale)
        return jk.objectives.negative_log_likelihood(k, t, y, factor * noise)

    return measure(loss, rows)


def tinygp(rows):
    jax_in_float64()
    from tinygp import GaussianProcess
    from tinygp.kernels.quasisep import SHO, Exp

    def loss(period, quality, swing, lengthscale, rough, factor, t, y, noise):
        k = SHO(2 * np.pi / period, quality, swing**0.5) + Exp(lengthscale, rough**0.5)
        return -GaussianProcess(k, t, diag=factor * noise, assume_sorted=True).log_probability(y)

    return measure(loss, rows)


def celerite2(rows):
    jax_in_float64()
    from celerite2.jax import GaussianProcess, terms

    def loss(period, quality, swing, lengthscale, rough, factor, t, y, noise):
        k = terms.UnderdampedSHOTerm(rho=period, Q=quality, sigma=swing**0.5)
        process = GaussianProcess(k + terms.RealTerm(a=rough, c=1 / lengthscale))
        process.compute(t, diag=factor * noise, check_sorted=False)
        return -process.log_likelihood(y)

    return measure(loss, rows)


def run(large, rate):
    contestants = {"jaxkern": jaxkern, "tinygp": tinygp, "celerite2": celerite2}
    for rows in (10**7,) if large else (10**5, 10**6):
        compare(
            f"Likelihood and gradient on a line, {rows:,} rows", contestants, rows, tolerance=1e-9
        )
    if has_data(title := "The same on the TESS light curve"):
        compare(title, contestants, None, tolerance=1e-9)
