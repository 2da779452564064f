"""The model that a search ends with."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxkern._data.problem import Problem
from jaxkern._errors import ConvergenceWarning, warn
from jaxkern._learning.derivative import as_minimum
from jaxkern._learning.method import Status
from jaxkern._learning.minimise import Found, Record
from jaxkern._learning.objective import Objective, Position, with_learned
from jaxkern._model import ridge
from jaxkern._model.history import History
from jaxkern._model.model import Model, annotated, solved_of
from jaxkern._parameters.parameter import is_parameter, refrozen, thawed
from jaxkern._parameters.printing import show
from jaxkern._parameters.stored import replace
from jaxkern._points.encoding import Encoding
from jaxkern._points.frames import ColumnNames
from jaxkern._runtime.iteration import iterate
from jaxkern._runtime.tracing import is_concrete, is_tracing, numerics, stop_gradient
from jaxkern.solvers._solver import Solver, raise_if_failed
from jaxkern.solvers._vecchia.solver import may_be_outdated, unprepared

_RETREATS = np.array([0, 1 / 64, 1 / 8, 1 / 2, 1])  # Parts of the way from the best to the start.


class Ending(NamedTuple):
    """How to turn a position into a model of all rows."""

    objective: Objective  # The one that the search minimises, or that its batches estimate.
    rows: Problem
    solver: Solver
    columns: ColumnNames
    encoding: Encoding | None
    steps: int
    has_batches: bool
    is_validated: bool

    def model(self, record: Record, found: Found, first: Any = None, scales: Any = None) -> Model:
        """The model at `found`, with the history of `record`.

        At the very edge of what the precision allows, this solve can round differently from that of
        the search, and on more rows than a batch it can fail. It then retreats towards `first`.
        """
        position = found.at.position
        if is_tracing():
            own = thawed(self._objective_at(found))
            # The best step by a validation need not be the one at which its descent ended.
            has_converged = (found.status == Status.CONVERGED) & (not self.is_validated)
            position = as_minimum(own, found.at, scales, has_converged)
        model, has_retreated = self._solved(found, position, position if first is None else first)
        solved = solved_of(model)
        k, mean, loss, noise = refrozen(
            (model.kernel, solved.problem.mean, solved.problem.loss, solved.problem.noise)
        )
        rows = self.rows.changed(
            kernel=k, penalty=model.penalty, mean=mean, log_factor=noise.log_factor
        )
        raise_if_failed(model.solver, rows, model.report)
        if not is_concrete(found):
            has_started = (found.score < np.inf) | (not self.steps)
            model = annotated(model, posterior=solved.posterior.fail_unless(has_started))
        elif has_retreated:
            warn(
                "The solve on all rows failed at the best step of learning, so parameters nearer "
                "the start are returned. Bound the penalty from below with jk.bounded.",
                ConvergenceWarning,
            )
        nodes = jax.tree.leaves((k, mean, loss, noise), is_leaf=is_parameter)
        is_thawed = not is_concrete([node for node in nodes if is_parameter(node) and node.frozen])
        model = annotated(
            model, history=self._history(record), loss=loss, noise=noise, is_thawed=is_thawed
        )
        columns = () if self.encoding else self.columns
        return replace(model, kernel=k, mean=mean, columns=columns, encoding=self.encoding)

    def _objective_at(self, found: Found) -> Objective:
        own = self.objective.start.solver
        return self.objective.under(found.floor, own if self.has_batches else found.solver)

    def _solved(self, found: Found, position: Position, first: Position) -> tuple[Model, Any]:
        xp = numerics()
        at = lambda n: position + xp.asarray(_RETREATS, position.dtype)[n] * (first - position)
        if not is_tracing():
            for number in range(len(_RETREATS)):
                if (model := self._attempt(found, at(number))).report.ok:
                    break
            return model, number > 0
        # A loop has no reverse derivative, so this one only finds out which solve will work.
        tried = lambda n: stop_gradient(self)._attempt(found, stop_gradient(at(n)), False).report.ok
        is_done = lambda state: state[1] | (state[0] == len(_RETREATS))
        step = lambda state: (state[0] + 1, tried(state[0]))
        attempts, _ = iterate(step, (xp.int32(0), xp.bool(False)), is_done)
        return self._attempt(found, at(attempts - 1)), attempts > 1

    def _attempt(self, found: Found, position: Position, is_corrected: bool = True) -> Model:
        objective, xp = thawed(self._objective_at(found)), numerics()
        learned, solver = objective.at(objective.free(position))
        penalty = learned.penalty
        if not objective.start.penalty.frozen:
            penalty = xp.asarray(found.noise_factor * xp.asarray(penalty))
        rows = with_learned(self.rows, learned, penalty)
        solver = solver if getattr(solver, "learn_centers", False) else self.solver
        solver = unprepared(solver).configured(rows) if may_be_outdated(solver) else solver
        return ridge.attempt(rows, solver, is_corrected=is_corrected)

    def _history(self, record: Record) -> History:
        xp, penalty = numerics(), self.objective.start.penalty
        values = xp.asarray(record.history[: self.steps], self.rows.dtype)
        note = f"prior {show(penalty.prior.distribution)}" if penalty.prior else ""
        values, length = jax.device_put((values, record.length.astype(int)))
        limits: tuple[Any, ...] = penalty.low, penalty.high, penalty.prior
        limits = () if penalty.frozen or limits == (0, np.inf, None) else limits
        return History(values, length, "fixed" if penalty.frozen else note, limits)
