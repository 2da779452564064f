"""The weights and the error bars that `fit` takes from rows that are left out."""

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel

import jaxkern as jk
from jaxkern._data.arguments import as_problem
from jaxkern._fitting.outliers import discounted, widening
from tests.truth import close, noisy_table


def scores(X, y, noise, own_noise):
    """Each row's error in deviations, by a solve without it."""
    gram, found = rbf_kernel(X, gamma=0.5), []
    for i, others in enumerate(~np.eye(len(y), dtype=bool)):
        a = np.linalg.solve(gram[others][:, others] + np.diag(noise[others]), gram[i, others])
        found.append((y[i] - a @ y[others]) / np.sqrt(1 - a @ gram[i, others] + own_noise[i]))
    return np.array(found)


def test_an_outlier_is_discounted_and_counts_for_four_deviations_in_the_widening(rng):
    (X, y), given = noisy_table(60), rng.uniform(0.5, 2, 60)
    y[7] += 30
    problem = discounted(as_problem(jk.gaussian(), X, y, 0.003, given), given, rounds=12)
    noise = 0.003 / problem.weights
    close(scores(X, y, noise, noise)[7], 3.0, 1e-2)
    expected = np.sqrt(np.mean(np.minimum(scores(X, y, noise, 0.003 / given) ** 2, 16)))
    assert expected > 1
    close(widening(problem, given, 1.0), expected)


def test_error_bars_are_never_narrowed():
    (X, y), given = noisy_table(60), np.ones(60)
    assert widening(as_problem(jk.gaussian(), X, y, 1.0, given), given, 1.0) == 1
