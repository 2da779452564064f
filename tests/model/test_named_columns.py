"""Frames under a user's own kernel, against the same model on arrays made by hand."""

from unittest import mock

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy

import jaxkern as jk
from jaxkern.sklearn import KernelClassifier, KernelRegressor
from jaxkern.solvers._low_rank import sparse_basis
from tests.truth import close

RNG, ROWS = np.random.default_rng(0), 60
SUBJECT, SITE, DAY = RNG.integers(6, size=ROWS), RNG.integers(3, size=ROWS), RNG.random(ROWS)
Y = RNG.normal(size=6)[SUBJECT] * (1 + DAY) + SITE + DAY + 0.3 * RNG.normal(size=ROWS)
FRAME = pd.DataFrame(
    {"notes": [None, "x"] * 30, "day": DAY, "subject": SUBJECT, "site": np.array([*"cab"])[SITE]}
)
NEW = pd.DataFrame({"site": [*"aabc"], "subject": [1, 77, 77, 78], "day": [0.1, 0.5, 0.9, 2.0]})
TREND = ["day", "site"]


def by(*names):
    return jk.select(jk.group(), names)


K = 2.0 * by("subject") + 0.5 * by("subject") * jk.select(jk.linear(), ["day"])
K += 0.3 * by("site", "subject")


def prior(A, B):
    same = lambda name: A[name].to_numpy()[:, None] == B[name].to_numpy()[None]
    return same("subject") * (2 + 0.5 * np.outer(A.day, B.day) + 0.3 * same("site"))


def truth(train, y, new):
    """Universal kriging: the weights of the trend, and the mean and covariance at `new`."""
    basis = lambda A: np.column_stack([A.day**0, A.day, A.site == "b", A.site == "c"])
    inverse = np.linalg.inv(prior(train, train) + 0.1 * np.eye(len(train)))
    H, cross = basis(train), prior(new, train)
    spread, rest = np.linalg.inv(H.T @ inverse @ H), basis(new) - cross @ inverse @ H
    weights = spread @ H.T @ inverse @ y
    covariance = prior(new, new) - cross @ inverse @ cross.T + rest @ spread @ rest.T
    return weights, cross @ inverse @ y + rest @ weights, covariance


def assert_right(model, new=NEW, train=FRAME, y=Y):
    weights, mean, covariance = truth(train, y, NEW)
    np.testing.assert_allclose(model.trend_weights, weights, atol=1e-9)
    np.testing.assert_allclose(model.predict(new), mean, atol=1e-9)
    np.testing.assert_allclose(model.variance(new), np.diag(covariance), atol=1e-9)


def as_polars(frame):
    return pl.DataFrame(frame.drop(columns="notes", errors="ignore").to_dict("list"))


FORMS = {
    "integers": lambda frame: frame,
    "long identifiers": lambda frame: frame.assign(subject=frame.subject + 2**60),
    "text": lambda frame: frame.assign(subject=[f"${n}" if n else "007" for n in frame.subject]),
    "categories": lambda frame: frame.astype({"subject": "category", "site": "category"}),
    "dates": lambda frame: frame.assign(subject=pd.to_datetime(frame.subject, unit="D")),
    "polars": lambda frame: as_polars(frame).cast({"site": pl.Categorical}),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_any_kind_of_group_and_new_levels(form):
    model = jk.ridge(K, form(FRAME), Y, 0.1, trend=TREND)
    assert isinstance(model.solver, jk.solvers.Primal)
    assert_right(model, form(NEW))


@pytest.mark.parametrize("solver", [None, jk.solvers.Cholesky()], ids=str)
def test_rows_of_one_new_group_vary_together(solver):
    model, covariance = (
        jk.ridge(K, FRAME, Y, 0.1, trend=TREND, solver=solver),
        truth(FRAME, Y, NEW)[2],
    )
    np.testing.assert_allclose(model.covariance(NEW), covariance, atol=1e-9)
    np.testing.assert_allclose(np.cov(model.sample(NEW, 20_000).T), covariance, atol=0.15)


def test_update_with_new_levels_and_a_file(tmp_path):
    first = SUBJECT > 1
    model = jk.ridge(K, FRAME[first], Y[first], 0.1, trend=TREND)
    jk.save(tmp_path / "model", model.update(FRAME[~first], Y[~first]))
    assert_right(jk.load(tmp_path / "model"))
    assert_right(model.reserve(ROWS).update(FRAME[~first], Y[~first]))


def test_dates_count_from_the_first_and_levels_sort_as_numbers():
    days, doses = np.arange(ROWS)[::-1] * 1.5, np.array([10, 2, 5])[SITE]
    dates = pd.Timestamp("2020-03-01", tz="Europe/Paris") + pd.to_timedelta(days, unit="D")
    frame = pd.DataFrame({"dose": pd.Categorical(doses), "date": dates})
    model = jk.ridge(
        jk.select(jk.linear(), "date"), frame, 1 + 2 * days + doses, 1.0, trend=[*frame]
    )
    np.testing.assert_allclose(model.trend_weights, [3, 3, 8, 2], atol=1e-7)


def test_a_learned_kernel_finds_its_columns_in_another_frame():
    k = jk.ridge(K, FRAME, Y, 0.1, trend=TREND).kernel
    numbers = NEW.assign(site=[0, 0, 1, 2])
    np.testing.assert_allclose(jk.gram(k, numbers), prior(NEW, NEW))


@pytest.mark.parametrize(
    ("k", "options", "message"),
    [
        (by("subjekt"), {}, r"'subjekt'.*\['notes', 'day', 'subject', 'site'\]"),
        (K, {"trend": ["Day"]}, r"'Day'.*\['notes', 'day', 'subject', 'site'\]"),
        (jk.select(jk.gaussian(), ["day", "site"]), {}, "'site' of X holds text"),
        (K, {"trend": 1}, "'site' of X holds text"),
        (K, {"mean": lambda x: x[0]}, "'site' of X holds text"),
        (by("notes"), {}, "'notes' of X has a NaN or missing value in row 0"),
        (K, {"solver": jk.solvers.Nystrom(FRAME[["day", "subject"]])}, "code of subject"),
    ],
)
def test_refusals_in_training(k, options, message):
    with pytest.raises(jk.InputError, match=message):
        jk.ridge(k, FRAME, Y, 0.1, **options)


def test_refusals_of_new_rows():
    model = jk.ridge(K, FRAME, Y, 0.1, trend=TREND)
    for new, message in [
        (NEW.assign(site="z"), "level 'z'.*trend has no weight"),
        (NEW.assign(day=np.nan), "'day' of X has a NaN"),
        (NEW.assign(subject=None), "'subject' of X has a NaN"),
        (NEW[["day"]], "lacks the columns"),
    ]:
        for call in model.predict, lambda X: model.update(X, np.zeros(4)):
            with pytest.raises(jk.InputError, match=message):
                call(new)


def test_holdout_reads_its_frame_as_the_training_rows():
    value = jk.objectives.holdout(NEW, np.zeros(4))(K, FRAME, Y, 0.1, trend=TREND)
    np.testing.assert_allclose(value, np.mean(truth(FRAME, Y, NEW)[1] ** 2))


@pytest.mark.end_to_end
@pytest.mark.parametrize("loss", [None, pytest.param(jk.losses.poisson(), marks=pytest.mark.slow)])
def test_sparse_sums_of_crossed_groups_equal_a_dense_solve(loss, monkeypatch):
    monkeypatch.setattr(sparse_basis, "_FEWEST_PRODUCTS", 0)
    monkeypatch.setattr(sparse_basis, "_MOST_ROWS_PER_BLOCK", 70)
    rows, rng = 150, np.random.default_rng(1)
    frame = pd.DataFrame({"a": rng.integers(40, size=rows), "b": rng.integers(9, size=rows)})
    frame["x"], y, weights = rng.normal(size=rows), *rng.integers(4, size=(2, rows))
    k = 2.0 * by("a") + 0.5 * by("a") * jk.select(jk.linear(), "x") + 0.3 * by("b")
    options = {"weights": weights, "trend": "x", "loss": loss}

    def value(k, solver):
        return jk.objectives.negative_log_likelihood(k, frame, y, 1.0, solver=solver, **options)

    with mock.patch.object(sparse_basis, "_scattered", wraps=sparse_basis._scattered) as spy:
        sparse, dense = (jax.value_and_grad(value)(k, s) for s in (None, jk.solvers.Cholesky()))
    assert spy.called
    np.testing.assert_allclose(jax.tree.leaves(sparse), jax.tree.leaves(dense), rtol=1e-7)


def test_a_scatter_keeps_its_digits_in_float32():
    values, cells = np.full((2**14, 1, 1), 0.1, np.float32), np.zeros((2**14, 1), int)
    total = jax.jit(lambda values: sparse_basis._scattered((1, 1), cells, values))(values)
    np.testing.assert_allclose(total, values.sum(dtype=float), rtol=3e-7)


def test_traced_rows_with_other_levels_fail():
    solver, codes = jk.ridge(jk.group(), SUBJECT, Y, 0.1).solver, SUBJECT.astype(float)
    is_ok = jax.jit(lambda X: jk.ridge(jk.group(), X, Y, 0.1, solver=solver).report.ok)
    assert is_ok(codes[::-1]) and not is_ok(codes + 1)


@pytest.mark.halved
@pytest.mark.end_to_end
@pytest.mark.parametrize(
    "options",
    [
        {"validation": (NEW, np.zeros(4))},
        {"objective": jk.objectives.holdout(NEW, np.zeros(4))},
        {"batch_size": 30},
    ],
    ids=lambda options: next(iter(options)),
)
def test_searches_that_see_other_groups(options):
    model = jk.learn(1.0 * by("subject"), FRAME, Y, trend=["day"], steps=3, **options)
    assert np.isfinite(model.history).all() and model.predict(NEW).shape == (4,)


@pytest.mark.end_to_end
def test_classify_and_the_estimators():
    regressor = KernelRegressor(K, penalty=0.1, learn=False, trend=TREND).fit(FRAME, Y)
    np.testing.assert_allclose(regressor.predict(NEW), truth(FRAME, Y, NEW)[1], atol=1e-9)
    labels, k = np.where((SUBJECT > 2) | (DAY < 0.1), "high", "low"), 1.0 * by("subject")
    for found in jk.classify(k, FRAME, labels), KernelClassifier(k, trend=TREND).fit(FRAME, labels):
        assert (found.predict(FRAME.iloc[:, ::-1]) == labels).mean() > 0.85


@pytest.mark.parametrize("unit", [1e-4, 365, 86400])
def test_no_term_is_lost_to_the_units_of_its_column(unit):
    k = 1.0 * by("subject") + 1.0 * by("subject") * jk.select(jk.linear(), ["day"])
    same, H = SUBJECT[:, None] == SUBJECT[None], np.column_stack([DAY**0, DAY])
    contrasts, y = scipy.linalg.null_space(H.T), Y - SITE

    def cost(logs):
        a, b, noise = np.exp(logs)
        whole = same * (a + b * np.outer(DAY, DAY)) + noise * np.eye(ROWS)
        return -scipy.stats.multivariate_normal.logpdf(
            y @ contrasts, cov=contrasts.T @ whole @ contrasts
        )

    model = jk.learn(k, FRAME.assign(day=DAY * unit), y, trend=["day"])
    a, b = jk.parameters(model.kernel).values()
    wanted = np.exp(scipy.optimize.minimize(cost, np.zeros(3)).x)
    np.testing.assert_allclose([a, b * unit**2, model.penalty], wanted, rtol=0.01)


@pytest.mark.parametrize("k", [jk.group(), jk.select(jk.group(), [0])])
def test_an_estimator_needs_no_named_column(k):
    estimator = KernelRegressor(k, penalty=2.0, learn=False).fit(FRAME[["site"]], Y)
    wanted = np.bincount(SITE, Y) / (np.bincount(SITE) + 2)
    np.testing.assert_allclose(estimator.predict(FRAME[["site"]]), wanted[SITE])


def test_the_summary_of_an_estimator(x64_off):
    estimator = KernelRegressor(jk.fixed(K), penalty=jk.fixed(0.1), trend=TREND).fit(FRAME, Y)
    np.testing.assert_allclose(
        jk.summary(estimator).trend_weights, truth(FRAME, Y, NEW)[0], rtol=1e-6
    )
    with pytest.raises(jk.InputError, match=r"with jax\.enable_x64"):
        estimator.model_.leave_one_out()
    with jax.enable_x64(True):
        assert estimator.model_.component(0).predict(NEW).shape == (4,)


@pytest.mark.parametrize(
    "labels", [np.arange(1, 7), [300, -1, 7, 0, 2**24 - 1, 4], np.arange(6) / 10]
)
@pytest.mark.parametrize("kind", [float, "float32", "category"])
def test_a_traced_array_of_labels_means_what_the_frame_does(labels, kind):
    frame = pd.DataFrame({"subject": np.array(labels)[SUBJECT]}).astype(kind)
    asked, sums, counts = np.c_[[*labels, 55]], np.bincount(SUBJECT, Y), np.bincount(SUBJECT)
    random, asked = jk.ridge(by("subject"), frame, Y, 2.0), asked.astype(np.asarray(frame).dtype)
    close(jax.jit(random.predict)(asked), [*sums / (counts + 2), 0], 1e-5)
    if kind == "category":
        fixed = jk.ridge(by("subject"), frame, Y, 2.0, trend=["subject"])
        np.testing.assert_allclose(jax.jit(fixed.predict)(asked[:-1]), sums / counts)


@pytest.mark.parametrize(
    "labels",
    [[-99999999, 0, 1, 2], ["(none)", "0", "1", "2"], [1 / 3, 0.1 * 3, 0.3 + 1e-3, 1], [7, True]],
)
def test_no_spare_code_is_taken_for_a_label(labels):
    y, frame = 2.0 + np.arange(len(labels)), pd.DataFrame({"subject": labels})
    model = jk.ridge(by("subject"), frame, y, 1.0)
    close(model.predict(frame), y / 2)
    close(jax.jit(model.predict)(np.c_[[*map(float, labels[1:]), 3]]), [*y[1:] / 2, 0])


@pytest.mark.parametrize(
    "forms", [(np.float32([0.1, 2e-4]), [0.1, 2e-4]), ([False, True], [0, 1], ["false", "TRUE"])]
)
def test_a_label_is_the_same_in_any_type(forms):
    frames = [pd.DataFrame({"subject": labels}) for labels in forms]
    for training in frames:
        model = jk.ridge(by("subject"), training, [2.0, 4.0], 1.0)
        close(np.array([model.predict(frame) for frame in frames]), [[1, 2]] * len(frames))


def test_a_code_stays_with_its_level_as_others_are_added():
    rows = lambda *labels: pd.DataFrame({"subject": labels})
    model = jk.ridge(by("subject"), rows("1", "2"), [2.0, 4.0], 1.0)
    model = model.update(rows("newcomer"), [6.0]).update(rows("0", "02"), [8.0, 10.0])
    asked = rows("1", "2", "newcomer", "0", "02", "3")
    np.testing.assert_allclose(model.predict(asked), [1, 2, 3, 4, 5, 0])


def test_a_plot_spaces_labels_evenly():
    model = jk.ridge(by("subject"), pd.DataFrame({"subject": [308, 7, 42]}), [2.0, 4.0, 6.0], 1.0)
    ax = jk.plot.model(model)
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["7", "42", "308"]
    np.testing.assert_allclose(np.interp(ax.get_xticks(), *ax.lines[0].get_data()), [2, 3, 1])


def test_long_labels_are_not_taken_for_codes():
    frame = FRAME.assign(subject=SUBJECT + 10**10 + 1)
    model = jk.ridge(by("subject"), frame, Y, 0.1)
    np.testing.assert_allclose(model.predict(model.points), model.predict(frame))
    with pytest.raises(jk.InputError, match=r"label 10000000001.*codes"):
        model.predict(jax.numpy.array(frame[["subject"]].to_numpy()))
