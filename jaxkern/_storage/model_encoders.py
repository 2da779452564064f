"""How solvers, models and what is built on models are written.

A factor or preconditioner may have n² entries, and a mesh belongs to one machine, so neither is.
"""

from jaxkern._fitting.classify import Classifier
from jaxkern._linalg.cholesky import Triangle
from jaxkern._regression.laplace.coupling import Coupling
from jaxkern._regression.laplace.posterior import Laplace
from jaxkern._regression.model import Model
from jaxkern._regression.rows import Rows
from jaxkern._regression.sample_paths import SamplePaths
from jaxkern._regression.trend.basis import OwnTrend, Polynomial
from jaxkern._regression.trend.posterior import TrendPosterior
from jaxkern._storage.fields import Encoder, Record, encoder
from jaxkern.control._controller import Controller
from jaxkern.control._plant import Plant
from jaxkern.losses._classes import Logistic, Softmax
from jaxkern.losses._corners import Hinge, Quantile
from jaxkern.losses._own import OwnLoss
from jaxkern.losses._poisson import Poisson
from jaxkern.losses._squared import Squared
from jaxkern.losses._student import StudentT
from jaxkern.solvers import Cholesky, ConjugateGradient, Eigen, Nystrom, Primal, StateSpace, Vecchia
from jaxkern.solvers._low_rank.nystrom import NystromPosterior
from jaxkern.solvers._low_rank.primal import PrimalPosterior
from jaxkern.solvers._posterior import ExactPosterior, Posterior
from jaxkern.solvers._report import Report
from jaxkern.solvers._state_space.solver import StateSpacePosterior
from jaxkern.solvers._vecchia.posterior import VecchiaPosterior


def _conjugate_gradient(solver: ConjugateGradient) -> Record:
    return Record(
        "solvers.conjugate_gradient", tolerance=solver.tolerance, max_steps=solver.max_steps
    )


def _nystrom(solver: Nystrom) -> Record:
    stored = vars(solver)
    return Record(
        "solvers.nystrom",
        count=stored["_count"],
        points=stored["_points"],
        columns=stored["_columns"],
        key=stored["_key"],
        learn_centers=stored["learn_centers"],
    )


def _vecchia(solver: Vecchia) -> Record:
    return Record("solvers.vecchia", neighbors=solver.neighbors, key=solver._key)


def _vecchia_solution(posterior: VecchiaPosterior) -> Record:
    names = "points", "report", "penalty", "weights", "neighbours", "precision", "landmark_weights"
    landmarks = posterior.landmarks
    return Record(
        "solution.vecchia",
        **{name: vars(posterior)[name] for name in names},
        residuals=posterior.targets,
        landmarks=landmarks.points,
        is_used=landmarks.is_used,
        prior=landmarks.prior,
    )


def _solution(posterior: Posterior, model: Model) -> Record:
    if isinstance(posterior, Laplace):
        parts = tuple(_reserved(part, model) for part in posterior.parts)
        return Record(
            "solution.laplace", parts=parts, report=posterior.report, coupling=posterior.coupling
        )
    if isinstance(posterior, TrendPosterior):
        own = {
            name: vars(posterior)[name]
            for name in ("report", "trend", "start", "shift", "precision")
        }
        return Record("solution.trend", inner=_reserved(posterior.inner, model), **own)
    if isinstance(posterior, VecchiaPosterior):
        return _vecchia_solution(posterior)
    coefficients = posterior.expansion(model.kernel)
    fields = {"points": posterior.points, "coefficients": coefficients, "report": posterior.report}
    if isinstance(posterior, NystromPosterior):
        factors = {"prior": posterior.prior, "posterior": posterior.posterior}
        return Record("solution.centred", **fields, **factors, penalty=posterior.penalty)
    assert isinstance(posterior, ExactPosterior)
    fields |= {"residuals": posterior.targets, "penalty": posterior.penalty}
    fields |= {"weights": posterior.weights}
    if isinstance(posterior, PrimalPosterior):
        return Record("solution.primal", **fields, primal=posterior.primal, spread=posterior.spread)
    if isinstance(posterior, StateSpacePosterior):
        return Record("solution.state_space", **fields)
    kind = "solution.iterative" if isinstance(model.solver, ConjugateGradient) else "solution.dense"
    return Record(kind, **fields, solver=model.solver)


def _reserved(posterior: Posterior, model: Model) -> Record:
    used = vars(posterior).get("used")
    solution = _solution(posterior, model)
    return solution if used is None else Record("solution.reserved", solution=solution, used=used)


def _model(model: Model) -> Record:
    stored = vars(model)
    record = Record(
        "model",
        kernel=stored["kernel"],
        penalty=stored["penalty"],
        mean=stored["mean"],
        solver=stored["solver"],
        history=model.history,
        solution=_reserved(model._posterior, model),
        units=stored["_units"],
        outputs=stored["_outputs"],
        columns=stored["_columns"],
    )
    rows = None if isinstance(model.solver, Nystrom) else model._rows  # Its file stays small.
    if model._loss is not None or rows is not None:
        record = Record("model.with_loss", model=record, loss=model._loss, rows=rows)
    if model._encoding is not None:
        record = Record("model.with_encoding", model=record, encoding=model._encoding)
    return record


ENCODERS: dict[type, Encoder] = {
    Cholesky: encoder("solvers.cholesky"),
    Eigen: encoder("solvers.eigen"),
    Primal: encoder("solvers.primal"),
    StateSpace: encoder("solvers.state_space", "_is_stand_in"),
    ConjugateGradient: _conjugate_gradient,
    Nystrom: _nystrom,
    Vecchia: _vecchia,
    Triangle: encoder("triangle", "upper"),
    Report: encoder("report", "ok", "exact", "steps", "residual"),
    Model: _model,
    Rows: encoder("rows", "points", "targets", "weights", "used"),
    Coupling: encoder("coupling", "trend", "trend_weights", "precision"),
    OwnTrend: encoder("trend.function", "mix", "function"),
    Polynomial: encoder(
        "trend.polynomial", "mix", "degree", "centre", "scale", "nodes", "cardinal"
    ),
    Squared: encoder("losses.squared"),
    Logistic: encoder("losses.logistic"),
    Softmax: encoder("losses.softmax"),
    Poisson: encoder("losses.poisson"),
    StudentT: encoder("losses.student_t", "df"),
    Quantile: encoder("losses.quantile", "smoothing", "level"),
    Hinge: encoder("losses.hinge", "smoothing"),
    OwnLoss: encoder("losses.function", "function", "shape"),
    SamplePaths: encoder(
        "sample_paths",
        "_kernel",
        "_mean",
        "_points",
        "_coefficients",
        "_prior",
        "_weights",
        "_outputs",
        "_columns",
    ),
    Classifier: encoder("classifier", "model", "_link", "_classes", "_label_dtype"),
    Controller: encoder("controller", "_model", "_plant", "_region"),
    Plant: encoder("plant", "drift", "actuation", "state_cost", "control_cost", "_gain"),
}
