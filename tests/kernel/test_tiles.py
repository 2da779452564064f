"""An accelerator's routes, taken on whatever hardware there is, against NumPy and a CPU's."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from jax.sharding import PartitionSpec
from scipy.spatial.distance import cdist

import jaxkern as jk
from jaxkern._kernel.fusion import fuses, unrolled
from jaxkern._runtime.device import Device, imitating, on_route

CPU = Device("cpu", 16e9)
T4 = Device("gpu", 11.8e9)
# It holds a 50 × 50 matrix, but cuts it into many stored tiles, and into four fused ones.
TINY = Device("gpu", 3e4)
SMALL = Device("gpu", 6e5)  # Tiles of 17 × 17, with the memory for a dense solve.


def cauchy(x, y, width):
    return jnp.max(x * y) / (1 + jnp.sum(((x - y) / width) ** 2)) + x @ y


def matern(nu, r):
    z = np.sqrt(2 * nu) * r
    return 2 ** (1 - nu) / scipy.special.gamma(nu) * z**nu * scipy.special.kv(nu, z)


def squares(X, Z):
    return cdist(X, Z, "sqeuclidean")


# The kernel, the number of columns, its Gram matrix in NumPy, and whether it fuses.
CASES = {
    "gaussian": (jk.gaussian(np.full(8, 2.0)), 8, lambda X, Z: np.exp(-squares(X, Z) / 8), True),
    "expanded": (jk.gaussian(20.0), 120, lambda X, Z: np.exp(-squares(X, Z) / 800), False),
    "wide": (jk.laplace(90.0), 101, lambda X, Z: np.exp(-cdist(X, Z, "cityblock") / 90), False),
    "composite": (
        2.0 * jk.matern(2.5, 3.0) * jk.normalize(jk.linear()) + jk.polynomial(2) + 1.0,
        20,
        lambda X, Z: (
            2 * matern(2.5, cdist(X, Z) / 3) * (1 - cdist(X, Z, "cosine")) + (X @ Z.T + 1) ** 2 + 1
        ),
        True,
    ),
    "any order": (jk.matern(jk.positive(1.7)), 2, lambda X, Z: matern(1.7, cdist(X, Z)), False),
    "a user's own": (
        jk.kernel(cauchy, width=2.0),
        3,
        lambda X, Z: (X[:, None] * Z[None]).max(2) / (1 + squares(X, Z) / 4) + X @ Z.T,
        True,
    ),
}


def on(device, fn, *arguments):
    with imitating(device):
        return eqx.filter_jit(fn)(*arguments)


def assert_trees_close(actual, expected, tolerance=1e-9):
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


@pytest.mark.halved
@pytest.mark.parametrize("name", CASES)
def test_products_and_their_gradients(name, rng):
    k, d, truth, is_fused = CASES[name]
    X, Z, V = rng.normal(size=(70, d)), rng.normal(size=(65, d)), rng.normal(size=(65, 2))
    # The expansion needs tiles of 32 rows or more.
    device = Device("gpu", 4e6) if name == "expanded" else TINY
    if name == "expanded":
        X = np.concatenate([X, X[:40] + 1e6])  # Here it would cancel, so these are subtracted.
        Z, V = np.concatenate([Z, Z[:40] + 1e6]), np.concatenate([V, V[:40]])
    products = lambda k, X, V: (jk.matvec(k, X, Z, V[:, 0]), jk.matvec(k, X, Z, V))
    expected = truth(X, Z) @ V
    assert_trees_close(on(device, products, k, X, V), (expected[:, 0], expected))
    assert (
        on_route(True, lambda: fuses(unrolled(k.gram_entries(jnp.array(X), jnp.array(Z)))))
        == is_fused
    )

    gradient = eqx.filter_grad(lambda a: jnp.sum(jnp.sin(jk.matvec(a[0], a[1], Z, a[2]))))
    arguments = k, jnp.array(X), jnp.array(V[:, 0])
    assert_trees_close(on(device, gradient, arguments), on(CPU, gradient, arguments), 1e-8)


def test_a_fused_product_takes_every_transform(rng):
    X, V = rng.normal(size=(70, 2)), rng.normal(size=(3, 70))
    total = lambda width, v: jnp.sum(jk.matvec(jk.gaussian(width), X, X, v))
    curvatures = on(TINY, jax.vmap(jax.hessian(total), (None, 0)), jnp.array(1.0), V)
    r2 = squares(X, X)
    np.testing.assert_allclose(curvatures, V @ (np.exp(-r2 / 2) * (r2**2 - 3 * r2)).sum(0), 1e-9)


def test_a_fused_product_keeps_a_custom_derivative(rng):
    doubling = jax.custom_vjp(lambda r: r)
    doubling.defvjp(lambda r: (r, None), lambda _, cotangent: (2 * cotangent,))
    X = rng.normal(size=(70, 2))
    k = lambda scale: jk.kernel(lambda x, y, scale: doubling(scale * x @ y), scale=scale)
    total = lambda scale: jnp.sum(jk.matvec(k(scale), X, X, np.ones(70)))
    np.testing.assert_allclose(on(TINY, jax.grad(total), jnp.array(3.0)), 2 * np.sum(X @ X.T))


def test_mixed_measurements_need_no_branch(rng):
    x, v = rng.normal(size=20), rng.normal(size=40)
    rows = jk.stack(jk.at(x), jk.at(x, lambda u, x: jax.grad(u)(x)))
    r = x[:, None] - x[None, :]
    expected = np.block([[r**0, r], [-r, 1 - r**2]]) * np.tile(np.exp(-(r**2) / 2), (2, 2))
    product = lambda v: jk.matvec(jk.gaussian(), rows, rows, v)
    np.testing.assert_allclose(on(TINY, product, v), expected @ v, atol=1e-12)
    with imitating(TINY):
        assert " cond[" not in str(jax.make_jaxpr(product)(v))


def spaces(rng, n):
    directions = rng.normal(size=(n, 3))
    texts = ["".join(rng.choice(list("ACG"), size)) for size in rng.integers(0, 90, n)]
    edges = [np.triu(rng.random((size, size)) < 0.3, 1) for size in rng.integers(1, 20, n)]
    graphs = [(half | half.T, rng.integers(2, size=len(half))) for half in edges]
    return {
        "vectors": rng.normal(size=(n, 2)),
        "sphere": directions / np.linalg.norm(directions, axis=1, keepdims=True),
        "strings": jk.strings.encode(texts),
        "graphs": jk.graphs.encode(graphs),
    }


@pytest.mark.halved
@pytest.mark.parametrize(
    "k, space",
    [
        (jk.matern(1.5, np.ones(2)) + jk.periodic(), "vectors"),
        (jk.manifolds.sphere(1.5, terms=30), "sphere"),
        (jk.manifolds.torus(1.5, terms=4), "vectors"),
        pytest.param(jk.strings.subsequence(2), "strings", marks=pytest.mark.slow),
        (jk.strings.weighted_degree(3), "strings"),
        (jk.graphs.random_walk(0.1, steps=2), "graphs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_learning_step_is_that_of_a_cpu(k, space, rng):
    X, y = spaces(rng, 70)[space], rng.normal(size=70)
    loss = lambda k: jk.objectives.negative_log_likelihood(
        k, X, y, 0.5, solver=jk.solvers.Cholesky()
    )
    step = eqx.filter_value_and_grad(loss)
    # A T4 takes all the strings or graphs in one pack, where a CPU takes several.
    assert_trees_close(
        on(T4 if space in ("strings", "graphs") else SMALL, step, k), on(CPU, step, k)
    )


def temporary_bytes(device, fn, *arguments):
    with imitating(device):
        return jax.jit(fn).lower(*arguments).compile().memory_analysis().temp_size_in_bytes


@pytest.mark.halved
@pytest.mark.parametrize(
    "k", [jk.gaussian(np.ones(3)), jk.matern(jk.positive(1.7)), jk.manifolds.sphere(1.5)], ids=repr
)
def test_the_learning_step_holds_four_matrices(k):
    n, solver = 11_000, jk.solvers.Cholesky()
    loss = lambda k, X, y: jk.objectives.negative_log_likelihood(k, X, y, 0.1, solver=solver)
    assert temporary_bytes(T4, jax.grad(loss), k, jnp.zeros((n, 3)), jnp.zeros(n)) < 4 * 8 * n**2


def test_the_gradient_of_a_product_stores_only_tiles():
    X = jax.ShapeDtypeStruct((10**6, 8), jnp.float32)
    total = lambda k, X: jnp.sum(jk.matvec(k, X, X, X[:, 0]))
    assert temporary_bytes(T4, jax.grad(total, (0, 1)), jk.matern(1.5), X) < T4.bytes / 8


@pytest.mark.parametrize("device", [CPU, TINY], ids=["cpu", "accelerator"])
def test_tiles_work_inside_a_users_shard_map(device, rng):
    X = rng.normal(size=(800 if device is CPU else 50, 2))
    mesh = jax.make_mesh((1,), ("rows",), axis_types=(jax.sharding.AxisType.Auto,))

    def totals(X):
        k, ones = jk.gaussian(), np.ones(len(X))
        return jnp.stack([jk.gram(k, X).sum(), jk.matvec(k, X, X, ones).sum()])

    rows = PartitionSpec("rows")
    sharded = jax.shard_map(totals, mesh=mesh, in_specs=rows, out_specs=rows)
    np.testing.assert_allclose(on(device, sharded, X), np.exp(-squares(X, X) / 2).sum())
