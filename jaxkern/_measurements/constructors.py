"""`at`, `integral` and `stack`: the ways to make measurements."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from jaxkern._errors import InputError
from jaxkern._measurements.functionals import Functionals
from jaxkern._measurements.outputs import with_any_outputs
from jaxkern._measurements.probing import linear
from jaxkern._measurements.sets import Measurements
from jaxkern._measurements.snapshot import as_of_now
from jaxkern._parameters.stored import replace
from jaxkern._parameters.user_functions import hold_function
from jaxkern._points.conversion import as_points
from jaxkern._points.frames import column_names, match_columns
from jaxkern._points.precision import cast, owned, warn_of_lost_digits, working_dtype
from jaxkern._points.sets import count
from jaxkern.measures import Measure


def at(X: Any, op: Callable[..., Any] | None = None, *, data: Any = None) -> Measurements:
    """The measurements `op(u, x)` of a function `u`, at each point x of `X`.

    They go wherever points go. `op` must be linear in `u`; `None` reads the value. It returns a
    scalar, or q numbers that become q consecutive rows. With `data`, which has a row for each
    point, it is called as `op(u, x, data[i])`. Under a matrix kernel `u(x)` is a vector.

    >>> derivative = lambda u, x: jax.grad(u)(x)
    >>> known = jk.stack(jk.at([0.0]), jk.at([0.0], derivative))
    >>> round(float(jk.ridge(jk.polynomial(1), known, [1.0, 2.0], 0)(3.0)), 4)
    7.0
    """
    kind = sites(X, op, data, "op")
    return Measurements((linear(kind),), None, column_names(X)[0])


def integral(measure: Measure, op: Callable[..., Any] | None = None) -> Measurements:
    """The measurement ∫ op(u, x) dμ(x): one row, or q rows if `op` returns q numbers.

    >>> model = jk.ridge(jk.polynomial(2), [0.0, 1.0, 2.0], [0.0, 3.0, 12.0], 0)
    >>> round(float(model.predict(jk.integral(jk.measures.lebesgue(0.0, 1.0, 8)))[0]), 4)
    1.0
    """
    if not isinstance(measure, Measure):
        raise InputError(f"integral needs one from jk.measures, not a {type(measure).__name__}.")
    names = measure.columns[0] if len(measure.columns) == 1 else None
    kind = linear(sites(measure.nodes, op, None, "op"))
    return Measurements((replace(kind, weights=jnp.asarray(measure.weights)[None]),), None, names)


def stack(*measurements: Any) -> Measurements:
    """Join several sets of measurements, or of points, into one set, keeping their order.

    >>> len(jk.stack([0.0, 1.0], jk.integral(jk.measures.uniform(0.0, 1.0, 8))))
    3
    """
    if not measurements:
        raise InputError("stack needs at least one set of measurements.")
    sets = [item if isinstance(item, Measurements) else at(item) for item in measurements]
    names = next((item.columns for item in sets if item.columns), None)
    sets = [match_columns(item, (item.columns,), (names,), "A set to stack") for item in sets]
    kinds: list[Functionals] = []
    chosen = []
    for item in sets:
        chosen.append(sum(kind.rows for kind in kinds) + item.row_numbers())
        for kind in item.kinds:
            # Each pair of kinds is compiled apart, so neighbours that are alike become one.
            joined = kinds[-1].joined(kind) if kinds else None
            kinds = [*kinds[:-1], joined] if joined else [*kinds, kind]
    is_whole = all(item.chosen is None for item in sets)
    return Measurements(tuple(kinds), None if is_whole else jnp.concatenate(chosen), names)


def sites(X: Any, op: Callable[..., Any] | None, data: Any, name: str) -> Functionals:
    """Checked points and data with an operator, which need not be linear."""
    if isinstance(X, Measurements):
        raise InputError("X must be points, not measurements. Compose the operators instead.")
    points = as_points(X)
    if data is not None:
        data = as_points(data, "data")
        if op is None or count(data) != count(points):
            raise InputError(
                f"data needs an {name}(u, x, data) and a row for each of the {count(points)} "
                f"points, but has {count(data)} rows."
            )
    dtype = working_dtype(points)
    warn_of_lost_digits(points, dtype, "X")
    points, data = owned(cast((points, data), dtype))
    if op is None:
        return Functionals(points, None, None, None)
    return with_any_outputs(Functionals(points, None, data, hold_function(as_of_now(op), name)))
