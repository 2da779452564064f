"""The rows that each step of learning sees."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from jaxkern._measurements.evaluation import prepare
from jaxkern._parameters.stored import replace
from jaxkern._points.precision import is_floating
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.padding import to_device
from jaxkern._runtime.randomness import or_default
from jaxkern._runtime.tracing import array_module, is_concrete
from jaxkern.solvers._problem import Problem


class Batches:
    """Random sets of `size` rows that are present. Concrete data stay on the host."""

    def __init__(self, problem: Problem, size: int, key: PRNGKeyArray | None):
        self.problem, self.size, self.key = prepared(problem), size, key
        self.order: Any = None  # The rows, with those of weight 0 last.
        self.pool: Any = np.asarray(problem.point_count)
        if (weights := problem.weights) is not None:
            xp = array_module(weights)
            is_absent = (xp.asarray(weights) == 0).reshape(problem.point_count, -1).all(axis=1)
            self.order = xp.argsort(is_absent, stable=True)
            self.pool = xp.asarray(xp.maximum(xp.sum(~is_absent), size))

    def __getitem__(self, number: Any) -> Problem:
        number = np.int32(number) if isinstance(number, int) else number
        places = _draw(self.key, number, self.pool, self.size)
        xp = array_module(places)
        rows = xp.asarray(places) if self.order is None else xp.asarray(self.order)[places]
        return on_device(self.problem.take_points(rows))


@compiled
def _draw(key: PRNGKeyArray | None, number: Array, pool: Array, size: int) -> Int[Array, " size"]:
    """Distinct places in O(size) work: sorted draws that may repeat, each moved past the last."""
    key = jax.random.fold_in(or_default(key), number)
    return jnp.sort(jax.random.randint(key, (size,), 0, pool - size + 1)) + jnp.arange(size)


def prepared(problem: Problem) -> Problem:
    """With the work attached to its points that no parameter affects, if they are concrete."""
    if not is_concrete((problem.kernel, problem.points)):
        return problem
    with jax.ensure_compile_time_eval():
        return replace(problem, points=prepare(problem.kernel, problem.points))


def on_device(problem: Problem) -> Problem:
    """Only the data, moved once. The rest of a problem comes from the position at each step."""
    narrow = lambda a: a.astype(problem.dtype, copy=False) if is_floating(a) else a
    data = jax.tree.map(narrow, (problem.points, problem.targets, problem.weights))
    points, targets, weights = to_device(data)
    rest = {"kernel": None, "penalty": None, "mean": None, "loss": None}
    return replace(
        problem,
        points=points,
        targets=targets,
        weights=weights,
        trend=to_device(problem.trend),
        **rest,
    )
