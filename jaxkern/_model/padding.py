"""A model as a file or a pickle holds it, and back: without padding, and in O(n) memory."""

import dataclasses
from typing import Any

import jax

from jaxkern._model.history import History
from jaxkern._model.model import Model, solved_of
from jaxkern._model.queries import Solved
from jaxkern._parameters.stored import replace
from jaxkern._points.precision import keeping
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.device import device_in_use
from jaxkern._runtime.padding import resized, to_device
from jaxkern.priors._densities import Density
from jaxkern.solvers._choice import placed
from jaxkern.solvers._dense import Dense
from jaxkern.solvers._posterior import Posterior, without_factors


def lean(model: Model) -> Model:
    """`model` without its factors and its padding. Each variance then factorises again."""
    solved = solved_of(model)
    solved = solved._replace(posterior=without_factors(solved.posterior))
    if model._rows is not None and not model.report.ok.ndim:  # A batch keeps its padding.
        solved = _resized(solved, model._rows)
    return model._with(solved, model._rows)


def as_saved(model: Model) -> Model:
    """`lean`, with no rows that only an update would need, and no room in its history."""
    with keeping(model._dtype):
        kept = model._history
        history = kept and History.of(model.history, model._dtype, kept.penalty_note)
    limits: Any = kept and kept.penalty_limits
    if limits and (not limits[2] or isinstance(limits[2].distribution, Density)):
        history = replace(history, penalty_limits=limits)  # Any other prior is a user's own code.
    model = lean(model)
    data = model._data if model._posterior.needs_rows else None
    return replace(model, _data=data, _history=history)


def restored(model: Model) -> Model:
    """The inverse of `lean`, as far as memory allows."""
    solved = solved_of(model)
    if solved.problem.data is None or model.report.ok.ndim:  # A batch from `vmap` stays lean.
        return model
    rows, problem = solved.problem.rows, placed(solved.solver, solved.problem)
    solved = _resized(solved, problem.rows) if problem.rows > rows else solved
    solver = solved.solver
    if isinstance(solver, Dense) and solver.needed_bytes(problem) < device_in_use().budget:
        solved = solved._replace(posterior=_prepared(solved))
    return model._with(solved, rows)


@compiled
def _prepared(solved: Solved) -> Posterior:
    return solved.prepared()[0]


def _resized(solved: Solved, rows: int) -> Solved:
    """With absent rows added or dropped at the end."""

    def resize(node: Any) -> Any:
        if not isinstance(node, Posterior):
            return node
        changed = {}
        for field in dataclasses.fields(node):
            value = vars(node)[field.name]
            is_by_row = field.metadata.get("by_row")
            changed[field.name] = resized(value, rows, 0) if is_by_row else inside(value)
        return replace(node, **changed)

    inside = lambda tree: jax.tree.map(resize, tree, is_leaf=lambda n: isinstance(n, Posterior))
    problem, posterior = solved.problem.resized(rows), inside(solved.posterior)
    with keeping(problem.dtype):
        return to_device(solved._replace(problem=problem, posterior=posterior))
