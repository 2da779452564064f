"""From the scores of a classifier to probabilities."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float

from jaxkern._data.problem import Problem
from jaxkern._fitting.outliers import weights_of
from jaxkern._inference.left_out import left_out
from jaxkern._model.model import Model
from jaxkern._model.ridge import solve
from jaxkern._runtime.randomness import host_generator
from jaxkern.solvers._choice import has_leave_one_out
from jaxkern.solvers._vecchia.solver import unprepared

_HELD_OUT_FRACTION, _MOST_HELD_OUT = 0.2, 1000
_LOG_RANGE = (-4.0, 5.0)


def probabilities(scores: Float[Array, "m classes"], link: Float[Array, "2"]) -> Array:
    return jax.nn.softmax(_logits(scores, link, jnp), axis=-1)


def _logits(scores: Any, link: Any, xp: Any) -> Any:
    """p ∝ softplus(sharpness × (score + 1)/2)^power, in NumPy or JAX.

    Under least squares (score + 1)/2 estimates the probability, which a sharp link with power 1
    keeps. A soft link is a softmax, which suits classes that separate. The best score always wins.
    """
    sharpness, power = xp.exp(link)
    stretched = sharpness * (scores + 1) / 2
    log_softplus = xp.log(xp.logaddexp(0, xp.maximum(stretched, -30)))
    return power * xp.where(stretched < -30, stretched, log_softplus)


def calibrate(model: Model, problem: Problem, key: Array | None) -> Float[Array, "2"]:
    """The link under which predictions of rows that were held out are most likely."""
    rows, scores = _held_out_scores(model, problem, key)
    weights = weights_of(problem)[rows]
    members = (np.asarray(problem.targets)[rows] > 0) * weights[:, None]
    # As in Platt's method, one imagined error keeps separable data short of certainty.
    wanted = members / weights.mean() + 1 / members.size

    def cross_entropy(link: np.ndarray) -> float:
        logits = _logits(np.asarray(scores, float), link, np)
        return -np.sum(wanted * scipy.special.log_softmax(logits, axis=1)) / len(rows)

    searches = (
        scipy.optimize.minimize(cross_entropy, start, bounds=[_LOG_RANGE] * 2)
        for start in ([2.0, 0.0], [0.0, 2.0])
    )
    return jnp.asarray(min(searches, key=lambda search: search.fun).x, problem.dtype)


def _held_out_scores(model: Model, problem: Problem, key: Array | None) -> tuple[np.ndarray, Array]:
    """Each row left out in turn if the solver can do that, and otherwise a random fifth."""
    present = problem.present_rows()
    # One Newton step cannot follow a row round a sharp corner.
    if has_leave_one_out(model.solver) and (problem.loss is None or problem.loss.has_likelihood):
        # The coefficients of an exact solve give the mode without another search.
        is_reusable = problem.loss is not None and problem.trend is None and model.report.exact
        known = model.coefficients if is_reusable else None
        scores = np.asarray(left_out(model.solver, problem, known)[0])[present]
        if np.isfinite(scores).all():
            return present, jnp.asarray(scores)
    held, others = held_out(problem, key)
    kept = problem.take(others)
    rest = solve(kept, unprepared(model.solver).configured(kept), is_corrected=False)
    return held, rest.predict(problem.take(held).points)


def held_out(problem: Problem, key: Array | None) -> tuple[np.ndarray, np.ndarray]:
    """Some random rows, and the others. The network of `fit` never trains on the first."""
    order = host_generator(key).permutation(problem.present_rows())
    held = max(1, min(_MOST_HELD_OUT, round(_HELD_OUT_FRACTION * len(order))))
    return order[:held], np.sort(order[held:])
