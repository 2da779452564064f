"""The rows that each step of learning sees."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from jaxkern._data.problem import Problem
from jaxkern._measurements.evaluation import prepare
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.padding import to_device
from jaxkern._runtime.randomness import or_default
from jaxkern._runtime.tracing import array_module, is_concrete


class Batches:
    """Random sets of `size` rows that are present. Concrete data stay on the host."""

    def __init__(self, problem: Problem, size: int, key: PRNGKeyArray | None):
        self.problem, self.size, self.key = prepared(problem), size, key
        self.order, present = problem.present_points()
        self.pool = array_module(present).maximum(present, size)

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
        return problem.changed(points=prepare(problem.kernel, problem.points))


def on_device(problem: Problem) -> Problem:
    """Only the data, moved once. The rest of a problem comes from the position at each step."""
    data, trend = problem.data.on_device(problem.dtype), to_device(problem.trend)
    return problem.changed(data=data, trend=trend, kernel=None, penalty=None, mean=None, loss=None)
