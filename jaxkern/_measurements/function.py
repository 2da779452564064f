"""Elements of the Hilbert space of a kernel."""

import functools
import math
import operator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxkern._errors import InputError, PrecisionWarning, warn
from jaxkern._kernel.base import Kernel
from jaxkern._measurements.constructors import stack
from jaxkern._measurements.gram import checked_sets, compiled_matvec, diagonal, finite, match_nodes
from jaxkern._measurements.sets import (
    Measurements,
    by_point,
    outputs_of,
    plain_points,
    rows_per_point,
)
from jaxkern._parameters.parameter import Parameter, is_parameter
from jaxkern._parameters.stored import Natural, replace
from jaxkern._points.conversion import as_numbers, as_row
from jaxkern._points.frames import ColumnNames, match_columns
from jaxkern._points.grid import Grid, names_of
from jaxkern._points.precision import (
    cast,
    is_floating,
    or_use_float64,
    owned,
    warn_of_lost_digits,
    working_dtype,
)
from jaxkern._points.sets import Point, Points, conform, count, is_point_set, parts
from jaxkern._runtime.guarded import poisoned, safe_sqrt
from jaxkern._runtime.tracing import array_module, is_concrete
from jaxkern.measures import Measure

Piece = tuple[Points, Float[Array, "n ..."]]


class Function(Natural):
    """The function f(x) = Σᵢ coefficients[i] k(points[i], x), in the Hilbert space of k.

    `coefficients` has shape `(n,)`, or `(n, outputs)` for several functions at once. Functions of
    one kernel form a vector space: `f + g`, `f - g`, `c * f`. Mixing kernels is an error.
    Under a matrix kernel the coefficients of points are `(n, q)`, and f(x) is a vector.

    >>> f = jk.Function(jk.linear(), [1.0, 2.0], [1.0, 1.0])
    >>> float(f(2.0)), float((f + f).norm()), float(f.inner(2 * f))
    (6.0, 6.0, 18.0)
    """

    kernel: Kernel
    _pieces: tuple[Piece, ...]  # More than one only in a sum over sets that cannot be joined.
    columns: ColumnNames = eqx.field(static=True)
    __array_ufunc__ = None  # NumPy numbers then defer to the operators below.

    def __init__(self, kernel: Kernel, points: Any, coefficients: Any):
        coefficients = as_numbers(coefficients, "coefficients")
        self.columns = names_of(points)
        if isinstance(points, Grid) and coefficients.shape[: len(points.axes)] == points.shape:
            coefficients = points.gathered(coefficients)
        kernel, points, _, dtype = checked_sets(kernel, points, None, coefficients)
        if outputs := rows_per_point(points):
            if coefficients.shape != (shape := (count(plain_points(points)), *outputs)):
                raise InputError(
                    f"{kernel} has {outputs[0]} outputs, so the coefficients of {shape[0]} points "
                    f"must have shape {shape}, not {coefficients.shape}."
                )
            coefficients = coefficients.ravel()
        if coefficients.ndim not in (1, 2) or len(coefficients) != count(points):
            raise InputError(
                f"There are {count(points)} points, but the coefficients have shape "
                f"{coefficients.shape}. Give one coefficient, or one row of them, for each point."
            )
        self.kernel = kernel
        self._pieces = (owned((cast(points, dtype), coefficients.astype(dtype))),)

    @property
    def points(self) -> Points:
        """The n points of the expansion."""
        if len(self._pieces) > 1:
            raise InputError(
                "This function is a sum over sets that were encoded apart, so it has no one set of "
                "points. Encode them together, and give each function coefficients for all."
            )
        return plain_points(self._pieces[0][0])

    @property
    def coefficients(self) -> Float[Array, "n ..."]:
        """The coefficient, or the row of them, of each point."""
        blocks = [by_point(coefficients, X) for X, coefficients in self._pieces]
        return blocks[0] if len(blocks) == 1 else jnp.concatenate(blocks)

    def __call__(self, x: Point) -> Float[Array, "..."]:
        """The value at one point."""
        points, coefficients = plain_points(self._pieces[0][0]), self._pieces[0][1]
        X = conform(as_row(x, self.columns), points, "x", "the function's points")
        warn_of_lost_digits(X, coefficients.dtype, "x", training=points)
        return at_points(self, cast(X, coefficients.dtype))[0]

    def inner(self, other: "Function") -> Float[Array, "..."]:
        """⟨f, g⟩ = Σᵢⱼ aᵢ bⱼ k(xᵢ, zⱼ), one for each output, in O(n + m) memory."""
        is_same = self._shares_space(other := self._matched(other))
        total = self._product(other)
        if is_concrete(total) and np.any((rounding := self._rounding(other)) > abs(total) / 10):
            # Orthogonal functions have a small product too, so judge it against their norms.
            sizes = abs(self._product(self)) ** 0.5 * abs(other._product(other)) ** 0.5
            if np.any(rounding > sizes / 10):
                warn(
                    f"The coefficients cancel, so rounding may have moved this norm's square or "
                    f"inner product by {np.max(rounding):.2g}. Avoid points that nearly coincide "
                    f"and penalties near 0{or_use_float64(total.dtype)}.",
                    PrecisionWarning,
                )
        return poisoned(total, is_same)

    def norm(self) -> Float[Array, "..."]:
        """‖f‖ = √(aᵀKa), one for each output."""
        return safe_sqrt(jnp.maximum(self.inner(self), 0))  # Rounding can take 0 below 0.

    def __add__(self, other: "Function") -> "Function":
        if isinstance(other, int | float) and other == 0:  # So that `sum` works.
            return self
        is_same = self._shares_space(other := self._matched(other))
        pieces = [(X, poisoned(a, is_same)) for X, a in (*self._pieces, *other._pieces)]
        pieces = cast(pieces, working_dtype(pieces))
        if len(pieces) == 2 and (joined := _joined(*pieces)) is not None:
            pieces = [joined]
        return replace(self, _pieces=tuple(pieces))

    __radd__ = __add__

    def __sub__(self, other: "Function") -> "Function":
        return self + -other

    def __neg__(self) -> "Function":
        return self * -1

    def __mul__(self, scale: Any) -> "Function":
        if isinstance(scale, Function) or (number := as_numbers(scale, "The scale")).ndim:
            raise InputError(
                "A function can be multiplied by one number only. For the product of two "
                "functions, use jk.rkhs.tensor."
            )
        pieces = tuple((X, jnp.asarray(number, a.dtype) * a) for X, a in self._pieces)
        return replace(self, _pieces=pieces)

    __rmul__ = __mul__

    def __truediv__(self, scale: Any) -> "Function":
        return self * (1 / scale)

    def __repr__(self) -> str:
        return f"Function({self.kernel}, {len(self.coefficients):,} points)"

    def _matched(self, other: "Function") -> "Function":
        """`other`, with the columns of its data frame in the order of this one's."""
        if not isinstance(other, Function):
            raise InputError(
                f"A jk.Function combines only with another, not with a {type(other).__name__}. "
                "For a model, use model.function."
            )
        match = lambda X: match_columns(X, other.columns, self.columns, "The second function")
        pieces = tuple((match(X), a) for X, a in other._pieces)
        return replace(other, kernel=match_nodes(other.kernel, self.columns), _pieces=pieces)

    def _product(self, other: "Function") -> Float[Array, "..."]:
        return jnp.asarray(sum(jnp.sum(a * other._read_by(X), axis=0) for X, a in self._pieces))

    def _rounding(self, other: "Function") -> np.ndarray:
        """The usual error of `_product`, whose terms each have an error of their own."""
        squares = lambda X, a: (
            np.asarray(diagonal(self.kernel, X), float) @ np.asarray(a, float) ** 2
        )
        sizes = (sum(squares(*piece) for piece in f._pieces) for f in (self, other))
        return np.finfo(self._pieces[0][1].dtype).eps * math.prod(sizes) ** 0.5

    def _read_by(self, X: Points) -> Float[Array, "m ..."]:
        """What each row of the converted set `X` reads from this function."""

        def read(Z: Points, a: Array) -> Array:
            Z, a = conform(Z, X, "one function", "the other"), a.astype(working_dtype((X, a)))
            return finite(compiled_matvec(self.kernel, X, Z, a), self.kernel, X=X, Z=Z)

        return functools.reduce(operator.add, (read(*piece) for piece in self._pieces))

    def _shares_space(self, other: Any) -> Bool[Array, ""]:
        """Whether the kernels are equal. It raises if they are known not to be."""
        shapes = [f._pieces[0][1].shape[1:] for f in (self, other)]
        if shapes[0] != shapes[1]:
            raise InputError(f"The functions have outputs of shapes {shapes[0]} and {shapes[1]}.")
        is_same = _equal(_unconstrained(self.kernel), _unconstrained(other.kernel))
        if is_concrete(is_same) and not is_same:
            raise InputError(
                f"The functions lie in the spaces of different kernels, {self.kernel} and "
                f"{other.kernel}, which have no common norm. Use one kernel for both."
            )
        return is_same


def _unconstrained(k: Any) -> Any:
    """Bounds, freezing and the names of columns do not change the space."""

    def bare(node: Any) -> Any:
        if isinstance(node, Measure):
            return _unconstrained((node.nodes, node.weights))
        return node.value if is_parameter(node) else node

    return jax.tree.map(bare, k, is_leaf=lambda node: isinstance(node, Parameter | Measure))


def _equal(first: Any, second: Any, roundings: int = 32) -> Any:
    """Whether two trees hold the same values; by default, to the rounding of exp(log(v))."""
    layout: Any = jax.tree.structure(first)
    left, right = jax.tree.leaves(first), jax.tree.leaves(second)
    shapes = [list(map(np.shape, leaves)) for leaves in (left, right)]
    if layout != jax.tree.structure(second) or shapes[0] != shapes[1]:
        return False
    is_same: Any = True
    for a, b in zip(left, right, strict=True):
        if a is b:
            continue
        xp = array_module((a, b))
        a, b = xp.asarray(a), xp.asarray(b)
        if is_floating(a) and is_floating(b):
            tolerance = roundings * max(float(jnp.finfo(part.dtype).eps) for part in (a, b))
            is_same = is_same & xp.allclose(a, b.astype(a.dtype), rtol=tolerance, atol=0)
        else:
            is_same = is_same & xp.all(a == b)
    return is_same


def _joined(first: Piece, second: Piece) -> Piece | None:
    (X, a), (Z, b) = first, second
    if is_concrete((X, Z)) and _equal(X, Z, roundings=0):
        return X, a + b  # Then f − g cancels in its coefficients, and its norm loses no digits.
    if (outputs := rows_per_point(X)) and rows_per_point(Z):
        joined = _joined((plain_points(X), a), (plain_points(Z), b))
        return joined and (Measurements.of_points(joined[0], outputs), joined[1])
    if isinstance(X, Measurements) or isinstance(Z, Measurements):
        return stack(X, Z), jnp.concatenate([a, b])
    if any(map(is_point_set, parts((X, Z)))):
        return None
    Z = conform(Z, X, "the second function", "the first")

    def join(*arrays: Array) -> Array:
        dtype = a.dtype if any(map(is_floating, arrays)) else int
        return jnp.concatenate([array.astype(dtype) for array in arrays])

    return jax.tree.map(join, X, Z), join(a, b)


def pieces_of(f: Function) -> tuple[Piece, ...]:
    return f._pieces


def at_points(f: Function, X: Points) -> Float[Array, "m ..."]:
    rows = Measurements.of_points(X, outputs_of(f._pieces[0][0]))
    return by_point(f._read_by(rows), rows)
