"""How matrix kernels are written, and the measurements that may be of a vector function."""

from jaxkern._measurements.functionals import Functionals
from jaxkern._measurements.sets import Measurements, plain_points
from jaxkern._parameters.stored import replace
from jaxkern._regression.trend.basis import ForEachOutput
from jaxkern._storage.fields import Encoder, Record, encoder
from jaxkern.outputs._coregional import Coregional
from jaxkern.outputs._independent import Independent
from jaxkern.outputs._transform import CurlFree, DivergenceFree, Transformed


def _measurements(X: Measurements) -> Record:
    if X.are_points:
        return Record("outputs.points", points=plain_points(X), outputs=X.outputs)
    return encoder("measurements", "kinds", "chosen", "columns")(X)


def _functionals(kind: Functionals) -> Record:
    fields = "points", "weights", "data", "op", "width", "order", "column_orders"
    record = encoder("functionals", *fields)(replace(kind, outputs=()))
    if not kind.outputs:
        return record
    return Record("outputs.functionals", functionals=record, outputs=kind.outputs)


ENCODERS: dict[type, Encoder] = {
    Coregional: encoder("outputs.coregional", "factor", "diagonal", "kernel"),
    Independent: encoder("outputs.independent", "kernels"),
    Transformed: encoder("outputs.transform", "kernel", "op"),
    CurlFree: encoder("outputs.curl_free", "kernel"),
    DivergenceFree: encoder("outputs.divergence_free", "kernel"),
    ForEachOutput: encoder("outputs.trend", "mix", "trend", "count"),
    Measurements: _measurements,
    Functionals: _functionals,
}
