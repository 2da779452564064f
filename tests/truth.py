"""Independent answers, and small tools, that many tests share."""

import contextlib

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

BUILT_IN = ["Cholesky", "ConjugateGradient", "Eigen", "Nystrom", "Primal", "StateSpace", "Vecchia"]


def close(found, expected, tolerance=1e-8):
    """Equal in shape, and in value relative to the largest expected entry."""
    found, expected = np.asarray(found), np.asarray(expected)
    assert found.shape == expected.shape
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def flat(tree):
    return np.asarray(ravel_pytree(tree)[0])


def finite_differences(fn, tree, step=1e-5):
    """The central differences of `fn` in each number of `tree`, along the first axis."""
    position, unravel = ravel_pytree(tree)
    at = lambda p: flat(fn(unravel(np.asarray(p))))
    moves = step * np.eye(position.size)
    return np.array([(at(position + h) - at(position - h)) / (2 * step) for h in moves]).squeeze()


def noisy_table(rows=30, columns=2, outputs=None, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (rows, columns))
    y = np.sin(X @ rng.uniform(0.5, 1.5, (columns, outputs or 1)))
    y += 0.1 * rng.normal(size=y.shape)
    return X, y if outputs else y[:, 0]


def lowered(fn, *arguments, platform):
    return jax.export.export(jax.jit(fn), platforms=[platform])(*arguments).mlir_module()


def assert_lowers_at_full_precision(fn, *arguments):
    for platform in "cuda", "tpu":
        program = lowered(fn, *arguments, platform=platform)
        products = [line for line in program.splitlines() if "stablehlo.dot_general" in line]
        assert products and "callback" not in program
        assert [line for line in products if "precision = [HIGHEST, HIGHEST]" not in line] == []


@contextlib.contextmanager
def strict():
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        yield


def inner_products(features, left, right):
    left, right = list(map(features, left)), list(map(features, right))
    return np.array([[sum(x[u] * z[u] for u in x.keys() & z.keys()) for z in right] for x in left])
