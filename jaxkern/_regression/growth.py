"""Adding rows to a solved problem, and keeping room for them."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._errors import InputError
from jaxkern._kernel.base import Kernel
from jaxkern._measurements.constructors import stack
from jaxkern._measurements.evaluation import gram_diagonal
from jaxkern._measurements.sets import Measurements
from jaxkern._parameters.stored import Split, replace
from jaxkern._points.precision import cast, is_floating, is_integral
from jaxkern._points.ragged import RaggedSet
from jaxkern._points.sets import Points, count, is_point_set, parts
from jaxkern._regression.trend.posterior import TrendPosterior, with_basis
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.padding import may_use_host, resized, to_device
from jaxkern._runtime.tracing import array_module, is_concrete
from jaxkern.solvers._low_rank.nystrom import Nystrom, NystromPosterior
from jaxkern.solvers._posterior import ExactPosterior, Posterior
from jaxkern.solvers._problem import Problem
from jaxkern.solvers._protocol import Solver


class Rows(eqx.Module):
    """The data of a model that has to be solved anew when it grows."""

    points: Points
    targets: Float[Array, "n q"]
    weights: Float[Array, " n"]
    used: Any = None  # How many rows are in use, if the rest are reserved.

    @classmethod
    def needed_by(cls, posterior: Posterior, problem: Problem) -> "Rows | None":
        if problem.loss is None and (problem.trend is None or _grows_in_place(posterior)):
            return None
        return to_device(cls.of(problem))

    @classmethod
    def of(cls, problem: Problem) -> "Rows":
        narrow = lambda array: array.astype(problem.dtype) if is_floating(array) else array
        weights = np.ones(problem.rows) if problem.weights is None else problem.weights
        given = problem.points, problem.targets.reshape(problem.rows, -1), weights
        return cls(*jax.tree.map(narrow, given))

    def problem(self, like: Problem) -> Problem:
        return replace(like, points=self.points, targets=self.targets, weights=self.weights)

    def fit(self) -> Any:
        """Whether the rows in use have stayed within the room."""
        return self.used <= len(self.targets)

    def reserved(self, rows: int, k: Kernel, dtype: np.dtype) -> "Rows":
        used = _rows_in_use(self.points, self.used, rows)
        points, targets = resized((self.points, self.targets), rows)
        return to_device(
            Rows(_floating(points, k, dtype), targets, resized(self.weights, rows, 0), used)
        )

    def followed_by(self, problem: Problem) -> "Rows":
        new = Rows.of(problem)
        if self.used is None:
            join = lambda name: _joined(vars(self)[name], vars(new)[name], problem.dtype)
            return to_device(Rows(join("points"), join("targets"), join("weights")))
        _require_room(self, problem)
        write = functools.partial(_written, start=self.used)
        return replace(
            jax.tree.map(write, replace(self, used=None), new), used=self.used + problem.rows
        )


def _grows_in_place(posterior: Posterior) -> bool:
    """Whether the weights of its trend follow from its inner posterior alone."""
    inner = vars(posterior)["inner"]
    return type(inner) is ExactPosterior and inner.coefficients is not None


def reserved(posterior: Posterior, solver: Solver, k: Kernel, rows: int) -> Posterior:
    """`posterior` with absent rows up to `rows`, which `updated` fills without changing a shape."""
    if isinstance(posterior, TrendPosterior):
        inner = reserved(posterior.inner, solver, posterior.definite(k), rows)
        return replace(posterior, inner=inner, points=inner.points)
    if not isinstance(posterior, ExactPosterior):
        raise InputError(f"A model under {solver} keeps no rows. Its update changes no shape.")
    used = _rows_in_use(posterior.points, posterior.used, rows)
    posterior = replace(posterior, coefficients=posterior.expansion(k))
    system = replace(posterior.system(k), targets=jax.ShapeDtypeStruct((rows, 1), posterior.dtype))
    solver._configured(system)  # type: ignore[arg-type]
    roomy = posterior.resized(rows)
    return to_device(replace(roomy, points=_floating(roomy.points, k, roomy.dtype), used=used))


def _rows_in_use(points: Points, used: Any, room: int) -> Any:
    """Their count, as an array, if they can be reserved in so much `room`."""
    if any(map(is_point_set, parts(points))):
        raise InputError("reserve needs points that are arrays. Others take update without it.")
    known = int(used) if used is not None and is_concrete(used) else count(points)
    if room < known:
        raise InputError(f"The model has {known:,} rows, so it cannot reserve {room:,} in all.")
    return np.asarray(known, np.int32) if used is None else used


def updated(posterior: Posterior, solver: Solver, new: Problem) -> Posterior:
    """The posterior once the `new` rows are added."""
    if isinstance(solver, Nystrom) and (new.loss or new.trend) is not None:
        raise InputError(
            f"A file holds none of the rows of a model under {solver}, and with a loss or a trend "
            "update needs them. Solve again on all rows."
        )
    if isinstance(posterior, TrendPosterior):
        inner = updated(posterior.inner, solver, _with_basis(new, posterior.start))
        return compiled(TrendPosterior.around)(inner, posterior.trend, posterior.start)
    if isinstance(posterior, NystromPosterior):
        assert isinstance(solver, Nystrom)
        return solver._updated(posterior, new)
    assert isinstance(posterior, ExactPosterior)
    if posterior.used is not None:
        _require_room(posterior, new)
        return _filled(posterior, solver, new)

    points = _joined(posterior.points, new.points, new.dtype)
    rows = count(points)
    solver._configured(replace(new, targets=jax.ShapeDtypeStruct((rows, 1), new.dtype)))
    size = solver._padded_rows(points) if may_use_host((posterior, new)) else rows
    roomy = replace(posterior, points=None, coefficients=None).resized(size)
    used = np.asarray(rows - new.rows, np.int32)
    roomy = replace(roomy, points=points if size == rows else resized(points, size), used=used)
    result = _filled(roomy, solver, new, has_points=True, keeps_shapes=False).resized(rows)
    has_weights = posterior.weights is not None or new.weights is not None
    return to_device(replace(result, used=None, weights=result.weights if has_weights else None))


def all_rows(posterior: Posterior, new: Problem) -> Problem:
    """The problem of an updated posterior, as far as it is kept, for the message of a failure."""
    posterior = vars(posterior).get("inner", posterior)
    if not isinstance(posterior, ExactPosterior):
        return new
    return replace(
        new, points=posterior.points, targets=posterior.targets, weights=posterior.weights
    )


@compiled
def _with_basis(problem: Problem, start: Array) -> Problem:
    """The rows as the inner posterior of a trend takes them."""
    system = with_basis(problem.system(), problem.trend, start)[0]
    fields = {"kernel": system.kernel, "targets": system.targets, "trend": None}
    return replace(problem, mean=Split(jnp.zeros((), problem.dtype)), **fields)


def _written(whole: Array, rows: Array, start: Array) -> Array:
    return jax.lax.dynamic_update_slice_in_dim(whole, rows.astype(whole.dtype), start, 0)


@compiled
def _filled(
    posterior: ExactPosterior,
    solver: Solver,
    problem: Problem,
    has_points: bool = False,
    keeps_shapes: bool = True,
) -> Any:
    """`posterior` with the rows of `problem` in its first unused ones."""
    new, start = problem.system(), posterior.used
    assert start is not None

    write = functools.partial(_written, start=start)
    old = posterior.system(new.kernel)
    system = replace(
        old,
        points=old.points if has_points else jax.tree.map(write, old.points, new.points),
        targets=write(old.targets, new.targets),
        weights=write(old.weights, new.root_weights() if new.weights is None else new.weights),
    )
    grown = solver._refactor(system, posterior.inverse, start, new.rows).posterior()
    if keeps_shapes:
        inverse = None if posterior.inverse is None else vars(grown)["inverse"]
        grown = replace(grown, coefficients=grown.expansion(new.kernel), inverse=inverse)
    grown = replace(grown, used=start + new.rows)
    return grown.requiring(posterior.report.ok & (start + new.rows <= system.rows))


def _require_room(posterior: ExactPosterior | Rows, new: Problem) -> None:
    rows, used = count(posterior.points), posterior.used
    needed = new.rows + (int(used) if used is not None and is_concrete(used) else 0)
    if needed > rows:
        raise InputError(
            f"The model has room for {rows:,} rows, but {needed:,} are needed. Reserve more."
        )
    if any(map(is_point_set, parts(new.points))):
        raise InputError("A model with reserved rows takes only points that are arrays.")
    for old, part in zip(parts(posterior.points), parts(new.points), strict=True):
        if is_floating(part) and not is_floating(old):
            raise InputError(f"The kernel takes integer points, but X holds {part.dtype}.")


def _floating(X: Points, k: Kernel, dtype: np.dtype) -> Points:
    """Integer points as floats, so that later rows fit, unless the kernel needs integers."""
    if not any(map(is_integral, parts(X))):
        return X
    floats = jax.tree.map(lambda part: part.astype(dtype), X)
    try:
        jax.eval_shape(lambda X: gram_diagonal(cast(k, dtype), X, dtype), floats)
    except (TypeError, IndexError, ValueError):
        return jax.tree.map(lambda part: part.astype(int) if is_integral(part) else part, X)
    return floats


def _joined(X: Points, Z: Points, dtype: np.dtype) -> Points:
    """The rows of `X` and then those of `Z`."""
    if isinstance(X, Measurements) or isinstance(Z, Measurements):
        return cast(stack(X, Z), dtype)

    def join(first: Any, second: Any) -> Any:
        if isinstance(first, RaggedSet):
            return first.followed_by(second)
        xp = array_module((first, second))
        common = dtype if is_floating(first) or is_floating(second) else jnp.result_type(int)
        return xp.concatenate([xp.asarray(part, common) for part in (first, second)])

    return jax.tree.map(join, X, Z, is_leaf=is_point_set)
