"""Version 1 records of solvers, models and what is built on models.

Records are decoded from the inside out, so a decoder gets what those of its fields returned.
"""

from typing import Any

from jaxkern._fitting.classify import Classifier
from jaxkern._linalg.cholesky import Triangle
from jaxkern._regression.model import Model
from jaxkern._storage.fields import Decoder, assemble, decoder
from jaxkern.control._controller import Controller
from jaxkern.control._plant import Plant
from jaxkern.solvers import Cholesky, ConjugateGradient, Eigen, Nystrom, Primal
from jaxkern.solvers._conjugate_gradient import IterativeSolution
from jaxkern.solvers._dense import DenseSolution
from jaxkern.solvers._nystrom import CentredSolution
from jaxkern.solvers._primal import PrimalSolution
from jaxkern.solvers._solution import Report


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


def _dense_solution(
    *,
    points: Any,
    coefficients: Any,
    report: Any,
    residuals: Any,
    penalty: Any,
    weights: Any,
    solver: Any,
) -> DenseSolution:
    return assemble(
        DenseSolution,
        points=points,
        coefficients=coefficients,
        report=report,
        residuals=residuals,
        penalty=penalty,
        weights=weights,
        solver=solver,
        form=None,
    )


def _iterative_solution(
    *,
    points: Any,
    coefficients: Any,
    report: Any,
    residuals: Any,
    penalty: Any,
    weights: Any,
    solver: Any,
) -> IterativeSolution:
    return assemble(
        IterativeSolution,
        points=points,
        coefficients=coefficients,
        report=report,
        residuals=residuals,
        penalty=penalty,
        weights=weights,
        solver=solver,
        preconditioner=None,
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
) -> PrimalSolution:
    return assemble(
        PrimalSolution,
        points=points,
        coefficients=coefficients,
        report=report,
        residuals=residuals,
        penalty=penalty,
        weights=weights,
        primal=primal,
        spread=spread,
    )


def _centred_solution(
    *, points: Any, coefficients: Any, report: Any, prior: Any, posterior: Any, penalty: Any
) -> CentredSolution:
    return assemble(
        CentredSolution,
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
        history=history,
        _solution=solution,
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
    "solution.dense": _dense_solution,
    "solution.primal": _primal_solution,
    "solution.iterative": _iterative_solution,
    "solution.centred": _centred_solution,
    "triangle": decoder(Triangle, "upper"),
    "report": decoder(Report, "ok", "exact", "steps", "residual"),
    "model": _model,
    "classifier": decoder(Classifier, "model", "_link", "_classes", "_label_dtype"),
    "controller": decoder(Controller, "_model", "_plant", "_region"),
    "plant": decoder(Plant, "drift", "actuation", "state_cost", "control_cost", "_gain"),
}
