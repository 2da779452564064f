"""Forecasts by `fit`, beside published errors and statsmodels' Theta method."""

import numpy as np

from bench.harness import DATA, compare, has_data, jax_in_float64, rmse, timed

# The RMSEs of the Automatic Statistician (Lloyd et al. 2014) on the last tenth.
ANCHORS = {
    "airline": 16.67,
    "solar": 0.383,
    "temperature": 2.763,
    "calls": 40.68,
    "gas": 3036,
    "births": 29.12,
}


def forecast(time, values, is_test):
    jax_in_float64()
    import jaxkern as jk

    model = jk.fit(time[~is_test], values[~is_test], progress=False)
    return np.asarray(model.predict(time[is_test]))


def last_tenth(name):
    if name == "co2":
        time, values = np.loadtxt(DATA / "co2/monthly.csv", delimiter=",", skiprows=1).T
        is_test = time > 1997.01
    else:
        time, values, test = np.loadtxt(DATA / f"series/{name}.csv", delimiter=",", skiprows=1).T
        is_test = test > 0
    result = timed(lambda: rmse(forecast(time, values, is_test), values[is_test]), repeats=0)
    result.note = f"RMSE {result.value:.4g}"
    return result


def monthly(method):
    """The mean sMAPE of `method(dates, values, is_test)` over the series of M3."""
    table = np.loadtxt(DATA / "series/m3_monthly.csv", delimiter=",", skiprows=1)

    def smape(number):
        _, values, test = table[table[:, 0] == number].T
        dates = np.datetime64("1990-01") + np.arange(len(values))
        found, truth = method(dates, values, test > 0), values[test > 0]
        return 200 * np.mean(np.abs(found - truth) / (np.abs(found) + np.abs(truth)))

    result = timed(lambda: np.mean([smape(number) for number in np.unique(table[:, 0])]), repeats=0)
    result.note = f"sMAPE {result.value:.2f}"
    return result


def jaxkern():
    return monthly(forecast)


def theta():
    from statsmodels.tsa.forecasting.theta import ThetaModel

    fitted = lambda values: ThetaModel(values, period=12).fit()
    return monthly(lambda _, y, is_test: fitted(y[~is_test]).forecast(is_test.sum()).to_numpy())


def bike(end, day=None):
    """Two weeks of hourly rentals from all before, by `fit` or by trees with this kind of day."""
    import pandas as pd
    from sklearn.ensemble import HistGradientBoostingRegressor

    table = pd.read_csv(DATA / "tables/bike.csv.gz", parse_dates=["dteday"]).sort_values("instant")
    table = table[table.dteday <= end]
    X, y = table[["holiday", "workingday", "weathersit", "temp", "hum", "windspeed"]], table.cnt
    if day is None:
        jax_in_float64()
        from jaxkern import fit

        X = X.assign(time=table.dteday + pd.to_timedelta(table.hr, "h"))
    else:
        days = {"month": table.dteday.dt.day, "series": table.dteday.rank(method="dense")}[day]
        X = X.assign(hour=table.hr, weekday=table.weekday, day=days)
        fit = HistGradientBoostingRegressor(random_state=0).fit
    result = timed(
        lambda: rmse(fit(X[:-336], y[:-336]).predict(X[-336:]), y.values[-336:]), repeats=0
    )
    result.note = f"RMSE {result.value:.1f}"
    return result


def run(large, rate):
    if not has_data("fit on series"):
        return
    errors = [
        compare(name, {"jaxkern": last_tenth}, name, runs=1)["jaxkern"].value for name in ANCHORS
    ]
    ratio = np.prod(np.divide(errors, list(ANCHORS.values()))) ** (1 / len(ANCHORS))
    print(f"RMSE over the Automatic Statistician's, geometric mean: {ratio:.3f}")
    compare("CO2 to the end of 1996, five years ahead", {"jaxkern": last_tenth}, "co2", runs=1)
    compare(
        "40 monthly series of M3, 18 months ahead",
        {"jaxkern": jaxkern, "statsmodels": theta},
        runs=1,
    )


def run_covariates(large, rate):
    if not has_data("fit on a series with covariates"):
        return
    for end in "2012-12-31", "2012-09-30":
        compare(f"Bike rentals in the two weeks to {end}", {"jaxkern": bike}, end, runs=1)
        for day in "month", "series":
            compare(f"By trees, with the day of the {day}", {"sklearn": bike}, end, day, runs=1)
