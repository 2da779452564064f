"""The data that each step of learning sees."""

from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxkern._errors import InputError
from jaxkern._learning.loss import Loss
from jaxkern._measurements.evaluation import prepare
from jaxkern._parameters.stored import replace
from jaxkern._points.precision import cast
from jaxkern._runtime.randomness import host_generator
from jaxkern.solvers._problem import Problem


def on_all_rows(loss: Loss) -> Loss:
    return replace(loss, problem=_on_device(_prepared(loss.problem)))


def on_batches(loss: Loss, size: int, key: PRNGKeyArray | None) -> Iterator[Loss]:
    """The loss on random rows. They are drawn on the host, where the data may have to stay."""
    if np.ndim(loss.held.penalty):
        raise InputError("With a batch_size the penalty must be one number. Use weights for rows.")
    problem, generator = _prepared(loss.problem), host_generator(key)
    present = problem.present_rows()
    pool = problem.rows if present is None else len(present)
    while True:
        rows = np.sort(generator.choice(pool, min(size, pool), replace=False))
        batch = problem.take(rows if present is None else present[rows])
        yield replace(loss, problem=_on_device(batch))


def _prepared(problem: Problem) -> Problem:
    return replace(problem, points=prepare(problem.kernel, problem.points))


def _on_device(problem: Problem) -> Problem:
    """Only the data, moved once. The rest of a problem comes from the `Setting` at each step."""
    data = jax.device_put((problem.points, problem.targets, problem.weights))
    points, targets, weights = cast(data, problem.dtype)
    return replace(problem, points=points, targets=targets, weights=weights, kernel=None, mean=None)
