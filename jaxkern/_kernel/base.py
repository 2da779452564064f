"""The base class of all kernels."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxkern._errors import InputError, warn
from jaxkern._parameters.printing import call
from jaxkern._parameters.stored import Natural, detached, is_unit
from jaxkern._parameters.user_functions import call_on_points, one_number
from jaxkern._points.conversion import as_point
from jaxkern._points.frames import is_series
from jaxkern._points.precision import all_finite, cast, working_dtype
from jaxkern._points.sets import Point, Points, conform, map_points, singleton, take
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.tracing import is_concrete

Scalar: TypeAlias = Float[Array, ""]
Entries: TypeAlias = Callable[[Int[Array, " b"], Int[Array, " c"]], Float[Array, "b c"]]
"""Any block of a Gram matrix, from its row and column numbers, which may be traced or repeat.

From the hooks of a matrix kernel, each entry is a q × q block, on two further axes.
"""

# Levels of nesting. Past the first, some calls overflow Python's stack of 1,000 frames. Past the
# second, JAX's flattening does too, and every later call in the process then fails.
_DEEP, _DEEPEST = 100, 300

# Sums, products and powers are kernels themselves, so the module that defines them fills this in.
OPERATORS: dict[str, Callable[[Any, Any], "Kernel"]] = {}


class Kernel(Natural):
    """A positive definite function of two points, and an immutable pytree of its parameters.

    To write your own, subclass it and define `__call__`. Fields that hold floats are learnable;
    `jk.positive`, `jk.bounded` and `jk.fixed` constrain them, and they still read as numbers.

    >>> class Cauchy(jk.Kernel):
    ...     width: float
    ...
    ...     def __call__(self, x, y):
    ...         return 1 / (1 + jnp.sum((x - y) ** 2) / self.width**2)
    >>> 3.0 * Cauchy(jk.positive(2.0)) + jk.linear()
    3 * Cauchy(width=2) + linear()
    """

    printed_name: ClassVar[str | None] = None
    _binding: ClassVar[int] = 3  # Precedence when printed: 0 for a sum, 1 a product, 2 a power.
    makes_matrix: ClassVar[bool] = False  # Whether its values are q × q, whatever its parts.
    __array_ufunc__ = None  # NumPy numbers then defer to the operators below.

    @abc.abstractmethod
    def __call__(self, x: Point, y: Point) -> Scalar:
        """The value of the kernel at two points."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "__call__" in vars(cls):
            cls.__call__ = _accepting_any_points(vars(cls)["__call__"])  # type: ignore[method-assign]

    def __check_init__(self) -> None:
        for field in dataclasses.fields(self):
            if not field.metadata.get("static"):
                given = vars(self)[field.name]
                if type(given) is int and field.type in (float, "float", jax.Array, "jax.Array"):
                    given = float(given)
                stored = jax.tree.map(_float_as_array, detached(given), is_leaf=is_unit)
                object.__setattr__(self, field.name, stored)
        _require_shallow(self)

    # The hooks below are for the library's own kernels. They get
    # sets and parameters already in the working dtype.

    def gram_entries(self, X: Points, Z: Points) -> Entries:
        """Do once whatever the two sets need, and return the function that gives any block."""

        def entry(row: Array, column: Array) -> Scalar:
            return self(take(X, row), take(Z, column))

        return jax.vmap(jax.vmap(entry, (None, 0)), (0, None))

    def gram_diagonal(self, X: Points) -> Float[Array, " n"]:
        return map_points(lambda x: self(x, x), X)

    def cancelled_size(self, X: Points) -> Float[Array, " n"] | None:
        """The size of what was subtracted from each diagonal entry, if anything was.

        Rounding errors are in proportion to that, and not to what is left.
        """
        return None

    def child_kernels(self) -> list["Kernel"]:
        """The kernels that this one is made from."""
        nodes = jax.tree.leaves(list(vars(self).values()), is_leaf=_is_kernel)
        return list(filter(_is_kernel, nodes))

    def check_domain(self, X: Points, name: str) -> None:
        """Raise `InputError` for a concrete point outside the domain.

        A kernel gives NaN at such a point, and this is called only then, to say why.
        """
        for child in self.child_kernels():
            child.check_domain(X, name)

    def prepare_points(self, X: Points, is_reused: bool = True) -> Points:
        """The concrete set `X`, with any work attached that no parameter affects.

        `learn` calls it once, so that its steps do not repeat that work. For a single Gram
        matrix `is_reused` is false, and only work that is quicker outside compiled code is done.
        """
        for child in self.child_kernels():
            X = child.prepare_points(X, is_reused)
        return X

    @property
    def highest_derivative(self) -> float:
        """The highest order of derivative that exists in each argument at once, as far as known."""
        return min((child.highest_derivative for child in self.child_kernels()), default=math.inf)

    def allows_derivative(self, order: int, by_column: Points | None) -> bool:
        """Whether derivatives of this order exist, given the highest in each column, if known.

        `by_column` is shaped as a set of one point.
        """
        allows = (child.allows_derivative(order, by_column) for child in self.child_kernels())
        return order <= self.highest_derivative and all(allows)

    @property
    def is_matrix(self) -> bool:
        """Whether it has several outputs, or a part that has."""
        return any(type(k).makes_matrix for level in _levels(self) for k in level)

    def allows_output_derivatives(
        self, X: Points, orders: tuple[int, ...], by_column: Points | None
    ) -> bool:
        """`allows_derivative`, given the highest derivative of each output, at a few points `X`.

        A kernel that holds an operator also checks that here, and raises if it is bad.
        """
        if not self.is_matrix:
            return self.allows_derivative(max(orders), by_column)
        return all(
            child.allows_output_derivatives(X, orders, by_column) for child in self.child_kernels()
        )

    def __repr__(self) -> str:
        names = [field.name for field in dataclasses.fields(self) if not field.name.startswith("_")]
        values = {name: getattr(self, name) for name in names}
        inner = [values.pop("kernel")] if "kernel" in values else []
        return call(self.printed_name or type(self).__name__, *inner, **values)

    def __add__(self, other: Any) -> "Kernel":
        return OPERATORS["add"](self, other)

    def __radd__(self, other: Any) -> "Kernel":
        return OPERATORS["add"](other, self)

    def __mul__(self, other: Any) -> "Kernel":
        return OPERATORS["multiply"](self, other)

    __rmul__ = __mul__

    def __pow__(self, exponent: int) -> "Kernel":
        return OPERATORS["power"](self, exponent)


def require_kernel(k: Any, name: str = "k") -> Kernel:
    if not isinstance(k, Kernel):
        raise InputError(
            f"{name} must be a kernel, such as jk.gaussian(), but is a {type(k).__name__}. "
            "Wrap a function of two points with jk.kernel(fn)."
        )
    return k


def require_scalar_kernel(k: Any, user: str, name: str = "k") -> Kernel:
    if require_kernel(k, name).is_matrix:
        raise InputError(
            f"{user} needs a kernel with one output, but {k} is a matrix kernel. Apply it to the "
            "scalar kernels, and then join those with jk.outputs."
        )
    return k


def output_shape(k: Kernel, X: Points) -> tuple[int, ...]:
    """The shape of the value of a function of `k` at a point of `X`: `()`, or `(q,)`."""
    if not k.is_matrix:
        return ()
    first = jax.tree.map(jnp.asarray, take(X, slice(1)))
    return jax.eval_shape(lambda: _first_entry(k, first)).shape[2:3]


@compiled
def _first_entry(k: Kernel, X: Points) -> Array:
    k, X = cast((k, X), working_dtype(X, k))
    return k.gram_entries(X, X)(jnp.zeros(1, int), jnp.zeros(1, int))


def _levels(k: Kernel) -> Iterator[list[Kernel]]:
    """`k`, its children, theirs, and so on. Recursion would overflow on a deep kernel."""
    level = [k]
    while level:
        yield level
        level = [child for parent in level for child in parent.child_kernels()]


def _require_shallow(k: Kernel) -> None:
    depth = len(list(_levels(k))) - 1
    cure = "If a loop builds it, give each term its own scale, and take sum(terms)."
    if depth > _DEEPEST:
        raise InputError(f"A kernel may be nested at most {_DEEPEST} deep. {cure}")
    if depth == _DEEP + 1:
        warn(f"A kernel nested over {_DEEP} deep may raise RecursionError. {cure}", UserWarning)


def _is_kernel(node: Any) -> bool:
    return isinstance(node, Kernel)


def _float_as_array(leaf: Any) -> Any:
    return jnp.asarray(leaf, jnp.result_type(float)) if isinstance(leaf, float) else leaf


def _accepting_any_points(formula: Callable[..., Any]) -> Callable[..., Scalar]:
    """Give a kernel's formula the conversion, casts and checks that every call needs."""

    @functools.wraps(formula)
    def evaluate(self: Kernel, x: Point, y: Point) -> Scalar:
        if is_series(y) and is_series(x) and set(x.index) == set(y.index):
            y = y if y.index.equals(x.index) else y.loc[x.index]  # Rows of frames match by name.
        x, y = as_point(x, "x"), as_point(y, "y")
        if not is_concrete((x, y)):
            return _evaluate(formula, self, x, y)
        value = _evaluate_compiled(formula, self, x, y)
        if value.ndim:
            self.allows_output_derivatives(singleton(x), (0,) * len(value), None)
        if is_concrete(value) and not all_finite(value):
            self.check_domain(singleton(x), "x")
            self.check_domain(singleton(y), "y")
            raise InputError(f"The kernel {self} is {value} at these points. Rescale them.")
        return value

    return evaluate


def _evaluate(formula: Callable[..., Any], k: Kernel, x: Point, y: Point) -> Scalar:
    dtype = working_dtype((x, y), k)
    if list(map(jnp.shape, jax.tree.leaves(x))) != list(map(jnp.shape, jax.tree.leaves(y))):
        y = take(conform(singleton(y), singleton(x), "y", "x"), 0)
    with jax.default_matmul_precision("highest"):
        value = call_on_points(functools.partial(formula, cast(k, dtype)), dtype, x, y)
    if jnp.ndim(value) == 2 and len(set(jnp.shape(value))) == 1 and k.is_matrix:
        return jnp.asarray(value, dtype)
    return one_number(value, dtype, "A kernel")


_evaluate_compiled = compiled(_evaluate)
