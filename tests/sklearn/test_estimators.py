"""The estimators against scikit-learn's own, and inside its tools."""

import pickle

import hypothesis
import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import jaxkern as jk
from jaxkern._data.arguments import as_problem
from jaxkern.sklearn import KernelClassifier, KernelFeatures, KernelRegressor
from jaxkern.sklearn._repeats import merged

pytestmark = pytest.mark.end_to_end

_rng = np.random.default_rng(0)
X, NEW = _rng.uniform(-2, 2, (2, 40, 2))
Y = np.sin(2 * X[:, 0]) + 0.1 * _rng.normal(size=40)


def plain(**options):
    return KernelRegressor(jk.gaussian(), **{"penalty": 0.1, "learn": False} | options)


@pytest.mark.parametrize("x64", [True, False])
def test_equals_scikit_learn_in_float64_under_either_setting(x64):
    weights = np.linspace(0.5, 2, 40)
    with jax.enable_x64(x64):
        fitted = pickle.loads(pickle.dumps(plain().fit(X, Y, weights)))
        mean, deviation = fitted.predict(NEW, return_std=True)
        assert jax.numpy.zeros(()).dtype == (float if x64 else np.float32)
    ridge = KernelRidge(alpha=0.1, kernel="rbf", gamma=0.5).fit(X, Y, weights)
    process = GaussianProcessRegressor(RBF(), alpha=0.1 / weights, optimizer=None).fit(X, Y)
    np.testing.assert_allclose(mean, ridge.predict(NEW), atol=1e-12, strict=True)
    np.testing.assert_allclose(deviation, process.predict(NEW, True)[1], atol=1e-12, strict=True)
    assert len(pickle.dumps(fitted)) < 40 * 40 * 8


def test_float32_stays_float32(x64_off, tmp_path):
    frame = pd.DataFrame(X, columns=["a", "b"], dtype=np.float32)
    fitted = plain().fit(frame, Y.astype(np.float32))
    jk.save(tmp_path / "model", fitted.model_)
    found = jk.load(tmp_path / "model").predict(frame[["b", "a"]])
    np.testing.assert_allclose(found, fitted.predict(frame), atol=1e-6, strict=True)
    assert found.dtype == np.float32


def test_float64_model_is_saved_whole_with_x64_off(tmp_path):
    times = 1.7e9 + 600 * np.arange(40.0)[:, None]
    with jax.enable_x64(False):
        k = jk.warp(jk.gaussian(3600), jax.numpy.positive)
        fitted = plain().set_params(kernel=k).fit(times, Y)
        jk.save(tmp_path / "model", fitted.model_)
    found = jk.load(tmp_path / "model", like=k).predict(times)
    np.testing.assert_allclose(found, fitted.predict(times), atol=1e-12)


def test_default_is_fit_and_a_given_kernel_is_learn():
    k = 1.0 * jk.gaussian()
    for kernel, model in (None, jk.fit(X, Y + 5)), (k, jk.learn(k, X, Y + 5)):
        found = KernelRegressor(kernel).fit(X, Y + 5).predict(NEW)
        np.testing.assert_allclose(found, model.predict(NEW), atol=1e-3)
    assert KernelRegressor(penalty=0.25).fit(X, Y).penalty_ == 0.25


def test_penalty_alone_is_learned_in_any_units_of_y():
    small, large = (plain(penalty=None).fit(X, unit * Y) for unit in (1, 1e6))
    assert repr(large.kernel_) == "gaussian(lengthscale=1)"
    assert 1e-3 < small.penalty_ < 0.1
    deviations = [fitted.predict(NEW, return_std=True)[1] for fitted in (small, large)]
    np.testing.assert_allclose(1e6 * deviations[0], deviations[1], rtol=1e-2)
    np.testing.assert_allclose(large.penalty_, small.penalty_, rtol=1e-2)


def test_each_output_has_a_deviation_in_its_own_units(rng):
    X = rng.uniform(size=(40, 2))
    y = np.sin(4 * X[:, 0]) + 0.1 * rng.normal(size=40)
    deviation = lambda y: KernelRegressor(learn=False).fit(X, y).predict(X, return_std=True)[1]
    both = deviation(np.column_stack([y, 1000 * y]))
    np.testing.assert_allclose(both, np.outer(deviation(y), [1, 1000]), rtol=1e-3)


def test_kernel_parameters_by_name():
    estimator = KernelRegressor(k := 2.0 * jk.gaussian() + jk.linear())
    assert estimator.get_params()["kernel__terms[0].scale"] == pytest.approx(2)
    changed = clone(estimator).set_params(**{"kernel__terms[0].scale": 3, "learn": False})
    changed.set_params(kernel__terms__0__kernel__lengthscale=[1, 4])
    assert repr(changed.kernel) == "3 * gaussian(lengthscale=[1, 4]) + linear()"
    assert estimator.kernel is k and not changed.learn
    assert changed.set_params(kernel__period=2, kernel=jk.periodic()).kernel.period == 2
    with pytest.raises(ValueError, match=r"no parameter 'width'.*terms\[0\].scale"):
        estimator.set_params(kernel__width=1)
    with pytest.raises(ValueError, match="whole solvers"):
        estimator.set_params(solver__centers=5)
    with pytest.raises(ValueError, match="no kernel"):
        KernelRegressor().set_params(kernel__lengthscale=1)


@pytest.mark.parametrize(
    ("k", "rows", "level"), [(None, 1, 0.1), (None, 40, 2.0), (jk.gaussian(), 40, 0.0)]
)
def test_a_target_equal_to_the_mean_needs_no_penalty(k, rows, level):
    fitted = KernelRegressor(k, learn=False).fit(X[:rows], np.full(rows, level))
    mean, deviation = fitted.predict(NEW, return_std=True)
    np.testing.assert_allclose(mean, level, atol=1e-12)
    np.testing.assert_allclose(deviation, 0, atol=1e-12)


def test_search_scores_as_kernel_ridge_does():
    frame, scales = pd.DataFrame(X, columns=["a", "b"]), np.array([0.1, 1.0, 10.0])
    ours = GridSearchCV(plain(), {"kernel__lengthscale": scales}, cv=2)
    theirs = GridSearchCV(KernelRidge(0.1, kernel="rbf"), {"gamma": 0.5 / scales**2}, cv=2)
    scores = [search.fit(frame, Y).cv_results_["mean_test_score"] for search in (ours, theirs)]
    np.testing.assert_allclose(*scores, atol=1e-9)
    with pytest.raises(ValueError, match="same order"):
        ours.predict(frame[["b", "a"]])
    with pytest.raises(ValueError, match="Column 'b'"):
        plain().fit(frame.assign(b="text"), Y)


@hypothesis.given(st.lists(st.tuples(*[st.integers(0, 3)] * 3), min_size=1), st.randoms())
def test_weights_and_repeats_have_one_form(table, random):
    texts, y, counts = np.array([*table, (0, 0, 1)]).T
    rows = np.repeat(np.arange(len(y)), counts)
    random.shuffle(rows)
    points = lambda x: (jk.strings.encode(["ab" * (n % 2) for n in x]), x // 2)
    weighted = merged(as_problem(jk.constant(), points(texts), y, 0.0, counts))
    repeated = merged(as_problem(jk.constant(), points(texts[rows]), y[rows], 0.0))
    form = lambda p: (
        p.points[0].letters.sizes(p.points[0].rows),
        p.points[1],
        p.targets,
        p.weights,
    )
    np.testing.assert_equal(form(weighted), form(repeated))
    total = weighted.rows if weighted.weights is None else weighted.weights.sum()
    assert total == pytest.approx(counts.sum())


def test_bootstrap_counts_are_not_taken_for_an_absence_of_noise(rng):
    weights = 1 + rng.poisson(1, 40)
    fitted = KernelRegressor().fit(X, Y, 1000 * weights)
    assert 0.003 < fitted.penalty_ / (1000 * weights.mean()) < 0.03  # The noise has variance 0.01.


@pytest.mark.slow
def test_table_of_few_categories_keeps_its_evidence():
    category = np.repeat([0, 0, 1, 1], [80, 20, 20, 80])[:, None]
    labels = np.repeat(["no", "yes", "no", "yes"], [80, 20, 20, 80])
    found = KernelClassifier().fit(category, labels).predict_proba([[0], [1]])
    np.testing.assert_allclose(found, [[0.8, 0.2], [0.2, 0.8]], atol=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("weight", [1, 1000])
def test_pure_categories_are_nearly_certain(weight):
    category, weights = np.repeat([[0], [1]], 100, axis=0), np.full(200, weight)
    fitted = KernelClassifier().fit(category, category[:, 0], weights)
    np.testing.assert_allclose(fitted.predict_proba([[0], [1]]), np.eye(2), atol=0.02)


def test_precisions_as_weights_add_no_rows():
    assert (
        merged(as_problem(jk.constant(), np.arange(40) // 2, Y, 0.0, np.full(40, 100))).rows == 40
    )


def test_float64_model_refuses_to_answer_in_float32(x64_off):
    model = plain().fit(X, Y).model_
    for question in model.predict, model.variance, lambda _: model.function:
        with pytest.raises(jk.InputError, match="solved in float64"):
            question(NEW)


def test_text_in_a_pipeline_and_in_folds():
    texts = [letter * n + "xy" for n in range(1, 5) for letter in "ab"]
    labels, classifier = (
        [0, 1] * 4,
        KernelClassifier(jk.strings.spectrum(1), penalty=0.1, learn=False),
    )
    pipeline = make_pipeline(FunctionTransformer(jk.strings.encode), classifier)
    for estimator, points in (pipeline, texts), (classifier, jk.strings.encode(texts)):
        assert cross_val_score(estimator, points, labels, cv=2, error_score="raise").min() >= 0.75
    with pytest.raises(ValueError, match="encode"):
        classifier.fit(texts, labels)


def test_features_reproduce_the_kernel():
    for method, count, error in ("nystrom", 100, 1e-7), ("fourier", 4000, 0.06):
        transformer = KernelFeatures(jk.gaussian(), count=count, method=method, random_state=0)
        Phi = transformer.fit_transform(X)
        np.testing.assert_allclose(Phi @ Phi.T, rbf_kernel(X, gamma=0.5), atol=error)
        np.testing.assert_allclose(Phi[0], transformer.features_(X[0]), atol=1e-8)
    with pytest.raises(ValueError, match="method must be"):
        KernelFeatures(method="taylor").fit(X)


def test_default_features_ignore_units_and_give_frames():
    pipeline = make_pipeline(KernelFeatures(count=20, random_state=0), Ridge(0.01))
    pipeline.set_output(transform="pandas")
    first, second = (pipeline.fit(X * unit, Y).predict(NEW * unit) for unit in ([1, 1], [1e6, 1]))
    np.testing.assert_allclose(first, second, atol=1e-6)
    assert list(pipeline[0].transform(NEW)) == [f"kernelfeatures{i}" for i in range(20)]
