"""Readings of the structure of a kernel."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxkern as jk
from jaxkern._kernel.amplitude import rescaled
from jaxkern._kernel.fold import Reading
from jaxkern.features._explicit import without_features

G, L, FREE = jk.gaussian(0.7), jk.linear(), 2.0 * jk.gaussian()
X = np.array([[0.0, 1.0], [0.5, -1.0], [2.0, 0.3]])


class StateSize(Reading[int]):
    """The size of the state of a kernel on a line."""

    @functools.singledispatchmethod
    def leaf(self, k):
        raise jk.InputError(f"{k} has no state.")

    @leaf.register(type(jk.matern(1.5)))
    def _matern(self, k):
        return math.ceil(k.nu)

    def sum(self, k, terms):
        return sum(terms)

    def product(self, k, factors):
        return math.prod(factors)

    def scaled(self, k, inner):
        return inner


def test_new_reading_needs_only_its_leaves_and_names_what_it_cannot_take():
    k = jk.matern(0.5) + 3.0 * jk.matern(1.5) * jk.matern(2.5)
    assert StateSize()(k) == 1 + 2 * 3
    with pytest.raises(jk.InputError, match=r"^linear\(\) has"):
        StateSize()(k + 2.0 * L)
    with pytest.raises(jk.InputError, match=r"^warp\(matern"):
        StateSize()(k * jk.warp(jk.matern(0.5), jnp.sin))


@pytest.mark.parametrize(
    "k",
    [
        FREE,
        FREE + 1.0,
        G * FREE * FREE,
        jk.fixed(3.0) * (FREE + 0.5 * L),
        FREE**3,
        jk.select(FREE, [1]) + jk.modulate(FREE, jnp.sum),
    ],
    ids=repr,
)
def test_rescaled_is_the_multiple_with_the_same_structure(k):
    scaled = jax.jit(rescaled)(k, 1e4)
    assert jax.tree.structure(scaled) == jax.tree.structure(k)
    np.testing.assert_allclose(jk.gram(scaled, X), 1e4 * jk.gram(k, X), rtol=1e-12)


def test_rescaled_moves_nothing_fixed_or_bounded():
    stuck = [G, FREE + L, jk.fixed(FREE), jk.bounded(1.0, 0.0, 5.0) * G, FREE**0, jk.exp(FREE)]
    assert [rescaled(k, 2.0) for k in stuck] == [None] * len(stuck)


def test_part_without_features_is_named():
    assert without_features(jk.normalize(jk.polynomial(3) + 2.0 * L**2)) is None
    assert without_features(L + jk.warp(2.0 * G, jnp.sin)) == G
    assert repr(without_features(jk.normalize(jk.exp(L)))) == "exp(linear())"
    assert without_features(jk.exp(L) * G + jk.geometric(), as_series=True) is None
    assert repr(without_features(jk.exp(jk.laplace()), as_series=True)).startswith("laplace")
