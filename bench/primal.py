"""Time and memory of `Primal` on a million rows, beside scikit-learn on the same features.

Run it with `python -m bench.primal`. Each fit has a fresh process, whose peak resident memory is
read before and after. scikit-learn needs the whole feature matrix: 4 GB at the default size.
"""

import argparse
import multiprocessing
import resource
import sys
import time

import jax
import numpy as np
from sklearn.linear_model import Ridge

import jaxkern as jk

COLUMNS, PENALTY, QUERIES = 8, 0.1, 1000


def peak_bytes():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else 1024 * peak


def with_jaxkern(phi, X, y):
    start = time.perf_counter()
    fit = jax.jit(lambda k, X, y: jk.ridge(k, X, y, PENALTY, solver=jk.solvers.Primal()))
    program = fit.lower(k := jk.from_features(phi), X, y).compile()
    compiling = time.perf_counter() - start
    return jax.block_until_ready(program(k, X, y)).predict, compiling


def with_sklearn(phi, X, y):
    start = time.perf_counter()
    blocks = X.reshape(-1, QUERIES, COLUMNS)
    features = jax.jit(jax.vmap(phi)).lower(blocks[0]).compile()
    compiling = time.perf_counter() - start
    table = np.empty((len(blocks), QUERIES, phi.count))
    for block, rows in zip(blocks, table, strict=True):
        rows[:] = features(block)
    ridge = Ridge(PENALTY, fit_intercept=False, copy_X=False).fit(table.reshape(len(X), -1), y)
    return lambda Z: ridge.predict(np.asarray(features(Z))), compiling


def measure(method, rows, features):
    jax.config.update("jax_enable_x64", True)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, COLUMNS))
    y = np.sin(X[:, 0]) * X[:, 1] + rng.normal(0, 0.1, rows)
    phi = jk.features.fourier(jk.gaussian(3.0), features, COLUMNS)
    before, start = peak_bytes(), time.perf_counter()
    predict, compiling = method(phi, X, y)
    seconds, extra = time.perf_counter() - start - compiling, peak_bytes() - before
    return compiling, seconds, extra, np.asarray(predict(X[:QUERIES]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--thousands", type=int, default=1000, help="rows, in thousands")
    parser.add_argument("--features", type=int, default=500)
    parser.add_argument("--alone", action="store_true", help="leave out scikit-learn")
    options = parser.parse_args()
    rows = options.thousands * QUERIES
    methods = {"jaxkern": with_jaxkern} | ({} if options.alone else {"scikit-learn": with_sklearn})

    print(f"{rows:,} rows, {options.features} Fourier features, float64\n")
    print("| library | compile (s) | fit (s) | peak beyond the data (MB) |\n|---|---|---|---|")
    predictions = []
    for name, method in methods.items():
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            compiling, seconds, extra, values = pool.apply(
                measure, (method, rows, options.features)
            )
        print(f"| {name} | {compiling:.1f} | {seconds:.1f} | {extra / 1e6:,.0f} |", flush=True)
        predictions.append(values)
    if not options.alone:
        print(f"\nThe predictions differ by at most {np.ptp(predictions, axis=0).max():.1e}.")


if __name__ == "__main__":
    main()
