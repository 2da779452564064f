"""`ridge` and then `predict`, on as many new rows, in float64."""

from bench.harness import compare, jax_in_float64, synthetic, timed


def jaxkern(rows):
    jax_in_float64()
    import jaxkern as jk

    (X, y), (Z, _) = synthetic(rows), synthetic(rows, seed=1)
    return timed(lambda: jk.ridge(jk.gaussian(2.0), X, y, 0.1).predict(Z))


def sklearn(rows):
    from sklearn.kernel_ridge import KernelRidge

    (X, y), (Z, _) = synthetic(rows), synthetic(rows, seed=1)
    return timed(lambda: KernelRidge(0.1, kernel="rbf", gamma=1 / 8).fit(X, y).predict(Z))


def run(large, rate):
    rows = 20_000 if large else 6000
    compare(
        f"ridge and predict, {rows:,} rows each",
        {"jaxkern": jaxkern, "sklearn": sklearn},
        rows,
        tolerance=1e-8,
        operations=rows**3 / 3,
        rate=rate,
    )
