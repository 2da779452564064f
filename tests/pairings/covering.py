"""A few rows of a table that hold every combination of the choices on some of its axes."""

import itertools

import numpy as np

_CANDIDATES = 3000


def covering(rows, required, cost):
    """Rows that hold all that `rows` do on each set of axes in `required`.

    The search is greedy (Cohen et al. 1997, "The AETG system"). It takes the row that adds the
    most for its `cost`, and triples on other axes break the ties.
    """
    rows = [rows[i] for i in np.random.default_rng(0).permutation(len(rows))]
    table = np.array([np.unique(axis, return_inverse=True)[1] for axis in zip(*rows, strict=True)])
    groups = [*required, *itertools.combinations(range(len(table)), 3)]
    # To be quick it picks among some thousand rows, and the first that holds each combination.
    firsts = [np.unique(_code(table, axes), return_index=True)[1] for axes in required]
    kept = np.union1d(np.concatenate(firsts), np.arange(min(len(rows), _CANDIDATES)))
    rows, table = [rows[i] for i in kept], table[:, kept]
    codes = np.array([_code(table, axes) for axes in groups])
    worth = np.where(np.arange(len(groups)) < len(required), len(groups), 1)
    costs = np.array(list(map(cost, rows)))
    is_missing, chosen = np.ones(codes.shape, bool), []
    while is_missing[: len(required)].any():
        best = np.argmax(is_missing[: len(required)].any(axis=0) * (worth @ is_missing) / costs)
        is_missing &= codes != codes[:, best, None]
        chosen.append(rows[best])
    return chosen


def _code(table, axes):
    return np.ravel_multi_index(table[list(axes)], [table.max() + 1] * len(axes))
