"""What an operator does to a function, found by handing it test functions."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool

from jaxkern._errors import InputError
from jaxkern._measurements.functionals import Functionals
from jaxkern._parameters.stored import replace
from jaxkern._points.precision import cast, is_floating, working_dtype
from jaxkern._points.sets import Point, count, is_point_set, parts, take
from jaxkern._runtime.blocks import map_blocks
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.tracing import is_concrete

# The work grows as the square of the columns. Past these, only the overall order is checked.
_MOST_COLUMNS_PROBED = 32


def probed(kind: Functionals, outputs: tuple[int, ...], dtype: np.dtype) -> Functionals:
    """`kind`, with the width and the order that it has on functions with these outputs."""
    kind = replace(kind, outputs=outputs, column_orders=None)
    width, order = (math.prod(outputs), 0) if kind.op is None else _width_and_order(kind, dtype)
    return replace(kind, width=width, order=order)


def linear(kind: Functionals) -> Functionals:
    """`kind`, checked to be linear, and with its orders by column."""
    if kind.op is None:
        return kind
    dtype = working_dtype(kind.points)
    _require_linear(kind, dtype)
    return replace(kind, column_orders=_column_orders(kind, dtype))


def _width_and_order(kind: Functionals, dtype: np.dtype) -> tuple[int, int]:
    """How many numbers the operator returns, and the highest derivative that it takes."""
    orders = [0]

    def wave(order: int) -> Callable[[Array], Array]:
        """A sine that notes, while it is traced, how often it has been differentiated."""
        orders.append(order)
        fn = jax.custom_jvp(lambda t: jnp.sin(t + order * np.pi / 2))
        fn.defjvps(lambda tangent, _, t: tangent * wave(order + 1)(t))
        return fn

    u = lambda x: jnp.broadcast_to(wave(0)(_phase(x, 1.0, dtype)), kind.outputs)
    values = jax.eval_shape(lambda: kind.at_point(u, 0, dtype))
    return values.size, max(orders)


def _require_linear(kind: Functionals, dtype: np.dtype) -> None:
    with jax.ensure_compile_time_eval():
        faults = _faults(kind, dtype)
    if not is_concrete(faults):
        return
    is_undefined, is_nonlinear = map(np.asarray, faults)
    if is_nonlinear.any():
        point = is_nonlinear.argmax()
        raise InputError(
            f"op is not linear in the function u, as seen at point {point}. Move terms without u "
            "into the targets, and solve a nonlinear equation with jk.pde.solve."
        )
    if is_undefined.any():
        point = is_undefined.argmax()
        raise InputError(f"op is NaN or infinite at point {point}: it is singular, or not linear.")


def _column_orders(kind: Functionals, dtype: np.dtype) -> tuple[int, ...] | None:
    """The highest derivative in each column, if that can be known now."""
    leaves = parts(kind.points)
    if not kind.order or any(map(is_point_set, leaves)):
        return None
    if not all(map(is_floating, leaves)):  # Whole numbers have no derivative, and the rest may.
        return tuple(kind.order * is_floating(part) for part in leaves for _ in range(part[0].size))
    if not 1 < sum(part.size // len(part) for part in leaves) <= _MOST_COLUMNS_PROBED:
        return None
    return _highest_orders(kind, dtype, by_output=False)


def output_orders(kind: Functionals, dtype: np.dtype) -> tuple[int, ...]:
    """The highest derivative of each output, or where that cannot be known now, of any."""
    is_probed = kind.order and all(map(is_floating, parts(kind.points)))
    found = _highest_orders(kind, dtype, by_output=True) if is_probed else None
    return found or (kind.order,) * kind.outputs[0]


def _highest_orders(kind: Functionals, dtype: np.dtype, by_output: bool) -> tuple[int, ...] | None:
    with jax.ensure_compile_time_eval():
        is_nonzero = _responds_to_zeros(kind, dtype, by_output)
    if not is_concrete(is_nonzero):
        return None
    return tuple((np.asarray(is_nonzero) * np.arange(1, kind.order + 1)).max(axis=1).tolist())


@compiled
def _responds_to_zeros(kind: Functionals, dtype: np.dtype, by_output: bool) -> Bool[Array, "c j"]:
    """At a zero of order j in one column or output, only derivatives of order j or more remain."""

    def at_point(index: Array) -> Array:
        here = ravel_pytree(take(kind.points, index))[0]
        rates = jnp.log(jnp.arange(len(here), dtype=dtype) + np.pi)  # No operator cancels these.
        choices = jnp.eye(kind.outputs[0] if by_output else len(here), dtype=dtype)

        def responds(choice: Array, power: Array) -> Array:
            direction, outputs = (rates, choice) if by_output else (choice, 1)

            def u(x: Point) -> Array:
                offset = jnp.sum(direction * (ravel_pytree(cast(x, dtype))[0] - here))
                zero = jnp.stack([offset**j for j in range(1, kind.order + 1)])[power]
                return outputs * zero * (2 + jnp.sin(_phase(x, 0.7, dtype) + _shifts(kind, dtype)))

            return jnp.any(kind.at_point(u, index, dtype) != 0)

        return jax.vmap(jax.vmap(responds, (None, 0)), (0, None))(choices, jnp.arange(kind.order))

    return map_blocks(jax.vmap(at_point), count(kind.points), 256).any(axis=0)


@compiled
def _faults(kind: Functionals, dtype: np.dtype) -> tuple[Array, Array]:
    """Whether it is undefined, and whether nonlinear, at every point: a `where` can hide a term."""

    def generic(x: Point, frequency: float) -> Array:
        """A wave along each axis and one across, so that no usual operator annihilates it."""
        phases = _phases(x, frequency, dtype)
        wave = lambda shift: jnp.sum(jnp.sin(1.1 * phases + 0.4 + shift)) + jnp.cos(jnp.sum(phases))
        return (jax.vmap(wave) if kind.outputs else wave)(_shifts(kind, dtype))

    def at_point(index: Array) -> tuple[Array, Array, Array]:
        def applied(mix: Array) -> Array:
            u = lambda x: mix[0] * generic(x, 0.7) + mix[1] * generic(x, -1.3)
            return kind.at_point(u, index, dtype)

        # Zero, the two waves, and two arbitrary sums of them that differ in size and sign.
        mixes = jnp.array([[0, 0], [1, 0], [0, 1], [2.5, -1.7], [-31, 11]], dtype)
        at_zero, a, b, *mixed = jax.vmap(applied)(mixes)
        errors = [
            value - mix[0] * a - mix[1] * b for value, mix in zip(mixed, mixes[3:], strict=True)
        ]
        return at_zero, jnp.abs(jnp.stack(errors)).max(axis=0), jnp.maximum(jnp.abs(a), jnp.abs(b))

    at_zero, errors, sizes = map_blocks(jax.vmap(at_point), count(kind.points), 256)
    # A difference quotient cancels, so the bound is far above rounding.
    eps, sizes = float(jnp.finfo(dtype).eps), jnp.nanmax(sizes, axis=0, keepdims=True)
    is_nonlinear = (errors > eps**0.3 * sizes + 1000 * eps * sizes.max()) | (jnp.abs(at_zero) > 0)
    return ~jnp.isfinite(errors).all(axis=1), is_nonlinear.any(axis=1)


def _shifts(kind: Functionals, dtype: np.dtype) -> np.ndarray:
    """A different phase for each output, so that their differences do not vanish."""
    return np.arange(np.prod(kind.outputs), dtype=dtype).reshape(kind.outputs)


def _phase(x: Point, frequency: float, dtype: np.dtype) -> Array:
    return jnp.sum(_phases(x, frequency, dtype))


def _phases(x: Point, frequency: float, dtype: np.dtype) -> Array:
    """The coordinates of a point, each at a different rate."""
    numbers = (part for part in parts(x) if not is_point_set(part))
    arrays = [jnp.ravel(jnp.asarray(part, dtype)) for part in numbers]
    vector = jnp.concatenate([jnp.ones(1, dtype), *arrays])
    return frequency * vector * jnp.sqrt(jnp.arange(1, len(vector) + 1, dtype=dtype))
