"""The network whose features a deep kernel compares, and the range that it was trained on."""

import itertools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._fitting.kernels.columns import levelled
from jaxkern._parameters.parameter import fixed
from jaxkern._parameters.stored import Natural
from jaxkern._points.coordinates import as_vector
from jaxkern._runtime.arithmetic import dot

_WIDTHS, _EMBEDDED = (256, 256, 256, 8), 8
_REACH = 8.0  # In deviations. A number levels off there, so that an extreme cell stays in range.
_SCALE_OF_CODES = 0.1  # The very next code is wholly new.


class Network(Natural):
    """Layers of SiLU units on the standardised numbers, and on a vector for each category."""

    weights: Any
    biases: Any
    embeddings: Any  # For each column of codes, a row for each code from −1, which is a gap.
    _centre: Any
    _scale: Any
    numbers: tuple[int, ...] = eqx.field(static=True)
    codes: tuple[int, ...] = eqx.field(static=True)

    @classmethod
    def start(
        cls, X: np.ndarray, numbers: tuple[int, ...], codes: tuple[int, ...], generator: Any
    ) -> "Network":
        """In float32, for numbers that are standardised already."""
        draw = lambda size, *shape: generator.uniform(-size, size, shape).astype(np.float32)
        sizes = list(itertools.pairwise([len(numbers) + _EMBEDDED * len(codes), *_WIDTHS]))
        weights = tuple(draw(m**-0.5, m, n) for m, n in sizes)
        biases = tuple(draw(m**-0.5, n) for m, n in sizes)
        embeddings = tuple(draw(0.3, int(X[:, j].max()) + 2, _EMBEDDED) for j in codes)
        units = (fixed(np.full(len(numbers), value, np.float32)) for value in (0, 1))
        fields: Any = weights, biases, embeddings, *units, numbers, codes
        return cls(*fields)

    def __call__(self, x: Any) -> Float[Array, " features"]:
        x = as_vector(x)
        z = (x[np.array(self.numbers, int)] - self._centre) / self._scale
        vectors = [
            jnp.take(table, x[j].astype(np.int32) + 1, axis=0, fill_value=0)  # 0 if it is new.
            for j, table in zip(self.codes, self.embeddings, strict=True)
        ]
        h = jnp.concatenate([_REACH * levelled(z / _REACH), *vectors])
        for weights, biases in zip(self.weights[:-1], self.biases[:-1], strict=True):
            h = jax.nn.silu(dot(h, weights) + biases)
        return dot(h, self.weights[-1]) + self.biases[-1]

    def __repr__(self) -> str:
        return f"[a network that learned {len(self.biases[-1])} features]"


class Beyond(Natural):
    """For each column, 0 within the range of training, and from there towards ±1."""

    _low: Any
    _high: Any
    _scale: Any

    @classmethod
    def of(cls, X: np.ndarray, scales: np.ndarray, codes: tuple[int, ...]) -> "Beyond":
        scales = np.where(np.isin(np.arange(len(scales)), codes), _SCALE_OF_CODES, scales)
        return cls(*map(fixed, (X.min(axis=0), X.max(axis=0), scales)))

    def __call__(self, x: Any) -> Float[Array, " columns"]:
        x = as_vector(x)
        return jnp.tanh((x - jnp.clip(x, self._low, self._high)) / self._scale)

    def __repr__(self) -> str:
        return "[how far each column is outside its range in training]"
