"""The exact posterior by Hamiltonian Monte Carlo, from the densities of NumPyro."""

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import distributions

CUTS = np.array([-1.5, 0.0, 0.5])
NOISE = 0.3  # Its deviation or scale, for the likelihoods that have one.
LIMIT = 0.5  # Censored values above it are known only to be so.

OBSERVATIONS = {
    "squared": lambda f: distributions.Normal(f[..., 0], NOISE),
    "logistic": lambda f: distributions.BernoulliLogits(f[..., 0]),
    "softmax": distributions.CategoricalLogits,
    "poisson": lambda f: distributions.Poisson(jnp.exp(f[..., 0])),
    "negative_binomial": lambda f: distributions.NegativeBinomial2(jnp.exp(f[..., 0]), 2.0),
    "gamma": lambda f: distributions.Gamma(2.0, 2.0 * jnp.exp(-f[..., 0])),
    "ordinal": lambda f: distributions.OrderedLogistic(f[..., 0], jnp.asarray(CUTS)),
    "student_t": lambda f: distributions.StudentT(4.0, f[..., 0], NOISE),
    "censored": lambda f: distributions.Normal(f[..., 0], NOISE),
    "gumbel": lambda f: distributions.Gumbel(f[..., 0], NOISE),
}
_CHAINS, _STEPS, _WARM_UP, _LEAPS = 16, 400, 100, 12


def _log_likelihood(name, f, y):
    each = OBSERVATIONS[name](f).log_prob(y)
    if name == "censored":
        each = jnp.where(y > LIMIT, jax.scipy.special.log_ndtr((f[:, 0] - LIMIT) / NOISE), each)
    return each.sum()


@jax.jit(static_argnums=(0, 4))
def log_density(name, gram, y, y_new, outputs):
    """That of each new row. The Gram matrix is of the training points and then the new ones."""
    n, root = len(y), jnp.linalg.cholesky(gram)
    energy = lambda z: z @ z / 2 - _log_likelihood(name, root[:n, :n] @ z.reshape(n, -1), y)
    # The mass is the precision under normal noise. It changes only how quickly the chains mix.
    noise = NOISE**2 if name in ("squared", "student_t", "censored", "gumbel") else 2.0
    mass = jnp.linalg.cholesky(jnp.eye(n) + root[:n, :n].T @ root[:n, :n] / noise)
    unwhiten = jnp.linalg.inv(mass).T
    potential = jax.value_and_grad(lambda u: energy((unwhiten @ u).ravel()))

    def move(state, key):
        (u, size), keys = state, jax.random.split(key[0], 4)
        momentum, step = (
            jax.random.normal(keys[0], u.shape),
            size * jax.random.uniform(keys[1], minval=0.5),
        )

        def leap(_, state):
            p = state[1] - step / 2 * state[3]
            value, gradient = potential(moved := state[0] + step * p)
            return moved, p - step / 2 * gradient, value, gradient

        first = (u, momentum, *potential(u))
        last = jax.lax.fori_loop(0, _LEAPS, leap, first)
        gain = first[2] - last[2] + jnp.sum(first[1] ** 2 - last[1] ** 2) / 2
        is_taken = jnp.log(jax.random.uniform(keys[2])) < gain
        u = jnp.where(is_taken, last[0], u)
        size *= jnp.where(key[1] < _WARM_UP, jnp.where(is_taken, 1.04, 0.8), 1)
        rest = jax.random.normal(keys[3], (len(y_new), outputs))
        f = root[n:, :n] @ (unwhiten @ u) + jnp.linalg.norm(root[n:, n:], axis=1)[:, None] * rest
        return (u, size), OBSERVATIONS[name](f).log_prob(y_new)

    def chain(key):
        steps = jax.random.split(key, _STEPS), jnp.arange(_STEPS)
        return jax.lax.scan(move, (jnp.zeros((n, outputs)), 0.1), steps)[1][_WARM_UP:]

    logs = jax.vmap(chain)(jax.random.split(jax.random.key(0), _CHAINS)).reshape(-1, len(y_new))
    return jax.nn.logsumexp(logs, axis=0) - np.log(len(logs))
