"""Sums, products, multiples and powers: what the operators of `Kernel` build."""

import abc
import functools
import operator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxkern._errors import InputError
from jaxkern._kernel.base import OPERATORS, Entries, Kernel, Scalar
from jaxkern._parameters.parameter import nonnegative, scalar
from jaxkern._parameters.printing import call, show
from jaxkern._points.conversion import whole_number
from jaxkern._points.precision import working_dtype
from jaxkern._points.sets import Point, Points, count


class Pointwise(Kernel):
    """A function of the values of other kernels. Each keeps its own fast route."""

    @abc.abstractmethod
    def combine_values(self, *values: Array) -> Array:
        """The value of this kernel from those of its children, entry by entry."""

    def __call__(self, x: Point, y: Point) -> Scalar:
        return self._combined([child(x, y) for child in self.child_kernels()])

    def gram_entries(self, X: Points, Z: Points) -> Entries:
        children = [child.gram_entries(X, Z) for child in self.child_kernels()]
        return lambda rows, columns: self._combined([block(rows, columns) for block in children])

    def gram_diagonal(self, X: Points) -> Float[Array, " n"]:
        return self._combined([child.gram_diagonal(X) for child in self.child_kernels()])

    def cancelled_size(self, X: Points) -> Float[Array, " n"] | None:
        sizes = [child.cancelled_size(X) for child in self.child_kernels()]
        if all(size is None for size in sizes):
            return None
        values = [child.gram_diagonal(X) for child in self.child_kernels()]
        errors = [
            0 * v if size is None else size.astype(v.dtype)
            for v, size in zip(values, sizes, strict=True)
        ]
        return jax.jvp(self._combined, (values,), (errors,))[1]

    def allows_derivative(self, order: int, by_column: Points | None) -> bool:
        return all(child.allows_derivative(order, by_column) for child in self.child_kernels())

    def _combined(self, values: list[Array]) -> Array:
        # A child with no parameters cannot tell the working dtype from integer points.
        dtype = working_dtype(self, values)
        return self.combine_values(*(value.astype(dtype) for value in values))

    def _operand(self, child: Kernel) -> str:
        return f"({child})" if child._binding < self._binding else repr(child)


class Sum(Pointwise):
    """k₁ + k₂ + …"""

    terms: tuple[Kernel, ...]
    _binding = 0

    def combine_values(self, *values: Array) -> Array:
        return functools.reduce(operator.add, _aligned(self, values))

    def __repr__(self) -> str:
        return " + ".join(map(self._operand, self.terms))


class Product(Pointwise):
    """k₁ k₂ …"""

    factors: tuple[Kernel, ...]
    _binding = 1

    def combine_values(self, *values: Array) -> Array:
        return functools.reduce(operator.mul, _aligned(self, values))

    def __repr__(self) -> str:
        return " * ".join(map(self._operand, self.factors))


class Scaled(Pointwise):
    """c k, for a number c ≥ 0."""

    scale: Any
    kernel: Kernel
    _binding = 1

    def combine_values(self, *values: Array) -> Array:
        return self.scale * values[0]

    def __repr__(self) -> str:
        return f"{show(self.scale)} * {self._operand(self.kernel)}"


class Power(Pointwise):
    """k to a whole power."""

    kernel: Kernel
    exponent: int = eqx.field(static=True)
    _binding = 2

    def combine_values(self, *values: Array) -> Array:
        return values[0] ** self.exponent

    def __repr__(self) -> str:
        base = f"({self.kernel})" if self.kernel._binding <= self._binding else self.kernel
        return f"{base} ** {self.exponent}"


class Constant(Kernel):
    """k(x, y) = 1."""

    def __call__(self, x: Point, y: Point) -> Scalar:
        return jnp.ones(())

    def gram_entries(self, X: Points, Z: Points) -> Entries:
        return lambda rows, columns: jnp.ones((len(rows), len(columns)), working_dtype((X, Z)))

    def gram_diagonal(self, X: Points) -> Float[Array, " n"]:
        return jnp.ones(count(X), working_dtype(X))

    def __repr__(self) -> str:
        return call("constant")


def constant() -> Kernel:
    """The kernel k(x, y) = 1, on points of any kind. `k + c` is `k + c * constant()`.

    >>> jk.linear() + 2.0
    linear() + 2 * constant()
    """
    return Constant()


def add(*operands: Any) -> Kernel:
    terms: list[Kernel] = []
    for operand in operands:
        if isinstance(operand, Kernel):
            terms += operand.terms if isinstance(operand, Sum) else [operand]
        elif not _is_literal_zero(operand):
            terms.append(Scaled(_weight(operand, "A number added to a kernel"), Constant()))
    if len({term.is_matrix for term in terms}) > 1:
        scalar_term = next(term for term in terms if not term.is_matrix)
        raise InputError(
            f"A matrix kernel adds only to another, but {scalar_term} has one output. Give it "
            "several with jk.outputs.independent or jk.outputs.coregional."
        )
    return terms[0] if len(terms) == 1 else Sum(tuple(terms))


def multiply(k: Kernel, other: Any) -> Kernel:
    if not isinstance(other, Kernel):
        return Scaled(_weight(other, "The scale of a kernel"), k)
    groups = (part.factors if type(part) is Product else (part,) for part in (k, other))
    return Product(tuple(factor for group in groups for factor in group))


def power(k: Kernel, exponent: Any) -> Kernel:
    return Power(k, whole_number(exponent, "The power of a kernel"))


def _aligned(k: Kernel, values: tuple[Array, ...]) -> list[Array]:
    """Beside the values of a matrix kernel, those of a scalar one get two axes of length 1."""
    rank = max(value.ndim for value in values)
    if len(sizes := {value.shape[-1:] for value in values if value.ndim == rank}) > 1:
        counts = " and ".join(str(size[0]) for size in sorted(sizes))
        raise InputError(f"The parts of {k} have {counts} outputs, but all need the same number.")
    return [value if value.ndim == rank else value[..., None, None] for value in values]


def _weight(value: Any, name: str) -> Any:
    return scalar(nonnegative(value, name), name)


def _is_literal_zero(value: Any) -> bool:
    return isinstance(value, int | float) and value == 0


OPERATORS.update(add=add, multiply=multiply, power=power)
