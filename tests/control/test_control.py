import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

import jaxkern as jk
from tests.truth import close

pytestmark = pytest.mark.end_to_end

STATES, _ = jk.pde.box([-1.5, -1.5], [1.5, 1.5], 400, 0)
GRID = np.random.default_rng(0).uniform(-1, 1, (200, 2))
INTEGRATOR = {
    "drift": lambda x: jnp.array([x[1], 0.0]),
    "actuation": lambda x: jnp.array([[0.0], [1.0]]),
    "state_cost": lambda x: x @ x,
    "control_cost": 1.0,
}


def assert_matches(controller, value, policy):
    for found, truth in (controller.value, value), (controller.policy, policy):
        found = jax.vmap(found)(GRID)
        print(f"control: {np.abs(found - truth).max() / np.abs(truth).max():.1e}")
        close(found, truth, 1e-5)


def test_a_nonlinear_system_with_a_known_value():
    nonlinear = {
        "drift": lambda x: jnp.array([-x[0] + jnp.sinh(x[1]), -jnp.sin(x[0]) + x[1] / 4]),
        "state_cost": lambda x: (
            jnp.sinh(x[1]) ** 2 + 2 * x[0] * jnp.sin(x[0]) - x[1] * jnp.sinh(x[1]) / 2
        ),
    }
    controller = jk.control.solve(jk.gaussian(), STATES, **INTEGRATOR | nonlinear)
    assert_matches(
        controller, 2 * (np.cosh(GRID[:, 1]) - np.cos(GRID[:, 0])), -np.sinh(GRID[:, 1:])
    )


@pytest.mark.slow
def test_the_double_integrator_from_a_detuned_policy():
    P = np.array([[np.sqrt(3), 1], [1, np.sqrt(3)]])
    detuned = lambda x: -3 * x[0] - x[1]
    controller = jk.control.solve(jk.gaussian(), STATES, **INTEGRATOR, initial_policy=detuned)
    assert_matches(controller, np.sum(GRID @ P * GRID, axis=1), -GRID @ P[:, 1:])
    assert controller.report.ok and controller.report.steps > 2
    with pytest.warns(UserWarning, match="leaves the sampled region"):
        controller.simulate([1.4, 1.4], [0, 1])


@pytest.mark.slow
def test_the_pendulum():
    pendulum = INTEGRATOR | {"drift": lambda x: jnp.array([x[1], jnp.sin(x[0]) - 0.1 * x[1]])}
    controller = jk.control.solve(jk.gaussian(), jk.pde.box([-3, -3], 3, 600, 0)[0], **pendulum)
    path = controller.simulate([2.5, 0], np.linspace(0, 20, 50))
    print(f"pendulum: {path.cost:.4f}")
    close(path.cost, 13.355, 1e-3)
    assert path.states.shape == (50, 2) and path.controls.shape == (50, 1)
    assert np.abs(path.states[-1]).max() < 1e-3


@pytest.mark.slow
def test_three_states_and_two_controls(rng):
    A, B, R = rng.normal(size=(3, 3)), rng.normal(size=(3, 2)), np.array([[2, 0.5], [0.5, 1]])
    P, x = scipy.linalg.solve_continuous_are(A, B, np.eye(3), R), np.array([0.3, -0.2, 0.5])
    controller = jk.control.solve(
        jk.polynomial(2),
        jk.pde.box(-1, [1, 1, 1], 30, 0)[0],
        drift=lambda x: A @ x,
        actuation=lambda x: B,
        state_cost=lambda x: jnp.linalg.norm(x) ** 2,  # Its autodiff is NaN at 0.
        control_cost=R,
    )
    close(controller.policy(x), -np.linalg.solve(R, B.T @ P @ x), 1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"drift": lambda x: x}, "cannot be stabilised"),
        ({"drift": lambda x: x + 1}, "equilibrium"),
        ({"initial_policy": lambda x: 0.0}, "does not stabilise"),
        ({"control_cost": -1}, "positive"),
        ({"actuation": lambda x: jnp.ones((3, 1))}, r"\(2, m\)"),
    ],
)
def test_ill_posed_problems(changes, message):
    with pytest.raises(jk.InputError, match=message):
        jk.control.solve(jk.gaussian(), STATES, **INTEGRATOR | changes)


def test_a_negative_value_function_is_an_error():
    with pytest.raises(jk.SolveError, match="negative"):
        jk.control.solve(
            jk.gaussian(),
            np.linspace(-2, 2, 30),
            drift=lambda x: -5 * x,
            actuation=lambda x: 1.0,
            state_cost=lambda x: x**2 - x**4,
            control_cost=10.0,
        )
