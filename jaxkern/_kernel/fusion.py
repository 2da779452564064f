"""Blocks of entries in a form that XLA can compute in one pass, with nothing stored on the way.

A sum or a matrix product over the columns of the points ends a fused pass. Written out column by
column it does not, so this module rewrites the traced program of any kernel in that way.
"""

import functools
import math
import operator
import re
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Literal, jaxprs_in_params
from jaxtyping import Array

from jaxkern._kernel.base import Entries

MOST_COLUMNS_FUSED = 99  # From here on a matrix product gains more than storing its tile costs.
_PROBE = (53, 59)  # Primes, so that an array with a value for each pair shows by its size.
_CALLS = ("jit", "closed_call", "checkpoint", "remat2", "custom_jvp_call", "custom_vjp_call")
_REDUCTIONS = {
    "dot_general": jax.lax.add,
    "reduce_sum": jax.lax.add,
    "reduce_prod": jax.lax.mul,
    "reduce_max": jax.lax.max,
    "reduce_min": jax.lax.min,
    "reduce_and": jax.lax.bitwise_and,
    "reduce_or": jax.lax.bitwise_or,
}
_MOST_INPUTS = 48  # XLA gives a pass at most 96, and makes some of its own.
_RESHAPING = re.compile("broadcast_in_dim|reshape|squeeze|transpose|slice|iota")
_NOT_ELEMENTWISE = re.compile(
    "cum|sort|scan|while|cond|cholesky|solve|fft|dot|gather|scatter|slice|pad|rev|concat|split|"
    "call|ffi|igamma|incomplete|random|threefry"
)


def in_one_pass(
    fused: Callable[..., Array], in_steps: Callable[..., Array]
) -> Callable[..., Array]:
    """`fused`, a long sum of which XLA stores no term, so its terms do not count as a footprint.

    Its gradient would store them. So the derivative is that of `in_steps`, the same function.
    """

    def stores_no_term(*arguments: Any) -> Array:
        return fused(*arguments)

    function = jax.custom_jvp(jax.jit(stores_no_term))
    function.defjvp(lambda given, changes: (function(*given), jax.jvp(in_steps, given, changes)[1]))
    return function


def entry_size(entries: Entries) -> tuple[int, int]:
    """The bytes of an entry, and its footprint: its columns, quadrature nodes and so on."""
    program = _probe(entries)
    sizes = (size for _, size in _pairwise_steps(program))
    return program.out_avals[0].dtype.itemsize, max(sizes, default=1)


def pair_footprint(entry: Callable[[Array, Array], Array]) -> int:
    """The size of the largest array that depends on both indices of `entry`.

    For a long program that is quicker to find than `entry_size`, which traces it for whole blocks.
    """
    largest = 1

    def walk(jaxpr: Any, inputs: list[int]) -> list[int]:
        """Each variable has one bit for each index that it depends on."""
        nonlocal largest
        bits = dict(zip(jaxpr.invars, inputs, strict=True))
        read = lambda atoms: [0 if isinstance(a, Literal) else bits.get(a, 0) for a in atoms]
        for step in jaxpr.eqns:
            given, inner = read(step.invars), list(jaxprs_in_params(step.params))
            if step.primitive.name in _CALLS:
                bits.update(zip(step.outvars, walk(inner[0], given), strict=True))
                continue
            union = functools.reduce(operator.or_, given, 0)
            for part in inner:
                walk(part, [union] * len(part.invars))
            bits.update(dict.fromkeys(step.outvars, union))
            if union == 0b11:
                largest = max([largest, *(getattr(v.aval, "size", 1) for v in step.outvars)])
        return read(jaxpr.outvars)

    walk(jax.make_jaxpr(entry)(jnp.zeros((), int), jnp.zeros((), int)).jaxpr, [0b01, 0b10])
    return largest


def fuses(entries: Entries) -> bool:
    """Whether all the work on pairs of points is of the kinds that XLA does in one pass."""
    steps = [step for step, _ in _pairwise_steps(_probe(entries))]
    inputs = {atom for step in steps for atom in step.invars if not isinstance(atom, Literal)}
    inputs -= {result for step in steps for result in step.outvars}
    is_light = lambda step: _is_elementwise(step) or _RESHAPING.fullmatch(step.primitive.name)
    return len(inputs) <= _MOST_INPUTS and all(map(is_light, steps))


def _is_elementwise(step: Any) -> bool:
    name, rank = step.primitive.name, step.outvars[0].aval.ndim
    is_one_rank = all(atom.aval.ndim in (0, rank) for atom in step.invars)
    is_other = _RESHAPING.fullmatch(name) or _NOT_ELEMENTWISE.search(name)
    # A primitive of this library says if it hides a loop.
    return is_one_rank and not is_other and not step.params.get("has_loop")


def unrolled(entries: Entries) -> Entries:
    """The same values, with short sums written out. Custom derivative rules are lost."""

    def block(rows: Array, columns: Array) -> Array:
        program = jax.make_jaxpr(entries)(rows, columns)
        return _evaluate(program, [rows, columns], len(rows) * len(columns))[0]

    return block


def staged(entries: Entries, b: int, c: int) -> Callable[[Array], Callable[[Array], Array]]:
    """Blocks of b by c as `staged(rows)(columns)`, with each step done as early as it can be.

    XLA would repeat, in launches of their own, the steps that all turns of a loop share.
    """
    program = jax.make_jaxpr(entries)(jnp.zeros(b, int), jnp.zeros(c, int))
    jaxpr = program.jaxpr
    shared = _run(jaxpr, dict(zip(jaxpr.constvars, program.consts, strict=True)), b * c)

    def strip(rows: Array) -> Callable[[Array], Array]:
        known = _run(jaxpr, shared | {jaxpr.invars[0]: rows}, b * c)
        block = lambda columns: _run(jaxpr, known | {jaxpr.invars[1]: columns}, b * c)
        return lambda columns: _read(block(columns), jaxpr.outvars)[0]

    return strip


def _probe(entries: Entries) -> Any:
    return jax.make_jaxpr(entries)(*(jnp.zeros(size, int) for size in _PROBE))


def _pairwise_steps(program: Any) -> Iterator[tuple[Any, int]]:
    """The equations that make an array over all pairs, each with its size for one pair."""
    pairs, pending = math.prod(_PROBE), [program.jaxpr]
    while pending:
        for step in pending.pop().eqns:
            if step.params.get("name") != "stores_no_term":
                pending += jaxprs_in_params(step.params)
            sizes = (math.prod(getattr(output.aval, "shape", ())) for output in step.outvars)
            yield from ((step, size // pairs) for size in sizes if size and size % pairs == 0)


def _evaluate(program: Any, arguments: list[Array], pairs: int) -> list[Array]:
    jaxpr, constants = getattr(program, "jaxpr", program), getattr(program, "consts", ())
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))
    return _read(_run(jaxpr, values, pairs), jaxpr.outvars)


def _run(jaxpr: Any, values: dict[Any, Array], pairs: int) -> dict[Any, Array]:
    """Add to `values` all that follows from them, but arrays over all pairs only at the end."""
    is_whole = all(variable in values for variable in jaxpr.invars)
    for step in jaxpr.eqns:
        is_ready = all(isinstance(atom, Literal) or atom in values for atom in step.invars)
        is_due = any(v not in values and (is_whole or v.aval.size < pairs) for v in step.outvars)
        if is_ready and is_due:
            results = _apply(step, _read(values, step.invars), pairs)
            values.update(zip(step.outvars, results, strict=True))
    return values


def _read(values: dict[Any, Array], atoms: list[Any]) -> list[Array]:
    return [atom.val if isinstance(atom, Literal) else values[atom] for atom in atoms]


def _apply(step: Any, operands: list[Array], pairs: int) -> list[Array]:
    name, params, result = step.primitive.name, step.params, step.outvars[0].aval
    if name in _CALLS:
        return _evaluate(params.get("jaxpr") or params["call_jaxpr"], operands, pairs)
    if name in _REDUCTIONS and result.size == pairs:
        axes = params["dimension_numbers"][0][0] if name == "dot_general" else params["axes"]
        if 0 < (count := math.prod(operands[0].shape[a] for a in axes)) <= MOST_COLUMNS_FUSED:
            if name == "dot_general":
                terms = _products(operands, params["dimension_numbers"], result.dtype)
            else:
                terms = jnp.moveaxis(operands[0], axes, range(-len(axes), 0))
            # Sliced this late, all the columns are one input of the pass.
            terms = terms.reshape(*result.shape, count)
            columns = (jax.lax.slice_in_dim(terms, c, c + 1, axis=-1) for c in range(count))
            return [functools.reduce(_REDUCTIONS[name], columns).reshape(result.shape)]
    if result.size == pairs and result.ndim == 2 and _is_elementwise(step):
        # The slices above keep an axis of length 1. XLA may end a pass where that is dropped.
        lifted = (
            jnp.expand_dims(operand, 2) if jnp.ndim(operand) else operand for operand in operands
        )
        return [step.primitive.bind(*lifted, **params).reshape(result.shape)]
    results = step.primitive.bind(*operands, **params)
    return results if step.primitive.multiple_results else [results]


def _products(factors: list[Array], dimensions: Any, dtype: Any) -> Array:
    """The terms of a `dot_general`, with the axes of its result and then those that it sums."""
    summed, batch = dimensions
    shared, last = len(batch[0]), len(summed[0])
    left, right = (
        jnp.moveaxis(factor.astype(dtype), (*first, *rest), (*range(shared), *range(-last, 0)))
        for factor, first, rest in zip(factors, batch, summed, strict=True)
    )
    middle = left.ndim - last
    end = middle + right.ndim - last - shared
    return jnp.expand_dims(left, range(middle, end)) * jnp.expand_dims(right, range(shared, middle))
