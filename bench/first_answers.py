"""What a user waits for in a notebook: first calls and new sizes, in float64, imports apart."""

import itertools

import numpy as np

from bench.harness import Result, compare, jax_in_float64, rmse, timed


def table(rows, seed=0, columns=2):
    generator = np.random.default_rng(seed)
    X = generator.uniform(-2, 2, (rows, columns))
    return X, np.sin(X.sum(axis=1)) + 0.1 * generator.normal(size=rows)


def measure(learn):
    """`learn(X, y, Z)` gives means and variances. JAX has started before the clock does."""
    jax_in_float64().devices()
    (X, y), (Z, truth) = table(200), table(100, seed=1)
    result = timed(lambda: learn(X, y, Z), repeats=0)
    result.note = f"test RMSE {rmse(result.value[0], truth):.4f}"
    return result


def answers(X, y, Z, job="learn"):
    import jaxkern as jk

    model = jk.fit(X, y) if job == "fit" else jk.learn(1.0 * jk.gaussian(np.ones(2)), X, y)
    return model.predict(Z), model.variance(Z)


def jaxkern(job):
    import jaxkern  # noqa: F401

    return measure(lambda X, y, Z: answers(X, y, Z, job))


def tinygp(job):
    import jax
    import scipy.optimize
    from tinygp import GaussianProcess, kernels, transforms

    def process(logs, X):
        amplitude, *lengthscales, noise = jax.numpy.exp(logs)
        k = transforms.Linear(1 / jax.numpy.stack(lengthscales), kernels.ExpSquared())
        return GaussianProcess(amplitude * k, X, diag=noise)

    @jax.jit
    def posterior(logs, X, y, Z):
        conditioned = process(logs, X).condition(y, Z).gp
        return conditioned.loc, conditioned.variance

    def learn(X, y, Z):
        step = jax.jit(jax.value_and_grad(lambda logs, X, y: -process(logs, X).log_probability(y)))
        objective = lambda logs: tuple(map(np.asarray, step(logs, X, y)))
        found = scipy.optimize.minimize(
            objective, np.log([1, 1, 1, 0.1]), jac=True, method="L-BFGS-B"
        )
        return posterior(found.x, X, y, Z)

    return measure(learn)


def every_size():
    jax, compiling = jax_in_float64(), set()
    import jaxkern  # noqa: F401

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            compiling.add(rows)

    def work():
        nonlocal rows
        for rows in range(20, 61):
            X, y = table(rows)
            answers(X, y, X)

    rows = None
    jax.monitoring.register_event_duration_secs_listener(listen)
    return Result(timed(work, repeats=0).seconds, note=f"these sizes compiled: {sorted(compiling)}")


def many_fits():
    jax_in_float64()
    import jaxkern as jk

    def work():
        for number, (columns, rows) in enumerate(itertools.product(range(1, 6), range(20, 220))):
            model = jk.fit(*table(rows, columns=columns), progress=False)
            for queries in range(5 * number + 1, 5 * number + 6):
                model.predict(np.zeros((queries, columns)))

    return timed(work, repeats=0)


def run(large, rate):
    for job in "learn", "fit":
        title = f"The first {job}, predict and variance, n = 200, beside tinygp's Gaussian"
        compare(title, {"jaxkern": jaxkern, "tinygp": tinygp}, job)
    compare("learn, predict and variance at each n from 20 to 60", {"jaxkern": every_size})


def run_many(large, rate):
    compare("fit at 1,000 sizes, and predict at 5,000", {"jaxkern": many_fits}, runs=1)
