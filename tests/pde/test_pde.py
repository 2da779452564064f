import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate

import jaxkern as jk
from jaxkern.pde import box, equation, laplacian, partial, solve
from tests.truth import close

pytestmark = pytest.mark.end_to_end

GRID = np.random.default_rng(0).uniform(size=(500, 2))
LINE, ENDS = box(0.0, 1.0, 25, 2)


def wave(x, frequency=1):
    return jnp.prod(jnp.sin(frequency * jnp.pi * x))


def errors(model, truth):
    return np.asarray(model.predict(GRID) - jax.vmap(truth)(GRID))


def poisson(dtype=float):
    inside, edge = (points.astype(dtype) for points in box([0, 0], [1, 1], 400, 80))
    source = lambda u, x: -laplacian(u)(x) - 2 * jnp.pi**2 * wave(x)
    return solve(jk.gaussian(0.3), [equation(source, inside), equation(lambda u, x: u(x), edge)])


def test_poisson():
    model = poisson()
    print(f"Poisson: {np.abs(errors(model, wave)).max():.1e}")
    assert np.abs(errors(model, wave)).max() < 1e-6 and model.report.steps == 1
    close(model.penalty[-1], 1e-12)


def test_poisson_in_float32(x64_off):
    assert np.abs(errors(poisson(), wave)).max() < 1e-2


@pytest.mark.slow
def test_a_cubic_equation_at_a_given_and_a_learned_lengthscale():
    truth = lambda x: wave(x) + 2 * wave(x, 4)
    f = lambda x: 2 * jnp.pi**2 * (wave(x) + 32 * wave(x, 4)) + truth(x) ** 3
    traces = []

    def residual(u, x):
        traces.append(1)
        return -laplacian(u)(x) + u(x) ** 3 - f(x)

    inside, edge = box([0, 0], [1, 1], 900, 124)
    equations = [equation(residual, inside), equation(lambda u, x: u(x), edge)]
    solve(jk.gaussian(0.2), equations, steps=1)
    after_one_step = len(traces)
    for model in solve(jk.gaussian(0.2), equations), solve(jk.gaussian(0.5), equations, learn=True):
        error = np.sqrt(np.mean(errors(model, truth) ** 2))
        print(f"cubic, {model.kernel}: {error:.1e} in {model.report.steps} steps")
        assert error < 1e-6
    assert len(traces) == after_one_step


def test_a_small_nonlinear_problem_learns_its_kernel_and_compiles_once():
    traces = []

    def residual(u, x):
        traces.append(1)
        return partial(u, 0)(x) + u(x) ** 3 - 12 * jnp.cos(12 * x) - jnp.sin(12 * x) ** 3

    equations = [equation(residual, LINE), equation(lambda u, x: u(x), [0.0])]
    solve(jk.gaussian(0.2), equations, steps=1)
    after_one_step = len(traces)
    close(solve(jk.gaussian(2.0), equations, learn=True).predict(LINE), np.sin(12 * LINE), 1e-4)
    assert len(traces) == after_one_step


def cole_hopf(x, t, nu=0.02):
    shifts = np.linspace(-9, 9, 2001)
    angles = np.pi * (x[:, None] - np.sqrt(4 * nu * t[:, None]) * shifts)
    heat = np.exp(-(shifts**2) - np.cos(angles) / (2 * np.pi * nu))
    return -(heat * np.sin(angles)).sum(axis=1) / heat.sum(axis=1)


@pytest.mark.slow
@pytest.mark.parametrize(("count", "bound"), [(1000, 2e-3), (2000, 5e-4)])
def test_burgers(count, bound):
    burgers = lambda u, p: partial(u, 1)(p) + u(p) * partial(u, 0)(p) - 0.02 * partial(u, 0, 0)(p)
    inside, edge = box([-1, 0], [1, 1], count, 3 * count // 10)
    edge = edge[(edge[:, 1] < 1)]
    known = equation(lambda u, p: u(p) + jnp.sin(jnp.pi * p[0]), edge)
    model = solve(jk.gaussian([0.035, 0.236]), [equation(burgers, inside), known])
    points = GRID * [2, 1] - [1, 0]
    error = np.sqrt(np.mean((model.predict(points) - cole_hopf(*points.T)) ** 2))
    print(f"Burgers, {count} + {len(edge)} points: {error:.1e} in {model.report.steps} steps")
    assert error < bound


@pytest.mark.slow
def test_three_dimensions_with_a_mixed_derivative_and_a_robin_condition():
    truth = lambda x: jnp.exp(x[0] * x[1]) + x[2] ** 2
    inner = lambda u, x: laplacian(u)(x) + 0.5 * partial(u, 0, 1)(x)
    outer = lambda u, x, normal: u(x) + jax.grad(u)(x) @ normal
    inside, edge = box(0, [1, 1, 1], 200, 200)
    normals = (edge == 1) * 1.0 - (edge == 0)
    equations = [
        equation(lambda u, x: inner(u, x) - inner(truth, x), inside),
        equation(lambda u, x, n: outer(u, x, n) - outer(truth, x, n), edge, data=normals),
    ]
    close(solve(jk.gaussian(1.2), equations).predict(inside), jax.vmap(truth)(inside), 1e-3)


def test_steps_that_diverge_are_damped():
    # From 3, Newton's method on arctan u = 0 runs away.
    residual = equation(lambda u, x: jnp.arctan(u(x) - x), LINE)
    close(solve(jk.gaussian(), [residual], initial=lambda x: 3 + 0 * x).predict(LINE), LINE, 1e-5)


@pytest.mark.slow
def test_a_term_that_appears_at_few_points_and_several_residuals():
    hidden = lambda u, x: jnp.where(x == 0, u(x) - 1, partial(u, 0)(x) + u(x) ** 2)
    close(
        solve(jk.gaussian(0.5), equation(hidden, np.append(LINE, ENDS))).predict(LINE),
        1 / (1 + LINE),
        1e-4,
    )
    start = equation(lambda u, x: jnp.array([u(x) - 2, jax.grad(u)(x)]), [0])
    swing = equation(lambda u, x: laplacian(u)(x) + jnp.sin(u(x)), LINE)
    truth = scipy.integrate.odeint(lambda s, _: [s[1], -np.sin(s[0])], [2, 0], [0, 1])[1, 0]
    close(solve(jk.gaussian(0.7), [swing, start])(1.0), truth, 1e-4)


def test_a_term_that_acts_only_past_a_threshold():
    cooling = equation(lambda u, x: laplacian(u)(x) - jnp.maximum(u(x) - 273, 0), LINE)
    model = solve(jk.gaussian(), [cooling, equation(lambda u, x: u(x) - 300, ENDS)])
    close(model(0.5), 273 + 27 / np.cosh(0.5), 1e-5)


def test_rounding_does_not_make_a_residual_distant():
    radial = lambda u, x: jax.grad(lambda r: u(r * x / jnp.linalg.norm(x)))(jnp.linalg.norm(x))
    assert "order 1" in repr(equation(radial, box([1, 1], [2, 2], 20, 0)[0]))


@pytest.mark.filterwarnings("ignore:The solution misses the observations")
def test_noisy_observations_are_ridge(rng):
    y = rng.normal(size=25)
    model = solve(jk.gaussian(0.2), [equation(lambda u, x, y: u(x) - y, LINE, data=y, noise=0.1)])
    truth = jk.ridge(jk.gaussian(0.2), LINE, y, 0.1)
    close(model.predict(LINE), truth.predict(LINE))
    close(model.variance(LINE), truth.variance(LINE))


@pytest.mark.parametrize(
    "residual",
    [
        lambda u, x: u(x) - u(0.0),
        lambda u, x: jax.grad(u)(x) + u(x / 2) ** 2,
        lambda u, x: jax.grad(u)(1 - x),
    ],
)
def test_a_residual_that_is_not_local_is_refused(residual):
    with pytest.raises(jk.InputError, match="not local"):
        equation(residual, LINE)


def test_failures_say_what_to_try():
    with pytest.raises(jk.InputError, match="too rough"):
        solve(jk.matern(1.5), [equation(lambda u, x: laplacian(u)(x) - 1, LINE)])
    with pytest.raises(jk.SolveError, match="initial"):
        solve(jk.gaussian(), [equation(lambda u, x: jnp.log(u(x)) - x, LINE)])
    with pytest.raises(jk.SolveError, match=r"unmet.*initial"):
        solve(jk.gaussian(), [equation(lambda u, x: u(x) ** 2 - 1, LINE)])


def test_float32_says_when_it_is_not_enough(x64_off):
    with pytest.warns(jk.PrecisionWarning, match="x64"):
        solve(jk.gaussian(0.5), [equation(lambda u, x: u(x) - jnp.sin(11 * x), LINE)])


def test_box():
    inside, edge = box([-1, 0.1], [1, 0.7], 50, 26)
    assert inside.shape == (50, 2) and ((inside > [-1, 0.1]) & (inside < [1, 0.7])).all()
    assert len(np.unique(edge, axis=0)) == 26
    assert ((edge == [-1, 0.1]) | (edge == [1, 0.7])).any(axis=1).all()
    assert ENDS.tolist() == [0, 1] and LINE.shape == (25,)


@pytest.mark.slow
def test_a_term_that_acts_only_in_a_window_is_not_missed():
    """The ends lie inside the window, so u'' = 10 u' there, and u is an exponential."""
    x = np.linspace(0, 1, 30)

    def residual(u, x):
        drift = jnp.where((u(x) > 272) & (u(x) < 274), 10 * jk.pde.partial(u, 0)(x), 0)
        return jk.pde.laplacian(u)(x) - drift

    ends = jk.pde.equation(lambda u, x, value: u(x) - value, [0.0, 1.0], data=[272.2, 273.8])
    model = jk.pde.solve(jk.gaussian(0.2) + 1e4, [jk.pde.equation(residual, x), ends])
    close(model.predict(x) - 272.2, 1.6 * np.expm1(10 * x) / np.expm1(10), 0.01)


def test_a_limit_of_steps_reports_the_model_that_is_returned():
    x = np.linspace(0, 1, 8)
    equation = jk.pde.equation(lambda u, x: jnp.arctan(u(x) - x), x)
    model = jk.pde.solve(jk.matern(2.5), [equation], initial=lambda x: 3.0, steps=1)
    # Each row is in units of its prior deviation, and relative to the linearised targets.
    gain = 1 / (1 + (3 - x) ** 2)
    norm = lambda values: np.linalg.norm(values / gain)
    expected = norm(np.arctan(model.predict(x) - x)) / norm(3 * gain - np.arctan(3 - x))
    close(model.history, [expected], 1e-6)


def test_error_bands_are_in_the_units_of_the_solution():
    inside, edge = jk.pde.box(0.0, 1.0, 6, 2)
    wave = jk.pde.equation(lambda u, x: jax.grad(u)(x) - 500 * jnp.cos(5 * x), inside)
    equations, z = [wave, jk.pde.equation(lambda u, x: u(x), edge[:1])], np.linspace(0.1, 1, 10)
    small, large = (jk.pde.solve(c * jk.matern(3.5, 0.5), equations) for c in (1e-3, 1e3))
    np.testing.assert_allclose(small.variance(z), large.variance(z), rtol=1e-4)
    scores = np.abs(small.predict(z) - 100 * np.sin(5 * z)) / small.variance(z) ** 0.5
    assert 0.05 < scores.max() < 3


def test_a_solution_that_misses_its_observations_is_told():
    inside, _ = jk.pde.box(0.0, 1.0, 10, 2)
    level = jk.pde.equation(lambda u, x: jax.grad(u)(x), inside)
    seen = jk.pde.equation(lambda u, x: u(x) - x, inside, noise=0.01)
    with pytest.warns(jk.ConvergenceWarning, match="misses the observations"):
        jk.pde.solve(jk.gaussian(), [level, seen])
