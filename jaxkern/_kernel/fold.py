"""The one way to read the structure of a kernel."""

from typing import Generic, Self, TypeVar

from jaxkern._kernel.algebra import Power, Product, Scaled, Sum
from jaxkern._kernel.base import Kernel
from jaxkern._kernel.transforms import Mapped, Weighted

_Value = TypeVar("_Value")


class Reading(Generic[_Value]):
    """A fold that gives a kernel a value, such as its features, from the values of its parts.

    A subclass defines `leaf`, as a `functools.singledispatchmethod` if leaves differ, and the
    method for each combinator that it sees through. Any other combinator is a leaf to it. To refuse
    a leaf, raise an error that names it.
    """

    def __call__(self, k: Kernel) -> _Value:
        match k:
            case Sum():
                return self.sum(k, list(map(self.within(k), k.terms)))
            case Product():
                return self.product(k, list(map(self.within(k), k.factors)))
            case Scaled():
                return self.scaled(k, self.within(k)(k.kernel))
            case Power():
                return self.power(k, self.within(k)(k.kernel))
            case Mapped():
                return self.mapped(k, self.within(k)(k.kernel))
            case Weighted():
                return self.weighted(k, self.within(k)(k.kernel))
        return self.leaf(k)

    def within(self, k: Kernel) -> Self:
        """The reading of the parts of `k`, which under an input map may see other columns."""
        return self

    def leaf(self, k: Kernel) -> _Value:
        raise NotImplementedError

    def sum(self, k: Sum, terms: list[_Value]) -> _Value:
        return self.leaf(k)

    def product(self, k: Product, factors: list[_Value]) -> _Value:
        return self.leaf(k)

    def scaled(self, k: Scaled, inner: _Value) -> _Value:
        return self.leaf(k)

    def power(self, k: Power, inner: _Value) -> _Value:
        return self.leaf(k)

    def mapped(self, k: Mapped, inner: _Value) -> _Value:
        return self.leaf(k)

    def weighted(self, k: Weighted, inner: _Value) -> _Value:
        return self.leaf(k)
