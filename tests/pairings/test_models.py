"""Kernels × measurements × losses × trends × solvers × noises, eagerly, saved and transformed.

Every cell has its arguments checked, and is accepted or refused as `refusals.py` says.

To solve a cell takes seconds of compiling, so the accepted ones are solved on a covering array,
with the transformation as a seventh axis. It holds every pair of choices on any two axes, and every
kernel × solver × transformation. Each result is compared with the dense one of `dense.py`, and
each gradient with its finite differences. An array of the same kind takes the refused cells through
the transformations.

By default `SAMPLE` runs, which has one cell for each loss and holds every choice on every axis.
`make test-slow` runs the rest.
"""

import itertools
import re

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxkern as jk
from jaxkern._data.arguments import as_problem
from jaxkern.solvers._choice import choose
from tests.pairings.axes import (
    AXES,
    CELLS,
    KERNELS,
    LOSSES,
    MEASUREMENTS,
    PARAMETERS,
    TRENDS,
    Cell,
)
from tests.pairings.covering import covering
from tests.pairings.dense import CONTRASTS, truth
from tests.pairings.refusals import WITHOUT_LIKELIHOOD, expecting, refusal

pytestmark = pytest.mark.end_to_end

TOLERANCE = 1e-6


def fitted(cell, k, X, y):
    return jk.ridge(k, X, y, cell.penalty, **cell.options(X))


def answers(cell, model, Z):
    """The flat means and, if the loss has a likelihood, variances."""
    if cell.loss == "softmax":
        spread = jnp.einsum("icid,ce,de->ie", model.covariance(Z), CONTRASTS, CONTRASTS)
        return jnp.append(model.predict(Z) @ CONTRASTS, spread)
    if cell.loss in WITHOUT_LIKELIHOOD:
        with expecting("no likelihood"):
            model.variance(Z)
        return model.predict(Z).ravel()
    return jnp.append(model.predict(Z), model.variance(Z))


def true_answers(cell, parameters, y):
    mean, variance, _ = truth(cell, parameters, y)
    if cell.loss not in (*WITHOUT_LIKELIHOOD, "squared"):
        # The correction for skew has its own tests. Here each solver must give the dense one's.
        dense, laplace = cell._replace(solver="Cholesky"), variance
        variance = answers(dense, fitted(dense, cell.k(parameters), cell.X(), y), cell.Z())[
            np.size(mean) :
        ]
        np.testing.assert_allclose(variance, np.ravel(laplace), rtol=0.5)
    return mean if cell.loss in WITHOUT_LIKELIHOOD else np.append(mean, variance)


def eager_and_saved(cell, path):
    k, X, Z, y = cell.k(PARAMETERS), cell.X(), cell.Z(), cell.y()
    jk.save(path, model := fitted(cell, k, X, y))
    loaded = jk.load(path, like=(k, X, cell.penalty, LOSSES[cell.loss], TRENDS[cell.trend]))
    found = [answers(cell, each, Z) for each in (model, loaded)]
    return found, [true_answers(cell, PARAMETERS, y)] * 2


def jit(cell, _):
    """Everything is traced, and the model passes from one program to another."""
    model = eqx.filter_jit(fitted)(cell, cell.k(PARAMETERS), cell.X(), cell.y())
    return eqx.filter_jit(answers)(cell, model, cell.Z()), true_answers(cell, PARAMETERS, cell.y())


def vmap(cell, _):
    """Over the kernel's parameters and the targets."""
    X, Z = cell.X(), cell.Z()
    batch = np.stack([PARAMETERS, PARAMETERS[::-1]]), np.stack([cell.y(0), cell.y(1)])
    found = jax.jit(jax.vmap(lambda p, y: answers(cell, fitted(cell, cell.k(p), X, y), Z)))(*batch)
    return found, [true_answers(cell, *each) for each in zip(*batch, strict=True)]


def grad(cell, _):
    """Of the answers plus the likelihood, in the kernel's parameters and a target."""
    X, Z, y = cell.X(), cell.Z(), cell.y()
    direction = np.nan_to_num(cell.y(1)) - np.nan_to_num(y)  # An open end stays open.
    direction *= cell.loss not in ("hinge", "ordinal")  # Their labels cannot move.
    has_likelihood = cell.loss not in WITHOUT_LIKELIHOOD
    mixed = lambda values: values @ np.cos(np.arange(len(values)))

    def found(p):
        k, moved = cell.k(p), y + p[2] * direction
        value = mixed(answers(cell, fitted(cell, k, X, moved), Z))
        with expecting(None if has_likelihood else "no likelihood"):
            value += jk.objectives.negative_log_likelihood(k, X, y, cell.penalty, **cell.options(X))
        return value

    def true(p):
        value = mixed(true_answers(cell, p, y + p[2] * direction))
        return value + has_likelihood * truth(cell, p, y).likelihood

    at, h = np.append(PARAMETERS, 0.0), 1e-4
    differences = lambda: [(true(at + step) - true(at - step)) / (2 * h) for step in h * np.eye(3)]
    return jax.jit(jax.grad(found))(at), differences()


TRANSFORMATIONS = {run.__name__: run for run in (eager_and_saved, jit, vmap, grad)}
# Each pair of the seven axes, and kernel × solver × transformation.
REQUIRED = [*itertools.combinations(range(7), 2), (0, 4, 6)]
SAMPLE = [
    ("outputs-values-squared-linear-ConjugateGradient-errors", "vmap"),
    ("features-values-logistic-none-Primal-even", "jit"),
    ("radial-values-softmax-none-Cholesky-even", "eager_and_saved"),
    ("grid-values-poisson-none-Kronecker-even", "eager_and_saved"),
    ("neural-values-negative_binomial-none-Cholesky-even", "eager_and_saved"),
    ("radial-values-gamma-none-Nystrom-even", "eager_and_saved"),
    ("conditional-values-ordinal-linear-Cholesky-even", "eager_and_saved"),
    ("radial-values-censored-none-Cholesky-varying", "eager_and_saved"),
    ("function-values-from_distribution-none-Cholesky-even", "eager_and_saved"),
    ("strings-values-student_t-none-Cholesky-even", "eager_and_saved"),
    ("markov-values-quantile-none-StateSpace-even", "jit"),
    ("radial-slopes-hinge-constant-Vecchia-even", "eager_and_saved"),
    ("radial-integrals-own-own-Eigen-even", "grad"),
]


def cost(row):
    """About how long a cell compiles. A likelihood adds the correction for skew to each program."""
    hard = {"ConjugateGradient", "StateSpace", "Vecchia", "Kronecker", "strings", "grad"}
    hard |= {"slopes", "integrals"}
    loss = {"softmax": 12, **dict.fromkeys([*WITHOUT_LIKELIHOOD, "squared"], 1)}.get(row[2], 4)
    return loss * (2 if loss > 1 else 1.3) ** len(hard & {*row})


def runs(is_refused, quick=0):
    """A covering array of the accepted or the refused cells. A seeded few are not marked slow."""
    cells = [cell for cell in CELLS if bool(refusal(cell)) == is_refused]
    rows = covering([(*cell, name) for cell in cells for name in TRANSFORMATIONS], REQUIRED, cost)
    sample = np.random.default_rng(222).permutation(len(rows))[:quick]
    return [
        pytest.param(Cell(*cell), name, marks=[] if i in sample else pytest.mark.slow)
        for i, (*cell, name) in enumerate(rows)
    ]


def test_the_sample_holds_every_choice():
    rows = [(*cell.split("-"), name) for cell, name in SAMPLE]
    assert list(map(set, zip(*rows, strict=True))) == list(map(set, (*AXES, TRANSFORMATIONS)))


@pytest.mark.parametrize(
    ("cell", "name"),
    [*((Cell(*cell.split("-")), name) for cell, name in SAMPLE), *runs(False)],
    ids=str,
)
def test_accepted_cell_gives_the_dense_answer(cell, name, tmp_path):
    found, expected = TRANSFORMATIONS[name](cell, tmp_path / "model")
    # The correction's own search ends sooner, which finite differences see.
    is_rough = name == "grad" and cell.loss not in (*WITHOUT_LIKELIHOOD, "squared")
    tolerance = 100 * TOLERANCE if is_rough else TOLERANCE
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(("cell", "name"), runs(True, 40), ids=str)
def test_refused_cell_gives_its_reason(cell, name, tmp_path):
    with expecting(refusal(cell)):
        TRANSFORMATIONS[name](cell, tmp_path / "model")


@pytest.mark.slow
@pytest.mark.parametrize("measurement", MEASUREMENTS)
@pytest.mark.parametrize("kernel", KERNELS)
def test_every_cell_is_accepted_or_refused(kernel, measurement):
    cells = [cell for cell in CELLS if cell[:2] == (kernel, measurement)]
    try:
        k, X = cells[0].k(PARAMETERS), cells[0].X()
    except jk.InputError as error:
        assert all(refusal(cell) and re.search(refusal(cell), str(error)) for cell in cells)
        return
    for cell in cells:
        if reason := refusal(cell):
            with expecting(reason):
                fitted(cell, k, X, cell.y())
        else:  # This is all that `ridge` does before it compiles the solve.
            solver = (options := cell.options(X)).pop("solver")
            problem = as_problem(k, X, cell.y(), cell.penalty, **options)
            assert type(choose(solver, problem)) is type(solver), cell
