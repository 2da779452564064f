"""Learned features on large tables. Most tests shrink what counts as large."""

import numpy as np
import pandas as pd
import pytest

import jaxkern as jk
from jaxkern._fitting import deep, sample
from jaxkern._fitting.kernels import network
from tests.truth import close

pytestmark = pytest.mark.slow

rmse = lambda a, b: float(np.sqrt(np.mean((np.asarray(a) - b) ** 2)))
is_deep = lambda model: "network" in str(model)


@pytest.fixture(autouse=True, scope="module")
def smaller():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(deep, "_FEWEST_ROWS", 1000)
        patch.setattr(deep, "_BATCH", 64)
        patch.setattr(deep, "_CENTRES", 100)
        patch.setattr(network, "_WIDTHS", (64, 64, 4))
        patch.setattr(sample, "MOST_ROWS", 300)
        yield


@pytest.fixture(scope="module")
def model(smaller):
    return jk.fit(X, 50 * Y + 7)


def ridges(rows, seed, shift=0):
    """A wave along one slanted direction, which no lengthscales of the columns can follow."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 10)), columns=list("abcdefghij"))
    X["b"] += shift
    f = np.sin(X[list("abcdefgh")].sum(axis=1) / 1.5) + (side := rng.integers(2, size=rows))
    X = X.assign(side=np.array(["left", "right"])[side], j=X.j.mask(X.j > 1), a=1e3 * X.a + 1e4)
    return X, f.to_numpy(), f.to_numpy() + 0.1 * rng.normal(size=rows)


(X, F, Y), (NEW, TRUTH, OBSERVED) = ridges(2500, 0), ridges(1000, 1)


def covered(model, X, y):
    low, high = model.predictive(X).interval(0.9)
    return np.mean((low < (y := 50 * np.asarray(y) + 7)) & (y < high))


def test_features_are_learned_saved_and_explained(model, tmp_path):
    assert is_deep(model) and rmse(model.predict(NEW), 50 * TRUTH + 7) < 50 * 0.15
    assert 0.85 < covered(model, NEW, OBSERVED) < 0.95
    jk.save(tmp_path / "model", model)
    close(jk.load(tmp_path / "model").predict(NEW), model.predict(NEW))
    shares = jk.relevance(model)
    assert shares["a"] > 0.05 > 10 * shares["i"]


def test_the_band_allows_for_a_new_category_and_for_rows_far_from_the_data(model):
    with pytest.warns(UserWarning, match="did not have"):
        assert (
            covered(model, NEW.assign(side="middle"), OBSERVED - (NEW.side == "right") - 0.5) > 0.85
        )
    for shift in 4, 6, 10:
        far, _, observed = ridges(1000, 1, shift)
        assert covered(model, far, observed) > 0.75


def test_features_are_learned_for_classes():
    classifier = jk.classify(None, X, Y > 0.5)
    chances = np.asarray(classifier.probabilities(NEW))
    accuracy = np.mean(chances.argmax(axis=1) == (OBSERVED > 0.5))
    assert is_deep(classifier) and accuracy > 0.88
    assert chances.max(axis=1).mean() == pytest.approx(accuracy, abs=0.03)


def test_the_plain_kernel_stays_where_it_is_better(rng):
    points = rng.uniform(size=(1200, 4))
    assert not is_deep(jk.fit(points, np.sin(points @ [1, 2, 3, 1]) + 1e-3 * rng.normal(size=1200)))
