"""The hot paths as one would write them in plain JAX, for `bench.gpu_check`.

They are its peers in float32, and its truth in float64. Each kernel is a Gaussian unless stated.
"""

import jax
import jax.numpy as jnp
import optax
from jax.scipy.linalg import cho_solve, solve_triangular

_NUMBERS_PER_BLOCK = 2**26
_NEWTON_STEPS = 30


def squared_distances(X, Z):
    if X.shape[1] <= 32:
        return jnp.sum((X[:, None] - Z[None]) ** 2, axis=2)
    return jnp.maximum(jnp.sum(X**2, 1)[:, None] + jnp.sum(Z**2, 1)[None] - 2 * X @ Z.T, 0)


def gram(scales, X, Z):
    return jnp.exp(-squared_distances(X / scales, Z / scales) / 2)


def in_blocks(fn, rows, width):
    """`fn` of blocks of `rows` that each make about so many numbers, stacked."""
    size = max(1, min(len(rows), _NUMBERS_PER_BLOCK // width))
    size = next(size for size in range(size, 0, -1) if len(rows) % size == 0)
    return jax.lax.map(jax.checkpoint(fn), rows.reshape(-1, size, *rows.shape[1:]))


def root(K, noise):
    return jnp.linalg.cholesky(K + noise * jnp.eye(len(K), dtype=K.dtype))


def likelihood(K, y, noise):
    white = solve_triangular(L := root(K, noise), y, lower=True)
    return (white @ white + len(y) * jnp.log(2 * jnp.pi)) / 2 + jnp.sum(jnp.log(jnp.diag(L)))


def mode(step, f):
    """Newton's method, and then one more step, through which the derivative is the true one."""
    goes_on = lambda state: (state[1] > 1e-4) & (state[2] < _NEWTON_STEPS)

    def advance(state):
        f = step(state[0], jax.lax.stop_gradient)[0]
        return f, jnp.max(jnp.abs(f - state[0])), state[2] + 1

    f = jax.lax.while_loop(goes_on, advance, (f, jnp.ones((), f.dtype), 0))[0]
    return step(f, lambda K: K)


def laplace(K, y, loss):
    """Algorithm 3.1 of Rasmussen and Williams (2006)."""
    slope = jax.grad(lambda f: jnp.sum(loss(f, y)))
    roots = lambda f: jnp.sqrt(jax.grad(lambda f: jnp.sum(slope(f)))(f))

    def step(f, held):
        s, prior = roots(f), held(K)
        b = s**2 * f - slope(f)
        a = b - s * cho_solve((root(s[:, None] * prior * s, 1), True), s * (prior @ b))
        return prior @ a, a

    f, a = mode(step, jnp.zeros_like(y))
    L = root(roots(f)[:, None] * K * roots(f), 1)
    return jnp.sum(loss(f, y)) + a @ f / 2 + jnp.sum(jnp.log(jnp.diag(L)))


def laplace_softmax(K, Y):
    """Algorithm 3.3 of the same book. It stores a matrix for each class."""

    @jax.checkpoint
    def of_class(p, K):
        s = jnp.sqrt(p)
        L = root(s[:, None] * K * s, 1)
        return s[:, None] * cho_solve((L, True), jnp.diag(s)), jnp.sum(jnp.log(jnp.diag(L)))

    def factors(f, K):
        E, logs = jax.lax.map(lambda p: of_class(p, K), jax.nn.softmax(f).T)
        return E, jnp.linalg.cholesky(E.sum(axis=0)), logs.sum()

    def step(f, held):
        p, (E, M, _) = jax.nn.softmax(f), factors(*jax.lax.stop_gradient((f, K)))
        b, prior = p * (f - jnp.sum(p * f, 1, keepdims=True)) + Y - p, held(K)

        def solve(b):
            c = jnp.einsum("cij,jc->ic", E, jax.lax.stop_gradient(K) @ b)
            return b - c + jnp.einsum("cij,j->ic", E, cho_solve((M, True), c.sum(axis=1)))

        # The change in K moves the mode by K's change times a, solved with the same factors.
        moved = (prior - jax.lax.stop_gradient(K)) @ (a := solve(b))
        a -= solve(p * (moved - jnp.sum(p * moved, 1, keepdims=True)))
        return prior @ a, a

    f, a = mode(step, jnp.zeros_like(Y))
    _, M, logs = factors(f, K)
    misfit = jnp.sum(optax.softmax_cross_entropy(f, Y))
    return misfit + jnp.sum(a * f) / 2 + logs + jnp.sum(jnp.log(jnp.diag(M)))


def running(compose, maps):
    """Each map after all earlier ones. `lax.associative_scan` would compile for half a minute."""

    def double(maps, reach):
        has_earlier = (jnp.arange(len(maps)) >= reach)[:, None, None]
        return jnp.where(has_earlier, compose(jnp.roll(maps, reach, 0), maps), maps), None

    return jax.lax.scan(double, maps, 2 ** jnp.arange(len(maps).bit_length()))[0]


def markov_likelihood(scale, t, y, noise):
    """The Kalman filter of a Matérn ½ on sorted times, by two parallel scans."""
    decay = jnp.append(0, jnp.exp(-jnp.diff(t) / scale))
    fresh, one = jnp.append(1, -jnp.expm1(-2 * jnp.diff(t) / scale)), jnp.ones_like(y)

    def compose(first, second):
        """Each variance is a Möbius map of the one before, and each mean an affine map."""
        product = jnp.sum(second[..., None] * first[..., None, :, :], axis=-2)
        return product / product[..., 1:, 1:]

    maps = jnp.array([[decay**2 * noise + fresh, fresh * noise], [one, noise * one]])
    prior = running(compose, jnp.moveaxis(maps, 2, 0))
    variance = prior[:, 0, 1] / prior[:, 1, 1]
    gain = variance / (variance + noise)
    maps = jnp.array([[(1 - gain) * decay, gain * y], [0 * one, one]])
    means = running(compose, jnp.moveaxis(maps, 2, 0))[:, 0, 1]
    errors = y - decay * jnp.append(0, means[:-1])
    return jnp.sum(errors**2 / (variance + noise) + jnp.log(2 * jnp.pi * (variance + noise))) / 2


def nystrom_bound(scales, X, y, Z, noise):
    """That of Titsias (2009)."""
    L = root(gram(scales, Z, Z), 100 * jnp.finfo(X.dtype).eps)

    def add(total, rows):
        features = solve_triangular(L, gram(scales, Z, rows[:, :-1]), lower=True)
        return (total[0] + features @ features.T, total[1] + features @ rows[:, -1]), None

    blocks = in_blocks(lambda rows: rows, jnp.column_stack([X, y]), len(Z))
    A, b = jax.lax.scan(jax.checkpoint(add), (0 * L, 0 * L[0]), blocks)[0]
    white = solve_triangular(M := root(A / noise, 1), b / noise, lower=True)
    terms = (y @ y + len(y) - jnp.trace(A)) / noise - white @ white
    return (terms + len(y) * jnp.log(2 * jnp.pi * noise)) / 2 + jnp.sum(jnp.log(jnp.diag(M)))


def product(kernel, X, Z, v):
    """`kernel(X, Z) @ v`."""
    return in_blocks(lambda rows: jnp.sum(kernel(rows, Z) * v, axis=1), X, len(Z)).ravel()


def predict(scales, X, y, Z, noise):
    coefficients = cho_solve((root(gram(scales, X, X), noise), True), y)
    return product(lambda A, B: gram(scales, A, B), Z, X, coefficients)


def variance(scales, X, Z, noise):
    L = root(gram(scales, X, X), noise)
    white = lambda rows: solve_triangular(L, gram(scales, X, rows), lower=True)
    return in_blocks(lambda rows: 1 - jnp.sum(white(rows) ** 2, axis=0), Z, len(X)).ravel()


def minimum(objective, start, steps=60):
    """The least value that optax's L-BFGS reaches."""
    method = optax.lbfgs()

    def advance(state):
        position, memory, _, number = state
        value, slope = optax.value_and_grad_from_state(objective)(position, state=memory)
        change, memory = method.update(
            slope, memory, position, value=value, grad=slope, value_fn=objective
        )
        return position + change, memory, value - optax.tree.get(memory, "value"), number + 1

    goes_on = lambda state: (state[2] > 1e-4) & (state[3] < steps)
    state = start, method.init(start), jnp.ones((), start.dtype), 0
    return objective(jax.lax.while_loop(goes_on, advance, state)[0])


def relu_ntk(X, Z):
    """Three hidden layers, which on images are 3 × 3 convolutions. X and Z share no point."""

    def layer(moment):
        if moment.ndim > 2:
            moment = jax.lax.reduce_window(moment, 0.0, jax.lax.add, (1, 1, 3, 3), [1] * 4, "SAME")
            moment /= 9
        return 1.4**2 * moment

    covariance, tangent = jnp.einsum("a...k,b...k->ab...", X, Z) / X.shape[-1], None
    left, right = jnp.mean(X**2, -1)[:, None], jnp.mean(Z**2, -1)[None]
    for _ in range(3):
        covariance, left, right = (layer(m) + 0.1**2 for m in (covariance, left, right))
        tangent = covariance if tangent is None else covariance + layer(tangent)
        scale = jnp.sqrt(left * right)
        rest = jnp.pi - jnp.arccos(jnp.clip(covariance / scale, -1, 1))
        covariance = (scale * jnp.sin(rest) + rest * covariance) / (2 * jnp.pi)
        tangent, left, right = tangent * rest / (2 * jnp.pi), left / 2, right / 2
    return (covariance + tangent).reshape(len(X), len(Z), -1).mean(axis=2)
