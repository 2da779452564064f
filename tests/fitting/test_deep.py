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


@pytest.fixture(autouse=True)
def smaller(monkeypatch):
    monkeypatch.setattr(deep, "_FEWEST_ROWS", 1000)
    monkeypatch.setattr(deep, "_BATCH", 64)
    monkeypatch.setattr(deep, "_CENTRES", 100)
    monkeypatch.setattr(network, "_WIDTHS", (64, 64, 4))
    monkeypatch.setattr(sample, "MOST_ROWS", 300)


def ridges(rows, seed):
    """A wave along one slanted direction, which no lengthscales of the columns can follow."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 10)), columns=list("abcdefghij"))
    f = np.sin(X[list("abcdefgh")].sum(axis=1) / 1.5) + (side := rng.integers(2, size=rows))
    X = X.assign(side=np.array(["left", "right"])[side], j=X.j.mask(X.j > 1), a=1e3 * X.a + 1e4)
    return X, f.to_numpy(), f.to_numpy() + 0.1 * rng.normal(size=rows)


(X, F, Y), (NEW, TRUTH, OBSERVED) = ridges(2500, 0), ridges(1000, 1)


def test_features_are_learned_saved_and_explained(tmp_path):
    model = jk.fit(X, 50 * Y + 7)
    assert is_deep(model) and rmse(model.predict(NEW), 50 * TRUTH + 7) < 50 * 0.15
    low, high = model.predictive(NEW).interval(0.9)
    assert 0.85 < np.mean((low < 50 * OBSERVED + 7) & (high > 50 * OBSERVED + 7)) < 0.95
    jk.save(tmp_path / "model", model)
    close(jk.load(tmp_path / "model").predict(NEW), model.predict(NEW))
    shares = jk.relevance(model)
    assert shares["a"] > 0.05 > 10 * shares["i"]
    with pytest.warns(UserWarning, match="did not have"):
        assert np.isfinite(model.predict(NEW.assign(side="middle"))).all()


def test_features_are_learned_for_classes():
    classifier = jk.classify(None, X, Y > 0.5)
    chances = np.asarray(classifier.probabilities(NEW))
    accuracy = np.mean(chances.argmax(axis=1) == (OBSERVED > 0.5))
    assert is_deep(classifier) and accuracy > 0.88
    assert chances.max(axis=1).mean() == pytest.approx(accuracy, abs=0.03)


def test_the_plain_kernel_stays_where_it_is_better(rng):
    points = rng.uniform(size=(1200, 4))
    assert not is_deep(jk.fit(points, np.sin(points @ [1, 2, 3, 1]) + 1e-3 * rng.normal(size=1200)))
