import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.integrate
import scipy.special
from jax.scipy.stats import norm

import jaxkern as jk
from tests.truth import close, finite_differences, flat, strict

X = np.random.default_rng(0).uniform(-1, 1, (5, 2))
LINE = np.linspace(0, 1, 6)
UNIT = jk.measures.lebesgue(0.0, 1.0, 24)


def slope(u, x):
    return jax.grad(u)(x)


def test_values_and_gradients_against_the_closed_form():
    offsets = X[:, None] - X[None]
    values = np.exp(-(offsets**2).sum(axis=2) / 2)
    mixed = (offsets * values[..., None]).reshape(5, 10)
    outer = np.eye(2) - offsets[..., :, None] * offsets[..., None, :]
    slopes = (outer * values[..., None, None]).transpose(0, 2, 1, 3).reshape(10, 10)
    truth = np.block([[values, mixed], [mixed.T, slopes]])
    with strict():
        rows = jk.stack(X, jk.at(X, slope))
        close(jk.gram(jk.gaussian(), rows), truth, 1e-13)
        close(jk.diagonal(jk.gaussian(), rows), np.diag(truth), 1e-13)
    picked = np.array([14, 0, 7])
    close(jk.gram(jk.gaussian(), jk.stack(rows[picked], X[:1]), X), truth[[14, 0, 7, 0], :5], 1e-13)


def test_integrals_against_the_error_function():
    rows = jk.stack(jk.integral(UNIT), jk.integral(jk.measures.lebesgue(1.0, 3.0, 24)), LINE)
    K = jk.gram(jk.gaussian(), rows)
    area = lambda a, b, x: (
        np.sqrt(2 * np.pi) * (scipy.special.ndtr(b - x) - scipy.special.ndtr(a - x))
    )
    close(K[:2, 2:], [area(0, 1, LINE), area(1, 3, LINE)], 1e-12)
    close(K[0, 1], scipy.integrate.quad(lambda x: area(1, 3, x), 0, 1)[0], 1e-12)


@pytest.mark.slow
def test_data_a_mean_and_the_primal_solver():
    along = lambda u, x, normal: jax.grad(u)(x) @ normal
    truth = lambda x: 3 + x[0] * x[1] + jnp.sin(x[0])
    normals = X[::-1]
    rows = jk.stack(X, jk.at(X, along, data=normals))
    y = jnp.append(jax.vmap(truth)(X), jax.vmap(along, (None, 0, 0))(truth, X, normals))
    model = jk.ridge(jk.polynomial(2), rows, y, 1e-12, mean=lambda x: jnp.sin(x[0]) + 7)
    assert isinstance(model.solver, jk.solvers.Primal)
    close(model.predict(jk.at(2 * X, slope)), jax.vmap(jax.grad(truth))(2 * X).ravel(), 1e-7)


ROWS = lambda: jk.stack(LINE, jk.at(LINE, slope), jk.integral(UNIT))
TARGETS = np.concatenate([np.sin(LINE), np.cos(LINE), [1 - np.cos(1)]])


@pytest.mark.slow
def test_objectives_and_their_gradients():
    rows, k = ROWS(), 2.0 * jk.matern(2.5, 0.7)
    A = np.asarray(jk.gram(k, rows)) + 0.01 * np.eye(13)
    errors = np.linalg.solve(A, TARGETS) / np.diag(np.linalg.inv(A))
    both = jax.jit(
        jax.value_and_grad(lambda k: jk.objectives.leave_one_out(k, rows, TARGETS, 0.01))
    )
    close(both(k)[0], np.mean(errors**2))
    close(flat(both(k)[1]), finite_differences(lambda k: both(k)[0], k), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "solver", [jk.solvers.ConjugateGradient(), jk.solvers.Nystrom(13)], ids=repr
)
def test_other_solvers_equal_the_dense_one(solver):
    rows = jk.stack(LINE, jk.at(LINE, slope))
    dense, other = (
        jk.ridge(jk.matern(2.5), rows, TARGETS[:12], 0.01, solver=s) for s in (None, solver)
    )
    close(other.predict(rows), dense.predict(rows), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("count", "bound"), [(64, 1e-4), (256, 1e-6)])
def test_quadrature(count, bound):
    integrand = lambda x, y: np.exp(np.sin(3 * x) * np.cos(2 * y))
    points, _ = jk.pde.box([0, 0], [1, 1], count, 0)
    model = jk.learn(1.0 * jk.gaussian(0.3), points, integrand(*points.T), jk.fixed(1e-10))
    area = jk.integral(jk.measures.lebesgue([0, 0], [1, 1], 20))
    error = abs(model.predict(area)[0] - scipy.integrate.dblquad(integrand, 0, 1, 0, 1)[0])
    print(f"quadrature from {count} points: {error:.1e}")
    assert error < bound and model.variance(area).shape == (1,)


@pytest.mark.slow
def test_deblurring(rng):
    centres, grid = np.linspace(0, 1, 40), np.linspace(0, 1, 200)
    signal = lambda x: np.sin(2 * np.pi * x) + np.exp(-((x - 0.6) ** 2) / 0.0128)
    blurred = lambda x: signal(x) * np.exp(-200 * (x - centres) ** 2) / (0.05 * np.sqrt(2 * np.pi))
    readings = scipy.integrate.quad_vec(blurred, 0, 1, epsabs=1e-13, epsrel=1e-13)[0]
    rows = jk.integral(
        jk.measures.lebesgue(0.0, 1.0, 64), lambda u, x: norm.pdf(x, centres, 0.05) * u(x)
    )
    for noise, penalty, bound in (0, jk.fixed(1e-12), 2e-4), (0.01, None, 5e-2):
        model = jk.learn(
            1.0 * jk.gaussian(0.1), rows, readings + noise * rng.normal(size=40), penalty
        )
        error = np.linalg.norm(model.predict(grid) - signal(grid)) / np.linalg.norm(signal(grid))
        print(f"deblurring at noise {noise}: {error:.1e}")
        assert error < bound


@pytest.mark.parametrize(
    "op",
    [
        lambda u, x: u(x) ** 2,
        lambda u, x: u(x) - 1e-6,
        lambda u, x: jnp.array([2e11 * slope(u, x), u(x) ** 2]),
        lambda u, x: jnp.abs(jax.grad(u)(x)),
        lambda u, x: jnp.where(x > 0.9, u(x) * jax.grad(u)(x), u(x)),
    ],
)
def test_an_operator_that_is_not_linear_is_refused(op):
    with pytest.raises(jk.InputError, match="not linear"):
        jk.at(LINE, op)


@pytest.mark.parametrize(
    ("k", "op"),
    [
        (jk.laplace(), slope),
        (jk.gaussian() + jk.matern(jk.positive(0.9)), slope),
        (2.0 * jk.matern(1.5), lambda u, x: jax.hessian(u)(x)),
        (jk.sobolev(2), lambda u, x: jk.pde.laplacian(u)(x)),
    ],
)
def test_a_kernel_too_rough_is_refused(k, op):
    with pytest.raises(jk.InputError, match="too rough"):
        jk.ridge(k, jk.at(LINE, op), LINE, 0.1)


def test_roughness_in_other_columns_is_no_obstacle():
    k = jk.select(jk.gaussian(), [0]) * jk.select(jk.matern(0.5), [1])
    close(jk.diagonal(k, jk.at(X, lambda u, x: jax.grad(u)(x)[0])), np.ones(5))
    with pytest.raises(jk.InputError, match="too rough"):
        jk.diagonal(k, jk.at(X, slope))


def test_operators_made_in_a_loop_keep_their_own_variables():
    rows = jk.stack(*[jk.at(X[:1], lambda u, x: jk.pde.partial(u, i)(x)) for i in range(2)])  # noqa: B023
    close(jk.gram(jk.gaussian(), rows[[1, 0]]), np.eye(2))
    with pytest.raises(IndexError):
        rows[2]


def test_a_wave_operator_is_linear():
    assert (
        len(jk.at(X, lambda u, x: jk.pde.partial(u, 1, 1)(x) - 1.5 * jk.pde.partial(u, 0, 0)(x)))
        == 5
    )


def test_a_few_large_integrals_take_little_memory():
    rows = jk.stack(*[jk.integral(jk.measures.lebesgue([i, 0], [i + 1, 1], 32)) for i in range(8)])
    program = jax.jit(jk.gram).lower(jk.gaussian(), rows).compile()
    assert program.memory_analysis().temp_size_in_bytes < (
        2e8 if jax.default_backend() == "cpu" else 4e9
    )


def test_functions_of_measurements_add():
    f, g = (
        jk.Function(jk.gaussian(), jk.at(LINE, slope), LINE),
        jk.Function(jk.gaussian(), LINE, LINE),
    )
    total = f + g
    close(jk.Function(total.kernel, total.points, total.coefficients)(0.3), f(0.3) + g(0.3))


def test_bad_shapes_and_names():
    with pytest.raises(jk.InputError, match=r"5 points.*6 rows"):
        jk.at(X, lambda u, x, d: u(x), data=LINE)
    with pytest.raises(jk.InputError, match="2 columns"):
        jk.gram(jk.gaussian(), jk.at(X, slope), LINE)
    frame = pd.DataFrame(X, columns=["a", "b"])
    model = jk.ridge(jk.gaussian([1.0, 2.0]), jk.at(frame), X[:, 0], 0.1)
    close(model.predict(frame[["b", "a"]]), model.predict(X))
    with pytest.raises(jk.InputError, match="columns"):
        model.predict(jk.at(frame[["b", "a"]], slope))
