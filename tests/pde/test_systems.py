"""Equations whose unknown is a vector."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import jaxkern as jk
from jaxkern.outputs import independent

pytestmark = pytest.mark.end_to_end

TIMES = np.linspace(0, 1, 12)


def test_an_unknown_constant_is_one_more_output():
    """Logistic growth, whose rate of 3 is found from two values."""
    exact = lambda t: 1 / (1 + 4 * np.exp(-3 * t))

    def growth(w, t, value):
        size, rate = w(t)
        slope = jax.jacfwd(w)(t)[0]
        return jnp.where(value > 0, size - value, slope - rate * size * (1 - size))

    points, values = np.r_[TIMES, 0, 1], np.r_[0 * TIMES, exact(np.array([0, 1]))]
    k = independent(jk.gaussian(0.5), 10.0 * jk.constant())
    equation = jk.pde.equation(growth, points, data=values)
    solution = jk.pde.solve(k, [equation], initial=lambda t: jnp.array([0.5, 1.0]))
    np.testing.assert_allclose(solution(0.37), [exact(0.37), 3], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "solver", [jk.solvers.Eigen(), jk.solvers.ConjugateGradient(), jk.solvers.Nystrom(26)], ids=repr
)
def test_a_vector_residual_under_other_solvers(solver):
    turning = jk.pde.equation(lambda u, t: jax.jacfwd(u)(t) - jnp.array([u(t)[1], -u(t)[0]]), TIMES)
    start = jk.pde.equation(lambda u, t: u(t) - jnp.array([0, 1]), [0.0])
    k = independent(jk.gaussian(), jk.gaussian())
    solution = jk.pde.solve(k, [turning, start], penalty=1e-8, solver=solver)
    assert type(solution.solver) is type(solver)
    np.testing.assert_allclose(solution(0.9), [np.sin(0.9), np.cos(0.9)], atol=1e-4)


def test_refusals():
    k, first = independent(jk.gaussian(), jk.gaussian()), lambda u, t: u(t)[0] - 1
    with pytest.raises(jk.InputError, match="use a matrix kernel"):
        jk.pde.solve(jk.gaussian(), [jk.pde.equation(first, TIMES)])
    with pytest.raises(jk.InputError, match="the kernel's 2 outputs"):
        jk.pde.solve(k, [jk.pde.equation(first, TIMES)], initial=lambda t: jnp.ones(3))
    with pytest.raises(jk.InputError, match=r"a vector of 2.*out of bounds"):
        jk.pde.solve(k, [jk.pde.equation(lambda u, t: jax.jacfwd(u)(t)[2], TIMES)])
    assert not jax.config.values["jax_check_static_indices"]
    with pytest.raises(jk.InputError, match="not local"):
        jk.pde.solve(k, [jk.pde.equation(lambda u, t: u(t + 1)[0] - u(t + 1)[1], TIMES)])


@pytest.mark.slow
def test_the_rates_of_lotka_and_volterra_are_found_from_the_default_start(rng):
    """From 0 the first step moves only the populations, so the products hide from it."""

    def growth(sizes, rates):
        return sizes * (jnp.array([1, -1]) * (rates[:2] - rates[2:] * sizes[::-1]))

    rates, times = np.array([1.5, 3, 1, 1]), np.linspace(0, 4, 21)
    sizes = solve_ivp(lambda _, z: growth(z, rates), (0, 4), [2, 1], t_eval=times, rtol=1e-7).y.T
    residual = lambda u, t: jax.jacfwd(u)(t)[:2] - growth(u(t)[:2], u(t)[2:])
    y = sizes + 0.1 * rng.normal(size=sizes.shape)
    seen = jk.pde.equation(lambda u, t, y: u(t)[:2] - y, times, data=y, noise=0.01)
    k = independent(*[9.0 * jk.gaussian(0.3)] * 2, *[9.0 * jk.constant()] * 4)
    solution = jk.pde.solve(k, [jk.pde.equation(residual, np.linspace(0, 4, 60)), seen])
    np.testing.assert_allclose(solution(0.0)[2:], rates, rtol=0.1)
    np.testing.assert_allclose(solution.predict(times)[:, :2], sizes, atol=0.15)
