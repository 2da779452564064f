"""The kernels against closed forms, mpmath and scikit-learn."""

import fractions

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.gaussian_process import kernels as sk
from sklearn.metrics import pairwise

import jaxkern as jk
from tests.truth import close

SCALES = [0.7, 1.0, 2.0]


@pytest.mark.parametrize(
    ("k", "truth"),
    [
        (jk.gaussian(SCALES), sk.RBF(SCALES)),
        *[(jk.matern(nu, SCALES), sk.Matern(SCALES, nu=nu)) for nu in (0.5, 1.5, 2.5, 4.5, 1.2)],
        (jk.matern(np.inf, 2.0), sk.RBF(2.0)),
        (jk.rational_quadratic(0.8, 1.5), sk.RationalQuadratic(0.8, 1.5)),
        (jk.laplace(2.0), lambda X, Z: pairwise.laplacian_kernel(X, Z, 0.5)),
        (jk.polynomial(3, 0.5), lambda X, Z: pairwise.polynomial_kernel(X, Z, 3, 1, 0.5)),
        (jk.cosine(SCALES), lambda X, Z: np.cos(2 * np.pi * (X[:, None] - Z) @ SCALES)),
        (jk.geometric(5), lambda X, Z: sum((X @ Z.T) ** j for j in range(6))),
        (jk.geometric(), lambda X, Z: 1 / (1 - X @ Z.T)),
        (jk.normalize(jk.exp(jk.linear())), sk.RBF(1.0)),
        (jk.normalize(jk.linear()), pairwise.cosine_similarity),
        (jk.power_series(jk.linear(), np.array([2, 0, 3])), lambda X, Z: 2 + 3 * (X @ Z.T) ** 2),
        (sum([jk.gaussian(), 2 * jk.linear() ** 2, 3]), sk.RBF() + 2 * sk.DotProduct(0) ** 2 + 3),
    ],
    ids=lambda value: repr(value) if isinstance(value, jk.Kernel) else "",
)
def test_gram(k, truth, rng):
    X, Z = rng.uniform(-0.5, 0.5, (5, 3)), rng.uniform(-0.5, 0.5, (4, 3))
    close(jk.gram(k, X, Z), truth(X, Z), 1e-12)


def test_periodic_works_column_by_column(rng):
    x = rng.normal(size=(6, 1))
    close(jk.gram(jk.periodic(1.3, 0.8), x), sk.ExpSineSquared(0.8, 1.3)(x), 1e-12)
    close(jk.gram(jk.periodic(), [[0, 0], [1, 0], [0, 1]]), np.ones((3, 3)), 1e-15)


def exact_matern(nu, r):
    z = mpmath.sqrt(2 * nu) * r
    return 2 ** (1 - nu) / mpmath.gamma(nu) * z**nu * mpmath.besselk(nu, z)


@pytest.mark.parametrize("nu", [0.05, 0.3, 0.97, 1.0, 2.0, 3.7, 13.5, 150.0])
def test_matern_of_any_order(nu):
    r = np.array([1e-15, 1e-10, 1e-8, 1e-6, 1e-3, 0.1, 1.0, 4.0, 30.0, 1e6])
    with mpmath.workdps(40):
        truth = [1.0] + [float(exact_matern(mpmath.mpf(nu), d)) for d in r]
    k, r = jk.matern(jk.positive(nu)), np.append(0, r)
    close(jk.gram(k, r, r[:1])[:, 0], truth, 1e-9)
    close(jk.gram(k, r.astype("f"), r[:1].astype("f"))[:, 0], truth, 2e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("nu", "r"), [(0.4, 0.3), (1.0, 0.5), (2.0, 1e-3), (6.3, 2.0)])
def test_matern_derivatives_in_order_and_distance(nu, r):
    fn = lambda p: jk.matern(jk.positive(p[0]))(p[1], 0.0)
    with mpmath.workdps(40):
        partial = lambda *orders: float(mpmath.diff(exact_matern, (nu, r), orders))
        truth = [[partial(2, 0), partial(1, 1)], [partial(1, 1), partial(0, 2)]]
    close(jax.jit(jax.hessian(fn))(jnp.array([nu, r])), truth)


@pytest.mark.parametrize("dimension", [1, 3])
@pytest.mark.parametrize("nu", [1.5, 2.5, 1.05, 2.0, 4.2])
def test_matern_mixed_derivative_where_points_meet(nu, dimension):
    x = jnp.full(dimension, 0.3)
    mixed = jax.jacfwd(jax.grad(jk.matern(nu), 0), 1)
    close(jax.jit(mixed)(x, x), nu / (nu - 1) * np.eye(dimension), 1e-9)


@pytest.mark.parametrize("nu", [2.5, 2.1])
def test_matern_fourth_derivative_also_within_a_scan(nu):
    k = jk.matern(nu)
    summed = lambda x, y: jax.lax.map(lambda shift: k(x + shift, y + shift), jnp.arange(2.0)).mean()
    for argument in 0, 1, 0, 1:
        summed = jax.grad(summed, argument)
    close(jax.jit(summed)(0.5, 0.5), 3 * nu**2 / ((nu - 1) * (nu - 2)), 1e-9)


def test_matern_on_a_small_square():
    corners = 0.25 * np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    close(jk.check(jk.matern(1.5), corners).min_eigenvalue, 0.0152407, 1e-5)


@pytest.mark.parametrize("degree", [0, 3, 40])
def test_geometric_sum_is_accurate_around_one(degree):
    slopes = jax.jit(jax.value_and_grad(lambda s: jk.geometric(degree)(s, 1.0)))
    for s in 1.0, 1 - 1e-9, 1 + 1e-5, 0.976, 0.97, 0.0, -0.9, 1.7:
        exact = fractions.Fraction(s)
        value = sum(exact**j for j in range(degree + 1))
        slope = sum(j * exact ** (j - 1) for j in range(1, degree + 1))
        np.testing.assert_allclose(slopes(s), [float(value), float(slope)], 1e-12, 1e-15)


def test_geometric_of_huge_degree():
    close(
        jk.geometric(10**9)(1 - 2.0**-30, 1.0), -np.expm1(np.log1p(-(2.0**-30)) * (1e9 + 1)) * 2**30
    )


@pytest.mark.parametrize(
    "k",
    [
        jk.exp(jk.linear()),
        jk.polynomial(40),
        2.0 * jk.exp(jk.linear()) + jk.polynomial(30) * jk.gaussian(9.0) + 1.0,
        jk.warp(jk.exp(jk.linear()) ** 2, jnp.abs),
    ],
    ids=repr,
)
def test_normalize_survives_overflow(k):
    X = np.array([12.0, 11.5, -12.0, 0.1])
    K = np.asarray(jk.gram(k, X))
    truth = K / np.sqrt(np.outer(np.diag(K), np.diag(K)))
    close(jk.gram(jk.normalize(k), X.astype("f")), truth, 1e-4)
    close(jk.normalize(k)(np.float32(12), np.float32(12)), 1.0, 1e-6)


def test_normalize_is_zero_where_the_kernel_is():
    close(jk.gram(jk.normalize(jk.linear()), [0.0, 2.0]), [[0, 0], [0, 1]])


@pytest.mark.parametrize("columns", [1, 8, 40])
@pytest.mark.parametrize("k", [jk.gaussian(), jk.matern(0.5), jk.matern(2.5)], ids=repr)
def test_no_digits_are_lost_far_from_the_origin(k, columns):
    X = np.zeros((64, columns), "f")
    X[:, 0] = np.tile([0, 1, 10000, 10001], 16)
    truth = np.asarray(jk.gram(k, X[:, 0].astype(float)))
    close(jk.gram(k, X), truth, 1e-6)
    close(jk.matvec(k, X, X, np.eye(64, dtype="f")), truth, 1e-6)
    close(jk.gram(k, X % 2 + 10000), jk.gram(k, X[:, 0].astype(float) % 2), 1e-6)


@pytest.mark.parametrize("columns", [2, 9, 21])
@pytest.mark.optimized
def test_tiles_make_the_whole_matrix_and_its_gradient(columns, rng):
    X, v = rng.normal(size=(811, columns)), rng.normal(size=811)
    X[700] = X[3]
    X[-1] *= 30  # Its tiles must leave the fast route.
    truth, slope = sk.Matern(3.0, nu=1.5)(X, eval_gradient=True)
    k = jk.matern(1.5, 3.0)
    close(jk.gram(k, X), truth, 1e-13)
    for form in lambda k: v @ jk.gram(k, X) @ v, lambda k: v @ jk.matvec(k, X, X, v):
        value, gradient = jax.value_and_grad(form)(k)
        close(value, v @ truth @ v, 1e-11)
        close(jk.parameters(gradient, raw=True)["lengthscale"], v @ slope[..., 0] @ v, 1e-11)


sizes = st.floats(0.2, 3.0)
bases = st.one_of(
    st.builds(jk.gaussian, sizes),
    st.builds(jk.matern, st.sampled_from([0.5, 2.5]), sizes),
    st.builds(jk.periodic, sizes),
    st.builds(jk.polynomial, st.integers(0, 3), sizes),
)
compositions = st.recursive(
    bases,
    lambda inner: st.one_of(
        st.builds(lambda a, b: a + b, inner, inner),
        st.builds(lambda a, b, c: c * a * b, inner, inner, sizes),
        st.builds(jk.normalize, inner),
        st.builds(jk.warp, inner, st.just(jnp.tanh)),
    ),
    max_leaves=4,
)


@pytest.mark.slow
@given(compositions, st.integers(0, 99))
def test_compositions_are_kernels(k, seed):
    assert jk.check(k, np.random.default_rng(seed).integers(-4, 5, (12, 2)) / 4).ok


@pytest.mark.optimized
def test_float32_tells_close_points_apart_far_from_the_origin():
    X = np.array([0, 1, 10000, 10001], np.float32)
    found = jk.gram(jk.gaussian(), X)[2, 3], jk.matvec(jk.gaussian(), X, X, X == 10001)[2]
    np.testing.assert_allclose(found, 0.6065307, rtol=2e-7)


def test_items_without_features_are_zero_under_normalize():
    texts = jk.strings.encode(["", "a", "ab"])
    graphs = jk.graphs.encode([np.zeros((0, 0)), np.zeros((2, 2)), 1 - np.eye(2)])
    for k, X, diagonal in [
        (jk.strings.spectrum(2), texts, [0, 0, 1]),
        (jk.strings.subsequence(2), texts, [0, 0, 1]),
        (jk.graphs.shortest_path(), graphs, [0, 0, 1]),
        (jk.graphs.weisfeiler_lehman(0), graphs[:2], [0, 1]),  # Lone nodes still have labels.
    ]:
        np.testing.assert_allclose(jk.gram(jk.normalize(k), X), np.diag(diagonal), atol=1e-12)
