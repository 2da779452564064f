import numpy as np
import pandas as pd
import pytest
import scipy.special

import jaxkern as jk
from tests.truth import close

pytestmark = pytest.mark.end_to_end

X = np.array([0, 0.3, 0.6, 5, 5.3, 5.6, 10, 10.3, 10.6])
MEMBERS = np.repeat([2, 0, 1], 3)


@pytest.mark.parametrize(
    "classes",
    [[-1, 4, 7], ["a", "b", "ç"], [0.5, 1.5, 2.5], [(0, 1), (1, 0), (1, 1)], [2**40, 2**41, 2**42]],
)
@pytest.mark.parametrize("container", [list, pd.Series])
def test_labels_of_any_sortable_type(classes, container):
    labels = [classes[member] for member in MEMBERS]
    classifier = jk.classify(jk.gaussian(), X, container(labels), steps=3)
    assert classifier.classes.tolist() == classes and classifier.predict(X).tolist() == labels
    assert classifier.scores(X).shape == (9, 3)
    close(classifier.probabilities(X).sum(axis=1), np.ones(9))
    assert (classifier.probabilities(X).argmax(axis=1) == MEMBERS).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("k", "options"),
    [(None, {}), (1.0 * jk.gaussian(), {"solver": jk.solvers.Nystrom(15)})],
    ids=["left out in turn", "held out"],
)
def test_probabilities_are_near_the_true_ones(k, options, rng):
    x = rng.uniform(-2, 2, 1000 if k else 500)
    truth = lambda x: scipy.special.softmax(np.outer(x, [-1.5, 0, 1.5]) + np.array([0, 1, -1]), 1)
    labels = (rng.uniform(size=(len(x), 1)) > truth(x).cumsum(axis=1)).sum(axis=1)
    found = np.asarray(jk.classify(k, x, labels, **options).probabilities(x))
    assert scipy.special.rel_entr(truth(x), found).sum(axis=1).mean() < 0.02  # Nats a label.


def test_an_interpolant_of_noise_is_not_confident(rng):
    x, labels = rng.uniform(size=200), rng.uniform(size=200) < 0.5
    classifier = jk.classify(jk.fixed(jk.matern(0.5, 0.01)), x, labels, penalty=jk.fixed(1e-6))
    assert (classifier.predict(x) == labels).all() and classifier.probabilities(x).max() < 0.7


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([1] * 9, "at least 2 classes"),
        ([1, 2], "9 rows"),
        ([1, "a"] * 4 + [1], "cannot be sorted"),
        ([1.0, 2.0] * 4 + [np.nan], "row 8 is missing"),
        (pd.Series(["a", "b"] * 4 + [None], dtype="string"), "row 8 is missing"),
    ],
)
def test_bad_labels(labels, message):
    with pytest.raises(jk.InputError, match=message):
        jk.classify(jk.gaussian(), X, labels)


def test_measured_numbers_as_labels_are_told(rng):
    with pytest.warns(UserWarning, match="30 labels make 30 classes"):
        jk.classify(jk.gaussian(), np.arange(30.0), rng.normal(size=30), steps=1)


def test_holdout_takes_labels():
    X, objective = np.arange(8.0), jk.objectives.holdout([0.5, 6.5], [0, 1])
    found = jk.classify(jk.gaussian(), X, X // 4, objective=objective, steps=1)
    close(
        found.model.history[0],
        np.mean((found.scores([0.5, 6.5]) - np.array([[1, -1], [-1, 1]])) ** 2),
    )


@pytest.mark.slow
def test_a_few_of_many_rare_flags_tell_the_class(rng):
    from sklearn.linear_model import LogisticRegression

    labels, X = rng.integers(2, size=1120), 1.0 * (rng.random((1120, 600)) < 0.03)
    X[:, :10] = rng.random((1120, 10)) < np.where(labels[:, None], 0.25, 0.015)
    peer = LogisticRegression().fit(X[:120], labels[:120]).score(X[120:], labels[120:])
    found = jk.classify(None, X[:120], labels[:120]).predict(X[120:])
    assert np.mean(found == labels[120:]) > peer - 0.03
