"""The order ν of a Matérn kernel, on any space."""

import math
from typing import Any

import numpy as np

from jaxkern._parameters.parameter import Parameter, positive_number
from jaxkern._parameters.stored import Split
from jaxkern._runtime.tracing import is_concrete


def is_heat(nu: Any) -> bool:
    return isinstance(nu, float) and nu == math.inf


def stored_order(nu: Any) -> Any:
    """ν as a kernel holds it: structure, unless it is marked as learnable or is traced."""
    if is_heat(nu):
        return Split(math.inf)
    order = positive_number(nu, "nu")
    given = nu.raw if isinstance(nu, Parameter) else nu
    is_learnable = isinstance(nu, Parameter) and not nu.frozen
    return order if is_learnable or not is_concrete(given) else Split(float(np.asarray(given)))


def smoothness(nu: Any) -> float:
    """The highest whole order below ν, up to which derivatives exist; unbounded if ν is traced."""
    return float(np.ceil(np.asarray(nu))) - 1 if is_concrete(nu) else math.inf
