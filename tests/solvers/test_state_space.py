"""`StateSpace` against NumPy on the dense matrix, `Cholesky`, and tinygp."""

import hypothesis
import hypothesis.strategies as st
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.stats

import jaxkern as jk
from jaxkern._data.arguments import as_problem
from jaxkern._runtime.device import Device, imitating
from jaxkern.solvers._choice import choose
from jaxkern.solvers._state_space.processes import OnLine
from tests.truth import close, lowered, strict

SOLVER, DENSE = jk.solvers.StateSpace(), jk.solvers.Cholesky()
nll = jk.objectives.negative_log_likelihood


def series(rows, seed=0):
    """Unsorted and repeated times, two outputs, and some weights of 0."""
    rng = np.random.default_rng(seed)
    t = np.round(rng.uniform(0, rows / 8, rows) * 16) / 16
    y = np.sin(t[:, None] * [1, 2]) + 0.2 * rng.normal(size=(rows, 2))
    return t, y, rng.choice([0, 0.5, 1, 4], rows)


T, Y, WEIGHTS = series(330)  # Six chunks, the last of them not full.
NEW = np.array([-3.0, T.min(), T[5], 7.77, 7.77, T.max(), 60.0])
K = 1.3 * jk.oscillator(3.0, 2.0) + 0.4 * jk.matern(0.5, 2.0)


def dense(k, t=T, y=Y, weights=WEIGHTS, penalty=0.1):
    """The likelihood, mean and covariance."""
    kept = weights > 0
    whole = np.asarray(jk.gram(k, np.append(NEW, t)))
    new, rows = np.arange(len(NEW)), len(NEW) + np.flatnonzero(kept)
    A, cross = (
        whole[np.ix_(rows, rows)] + np.diag(penalty / weights[kept]),
        whole[np.ix_(rows, new)],
    )
    gain = np.linalg.solve(A, cross).T
    likelihood = -scipy.stats.multivariate_normal(cov=A).logpdf(y[kept].T).sum()
    return likelihood, gain @ y[kept], whole[np.ix_(new, new)] - gain @ cross


@pytest.mark.parametrize(
    "k",
    [
        jk.matern(0.5, 0.7) + 2.0 * jk.matern(1.5) + jk.matern(2.5, [3.0]) + jk.matern(6.5),
        jk.laplace(2.0) * jk.cosine(-0.3) + jk.matern(1.5) ** 2 + jk.select(jk.cosine(0.1), 0) + 3,
        sum(jk.oscillator(2.0, q) for q in (0.02, 0.5, 0.5001, 40.0)),
        2.0 * jk.warp(jk.oscillator() * (jk.matern(1.5, 4.0) + 1), jnp.tanh),
    ],
    ids=repr,
)
def test_the_process_has_the_kernel_as_its_covariance(k):
    @jax.jit
    def covariances(t):
        process, times = OnLine.of(k, t, t.dtype)
        A, h = process.transitions(times - times[0]), process.loadings
        steps = process.transitions(jnp.diff(times))
        return jnp.einsum("i,ijc,j->c", h, A, h), A, steps

    t = np.array([0.1, 0.1, 0.101, 0.5, 1.7, 6.0, 90.0])
    found, A, steps = map(np.asarray, covariances(t))
    close(found, jk.gram(k, t)[0], 1e-12)
    close(np.einsum("ijc,jkc->ikc", steps, A[..., :-1]), A[..., 1:], 1e-12)
    assert np.linalg.norm(A, 2, axis=(0, 1)).max() < 1 + 1e-12


@pytest.mark.optimized
@hypothesis.given(
    st.integers(0, 1000), st.floats(-1, 2), st.floats(-1.5, 2), st.floats(-4, 0), st.booleans()
)
def test_answers_are_those_of_the_dense_matrix(seed, period, quality, penalty, is_sorted):
    k = 1.3 * jk.oscillator(10**period, 10**quality) + 0.4 * jk.matern(0.5, 2.0)
    t, y, weights = series(len(T), seed)
    t, offset = np.sort(t) if is_sorted else t, 1.7e9 * (seed % 2)
    likelihood, mean, covariance = dense(k, t, y, weights, 10**penalty)
    model = jk.ridge(k, t + offset, y, 10**penalty, weights=weights, solver=SOLVER)
    tolerance = 1e-6 if offset else 1e-8  # The offset rounds two of the new times.
    close(model.predict(NEW + offset), mean, 10 * tolerance)
    close(model.variance(NEW + offset)[:, 0], np.diag(covariance), tolerance)
    close(nll(k, t + offset, y, 10**penalty, weights=weights, solver=SOLVER), likelihood)
    assert model.report.exact and model.report.residual < 1e-9


@pytest.mark.halved
@pytest.mark.parametrize("name", ["negative_log_likelihood", "leave_one_out"])
def test_gradients_in_everything_are_those_of_cholesky(name):
    t = T + np.linspace(0, 1e-3, len(T))  # At a tie a Matérn ½ has a kink.

    def gradients(solver):
        def score(k, t, y, penalty, weights):
            return getattr(jk.objectives, name)(k, t, y, penalty, weights=weights, solver=solver)

        return jax.jit(jax.value_and_grad(score, range(5)))(K, t, Y, 0.1, WEIGHTS)

    with strict():
        found = gradients(SOLVER)
    for one, expected in zip(*map(jax.tree.leaves, (found, gradients(DENSE))), strict=True):
        close(one, expected)


@pytest.mark.slow
def test_second_derivatives_of_the_likelihood():
    def score(scales, solver):
        return nll(jk.matern(0.5, scales[0]), T, Y, scales[1], solver=solver)

    hessian, at = jax.jit(jax.hessian(score), static_argnums=1), np.array([1.5, 0.2])
    close(hessian(at, SOLVER), hessian(at, DENSE))


@pytest.fixture(scope="module")
def models():
    return [jk.ridge(K, T, Y, 0.1, weights=WEIGHTS, solver=s) for s in (SOLVER, DENSE)]


@pytest.mark.slow
def test_covariance_and_measurements(models):
    found, expected = models
    close(found.covariance(NEW)[..., 1], dense(K)[2])
    area = jk.integral(jk.measures.uniform(0, 5, 8))
    close(found.predict(area), expected.predict(area))
    close(found.variance(area), expected.variance(area))
    close(found.coefficients, expected.coefficients)
    close(jax.jit(jax.jacfwd(found))(7.77), jax.jit(jax.jacfwd(expected))(7.77))


def test_a_smooth_function_has_its_derivative_at_a_row():
    k, t = jk.matern(1.5), T[:20]
    found, expected = (jk.ridge(k, t, Y[:20, 0], 0.1, solver=s) for s in (SOLVER, DENSE))
    slopes = lambda model: jax.jit(jax.vmap(jax.grad(model)))(t)
    close(slopes(found), slopes(expected))


@pytest.mark.optimized
def test_it_solves_what_cholesky_does_where_a_lengthscale_spans_many_chunks():
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 50, 2500).astype(np.float32)
    y = (np.sin(t) + 0.1 * rng.normal(size=len(t))).astype(np.float32)
    r = 5**0.5 * np.abs(t.astype(float)[:, None] - t[None]) / 30
    matrix = (1 + r + r**2 / 3) * np.exp(-r)
    expected = matrix @ np.linalg.solve(matrix + 0.03 * np.eye(len(t)), y)
    close(jk.ridge(jk.matern(2.5, 30.0), t, y, 0.03, solver=SOLVER).predict(t), expected, 0.01)


@pytest.mark.optimized
@pytest.mark.parametrize("k", [jk.matern(2.5, 30.0), jk.constant()], ids=repr)
def test_variance_beside_a_gap_keeps_its_digits_under_a_small_penalty(k):
    t, new = np.append(T, T + 60), np.array([-0.01, 20.0, 50.0, 59.99])
    upper = scipy.linalg.cholesky(jk.gram(k, t) + 1e-9 * np.eye(len(t)))
    explained = scipy.linalg.solve_triangular(upper, jk.gram(k, t, new), trans="T")
    found = jk.ridge(k, t, np.zeros(len(t)), 1e-9, solver=SOLVER).variance(new)
    np.testing.assert_allclose(found, 1 - np.sum(explained**2, axis=0), 1e-3, 1e-14)


def test_failures_name_their_cause():
    with pytest.raises(jk.SolveError, match="repeated rows"):
        jk.ridge(K, T, Y, 0.0, weights=WEIGHTS, solver=SOLVER)
    with pytest.raises(jk.SolveError, match="repeated rows"):
        nll(K, T, Y, 0.0, weights=WEIGHTS, solver=SOLVER)
    for k, X, cause in [
        (K + 2.0 * jk.gaussian(), T, r"term gaussian\(lengthscale=1\)"),
        (jk.matern(1.0) * K, T, r"term matern\(nu=1,"),
        (jk.matern(jk.positive(1.5)), T, "term matern"),
        (K + jk.warp(K, jnp.tanh), T, "term warp"),
        (jk.matern(1.5), Y, "has 2 columns"),
        (jk.matern(1.5, [1.0, 2.0]), T, "2 values of lengthscale"),
        (jk.matern(2.5) ** 4, T, "81 states"),
        (K, jk.stack(T), "not measurements"),
    ]:
        with pytest.raises(jk.InputError, match=cause):
            jk.ridge(k, X, Y, 0.1, solver=SOLVER)


def test_none_picks_it_from_structure_and_size():
    t = np.arange(3000.0)
    picked = lambda k, X: choose(None, as_problem(k, X, X[:, 0], 0.1))
    assert isinstance(picked(K, t[:, None]), jk.solvers.StateSpace)
    assert isinstance(picked(jk.select(K, 1), np.c_[t, t]), jk.solvers.StateSpace)
    assert picked(K, t[:500, None]) == picked(jk.matern(1.5), np.c_[t, t]) == DENSE
    assert picked(K + jk.gaussian(), t[:, None]) == DENSE


def test_an_accelerator_takes_few_steps_and_needs_no_library():
    t = jax.ShapeDtypeStruct((10**6,), float)
    gradient = lambda t, y: jax.grad(nll)(1.0 * jk.matern(1.5), t, y, 0.1)
    with imitating(Device("gpu", 16e9)):
        program = lowered(gradient, t, t, platform="cuda")
    assert "tensor<64x2x2x15626xf64>" in program and "custom_call" not in program


@pytest.mark.slow
@pytest.mark.optimized
def test_likelihood_of_a_light_curve_is_that_of_tinygp(data):
    tinygp = pytest.importorskip("tinygp")
    t, flux, error = np.loadtxt(data / "series/tess.csv.gz", delimiter=",", skiprows=1).T
    y, scale, terms = flux - flux.mean(), flux.std(), tinygp.kernels.quasisep
    theirs = terms.SHO(2 * np.pi / 3.0, 2.0, scale) + terms.Exp(0.5, scale / 4)
    k = scale**2 * jk.oscillator(3.0, 2.0) + scale**2 / 16 * jk.matern(0.5, 0.5)
    expected = -tinygp.GaussianProcess(theirs, t, diag=error**2).log_probability(y)
    close(nll(k, t, y, error**2), expected, 1e-10)
