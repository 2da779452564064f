"""Version 3 records of the kernels that `fit` makes, and of its encoding of a table."""

from typing import Any

from jaxkern._catalogue.categorical import Categorical
from jaxkern._fitting.kernels.columns import ClippedColumns, Columns
from jaxkern._fitting.kernels.envelopes import Growth, Line, Step
from jaxkern._fitting.kernels.mixed import Mixed
from jaxkern._parameters.stored import replace
from jaxkern._points.encoding import Column, Encoding
from jaxkern._storage.fields import Decoder, decoder

_COLUMNS = "kernel", "_numbers", "_labels", "_centre", "_width", "_gain"
_MIXED = "amplitudes", "lengthscale", "slopes", "_numbers", "_codes", "_labels"
_MAPS = "_centre", "_scale", "_quantiles", "_ranks"


def _with_encoding(*, model: Any, encoding: Any) -> Any:
    return replace(model, _encoding=encoding)


DECODERS: dict[str, Decoder] = {
    "categorical": decoder(Categorical, "lengthscale"),
    "fit.columns": decoder(Columns, *_COLUMNS),
    "fit.clipped_columns": decoder(ClippedColumns, *_COLUMNS),
    "fit.mixed": decoder(Mixed, *_MIXED, *_MAPS),
    "fit.line": decoder(Line, "bend", "unit"),
    "fit.step": decoder(Step, "place", "width"),
    "fit.growth": decoder(Growth, "rate", "unit", "knots", "coefficients", "step"),
    "encoding": decoder(Encoding, "columns", "intervals"),
    "encoding.column": decoder(Column, "name", "kind", "middle", "levels", "has_gaps", "cycles"),
    "model.with_encoding": _with_encoding,
}
