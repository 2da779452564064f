"""A random intercept and three covariates, learned by restricted likelihood from a raw frame.

The times include compilation. Both find the variance of the groups, that of the noise, and the
weights of the covariates.
"""

import numpy as np

from bench.harness import compare, jax_in_float64, timed

ROWS, GROUPS, COVARIATES = 100_000, 1000, ["a", "b", "c"]


def table(rows):
    import pandas as pd

    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(rows, len(COVARIATES))), columns=COVARIATES)
    members = rng.integers(GROUPS, size=rows)
    y = 3 + frame @ [1.0, 2.0, -1.0] + 2 * rng.normal(size=GROUPS)[members] + rng.normal(size=rows)
    return frame.assign(group=members, y=y)


def jaxkern(rows):
    jax_in_float64()
    import jaxkern as jk

    def fit():
        k = 1.0 * jk.select(jk.group(), ["group"])
        model = jk.learn(k, frame, frame["y"], trend=COVARIATES, progress=False)
        return [model.kernel.scale, model.penalty, *model.trend_weights]

    frame = table(rows)
    return timed(fit, repeats=0)


def statsmodels(rows):
    from statsmodels.formula.api import mixedlm

    def fit():
        found = mixedlm(f"y ~ {' + '.join(COVARIATES)}", frame, groups="group").fit()
        return [found.cov_re.iloc[0, 0], found.scale, *found.fe_params]

    frame = table(rows)
    return timed(fit, repeats=0)


def run(large, rate):
    contestants = {"jaxkern": jaxkern, "statsmodels": statsmodels}
    compare(
        f"Random intercepts, {ROWS:,} rows in {GROUPS:,} groups", contestants, ROWS, tolerance=2e-3
    )
