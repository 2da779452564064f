"""The built-in priors. They hold plain numbers, so an optimizer or a sampler never sees them."""

import dataclasses
import math
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from jaxtyping import Array

from jaxkern._errors import InputError
from jaxkern._points.conversion import as_numbers
from jaxkern._runtime.tracing import is_concrete

_Numbers = float | tuple[float, ...]


@dataclasses.dataclass(frozen=True, repr=False)
class Density:
    """A density with two settings, each one number or one for each entry of the parameter."""

    first: _Numbers
    second: _Numbers
    printed_name: ClassVar[str]

    def log_prob(self, value: Any) -> Array:
        """The log density at each entry of `value`."""
        value = jnp.asarray(value, jnp.result_type(jnp.asarray(value), float))
        settings = [jnp.asarray(setting, value.dtype) for setting in (self.first, self.second)]
        if any(setting.ndim and setting.shape != value.shape for setting in settings):
            raise InputError(f"The prior {self} does not suit a value of shape {value.shape}.")
        return self._log_prob(value, *settings)

    def _log_prob(self, value: Array, first: Array, second: Array) -> Array:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{self.printed_name}({self.first}, {self.second})"


class Normal(Density):
    printed_name = "normal"

    def _log_prob(self, value: Array, first: Array, second: Array) -> Array:
        return stats.norm.logpdf(value, first, second)


class LogNormal(Density):
    printed_name = "log_normal"

    def _log_prob(self, value: Array, first: Array, second: Array) -> Array:
        logarithm = jnp.log(jnp.where(value <= 0, 1, value))
        density = stats.norm.logpdf(logarithm, first, second) - logarithm
        return jnp.where(value <= 0, -math.inf, density)


class Gamma(Density):
    printed_name = "gamma"

    def _log_prob(self, value: Array, first: Array, second: Array) -> Array:
        return stats.gamma.logpdf(value, first, scale=1 / second)


def _setting(value: Any, name: str, *, is_positive: bool = True) -> _Numbers:
    numbers = as_numbers(value, name)
    if not is_concrete(numbers) or numbers.ndim > 1:
        raise InputError(
            f"{name} of a prior must be a plain number, or a list of them; not traced."
        )
    numbers = np.asarray(numbers, float)
    if is_positive and not np.all(numbers > 0):
        raise InputError(f"{name} of a prior must be positive, but is {numbers}.")
    return tuple(numbers.tolist()) if numbers.ndim else float(numbers)


def normal(mean: Any, std: Any) -> Density:
    """The normal distribution with this mean and standard deviation.

    >>> round(float(jk.priors.normal(0.0, 1.0).log_prob(0.0)), 4)
    -0.9189
    """
    return Normal(_setting(mean, "The mean", is_positive=False), _setting(std, "The std"))


def log_normal(mean: Any, std: Any) -> Density:
    """The distribution of a value whose logarithm has this mean and standard deviation.

    >>> k = jk.gaussian(jk.positive(1.0, prior=jk.priors.log_normal(0.0, 1.0)))
    >>> round(float(jk.log_prior(k)), 4)
    -0.9189
    """
    return LogNormal(_setting(mean, "The mean", is_positive=False), _setting(std, "The std"))


def gamma(shape: Any, rate: Any) -> Density:
    """The gamma distribution, whose mean is `shape / rate`.

    >>> round(float(jk.priors.gamma(1.0, 1.0).log_prob(2.0)), 4)
    -2.0
    """
    return Gamma(_setting(shape, "The shape"), _setting(rate, "The rate"))
