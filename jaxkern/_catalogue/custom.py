"""A kernel from a plain function."""

from collections.abc import Callable
from typing import Any

from jaxkern._kernel.base import Kernel, Scalar
from jaxkern._parameters.printing import call
from jaxkern._parameters.user_functions import (
    Parametrised,
    held_parameters,
    hold_function,
    keywords_of,
)
from jaxkern._points.sets import Point


class Formula(Parametrised, Kernel):
    """A kernel that a user's function defines."""

    def child_kernels(self) -> list[Kernel]:
        return []  # Only the function knows what it does with any kernel that it is given.


class Custom(Formula):
    """The function is of two points."""

    def __call__(self, x: Point, y: Point) -> Scalar:
        return self.function(x, y, **keywords_of(self))

    def __repr__(self) -> str:
        return call("kernel", self.function, **keywords_of(self))


def kernel(fn: Callable[..., Any], /, **parameters: Any) -> Kernel:
    """The kernel `fn(x, y, **parameters)`, for a function of two points that returns a scalar.

    The parameters are learnable, and unconstrained unless wrapped in `jk.positive`, `jk.bounded`
    or `jk.fixed`. What `fn` closes over is frozen. `jk.check` tests that it is a kernel.

    >>> def brownian(x, y, rate):
    ...     return rate * jnp.minimum(x, y)
    >>> k = jk.kernel(brownian, rate=jk.positive(2.0))
    >>> k, round(float(k(1.0, 3.0)), 4)
    (kernel(brownian, rate=2), 2.0)
    """
    return Custom(hold_function(fn, "fn"), held_parameters(parameters))
