"""The kernels on vectors, and the combinators."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import jaxkern as jk


def vectors(columns=3, scale=1.0, seed=0):
    X = scale * np.random.default_rng(seed).uniform(-1, 1, (6, columns))
    X[-1] = X[0]
    return X


def line():
    return vectors(1)[:, 0]


def named():
    return {"x": vectors(), "t": line()}


class Cauchy(jk.Kernel):
    width: float

    def __call__(self, x, y):
        return 1 / (1 + jnp.sum((x - y) ** 2) / self.width**2)


def bilinear(x, y, root):
    return (root @ x) @ (root @ y)


def network():
    return eqx.nn.MLP(3, 2, 3, 1, activation=jnp.tanh, key=jax.random.key(0))


# fmt: off
CASES = {
    "gaussian": lambda: (jk.gaussian([0.7, 1.0, 2.0]), vectors()),
    "gaussian, many columns": lambda: (jk.gaussian(3.0), vectors(21)),
    "matern 1/2": lambda: (jk.matern(0.5, 0.8), vectors()),
    "matern 3/2": lambda: (jk.matern(1.5, [0.7, 1.0, 2.0]), vectors()),
    "matern 5/2": lambda: (jk.matern(2.5), line()),
    "matern 1": lambda: (jk.matern(1.0), vectors()),
    "matern, learned order": lambda: (jk.matern(jk.positive(1.7)), vectors()),
    "laplace": lambda: (jk.laplace([0.7, 1.0, 2.0]), vectors()),
    "rational quadratic": lambda: (jk.rational_quadratic(0.8, 1.5), vectors()),
    "periodic": lambda: (jk.periodic([1.3, 0.9, 2.0], 0.8), vectors()),
    "cosine": lambda: (jk.cosine([0.3, -0.2, 0.1]), vectors()),
    "oscillator": lambda: (jk.oscillator(1.3, 2.0), line()),
    "group": lambda: (jk.group(), vectors(scale=0.7).round()),
    "categorical": lambda: (jk.categorical([0.5, 1.0, 2.0]), vectors(scale=1.5).round()),
    "constant": lambda: (jk.constant(), vectors()),
    "linear": lambda: (jk.linear(), vectors()),
    "polynomial": lambda: (jk.polynomial(3, 0.5), vectors()),
    "geometric": lambda: (jk.geometric(4), vectors()),
    "geometric series": lambda: (jk.geometric(), vectors(scale=0.5)),
    "function": lambda: (jk.kernel(bilinear, root=[[1.0, 0.5, -1.0], [0.0, 2.0, 1.0]]), vectors()),
    "subclass": lambda: (Cauchy(jk.bounded(1.5, 0.1, 4.0)), vectors()),
    "algebra": lambda: (2.0 * jk.gaussian() * jk.linear() ** 2 + jk.laplace() + 0.5, vectors()),
    "exp": lambda: (jk.exp(0.5 * jk.linear()), vectors()),
    "power series": lambda: (jk.power_series(jk.gaussian(), [1.0, 0.0, 0.5]), vectors()),
    "warp": lambda: (jk.warp(jk.matern(2.5), network()), vectors()),
    "select": lambda: (jk.select(jk.gaussian([1.0, 2.0]), [2, 0]), vectors()),
    "tensor": lambda: (jk.tensor(jk.gaussian(), jk.polynomial(2)), (vectors(), line())),
    "dict points": lambda: (jk.gaussian() + jk.select(jk.linear(), "t"), named()),
    "restrict": lambda: (jk.restrict(jk.gaussian(), lambda x: x @ x < 9), vectors()),
    "normalize": lambda: (jk.normalize(jk.exp(jk.linear()) + jk.polynomial(3)), vectors()),
    "modulate": lambda: (jk.modulate(jk.gaussian(), lambda x: jnp.sin(x[0])), vectors()),
}
# fmt: on
