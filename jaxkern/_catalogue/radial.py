"""The Gaussian and rational quadratic kernels."""

from typing import Any

from jaxtyping import Array

from jaxkern._catalogue.stationary import Radial
from jaxkern._kernel.base import Kernel
from jaxkern._parameters.parameter import constrained, positive_number
from jaxkern._runtime.arithmetic import exp, log1p


class Gaussian(Radial):
    """exp(−r²/2)."""

    printed_name = "gaussian"

    def _profile(self, total: Array) -> Array:
        return exp(-0.5 * total)


class RationalQuadratic(Radial):
    """(1 + r²/(2 alpha))^(−alpha)."""

    alpha: Any
    printed_name = "rational_quadratic"

    def _profile(self, total: Array) -> Array:
        return exp(-self.alpha * log1p(total * (0.5 / self.alpha)))


def gaussian(lengthscale: Any = 1.0) -> Kernel:
    """The Gaussian kernel, also called RBF or squared exponential, for very smooth functions.

    Its value is exp(−r²/2), with r = ‖(x − y)/lengthscale‖. `lengthscale` is one number, or one for
    each column.

    >>> round(float(jk.gaussian()(0.0, 1.0)), 4)
    0.6065
    """
    return Gaussian(constrained(lengthscale, "lengthscale", 0.0))


def rational_quadratic(lengthscale: Any = 1.0, alpha: Any = 1.0) -> Kernel:
    """A mixture of Gaussian kernels of many lengthscales. A smaller `alpha` widens the mixture.

    Its value is (1 + r²/(2 alpha))^(−alpha), with r = ‖(x − y)/lengthscale‖.

    >>> round(float(jk.rational_quadratic()(0.0, 1.0)), 4)
    0.6667
    """
    scale = constrained(lengthscale, "lengthscale", 0.0)
    return RationalQuadratic(scale, positive_number(alpha, "alpha"))
