"""Adding rows to a solved problem, and keeping room for them."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxkern._errors import InputError
from jaxkern._kernel.base import Kernel
from jaxkern._parameters.stored import Split, replace
from jaxkern._points.sets import count
from jaxkern._regression.rows import (
    joined,
    require_room,
    rows_in_use,
    with_room_for_floats,
    written,
)
from jaxkern._regression.trend.posterior import TrendPosterior, with_basis
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.padding import may_use_host, resized, to_device
from jaxkern.solvers._low_rank.nystrom import Nystrom, NystromPosterior
from jaxkern.solvers._posterior import ExactPosterior, Posterior
from jaxkern.solvers._problem import Problem
from jaxkern.solvers._protocol import Solver


def reserved(posterior: Posterior, solver: Solver, k: Kernel, rows: int) -> Posterior:
    """`posterior` with absent rows up to `rows`, which `updated` fills without changing a shape."""
    if isinstance(posterior, TrendPosterior):
        inner = reserved(posterior.inner, solver, posterior.definite(k), rows)
        return replace(posterior, inner=inner, points=inner.points)
    if not isinstance(posterior, ExactPosterior):
        raise InputError(f"A model under {solver} keeps no rows. Its update changes no shape.")
    used = rows_in_use(posterior.points, posterior.used, rows)
    posterior = replace(posterior, coefficients=posterior.expansion(k))
    system = replace(posterior.system(k), targets=jax.ShapeDtypeStruct((rows, 1), posterior.dtype))
    solver._configured(system)  # type: ignore[arg-type]
    roomy = posterior.resized(rows)
    return to_device(
        replace(roomy, points=with_room_for_floats(roomy.points, k, roomy.dtype), used=used)
    )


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
        require_room(posterior, new)
        return _filled(posterior, solver, new)

    points = joined(posterior.points, new.points, new.dtype)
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

    write = functools.partial(written, start=start)
    old = posterior.system(new.kernel)
    system = replace(
        old,
        points=old.points if has_points else write(old.points, new.points),
        penalty=write(old.penalty, new.penalty) if old.penalty.ndim else old.penalty,
        targets=write(old.targets, new.targets),
        weights=write(old.weights, new.root_weights() if new.weights is None else new.weights),
    )
    grown = solver._refactor(system, posterior.inverse, start, new.rows).posterior()
    if keeps_shapes:
        inverse = None if posterior.inverse is None else vars(grown)["inverse"]
        grown = replace(grown, coefficients=grown.expansion(new.kernel), inverse=inverse)
    grown = replace(grown, used=start + new.rows)
    return grown.requiring(posterior.report.ok & (start + new.rows <= system.rows))
