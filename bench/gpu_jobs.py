"""The hot paths that `bench.gpu_check` runs. Each is made from a `Scale`, and gives a `Job`."""

import functools
from collections.abc import Callable
from typing import NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxkern as jk
from bench import by_hand, in_gpytorch, neural
from bench.harness import synthetic
from jaxkern._kernel import tiles
from jaxkern._runtime.effort import GPU_OPTIONS

NOISE, SCALES = 0.1, np.linspace(1.5, 3, 8)
likelihood = jk.objectives.negative_log_likelihood


class Scale(NamedTuple):
    """The sizes for a device, as a share of those for an H100."""

    share: float

    def __call__(self, rows, power=1):
        """For work that grows as this power of the rows. It is round, so that blocks divide it."""
        scaled = max(20, rows * self.share ** (1 / power))
        return int(round(scaled, 1 - len(str(int(scaled))) + (scaled >= 100)))


class Job(NamedTuple):
    """Functions of the same arguments, which should give the same arrays."""

    size: str
    arguments: tuple
    jaxkern: Callable
    by_hand: Callable | None = None
    gpytorch: Callable | None = None
    truth: np.ndarray | None = None  # By default `by_hand`, or else `jaxkern`, in float64.
    tolerance: float = 5e-3  # Of the largest entry of each array.
    compiler: dict | None = GPU_OPTIONS  # The options of `jit`; `None` if it runs from Python.
    dtype: type = np.float32


def step(ours, hand, *arguments, size, **options):
    """The value, and the gradient in the first argument."""
    ours, hand = (fn and jax.value_and_grad(fn) for fn in (ours, hand))
    return Job(size, arguments, ours, hand, **options)


def dense_step(scale, **options):
    ours = lambda s, X, y: likelihood(jk.gaussian(s), X, y, NOISE, solver=jk.solvers.Cholesky())
    hand = lambda s, X, y: by_hand.likelihood(by_hand.gram(s, X, X), y, NOISE)
    n, peer = scale(20_000, 3), functools.partial(in_gpytorch.step, NOISE)
    return step(ours, hand, SCALES, *synthetic(n), size=f"{n:,}", gpytorch=peer, **options)


def step_under(loss, laplace, X, y):
    options = {"loss": loss, "solver": jk.solvers.Cholesky()}
    ours = lambda s, X, y: likelihood(jk.gaussian(s), X, y, 1.0, **options)
    hand = lambda s, X, y: laplace(by_hand.gram(s, X, X), y)
    return step(ours, hand, SCALES, X, y, size=" × ".join(f"{n:,}" for n in y.shape))


def logistic_step(scale):
    (X, f), loss = synthetic(scale(16_000, 3)), optax.sigmoid_binary_cross_entropy
    laplace = functools.partial(by_hand.laplace, loss=loss)
    return step_under(jk.losses.logistic(), laplace, X, 1.0 * (f > 0))


def poisson_step(scale):
    X, f = synthetic(scale(16_000, 3))
    loss = lambda f, y: -jax.scipy.stats.poisson.logpmf(y, jnp.exp(f))
    laplace, counts = functools.partial(by_hand.laplace, loss=loss), np.round(np.exp(f / 2))
    return step_under(jk.losses.poisson(), laplace, X, counts)


def softmax_step(scale):
    X, f = synthetic(scale(6000, 3))
    classes = np.eye(10)[np.argsort(np.argsort(f)) * 10 // len(f)]
    return step_under(jk.losses.softmax(), by_hand.laplace_softmax, X, classes)


def coregional_step(scale):
    X, y = synthetic(scale(4000, 3))
    Y, kernel = np.column_stack([y, -y, y**2]), lambda s: jk.outputs.coregional(jk.gaussian(s), 3)
    B = np.asarray(kernel(1.0).matrix, np.float32)
    ours = lambda s, X, Y: likelihood(kernel(s), X, Y, NOISE, solver=jk.solvers.Cholesky())
    hand = lambda s, X, Y: by_hand.likelihood(jnp.kron(by_hand.gram(s, X, X), B), Y.ravel(), NOISE)
    return step(ours, hand, SCALES, X, Y, size=f"{len(X):,} × 3")


def state_space_step(scale):
    t, solver = np.arange(float(scale(10**6, 3))), jk.solvers.StateSpace()
    ours = lambda s, t, y: likelihood(jk.matern(0.5, s), t, y, NOISE, solver=solver)
    hand = functools.partial(by_hand.markov_likelihood, noise=NOISE)
    y = np.sin(t / 9) + synthetic(len(t))[1] / 3
    return step(ours, hand, np.array(20.0), t, y, size=f"{len(t):,}")


def grid_step(scale):
    """A hundredth of the cells are gaps."""
    shape = scale(2000, 3), scale(400, 3)
    places, times = synthetic(shape[0])[0], np.arange(shape[1], dtype=np.float32)
    y = np.sin(places[:, :1] + times / 9) + synthetic(*shape, seed=1)[0] / 3
    observed = np.random.default_rng(0).random(shape) > 0.01

    def ours(s, places, y):
        k = jk.tensor(jk.matern(1.5, s), jk.matern(0.5, 9.0))
        return likelihood(k, jk.grid(places, times, observed=observed), y, NOISE)

    return step(ours, None, SCALES, places, y, size=f"{shape[0]:,} × {shape[1]:,}")


def on_map(rows):
    X = np.random.default_rng(0).uniform(0, rows**0.5 / 5, (rows, 2)).astype(np.float32)
    return X, np.sin(X).sum(axis=1) + synthetic(rows)[1] / 3


def vecchia_step(scale):
    X, y = on_map(scale(200_000, 2))
    solver = jk.solvers.Vecchia(30).prepare(jk.matern(1.5), X)
    ours = lambda s, y: likelihood(jk.matern(1.5, s), X, y, NOISE, solver=solver)
    return step(ours, None, np.array(1.0), y, size=f"{len(y):,}")


def vecchia_logistic(scale):
    X, f = on_map(scale(20_000, 2))
    options = {
        "solver": jk.solvers.Vecchia(30).prepare(jk.matern(1.5), X),
        "loss": jk.losses.logistic(),
    }
    ours = lambda y: jk.ridge(jk.matern(1.5), X, y, 1.0, **options).predict(X[:100])
    return Job(f"{len(f):,}", (1.0 * (f > 0),), ours, tolerance=0.02)


def nystrom_gradient(scale):
    (X, y), m = synthetic(scale(500_000, 3)), scale(4000, 3)
    ours = lambda s, X, y: likelihood(jk.gaussian(s), X, y, NOISE, solver=jk.solvers.Nystrom(X[:m]))
    hand = lambda s, X, y: by_hand.nystrom_bound(s, X, y, X[:m], NOISE)
    return step(ours, hand, SCALES / 2, X, y, size=f"{len(y):,} × {m:,}", tolerance=0.02)


def answers(scale, queries, method, hand):
    """The solve is timed with the answers."""
    (X, y), (Z, _) = synthetic(scale(20_000, 3)), synthetic(queries, seed=1)
    model = lambda s, X, y: jk.ridge(jk.gaussian(s), X, y, NOISE, solver=jk.solvers.Cholesky())
    ours = lambda s, X, y, Z: getattr(model(s, X, y), method)(Z)
    peer = functools.partial(getattr(in_gpytorch, method), NOISE)
    return Job(f"{len(X):,} at {queries:,}", (SCALES, X, y, Z), ours, hand, peer, tolerance=0.02)


def predict(scale):
    hand = functools.partial(by_hand.predict, noise=NOISE)
    return answers(scale, scale(10**6, 1.5), "predict", hand)


def variance(scale):
    hand = lambda s, X, y, Z: by_hand.variance(s, X, Z, NOISE)
    return answers(scale, scale(50_000, 3), "variance", hand)


def deep_kernel_step(scale):
    """One step of Adam. Its result is the loss, and the moments, which hold the gradient."""
    (X, y), adam = synthetic(scale(1024, 6), 784), optax.adam(1e-3)
    layers = [synthetic(a, b, seed=2)[0] / a**0.5 for a, b in [(784, 256), (256, 8)]]
    network = lambda layers, x: jnp.tanh(x @ layers[0]) @ layers[1]

    def ours(layers, X, y):
        k = jk.warp(jk.gaussian(), jax.tree_util.Partial(network, layers))
        return likelihood(k, X, y, NOISE)

    def hand(layers, X, y):
        return by_hand.likelihood(by_hand.gram(1.0, Z := network(layers, X), Z), y, NOISE)

    def update(loss, layers, X, y):
        value, gradient = jax.value_and_grad(loss)(layers, X, y)
        return value, adam.update(gradient, adam.init(layers))[1][0].mu

    both = (functools.partial(update, loss) for loss in (ours, hand))
    return Job(f"{len(y):,} × 784", (layers, X, y), *both)


def many_ridges(scale):
    count = scale(256, 3)
    X, y = (part.reshape(count, 128, *part.shape[1:]) for part in synthetic(128 * count))
    ours = lambda X, y: jk.ridge(jk.gaussian(2.0), X, y, NOISE).predict(X)
    hand = lambda X, y: by_hand.predict(2.0, X, y, X, NOISE)
    # Two batched factorisations at once can deadlock a CPU, so there the models take turns.
    each = lambda fn: lambda *data: jax.lax.map(lambda one: fn(*one), data)
    batch = each if jax.default_backend() == "cpu" else jax.vmap
    return Job(f"{count} × 128", (X, y), jax.vmap(ours), batch(hand))


def traced_learn(scale):
    X, y = synthetic(scale(500, 6), 3)
    ours = lambda X, y: jnp.nanmin(jk.learn(1.0 * jk.gaussian(), X, y, NOISE).history)

    def hand(X, y):
        at = lambda p: by_hand.likelihood(p[0] * by_hand.gram(p[1], X, X), y, p[2])
        return by_hand.minimum(lambda logs: at(jnp.exp(logs)), jnp.array([0, 0, -2], X.dtype))

    return Job(f"{len(y):,}", (X, y), ours, hand)


def burgers(scale):
    """A travelling front, whose closed form is the truth."""
    inside, edge = jk.pde.box([-1, 0], [1, 1], max(150, scale(1000, 3)), max(60, scale(300, 3)))
    front, partial = lambda p, xp=jnp: 1 - xp.tanh(p[0] - p[1]), jk.pde.partial
    equation = lambda u, p: partial(u, 1)(p) + u(p) * partial(u, 0)(p) - partial(u, 0, 0)(p) / 2
    known = lambda u, p: u(p) - front(p)

    def ours(inside, edge):
        equations = [jk.pde.equation(equation, inside), jk.pde.equation(known, edge)]
        return jk.pde.solve(jk.gaussian(0.4), equations, progress=False).predict(inside)

    options = {"truth": front(inside.T, np), "compiler": None, "dtype": np.float64}
    return Job(f"{len(inside) + len(edge):,}", (inside, edge), ours, **options)


def matvec(scale, columns, is_rough=False, is_fused=True):
    """A Matérn ½ is rough, so it subtracts the points, where a Gaussian multiplies them."""
    X, v = synthetic(n := scale(int(4e5 * (8 / columns) ** 0.35), 2), columns)
    length, Z = columns**0.5, synthetic(n, columns, seed=1)[0]

    def ours(X, Z, v):
        k = jk.matern(0.5, length) if is_rough else jk.gaussian(length)
        with mock.patch.object(tiles, "fuses", tiles.fuses if is_fused else lambda _: False):
            return jk.matvec(k, X, Z, v)

    rough = lambda A, B: jnp.exp(-jnp.sqrt(by_hand.squared_distances(A, B)) / length)
    hand = rough if is_rough else functools.partial(by_hand.gram, length)
    peer = functools.partial(in_gpytorch.product, length, is_rough)
    hand = functools.partial(by_hand.product, hand)
    return Job(f"{n:,} × {columns}", (X, Z, v), ours, hand, peer)


def tangent_gram(end, rows, *point):
    X, Z = neural.points(2, rows, *point)
    ours = lambda X, Z: jk.gram(neural.network(end), X, Z)
    return Job(" × ".join(f"{n:,}" for n in X.shape), (X, Z), ours, by_hand.relu_ntk)


JOBS = {
    "step": dense_step,
    "matvec": lambda scale: matvec(scale, 8),
    "matvec-unfused": lambda scale: matvec(scale, 8, is_fused=False),
    "matvec-128": lambda scale: matvec(scale, 128),
    "matvec-128-subtracted": lambda scale: matvec(scale, 128, is_rough=True),
    "matvec-784": lambda scale: matvec(scale, 784),
    "matvec-784-subtracted": lambda scale: matvec(scale, 784, is_rough=True),
    "predict": predict,
    "variance": variance,
    "vmap-ridge": many_ridges,
    "deep-kernel": deep_kernel_step,
    "ntk-dense": lambda scale: tangent_gram("dense", scale(10_000, 2), 784),
    "ntk-conv": lambda scale: tangent_gram("flatten", scale(1500, 2), 8, 8, 3),
    "logistic": logistic_step,
    "poisson": poisson_step,
    "coregional": coregional_step,
    "nystrom": nystrom_gradient,
    "state-space": state_space_step,
    "vecchia": vecchia_step,
    "grid": grid_step,
    "jit-learn": traced_learn,
    "pde": burgers,
    "softmax": softmax_step,
    "vecchia-logistic": vecchia_logistic,
    "step-with-triton": lambda scale: dense_step(scale, compiler={}),
}
