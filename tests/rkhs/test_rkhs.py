"""The theorems of the Hilbert space, over random compositions of kernels."""

import operator

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg

import jaxkern as jk
from jaxkern import rkhs

RNG = np.random.default_rng(0)
X, Z = np.linspace(-2, 2, 5), RNG.uniform(-2, 2, 5)
sizes = st.floats(0.5, 1.5)
basics = st.one_of(
    sizes.map(jk.gaussian),
    sizes.map(lambda size: size * jk.sobolev(1)),
    sizes.map(lambda size: jk.matern(1.5, size)),
)
others = st.one_of(basics, sizes.map(lambda size: jk.polynomial(2, size)), sizes.map(jk.cosine))
operators = st.sampled_from([operator.add, operator.mul])
kernels = st.builds(lambda join, a, b: join(a, b), operators, basics, others)


@pytest.mark.slow
@settings(max_examples=4)
@given(kernels, kernels, st.integers(0, 2**16))
def test_theorems(k1, k2, seed):
    a, b, shift = np.random.default_rng(seed).normal(size=(3, 5))
    K1, K2 = np.asarray(jk.gram(k1, X)), np.asarray(jk.gram(k2, X))
    f, g = jk.Function(k1, X, a), jk.Function(k2, X, b)
    norm = float(f.norm())
    assert norm**2 == pytest.approx(a @ K1 @ a)

    assert f.inner(rkhs.section(k1, X[1])) == pytest.approx(K1[1] @ a, abs=1e-10)

    h = jk.Function(k1 + k2, X, a)
    least = sum(part.norm() ** 2 for part in rkhs.components(h))
    assert least == pytest.approx(a @ (K1 + K2) @ a)
    other = a + shift, a - np.linalg.solve(K2, K1 @ shift)  # It has the same sum on X.
    assert least <= sum(
        jk.Function(k, X, c).norm() ** 2 for k, c in zip((k1, k2), other, strict=True)
    )

    assert rkhs.tensor(f, g).norm() == pytest.approx(norm * np.sqrt(b @ K2 @ b))

    c = rkhs.inclusion(k1, k2, X)
    assert c == pytest.approx(linalg.eigh(K1, K2)[0][-1], rel=1e-8)
    assert jk.Function(k2, X, np.linalg.solve(K2, K1 @ a)).norm() ** 2 <= c * norm**2 * (1 + 1e-9)

    K = np.asarray(jk.gram(k1, X, Z))
    interpolant = K @ np.linalg.solve(np.asarray(jk.gram(k1, Z, Z)), K.T @ a)
    assert np.all(np.abs(K1 @ a - interpolant) <= rkhs.power_function(k1, Z, X) * norm + 1e-7)


def test_arithmetic():
    f, g = (
        jk.Function(jk.gaussian(), X, Z),
        jk.Function(jk.fixed(jk.gaussian()), [[1], [2]], [1, 3]),
    )
    combined = sum([np.float64(2) * f, -g / 4]) - f
    assert combined(0.3) == pytest.approx(f(0.3) - g(0.3) / 4)
    assert combined.points.shape == (12,) and (f - f).norm() == 0
    assert rkhs.tensor(f, g)((0.3, 0.5)) == pytest.approx(f(0.3) * g(0.5))
    assert np.isfinite(jax.grad(lambda c: (c * f).norm())(0.0))


def test_mixing_kernels_is_an_error():
    of = lambda k: jk.Function(k, X, Z)
    for other in jk.gaussian(1.001), jk.laplace():
        for mix in operator.add, operator.sub, jk.Function.inner:
            with pytest.raises(jk.InputError, match="different kernels"):
                mix(of(jk.gaussian()), of(other))
    traced = jax.jit(lambda size: of(jk.gaussian()).inner(of(jk.gaussian(size))))
    assert np.isnan(traced(2.0)) and np.isfinite(traced(1.0))


def test_singular_gram_matrices():
    dense = np.linspace(0, 1, 60)
    assert rkhs.inclusion(3.0 * jk.gaussian(), jk.gaussian(), dense) == pytest.approx(3, rel=1e-9)
    assert rkhs.inclusion(jk.linear(), jk.polynomial(2), dense) == pytest.approx(0.5, rel=1e-9)
    assert rkhs.inclusion(jk.polynomial(2), jk.linear(), dense) == np.inf
    brownian = rkhs.power_function(jk.kernel(jax.numpy.minimum), [0.0, 1.0, 1.0], [0.5, 5.0])
    assert_allclose(brownian, [0.5, 2.0], rtol=1e-12)


def test_embeddings():
    k, W = jk.gaussian(), Z[:3]
    K = lambda A, B: np.exp(-((A[:, None] - B) ** 2) / 2)
    biased = K(X, X).mean() + K(W, W).mean() - 2 * K(X, W).mean()
    unbiased = (K(X, X).sum() - 5) / 20 + (K(W, W).sum() - 3) / 6 - 2 * K(X, W).mean()
    assert rkhs.squared_mmd(k, X, W) == pytest.approx(biased)
    assert rkhs.squared_mmd(k, X, W, unbiased=True) == pytest.approx(unbiased)
    distance = (rkhs.mean_embedding(k, X) - rkhs.mean_embedding(k, W)).norm()
    assert distance**2 == pytest.approx(biased)
    H = np.eye(5) - 1 / 5
    expected = np.trace(K(X, X) @ H @ np.outer(Z, Z) @ H) / 25
    assert rkhs.hsic(k, jk.linear(), X, Z) == pytest.approx(expected)


def test_embeddings_and_their_gradients_hold_no_matrix():
    both = lambda k, X: rkhs.hsic(k, k, X, X) + rkhs.squared_mmd(k, X, X + 1, unbiased=True)
    program = jax.jit(jax.grad(both)).lower(jk.gaussian(), np.zeros(50_000)).compile()
    assert program.memory_analysis().temp_size_in_bytes < 2e8  # One matrix takes 2e10.


def test_sum_over_sets_encoded_apart():
    k, encode = jk.strings.spectrum(2), jk.strings.encode
    f = jk.Function(k, encode(["abab"]), [1.0]) - jk.Function(k, encode(["abc"]), [1.0])
    assert f(encode(["aba"])[0]) == 3 - 1
    with pytest.raises(jk.InputError, match="encoded apart"):
        rkhs.tensor(f, f)
