"""The true answers in a cell, by dense algebra in NumPy. Only the Gram matrices come from jaxkern.

The mode minimises the losses plus ½‖w‖² over f = Φ w + H β, where H holds the trend, and Φ the
features of the kernel that are left beside it.
"""

from typing import NamedTuple

import numpy as np
import scipy
from scipy.special import expit

import jaxkern as jk
from tests.pairings.axes import NODES, PENALTY, PLAIN_ROWS, WEIGHTS, texts

# Softmax ignores what its classes have in common, so it is solved for their two contrasts.
CONTRASTS = scipy.linalg.helmert(3).T


def _ramp(u):
    return 0.2 * np.logaddexp(0, u / 0.2)


def _student(f, y, noise):
    return 2.5 * np.log1p((f - y) ** 2 / (4 * noise)), 5 * (f - y) / (4 * noise + (f - y) ** 2)


def _softmax(f, y):
    logs, y = scipy.special.log_softmax(f.reshape(-1, 2) @ CONTRASTS.T, axis=1), y.reshape(-1, 3)
    return -y * logs, ((np.exp(logs) - y) @ CONTRASTS).ravel()


def _negative_binomial(f, y, noise):
    counts, means = y / noise, np.exp(f) / noise
    return (counts + 4) * np.log(4 + means) - counts * f, 4 * (means - counts) / (4 + means)


def _ordinal(f, y):
    cuts = np.array([-np.inf, 0, 1, np.inf])
    below, up_to = (expit(cuts[y.astype(int) + side] - f) for side in (0, 1))
    return -np.log(up_to - below), 1 - below - up_to


def _censored(f, y, noise):
    deviation, (low, high) = np.sqrt(noise), y.reshape(-1, 2).T
    normal, is_exact = scipy.stats.norm(f, deviation), low == high
    chances = np.where(is_exact, normal.pdf(low), normal.cdf(high) - normal.cdf(low))
    slopes = np.where(is_exact, (f - low) / noise, (normal.pdf(high) - normal.pdf(low)) / chances)
    return -np.log(chances), slopes


def _gumbel(f, y):
    return -scipy.stats.gumbel_r.logpdf(y, f, 0.8), np.expm1((f - y) / 0.8) / 0.8


# Each loss with its derivative. These take the noise of each row,
WITH_NOISE = {
    "squared": lambda f, y, noise: ((f - y) ** 2 / (2 * noise), (f - y) / noise),
    "negative_binomial": _negative_binomial,
    "censored": _censored,
    "student_t": _student,
}
# and these are divided by the penalty.
DIVIDED = {
    "logistic": lambda f, y: (np.logaddexp(0, f) - y * f, expit(f) - y),
    "softmax": _softmax,
    "poisson": lambda f, y: (np.exp(f) - y * f, np.exp(f) - y),
    "gamma": lambda f, y: (2 * (f + y * np.exp(-f)), 2 * (1 - y * np.exp(-f))),
    "ordinal": _ordinal,
    "from_distribution": _gumbel,
    "quantile": lambda f, y: (0.3 * _ramp(y - f) + 0.7 * _ramp(f - y), expit((f - y) / 0.2) - 0.3),
    "hinge": lambda f, y: (
        _ramp(1 - (2 * y - 1) * f),
        (1 - 2 * y) * expit((1 - (2 * y - 1) * f) / 0.2),
    ),
    "own": lambda f, y: (np.log(np.cosh(f - y)), np.tanh(f - y)),
}
TRENDS = {
    "none": lambda x: np.ones((len(x), 0)),
    "constant": lambda x: np.ones((len(x), 1)),
    "linear": lambda x: np.c_[np.ones(len(x)), x],
    "own": lambda x: np.c_[np.ones(len(x)), np.sin(x.sum(axis=1))],
}


class Truth(NamedTuple):
    """The posterior at new rows, flat, and the negative log likelihood up to a constant."""

    mean: np.ndarray
    variance: np.ndarray
    likelihood: float


def truth(cell, parameters, y):
    k, X, Z = cell.k(parameters), cell.X(), cell.Z()
    copies = np.eye(2 if cell.loss == "softmax" else 1)
    K, cross, prior = (np.kron(jk.gram(k, A, B), copies) for A, B in [(X, X), (Z, X), (Z, Z)])
    copies = np.kron(np.eye(cell.outputs), copies)
    H, new_H = np.kron(_basis(cell, 0), copies), np.kron(_basis(cell, 1)[PLAIN_ROWS:], copies)
    (n, p), y, noise = H.shape, y.ravel(), _noise(cell)

    free = scipy.linalg.null_space(H.T) if p else np.eye(n)
    values, vectors = np.linalg.eigh(free.T @ K @ free)
    to_coefficients = free @ vectors[:, values > 1e-9] / np.sqrt(values[values > 1e-9])
    design, new_design = np.c_[K @ to_coefficients, H], np.c_[cross @ to_coefficients, new_H]
    is_penalised = np.arange(design.shape[1]) < to_coefficients.shape[1]

    def loss(f):
        if cell.loss in WITH_NOISE:
            return WITH_NOISE[cell.loss](f, y, noise)
        return [part / PENALTY for part in DIVIDED[cell.loss](f, y)]

    def slopes(f):
        return loss(f)[1]

    def total(w):
        losses = loss(design @ w)[0].sum()
        return losses + is_penalised @ w**2 / 2, design.T @ slopes(design @ w) + is_penalised * w

    w = scipy.optimize.minimize(total, np.zeros(design.shape[1]), jac=True).x
    for _ in range(4):
        hessian = design.T @ _jacobian(slopes, design @ w) @ design + np.diag(is_penalised)
        w -= np.linalg.solve(hessian, total(w)[1])
    assert np.abs(total(w)[1]).max() < 1e-10

    # Student's t takes the precision of the normal density that has the same peak.
    W = (
        np.diag(2 * np.pi * (3 / 8) ** 2 / noise)
        if cell.loss == "student_t"
        else _jacobian(slopes, design @ w)
    )
    bordered = np.block([[np.eye(n) + W @ K, W @ H], [H.T, np.zeros((p, p))]])
    explained = np.c_[cross, new_H] @ np.linalg.solve(bordered, np.r_[W @ cross.T, new_H.T])
    likelihood = total(w)[0] + np.linalg.slogdet(bordered)[1] / 2
    return Truth(new_design @ w, np.diag(prior - explained), likelihood)


def _jacobian(fn, x, step=1e-3):
    """By differences of the fourth order."""
    change = lambda h: fn(x + h) - fn(x - h)
    return np.array([8 * change(h) - change(2 * h) for h in step * np.eye(len(x))]) / (12 * step)


def _columns(cell, seed):
    if cell.kernel == "strings":
        return np.array([[text.count("a")] for text in texts(seed)])
    x = cell.points(seed)
    return np.column_stack(x) if cell.kernel == "grid" else x.reshape(len(x), -1)


def _noise(cell):
    """The variance in each row."""
    logs = np.sin(_columns(cell, 0).sum(axis=1)) * (cell.noise == "varying")
    known = 0 if cell.errors is None else cell.errors.ravel() ** 2
    return PENALTY * np.repeat(np.exp(logs), cell.outputs) + known


def _basis(cell, seed):
    """The measurements of the functions of the trend."""
    x, functions = _columns(cell, seed), TRENDS[cell.trend]
    rows = functions(x)
    if cell.measurement == "slopes":
        rows[PLAIN_ROWS:] = functions(x[PLAIN_ROWS:] + 1e-20j).imag / 1e-20
    if cell.measurement == "integrals":
        rows[PLAIN_ROWS:] = np.einsum("rn,rnp->rp", WEIGHTS, rows[NODES])
    return rows
