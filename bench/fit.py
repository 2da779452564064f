"""`jk.fit` on tables of numbers: its error, time and memory, compilation included."""

import numpy as np

from bench.harness import compare, has_data, jax_in_float64, rmse, timed, uci

LARGE = ("pol", 0), ("elevators", 0), ("kin40k", 0), ("protein", 0)


def small(name, dtype):
    jax_in_float64()
    import jaxkern as jk

    def error(fold):
        X, y, X_test, y_test = (part.astype(dtype) for part in uci(name, fold))
        return rmse(jk.fit(X, y, progress=False).predict(X_test), y_test)

    result = timed(lambda: np.mean([error(fold) for fold in range(3)]), repeats=0)
    result.note = f"mean test RMSE {result.value:.3f}"
    return result


def large_table(name, fold):
    jax_in_float64()
    import jaxkern as jk

    X, y, X_test, y_test = uci(name, fold)
    models = []

    def fit():
        models.append(jk.fit(X, y, progress=False))
        return models[0].predict(X_test)

    result = timed(fit, repeats=0)
    error = rmse(result.value, y_test) / y.std()
    low, high = models[0].predictive(X_test[:1000]).interval(0.9)
    covered = np.mean((low <= y_test[:1000]) & (y_test[:1000] <= high))
    result.note = f"test RMSE {error:.4f} deviations of y, 90% intervals cover {covered:.1%}"
    result.note += f"; {type(models[0].solver).__name__}"
    return result


def run_small(large, rate):
    if has_data("fit"):
        for name in "airfoil", "concrete", "energy":
            for dtype in "float64", "float32":
                compare(
                    f"fit on {name}, folds 0 to 2, {dtype}", {"jaxkern": small}, name, dtype, runs=1
                )


def run_large(large, rate):
    if has_data("fit"):
        for name, fold in LARGE:
            compare(f"fit on {name}, fold {fold}", {"jaxkern": large_table}, name, fold, runs=1)
