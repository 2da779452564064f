"""Ridge on 500 random Fourier features in float64, compilation included.

scikit-learn gets the same features, and needs their whole matrix: 4 GB at a million rows.
"""

import numpy as np

from bench.harness import compare, jax_in_float64, synthetic, timed

FEATURES, PENALTY, BLOCK = 500, 0.1, 1000


def measure(fit, rows):
    jax_in_float64()
    import jaxkern as jk

    X, y = synthetic(rows)
    phi = jk.features.fourier(jk.gaussian(3.0), FEATURES, X.shape[1])
    result = timed(lambda: fit(phi, X, y)(X[:BLOCK]), repeats=0)
    result.note = f"the data take {(X.nbytes + y.nbytes) / 1e6:.0f} MB"
    return result


def jaxkern(rows):
    import jaxkern as jk

    return measure(lambda phi, X, y: jk.ridge(jk.from_features(phi), X, y, PENALTY).predict, rows)


def sklearn(rows):
    import jax
    from sklearn.linear_model import Ridge

    def fit(phi, X, y):
        features, table = jax.jit(jax.vmap(phi)), np.empty((rows, FEATURES))
        for start in range(0, rows, BLOCK):
            table[start : start + BLOCK] = features(X[start : start + BLOCK])
        model = Ridge(PENALTY, fit_intercept=False, copy_X=False).fit(table, y)
        return lambda Z: model.predict(np.asarray(features(Z)))

    return measure(fit, rows)


def run(large, rate):
    contestants = {"jaxkern": jaxkern, "sklearn": sklearn}
    compare(
        f"Primal, 1,000,000 rows, {FEATURES} features",
        contestants,
        1_000_000,
        tolerance=1e-6,
    )
