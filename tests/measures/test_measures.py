import jax
import numpy as np
import pytest

import jaxkern as jk
from jaxkern.measures import Measure, empirical, lebesgue, normal, uniform


def test_rules_integrate_polynomials():
    box = lebesgue([0, -1], [2, 3], [2, 3])
    x, y = box.nodes.T
    assert box.weights @ (x**3 * y**4) == pytest.approx(4 * 244 / 5, rel=1e-13)
    flat = uniform(1, 3, 2)
    assert flat.nodes.shape == (2,) and flat.weights @ flat.nodes**2 == pytest.approx(13 / 3)
    bell = normal([1.0, 0.0], [2.0, 3.0], 3)
    assert bell.weights @ (bell.nodes[:, 0] ** 2 * bell.nodes[:, 1] ** 4) == pytest.approx(5 * 243)


def test_bounds_are_differentiable_and_set_the_precision():
    def area(high):
        rule = lebesgue(0.0, high, 3)
        return rule.weights @ rule.nodes**2

    assert jax.jit(jax.grad(area))(2.0) == pytest.approx(4.0)
    assert lebesgue(np.float32(0), 1.0, 3).weights.dtype == np.float32
    assert empirical(np.ones(3, np.float32)).weights.dtype == np.float32


def test_lost_digits_warn(x64_off):
    with pytest.warns(jk.PrecisionWarning):
        lebesgue(1.7e9, 1.7e9 + 600, 8)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: lebesgue(1, 0, 3), "below high"),
        (lambda: lebesgue([0, 0], [1, 1, 1], 3), "shapes"),
        (lambda: lebesgue(0, 1, 2.5), "whole number"),
        (lambda: uniform(np.zeros(12), 1, 10), "limit"),
        (lambda: normal(0, 0, 3), "positive"),
        (lambda: Measure([0, 1], [1]), "2 nodes"),
        (lambda: jk.center(jk.linear(), [0.0, 1.0]), "empirical"),
        (lambda: jk.center(jk.linear(), Measure([0, 1], [2, -1])), "non-negative"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(jk.InputError, match=message):
        make()
