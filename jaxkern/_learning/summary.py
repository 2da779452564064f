"""A model as a statistician reads it."""

import html
import textwrap
from typing import Any

import equinox as eqx
import numpy as np

from jaxkern._data.problem import Problem
from jaxkern._errors import InputError
from jaxkern._inference.left_out import degrees_of_freedom
from jaxkern._learning.objective import Setting
from jaxkern._learning.search import objective_of
from jaxkern._learning.standard_errors import named_values, standard_errors, trend_spread
from jaxkern._model.left_out import direct_solver
from jaxkern._model.model import Model, penalty_of, solved_of
from jaxkern._model.padding import lean
from jaxkern._model.queries import Solved
from jaxkern._parameters.parameter import Parameter
from jaxkern._parameters.printing import show
from jaxkern._points.precision import keeping
from jaxkern._runtime.tracing import is_concrete
from jaxkern._trends.anchoring import needed_degree
from jaxkern._trends.covariates import Covariates
from jaxkern.objectives._scores import negative_log_likelihood
from jaxkern.solvers import ConjugateGradient, Kronecker
from jaxkern.solvers._solver import Solver

_MOST_PARAMETERS = 200  # The Hessian takes a pass over the objective for each.
_MOST_ENTRIES_SHOWN = 40
_LARGEST_GAIN = 0.1  # In log likelihood. A maximum is then within half a standard error.


class Summary(eqx.Module):
    """What `summary` returns. What it leaves out is `None` or empty, and a note says why.

    Attributes:
        parameters: Their values by the paths of `jk.parameters`, with `"penalty"`, `"loss.…"`,
            `"mean.…"`, and `"noise.…"` for the function of a `jk.varying`.
        standard_errors: By the same paths and in the same units. That of a fixed parameter is 0,
            and of one that the data do not determine, infinite.
        trend_weights: As `model.trend_weights`.
        trend_errors: Their standard errors, given the parameters.
        degrees_of_freedom: The trace of the smoother, trend included, averaged over the outputs.
        restricted_log_likelihood: What `learn` maximises, without any priors. It compares kernels
            beside one trend.
        log_likelihood: The plain one, at the trend's best weights. It also compares trends.
        notes: What is left out or approximate, and why.
    """

    parameters: dict[str, Any]
    standard_errors: dict[str, Any]
    trend_weights: Any
    trend_errors: Any
    degrees_of_freedom: float | None
    restricted_log_likelihood: float | None
    log_likelihood: float | None
    notes: tuple[str, ...] = eqx.field(static=True)
    _title: str = eqx.field(static=True)
    _trend_labels: tuple[str, ...] = eqx.field(static=True)

    def __repr__(self) -> str:
        widths = [max(map(len, column)) for column in zip(*filter(None, self._rows()), strict=True)]
        line = lambda a, b="", c="": (
            f"{a:<{widths[0]}}  {b:>{widths[1]}}  {c:>{widths[2]}}".rstrip()
        )
        table = "\n".join(line(*row or [""]) for row in self._rows())
        return "\n\n".join([self._title, table, *(textwrap.fill(note, 88) for note in self.notes)])

    def _repr_html_(self) -> str:
        # MathJax would read the dollars in a column's name as a formula.
        tagged = lambda tag, text: f"<{tag}>{html.escape(text)}</{tag}>"
        cells = lambda row: "".join(tagged("th" if "estimate" in row[1:] else "td", c) for c in row)
        table = "".join(f"<tr>{cells(row)}</tr>" for row in self._rows() if row)
        title, *notes = (tagged("p", text) for text in (self._title, *self.notes))
        whole = f"{title}<table>{table}</table>{''.join(notes)}"
        return f'<div class="tex2jax_ignore mathjax_ignore">{whole}</div>'

    def _rows(self) -> list[tuple[str, ...]]:
        rows: list[tuple[str, ...]] = [("parameter", "estimate", "standard error")]
        for name, value in self.parameters.items():
            rows += _entries(name, value, self.standard_errors.get(name))
        if self.trend_weights is not None:
            rows += [(), ("trend", "estimate", "standard error")]
            is_flat = len(self._trend_labels) == np.size(self.trend_weights)
            at = lambda a, i: None if a is None else (np.ravel(a) if is_flat else a)[i]
            for i, name in enumerate(self._trend_labels):
                rows += _entries(name, at(self.trend_weights, i), at(self.trend_errors, i))
        names = ["degrees_of_freedom", "log_likelihood"]
        names += ["restricted_log_likelihood"] * (self.trend_weights is not None)
        known = [(name.replace("_", " "), getattr(self, name)) for name in names]
        totals = [(name, f"{value:.4f}", "") for name, value in known if value is not None]
        return rows + [()] * bool(totals) + totals


def _entries(name: str, values: Any, errors: Any) -> list[tuple[str, ...]]:
    if np.size(values) > _MOST_ENTRIES_SHOWN:
        return [(name, f"{np.size(values):,} numbers", "")]
    words = {0.0: "fixed", np.inf: "not determined"}
    error = lambda at: (
        "" if errors is None else words.get(e := float(np.asarray(errors)[at]), f"{e:.4g}")
    )
    entries = np.ndenumerate(np.asarray(values))
    return [(f"{name}{list(at) or ''}", f"{value:.6g}", error(at)) for at, value in entries]


def summary(model: Any) -> Summary:
    """The parameters of a model, classifier or estimator, their errors, and its likelihood.

    It prints as a table. The errors come from the Hessian of the restricted likelihood, with any
    priors. Under a loss, that is Laplace's approximation.

    >>> found = jk.summary(jk.ridge(jk.group(), [0, 1, 2, 3], [1, 2, 3, 6], 3.0, trend=0))
    >>> round(float(found.trend_weights[0]), 2), round(float(found.trend_errors[0]), 2)
    (3.0, 1.0)
    """
    model = getattr(model, "model_", model)
    classes, model = list(getattr(model, "classes", ())), getattr(model, "model", model)
    if not isinstance(model, Model) or not is_concrete(model) or model.report.ok.ndim:
        raise InputError(
            "summary needs one model, classifier or fitted estimator, outside jit, grad and vmap."
        )
    if not model.report.ok:
        raise InputError("This model's solve failed inside a trace, so it has no summary.")
    model.loss.require_likelihood("summary", "Use print(model), or jk.losses.student_t().")
    with keeping(solved_of(model).problem.dtype):  # That of an estimator may be float64.
        return _summary(model, solved_of(lean(model)), penalty_of(model), classes)


def _summary(model: Model, solved: Solved, penalty: Parameter, classes: list[Any]) -> Summary:
    problem, solver, posterior, units, _ = solved
    # The outputs of two classes mirror each other, so apart they count every row twice.
    is_joint = model.loss.is_coupled or problem.kernel.is_matrix or problem.noise.is_by_output
    copies = 2 if len(classes) == 2 and not is_joint else 1
    parts = problem.kernel, penalty, problem.mean, solver, problem.loss, problem.noise.log_factor
    values = {name: np.asarray(value)[()] for name, value in named_values(Setting(*parts)).items()}
    log_units = np.log(_nonzero(units)).sum()
    notes: list[str] = []
    errors: dict[str, Any] = {}
    freedom = restricted = None
    if problem.data is None:
        notes += [f"The likelihood and what needs it are left out, as {solver} keeps no rows."]
    else:
        solver, rows = direct_solver(solver, _in_units(problem, units))
        errors, freedom, restricted = _from_rows(solver, rows, penalty, copies, notes)
        restricted -= len(rows.present_rows()) * log_units
    weights: Any = model.trend_weights
    spread, plain, labels = None, restricted, []
    if problem.trend is not None:
        weights, given = np.asarray(weights), problem.trend.given
        numbered = [f"function {i}" for i in range(len(weights))]
        labels = given.labels if isinstance(given, Covariates) else numbered
        labels[0] = "intercept" if isinstance(given, int) else labels[0]
        labels = [f"{label} for {name}" for label in labels for name in classes] or labels
        if needed_degree(problem.kernel) >= 0:
            plain = None
            notes += ["A polyharmonic kernel has no plain likelihood, and its trend no errors."]
        else:
            spread, log_det = trend_spread(solver, problem, posterior, len(units))
            spread = (np.asarray(spread) * np.asarray(units)).reshape(weights.shape)
            plain = restricted and restricted - float(log_det) / 2
        # The flat prior of the weights is in the units of y too.
        restricted = restricted and restricted + len(problem.trend.mix) * log_units
    if np.any(np.asarray(units) != 1):
        notes += [f"The kernel and the penalty are in units of {show(units)} of y."]
    title = f"{model.kernel}\nloss: {model.loss}, solver: {model.solver}"
    fields = values, errors, weights, spread, freedom, restricted and float(restricted) / copies
    return Summary(*fields, plain and float(plain) / copies, tuple(notes), title, tuple(labels))


def _from_rows(
    solver: Solver, rows: Problem, penalty: Parameter, copies: int, notes: list[str]
) -> tuple[dict[str, Any], float | None, float]:
    """The standard errors, the degrees of freedom and the restricted log likelihood."""
    likelihood, name = -float(negative_log_likelihood(solver, rows)), type(solver).__name__
    objective = objective_of(negative_log_likelihood, rows, penalty, solver, 0.0)._replace(
        floor=None, prior_weight=float(copies)
    )
    errors: dict[str, Any] = {}
    freedom = None
    if isinstance(solver, ConjugateGradient | Kronecker):
        notes += [f"The degrees of freedom are left out: {name} has no cheap trace of the inverse."]
    elif not np.isfinite(freedom := float(degrees_of_freedom(solver, rows))):
        freedom = None
        notes += ["The degrees of freedom are left out, as rounding has taken their digits."]
    if isinstance(solver, ConjugateGradient):
        notes += [f"Under {name} the likelihood is an estimate, too noisy for standard errors."]
    elif (size := len(objective.position(objective.start))) > _MOST_PARAMETERS:
        notes += [f"The standard errors are left out, as {size:,} parameters are too many."]
    else:
        errors, gain = standard_errors(objective)
        notes += ["The standard errors are left out, as the Hessian is not finite."] * (not errors)
        notes += [
            "These parameters do not maximise the likelihood, so their standard errors tell only "
            "how sharply it curves here. jk.learn finds the maximum."
        ] * (gain > copies * _LARGEST_GAIN)
    return {path: error[()] * copies**0.5 for path, error in errors.items()}, freedom, likelihood


def _nonzero(units: Any) -> np.ndarray:
    return np.where(np.asarray(units) > 0, units, 1)


def _in_units(problem: Problem, units: Any) -> Problem:
    """With each output scaled about its mean, as `fit` and the estimators scale the kernel."""
    if np.all(np.asarray(units) == 1):
        return problem
    offsets = np.asarray(problem.system().targets)
    return problem.changed(targets=problem.targets + offsets * (1 / _nonzero(units) - 1))
