"""Kernel features as a scikit-learn transformer."""

from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Array
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state

from jaxkern import features
from jaxkern._catalogue.featured import FeatureMap
from jaxkern._errors import InputError
from jaxkern._kernel.base import Kernel
from jaxkern._measurements.evaluation import gram_product, measure
from jaxkern._measurements.gram import checked_sets, finite
from jaxkern._points.conversion import as_points, whole_number
from jaxkern._points.coordinates import as_matrix
from jaxkern._points.frames import column_names, match_columns
from jaxkern._points.precision import cast, working_dtype
from jaxkern._points.sets import Points, conform, count, take
from jaxkern._runtime.compilation import compiled
from jaxkern.features._projections import NystromFeatures
from jaxkern.sklearn._estimator import KernelEstimator, gaussian_for, with_x64


class KernelFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, KernelEstimator):
    """Features φ(x) with φ(x)·φ(y) ≈ k(x, y), for any linear model to follow.

    Args:
        kernel: `None` is a Gaussian scaled to the columns. Search its parameters as
            `kernel__<path>`, with paths from `jk.parameters`.
        count: The number of features. Nyström's are at most one for each training row.
        method: `"nystrom"`, on random training rows, for any kernel; or `"fourier"`, for a
            built-in stationary one.
        random_state: The source of the draw, as everywhere in scikit-learn.

    Attributes:
        kernel_ (Kernel): The kernel, as used.
        features_ (Callable): The map from `jk.features`.

    >>> from jaxkern.sklearn import KernelFeatures
    >>> Phi = KernelFeatures(jk.gaussian(), count=2).fit_transform([[0.0], [1.0]])
    >>> round(float(Phi[0] @ Phi[1]), 4)
    0.6065
    """

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        count: int = 100,
        method: str = "nystrom",
        random_state: Any = None,
    ):
        self.kernel = kernel
        self.count = count
        self.method = method
        self.random_state = random_state

    @with_x64
    def fit(self, X: Any, y: Any = None) -> Self:
        """Draw the centres or frequencies. `y` is not used."""
        if self.method not in ("nystrom", "fourier"):
            raise InputError(f'method must be "nystrom" or "fourier", not {self.method!r}.')
        size, X = whole_number(self.count, "count", 1), self._points(X, reset=True)
        columns, X = column_names(X), as_points(X)
        k = gaussian_for(X) if self.kernel is None else self._given_kernel()
        generator = check_random_state(self.random_state)
        if self.method == "nystrom":
            size = min(size, count(X))
            phi = features.nystrom(k, take(X, np.sort(generator.permutation(count(X))[:size])))
        else:
            dimension = as_matrix(take(X, np.arange(1)), np.dtype(float)).shape[1]
            key = jax.random.key(generator.randint(2**31 - 1))
            phi = features.fourier(k, size, dimension, key=key)
        self.kernel_, self.features_ = k, phi
        is_nystrom = isinstance(phi, NystromFeatures)  # Its eigendecomposition is done once, here.
        self._whitening = np.asarray(_whitening(phi, working_dtype(X))) if is_nystrom else None
        self._columns, self._n_features_out = columns, size
        return self

    @with_x64
    def transform(self, X: Any) -> np.ndarray:
        """The features of m points, of shape `(m, count)`."""
        X = self._points(X)
        _, points, _, dtype = checked_sets(self.kernel_, X, None)
        points = match_columns(points, column_names(X), self._columns, "X")
        whitening = getattr(self, "_whitening", None)  # An older pickle has none.
        return np.array(
            finite(_table(self.features_, whitening, points, dtype), self.kernel_, X=points)
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


@compiled
def _whitening(phi: Any, dtype: np.dtype) -> Array:
    return cast(phi, dtype).combinations(dtype)


@compiled
def _table(phi: FeatureMap, whitening: Any, X: Points, dtype: np.dtype) -> Array:
    phi, X = cast((phi, X), dtype)
    if not isinstance(phi, NystromFeatures):
        return measure(phi.feature_function(dtype), X, dtype)
    if whitening is None or whitening.dtype != dtype:  # The dtype decides which eigenvalues are 0.
        whitening = phi.combinations(dtype)
    nodes = phi.expansion_nodes
    return gram_product(phi.kernel, conform(X, nodes, "X", "the training data"), nodes, whitening)
