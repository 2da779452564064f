"""The axes of the table, and the tiny problem that stands in each cell."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxkern as jk
from jaxkern._points.sets import take
from jaxkern.neural import dense, erf

PENALTY = 0.5
PARAMETERS = np.array([1.3, 0.9])  # The scale of a kernel, and one number that shapes it.
PLAIN_ROWS, ROWS = 6, 8  # The rows after the plain ones may be other measurements.
LETTER = jk.strings.encode(["a"])[0]


def laplacian_of_a_gaussian(x, y, width):
    square = jnp.sum((x - y) ** 2) / width**2
    return (1 - square / 2) * jnp.exp(-square / 2)


def slope(u, x):
    return jax.jvp(u, (x,), (jax.tree.map(jnp.ones_like, x),))[1]


def wave(x):
    """Along the sum of a point's numbers, or along the count of "a" in a string."""
    x = jnp.stack(x) if isinstance(x, tuple) else x
    place = jnp.sum(x) if isinstance(x, jax.Array) else jk.strings.spectrum(1)(x, LETTER)
    return jnp.stack([1.0, jnp.sin(place)])


def log_cosh(f, y):
    return jnp.log(jnp.cosh(f - y))


def log_factor(x):
    return wave(x)[1]


class Gumbel:
    def __init__(self, f, scale):
        self.log_prob = lambda y: (f - y) / scale - jnp.exp((f - y) / scale) - jnp.log(scale)


def texts(seed):
    rng = np.random.default_rng(seed)
    return ["".join(rng.choice(list("abc"), 7)) for _ in range(ROWS)]


KERNELS = {
    "radial": jk.gaussian,
    "markov": lambda shape: jk.matern(2.5, shape),
    "features": lambda shape: jk.polynomial(2, shape),
    "function": lambda shape: jk.kernel(laplacian_of_a_gaussian, width=shape),
    "conditional": lambda shape: jk.polyharmonic(3),
    "strings": lambda shape: jk.strings.spectrum(2),
    "outputs": lambda shape: jk.outputs.coregional(jk.gaussian(shape), 2),
    "neural": lambda shape: jk.neural.ntk(dense(shape, 0.5), erf(), dense()),
    "grid": lambda shape: jk.tensor(jk.matern(2.5, shape), jk.gaussian()),
}
MEASUREMENTS = "values", "slopes", "integrals"
LOSSES = {
    "squared": jk.losses.squared(),
    "logistic": jk.losses.logistic(),
    "softmax": jk.losses.softmax(),
    "poisson": jk.losses.poisson(),
    "negative_binomial": jk.losses.negative_binomial(0.25),
    "gamma": jk.losses.gamma(2.0),
    "ordinal": jk.losses.ordinal(3, cuts=[0.0, 1.0]),
    "censored": jk.losses.censored(),
    "from_distribution": jk.losses.from_distribution(Gumbel, scale=0.8),
    "student_t": jk.losses.student_t(4.0),
    "quantile": jk.losses.quantile(0.3, smoothing=0.2),
    "hinge": jk.losses.hinge(smoothing=0.2),
    "own": log_cosh,
}
TRENDS = {"none": None, "constant": 0, "linear": 1, "own": wave}
# On so few rows every solver is exact: all rows are centres, and all are neighbours.
SOLVERS = {
    "Cholesky": lambda X: jk.solvers.Cholesky(),
    "Eigen": lambda X: jk.solvers.Eigen(),
    "ConjugateGradient": lambda X: jk.solvers.ConjugateGradient(),
    "Nystrom": jk.solvers.Nystrom,
    "Primal": lambda X: jk.solvers.Primal(),
    "StateSpace": lambda X: jk.solvers.StateSpace(),
    "Vecchia": lambda X: jk.solvers.Vecchia(),
    "Kronecker": lambda X: jk.solvers.Kronecker(),
}
NOISES = "even", "varying", "errors"
AXES = KERNELS, MEASUREMENTS, LOSSES, TRENDS, SOLVERS, NOISES
GRID = 2, 4  # The rows of the kernel "grid" are its cells. Only their values come as a `jk.grid`.
NODES, WEIGHTS = np.array([[6, 7, 0], [6, 7, 1]]), np.array([[0.5, 0.3, 0.2], [-0.4, 0.9, 0.5]])


class Cell(NamedTuple):
    """One choice on each axis."""

    kernel: str
    measurement: str
    loss: str
    trend: str
    solver: str
    noise: str

    def __str__(self):
        return "-".join(self)

    @property
    def outputs(self):
        return 2 if self.kernel == "outputs" else 1

    @property
    def shape(self):
        """That of an array with a number for each row."""
        if self.measurement != "values":
            return (ROWS * self.outputs,)
        return {"outputs": (ROWS, 2), "grid": GRID}.get(self.kernel, (ROWS,))

    @property
    def penalty(self):
        return jk.varying(log_factor, PENALTY) if self.noise == "varying" else PENALTY

    @property
    def errors(self):
        errors = np.linspace(0, 1, ROWS * self.outputs).reshape(self.shape)
        return errors if self.noise == "errors" else None

    def k(self, parameters):
        return parameters[0] * KERNELS[self.kernel](parameters[1])

    def points(self, seed=0):
        if self.kernel == "strings":
            return jk.strings.encode(texts(seed))
        if self.kernel == "grid":
            return tuple(part.ravel() for part in np.meshgrid(*_axes(seed), indexing="ij"))
        shape = ROWS if self.kernel == "markov" else (ROWS, 2)
        return np.random.default_rng(seed).uniform(-1.5, 1.5, shape)

    def X(self):
        points = self.points()
        if self.measurement == "values":
            return jk.grid(*_axes(0)) if self.kernel == "grid" else points
        return jk.stack(take(points, slice(PLAIN_ROWS)), self._last_rows(points))

    def Z(self):
        """New rows of the same kind as the last of `X`."""
        return self._last_rows(self.points(1))

    def y(self, seed=0):
        rng, shape = np.random.default_rng(seed), self.shape
        if self.loss == "softmax" and shape == (ROWS, 2):
            return rng.dirichlet(np.full(2, 2.0), ROWS)
        if self.loss == "softmax":
            return rng.dirichlet(np.full(3, 2.0), shape)
        if self.loss in ("hinge", "ordinal"):
            labels = LABELS[seed] + (self.loss == "ordinal") * LABELS[seed] * LABELS[1 - seed]
            return np.repeat(labels, self.outputs).reshape(shape)
        if self.loss in ("poisson", "negative_binomial"):
            return 1.0 + rng.poisson(2.0, shape)
        if self.loss == "censored":
            ends = np.repeat(ENDS, self.outputs, axis=0).reshape(*shape, 2)
            return rng.uniform(0.1, 0.9, (*shape, 1)) + ends
        return rng.uniform(0.1, 0.9, shape)

    def options(self, X):
        options = {"loss": LOSSES[self.loss], "trend": TRENDS[self.trend], "errors": self.errors}
        return options | {"solver": SOLVERS[self.solver](X)}

    def _last_rows(self, points):
        if self.measurement == "integrals":
            rules = map(jk.measures.Measure, (take(points, nodes) for nodes in NODES), WEIGHTS)
            return jk.stack(*map(jk.integral, rules))
        last = take(points, slice(PLAIN_ROWS, None))
        return jk.at(last, slope) if self.measurement == "slopes" else last


def _axes(seed):
    return np.split(np.random.default_rng(seed).uniform(-1.5, 1.5, sum(GRID)), GRID[:1])


# Around a censored value: four are exact, two lie in a range, and two have an open end.
ENDS = np.array([[0, 0], [-0.2, 0.3], [0, 0], [0, np.inf], [0, 0], [-np.inf, 0], [0, 0], [0, 1]])
# No trend separates these classes.
LABELS = np.array([[0, 1, 1, 0, 1, 0, 0, 1], [1, 0, 0, 1, 0, 1, 1, 0]], float)
CELLS = list(itertools.starmap(Cell, itertools.product(*AXES)))
