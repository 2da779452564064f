"""The rows that each step of learning sees."""

from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from jaxkern._data.problem import Problem
from jaxkern._learning.objective import learned_parts
from jaxkern._measurements.evaluation import prepare
from jaxkern._points.sets import count
from jaxkern._runtime.blocks import even_edges
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.device import device_in_use
from jaxkern._runtime.padding import to_device
from jaxkern._runtime.randomness import or_default
from jaxkern._runtime.tracing import array_module, is_concrete, is_tracing
from jaxkern.solvers._choice import choose
from jaxkern.solvers._dense import Cholesky
from jaxkern.solvers._low_rank.nystrom import Nystrom
from jaxkern.solvers._low_rank.primal import has_levels
from jaxkern.solvers._solver import Solver
from jaxkern.solvers._vecchia.solver import unprepared

_FEWEST_GROUPS = 20  # A validation and a callback then have a say during the search.
_MOST_WORK_IN_A_GROUP = 2**31  # In rows cubed, which is about a second's. Ctrl-C waits for it.


class Batches(eqx.Module):
    """Random sets of `size` rows that are present, for `steps_at_once` steps at a time."""

    problem: Problem
    order: Any  # Of the rows, with the absent ones last; `None` if there are no weights.
    pool: Int[Array, ""]  # How many of those to draw from.
    key: PRNGKeyArray | None
    size: int
    steps_at_once: int
    is_streamed: bool  # Whether the data are too large for the device, and stay on the host.

    @classmethod
    def of(cls, problem: Problem, size: int, steps: Any) -> Self:
        problem, (order, present) = prepared(problem), problem.present_points()
        held = sum(leaf.nbytes for leaf in jax.tree.leaves(problem.data) if eqx.is_array(leaf))
        is_streamed = not is_tracing() and held > device_in_use().budget / 4
        most = min(steps // _FEWEST_GROUPS, _MOST_WORK_IN_A_GROUP // size**3)
        at_once = 10 ** (len(str(most)) - 1)  # A power of ten, so that programs are shared.
        rows = problem if is_streamed else on_device(problem)
        pool = array_module(present).maximum(present, size)
        return cls(rows, to_device(order), pool, problem.key, size, at_once, is_streamed)

    def group(self, first: Any) -> tuple[Problem, Int[Array, "steps size"]]:
        """Data on the device, and their rows in each batch from the number `first` on."""
        rows = _draw(self.key, first, self.order, self.pool, self.size, self.steps_at_once)
        if not self.is_streamed:
            return self.problem, rows
        gathered = on_device(self.problem.take_points(np.ravel(rows)))
        return gathered, np.arange(rows.size).reshape(rows.shape)  # type: ignore[return-value]


def for_batches(given: Solver | None, problem: Problem, size: int) -> Solver:
    """The solver of each step. Centres save nothing on a batch that has no more rows than they."""
    has_fixed_centres = isinstance(given, Nystrom) and not given.learn_centers
    is_exact = has_fixed_centres and size <= count(given.centers)  # type: ignore[union-attr]
    if given is not None and not is_exact:
        return given
    chosen = choose(None, spread_evenly(problem, size))
    return Cholesky() if has_levels(chosen) else chosen  # Each batch has other groups.


def for_validation(given: Solver | None, problem: Problem, batches: Batches) -> tuple[Problem, Any]:
    """The rows that a validation solves on, at less than a group's cost, and its solver."""
    if isinstance(given, Nystrom):
        rows = spread_evenly(problem, batches.size * max(1, batches.steps_at_once // 2))
        return rows, None if given.learn_centers else given
    rows = spread_evenly(problem, round(batches.size * batches.steps_at_once ** (1 / 3)))
    return rows, choose(given and unprepared(given), rows)


@compiled
def _draw(key: Any, first: Array, order: Any, pool: Array, size: int, number: int) -> Array:
    """Distinct places in O(size) work: sorted draws that may repeat, each moved past the last."""

    def batch(step: Array) -> Array:
        own = jax.random.fold_in(or_default(key), step)
        draws = jax.random.randint(own, (size,), 0, pool - size + 1)
        return jnp.sort(draws) + jnp.arange(size)

    places = jax.vmap(batch)(first + jnp.arange(number, dtype=first.dtype))
    return places if order is None else order[places]


def spread_evenly(problem: Problem, most: int) -> Problem:
    """At most so many of the points, at equal steps through those that are present."""
    if problem.point_count <= most:
        return problem
    order, present = problem.present_points()
    places = even_edges(array_module(present).maximum(present, most), most)[:-1]
    return problem.take_points(places if order is None else order[places])


def prepared(problem: Problem) -> Problem:
    """With the work attached to its points that no parameter affects, if they are concrete."""
    if not is_concrete((problem.kernel, problem.points)):
        return problem
    with jax.ensure_compile_time_eval():
        return problem.changed(points=prepare(problem.kernel, problem.points))


def on_device(problem: Problem) -> Problem:
    """Only the data, moved once. The rest of a problem comes from the position at each step."""
    data, trend = problem.data.on_device(problem.dtype), to_device(problem.trend)
    cleared = dict.fromkeys(["penalty", *learned_parts(problem)])
    return problem.changed(data=data, trend=trend, **cleared)
