"""The search for the best setting of a problem: one pure step, repeated."""

import functools
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from jaxkern._data.problem import Problem
from jaxkern._errors import InputError, SolveError
from jaxkern._inference.restriction import detrended
from jaxkern._kernel.base import Scalar
from jaxkern._learning import start as starts
from jaxkern._learning.batches import Batches, on_device, prepared
from jaxkern._learning.lbfgs import LBFGS
from jaxkern._learning.objective import Objective, Setting
from jaxkern._learning.optimizers import Optax
from jaxkern._learning.other_starts import FAR_OFF, Survey, other_starts, step_scales
from jaxkern._learning.restarts import Candidates, Restarted
from jaxkern._learning.state import Method, State, Status, advance
from jaxkern._learning.verdict import Baseline
from jaxkern._measurements.sets import rows_per_point
from jaxkern._parameters.parameter import Parameter
from jaxkern._parameters.prior import with_priors
from jaxkern._parameters.stored import replace
from jaxkern._points.precision import cast
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.iteration import iterate
from jaxkern._runtime.mesh import devices_of
from jaxkern._runtime.padding import to_device, to_host
from jaxkern._runtime.progress import progress_bar
from jaxkern._runtime.tracing import is_concrete
from jaxkern.objectives import _scores
from jaxkern.solvers._choice import placed
from jaxkern.solvers._solver import Solver
from jaxkern.solvers._vecchia.solver import is_outdated, may_be_outdated

MOST_STEPS = 1000
_BATCH_STEPS, _BATCH_LEARNING_RATE = 200, 0.1
_JUDGING_BATCHES = 8
_TOLERANCE = {4: 1e-6, 8: 1e-8}  # The least relative gain that counts, by the size of a float.
_FEW_ROWS = 500  # Up to here other starts cost milliseconds, so even a good fit is compared.
_MOST_RENEWALS = 8  # Of the neighbours of `Vecchia`. Lengthscales settle in far fewer.
_ROWS_SAMPLED = 10_000  # They are enough for the variances of the targets and of the columns.


class Search:
    """A search of `score` over the kernel and mean of `problem`, `penalty` and `solver`.

    A `penalty` of `None` is taken from the data. `floor` is the least that a learned penalty may
    be, over the mean prior variance; by default the solver's rounding. Only a search with no
    `optimizer`, `steps` or `batch_size` tries other starts. It `pads` a small problem only if
    absent rows make no difference to the score. L-BFGS ends once its steps gain less than
    `least_gain`, or than its own tolerance.
    """

    def __init__(
        self,
        score: _scores.Score,
        problem: Problem,
        penalty: Parameter | None,
        solver: Solver,
        *,
        optimizer: optax.GradientTransformation | None = None,
        steps: int | None = None,
        batch_size: int | None = None,
        floor: float | None = None,
        key: PRNGKeyArray | None = None,
        pads: bool = False,
        least_gain: float = 0.0,
    ):
        problem = devices_of(solver).place(problem)
        if not jax.enable_x64.value:  # The kernel may have been made while it was on.
            problem = replace(problem, kernel=jax.tree.map(_narrowed, problem.kernel))
        self.batches = None if batch_size is None else Batches(problem, batch_size, key)
        if self.batches is None:
            pads = pads and not problem.penalty.ndim
            rows = on_device(placed(solver, prepared(problem)) if pads else prepared(problem))
        else:
            rows, steps = self.batches[-1], _BATCH_STEPS if steps is None else steps
            optimizer = optimizer or _decaying_adam(steps)
        self.limit, self.is_own_limit = MOST_STEPS if steps is None else steps, steps is None
        sample = None
        if self.batches is None and (points := problem.point_count) > _ROWS_SAMPLED:
            sample = on_device(
                problem.take_points(np.linspace(0, points - 1, _ROWS_SAMPLED, dtype=int))
            )
        may_raise = floor is not None or (steps is None and optimizer is None)
        floor = solver.least_penalty(problem.rows, problem.dtype) if floor is None else floor
        start: Any = Setting(problem.kernel, penalty, problem.mean, solver, problem.loss)  # type: ignore[arg-type]
        share = 0.0
        if score is _scores.negative_log_likelihood and with_priors(start):
            share = 1.0 if batch_size is None else batch_size / problem.point_count
        given = _without_derivative(Objective(score, start, rows, np.asarray(floor), share))  # type: ignore[arg-type]
        limit, capacity = np.int32(self.limit), max(self.limit, MOST_STEPS)
        begun = _begin(given, sample, optimizer, self.is_own_limit, may_raise, limit, capacity)
        start, least, self.method, self.state, self.baseline = begun
        self.objective = replace(given, start=start, floor=least)
        self.configured = [problem.kernel]  # The kernels that the solver has been set up for.
        if optimizer is None:
            descent = replace(self.method.descent, least_gain=np.asarray(least_gain))  # type: ignore[attr-defined]
            self.method = replace(self.method, descent=descent)
            self.method, self.state = to_host((self.method, self.state))

    def step(self, state: State) -> State:
        """One evaluation of the objective and its gradient, and the method's answer to it."""
        objective, judged, method = self.objective, None, self.method
        if self.batches is not None:  # Values on different batches would not compare.
            judged = _value(objective, state.trial)
            objective = replace(objective, rows=self.batches[state.steps])
        value, gradient = _value_and_gradient(objective, state.trial)
        if isinstance(method, Optax):
            return compiled(advance)(
                replace(method, objective=objective), state, value, gradient, judged
            )
        with np.errstate(all="ignore"):
            return advance(method, state, to_host(value), to_host(gradient), judged)

    def _renewed(self, state: State) -> State:
        """`state`, or if the best kernel has outdated the solver, a new descent under a fresh one.

        The objective changes a little with the solver, so earlier values no longer compete.
        """
        start, is_descent = self.objective.start, not isinstance(self.method, Optax)
        if not (may_be_outdated(start.solver) and self.batches is None and is_concrete(state)):
            return state
        goes_on = not state.is_done or (is_descent and state.status == Status.CONVERGED)
        if not goes_on or state.steps >= state.limit or len(self.configured) > _MOST_RENEWALS:
            return state
        problem = self.result(state.best)[0]
        if not is_outdated(start.solver, problem):
            return state
        self.configured.append(problem.kernel)
        solver = to_device(start.solver.configured(problem))
        self.objective = replace(self.objective, start=start._replace(solver=solver))
        if not is_descent:
            return state._replace(least=jnp.full_like(state.least, jnp.inf))
        fresh = to_host(State.start(self.method, state.best, state.limit, len(state.history)))
        return fresh._replace(history=state.history, steps=state.steps)

    def run(self) -> "Search":
        """Step to the end. If Ctrl-C interrupts that, `state` is the last one reached."""
        with progress_bar("learning", None if self.is_own_limit else self.limit) as bar:

            def watch(state: State) -> None:
                self.state = state
                if not bar.disable:
                    bar.set_postfix(objective=f"{float(state.least):.6g}", refresh=False)
                    bar.update(int(state.steps) - bar.n)

            step = lambda state: self._renewed(self.step(state))
            self.state = iterate(step, self.state, lambda state: state.is_done, watch)
        if is_concrete(self.state) and int(self.state.status) == Status.BAD_START:
            self._explain_bad_start()
        return self

    def best(self) -> Float[Array, " size"]:
        """The best position. With batches that is the last, unless other batches prefer another."""
        best = self.state.best
        if self.batches is None:
            return best
        batches, last = self.batches, self.state.method.last_good

        def compare(seen: _Comparison) -> _Comparison:
            objective = replace(self.objective, rows=batches[seen.batch])
            return _compared(seen, _value(objective, last), _value(objective, best))

        zero = np.zeros((), best.dtype)
        seen: Any = _Comparison(np.int32(-2), zero, zero, np.False_, np.True_)  # type: ignore[arg-type]
        return jnp.where(iterate(compare, seen, lambda seen: seen.is_done).prefers_last, last, best)

    def result(self, position: Array | None = None, retreat: Any = 0.0) -> tuple[Problem, Solver]:
        """What a position, by default the best, stands for, after a retreat towards the start."""
        position = self.best() if position is None else position
        k, penalty, mean, loss, solver, _ = _result(
            self.objective, position, np.asarray(retreat) if is_concrete(retreat) else retreat
        )
        return self.objective.rows.changed(kernel=k, penalty=penalty, mean=mean, loss=loss), solver

    def is_at_floor(self) -> bool:
        """Whether most of the penalty at the best position is the floor."""
        return bool(_result(self.objective, self.state.best, np.zeros(()))[-1])

    def history(self) -> list[float]:
        return np.asarray(self.state.history)[: int(self.state.steps)].tolist()

    def _explain_bad_start(self) -> None:
        problem, solver = self.result(self.state.best)
        value = self.objective.score(solver, problem)  # A built-in one raises.
        fault = "gradient of the objective" if np.isfinite(value).all() else "objective"
        raise SolveError(
            f"The {fault} is NaN or infinite at the starting parameters. If the kernel is your "
            "own, jk.check(k, X) tests its gradients; the root of a distance of 0 is often why."
        )


class _Begun(NamedTuple):
    """What `_begin` finds."""

    start: Setting
    floor: Scalar | None
    method: Method
    state: State
    baseline: Baseline


@compiled
def _begin(
    given: Objective,
    sample: Problem | None,
    optimizer: optax.GradientTransformation | None,
    is_own_limit: bool,
    may_raise: bool,
    limit: Any,
    capacity: int,
) -> _Begun:
    k, penalty, mean, _, loss = given.start
    rows, is_default = sample or given.rows, is_own_limit and optimizer is None
    system = rows.changed(kernel=k, penalty=np.zeros(()), mean=mean, loss=loss).system()
    system = detrended(system, cast(rows.trend, system.dtype))[0]
    is_by_output = bool(rows_per_point(system.points)) and (
        penalty is None or penalty.raw.ndim == 2
    )
    variances = (starts.Variances.by_output if is_by_output else starts.Variances.of)(system)
    if penalty is None:
        if given.score is _scores.negative_log_likelihood:  # No other fixes the overall scale.
            k, variances = starts.with_fitting_amplitude(k, variances)
        penalty = starts.first_penalty(variances, system.dtype)
    penalty, floor = starts.with_floor(penalty, given.floor, variances, may_raise=may_raise)
    objective = replace(given, start=given.start._replace(kernel=k, penalty=penalty), floor=floor)
    position = objective.position(objective.start)
    tolerance = jnp.asarray(_TOLERANCE[system.dtype.itemsize], position.dtype)

    is_plain = loss is None and rows.trend is None and not given.prior_weight
    judged = given.score if is_plain else None, system, variances, given.rows.rows
    baseline = Baseline.by_output(*judged) if is_by_output else Baseline.of(*judged)
    method: Method
    if optimizer is None:
        never = jnp.full((), jnp.inf, position.dtype)
        unused = position[None]  # No value exceeds `never`, so it is not tried.
        candidates = Candidates(unused, never, never, jnp.asarray(False))
        if is_default:
            found = Survey.of(k, system)
            positions = other_starts(objective, system, variances, found)
            always_tries = found.has_period | (system.rows_present() <= _FEW_ROWS)
            doubtful = jnp.where(always_tries, -never, baseline.doubtful)
            candidates = Candidates(positions, doubtful, baseline.noise, found.mismatch > FAR_OFF)
            baseline = baseline._replace(unevenness=found.unevenness)
        descent = LBFGS(tolerance, step_scales(objective, system, variances))
        method = Restarted(descent, candidates, jnp.asarray(floor is not None))
    else:
        method = Optax(optimizer, objective, tolerance if is_own_limit else None)
    state = State.start(method, position, limit, capacity)
    if isinstance(method, Optax):  # Each step puts the objective back, so the rows are not copied.
        method = replace(method, objective=None)
    return _Begun(objective.start, floor, method, state, baseline)


@functools.cache
def _decaying_adam(steps: int) -> optax.GradientTransformation:
    """It is cached since a new optimizer would compile again."""
    return optax.adam(optax.cosine_decay_schedule(_BATCH_LEARNING_RATE, max(steps, 1)))


@compiled
def _value(objective: Objective, position: Array) -> Scalar:
    return objective(position)


@compiled
def _value_and_gradient(objective: Objective, position: Array) -> tuple[Scalar, Array]:
    return jax.value_and_grad(objective)(position)


class _Comparison(NamedTuple):
    """A paired test of the last step against the one that was best on the fixed batch."""

    batch: Array  # The number of the next. Those of the steps count up from 0.
    total: Scalar  # Of the excess of the last step,
    squares: Scalar  # and of its square.
    is_done: Array
    prefers_last: Array


@compiled
def _compared(seen: _Comparison, last: Scalar, best: Scalar) -> _Comparison:
    total, squares = seen.total + last - best, seen.squares + (last - best) ** 2
    is_done, prefers_last = seen.batch < -_JUDGING_BATCHES, total <= 2 * jnp.sqrt(squares)
    return _Comparison(seen.batch - 1, total, squares, is_done, prefers_last)


@compiled
def _result(objective: Objective, position: Array, retreat: Any) -> tuple[Any, ...]:
    position += retreat * (objective.position(objective.start) - position)
    problem, solver = objective.at(position)
    own = eqx.combine(objective.free(position), objective.start).penalty.value
    is_at_floor = jnp.any(own < problem.penalty / 2)
    return problem.kernel, problem.penalty, problem.mean, problem.loss, solver, is_at_floor


def _narrowed(leaf: Any) -> Any:
    return (
        np.asarray(leaf, np.float32)
        if is_concrete(leaf) and getattr(leaf, "dtype", None) == np.float64
        else leaf
    )


def _without_derivative(objective: Objective) -> Objective:
    """`objective`, in which a traced number raises if it is differentiated."""

    @jax.custom_jvp
    def unchanged(array: Array) -> Array:
        return array

    @unchanged.defjvp
    def refuse(*_: Any) -> Any:
        raise InputError("learn cannot be differentiated. Differentiate ridge or jk.objectives.")

    return jax.tree.map(lambda leaf: leaf if is_concrete(leaf) else unchanged(leaf), objective)
