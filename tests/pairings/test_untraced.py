"""The functions that are loops in Python say so under each transformation."""

import jax
import numpy as np
import pytest

import jaxkern as jk
from tests.pairings.refusals import expecting

X, K = np.linspace(-1, 1, 8), jk.gaussian()
PLANT = {"drift": lambda x: -x, "actuation": lambda x: 1.0, "state_cost": lambda x: x**2}


def unit(u, x):
    return u(x) - 1


CALLS = {
    "fit": lambda s: jk.fit(X, s * X),
    "classify": lambda s: jk.classify(s * K, X, X > 0),
    "pde.equation": lambda s: jk.pde.equation(unit, s * X),
    "pde.solve": lambda s: jk.pde.solve(s * K, [jk.pde.equation(unit, X)]),
    "control.solve": lambda s: jk.control.solve(s * K, X, **PLANT, control_cost=1.0),
    "save": lambda s: jk.save("unwritten", s * K),
}


@pytest.mark.parametrize("name", CALLS)
def test_jit_and_vmap_are_refused(name):
    with expecting("cannot be traced"):
        jax.jit(CALLS[name])(1.0)
    with expecting(f"{name} cannot be traced"):
        jax.vmap(CALLS[name])(np.ones(2))


def test_jit_is_refused_even_if_every_argument_is_a_constant():
    equations = [jk.pde.equation(unit, X)]
    with expecting("pde.solve cannot be traced"):
        jax.jit(lambda x: jk.pde.solve(K, equations)(x))(0.0)


def test_a_solve_from_constants_may_stand_inside_grad():
    found = jax.grad(lambda s: s * jk.pde.solve(K, [jk.pde.equation(unit, X)])(X[0]))(1.0)
    np.testing.assert_allclose(found, 1, atol=1e-4)
