"""Points and measurements under a matrix kernel, where an output is one more index of a row.

`jk.at` sees no kernel, so it cannot know the shape of u(x). `for_kernel` settles that when the two
meet. From there on a set has flat rows, and the solvers see a scalar problem.
"""

import contextlib
import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from jaxkern._errors import InputError
from jaxkern._kernel.base import Kernel, output_shape
from jaxkern._measurements.functionals import Functionals
from jaxkern._measurements.probing import linear, output_orders, probed
from jaxkern._measurements.sets import Measurements, example_points, too_rough
from jaxkern._parameters.stored import replace
from jaxkern._points.grid import Grid
from jaxkern._points.precision import cast, working_dtype
from jaxkern._points.sets import Points, count, is_point_set, parts, take

_MOST_OUTPUTS_TRIED = 64
_POINTS_PROBED = 16
_WRONG_SHAPE = IndexError, TypeError, ValueError  # What JAX raises for one.


def for_kernel(k: Kernel, X: Points) -> Points:
    """The converted set `X` with the rows that it has under `k`, which must be smooth enough."""
    if isinstance(X, Grid):
        if k.is_matrix:
            raise InputError(
                f"A grid takes a kernel with one output, not {k}. Make the outputs one more axis, "
                "or pass the plain points X[:]."
            )
        return X
    outputs = output_shape(k, example_points(X))
    if not isinstance(X, Measurements):
        X = Measurements.of_points(X, outputs)
    elif any(kind.outputs != outputs for kind in X.kinds):
        fitted = lambda kind: linear(with_outputs(kind, outputs))
        kinds = tuple(kind if kind.outputs == outputs else fitted(kind) for kind in X.kinds)
        X = replace(X, kinds=kinds, chosen=_chosen(X, kinds))
    if outputs:
        for kind in X.kinds:
            with_outputs(kind, outputs)  # Where `jk.at` guessed them, no index has been checked.
            require_smooth_outputs(k, kind)
    else:
        Measurements.of(X).require_smoothness(k)  # A learnable order can be read only here.
    return X


def with_outputs(kind: Functionals, outputs: tuple[int, ...]) -> Functionals:
    """`kind` for functions with these outputs, or the reason that its operator refuses them."""
    try:
        with _checked_indices() if outputs else contextlib.nullcontext():
            return probed(kind, outputs, working_dtype(kind.points))
    except InputError:
        raise
    except _WRONG_SHAPE as error:
        value = f"a vector of {outputs[0]}" if outputs else "one number"
        cure = "" if outputs else " For a vector, use a matrix kernel from jk.outputs."
        raise InputError(
            f"Under this kernel u(x) is {value}, and the function of (u, x) fails on that: "
            f"{str(error).rstrip('.')}.{cure}"
        ) from error


@contextlib.contextmanager
def _checked_indices() -> Iterator[None]:
    """Without this JAX reads `u(x)[2]` of two outputs as the last one, and says nothing."""
    before = jax.config.values["jax_check_static_indices"]
    jax.config.update("jax_check_static_indices", True)
    try:
        yield
    finally:
        jax.config.update("jax_check_static_indices", before)


def with_any_outputs(kind: Functionals) -> Functionals:
    """`kind` for a scalar function, or failing that, for the first vector that it takes."""
    dtype = working_dtype(kind.points)
    try:
        return probed(kind, (), dtype)
    except InputError:
        raise
    except _WRONG_SHAPE as error:
        columns = sum(math.prod(part.shape[1:]) for part in parts(kind.points))
        for size in max(columns, 2), *range(1, _MOST_OUTPUTS_TRIED + 1):
            try:
                return probed(kind, (size,), dtype)
            except _WRONG_SHAPE:
                continue
        if any(map(is_point_set, parts(kind.points))):
            raise InputError(
                "The function of (u, x) fails on these points. Strings and graphs are not numbers, "
                f"so u has no derivative in them. The error was: {error}"
            ) from error
        raise


def require_smooth_outputs(k: Kernel, kind: Functionals) -> None:
    """Each output needs only the derivatives that are taken of it."""
    dtype, by_column = working_dtype(kind.points), kind.order_by_column()
    few = take(kind.points, np.arange(min(_POINTS_PROBED, count(kind.points))))
    few = cast(jax.tree.map(jnp.asarray, few), dtype)
    allows = lambda orders: k.allows_output_derivatives(few, orders, by_column)
    if not (allows((kind.order,) * kind.outputs[0]) or allows(output_orders(kind, dtype))):
        raise too_rough(k, kind.order)


def _chosen(X: Measurements, kinds: tuple[Functionals, ...]) -> jax.Array | None:
    """The chosen rows of `X` among those of `kinds`. One that has become q rows keeps them all."""
    widths = {(old.width, new.width) for old, new in zip(X.kinds, kinds, strict=True)}
    if X.chosen is None or all(old == new for old, new in widths):
        return X.chosen
    if len(widths) == 1 and (pair := widths.pop())[0] == 1:
        return (pair[1] * X.chosen[:, None] + jnp.arange(pair[1])[None, :]).ravel()
    raise InputError(
        "Rows were picked from these measurements, but under this kernel they have other rows. "
        "Pick the points before jk.at, or give the unwanted rows a weight of 0."
    )
