import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special

import jaxkern as jk
from jaxkern.features import fourier, mercer, monomials, nystrom, spectral_density, taylor
from jaxkern.measures import lebesgue, normal

X = np.random.default_rng(0).uniform(-0.5, 0.5, (6, 2))
X[0] = 0


def gram_of(phi, points=X):
    features = np.asarray(jax.vmap(phi)(points))
    return features @ features.T


def test_series():
    s, squares = X @ X.T, np.sum(((X[:, None] - X) / [0.7, 2.0]) ** 2, axis=-1)
    assert_allclose(gram_of(monomials(4)), sum(s**t for t in range(5)), atol=1e-14)
    assert_allclose(gram_of(taylor(jk.geometric(), 45)), 1 / (1 - s), atol=1e-13)
    assert_allclose(gram_of(taylor(jk.gaussian([0.7, 2.0]), 16)), np.exp(-squares / 2), atol=1e-14)
    far = taylor(jk.normalize(jk.exp(jk.linear())), 120)(np.float32(7))
    assert far.dtype == np.float32 and far @ far == pytest.approx(1, abs=1e-5)


KERNELS = {
    "heavy tails": jk.matern(0.5, 0.5) + jk.rational_quadratic([0.2, 0.5], 0.4) + jk.laplace(),
    "atoms": 3.0 * jk.periodic([0.7, 1.1], 0.8) * jk.cosine([0.5, -1.0]) * jk.cosine(0.4) + 0.5,
    "columns": jk.normalize(
        jk.select(jk.gaussian(0.4), 1) * jk.select(jk.sobolev(1), 0) + jk.bessel_potential(1.5, 2)
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", KERNELS)
def test_fourier_is_unbiased(name):
    K = np.asarray(jk.gram(KERNELS[name], X))
    assert_allclose(gram_of(fourier(KERNELS[name], 200_001, 2)), K, atol=0.009 * K.max())


def test_fourier_features_of_a_rough_kernel_have_derivatives():
    phi = fourier(jk.matern(0.5), 8, 2)
    slopes = jax.vmap(jax.jacfwd(phi))(X)[:, :, 0]
    k = jk.warp(jk.from_features(phi), lambda x: x)
    assert_allclose(jk.gram(k, jk.at(X, lambda u, x: jax.grad(u)(x)[0])), slopes @ slopes.T)


def test_fourier_error_by_count():
    from sklearn.kernel_approximation import RBFSampler

    points = np.random.default_rng(1).normal(size=(30, 2))
    K = np.exp(-np.sum((points[:, None] - points) ** 2, axis=-1) / 2)
    error = lambda features: np.sqrt(np.mean((features @ features.mT - K) ** 2))
    ours = []
    for count in 16, 1024:
        draw = lambda key: jax.vmap(fourier(jk.gaussian(), count, 2, key=key))(points)  # noqa: B023
        ours.append(error(np.asarray(jax.vmap(draw)(jax.random.split(jax.random.key(0), 60)))))
        samplers = (RBFSampler(gamma=0.5, n_components=count, random_state=i) for i in range(60))
        assert ours[-1] <= error(np.array([each.fit_transform(points) for each in samplers]))
    assert ours[0] / ours[1] == pytest.approx(8, rel=0.1)


def test_fourier_follows_its_parameters():
    k = jk.rational_quadratic(0.5, 2.0) * jk.periodic(1.0, 1.0)
    slope = eqx.filter_jit(jax.grad(lambda k: k(0.0, 0.4)))
    found = slope(jk.from_features(fourier(k, 400_000, 1))).phi.kernel
    assert_allclose(jax.tree.leaves(found), jax.tree.leaves(slope(k)), atol=0.02)


def own(x, y):
    return 1 / (1 + (x - y) ** 2)


@pytest.mark.parametrize(
    "k",
    [
        2.0 * jk.matern(1.5, 0.7) + jk.rational_quadratic(0.8, 3.0) + jk.sobolev(2),
        jk.gaussian(2.0) * jk.periodic(1.3) + jk.laplace() * jk.matern(2.5) * jk.cosine(0.3),
        jk.sobolev(2) * jk.gaussian(),
    ],
)
def test_density_against_quadrature(k):
    t, omega = np.linspace(0, 60, 60_001), np.array([[0.0], [0.8], [4.5]])
    profile = np.asarray(jk.gram(k, t, [0.0]))[:, 0]
    expected = integrate.simpson(profile * np.cos(omega * t), x=t) / np.pi
    assert_allclose(spectral_density(k, omega), expected, atol=1e-7)


def test_density_in_two_dimensions():
    omega = np.array([0.3, 0.4])
    apart = jk.select(jk.gaussian(), 0) * jk.select(jk.laplace(), [1])
    expected = (
        np.exp(-0.045) / np.sqrt(2 * np.pi) / (1.16 * np.pi)
        + 1.25**-2.5 / (2 * np.pi) ** 2
        + special.k0(0.5 * 2**0.5) / np.pi
    )
    k = apart + jk.bessel_potential(2.5, 2) + jk.rational_quadratic()
    assert spectral_density(k, omega) == pytest.approx(expected, rel=1e-10)


def test_density_of_own_functions():
    omega = np.array([[0.0], [1.0], [4.0]])
    assert_allclose(spectral_density(jk.kernel(own), omega), np.exp(-omega[:, 0]) / 2, atol=1e-9)
    box = jk.kernel(lambda x, y: jnp.where(jnp.abs(x - y) < 1, 1.0, 0.0))
    assert spectral_density(box, 4.0) == pytest.approx(np.sin(4) / (4 * np.pi), abs=2e-4)


def test_nystrom_with_repeated_centres_and_tuples():
    k, centres = jk.tensor(jk.gaussian(0.3), jk.laplace()), X[[1, 2, 2, 3]]
    K = np.asarray(jk.gram(k, tuple(X.T)))
    expected = K[:, 1:4] @ np.linalg.solve(K[1:4, 1:4], K[1:4])
    assert_allclose(gram_of(nystrom(k, tuple(centres.T)), tuple(X.T)), expected, atol=1e-12)


def test_mercer_spectra():
    a, b, rule = 1 / (4 * 1.2**2), 1 / (2 * 0.9**2), normal(0.0, 1.2, 100)
    A = a + b + np.sqrt(a**2 + 2 * a * b)
    phi = mercer(jk.gaussian(0.9), rule, 10)
    assert_allclose(phi.eigenvalues, np.sqrt(2 * a / A) * (b / A) ** np.arange(10), rtol=1e-10)
    psi = np.asarray(jax.vmap(phi.eigenfunctions)(rule.nodes))
    assert_allclose(psi.T * rule.weights @ psi, np.eye(10), atol=1e-11)
    brownian = mercer(jk.kernel(jnp.minimum), lebesgue(0, 1, 200), 5)
    assert_allclose(brownian.eigenvalues, 1 / ((np.arange(5) + 0.5) * np.pi) ** 2, rtol=1e-3)


@pytest.mark.parametrize("count", [2, 3])
def test_mercer_with_repeated_eigenvalues(count):
    """The second and third are tied. Rounding must not turn them, nor their gradients blow up."""
    rule = normal([0, 0], 1, 4)
    features = jax.jit(lambda scales: mercer(jk.gaussian(scales), rule, count)(X[1]))
    assert_allclose(features(jnp.ones(2)), features(jnp.array([1, 1 + 1e-15])), atol=1e-12)
    slope = jax.jacrev(lambda scale: features(scale * jnp.ones(2)))(1.0)
    steps = [features(scale * jnp.ones(2)) for scale in (1 + 1e-6, 1 - 1e-6)]
    assert_allclose(slope, (steps[0] - steps[1]) / 2e-6, atol=1e-7)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: taylor(jk.gaussian() + jk.laplace(), 3), "laplace.*nystrom"),
        (lambda: taylor(jk.geometric(), 3)(1.5), "unit ball"),
        (lambda: monomials(9)(np.ones(100)), "too many"),
        (lambda: fourier(jk.gaussian() * jk.linear(), 8, 1), "linear.*nystrom"),
        (lambda: fourier(jk.gaussian(), 8, 2)(0.0), "dimension 2"),
        (lambda: fourier(jk.periodic(1.0, 0.001), 8, 1), "below"),
        (lambda: spectral_density(jk.gaussian() + 1.0, 0.0), "point masses"),
        (lambda: spectral_density(jk.linear(), 1.0), "x − y.*nystrom"),
        (lambda: spectral_density(jk.kernel(lambda x, y: jnp.cos(x - y)), 1.0), "decay"),
        (lambda: mercer(jk.gaussian(), normal(0, 1, 3), 4), "3 nodes"),
        (lambda: nystrom(jk.kernel(jnp.maximum), [1.0, 2.0])(1.0), "jk.check"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(jk.InputError, match=message):
        call()


def test_the_density_of_a_product_with_a_heavy_tail():
    k = jk.rational_quadratic(1.0, 0.03)
    alone, product = (jk.features.spectral_density(c, 0.5) for c in (k, k * jk.gaussian(1e5)))
    np.testing.assert_allclose(product, alone, 1e-6)
