"""Fields that are stored in one form and read in another, so that formulas read as formulas."""

import abc
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PyTree


class Stored(eqx.Module):
    """The stored form of a field. Reading the field of a `Natural` module gives `.value`."""

    @property
    @abc.abstractmethod
    def value(self) -> Any:
        """What the field means."""


class Natural(eqx.Module):
    """A module whose attributes show natural values, and which `jax.jit` takes as a function."""

    if not TYPE_CHECKING:

        def __getattribute__(self, name: str) -> Any:
            # Going past Equinox also leaves methods as plain, hashable bound methods.
            found = object.__getattribute__(self, name)
            return natural(found) if name in object.__getattribute__(self, "__dict__") else found

    def __hash__(self) -> int:
        return id(self)


def is_unit(node: Any) -> bool:
    """Whether `node` looks after its own leaves."""
    return isinstance(node, Stored | Natural)


def natural(tree: PyTree) -> PyTree:
    """`tree` with every stored form replaced by its value."""
    nodes, layout = jax.tree.flatten(tree, is_leaf=is_unit)
    if not any(isinstance(node, Stored) for node in nodes):
        return tree
    return jax.tree.unflatten(layout, [n.value if isinstance(n, Stored) else n for n in nodes])


def detached(tree: PyTree) -> PyTree:
    """`tree` with copies of its NumPy arrays, since their owner may change them later."""
    copy = lambda leaf: np.array(leaf) if isinstance(leaf, np.ndarray) else leaf
    return jax.tree.map(copy, tree, is_leaf=is_unit)


def replace(module: Any, **fields: Any) -> Any:
    """A copy of `module` with some fields set, and the rest still in their stored form."""
    copy = object.__new__(type(module))
    vars(copy).update(vars(module), **fields)
    return copy


class Split(Stored):
    """Anything, a network say, as array leaves and a static rest."""

    _inner: PyTree
    _rest: tuple[Any, ...] = eqx.field(static=True)

    def __init__(self, thing: Any):
        self._inner, rest = eqx.partition(
            detached(thing), lambda node: eqx.is_array(node) or is_unit(node), is_leaf=is_unit
        )
        leaves, layout = jax.tree.flatten(rest)
        self._rest = (layout, *leaves)

    @property
    def value(self) -> Any:
        return self._joined(natural(self._inner))

    @property
    def whole(self) -> Any:
        """What was split, with any parameters in it still in their stored form."""
        return self._joined(self._inner)

    def _joined(self, inner: PyTree) -> Any:
        layout, *leaves = self._rest
        return eqx.combine(inner, jax.tree.unflatten(layout, leaves), is_leaf=is_unit)
