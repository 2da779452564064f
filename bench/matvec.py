"""The Gaussian Gram matrix times a vector, in float32, at a lengthscale of √d."""

import numpy as np

from bench.harness import compare, timed


def data(rows, columns):
    generator = np.random.default_rng(0)
    X, Z = generator.normal(size=(2, rows, columns)).astype("f")
    return X, Z, generator.normal(size=rows).astype("f")


def jaxkern(rows, columns):
    import jaxkern as jk

    X, Z, v = data(rows, columns)
    return timed(lambda: jk.matvec(jk.gaussian(columns**0.5), X, Z, v))


def pykeops(rows, columns):
    from pykeops.numpy import LazyTensor

    X, Z, v = data(rows, columns)

    def product():
        squared = LazyTensor(X[:, None]).sqdist(LazyTensor(Z[None]))
        return ((squared * (-0.5 / columns)).exp() @ v[:, None])[:, 0]

    return timed(product, 1)


def sklearn(rows, columns):
    from sklearn.metrics.pairwise import rbf_kernel

    X, Z, v = data(rows, columns)
    blocks = np.array_split(X, max(1, rows * rows // 4_000_000))
    return timed(lambda: np.concatenate([rbf_kernel(x, Z, 0.5 / columns) @ v for x in blocks]), 2)


def run(large, rate):
    rows = 1_000_000 if large else 20_000
    contestants = {"jaxkern": jaxkern, "pykeops": pykeops} | ({} if large else {"sklearn": sklearn})
    for columns in 3, 8, 64:
        compare(f"matvec, n = {rows:,}, d = {columns}", contestants, rows, columns, tolerance=1e-3)
