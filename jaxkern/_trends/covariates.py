"""The trend that a list of column names stands for."""

from typing import Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxkern._parameters.printing import show
from jaxkern._parameters.stored import Natural
from jaxkern._points.encoding import Encoding
from jaxkern._points.named import codes_of


class Covariates(Natural):
    """An intercept and some columns. A category has an indicator for each level but the first."""

    names: tuple[str, ...] = eqx.field(static=True)
    places: tuple[int, ...] = eqx.field(static=True)
    levels: tuple[tuple[str, ...], ...] = eqx.field(static=True)  # Numbers have none.

    @classmethod
    def of(cls, names: tuple[str, ...], encoding: Encoding) -> Self:
        places = tuple(map([column.name for column in encoding.used].index, names))
        return cls(names, places, tuple(encoding.used[place].levels for place in places))

    def __call__(self, x: Float[Array, " d"]) -> Float[Array, " p"]:
        columns = [
            x[place] == jnp.array(codes_of(levels)[1:], x.dtype) if levels else x[place, None]
            for place, levels in zip(self.places, self.levels, strict=True)
        ]
        return jnp.concatenate([jnp.ones(1), *columns], dtype=x.dtype)

    @property
    def labels(self) -> list[str]:
        labels = ["intercept"]
        for name, levels in zip(self.names, self.levels, strict=True):
            labels += [f"{name}[{level}]" for level in levels[1:]] if levels else [name]
        return labels

    def __repr__(self) -> str:
        return show(self.names)
