"""Version 3 records of losses, priors and trends."""

from typing import Any

from jaxkern._catalogue.polyharmonic import Polyharmonic
from jaxkern._parameters.parameter import Prior
from jaxkern._parameters.stored import replace
from jaxkern._regression.laplace.coupling import Coupling
from jaxkern._regression.laplace.posterior import Laplace
from jaxkern._regression.rows import Rows
from jaxkern._regression.trend.basis import OwnTrend, Polynomial
from jaxkern._regression.trend.posterior import TrendPosterior
from jaxkern._storage.fields import Decoder, decoder
from jaxkern.losses._classes import Logistic, Softmax
from jaxkern.losses._corners import Hinge, Quantile
from jaxkern.losses._own import OwnLoss
from jaxkern.losses._poisson import Poisson
from jaxkern.losses._squared import Squared
from jaxkern.losses._student import StudentT
from jaxkern.priors import _densities as priors


def _with_prior(*, parameter: Any, prior: Any) -> Any:
    return replace(parameter, prior=Prior(prior))


def _with_loss(*, model: Any, loss: Any, rows: Any) -> Any:
    return replace(model, _loss=loss, _rows=rows)


def _trend_solution(
    *, inner: Any, report: Any, trend: Any, start: Any, shift: Any, precision: Any
) -> Any:
    return TrendPosterior(inner.points, None, report, inner, trend, start, shift, precision)


def _laplace_solution(*, parts: Any, report: Any, coupling: Any) -> Any:
    return Laplace(parts[0].points, None, report, parts, coupling)


DECODERS: dict[str, Decoder] = {
    "polyharmonic": decoder(Polyharmonic, "order"),
    "parameter.with_prior": _with_prior,
    "priors.normal": decoder(priors.Normal, "first", "second"),
    "priors.log_normal": decoder(priors.LogNormal, "first", "second"),
    "priors.gamma": decoder(priors.Gamma, "first", "second"),
    "losses.squared": decoder(Squared),
    "losses.logistic": decoder(Logistic),
    "losses.softmax": decoder(Softmax),
    "losses.poisson": decoder(Poisson),
    "losses.student_t": decoder(StudentT, "df"),
    "losses.quantile": decoder(Quantile, "smoothing", "level"),
    "losses.hinge": decoder(Hinge, "smoothing"),
    "losses.function": decoder(OwnLoss, "function", "shape"),
    "trend.function": decoder(OwnTrend, "mix", "function"),
    "trend.polynomial": decoder(
        Polynomial, "mix", "degree", "centre", "scale", "nodes", "cardinal"
    ),
    "model.with_loss": _with_loss,
    "rows": decoder(Rows, "points", "targets", "weights", "used"),
    "solution.trend": _trend_solution,
    "solution.laplace": _laplace_solution,
    "coupling": decoder(Coupling, "trend", "trend_weights", "precision"),
}
