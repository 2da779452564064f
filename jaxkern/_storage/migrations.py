"""The records of versions 1 to 3 that later versions no longer write, read into today's classes.

Records are read from the inside out, so a function here gets what those of its fields returned.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxkern._data.data import Data
from jaxkern._data.noise import Noise
from jaxkern._data.problem import mean_values
from jaxkern._inference.laplace.outputs import OutputsPosterior
from jaxkern._inference.laplace.softmax import SoftmaxPosterior
from jaxkern._inference.trend import TrendPosterior
from jaxkern._measurements.sets import Measurements
from jaxkern._model.history import History
from jaxkern._model.model import Model, annotated
from jaxkern._parameters.parameter import Prior
from jaxkern._parameters.stored import replace
from jaxkern._points.precision import cast
from jaxkern._runtime.arithmetic import dot
from jaxkern._runtime.compilation import compiled
from jaxkern._storage.kinds import KINDS
from jaxkern._trends.basis import Trend
from jaxkern.solvers._conjugate_gradient import IterativePosterior
from jaxkern.solvers._low_rank.nystrom import NystromPosterior
from jaxkern.solvers._low_rank.primal import PrimalPosterior
from jaxkern.solvers._posterior import ExactPosterior, Posterior
from jaxkern.solvers._report import Report
from jaxkern.solvers._state_space.solver import StateSpace, StateSpacePosterior
from jaxkern.solvers._vecchia.landmarks import Landmarks
from jaxkern.solvers._vecchia.posterior import VecchiaPosterior


class _Solution(NamedTuple):
    """A posterior that came with its rows, whose targets were less the mean."""

    posterior: Any
    rows: Any = None


def _solution(build: Callable[..., Posterior]) -> Callable[..., _Solution]:
    def read(*, points: Any, residuals: Any, weights: Any, penalty: Any, **rest: Any) -> _Solution:
        return _Solution(build(**rest), Data(points, residuals, weights))

    return read


def _vecchia(*, landmarks: Any, is_used: Any, prior: Any, neighbours: int, **same: Any) -> Any:
    return VecchiaPosterior(landmarks=Landmarks(landmarks, is_used, prior), **same)


def _reserved(*, solution: _Solution, used: Any) -> _Solution:
    return solution._replace(rows=replace(solution.rows, used=used))


def _trend(*, inner: _Solution, start: Array, **same: Any) -> _Solution:
    """Its inner targets were [y − H start, H]."""
    posterior, q = TrendPosterior(inner=inner.posterior, start=start, **same), start.shape[-1]
    if inner.rows is None:
        return _Solution(posterior)
    rest, basis = jnp.split(inner.rows.targets, [q], axis=-1)
    return _Solution(posterior, replace(inner.rows, targets=rest + dot(basis, start)))


def _laplace(*, parts: tuple[_Solution, ...], report: Report, coupling: Any) -> _Solution:
    """The data themselves follow, in "model.with_loss"."""
    posteriors, rows = zip(*parts, strict=True)
    fields: Any = report, posteriors, None, None
    if rows[0] is not None:
        targets = jnp.concatenate([own.targets for own in rows], -1)
        fields = report, posteriors, targets, jnp.stack([own.weights for own in rows], -1)
    shared = None if coupling is None else SoftmaxPosterior(*fields, *coupling)
    return _Solution(shared or OutputsPosterior(*fields))


def _model(*, solution: _Solution, penalty: Any, history: Any, **same: Any) -> Model:
    posterior, data = solution
    if data is not None:
        with_mean = _with_mean
        for _ in posterior.report.ok.shape:  # A batch from `vmap`.
            with_mean = eqx.filter_vmap(with_mean)
        data = with_mean(data, same["mean"])
    trends = jax.tree.leaves(posterior, is_leaf=lambda node: isinstance(node, Trend))
    same["trend"] = next((node for node in trends if isinstance(node, Trend)), None)
    same["history"] = None if history is None else History.of(history, history.dtype)
    fields = {"data": data, "noise": Noise(penalty), "loss": None, "encoding": None}
    return KINDS["model"].read(posterior=posterior, **fields, **same)


@compiled
def _with_mean(rows: Data, mean: Any) -> Any:
    y = rows.targets
    return replace(
        rows, targets=y + mean_values(cast(mean, y.dtype).value, rows.points, y.shape[1], y.dtype)
    )


def _with_loss(*, model: Model, loss: Any, rows: Data | None) -> Model:
    return annotated(model, loss=loss, data=rows)


MIGRATIONS: dict[str, Callable[..., Any]] = {
    "model": _model,
    "model.with_loss": _with_loss,
    "model.with_encoding": lambda model, encoding: replace(model, encoding=encoding),
    "rows": Data,
    "solution.dense": _solution(lambda solver, **same: ExactPosterior(**same)),
    "solution.iterative": _solution(lambda solver, **same: IterativePosterior(**same)),
    "solution.state_space": _solution(StateSpacePosterior),
    "solution.primal": _solution(lambda primal, **same: PrimalPosterior(weights=primal, **same)),
    "solution.vecchia": _solution(_vecchia),
    "solution.centred": lambda **same: _Solution(NystromPosterior(**same)),
    "solution.reserved": _reserved,
    "solution.trend": _trend,
    "solution.laplace": _laplace,
    "coupling": lambda trend, trend_weights, precision: (trend, trend_weights, precision),
    "solvers.state_space": lambda is_stand_in: StateSpace(),
    "parameter.with_prior": lambda parameter, prior: replace(parameter, prior=Prior(prior)),
    "outputs.functionals": lambda functionals, outputs: replace(functionals, outputs=outputs),
    "outputs.points": lambda points, outputs: Measurements.of_points(points, outputs),
}
