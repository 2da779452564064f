"""Learnable numbers, their constraints, and freezing."""

import dataclasses
import functools
import math
from collections.abc import Hashable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, PyTree

from jaxkern._errors import InputError
from jaxkern._parameters.printing import show
from jaxkern._parameters.stored import Stored, replace
from jaxkern._points.conversion import as_numbers
from jaxkern._points.precision import is_floating, owned
from jaxkern._runtime.padding import may_use_host, to_device
from jaxkern._runtime.tracing import array_module, is_concrete


@dataclasses.dataclass(frozen=True, eq=False)
class Prior:
    """Anything with a `log_prob`, held as structure, so that its numbers are never learned."""

    distribution: Any

    def __post_init__(self) -> None:
        if not callable(getattr(distribution := self.distribution, "log_prob", None)):
            raise InputError(
                f"prior must be one such as jk.priors.gamma(2, 1), or have a log_prob; not "
                f"{distribution!r}."
            )
        if not is_concrete(distribution):
            raise InputError("A prior cannot be traced. Add such a term to your own objective.")

    @functools.cached_property
    def _key(self) -> tuple[Any, ...]:
        """Priors with equal numbers are equal, and so share their compiled programs."""
        leaves, layout = jax.tree.flatten(self.distribution)
        return layout, *map(_hashable, leaves)

    def log_density(self, value: Array) -> Array:
        return jnp.sum(self.distribution.log_prob(value)).astype(value.dtype)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Prior) and self._key == other._key

    def __reduce__(self) -> tuple[Any, ...]:
        return Prior, (self.distribution,)


def _hashable(leaf: Any) -> Any:
    if eqx.is_array(leaf):
        return leaf.shape, np.asarray(leaf).tobytes()
    return leaf if isinstance(leaf, Hashable) else id(leaf)


class Parameter(Stored):
    """Numbers between `low` and `high`.

    A free one stores them unconstrained. A frozen one stores them as given, so they stay exact.
    """

    raw: Array
    low: float = eqx.field(static=True, default=-math.inf)
    high: float = eqx.field(static=True, default=math.inf)
    frozen: bool = eqx.field(static=True, default=False)
    prior: Prior | None = eqx.field(static=True, default=None)

    @property
    def value(self) -> Array:
        if not is_floating(self.raw):  # A mask, or half of a partition.
            return self.raw
        if self.frozen:
            return jax.lax.stop_gradient(self.raw)
        if not may_use_host(self.raw):
            return self._constrained(self.raw, jnp.exp, jax.nn.sigmoid)
        with np.errstate(over="ignore"):  # JAX would compile each operation, for each shape.
            return to_device(self._constrained(np.asarray(self.raw), np.exp, scipy.special.expit))

    def _constrained(self, raw: Any, exp: Any, sigmoid: Any) -> Any:
        match math.isfinite(self.low), math.isfinite(self.high):
            case True, True:
                return self.low + (self.high - self.low) * sigmoid(raw)
            case True, False:
                return self.low + exp(raw)
            case False, True:
                return self.high - exp(-raw)
        return self.raw

    def __repr__(self) -> str:
        return show(self.value)


class _Thawed(Parameter):
    """A fixed parameter that passes derivatives on."""

    @property
    def value(self) -> Array:
        return self.raw


def thawed(tree: PyTree) -> PyTree:
    """`tree`, to be differentiated in its fixed values too. They are still not learned."""
    return _with_fixed_as(_Thawed, tree)


def refrozen(tree: PyTree) -> PyTree:
    """The inverse of `thawed`."""
    return _with_fixed_as(Parameter, tree)


def _with_fixed_as(kind: type[Parameter], tree: PyTree) -> PyTree:
    is_fixed = lambda node: is_parameter(node) and node.frozen
    change = lambda node: kind(node.raw, node.low, node.high, True) if is_fixed(node) else node
    return jax.tree.map(change, tree, is_leaf=is_parameter)


def constrained(
    value: Any, name: str, low: float = -math.inf, high: float = math.inf, *, frozen: bool = False
) -> Parameter:
    """A parameter that holds `value`, checked to lie strictly between `low` and `high`.

    If `value` is a parameter already, it keeps its own bounds, which must lie within these.
    """
    if isinstance(value, Parameter):
        unbounded = math.isinf(value.low) and math.isinf(value.high)
        if value.frozen or unbounded:
            low, high = max(low, value.low), min(high, value.high)
            narrowed = constrained(value.raw, name, low, high, frozen=frozen or value.frozen)
            return narrowed if narrowed.frozen else replace(narrowed, prior=value.prior)
        if value.low < low or value.high > high:
            raise InputError(
                f"{name} must stay {_describe(low, high)}, but its bounds let it be "
                f"{_describe(value.low, value.high)}. Narrow the bounds."
            )
        return value

    values: Any = as_numbers(value, name)
    xp = array_module(values)
    values = xp.array(values, dtype=float)  # A copy, since the caller may change the original.
    if xp is np and not np.all((low < values) & (values < high)):
        raise InputError(f"{name} must be {_describe(low, high)}, but is {show(values)}.")
    values = values if frozen else unconstrained(values, low, high)
    # A weakly typed leaf would change its type at the first update, and recompile.
    return Parameter(jnp.asarray(values, jnp.result_type(float)), low, high, frozen)


def unconstrained(values: Any, low: float, high: float) -> Any:
    """The stored form of free values between `low` and `high`."""
    if math.isinf(low) and math.isinf(high):
        return values
    xp = array_module(values)
    above = xp.log(values - low) if math.isfinite(low) else 0.0
    return above - (xp.log(high - values) if math.isfinite(high) else 0.0)


def nonnegative(value: Any, name: str) -> Parameter:
    """A positive parameter, or a frozen zero: 0 has no logarithm, so it is structure."""
    given = value.value if isinstance(value, Parameter) else as_numbers(value, name)
    if is_concrete(given) and not np.any(np.asarray(given)):
        return Parameter(jnp.zeros(given.shape, jnp.result_type(float)), 0.0, math.inf, True)
    return constrained(value, name, 0.0)


def scalar(parameter: Parameter, name: str) -> Parameter:
    if parameter.raw.ndim:
        raise InputError(f"{name} must be one number, but has shape {parameter.raw.shape}.")
    return parameter


def positive_number(
    value: Any, name: str, low: float = 0.0, high: float = math.inf, *, frozen: bool = False
) -> Parameter:
    """`constrained` for one number."""
    return scalar(constrained(value, name, low, high, frozen=frozen), name)


def _describe(low: float, high: float) -> str:
    if math.isinf(high):
        return "positive" if low == 0 else f"above {low:g}"
    return f"below {high:g}" if math.isinf(low) else f"strictly between {low:g} and {high:g}"


def _with_prior(parameter: Parameter, prior: Any) -> Parameter:
    return parameter if prior is None else replace(parameter, prior=Prior(prior))


def positive(v: Any, *, prior: Any = None) -> Any:
    """Mark a learnable value as positive. It is stored as its logarithm.

    `prior` is a density of the value itself: one from `jk.priors`, or anything with a `log_prob`.

    >>> jk.matern(jk.positive(1.7))  # the order is now learnable
    matern(nu=1.7, lengthscale=1)
    """
    return _with_prior(constrained(v, "A value given to jk.positive", 0.0), prior)


def bounded(v: Any, low: float, high: float, *, prior: Any = None) -> Any:
    """Keep a learnable value strictly between the numbers `low` and `high`; one may be infinite.

    `prior` is as for `jk.positive`.

    >>> jk.gaussian(jk.bounded(2.0, 0.1, 10.0))
    gaussian(lengthscale=2)
    """
    if not is_concrete((low, high)) or np.ndim(low) or np.ndim(high) or not low < high:
        raise InputError(f"jk.bounded needs two plain numbers low < high, not {low} and {high}.")
    parameter = constrained(v, "A value given to jk.bounded", float(low), float(high))
    return _with_prior(parameter, prior)


def fixed(v: Any) -> Any:
    """Freeze a number, an array, a network or a whole kernel.

    It gets zero gradient, and `learn` never moves it.

    >>> k = jk.periodic(period=jk.fixed(1.0))
    >>> float(jax.grad(lambda k: k(0.0, 0.3))(k).period)
    0.0
    """
    if not (isinstance(v, eqx.Module) or callable(v)):
        return constrained(v, "A value given to jk.fixed", frozen=True)

    def freeze(node: Any) -> Any:
        if is_parameter(node):
            return Parameter(thawed(node).value, node.low, node.high, frozen=True)
        if isinstance(node, float) and is_ambiguous:
            return constrained(node, "A value given to jk.fixed", frozen=True)
        return Parameter(owned(node), frozen=True) if is_floating(node) else node

    is_ambiguous = has_only_python_floats(v)
    return jax.tree.map(freeze, v, is_leaf=is_parameter)


def has_only_python_floats(fn: PyTree) -> bool:
    """Whether it holds such floats and no floating array, so they may be meant for learning."""
    leaves = jax.tree.leaves(fn)
    return any(isinstance(leaf, float) for leaf in leaves) and not any(map(is_floating, leaves))


def trainable(k: PyTree) -> PyTree:
    """A mask with the structure of `k`, true at each leaf that learning may move.

    >>> free, rest = eqx.partition(k := jk.periodic(jk.fixed(1.0)), jk.trainable(k))
    >>> len(jax.tree.leaves(free))
    1
    """

    def mask(node: Any) -> Any:
        if is_parameter(node):
            return jax.tree.map(lambda _: not node.frozen, node)
        return is_floating(node)

    return jax.tree.map(mask, k, is_leaf=is_parameter)


def is_parameter(node: Any) -> bool:
    return isinstance(node, Parameter)
