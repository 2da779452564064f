"""Named columns × losses × trends × solvers × noises, against the same model on plain arrays.

A frame becomes a matrix before any solver or loss sees it, so this axis has a table of its own.
`test_models.py` compares the models on arrays with dense algebra.
"""

import itertools

import jax
import numpy as np
import pandas as pd
import pytest

import jaxkern as jk
from tests.pairings.axes import LOSSES, NOISES, ROWS, SOLVERS, Cell
from tests.pairings.covering import covering
from tests.pairings.refusals import WITHOUT_LIKELIHOOD, expecting, refusal

pytestmark = pytest.mark.end_to_end

slow = lambda cell: pytest.param(cell, marks=pytest.mark.slow)
DAYS, SITES = np.array([0, 3, 4, 7, 9, 10, 14, 15]), np.arange(ROWS) % 2
ARRAY = np.c_[DAYS, SITES].astype(float)
DATES = pd.Timestamp("2020-02-20") + pd.to_timedelta(DAYS, "D")
FRAME = pd.DataFrame({"notes": None, "date": DATES, "site": np.array(["a", "b"])[SITES]})
# Each by names and by hand.
TRENDS = {
    "none": (None, None),
    "constant": (0, 0),
    "named": (["site"], lambda x: jax.numpy.array([1.0, x[1]])),
}


def kernel(scale, solver, date, site):
    """One that the solver takes, if any does."""
    if solver == "StateSpace":
        return scale * jk.select(jk.matern(1.5, 5.0), [date])
    return scale * jk.select(jk.group(), [site]) + 0.01 * jk.select(jk.linear(), [date])


def reason(loss, trend, solver, noise):
    reasons = [refusal(Cell("features", "values", loss, "none", "Cholesky", noise))]
    reasons += ["points from jk.grid"] * (solver == "Kronecker")
    if noise == "varying" and (solver != "StateSpace" or trend == "named"):
        reasons += ["'site'.* the noise cannot take it"]
    return "|".join(filter(None, reasons))


def fitted(scale, loss, trend, solver, noise, *, is_named):
    cell = Cell("features", "values", loss, "none", solver, noise)
    X, columns = (FRAME, ["date", "site"]) if is_named else (ARRAY, [0, 1])
    if not is_named and solver == "StateSpace" and trend != "named":
        X = X[:, :1]  # The function of the noise sees only the columns that are named.
    options = cell.options(ROWS) | {"trend": TRENDS[trend][not is_named]}
    return jk.ridge(kernel(scale, solver, *columns), X, cell.y(), cell.penalty, **options), X


CELLS = list(itertools.product(LOSSES, TRENDS, SOLVERS, NOISES))
# Each loss once, and each solver with each trend and noise. Some take long to compile a loss for.
cost = lambda cell: 100 if cell[0] != "squared" and cell[2] not in ("Cholesky", "Primal") else 1
SOLVED = covering([cell for cell in CELLS if not reason(*cell)], [(0,), (1, 2), (2, 3)], cost)


@pytest.mark.parametrize(
    "cell",
    [("squared", "named", "Primal", "errors"), *(slow(cell) for cell in SOLVED)],
    ids="-".join,
)
def test_a_frame_gives_the_answer_of_arrays(cell, tmp_path):
    (named, frame), (plain, array) = (fitted(1.3, *cell, is_named=b) for b in (True, False))
    jk.save(tmp_path / "model", named)
    own = Cell("features", "values", cell[0], "none", *cell[2:])
    loaded = jk.load(tmp_path / "model", like=(own.penalty, LOSSES[own.loss]))
    for question in ["predict"] + ["variance"] * (own.loss not in WITHOUT_LIKELIHOOD):
        expected = getattr(plain, question)(array[::-2])
        for model in named, loaded:
            found = getattr(model, question)(frame.iloc[::-2, ::-1])
            np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("solver", SOLVERS)
def test_each_refused_cell_gives_its_reason(solver):
    for cell in CELLS:
        if cell[2] == solver and reason(*cell):
            with expecting(reason(*cell)):
                fitted(1.3, *cell, is_named=True)


@pytest.mark.slow
@pytest.mark.parametrize("solver", [name for name in SOLVERS if name != "Kronecker"])
def test_a_frame_that_is_closed_over_gives_the_gradient_of_arrays(solver):
    def total(scale, is_named):
        model, X = fitted(scale, "squared", "constant", solver, "even", is_named=is_named)
        return model.predict(X) @ np.cos(DAYS) + model.variance(X).sum()

    expected = (total(1.3 + 1e-4, False) - total(1.3 - 1e-4, False)) / 2e-4
    np.testing.assert_allclose(jax.jit(jax.grad(lambda s: total(s, True)))(1.3), expected, 1e-4)
