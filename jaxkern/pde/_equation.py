"""An equation at a set of points, and its linearisation.

The residual is handed the Taylor polynomial of the iterate, and differentiated in the polynomial's
coefficients. So every step has the same shapes, and is compiled once.
"""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._data.arguments import per_row
from jaxkern._errors import InputError
from jaxkern._measurements.constructors import sites
from jaxkern._measurements.functionals import Functionals, ScalarFunction
from jaxkern._measurements.outputs import with_outputs
from jaxkern._parameters.stored import Split, replace
from jaxkern._points.frames import column_names
from jaxkern._points.precision import working_dtype
from jaxkern._runtime.blocks import map_blocks
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.tracing import require_untraced
from jaxkern.pde._jets import Derivatives

_POINTS_PER_BLOCK = 128
UNDER_A_TRACE = "For a linear equation, use jk.at and jk.ridge."


class Equation(eqx.Module):
    """What `jk.pde.equation` returns."""

    residual: Functionals
    noise: Float[Array, " n"]
    derivatives: Derivatives
    columns: tuple[str, ...] | None = eqx.field(static=True)

    def __repr__(self) -> str:
        return f"Equation({self.residual.rows:,} rows, of order {self.derivatives.order})"

    @property
    def jet_shape(self) -> tuple[int, ...]:
        return len(self.noise), len(self.derivatives.terms), *self.residual.outputs

    def for_outputs(self, outputs: tuple[int, ...]) -> "Equation":
        """This equation for an unknown whose values have this shape."""
        if not outputs and not self.residual.outputs:
            return self
        return _reduced(replace(self, residual=with_outputs(self.residual, outputs)).complete())

    def jets(self, u: ScalarFunction) -> Float[Array, "n terms *q"]:
        """The derivatives of `u` that the residual depends on, at each point."""
        X = self.residual.points
        at_rows = lambda rows: jax.vmap(lambda x: self.derivatives.jet(u, x))(X[rows])
        return map_blocks(at_rows, len(X), _POINTS_PER_BLOCK)

    def complete(self) -> "Equation":
        """With every derivative up to its order, and not only those that the probes found."""
        dimension = self.residual.points[0].size
        return replace(self, derivatives=Derivatives.up_to(self.residual.order, dimension))

    def misses_a_term(self, u: ScalarFunction, jets: Float[Array, "n terms *q"]) -> Array | bool:
        """Whether the residual at `u`, which has these jets, depends on one that they leave out."""
        whole, own = self.complete(), self.derivatives.terms
        others = tuple(term for term in whole.derivatives.terms if term not in own)
        if not others:
            return False
        order = np.array([(own + others).index(term) for term in whole.derivatives.terms])
        values = replace(self, derivatives=Derivatives(others)).jets(u)
        both = jnp.stack([jnp.hstack([jets, rest])[:, order] for rest in (values, 0 * values)])
        true, assumed = jax.vmap(whole.residuals)(both)
        rounding = 100 * float(jnp.finfo(true.dtype).eps) * jnp.abs(true).max()
        return jnp.any(jnp.abs(true - assumed) > rounding)

    def residuals(self, jets: Float[Array, "n terms *q"]) -> Float[Array, "n width"]:
        return jax.vmap(self._at_point)(jets, jnp.arange(len(jets)))

    def jacobians(self, jets: Float[Array, "n terms *q"]) -> Float[Array, "n width terms *q"]:
        return jax.vmap(jax.jacrev(self._at_point))(jets, jnp.arange(len(jets)))

    def linear(self, jacobians: Float[Array, "n width terms *q"]) -> Functionals:
        """The rows of the linearised equation."""
        terms, axes = self.derivatives.terms, range(self.residual.points[0].size)
        by_column = tuple(max(term.count(axis) for term in terms) for axis in axes)
        op, order = Split(self.derivatives), self.derivatives.order
        rows = replace(self.residual, data=jacobians, op=op, order=order, column_orders=by_column)
        if rows.outputs:
            return rows
        points = jnp.repeat(rows.points, rows.width, axis=0)
        return replace(rows, points=points, data=jacobians.reshape(len(points), -1), width=1)

    def _at_point(
        self, jet: Array, index: Array, extra: Callable[..., Array] | None = None
    ) -> Array:
        x = self.residual.points[index]
        taylor = self.derivatives.polynomial(jet, x)
        offsets = lambda z: jnp.ravel(jnp.asarray(z, x.dtype)) - jnp.ravel(x)
        u = taylor if extra is None else lambda z: taylor(z) + extra(offsets(z))
        return self.residual.at_point(u, index, x.dtype)


def equation(
    residual: Callable[..., Any], X: Any, *, data: Any = None, noise: Any = 0.0
) -> Equation:
    """The condition `residual(u, x) = 0` at each point x of `X`, of shape `(n,)` or `(n, d)`.

    The residual may be nonlinear in the function `u`, but must be local: it uses `u` and its
    derivatives only at x. It returns a scalar, or several numbers that must all vanish. With
    `data` it is called as `residual(u, x, data[i])`. `noise` is the variance of the residual, one
    number or one for each point, which makes observations of the equation. Under a matrix kernel
    `u(x)` is a vector.

    >>> jk.pde.equation(lambda u, x: jk.pde.laplacian(u)(x) - u(x) ** 3, np.zeros((5, 2)))
    Equation(5 rows, of order 2)
    """
    if not callable(residual):
        raise InputError(f"residual must be a function of (u, x), not {residual!r}.")
    kind = sites(X, residual, data, "residual")
    if not eqx.is_array(kind.points) or kind.points.ndim > 2:
        raise InputError("The points of an equation must be one array, of shape (n,) or (n, d).")
    kind = replace(kind, points=kind.points.astype(working_dtype(kind.points)))
    rows, dimension = len(kind.points), kind.points[0].size
    variances = jnp.broadcast_to(
        jnp.asarray(per_row(noise, "noise", rows), kind.points.dtype), rows
    )
    every = Equation(kind, variances, Derivatives.up_to(kind.order, dimension), column_names(X)[0])
    # A vector has a length that only the kernel tells, so `solve` does the rest.
    return every if kind.outputs else _reduced(every)


def _reduced(every: Equation) -> Equation:
    """A complete equation, checked, and with only the derivatives that it uses."""
    require_untraced(probes := _probe(every), "pde.equation", UNDER_A_TRACE)
    is_used, is_distant = map(np.asarray, probes)
    if is_distant.any():
        raise InputError(
            f"The residual is not local: at point {is_distant.argmax()} it uses u at another "
            "point. If it is linear in u, jk.at and jk.ridge allow that."
        )
    if not is_used.any():
        raise InputError("The residual does not depend on the function u.")
    # The value is always kept: it costs little, and probes can miss a term that acts in a window.
    terms = tuple(
        t for t, used in zip(every.derivatives.terms, is_used, strict=True) if used or not t
    )
    return replace(every, derivatives=Derivatives(terms))


@compiled
def _probe(equation: Equation) -> tuple[Array, Array]:
    """Which derivatives matter anywhere, and at which points terms of higher order do."""
    X, derivatives = equation.residual.points, equation.derivatives
    # A term may act only past a threshold, or only where a root or a logarithm is defined.
    sizes = np.array([0.1, 1, 30, 1e3, 1e6, 1e9], X.dtype)
    draws = jax.random.normal(jax.random.key(0), (len(sizes), *equation.jet_shape), X.dtype)
    draws *= jnp.expand_dims(sizes, range(1, draws.ndim))
    jets = jnp.concatenate([draws, jnp.abs(draws), -jnp.abs(draws)])
    rates = jnp.sqrt(jnp.arange(2, X[0].size + 2, dtype=X.dtype))
    zero = jnp.zeros(equation.residual.outputs, X.dtype)

    def is_distant(jet: Array, index: Array) -> Array:
        rounding = 16 * float(jnp.finfo(X.dtype).eps) * jnp.linalg.norm(jnp.ravel(X[index]))

        def high_order(size: Array, t: Array) -> Array:
            t = t - jax.lax.stop_gradient(jnp.where(jnp.abs(t) <= rounding, t, 0))
            return size * jnp.sum(rates * t ** (derivatives.order + 1) * jnp.exp(jnp.tanh(t)))

        with_term = lambda size: equation._at_point(jet, index, lambda t: high_order(size, t))
        return jnp.any(jnp.abs(jax.jacfwd(with_term)(zero)) > 0)

    def findings(jets: Array) -> tuple[Array, Array]:
        # Changing a term finds a jump, and its derivative finds what rounding hides.
        flipped = lambda term: equation.residuals(jets.at[:, term].multiply(-0.5))
        changes = jax.lax.map(flipped, jnp.arange(jets.shape[1])) - equation.residuals(jets)[None]
        is_used = jnp.any(jnp.abs(changes) > 0, axis=(1, 2))
        slopes = jnp.moveaxis(equation.jacobians(jets), 2, 0).reshape(len(is_used), -1)
        is_used |= jnp.any(jnp.abs(slopes) > 0, axis=1)
        return is_used, jax.vmap(is_distant)(jets, jnp.arange(len(X)))

    used, distant = jax.lax.map(findings, jets)
    return used.any(axis=0), distant.any(axis=0)
