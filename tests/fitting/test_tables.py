"""Frames as people hold them."""

import datetime
import re

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_breast_cancer

import jaxkern as jk
from jaxkern._fitting.reading import read_rows
from jaxkern.sklearn import KernelClassifier, KernelRegressor
from tests.truth import close

pytestmark = [pytest.mark.end_to_end, pytest.mark.filterwarnings("ignore:These columns of X")]
encoding_of = lambda X: read_rows(X, None, None)[-1].encoding

EFFECTS = {"north": 2.0, "south": -1.0, "east": 0.0}


def table(rows, seed):
    """The frame, the true function and its noisy values."""
    rng = np.random.default_rng(seed)
    start = pd.Timestamp("2024-03-01") + pd.to_timedelta(rng.integers(86400 * 40, size=rows), "s")
    minutes = rng.integers(5, 60, rows)
    X = pd.DataFrame(
        {
            "id": [f"{seed}-{row}" for row in range(rows)],
            "size": np.where(rng.random(rows) < 0.1, np.nan, rng.uniform(0, 3000, rows)),
            "region": rng.choice(list(EFFECTS), rows),
            "is_new": rng.random(rows) < 0.5,
            "start": start,
            "end": start + pd.to_timedelta(minutes, "min"),
            "noise": rng.normal(size=rows),
        }
    )
    f = np.sin(X["size"] / 1000).fillna(-1) + X.region.map(EFFECTS) + X.is_new / 2 + minutes / 20
    return X, f.to_numpy(), f.to_numpy() + 0.1 * rng.normal(size=rows)


(X, F, Y), (NEW, TRUTH, OBSERVED) = table(120, 0), table(300, 1)
rmse = lambda a, b: float(np.sqrt(np.mean((np.asarray(a) - b) ** 2)))


@pytest.fixture(scope="module")
def model():
    return jk.fit(X, Y)


def test_categories_gaps_and_intervals_are_learned(model):
    assert rmse(model.predict(NEW), TRUTH) < 0.1
    low, high = model.predictive(NEW).interval(0.9)
    assert 0.82 < np.mean((low < OBSERVED) & (high > OBSERVED)) < 0.97
    assert "region: 3 categories" in str(model) and "id: ignored" in str(model)
    assert set(re.findall(r"(\w+)\(", str(model.kernel))) <= set(jk.__all__)
    assert "'region': " in str(model) and "'end − start': " in str(model)


def test_relevance(model):
    shares = jk.relevance(model)
    assert list(shares) == list(X) and sum(shares.values()) == pytest.approx(1)
    assert shares["id"] == 0 and shares["noise"] < 0.005
    assert shares["region"] == pytest.approx(X.region.map(EFFECTS).var() / F.var(), abs=0.08)
    assert jk.plot.relevance(model).get_yticklabels()[0].get_text() == "region"


def test_relevance_of_a_linear_model_is_its_share_of_the_variance(rng):
    points = rng.normal(size=(1000, 3)) * [1, 10, 1]
    shares = jk.relevance(jk.ridge(jk.linear(), points, points @ [1, 0.2, 0], 1e-6))
    np.testing.assert_allclose([shares[j] for j in range(3)], [0.2, 0.8, 0], atol=0.04)


FORMS = {
    "polars": lambda X: pl.from_pandas(X),
    "arrow": lambda X: pa.Table.from_pandas(X),
    "nullable": lambda X: X.convert_dtypes(),
    "arrow-backed": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda X: X.astype(object),
    "categories": lambda X: X.astype(
        {"region": pd.CategoricalDtype(["south", "x", *EFFECTS.keys() - {"south"}])}
    ),
    "seconds": lambda X: X.astype({"start": "M8[s]", "end": "M8[ns]"}),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_kind_of_frame_gives_the_same(model, form):
    close(encoding_of(form(X))(form(NEW)), encoding_of(X)(NEW))
    close(model.predict(form(NEW[NEW.columns[::-1]])), model.predict(NEW))


def test_units_make_no_difference(model):
    moved = lambda X: X.assign(size=X["size"] * 1e6 + 7, region=X.region.str[::-1])
    close(jk.fit(moved(X), 1e3 * Y + 5).predict(moved(NEW)), 1e3 * model.predict(NEW) + 5, 1e-6)


@given(st.sampled_from(["UTC", "Asia/Tokyo", "America/Lima"]), st.sampled_from(["s", "ms", "ns"]))
def test_an_instant_is_the_same_in_any_zone_and_unit(zone, unit):
    frame = pd.DataFrame({"at": X.start.dt.tz_localize("UTC"), "took": X.end - X.start})
    other = pd.DataFrame(
        {
            "at": frame["at"].dt.tz_convert(zone).dt.as_unit(unit),
            "took": frame.took.dt.as_unit(unit),
        }
    )
    close(encoding_of(frame)(other), encoding_of(frame)(frame))
    days = [delta / datetime.timedelta(days=1) for delta in frame.took]
    close(encoding_of(frame)(pl.from_pandas(other))[:, -1], np.array(days))


def test_an_unseen_category_is_average_and_uncertain(model):
    unseen = NEW.assign(region="west")
    assert abs(np.mean(model.predict(unseen) - TRUTH)) < 0.5
    assert np.all(model.variance(unseen) > 10 * np.median(model.variance(NEW)))
    assert np.isfinite(model.predict(NEW.assign(noise=None, start=pd.NaT, region=None))).all()


def test_new_categories_are_told_apart(model):
    rows = lambda *names: NEW.iloc[[0] * len(names)].assign(region=names)
    covariance = model.covariance(rows("west", "west", "abroad"))
    assert covariance[0, 2] < 0.7 * covariance[0, 1]
    grown = model.update(rows(*["west", "abroad"] * 2), [9.0, -3.0] * 2)
    np.testing.assert_allclose(grown.predict(rows("abroad", "west")), [-3, 9], atol=0.2)
    variances = grown.variance(rows("aa", "west"))
    assert variances[0] > 10 * variances[1]


@pytest.mark.parametrize(
    ("training", "new", "expected"),
    [
        (pd.Categorical([True, False, True]), pd.Series([True, False]), [1, 0]),
        (pd.Categorical([2**60, 2**60 + 1] * 2), pl.Series([2**60 + 1]), [1]),
        ([1.0, None], pa.chunked_array([[2**60 + 1]]), [2.0**60]),
        (np.array([0, 1], "m8[s]"), pl.Series([864]).cast(pl.Duration("ns")), [1e-11]),
        (np.array([0, 1], "m8[s]"), np.array([1], "m8[Y]"), [365.2425]),
        (np.array([0, 1], "m8[s]"), [datetime.timedelta(hours=6)], [0.25]),
        (np.array(["1800-01-01"] * 2, "M8[s]"), np.array(["2200-01-01"], "M8[ns]"), [146097]),
    ],
)
def test_cells_of_another_type_than_in_training(training, new, expected):
    np.testing.assert_allclose(encoding_of(pd.DataFrame({"x": training}))(new)[:, 0], expected)


def test_equal_intervals_and_weekdays_are_equal_numbers():
    noon = X.start.dt.normalize() + pd.Timedelta("12h")
    frame = pd.DataFrame({"a": X.start, "b": X.start + pd.Timedelta("7min"), "c": noon})
    encoding = encoding_of(frame)
    found = pd.DataFrame(encoding(frame), columns=[f.label for f in encoding.features]).nunique()
    assert (found["b − a"], found["sin of c in its week"]) == (1, 7)


def test_dates_beside_an_identifier_and_a_constant_are_a_series():
    frame = X[["id", "start"]].assign(shop="north", version=2)
    close(encoding_of(frame)(frame), encoding_of(X.start)(X.start))


def test_a_plot_shows_the_predictions_for_a_frame(model):
    usual = X.drop(columns=["id", "region"]).apply(lambda column: [column.median()])
    usual = usual.assign(region=X.region.mode())
    days = pd.to_datetime(["2024-03-10", "2024-03-12"])
    times, curve = jk.plot.model(model, list(days), column="start").lines[0].get_data()
    assert np.abs(times[[0, -1]] - days).max() < pd.Timedelta("1ms")
    close(curve, model.predict(usual.iloc[[0] * len(times)].assign(start=times)), 1e-6)

    ax = jk.plot.model(model, column="region")
    names = [label.get_text() for label in ax.get_xticklabels()]
    assert names == sorted(EFFECTS)
    curve = np.interp(ax.get_xticks(), *ax.lines[0].get_data())
    close(curve, model.predict(usual.iloc[[0] * 3].assign(region=names)), 1e-6)
    ax = jk.plot.field(model, columns=["start", "region"])
    assert [label.get_text() for label in ax.get_yticklabels()] == names


@pytest.mark.parametrize("form", [list, np.array, pd.Series, pl.Series, pd.Categorical])
def test_labels_as_targets_point_to_classify(form):
    labels = form(["a", "b", "a"])
    for call in jk.fit, KernelRegressor().fit, lambda x, y: jk.ridge(jk.linear(), x, y, 1.0):
        with pytest.raises(jk.InputError, match=r"jk\.classify"):
            call(np.eye(3), labels)


def test_errors_name_their_cause(model):
    for call, cause in [
        (lambda: model.predict(NEW.drop(columns="region")), r"lacks the columns \['region'\]"),
        (lambda: model.predict(NEW.assign(size="big")), "'size' of X holds categories"),
        (lambda: model.predict(NEW.assign(size=np.inf)), "'size' of X is infinite in row 0"),
        (lambda: model.predict(NEW.assign(end=NEW.end.dt.tz_localize("UTC"))), "time zone"),
        (lambda: model.predict(np.zeros((2, 7))), "takes a data frame"),
        (lambda: jk.fit(X, np.where(np.arange(120) == 17, np.nan, Y)), "17"),
        (lambda: model.predict(NEW.iloc[0]), "takes a data frame .* even for one row"),
        (lambda: model.predict(NEW[[*NEW, "size"]]), "several columns named 'size'"),
        (lambda: jk.fit(X[["region", "noise"]].set_axis(["a", "a"], axis=1), Y), "named 'a'"),
        (lambda: jk.fit(X.to_numpy(), Y), "pass a data frame"),
        (lambda: jk.fit(np.array([[1.0], [np.nan]]), [1, 2]), "NaN in row 1.*pass a data frame"),
        (lambda: jk.fit(X, "size"), r"frame\['size'\]"),
        (lambda: jk.fit(X[:0], Y[:0]), "0 rows"),
        (lambda: jk.fit(X[["id"]], Y), "nothing to learn from"),
        (lambda: model.sample_paths(2), "model.sample"),
    ]:
        with pytest.raises(jk.InputError, match=cause):
            call()


def test_a_wrong_target_or_an_extreme_cell_does_little_harm():
    spoiled = X.assign(size=X["size"].mask(X.index == 5, -9999e3))
    assert rmse(jk.fit(spoiled, Y + 30 * (X.index == 9)).predict(NEW), TRUTH) < 0.2


def test_rows_of_weight_0_are_absent():
    junk = pd.concat([X, NEW[:5].assign(region="mars", noise=1e9)], ignore_index=True)
    found = jk.fit(junk, np.r_[Y, np.full(5, 1e6)], weights=np.arange(125) < 120)
    close(found.predict(NEW), jk.fit(X, Y).predict(NEW), 1e-6)


def test_a_model_of_a_frame_is_updated_saved_and_differentiated(model, tmp_path):
    jk.save(tmp_path / "model", model)
    grown = jk.load(tmp_path / "model").update(NEW[:4], TRUTH[:4] + 1)
    assert np.all(grown.predict(NEW[:4]) > model.predict(NEW[:4]) + 0.1)
    x = jnp.asarray(model.points[3])
    step = jnp.zeros_like(x).at[0].set(0.01)
    close(jax.grad(model)(x)[0], (model(x + step) - model(x - step)) / 0.02, 1e-2)


def test_the_kernel_is_that_of_one_hot_columns():
    frame = pd.DataFrame({"a": list("xyzxyzxxy"), "b": list("ppqqrrpqr")})
    model = jk.fit(frame, np.arange(9.0) ** 2)
    k = model.kernel.terms[0]
    hot = [pd.get_dummies(frame[name]).to_numpy(float) for name in frame]
    points = np.hstack([h / length for h, length in zip(hot, k.lengthscale, strict=True)])
    r = np.linalg.norm(points[:, None] - points, axis=2)
    expected = k.amplitudes[0] * (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r)
    expected += k.amplitudes[1] * np.exp(0.02 - np.hypot(r, 0.02))
    expected += sum(slope**2 * h @ h.T for h, slope in zip(hot, k.slopes, strict=True))
    close(jk.gram(k, model.points), expected)


def test_classes_from_a_frame():
    labels, truth = (np.where(f > 2.5, "high", "low") for f in (Y, TRUTH))
    for classifier in jk.classify(None, X, labels), KernelClassifier().fit(X, labels):
        assert np.mean(classifier.predict(NEW) == truth) > 0.9


def test_the_regressor_takes_a_frame():
    regressor = KernelRegressor().fit(X, Y)
    assert list(regressor.feature_names_in_) == list(X)
    assert rmse(regressor.predict(NEW), TRUTH) < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["poisson", "student_t", "quantile"])
def test_losses(name, rng):
    loss, y, expected, tolerance = {
        "poisson": (jk.losses.poisson(), rng.poisson(np.exp(F)), TRUTH, 0.35),
        "student_t": (jk.losses.student_t(), Y + 9 * (rng.random(120) < 0.05), TRUTH, 0.15),
        "quantile": (jk.losses.quantile(0.5), Y, TRUTH, 0.15),
    }[name]
    assert rmse(jk.fit(X, y, loss=loss).predict(NEW), expected) < tolerance


@pytest.mark.slow
def test_students_t_does_not_interpolate_normal_noise(rng):
    model = jk.fit(X, y := F + 0.5 * rng.normal(size=120), loss=jk.losses.student_t())
    assert 0.5 < model.penalty / 0.5**2 < 1.5
    assert rmse(model.predict(NEW), TRUTH) < 1.1 * rmse(jk.fit(X, y).predict(NEW), TRUTH)


@pytest.mark.slow
@pytest.mark.parametrize("loss", [jk.losses.student_t(), jk.losses.quantile(0.5)], ids=str)
def test_a_sixth_of_the_targets_may_be_wrong(loss):
    model = jk.fit(X, Y + 9 * (np.arange(120) < 20), loss=loss)
    assert rmse(model.predict(NEW), TRUTH) < 0.25


@pytest.mark.slow
def test_targets_that_are_mostly_0_do_not_make_outliers_of_the_rest():
    y, truth = (np.maximum(f - np.quantile(F, 0.7), 0) for f in (F, TRUTH))
    assert rmse(jk.fit(X, y, loss=jk.losses.quantile(0.5)).predict(NEW), truth) < 0.5 * truth.std()


def test_the_likelihood_under_students_t_is_exact_without_noise():
    given = jk.matern(0.5), np.arange(5.0), np.array([0.3, -1, 0.2, 0.9, 0.0]), 1e-10
    loss = jk.losses.student_t(3.0)
    normal = scipy.stats.multivariate_normal(cov=jk.gram(*given[:2]))
    close(jk.objectives.negative_log_likelihood(*given, loss=loss), -normal.logpdf(given[2]), 1e-5)


@pytest.mark.slow
def test_copies_do_not_remove_the_noise_of_a_quantile(rng):
    y, rows, loss = F + 0.5 * rng.normal(size=120), np.r_[:60, :60], jk.losses.quantile(0.5)
    assert jk.fit(X.iloc[rows], y[rows], loss=loss).penalty > 0.2 * 0.4 * 0.5


@pytest.mark.slow
def test_a_users_squares_do_as_well_as_squares_in_any_units(model):
    squares = lambda f, y: (f - y) ** 2
    for unit in 1e-3, 1e3:
        found = jk.fit(X, unit * Y, loss=squares).predict(NEW) / unit
        assert rmse(found, TRUTH) < 1.2 * rmse(model.predict(NEW), TRUTH)


@pytest.mark.slow
def test_nearly_separable_classes_get_bold_probabilities():
    """Logistic regression has a log loss of 0.086."""
    points, labels = load_breast_cancer(return_X_y=True)
    train, test = np.split(np.random.default_rng(0).permutation(569), [300])
    chances = jk.classify(None, points[train], labels[train]).probabilities(points[test])
    assert -np.mean(np.log(chances[np.arange(269), labels[test]])) < 0.095
