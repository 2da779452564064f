"""How solvers, models and what is built on models are written.

A factor or preconditioner may have n² entries, and a mesh belongs to one machine, so neither is.
"""

from typing import Any

from jaxkern._fitting.classify import Classifier
from jaxkern._linalg.cholesky import Triangle
from jaxkern._regression.model import Model
from jaxkern._storage.fields import Encoder, Record, encoder
from jaxkern.control._controller import Controller
from jaxkern.control._plant import Plant
from jaxkern.solvers import Cholesky, ConjugateGradient, Eigen, Nystrom, Primal
from jaxkern.solvers._conjugate_gradient import IterativeSolution
from jaxkern.solvers._dense import DenseSolution
from jaxkern.solvers._nystrom import CentredSolution
from jaxkern.solvers._primal import PrimalSolution
from jaxkern.solvers._solution import ExactSolution, Report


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


def _exact_fields(solution: ExactSolution) -> dict[str, Any]:
    names = "points", "coefficients", "report", "residuals", "penalty", "weights"
    return {name: getattr(solution, name) for name in names}


def _dense_solution(solution: DenseSolution) -> Record:
    return Record("solution.dense", **_exact_fields(solution), solver=solution.solver)


def _iterative_solution(solution: IterativeSolution) -> Record:
    return Record("solution.iterative", **_exact_fields(solution), solver=solution.solver)


def _primal_solution(solution: PrimalSolution) -> Record:
    return Record(
        "solution.primal", **_exact_fields(solution), primal=solution.primal, spread=solution.spread
    )


def _centred_solution(solution: CentredSolution) -> Record:
    return Record(
        "solution.centred",
        points=solution.points,
        coefficients=solution.coefficients,
        report=solution.report,
        prior=solution.prior,
        posterior=solution.posterior,
        penalty=solution.penalty,
    )


def _model(model: Model) -> Record:
    stored = vars(model)
    return Record(
        "model",
        kernel=stored["kernel"],
        penalty=stored["penalty"],
        mean=stored["mean"],
        solver=stored["solver"],
        history=stored["history"],
        solution=stored["_solution"],
        units=stored["_units"],
        outputs=stored["_outputs"],
        columns=stored["_columns"],
    )


ENCODERS: dict[type, Encoder] = {
    Cholesky: encoder("solvers.cholesky"),
    Eigen: encoder("solvers.eigen"),
    Primal: encoder("solvers.primal"),
    ConjugateGradient: _conjugate_gradient,
    Nystrom: _nystrom,
    DenseSolution: _dense_solution,
    PrimalSolution: _primal_solution,
    IterativeSolution: _iterative_solution,
    CentredSolution: _centred_solution,
    Triangle: encoder("triangle", "upper"),
    Report: encoder("report", "ok", "exact", "steps", "residual"),
    Model: _model,
    Classifier: encoder("classifier", "model", "_link", "_classes", "_label_dtype"),
    Controller: encoder("controller", "_model", "_plant", "_region"),
    Plant: encoder("plant", "drift", "actuation", "state_cost", "control_cost", "_gain"),
}
