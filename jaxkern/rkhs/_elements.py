"""Functions in the spaces of a kernel, of a sum and of a tensor product."""

from typing import Any

import numpy as np

from jaxkern._combinators import inputs
from jaxkern._errors import InputError
from jaxkern._kernel.algebra import Scaled, Sum
from jaxkern._kernel.base import Kernel, require_scalar_kernel
from jaxkern._kernel.fold import Reading
from jaxkern._measurements.function import Function
from jaxkern._measurements.sets import Measurements
from jaxkern._parameters.stored import replace
from jaxkern._points.conversion import as_point
from jaxkern._points.frames import row_names
from jaxkern._points.precision import cast, working_dtype
from jaxkern._points.sets import Point, parts, singleton, take
from jaxkern._runtime.memory import require_memory


def section(k: Kernel, x: Point) -> Function:
    """The function k(x, ·), whose inner product with any f is f(x).

    >>> f = jk.Function(jk.linear(), [2.0], [1.0])
    >>> float(f.inner(jk.rkhs.section(jk.linear(), 3.0))), float(f(3.0))
    (6.0, 6.0)
    """
    require_scalar_kernel(k, "section")
    return replace(Function(k, singleton(as_point(x, "x")), [1]), columns=row_names(x, ()))


def components(f: Function) -> tuple[Function, ...]:
    """A function of the kernel k₁ + k₂ + …, split into one function for each term.

    Of all the splits f = f₁ + f₂ + …, this one has the least Σ ‖fᵢ‖ᵢ², which is ‖f‖². A multiple
    of a sum is split too. Any other kernel gives one component.

    >>> f = jk.Function(jk.linear() + jk.constant(), [2.0], [1.0])
    >>> [float(part(3.0)) for part in jk.rkhs.components(f)]
    [6.0, 1.0]
    """
    return tuple(replace(f, kernel=term) for term in _Terms()(_require_function(f, "f").kernel))


class _Terms(Reading[list[Kernel]]):
    """The terms of the outermost sum, each under any scales around that sum."""

    def leaf(self, k: Kernel) -> list[Kernel]:
        return [k]

    def sum(self, k: Sum, terms: list[list[Kernel]]) -> list[Kernel]:
        return list(k.terms)

    def scaled(self, k: Scaled, inner: list[Kernel]) -> list[Kernel]:
        return [replace(k, kernel=term) for term in inner]


def tensor(f: Function, g: Function) -> Function:
    """(x, y) ↦ f(x) g(y), in the space of `jk.tensor` of their kernels. Its norm is ‖f‖ ‖g‖.

    Its points are all n m pairs of theirs. Several outputs are multiplied one by one.

    >>> f = jk.Function(jk.linear(), [2.0], [1.0])
    >>> float(jk.rkhs.tensor(f, f)((1.0, 3.0)))
    12.0
    """
    a, b = _require_function(f, "f").coefficients, _require_function(g, "g").coefficients
    for part in f, g:
        require_scalar_kernel(part.kernel, "rkhs.tensor")
    if a.shape[1:] != b.shape[1:]:
        raise InputError(f"The functions have outputs of shapes {a.shape[1:]} and {b.shape[1:]}.")
    if isinstance(f.points, Measurements) or isinstance(g.points, Measurements):
        raise InputError(
            "tensor takes no functions of measurements. Multiply the values f(x) and g(y)."
        )
    width = sum(getattr(part, "size", 0) / len(part) for part in parts((f.points, g.points, a)))
    require_memory(
        8 * len(a) * len(b) * (width + 4),
        f"The tensor product of {len(a):,} by {len(b):,} points",
        "Multiply the values f(x) and g(y) instead.",
    )
    left, right = np.divmod(np.arange(len(a) * len(b)), len(b))
    a, b = cast((a, b), working_dtype((a, b)))
    points = (take(f.points, left), take(g.points, right))
    product = Function(inputs.tensor(f.kernel, g.kernel), points, a[left] * b[right])
    return replace(product, columns=f.columns + g.columns)


def _require_function(f: Any, name: str) -> Function:
    if not isinstance(f, Function):
        raise InputError(
            f"{name} must be a jk.Function, but is a {type(f).__name__}. For a model, use "
            "model.function."
        )
    return f
