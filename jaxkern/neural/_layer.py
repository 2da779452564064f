"""What a layer of an infinitely wide network is, and which sequences of them have a limit."""

import abc
import dataclasses
import enum
import math
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, TypeAlias

from jaxtyping import Array

from jaxkern._errors import InputError
from jaxkern._parameters.printing import call, show
from jaxkern._parameters.stored import Natural
from jaxkern.neural._moments import Moments

Variances: TypeAlias = Callable[[Moments], tuple[Array, Array]]
"""E u² and E v² for these moments. Each activation in turn calls it once."""


class Units(enum.Enum):
    """What a layer receives."""

    INPUT = enum.auto()  # The few numbers of a point.
    NORMAL = enum.auto()  # Infinitely many, which are normal, centred and alike.
    OTHER = enum.auto()  # Infinitely many, of any other kind.


class Layer(Natural):
    """A rule that takes the moments of a layer's input to those of its output."""

    printed_name: ClassVar[str]
    smoothness: ClassVar[float] = math.inf  # The derivatives that its covariance has.
    mixes_positions: ClassVar[bool] = False  # Whether it needs the moments at unequal positions.
    footprint: ClassVar[int] = 1  # The numbers that it holds for each covariance.

    @abc.abstractmethod
    def propagate(self, moments: Moments, variances: Variances) -> Moments: ...

    def units_after(self, units: Units) -> Units:
        """Raises `InputError` if it cannot take these units."""
        return units

    def __repr__(self) -> str:
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return call(self.printed_name, *fields.pop("layers", ()), **fields)


def checked_layers(layers: tuple[Any, ...], user: str) -> tuple[Layer, ...]:
    for layer in layers:
        if not isinstance(layer, Layer):
            raise InputError(
                f"Each argument of {user} must be a layer, such as jk.neural.dense() or "
                f"jk.neural.relu(), but one is {show(layer)}."
            )
    return layers


def units_after(layers: tuple[Layer, ...], units: Units) -> Units:
    for place, layer in enumerate(layers):
        try:
            units = layer.units_after(units)
        except InputError as error:
            raise InputError(f"layers[{place}]: {error}") from None
    return units


def propagate(layers: tuple[Layer, ...], moments: Moments, variances: Variances) -> Moments:
    for layer in layers:
        moments = layer.propagate(moments, variances)
    return moments


def every_layer(layers: tuple[Layer, ...]) -> Iterator[Layer]:
    """The layers, and those inside them."""
    for layer in layers:
        yield layer
        yield from every_layer(getattr(layer, "layers", ()))
