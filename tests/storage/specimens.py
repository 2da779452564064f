"""One small object of everything that can be saved, and what to ask of each.

Run as a module, it writes the fixtures that no format version has yet.
"""

import json
import pathlib
import types
from typing import NamedTuple
from unittest import mock

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxkern as jk
from jaxkern._fitting.kernels import network
from jaxkern._fitting.kernels.months import MonthDay
from jaxkern._kernel.base import output_shape
from jaxkern._model.model import annotated, solved_of
from jaxkern._storage import archive
from jaxkern._storage.kinds import VERSION
from tests.contract import CASES
from tests.contract.spaces import texts

FOLDER = pathlib.Path(__file__).parent
X, NEW = np.linspace(0, 3, 8), np.array([0.3, 1.7, 3.5])
Y, WEIGHTS = np.sin(2 * X), np.array([1, 2, 0, 1, 0.5, 1, 3, 1])
FRAME = pd.DataFrame({"t": X, "load": np.cos(X)})

DAYS = np.datetime64("2020-01-01") + np.timedelta64(100, "D") * np.arange(8)
TABLE = FRAME.assign(load=FRAME.load.where(X < 2.5), kind=list("aabbcéab"), day=DAYS)
MONTHS = np.arange(48)
SALES = (
    (20 + MONTHS) * (1 + 0.2 * np.sin(np.pi * MONTHS / 6)) + 40 * (MONTHS > 30) + np.cos(MONTHS**2)
)


class Specimen(NamedTuple):
    make: object
    ask: object
    like: object = lambda: None


class Trend(eqx.Module):
    slope: jax.Array
    power: int

    def __call__(self, x):
        return self.slope * x**self.power


def slope(u, x):
    return jax.grad(u)(x)


def actuation(x):
    return jnp.ones((1, 1))


def state_cost(x):
    return x @ x


def posterior(model, X=NEW):
    return [model.predict(X), model.variance(X)]


def under(solver, k=None):
    k = k or 2.0 * jk.matern(1.5, 0.8)
    return Specimen(
        lambda: jk.ridge(k, X, Y, 0.1, weights=WEIGHTS, mean=1, solver=solver), posterior
    )


def of_kernel(case):
    """The points are encoded anew for the question, so their hashes must not change either."""

    def make():
        k, points = case()
        shape = 6, *output_shape(k, points)
        return jk.Function(k, points, np.arange(np.prod(shape), dtype=float).reshape(shape))

    return Specimen(
        make,
        lambda f: [jk.matvec(f.kernel, case()[1], f.points, f.coefficients.ravel())],
        lambda: case()[0],
    )


def measured():
    rows = jk.stack(X[:3], jk.at(X[3:], slope), jk.integral(jk.measures.uniform(0, 1, 4)))
    return jk.ridge(jk.gaussian(), rows[1:], Y, 0.01, mean=Trend(jnp.asarray(0.5), 2))


def equation():
    growth = jk.pde.equation(lambda u, x: jax.grad(u)(x) - u(x), X / 3)
    start = jk.pde.equation(lambda u, x: u(x) - 1, [0.0])
    return jk.pde.solve(jk.gaussian(0.5), [growth, start], penalty=1e-4)


def coregional():
    k, y = jk.outputs.coregional(jk.gaussian(), 2), np.column_stack([Y, X**2])
    return jk.ridge(k, X, y, [[0.1, 0.2]], weights=WEIGHTS, trend=1)


def system():
    turning = jk.pde.equation(lambda u, x: jax.jacfwd(u)(x) - jnp.array([u(x)[1], -u(x)[0]]), X / 3)
    start = jk.pde.equation(lambda u, x: u(x) - jnp.array([0, 1]), [0.0])
    k = jk.outputs.independent(jk.gaussian(0.5), jk.gaussian(0.6))
    return jk.pde.solve(k, [turning, start], penalty=1e-4)


def controller():
    options = {"drift": jnp.sin, "actuation": actuation, "state_cost": state_cost}
    states = np.linspace(-1, 1, 10)[:, None]
    return jk.control.solve(jk.gaussian(), states, **options, control_cost=1.0, penalty=1e-4)


def huber(f, y):
    return jnp.sqrt(1 + (f - y) ** 2)


def under_loss(loss, y, ask=posterior, k=None, like=None, **options):
    fit = lambda: jk.ridge(k or jk.matern(1.5), X, y, 0.5, weights=WEIGHTS, loss=loss, **options)
    return Specimen(fit, ask, lambda: like)


def days_of_the_month():
    days = MonthDay(jk.fixed(np.array(0.1)), jk.fixed(np.array([19_000, 0.5])))
    return jk.ridge(jk.from_features(days), X[:, None], Y, 0.1)


def learned_features():
    points = np.column_stack([X, np.arange(len(X)) % 2])
    with mock.patch.object(network, "_WIDTHS", (3, 2)):
        features = network.Network.start(points, (0,), (1,), np.random.default_rng(0))
    return jk.ridge(jk.warp(jk.matern(1.5), features), points, Y, 0.1)


def beyond_the_range():
    beyond = network.Beyond.of(X[2:5, None], np.array([2.0]), ())
    return jk.ridge(jk.from_features(beyond), X[:, None], Y, 0.1)


def with_priors():
    scale = jk.positive(2.0, prior=jk.priors.gamma(2, 1))
    period = jk.bounded(3.0, 1, 9, prior=jk.priors.normal(4, 1))
    return scale * jk.periodic(period, jk.positive(1.0, prior=jk.priors.log_normal(0, 2)))


THREE = np.eye(3)[[0, 0, 1, 2, 1, 2, 0, 1]]
prediction = lambda model: [model.predict(NEW)]


def at_mode(model):
    """Without the correction for skew, which the answers of the first files did not have."""
    return annotated(model, posterior=solved_of(model).posterior.mode)


def normal(f, scale):
    return types.SimpleNamespace(log_prob=lambda y: -(((y - f) / scale) ** 2) / 2)


def on_grid():
    y, k = np.sin(X[:, None] + X[None, :3]), jk.tensor(jk.matern(1.5), jk.gaussian())
    points = jk.grid(X, X[:3], observed=y < 0.9)
    return jk.ridge(k, points, y, 0.1, solver=jk.solvers.Kronecker(probes=4))


def mixed():
    k, penalty = 1.0 * jk.select(jk.group(), ["kind"]), jk.bounded(0.1, 0.01, 1.0)
    return jk.learn(k, TABLE, Y, penalty, trend=["day"], steps=2)


LINE, LEVELS = np.linspace(0, 5, 120), np.arange(len(X)) % 3
LIKELIHOODS = {
    "negative binomial": (jk.losses.negative_binomial(0.5), LEVELS),
    "gamma": (jk.losses.gamma(2.0), 1 + LEVELS),
    "ordinal": (jk.losses.ordinal(3), LEVELS),
    "censored": (jk.losses.censored(), np.column_stack([Y, np.where(Y > 0.5, np.inf, Y)])),
}
MODELS = {
    "logistic": under_loss(
        jk.losses.logistic(), Y > 0, lambda m: posterior(at_mode(m.update([4.0], [1])))
    ),
    "softmax": under_loss(jk.losses.softmax(), THREE, solver=jk.solvers.Nystrom(4), trend=0),
    "poisson": under_loss(jk.losses.poisson(), X.round(), trend=1),
    "student t": under_loss(jk.losses.student_t(3), Y, lambda m: [*prediction(m), m.loss.df]),
    "quantile": under_loss(jk.losses.quantile(0.8), Y, prediction),
    "hinge": under_loss(jk.losses.hinge(), Y > 0, prediction),
    "own loss and trend": under_loss(huber, Y, prediction, like=(huber, jnp.cos), trend=jnp.cos),
    "spline": under_loss(None, Y, k=jk.polyharmonic(3), trend=1),
    "priors": Specimen(with_priors, lambda k: [jk.log_prior(k, raw=True)]),
    "activation": Specimen(
        lambda: jk.neural.nngp(jk.neural.dense(), jk.neural.activation(jnp.tanh)),
        lambda k: [k(0.3, 1.7)],
        lambda: jnp.tanh,
    ),
    "squared": Specimen(jk.losses.squared, lambda loss: [repr(loss) == "squared()"]),
    "cholesky": under(jk.solvers.Cholesky()),
    "eigen": under(jk.solvers.Eigen()),
    "primal": under(jk.solvers.Primal(), jk.polynomial(2)),
    "conjugate gradient": under(jk.solvers.ConjugateGradient(max_steps=50)),
    "nystrom": under(jk.solvers.Nystrom(4)),
    "state space": under(jk.solvers.StateSpace()),
    "vecchia": under(jk.solvers.Vecchia(3)),
    "prepared": Specimen(
        lambda: under(jk.solvers.Vecchia(3).prepare(jk.matern(1.5), X)).make(), posterior
    ),
    "reserved": Specimen(
        lambda: jk.ridge(jk.gaussian(), X, Y, 0.1).reserve(11).update([4.0], [0.5]),
        lambda model: [*posterior(model.update([5.0, 6.0], [0.0, 1.0])), model.coefficients],
    ),
    "sample paths": Specimen(
        lambda: jk.ridge(jk.matern(2.5) + jk.linear(), X, Y, 0.1, mean=1).sample_paths(
            2, features=8
        ),
        lambda paths: [paths(0.3), paths(3.5)],
    ),
    "fit": Specimen(
        lambda: jk.fit(FRAME, np.column_stack([Y, 100 * X])),
        lambda model: [*posterior(model, FRAME[["load", "t"]] + 0.1), model.history],
    ),
    "fit of numbers": Specimen(
        lambda: jk.fit(FRAME, Y), lambda model: posterior(model, FRAME + 0.1)
    ),
    "fit of a table": Specimen(
        lambda: jk.fit(TABLE, Y),
        lambda model: posterior(model, TABLE.assign(kind=list("abcéxxab"))),
    ),
    "fit of a series": Specimen(
        lambda: jk.fit(np.datetime64("2020-01") + MONTHS.astype("m8[M]"), SALES),
        lambda model: posterior(model, DAYS + np.timedelta64(1000, "D")),
    ),
    "days of the month": Specimen(
        days_of_the_month, lambda model: posterior(model, X[:, None] + 3.1)
    ),
    "network": Specimen(learned_features, lambda model: posterior(model, model.points + 0.25)),
    "beyond": Specimen(beyond_the_range, lambda model: posterior(model, 2 * X[:, None])),
    "grid": Specimen(
        on_grid, lambda model: [model.predict(model.points), model.variance(model.points)]
    ),
    **{
        name: Specimen(
            lambda loss=loss, y=y: jk.ridge(jk.gaussian(), X, y, 0.5, loss=loss, trend=0), posterior
        )
        for name, (loss, y) in LIKELIHOODS.items()
    },
    "noise": Specimen(
        lambda: jk.ridge(jk.gaussian(), X, Y, jk.varying(jnp.sin, 0.1), errors=np.abs(Y)),
        lambda model: [*posterior(model), model.noise(X)],
        lambda: jnp.sin,
    ),
    "own distribution": Specimen(
        lambda: jk.ridge(
            jk.gaussian(), X, Y, 1.0, loss=jk.losses.from_distribution(normal, scale=2.0)
        ),
        posterior,
        lambda: normal,
    ),
    "fit of few rows": Specimen(
        lambda: jk.fit(FRAME, Y), lambda model: [model.predictive(FRAME + 0.1).variance]
    ),
    "fit of varying noise": Specimen(
        lambda: jk.fit(LINE, np.sin(LINE) + (LINE / 5) ** 4 * np.sin(np.arange(120) ** 2)),
        lambda model: [*posterior(model), model.noise(X)],
    ),
    "fit of decades": Specimen(
        lambda: jk.fit(LINE, 10**LINE * (1 + np.sin(np.arange(120) ** 2) / 5)), posterior
    ),
    "named columns": Specimen(
        mixed, lambda model: posterior(model, TABLE.assign(kind=list("abcéxxab")))
    ),
    "component": Specimen(lambda: mixed().component(0), lambda term: [term.variance(TABLE)]),
    "summary": Specimen(
        lambda: jk.summary(mixed()), lambda found: [found.trend_errors, "day" in str(found)]
    ),
    "measurements": Specimen(measured, posterior, lambda: (slope, Trend(jnp.zeros(()), 0))),
    "equation": Specimen(equation, lambda model: [*posterior(model), model.report.steps]),
    "outputs": Specimen(coregional, lambda model: [*posterior(model), model.trend_weights]),
    "system": Specimen(system, lambda model: [model.function(0.3), model.coefficients]),
    "classifier": Specimen(
        lambda: jk.classify(jk.strings.weighted_degree(2), texts(), list("aébaéa"), steps=2),
        lambda found: [found.probabilities(texts()), found.predict(texts()) == "é"],
    ),
    "controller": Specimen(
        controller, lambda best: [best.policy([0.5])], lambda: (jnp.sin, actuation, state_cost)
    ),
}
SPECIMENS = {
    f"{kind}-{name}".replace(",", "").replace(" ", "_").replace("/", "-").lower(): specimen
    for kind, group in {"model": MODELS, "kernel": {n: of_kernel(CASES[n]) for n in CASES}}.items()
    for name, specimen in group.items()
}

if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    (folder := FOLDER / f"version{VERSION}").mkdir(exist_ok=True)
    index = folder / "answers.json"
    answers = json.loads(index.read_text("utf-8")) if index.exists() else {}
    for name, specimen in sorted(SPECIMENS.items()):
        if (path := folder / f"{name}.npz").exists():
            continue
        jk.save(path, thing := specimen.make())
        if archive.read(path)[0]["version"] < VERSION and any(
            FOLDER.glob(f"*[!{VERSION}]/{path.name}")
        ):
            path.unlink()  # Its records have not changed.
        else:
            answers[name] = [np.asarray(part, float).tolist() for part in specimen.ask(thing)]
    lines = (f" {json.dumps(name)}: {json.dumps(answers[name])}" for name in sorted(answers))
    index.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
