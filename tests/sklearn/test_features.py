"""`KernelFeatures`."""

import jax
import numpy as np

import jaxkern as jk
from jaxkern.sklearn import KernelFeatures
from tests.truth import close, noisy_table


def test_transform_reuses_the_decomposition_of_fit(monkeypatch):
    X = noisy_table(9)[0]
    fitted = KernelFeatures(jk.matern(1.5), count=5, random_state=0).fit(X)
    expected, narrow = jax.vmap(fitted.features_)(X), fitted.transform(X.astype("f"))
    monkeypatch.setattr(type(fitted.features_), "combinations", None)
    close(fitted.transform(X), expected)
    close(narrow, expected, 1e-4)
    assert narrow.dtype == np.float32
