"""Student's t as `fit` learns with it."""

import math
from typing import Any

import jax.numpy as jnp

from jaxkern._fitting.kernels.family import Family
from jaxkern._fitting.search import FIRST_PENALTY, Fitted
from jaxkern._regression.arguments import as_problem
from jaxkern.losses._base import Column, Table
from jaxkern.losses._student import StudentT
from jaxkern.solvers._problem import Problem

_STEPS = 25


class PeakMatchedT(StudentT):
    """Its curvature is the precision of the normal density that has the same peak.

    That makes Laplace's likelihood exact as the noise goes to 0. With the expected curvature it is
    then too high by about 0.1 for each row, which pays a rough kernel to interpolate the noise.
    """

    def _curvature(self, f: Table, y: Table, precision: Column) -> Table:
        return 2 * math.pi * jnp.exp(-2 * self._constant(f, precision))


def despite_heavy_tails(sample: Problem, df: Any, squares: Fitted, start: Family) -> Fitted:
    """Go on from least squares, and also start afresh, as many outliers lead those astray."""
    given = start, sample.points, sample.targets, FIRST_PENALTY / 4, sample.weights
    first = Fitted(as_problem(*given, loss=PeakMatchedT(df)), [])
    onward = first.improved(_STEPS, kernel=squares.family, penalty=squares.problem.penalty)
    afresh = first.improved(_STEPS)
    return min(onward, afresh, key=lambda found: found.value)
