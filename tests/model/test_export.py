"""A model that is exported once answers at any number of points."""

import jax
import numpy as np
import pytest

import jaxkern as jk

X = np.linspace(0, 5, 40)
ANY = jax.ShapeDtypeStruct(jax.export.symbolic_shape("m"), float)
K, SOLVERS = jk.matern(1.5), jk.solvers
OTHERS = {
    "primal": lambda: jk.ridge(jk.polynomial(2), X, np.column_stack([X, np.sin(X)]), 0.1),
    "counts": lambda: jk.ridge(K, X, X.round(), 1.0, loss=jk.losses.poisson()),
    "iterative": lambda: solved(SOLVERS.ConjugateGradient()),
    "nystrom": lambda: solved(SOLVERS.Nystrom(10)),
    "state space": lambda: solved(SOLVERS.StateSpace()),
    "vecchia": lambda: solved(SOLVERS.Vecchia(5)),
    "grid": lambda: jk.ridge(jk.tensor(K, K), jk.grid(X, X[:3]), np.outer(X, X[:3]), 0.1),
}


def solved(solver=None):
    return jk.ridge(K, X, np.sin(X), 0.1, solver=solver, trend=0)


@pytest.mark.parametrize(
    "make",
    [solved, *(pytest.param(make, marks=pytest.mark.slow, id=n) for n, make in OTHERS.items())],
)
def test_any_number_of_points(make):
    model = make()
    points = lambda Z: (Z, Z / 9) if isinstance(model.solver, SOLVERS.Kronecker) else Z
    both = lambda Z: (model.predict(points(Z)), model.variance(points(Z)))
    exported, Z = jax.export.export(jax.jit(both))(ANY), np.linspace(-1, 6, 300)
    for count in 1, 300:
        np.testing.assert_allclose(
            exported.call(Z[:count]), np.array(both(Z))[:, :count], atol=1e-6
        )


def test_other_calls_need_a_fixed_number():
    with pytest.raises(jk.InputError, match="symbolic number of rows"):
        jax.export.export(jax.jit(solved().covariance))(ANY)
