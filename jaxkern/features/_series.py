"""Features from power series."""

import equinox as eqx
import numpy as np

from jaxkern._catalogue.dot_product import geometric
from jaxkern._catalogue.featured import FeatureMap, Features
from jaxkern._errors import InputError
from jaxkern._kernel.base import Kernel, require_scalar_kernel
from jaxkern._parameters.printing import call
from jaxkern._points.conversion import whole_number
from jaxkern.features._explicit import Expansion, without_features


class Taylor(FeatureMap):
    """The explicit features of a kernel whose power series are cut at `degree`."""

    degree: int = eqx.field(static=True)

    def feature_function(self, dtype: np.dtype) -> Features:
        return Expansion(dtype, self.degree).features(self.kernel)

    def __repr__(self) -> str:
        return call("taylor", self.kernel, self.degree)


def taylor(k: Kernel, degree: int) -> FeatureMap:
    """The features of `k` with each of its power series cut after `degree`, in any dimension.

    For the Gaussian on a line they are exp(−x²/2) xᵗ/√t!, and in d dimensions there are
    C(d + degree, d). It also expands `exp`, `power_series`, the dot product kernels, and anything
    that the combinators make from these. It is accurate near the origin.

    >>> phi = jk.features.taylor(jk.gaussian(), 10)
    >>> round(float(phi(0.0) @ phi(1.0)), 4)
    0.6065
    """
    if (part := without_features(require_scalar_kernel(k, "taylor"), as_series=True)) is not None:
        raise InputError(
            f"{part} has no known power series in the points, so it has no Taylor features. "
            "jk.features.nystrom gives features for any kernel."
        )
    return Taylor(k, whole_number(degree, "degree"))


def monomials(degree: int) -> FeatureMap:
    """All C(d + degree, d) monomials up to `degree`, by rising degree: (1, x, x², …) on a line.

    Each carries the root of its multinomial coefficient, so that they give `jk.geometric(degree)`.

    >>> jk.features.monomials(3)(2.0).tolist()
    [1.0, 2.0, 4.0, 8.0]
    """
    return taylor(geometric(whole_number(degree, "degree")), degree)
