"""Error bars on real data: from few rows, under varying noise, and on large tables."""

import time

import numpy as np

from bench.harness import DATA, Result, has_data, isolated, jax_in_float64, timed, uci
from bench.iterative import learned, standardised
from bench.losses import LENGTHSCALES, labelled

_ROWS, _DRAWS, _ROWS_CHECKED = 20, 15, 100


def scored(model, X, y):
    """The coverage of 90% intervals, and the mean negative log density."""
    found = model.predictive(X)
    low, high = found.interval(0.9)
    return np.mean((low <= y) & (y <= high)), -np.mean(np.asarray(found.log_prob(y)))


def few_rows():
    import jaxkern as jk

    for name in "airfoil", "concrete", "energy":
        X, y = uci(name)
        y, scores = (y - y.mean()) / y.std(), []
        for seed in range(_DRAWS):
            seen, new = np.split(np.random.default_rng(seed).permutation(len(y))[:520], [_ROWS])
            scores.append(scored(jk.fit(X[seen], y[seen]), X[new], y[new]))
        print("{:12}{:9.1%}{:9.3f}".format(name, *np.mean(scores, axis=0)), flush=True)
    return Result(0.0)


def motorcycle():
    import jaxkern as jk

    times, y = np.loadtxt(DATA / "losses" / "mcycle.csv", delimiter=",", skiprows=1).T
    y, folds = (y - y.mean()) / y.std(), [np.arange(len(y)) % 5 == fold for fold in range(5)]
    scores = [scored(jk.fit(times[~new], y[~new]), times[new], y[new]) for new in folds]
    print("{:12}{:9.1%}{:9.3f}".format("mcycle", *np.mean(scores, axis=0)), flush=True)
    return Result(0.0)


def many_variances(name, amplitude, lengthscale, penalty):
    jax_in_float64()
    import jaxkern as jk

    X, y, X_test, _ = standardised(name)
    start, k = time.perf_counter(), amplitude * jk.matern(1.5, lengthscale)
    model = jk.ridge(k, X, y, penalty, solver=jk.solvers.ConjugateGradient(tolerance=1e-3))
    solved = time.perf_counter()
    deviations = np.sqrt(model.predictive(X_test).variance - model.penalty)
    seconds = solved - start, time.perf_counter() - solved
    print(f"{name:12}solved in {seconds[0]:.1f} s, predictive in {seconds[1]:.1f} s", flush=True)
    errors = np.abs(
        deviations[:_ROWS_CHECKED] / np.sqrt(model.variance(X_test[:_ROWS_CHECKED])) - 1
    )
    return Result(0.0, note=f"{np.mean(errors < 0.1):.1%} within 10%, worst {errors.max():.1%}")


def correction(rows, centres):
    """The time of `ridge` under the logistic loss, with the correction for skew and without."""
    jax = jax_in_float64()
    import jaxkern as jk
    from jaxkern._data.arguments import as_problem
    from jaxkern._model.ridge import solve
    from jaxkern.solvers._choice import choose

    k, loss = 4.0 * jk.gaussian(LENGTHSCALES), jk.losses.logistic()
    problem = as_problem(k, *labelled(rows, 6), 1.0, loss=loss)
    solver = choose(centres and jk.solvers.Nystrom(centres), problem)
    run = lambda is_corrected: jax.block_until_ready(
        solve(problem, solver, is_corrected=is_corrected)
    )
    plain, whole = (timed(lambda own=own: run(own).report.ok) for own in (False, True))
    note = (
        f"{plain.seconds:.3f} s, and {whole.seconds / plain.seconds:.2f} times that when corrected"
    )
    return Result(
        0.0, note=f"{note}; {plain.compile_seconds:.1f} + {whole.compile_seconds:.1f} s to compile"
    )


def run_small(large, rate):
    if has_data(title := f"fit on {_ROWS} rows, and on mcycle: 90% coverage, negative log density"):
        print(f"\n{title}", flush=True)
        isolated(few_rows), isolated(motorcycle)


def run_large(large, rate):
    if has_data(title := "The variances of f at all of fold 0, compilation included"):
        print(f"\n{title}")
        for name in "pol", "kin40k":
            print(f"{name:12}{isolated(many_variances, name, *isolated(learned, name).value).note}")


def run_correction(large, rate):
    print("\nridge under the logistic loss")
    for rows, centres in (500, None), (3000, None), (100_000, 300):
        note = isolated(correction, rows, centres).note
        print(f"{rows:>9,} rows, {centres or 'no'} centres: {note}")
