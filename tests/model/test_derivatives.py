"""Derivatives through the solve: forward, reverse and of second order."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

import jaxkern as jk
from jaxkern._linalg.cholesky import CholeskyFactors
from tests.truth import (
    assert_lowers_at_full_precision,
    close,
    finite_differences,
    lowered,
    noisy_table,
)

X, y = noisy_table(12, outputs=2)
X[5] = X[0]
Z = noisy_table(4, seed=1)[0]
WEIGHTS = np.append(np.linspace(0.5, 2, 11), 0)


def posterior(k, X, y, penalty, **options):
    model = jk.ridge(k, X, y, penalty, **options)
    return jnp.sum(model.predict(Z) ** 2) + jnp.sum(model.variance(Z))


def as_loss(objective, solver):
    def loss(p):
        k = p[0] * jk.matern(1.5, p[1])
        return objective(k, X, p[3] * y, p[2], weights=WEIGHTS, mean=p[3], solver=solver)

    return loss


POSITION = jnp.array([1.3, 0.8, 0.05, 0.9])


@pytest.mark.halved
@pytest.mark.parametrize(
    ("objective", "solver"),
    [
        (jk.objectives.negative_log_likelihood, jk.solvers.Cholesky()),
        (jk.objectives.negative_log_likelihood, jk.solvers.Eigen()),
        (jk.objectives.leave_one_out, jk.solvers.Cholesky()),
        (jk.objectives.generalized_cv, jk.solvers.Eigen()),
        (jk.objectives.holdout(Z, Z), None),
        (posterior, jk.solvers.Cholesky()),
        (posterior, jk.solvers.Eigen()),
    ],
    ids=lambda value: getattr(value, "__name__", type(value).__name__),
)
def test_first_and_second_order_with_repeated_rows(objective, solver):
    loss = as_loss(objective, solver)
    both = jax.jit(
        lambda p: (jax.value_and_grad(loss)(p), jax.jacfwd(loss)(p), jax.hessian(loss)(p))
    )
    (_, reverse), forward, hessian = both(POSITION)
    differences = finite_differences(lambda p: both(p)[0], POSITION, 1e-6)
    close(reverse, differences[:, 0], 1e-6)
    close(forward, reverse)
    close(hessian, differences[:, 1:], 1e-6)


def test_reverse_over_reverse_within_a_scan():
    loss = as_loss(jk.objectives.negative_log_likelihood, None)
    scanned = lambda p: jax.lax.map(loss, p[None])[0]
    close(jax.jit(jax.jacrev(jax.grad(scanned)))(POSITION), jax.jit(jax.hessian(loss))(POSITION))


def test_a_singular_system_whose_null_space_turns():
    def loss(shift):
        solver = jk.solvers.Eigen()
        return jnp.sum(jk.ridge(jk.linear(), X + shift**2, y, 0, solver=solver).coefficients ** 2)

    slopes = jax.jit(lambda s: (jax.value_and_grad(loss)(s), jax.grad(jax.grad(loss))(s)))
    (_, first), second = slopes(0.7)
    close([first, second], finite_differences(lambda s: slopes(s)[0], 0.7), 1e-6)


def test_repeated_eigenvalues_do_no_harm():
    far = 50.0 * np.arange(4)  # The Gram matrix is a multiple of the identity.

    def loss(scale):
        k = scale * jk.gaussian()
        model = jk.ridge(k, far, far, 0.1, solver=jk.solvers.Eigen())
        return model.sample(far, 1).sum() + jk.penalty_path(k, far, far, [0.1]).coefficients.sum()

    both = jax.jit(jax.value_and_grad(loss))
    close(both(2.0)[1], finite_differences(lambda s: both(s)[0], 2.0), 1e-6)


@pytest.mark.parametrize("penalty", [1e-2, 1e-9])
def test_the_inverse_by_panels_is_as_accurate_as_lapack(penalty):
    A = np.asarray(jk.gram(jk.gaussian(), noisy_table(1250)[0])) + penalty * np.eye(1250)
    truth = scipy.linalg.cho_solve(scipy.linalg.cho_factor(A), np.eye(1250))
    close(jax.jit(lambda A: CholeskyFactors(A).inverted()[0])(A), truth, 1e-13 / penalty)


def mixed():
    own = jk.kernel(lambda x, y, root: (root @ x) @ (root @ y), root=np.eye(8))
    return 2.0 * jk.gaussian(np.ones(8)) + jk.matern(1.2) * jk.linear() + own


@pytest.mark.halved
@pytest.mark.parametrize("solver", [jk.solvers.Cholesky(), jk.solvers.Eigen()], ids=repr)
def test_everything_lowers_for_accelerators_at_full_precision(solver, x64_off):
    def loss(k, X, y):
        model = jk.ridge(k, X, y, 0.1, solver=solver)
        total = model.predict(X).sum() + model.variance(X).sum()
        for objective in jk.objectives.negative_log_likelihood, jk.objectives.leave_one_out:
            total += objective(k, X, y, 0.1, solver=solver)
        return total

    shapes = jax.ShapeDtypeStruct((1500, 8), "f"), jax.ShapeDtypeStruct((1500,), "f")
    assert_lowers_at_full_precision(jax.value_and_grad(loss), mixed(), *shapes)


def test_routes_for_the_cpu_stay_out_of_the_gpu_program():
    step = jax.value_and_grad(jk.objectives.negative_log_likelihood)
    arguments = jk.gaussian(), np.zeros((4000, 3)), np.zeros(4000), 0.1
    cpu, gpu = (lowered(step, *arguments, platform=platform) for platform in ("cpu", "cuda"))
    tile = "tensor<500x500xf64>"  # It fits the cache of a CPU.
    assert tile in cpu and tile not in gpu
