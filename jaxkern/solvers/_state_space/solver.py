"""The solver, its factor and its posterior."""

import math
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxkern._data.problem import Problem
from jaxkern._data.system import System
from jaxkern._errors import InputError
from jaxkern._kernel.base import Kernel
from jaxkern._linalg.factorization import relative_residual
from jaxkern._linalg.markov import TimedRows
from jaxkern._linalg.semiseparable import (
    filter_both_ways,
    likelihood_terms,
    smooth,
)
from jaxkern._measurements.evaluation import gram_matrix, gram_product
from jaxkern._measurements.sets import Measurements
from jaxkern._points.precision import cast
from jaxkern._points.sets import Points, count, take
from jaxkern._runtime.blocks import map_blocks, zero_carry
from jaxkern._runtime.device import by_platform
from jaxkern._runtime.guarded import poisoned
from jaxkern._runtime.memory import require_memory
from jaxkern.solvers._diagnosis import warn_of_residual
from jaxkern.solvers._factor import LARGEST_RESIDUAL, Factor, ImplicitFactor
from jaxkern.solvers._gram import Gram
from jaxkern.solvers._posterior import ExactPosterior, Posterior, by_query_blocks
from jaxkern.solvers._report import Report, direct_report
from jaxkern.solvers._solver import Solver
from jaxkern.solvers._state_space.processes import OnLine
from jaxkern.solvers._state_space.timeline import Timeline

_NUMBERS_PER_BLOCK = 2**22  # Of the right sides that a covariance solves for at once.
_NUMBERS_PER_QUERY, _MOST_SWEEPS = 256, 4
_MOST_SERIAL_ROWS = 2**14  # On an accelerator, where each row costs launches and time to compile.
# By the size of a float: the residual that ends the sweeps, and that which the last may leave.
_RESIDUALS = {4: (1e-4, 1e-3), 8: (1e-11, 1e-8)}


class StateSpace(Solver):
    """The exact solver for points on a line, in O(n) time and memory.

    It takes `matern` of a fixed order 0.5, 1.5, 2.5, …, `laplace`, `cosine`, `constant` and
    `oscillator`, and their sums, products, powers and multiples. A `select` or `warp` around the
    whole kernel may pick the line. Times may come in any order, and may repeat. Predictions and
    variances at m points take O(n + m).

    >>> t = np.linspace(0, 100, 500)
    >>> model = jk.ridge(jk.matern(1.5), t, np.sin(t), 1e-4, solver=jk.solvers.StateSpace())
    >>> round(float(model(np.pi / 2)), 2)
    1.0
    """

    def configured(self, problem: Problem) -> Self:
        try:
            states = count_states(problem)
        except InputError:  # Outside a trace, the message can show the values of the term.
            OnLine.of(problem.kernel, take(problem.points, np.arange(1)), problem.dtype)
            raise
        outputs = math.prod(problem.targets.shape[1:])
        require_memory(
            3 * (states + 3) * (states + outputs) * problem.rows * problem.dtype.itemsize,
            f"A state space of {states} states and {problem.rows:,} rows",
            "Use a kernel of fewer terms, or fewer rows.",
            problem,
        )
        return self

    def factor(self, system: System) -> "StateSpaceFactor":
        return StateSpaceFactor(system, Timeline.of(system))

    def gram(self, system: System) -> Gram:
        return _StateSpaceGram(self, system, Timeline.of(system))

    def posterior(self, factor: Any, solution: tuple[Array, Report] | None = None) -> Posterior:
        return StateSpacePosterior.of(factor, solution)

    def _warn_of_rounding(self, problem: Problem, report: Report, *, is_objective: bool) -> None:
        if not is_objective:
            warn_of_residual(problem, report)


def count_states(problem: Problem) -> int:
    """The size of the state. It raises if there is none, and computes nothing."""

    def loadings(k: Kernel, X: Points) -> Array:
        k, X = cast((k, X), problem.dtype)
        return OnLine.of(k, X, problem.dtype).process.loadings

    return eqx.filter_eval_shape(loadings, problem.kernel, problem.points).size


class _Attempt(NamedTuple):
    """A solution after some sweeps of the smoother."""

    x: Float[Array, "n q"]
    product: Float[Array, "n q"]  # B x
    is_sound: Bool[Array, ""]
    residual: Float[Array, ""]
    sweeps: Float[Array, ""]


class StateSpaceFactor(ImplicitFactor):
    """It stores no factor, since filtering again costs about as much as reading one would."""

    timeline: Timeline

    def gram_times(self, v: Float[Array, "n q"]) -> Float[Array, "n q"]:
        return self.timeline.multiply(v)

    def likelihood_terms(self) -> tuple[Array, Array, Report]:
        """The filter alone gives them. There is no solution, and so no residual to report."""
        return self._filtered(self.system.right_side())

    def log_det(self) -> Float[Array, ""]:
        return self._filtered(jnp.zeros_like(self.system.targets[:, :1]))[1]

    def inverse_diagonal(self) -> Float[Array, " n"]:
        smoothed = smooth(self.timeline.process, self.rows())
        return poisoned(self.timeline.unsorted(smoothed.inverse_diagonal), smoothed.is_sound.all())

    def rows(self) -> TimedRows:
        """For what depends on the matrix alone."""
        return self.timeline.rows(self.system, self.system.targets[:, :1])

    def _solved(self, b: Float[Array, "n q"]) -> tuple[Float[Array, "n q"], Report]:
        """By sweeps of the smoother.

        Two chunks round the state between them differently. Under a small penalty that leaves a
        larger residual than a dense solve would, and iterative refinement removes it. Where that
        fails, as it does in float32 if a lengthscale spans a thousand rows, one chunk takes all.
        """
        settled, accepted = _RESIDUALS[b.dtype.itemsize]

        def solved(b: Array, is_serial: bool) -> tuple[Array, Array]:
            rows = self.timeline.rows(self.system, b)
            smoothed = smooth(self.timeline.process, rows, is_serial=is_serial)
            return self.timeline.unsorted(smoothed.solution), smoothed.is_sound.all()

        def fallen_back(is_needed: Array, *found: Array) -> Any:
            """Unlike a branch, a loop of at most one turn can be skipped under `vmap` too."""
            afresh = lambda state: (~state[0], solved(jnp.where(state[0], b, 0), True))
            run = lambda: jax.lax.while_loop(lambda state: state[0], afresh, (is_needed, found))[1]
            if len(b) <= _MOST_SERIAL_ROWS:
                return run()
            return by_platform(cpu=run, accelerator=lambda: found)

        def sweep(last: _Attempt) -> _Attempt:
            change, is_sound = solved(b - last.product, False)
            x, is_sound = fallen_back(last.sweeps == _MOST_SWEEPS, last.x + change, is_sound)
            product = self.multiply(x)
            return _Attempt(x, product, is_sound, relative_residual(product, b), last.sweeps + 1)

        def goes_on(last: _Attempt) -> Array:
            is_done = last.residual < jnp.where(last.sweeps < _MOST_SWEEPS, settled, accepted)
            return ~is_done & (last.sweeps <= _MOST_SWEEPS)

        zeros = zero_carry(lambda b: b * self.system.prior_variances()[:, None], b)
        start = _Attempt(zeros, zeros, zeros[0, 0] == 0, zeros[0, 0] + 1, zeros[0, 0])
        found = jax.lax.while_loop(goes_on, sweep, start)
        ok = found.is_sound & (found.residual < LARGEST_RESIDUAL)
        return found.x, direct_report(ok, found.residual)

    def _filtered(self, b: Float[Array, "n q"]) -> tuple[Array, Array, Report]:
        rows = self.timeline.rows(self.system, b)
        (form, log_det), is_sound = likelihood_terms(self.timeline.process, rows)
        return form, poisoned(log_det, is_sound), direct_report(is_sound, jnp.zeros((), b.dtype))


class _StateSpaceGram(Gram):
    """The rows are sorted once, for all weights."""

    timeline: Timeline

    def multiply(self, v: Float[Array, "n q"]) -> Float[Array, "n q"]:
        return self.timeline.multiply(v)

    def factor(self, system: System) -> Factor:
        return StateSpaceFactor(system, self.timeline)


class StateSpacePosterior(ExactPosterior):
    """A new point needs only the states at the rows on either side. Measurements need all rows."""

    def mean(self, system: System, Z: Points) -> Float[Array, "m q"]:
        return _expansion(Timeline.of(system), system, Z, self.coefficients)

    def variance(self, system: System, Z: Points) -> Float[Array, " m"]:
        if isinstance(Z, Measurements):
            return super().variance(system, Z)
        factor: Any = self.factor_of(system)
        explained = filter_both_ways(factor.timeline.process, factor.rows())
        at = lambda times: factor.timeline.variance(explained, times)
        times = OnLine.of(system.kernel, Z, system.dtype).times
        values = by_query_blocks(at, times, _NUMBERS_PER_QUERY, system.dtype)
        return poisoned(values, explained.is_sound)

    def covariance(self, system: System, Z: Points) -> Float[Array, "m m"]:
        factor: Any = self.factor_of(system)

        def explained(rows: Array) -> Array:
            coefficients = system.root_weights()[:, None] * self.explained(system, take(Z, rows))[1]
            return _expansion(factor.timeline, system, Z, coefficients).T

        prior = gram_matrix(system.kernel, Z, None, system.dtype)
        return prior - map_blocks(explained, count(Z), _NUMBERS_PER_BLOCK // system.rows)


def _expansion(timeline: Timeline, system: System, Z: Points, v: Array) -> Array:
    if isinstance(Z, Measurements):
        return gram_product(system.kernel, Z, system.points, v)
    return timeline.expansion(v, OnLine.of(system.kernel, Z, system.dtype).times)
