"""Input whose digits or meaning would be lost gets a warning or a refusal."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxkern as jk
from jaxkern._linalg import preconditioner
from tests.truth import close, noisy_table


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_integers_past_the_digits_of_float64(dtype):
    times, k = dtype(1_700_000_000_000_000_000) + np.array([0, 100], dtype), jk.gaussian(100.0)
    for call in lambda: jk.gram(k, times), lambda: jk.ridge(k, times, [0, 1], 0.1):
        with pytest.warns(jk.PrecisionWarning, match="Subtract an offset"):
            call()
    close(jk.gram(k, times - times[0])[0, 1], np.exp(-0.5))
    jk.gram(k, times[0] + np.array([0, 10**12], dtype))  # Nanoseconds far apart lose nothing.


def test_a_norm_that_cancels():
    f = lambda dtype: jk.Function(jk.gaussian(), *np.array([[0, 1e-4], [-1e4, 1e4]], dtype))
    close(f("d").norm(), 1.0, 1e-6)
    for call in f("f").norm, lambda: f("f").inner(2 * f("f")):
        with pytest.warns(jk.PrecisionWarning, match="cancel"):
            call()
    odd, even = (jk.Function(jk.gaussian(), [-1.0, 1.0], [sign, 1.0]) for sign in (-1, 1))
    assert abs(odd.inner(even)) < 1e-15 and (odd - odd).norm() == 0


@pytest.mark.parametrize("offset", [0, 1e3, 1e7])
def test_points_on_a_line_determine_no_plane(offset):
    s = np.arange(6.0)
    X = np.column_stack([offset + 0.1 * s, 2 * offset + 0.3 * s])
    with pytest.raises(jk.InputError, match="linearly dependent"):
        jk.ridge(jk.polyharmonic(2), X, np.sin(s), 0.0, trend=1)
    X[0, 0] -= 0.1
    close(jk.ridge(jk.polyharmonic(2), X, np.sin(s), 0.0, trend=1).predict(X), np.sin(s), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "around",
    [
        lambda k: jk.warp(k, lambda x: x[0]),
        lambda k: jk.normalize(jk.select(k, 0)),
        lambda k: jk.modulate(jk.warp(k, lambda x: x[:1]), lambda x: 2.0),
    ],
)
def test_a_node_has_no_derivative_behind_any_map(around):
    ring, X = np.roll(np.eye(4), 1, axis=0), np.array([[0.0, 0.3], [2.0, 0.5]])
    k = around(jk.graphs.matern(ring + ring.T, 1.5)) * jk.select(jk.gaussian(), 1)
    with pytest.raises(jk.InputError, match="nodes of a graph"):
        jk.gram(k, jk.at(X, lambda u, x: jax.grad(u)(x)[0]))
    close(jk.diagonal(k, jk.at(X, lambda u, x: jax.grad(u)(x)[1])), jk.diagonal(k, X))


@pytest.mark.filterwarnings("ignore:The 100,000 labels")
def test_too_many_classes_are_refused_at_once(monkeypatch):
    monkeypatch.setattr("jaxkern._runtime.memory.host_bytes", lambda: 2e9)
    with pytest.raises(jk.InputError, match="50,000 classes"):
        jk.classify(jk.gaussian(), np.arange(100_000.0), np.arange(100_000) // 2)


def test_a_preconditioner_built_in_short_pieces_is_as_good(monkeypatch):
    """Ctrl-C can stop the work only between two programs."""
    (X, y), solver = noisy_table(500), jk.solvers.ConjugateGradient()
    whole, pieces, write = (
        jk.ridge(jk.matern(1.5), X, y, 0.01, solver=solver),
        [],
        preconditioner._written,
    )
    monkeypatch.setattr("jaxkern.solvers._conjugate_gradient._FEWEST_ROWS_IN_PIECES", 0)
    monkeypatch.setattr(preconditioner, "_WORK_PER_PIECE", 1e7)
    monkeypatch.setattr(preconditioner, "_written", lambda *all: pieces.append(1) or write(*all))
    model = jk.ridge(jk.matern(1.5), X, y, 0.01, solver=solver)
    assert len(pieces) > 4 and model.report.steps == whole.report.steps
    close(model.coefficients, whole.coefficients, 1e-7)


def test_the_laplacian_of_some_axes():
    u, x = lambda p: jnp.sum(jnp.arange(1, 8) * p**2), np.ones(7)
    assert jk.pde.laplacian(u, axes=[1, -1])(x) == 2 * (2 + 7)
    assert jk.pde.laplacian(u, axes=range(1, 7))(x) == 2 * 27 == jk.pde.laplacian(u)(x) - 2
    assert jk.pde.laplacian(u, axes=2)(x) == 6
    for axes in [7], [], [6, -1]:
        with pytest.raises(jk.InputError, match=r"axis|axes"):
            jk.pde.laplacian(u, axes=axes)(x)
