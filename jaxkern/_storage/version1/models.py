"""Version 1 records of solvers, models and what is built on models.

Records are decoded from the inside out, so a decoder gets what those of its fields returned.
"""

from typing import Any

from jaxkern._fitting.classify import Classifier
from jaxkern._linalg.cholesky import Triangle
from jaxkern._regression.history import History
from jaxkern._regression.model import Model
from jaxkern._storage.fields import Decoder, assemble, decoder
from jaxkern.control._controller import Controller
from jaxkern.control._plant import Plant
from jaxkern.solvers import Cholesky, ConjugateGradient, Eigen, Nystrom, Primal
from jaxkern.solvers._low_rank.nystrom import NystromPosterior
from jaxkern.solvers._low_rank.primal import PrimalPosterior
from jaxkern.solvers._posterior import ExactPosterior
from jaxkern.solvers._report import Report


def _conjugate_gradient(*, tolerance: Any, max_steps: Any) -> ConjugateGradient:
    return assemble(ConjugateGradient, tolerance=tolerance, max_steps=max_steps, mesh=None)


def _nystrom(*, count: Any, points: Any, columns: Any, key: Any, learn_centers: Any) -> Nystrom:
    return assemble(
        Nystrom,
        _count=count,
        _points=points,
        _columns=columns,
        _key=key,
        learn_centers=learn_centers,
        mesh=None,
    )


def _exact_solution(
    *,
    points: Any,
    coefficients: Any,
    report: Any,
    residuals: Any,
    penalty: Any,
    weights: Any,
    solver: Any,
) -> ExactPosterior:
    return assemble(
        ExactPosterior,
        points=points,
        coefficients=coefficients,
        report=report,
        targets=residuals,
        penalty=penalty,
        weights=weights,
    )


def _primal_solution(
    *,
    points: Any,
    coefficients: Any,
    report: Any,
    residuals: Any,
    penalty: Any,
    weights: Any,
    primal: Any,
    spread: Any,
) -> PrimalPosterior:
    return assemble(
        PrimalPosterior,
        points=points,
        coefficients=coefficients,
        report=report,
        targets=residuals,
        penalty=penalty,
        weights=weights,
        primal=primal,
        spread=spread,
    )


def _centred_solution(
    *, points: Any, coefficients: Any, report: Any, prior: Any, posterior: Any, penalty: Any
) -> NystromPosterior:
    return assemble(
        NystromPosterior,
        points=points,
        coefficients=coefficients,
        report=report,
        prior=prior,
        posterior=posterior,
        penalty=penalty,
    )


def _model(
    *,
    kernel: Any,
    penalty: Any,
    mean: Any,
    solver: Any,
    history: Any,
    solution: Any,
    units: Any,
    outputs: Any,
    columns: Any,
) -> Model:
    return assemble(
        Model,
        kernel=kernel,
        penalty=penalty,
        mean=mean,
        solver=solver,
        _history=None if history is None else History.of(history, history.dtype),
        _posterior=solution,
        _units=units,
        _outputs=outputs,
        _columns=columns,
    )


DECODERS: dict[str, Decoder] = {
    "solvers.cholesky": decoder(Cholesky),
    "solvers.eigen": decoder(Eigen),
    "solvers.primal": decoder(Primal),
    "solvers.conjugate_gradient": _conjugate_gradient,
    "solvers.nystrom": _nystrom,
    "solution.dense": _exact_solution,
    "solution.primal": _primal_solution,
    "solution.iterative": _exact_solution,
    "solution.centred": _centred_solution,
    "triangle": decoder(Triangle, "upper"),
    "report": decoder(Report, "ok", "exact", "steps", "residual"),
    "model": _model,
    "classifier": decoder(Classifier, "model", "_link", "_classes", "_label_dtype"),
    "controller": decoder(Controller, "_model", "_plant", "_region"),
    "plant": decoder(Plant, "drift", "actuation", "state_cost", "control_cost", "_gain"),
}
