import jax.numpy as jnp
import numpy as np

import jaxkern as jk
from tests.truth import close


def test_a_gaussian_of_arc_length_is_no_kernel():
    arc = lambda x, y: jnp.minimum(jnp.abs(x - y), 2 * jnp.pi - jnp.abs(x - y))
    k, X = jk.kernel(lambda x, y: jnp.exp(-(arc(x, y) ** 2) / 8)), np.arange(4) * np.pi / 2
    report = jk.check(k, X)
    assert not report.ok
    close(report.min_eigenvalue, -0.177993, 1e-5)
    close(report.witness @ jk.gram(k, X) @ report.witness, report.min_eigenvalue)


def test_asymmetry_and_nan_gradients_are_found():
    X = np.arange(3.0)
    skew = jk.kernel(lambda x, y: jnp.exp(-((x - y) ** 2)) + 0.01 * (x - y))
    assert "not symmetric" in repr(jk.check(skew, X))
    naive = jk.kernel(lambda x, y, rate: jnp.exp(-jnp.sqrt(rate * (x - y) ** 2)), rate=1.0)
    assert "parameters is not finite" in repr(jk.check(naive, X))


def test_rounding_alone_does_not_fail_a_kernel(rng):
    report = jk.check(jk.gaussian(), rng.uniform(size=400).astype("f"))
    assert report.ok and report.witness is None and report.min_eigenvalue < 0
