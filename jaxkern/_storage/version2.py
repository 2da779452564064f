"""The decoders that version 2 adds: models with reserved rows, and sample paths."""

from typing import Any

from jaxkern._parameters.stored import replace
from jaxkern._regression.sample_paths import SamplePaths
from jaxkern._storage.fields import Decoder, decoder


def _reserved(*, solution: Any, used: Any) -> Any:
    return replace(solution, used=used)


DECODERS: dict[str, Decoder] = {
    "solution.reserved": _reserved,
    "sample_paths": decoder(
        SamplePaths,
        "_kernel",
        "_mean",
        "_points",
        "_coefficients",
        "_prior",
        "_weights",
        "_outputs",
        "_columns",
    ),
}
