"""`gram`, `diagonal` and `matvec`: a kernel on sets of points, with all input checked."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._errors import InputError
from jaxkern._kernel.base import Kernel, require_kernel
from jaxkern._kernel.transforms import Mapped
from jaxkern._measurements.evaluation import gram_diagonal, gram_matrix, gram_product, prepare
from jaxkern._measurements.outputs import for_kernel
from jaxkern._measurements.sets import Measurements
from jaxkern._parameters.stored import replace
from jaxkern._points.conversion import as_numbers, as_points
from jaxkern._points.frames import ColumnNames, column_names, match_columns
from jaxkern._points.precision import (
    ENABLE_X64,
    all_finite,
    cast,
    warn_of_lost_digits,
    working_dtype,
)
from jaxkern._points.sets import Points, conform, count
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.memory import require_memory
from jaxkern._runtime.tracing import is_concrete
from jaxkern.measures._measure import Measure

_Holder = TypeVar("_Holder")


def gram(k: Kernel, X: Any, Z: Any = None) -> Float[Array, "n m"]:
    """The Gram matrix, whose entries are k(X[i], Z[j]). Without `Z`, it pairs `X` with itself.

    Under a matrix kernel each point has q consecutive rows, here and in `diagonal` and `matvec`.

    >>> jk.gram(jk.linear(), [1, 2], [1, 2, 3]).tolist()
    [[1.0, 2.0, 3.0], [2.0, 4.0, 6.0]]
    """
    k, X, Z, dtype = checked_sets(k, X, Z)
    n, m = count(X), count(X if Z is None else Z)
    require_memory(
        n * m * dtype.itemsize,
        f"A Gram matrix of {n:,} by {m:,}",
        "jk.matvec multiplies by it without storing it.",
    )
    if Z is None and is_concrete((k, X)):
        X = prepare(k, X, is_reused=False)
    return finite(compiled_gram(k, X, Z, dtype), k, X=X, Z=Z)


def diagonal(k: Kernel, X: Any) -> Float[Array, " n"]:
    """The n values k(X[i], X[i]), without the rest of the Gram matrix.

    >>> jk.diagonal(jk.linear(), [1, 2, 3]).tolist()
    [1.0, 4.0, 9.0]
    """
    k, X, _, dtype = checked_sets(k, X, None)
    return finite(_diagonal(k, X, dtype), k, X=X)


def matvec(k: Kernel, X: Any, Z: Any, v: Any) -> Float[Array, "n ..."]:
    """`gram(k, X, Z) @ v` in O(n + m) memory, gradient included. `v` is `(m,)` or `(m, q)`.

    >>> jk.matvec(jk.linear(), [1, 2], [1, 2, 3], [1, 1, 1]).tolist()
    [6.0, 12.0]
    """
    v = as_numbers(v, "v")
    k, X, Z, dtype = checked_sets(k, X, Z, v)
    Z = X if Z is None else Z
    if v.ndim not in (1, 2) or len(v) != count(Z):
        raise InputError(
            f"Z has {count(Z)} rows, so v must have shape ({count(Z)},) or ({count(Z)}, q), "
            f"not {v.shape}."
        )
    return finite(compiled_matvec(k, X, Z, jnp.asarray(v, dtype)), k, X=X, Z=Z)


def checked_sets(k: Kernel, X: Any, Z: Any, *data: Any) -> tuple[Kernel, Points, Points, np.dtype]:
    """A kernel and two sets as given by a user, converted and matched, and their working dtype."""
    require_kernel(k)
    names, X = column_names(X), as_points(X)
    if Z is not None:
        Z = conform(match_columns(as_points(Z, "Z"), column_names(Z), names, "Z"), X, "Z", "X")
    dtype = working_dtype((X, Z, data))
    warn_of_lost_digits(X, dtype, "X")
    warn_of_lost_digits(Z, dtype, "Z")
    return match_nodes(k, names), for_kernel(k, X), None if Z is None else for_kernel(k, Z), dtype


def match_nodes(k: _Holder, columns: ColumnNames) -> _Holder:
    """`k`, with the names that it selects, and any nodes from a frame, matched to these columns.

    Behind an input map a kernel sees other columns, so there they are matched by position.
    """
    has_nodes = lambda node: getattr(type(node), "has_nodes", False)

    def matched(node: Any) -> Any:
        if isinstance(node, Mapped) and hasattr(node, "among") and len(columns) == 1:
            return node.among(columns[0])
        if not has_nodes(node):
            return node
        own = {n: v.matched_to(columns) for n, v in vars(node).items() if isinstance(v, Measure)}
        return replace(node, kernel=match_nodes(node.kernel, columns), **own)

    if not any(columns):
        return k
    return jax.tree.map(matched, k, is_leaf=lambda n: has_nodes(n) or isinstance(n, Mapped))


def finite(result: Array, k: Kernel, **sets: Points) -> Array:
    """`result`, unless it is concrete and has NaN or infinite entries: then say why, and raise."""
    if not is_concrete(result) or all_finite(result):
        return result
    check_domain(k, **sets)
    row = np.argwhere(~np.isfinite(np.atleast_1d(result)))[0, 0]
    raise InputError(
        f"The kernel {k} gives a NaN or infinite value at row {row} of {next(iter(sets))}. Check "
        f"its formula and any mean; if it overflows, rescale the points or {ENABLE_X64}."
    )


def check_domain(k: Kernel, **sets: Points) -> None:
    """Raise `InputError` for the first point, in these named sets, outside the kernel's domain."""
    for name, X in sets.items():
        if X is not None:
            dtype = working_dtype(X)
            for kind in Measurements.of(cast(X, dtype)).kinds:
                cast(k, dtype).check_domain(kind.points, name)


@compiled
def compiled_gram(k: Kernel, X: Points, Z: Points, dtype: np.dtype) -> Array:
    return gram_matrix(cast(k, dtype), cast(X, dtype), cast(Z, dtype), dtype)


@compiled
def _diagonal(k: Kernel, X: Points, dtype: np.dtype) -> Array:
    return gram_diagonal(cast(k, dtype), cast(X, dtype), dtype)


@compiled
def compiled_matvec(k: Kernel, X: Points, Z: Points, v: Array) -> Array:
    k, X, Z = cast((k, X, Z), v.dtype)
    return gram_product(k, X, Z, v.reshape(len(v), -1)).reshape(count(X), *v.shape[1:])
