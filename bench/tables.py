"""`fit` and `classify` on raw tables, beside default CatBoost. Times include compilation."""

import numpy as np

from bench.harness import DATA, compare, has_data, jax_in_float64, rmse, timed

REGRESSIONS = "ames", "bike", "taxis", "sacramento"
CLASSIFICATIONS = "titanic", "penguins", "credit_g", "hpc_jobs"
DATES = {"bike": ["dteday"], "taxis": ["pickup", "dropoff"]}


def split(name):
    """The first 1,000 rows at most for training, and up to 2,000 from the last 30% for testing."""
    import pandas as pd

    table = pd.read_csv(next((DATA / "tables").glob(f"{name}.csv*")), parse_dates=DATES.get(name))
    cut = int(0.7 * len(table))
    train, test = table[: min(1000, cut)], table[cut : cut + 2000]
    return train.iloc[:, :-1], train.iloc[:, -1], test.iloc[:, :-1], test.iloc[:, -1].to_numpy()


def scored(result, name, y, y_test):
    if name in REGRESSIONS:
        result.value = rmse(result.value, y_test)
        result.note = f"RMSE {result.value:.5g}{result.note}"
    else:
        chances = result.value[y_test[:, None] == np.unique(y)]
        result.value = -np.mean(np.log(np.maximum(chances, 1e-6)))
        result.note = f"log loss {result.value:.4f}"
    return result


def jaxkern(name):
    jax_in_float64()
    import jaxkern as jk

    (X, y, X_test, y_test), models = split(name), []

    def predict():
        if name in CLASSIFICATIONS:
            return jk.classify(None, X, y, progress=False).probabilities(X_test)
        models.append(jk.fit(X, y, progress=False))
        return models[0].predict(X_test)

    result = timed(predict, repeats=0)
    for model in models:
        low, high = model.predictive(X_test).interval(0.9)
        result.note = f", 90% intervals cover {np.mean((low <= y_test) & (y_test <= high)):.1%}"
    return scored(result, name, y, y_test)


def catboost(name):
    import catboost

    def as_taken(X):
        dates = {c: X[c].astype("M8[s]").astype(int) for c in DATES.get(name, ())}
        return X.assign(**dates, **{c: X[c].fillna("missing") for c in text})

    X, y, X_test, y_test = split(name)
    text = list(X.select_dtypes(exclude=["number", "datetime"]))
    options = {"cat_features": text, "verbose": False, "allow_writing_files": False}
    if name in REGRESSIONS:
        predict = catboost.CatBoostRegressor(**options).fit, "predict"
    else:
        predict = catboost.CatBoostClassifier(**options).fit, "predict_proba"
    run = lambda: getattr(predict[0](as_taken(X), y), predict[1])(as_taken(X_test))
    return scored(timed(run, repeats=0), name, y, y_test)


def run(large, rate):
    if not has_data("fit on tables"):
        return
    contestants = {"jaxkern": jaxkern, "catboost": catboost}
    results = [compare(name, contestants, name) for name in REGRESSIONS + CLASSIFICATIONS]
    if len(results[0]) == 2:
        ours, theirs = np.array([[r.value for r in result.values()] for result in results]).T
        print(f"RMSE over CatBoost's, geometric mean: {np.prod(ours[:4] / theirs[:4]) ** 0.25:.3f}")
        print(f"log loss over CatBoost's, in sum: {ours[4:].sum() / theirs[4:].sum():.3f}")
