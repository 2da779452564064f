"""Laplace's approximation written out on the whole n q × n q matrices, as an independent truth."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy

import jaxkern as jk

DENSITIES = {
    "logistic": lambda f, y, w: w * (jnp.logaddexp(0, f) - y * f),
    "poisson": lambda f, y, w: -jax.scipy.stats.poisson.logpmf(jnp.round(w * y), w * jnp.exp(f)),
    "softmax": lambda f, y, w: -w * y * jax.nn.log_softmax(f),
}


def targets(name, rng, f, weights):
    if name == "softmax":
        return np.eye(3)[np.argmax(np.outer(f, [2, 0, -2]) + rng.gumbel(size=(len(f), 3)), 1)]
    if name == "poisson":
        return rng.poisson(weights * np.exp(1 + f)) / np.maximum(weights, 1e-9)
    if name in ("logistic", "hinge"):
        return 1.0 * (f + rng.logistic(size=len(f)) / 2 > 0)
    return f + 0.2 * rng.standard_t(2, len(f))


class Laplace:
    """A trend is a normal prior of huge variance on its weights, which sum to 0 under softmax."""

    def __init__(self, name, k, X, y, weights, basis=lambda X: np.zeros((len(X), 0)), mean=0.0):
        y, w = y.reshape(len(X), -1), weights[:, None]
        self.k, self.X, self.basis, self.mean, (n, self.q) = k, X, basis, mean, y.shape
        self.contrasts = (
            scipy.linalg.null_space(np.ones((1, 3))) if name == "softmax" else np.eye(self.q)
        )
        self.root = np.linalg.cholesky(np.asarray(jk.gram(k, X)))
        design = np.hstack([np.kron(self.root, np.eye(self.q)), np.kron(basis(X), self.contrasts)])
        free = design.shape[1] - n * self.q

        def objective(z):
            f = (design @ z).reshape(y.shape) + mean
            return jnp.sum(DENSITIES[name](f, y, w)) + jnp.sum(z[: n * self.q] ** 2) / 2

        both = jax.jit(lambda z: (objective(z), jax.grad(objective)(z), jax.hessian(objective)(z)))
        z = np.zeros(design.shape[1])
        for step in range(60):
            value, gradient, hessian = map(np.asarray, both(z))
            z = z - np.linalg.solve(hessian, gradient) * min(1, (step + 1) / 20)
        self.z, self.precision, self.rows = z, hessian, design.reshape(n, self.q, -1)
        self.cost = lambda f, i: jnp.sum(DENSITIES[name](f + mean, y[i], w[i]))
        self.value = value + (np.linalg.slogdet(hessian)[1] - free * np.log(2 * np.pi)) / 2

    def left_out(self, i):
        """f at row i, after one Newton step on the objective without that row."""
        f = (row := self.rows[i]) @ self.z
        precision = self.precision - row.T @ jax.hessian(self.cost)(f, i) @ row
        return f + row @ np.linalg.solve(precision, row.T @ jax.grad(self.cost)(f, i)) + self.mean

    def at(self, Z):
        """The mean, and the covariance of shape (m, q, m, q)."""
        white = np.linalg.solve(self.root, np.asarray(jk.gram(self.k, self.X, Z))).T
        design = np.hstack([np.kron(white, np.eye(self.q)), np.kron(self.basis(Z), self.contrasts)])
        rest = np.kron(np.asarray(jk.gram(self.k, Z)) - white @ white.T, np.eye(self.q))
        covariance = rest + design @ np.linalg.solve(self.precision, design.T)
        shape = len(Z), self.q
        return (design @ self.z).reshape(shape) + self.mean, covariance.reshape(*shape, *shape)
