"""The kernel of a linear operator's results, and vector fields with no curl or no divergence.

For the fields see Narcowich and Ward (1994), and Macêdo and Castro (2010).
"""

import abc
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._errors import InputError
from jaxkern._kernel.amplitude import Amplitudes, Rescale
from jaxkern._kernel.base import Kernel, output_shape, require_kernel, require_scalar_kernel
from jaxkern._measurements.functionals import Functionals, ScalarFunction
from jaxkern._measurements.outputs import with_outputs
from jaxkern._measurements.pairs import site_block
from jaxkern._measurements.probing import linear, output_orders
from jaxkern._measurements.sets import too_rough
from jaxkern._measurements.snapshot import as_of_now
from jaxkern._parameters.printing import call
from jaxkern._parameters.stored import Split, replace
from jaxkern._parameters.user_functions import hold_function
from jaxkern._points.coordinates import as_vector
from jaxkern._points.precision import cast, to_floating, working_dtype
from jaxkern._points.sets import Point, Points, singleton


class Operated(Kernel):
    """The covariance of op(u, x) and op(u, y), for a function u of `kernel`."""

    kernel: Kernel
    makes_matrix = True

    @abc.abstractmethod
    def _operator(self) -> Any:
        """The operator, in its stored form."""

    def functionals_at(self, X: Points) -> Functionals:
        kind = Functionals(X, None, None, self._operator())
        return with_outputs(kind, output_shape(self.kernel, X))

    def __call__(self, x: Point, y: Point) -> Float[Array, "q q"]:
        left = self.functionals_at(singleton(x))
        right = replace(left, points=singleton(y))
        return site_block(self.kernel, left, right, working_dtype((x, y), self))(0, 0)  # type: ignore[arg-type]

    def child_kernels(self) -> list[Kernel]:
        return [self.kernel]

    def prepare_points(self, X: Points, is_reused: bool = True) -> Points:
        return X

    def allows_output_derivatives(
        self, X: Points, orders: tuple[int, ...], by_column: Points | None
    ) -> bool:
        dtype = working_dtype(X)
        kind = linear(self.functionals_at(cast(X, dtype)))
        own = output_orders(kind, dtype) if kind.outputs else (kind.order,)
        if not self.kernel.allows_output_derivatives(X, own, kind.order_by_column()):
            raise too_rough(self.kernel, kind.order)
        more = max(orders)
        return not more or self.kernel.allows_output_derivatives(
            X, tuple(j + more for j in own), None
        )


class Transformed(Operated):
    """What `transform` returns."""

    op: Any

    def _operator(self) -> Any:
        return vars(self)["op"]

    def __repr__(self) -> str:
        return call("transform", self.kernel, self.op)


class CurlFree(Operated):
    """The kernel of the gradient: C = ∂²k/∂x∂yᵀ."""

    printed_name = "curl_free"

    def _operator(self) -> Any:
        return Split(_gradient)

    @property
    def highest_derivative(self) -> float:
        return self.kernel.highest_derivative - 1


class DivergenceFree(CurlFree):
    """tr(C) I − Cᵀ."""

    printed_name = "divergence_free"

    def __call__(self, x: Point, y: Point) -> Float[Array, "d d"]:
        curvature = super().__call__(x, y)
        if len(curvature) < 2:
            raise InputError(
                "divergence_free needs points of 2 columns or more. On a line only a constant has "
                "no divergence."
            )
        return jnp.trace(curvature) * np.eye(len(curvature), dtype=curvature.dtype) - curvature.T


@Amplitudes.leaf.register(Operated)  # type: ignore[attr-defined]
def _rescale(reading: Amplitudes, k: Operated) -> Rescale:
    inner = reading(k.kernel)
    return reading.mapped(k, inner and (lambda shift: inner(jnp.mean(shift))))


def _gradient(u: ScalarFunction, x: Point) -> Float[Array, " d"]:
    return as_vector(jax.grad(u)(to_floating(x, working_dtype(x))))


def transform(k: Kernel, op: Any) -> Kernel:
    """The kernel of the function x ↦ `op(u, x)`, where u is a function of `k`.

    `op` must be linear in `u`, and the q numbers that it returns are the outputs. If `k` is a
    matrix kernel, `u(x)` is a vector. If `op` is an Equinox module, it is learned too.

    >>> with_slope = lambda u, x: jnp.array([u(x), jax.grad(u)(x)])
    >>> jk.outputs.transform(jk.linear(), with_slope)(2.0, 3.0).tolist()
    [[6.0, 2.0], [3.0, 1.0]]
    """
    return Transformed(require_kernel(k), hold_function(as_of_now(op), "op"))


def curl_free(k: Kernel) -> Kernel:
    """A matrix kernel for vector fields that are the gradient of a function of `k`, as forces are.

    Its value is ∂²k/∂x∂yᵀ. There is an output for each column of the points.

    >>> jk.outputs.curl_free(jk.gaussian())([0.0, 0.0], [0.0, 0.0]).tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """
    return CurlFree(require_scalar_kernel(k, "curl_free"))


def divergence_free(k: Kernel) -> Kernel:
    """A matrix kernel for vector fields that have no sources, such as incompressible flow.

    Its value is tr(C) I − Cᵀ, with C = ∂²k/∂x∂yᵀ. There is an output for each column of the points,
    of which there must be two or more.

    >>> k = jk.outputs.divergence_free(jk.gaussian())
    >>> field = jk.Function(k, [[0.0, 0.0]], [[1.0, 2.0]])
    >>> round(abs(float(jnp.trace(jax.jacobian(field)(jnp.array([0.3, 0.5]))))), 4)
    0.0
    """
    return DivergenceFree(require_scalar_kernel(k, "divergence_free"))
