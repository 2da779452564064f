"""Version 3 records of matrix kernels and what measures them."""

from typing import Any

from jaxkern._combinators.invariance import Invariant
from jaxkern._measurements.sets import Measurements
from jaxkern._parameters.stored import replace
from jaxkern._regression.trend.basis import ForEachOutput
from jaxkern._storage.fields import Decoder, decoder
from jaxkern.outputs._coregional import Coregional
from jaxkern.outputs._independent import Independent
from jaxkern.outputs._transform import CurlFree, DivergenceFree, Transformed


def _of_vector(*, functionals: Any, outputs: Any) -> Any:
    return replace(functionals, outputs=outputs)


def _points(*, points: Any, outputs: Any) -> Any:
    return Measurements.of_points(points, outputs)


DECODERS: dict[str, Decoder] = {
    "invariant": decoder(Invariant, "kernel", "maps"),
    "outputs.coregional": decoder(Coregional, "factor", "diagonal", "kernel"),
    "outputs.independent": decoder(Independent, "kernels"),
    "outputs.transform": decoder(Transformed, "kernel", "op"),
    "outputs.curl_free": decoder(CurlFree, "kernel"),
    "outputs.divergence_free": decoder(DivergenceFree, "kernel"),
    "outputs.trend": decoder(ForEachOutput, "mix", "trend", "count"),
    "outputs.functionals": _of_vector,
    "outputs.points": _points,
}
