"""Matrix kernels: for several outputs that inform each other, and for vector fields."""

from jaxkern.outputs._coregional import coregional
from jaxkern.outputs._independent import independent
from jaxkern.outputs._transform import curl_free, divergence_free, transform

__all__ = ["coregional", "curl_free", "divergence_free", "independent", "transform"]
