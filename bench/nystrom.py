"""Nyström ridge on 8 columns in float64, with the same centres for both.

From a million rows on, and in the cold benchmark, the time includes compilation.
"""

from bench.harness import compare, jax_in_float64, rmse, synthetic, timed


def measure(fit, rows, centres, repeats=0):
    (X, y), (X_test, y_test) = synthetic(rows), synthetic(5000, seed=1)
    result = timed(lambda: fit(X, y, synthetic(centres)[0]).predict(X_test), repeats)
    result.value = rmse(result.value, y_test)
    result.note = (
        f"test RMSE {result.value:.5f}; the data take {(X.nbytes + y.nbytes) / 1e6:.0f} MB"
    )
    return result


def jaxkern(rows, centres, is_cold=False):
    jax_in_float64()
    import jaxkern as jk

    fit = lambda X, y, Z: jk.ridge(jk.gaussian(2.0), X, y, 0.01, solver=jk.solvers.Nystrom(Z))
    return measure(fit, rows, centres, repeats=int(rows < 1_000_000 and not is_cold))


def sklearn(rows, centres, is_cold=False):
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline

    def fit(X, y, Z):
        features = Nystroem(gamma=1 / 8, n_components=len(Z)).fit(Z)
        return make_pipeline(
            features, Ridge(0.01, fit_intercept=False, copy_X=False).fit(features.transform(X), y)
        )

    return measure(fit, rows, centres)


def run(large, rate):
    def race(contestants, rows, centres):
        title = f"Nystrom, {rows:,} rows, {centres:,} centres"
        work = rows * centres**2
        compare(title, contestants, rows, centres, tolerance=0.01, operations=work, rate=rate)

    if large:
        race({"jaxkern": jaxkern}, 10_000_000, 20_000)
    else:
        race({"jaxkern": jaxkern, "sklearn": sklearn}, 200_000, 2000)
        race({"jaxkern": jaxkern}, 2_000_000, 2000)


def run_cold(large, rate):
    title = "Nystrom, 150,000 rows, 1,800 centres, compilation included"
    compare(title, {"jaxkern": jaxkern, "sklearn": sklearn}, 150_000, 1800, True, tolerance=0.01)
