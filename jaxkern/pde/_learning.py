"""Learning a kernel by the likelihood of linearised equations."""

import contextlib

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxkern._data.arguments import as_problem
from jaxkern._data.problem import Problem
from jaxkern._data.system import System
from jaxkern._errors import InputError
from jaxkern._inference.evidence import Likelihood
from jaxkern._kernel.algebra import Scaled
from jaxkern._kernel.base import Kernel, Scalar
from jaxkern._learning.search import improve, objective_of
from jaxkern._parameters.parameter import fixed, trainable
from jaxkern._parameters.paths import parameters, with_parameters
from jaxkern._points.precision import cast
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.guarded import poisoned
from jaxkern.objectives._scores import negative_log_likelihood
from jaxkern.pde._linearised import Linearised
from jaxkern.solvers import Cholesky
from jaxkern.solvers._choice import choose
from jaxkern.solvers._solver import Solver

# Neighbours differ by less than the width of a local minimum; most starts are too long.
_STRETCHES = (0.7, 0.5, 0.35, 0.25, 0.125, 1.5, 2.0, 4.0)
_STEPS = 20


class _Likelihood(eqx.Module):
    """The score of a kernel on the linearised equations."""

    linear: Linearised
    penalty: Array | None
    is_scale_free: bool = eqx.field(static=True)  # Then the best amplitude has a closed form.

    def __call__(self, solver: Solver, problem: Problem) -> Scalar:
        if self.is_scale_free:
            amplitude, complexity = self.profile(problem.kernel)
            return (problem.rows * jnp.log(amplitude / (2 * jnp.pi)) + complexity) / 2
        penalties = self.linear.penalties(self.linear.sizes(problem.kernel), self.penalty)
        return negative_log_likelihood(solver, problem.changed(penalty=penalties))

    def profile(self, k: Kernel) -> tuple[Scalar, Scalar]:
        """The best factor on `k`, and the term of the likelihood that the targets do not affect."""
        y = self.linear.targets[:, None]
        penalties = self.linear.penalties(self.linear.sizes(k), None)
        system = System(cast(k, y.dtype), self.linear.rows, y, penalties, None)
        misfit, complexity, report = Likelihood.of(Cholesky().factor(system))
        return poisoned(misfit / len(y), report.ok), complexity


def learn_kernel(
    k: Kernel, linear: Linearised, penalty: Array | None, *, widely: bool
) -> tuple[Kernel, float]:
    """A better kernel, and the gain in log likelihood. `widely` also tries other lengthscales."""
    is_scale_free = penalty is None and not np.any(linear.noise) and bool(np.any(linear.targets))
    objective = _Likelihood(linear, penalty, is_scale_free)
    problem = as_problem(k, linear.rows, linear.targets, 0.0)
    solver = choose(Cholesky(), problem)
    starts = [k]
    for stretch in _STRETCHES if widely else ():  # The likelihood has local minima.
        with contextlib.suppress(InputError):  # It is past a bound.
            starts.append(_stretched(k, stretch))
    found, history = improve(
        objective_of(objective, problem, fixed(0.0), solver, 0.0), starts, _STEPS
    )
    k = found.kernel
    if is_scale_free and isinstance(k, Scaled) and not vars(k)["scale"].frozen:
        k = with_parameters(k, {"scale": k.scale * _best_amplitude(objective, k)})
    return k, np.inf if widely else history[0] - min(history)


@compiled
def _best_amplitude(objective: _Likelihood, k: Kernel) -> Scalar:
    return objective.profile(k)[0]


def _stretched(k: Kernel, factor: float) -> Kernel:
    free = eqx.filter(k, trainable(k))
    names = [name for name, raw in parameters(free, raw=True).items() if raw is not None]
    values = parameters(k)
    return with_parameters(k, {n: factor * values[n] for n in names if n.endswith("lengthscale")})
