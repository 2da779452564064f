"""From the scores of a least-squares classifier to probabilities."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float

from jaxkern._errors import InputError
from jaxkern._regression.model import Model
from jaxkern._regression.ridge import solve
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.guarded import poisoned
from jaxkern._runtime.randomness import host_generator
from jaxkern.solvers._problem import Problem
from jaxkern.solvers._protocol import Solver

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.2, 10_000
_LOG_RANGE = (-4.0, 5.0)


def probabilities(scores: Float[Array, "m classes"], link: Float[Array, "2"]) -> Array:
    """p ∝ softplus(sharpness × share)^power, with share = (score + 1)/2.

    A least-squares share estimates its probability, which a sharp link with power 1 keeps; a soft
    link is a softmax, which suits classes that separate. Either way the best score wins.
    """
    sharpness, power = jnp.exp(link)
    stretched = sharpness * (scores + 1) / 2
    log_softplus = jnp.log(jax.nn.softplus(jnp.maximum(stretched, -30)))
    return jax.nn.softmax(power * jnp.where(stretched < -30, stretched, log_softplus), axis=-1)


def calibrate(model: Model, problem: Problem, key: Array | None) -> Float[Array, "2"]:
    """The link under which predictions of rows that were held out are most likely."""
    rows, scores = _held_out_scores(model, problem, key)
    weights = np.ones(len(rows)) if problem.weights is None else np.asarray(problem.weights)[rows]
    members = (np.asarray(problem.targets)[rows] > 0) * weights[:, None]
    # As in Platt's method, one imagined error keeps separable data short of certainty.
    wanted = members / weights.mean() + 1 / members.size
    shares = (np.asarray(scores, float) + 1) / 2

    def cross_entropy(link: np.ndarray) -> float:
        stretched = np.maximum(np.exp(link[0]) * shares, -700)
        logits = np.exp(link[1]) * np.log(np.logaddexp(0, stretched))
        return -np.sum(wanted * scipy.special.log_softmax(logits, axis=1)) / len(rows)

    searches = (
        scipy.optimize.minimize(cross_entropy, start, bounds=[_LOG_RANGE] * 2)
        for start in ([2.0, 0.0], [0.0, 2.0])
    )
    return jnp.asarray(min(searches, key=lambda search: search.fun).x, problem.dtype)


def _held_out_scores(model: Model, problem: Problem, key: Array | None) -> tuple[np.ndarray, Array]:
    """Each row left out in turn if the solver can do that, and otherwise a random fifth."""
    if (present := problem.present_rows()) is None:
        present = np.arange(problem.rows)
    try:
        scores = np.asarray(_leave_one_out_scores(model.solver, problem))[present]
        if np.isfinite(scores).all():
            return present, jnp.asarray(scores)
    except InputError:
        pass
    order = host_generator(key).permutation(present)
    held = max(1, min(_MOST_HELD_OUT, round(_HELD_OUT_SHARE * len(order))))
    rest = solve(problem.take(np.sort(order[held:])), model.solver)
    return order[:held], rest.predict(problem.take(order[:held]).points)


@compiled
def _leave_one_out_scores(solver: Solver, problem: Problem) -> Array:
    system = problem.system()
    b, inverse_diagonal, report = solver._leave_one_out(system)
    errors = poisoned(b / (inverse_diagonal * system.roots())[:, None], report.ok)
    return jnp.asarray(problem.targets, system.dtype) - errors
