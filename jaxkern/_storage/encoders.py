"""How each built-in class is written, in the current version of the format."""

from jaxkern import measures
from jaxkern._catalogue import (
    columnwise,
    constructions,
    custom,
    dot_product,
    featured,
    matern,
    oscillator,
    radial,
    sobolev,
)
from jaxkern._catalogue.categorical import Categorical
from jaxkern._catalogue.polyharmonic import Polyharmonic
from jaxkern._combinators import centering, inputs, invariance, normalization, series, weighting
from jaxkern._fitting.kernels.columns import ClippedColumns, Columns
from jaxkern._fitting.kernels.envelopes import Growth, Line, Step
from jaxkern._fitting.kernels.mixed import Mixed
from jaxkern._kernel import algebra
from jaxkern._measurements.function import Function
from jaxkern._parameters.parameter import Parameter
from jaxkern._points.encoding import Column, Encoding
from jaxkern._points.ragged import Ragged
from jaxkern._storage import model_encoders, output_encoders
from jaxkern._storage.fields import Encoder, Record, encoder
from jaxkern.features._fourier import Fourier
from jaxkern.features._projections import Mercer, Nystrom
from jaxkern.features._series import Taylor
from jaxkern.graphs._encoding import Graphs
from jaxkern.graphs._nodes import Diffusion, GraphMatern
from jaxkern.graphs._random_walk import RandomWalk
from jaxkern.graphs._shortest_path import ShortestPath
from jaxkern.graphs._weisfeiler_lehman import WeisfeilerLehman
from jaxkern.manifolds._spd import LogEuclidean
from jaxkern.manifolds._surface import Surface
from jaxkern.manifolds._torus import Torus
from jaxkern.manifolds._zonal import Rotations, Sphere
from jaxkern.pde._jets import Derivatives
from jaxkern.priors import _densities as priors
from jaxkern.strings._encoding import Strings
from jaxkern.strings._subsequence import Subsequence
from jaxkern.strings._substrings import Mismatch, Spectrum
from jaxkern.strings._weighted_degree import WeightedDegree

_COLUMNS = "kernel", "_numbers", "_labels", "_centre", "_width", "_gain"
_MIXED = "amplitudes", "lengthscale", "slopes", "_numbers", "_codes", "_labels"
_MAPS = "_centre", "_scale", "_quantiles", "_ranks"


def _parameter(parameter: Parameter) -> Record:
    record = encoder("parameter", "raw", "low", "high", "frozen", unsaved=("prior",))(parameter)
    if parameter.prior is None:
        return record
    return Record("parameter.with_prior", parameter=record, prior=parameter.prior.distribution)


ENCODERS: dict[type, Encoder] = {
    Parameter: _parameter,
    priors.Normal: encoder("priors.normal", "first", "second"),
    priors.LogNormal: encoder("priors.log_normal", "first", "second"),
    priors.Gamma: encoder("priors.gamma", "first", "second"),
    Categorical: encoder("categorical", "lengthscale"),
    Columns: encoder("fit.columns", *_COLUMNS),
    ClippedColumns: encoder("fit.clipped_columns", *_COLUMNS),
    Mixed: encoder("fit.mixed", *_MIXED, *_MAPS),
    Line: encoder("fit.line", "bend", "unit"),
    Step: encoder("fit.step", "place", "width"),
    Growth: encoder("fit.growth", "rate", "unit", "knots", "coefficients", "step"),
    Encoding: encoder("encoding", "columns", "intervals"),
    Column: encoder("encoding.column", "name", "kind", "middle", "levels", "has_gaps", "cycles"),
    Polyharmonic: encoder("polyharmonic", "order"),
    algebra.Sum: encoder("sum", "terms"),
    algebra.Product: encoder("product", "factors"),
    algebra.Scaled: encoder("scaled", "scale", "kernel"),
    algebra.Power: encoder("power", "kernel", "exponent"),
    algebra.Constant: encoder("constant"),
    radial.Gaussian: encoder("gaussian", "lengthscale"),
    radial.RationalQuadratic: encoder("rational_quadratic", "lengthscale", "alpha"),
    matern.Matern: encoder("matern", "lengthscale", "nu"),
    columnwise.Laplace: encoder("laplace", "lengthscale"),
    columnwise.Periodic: encoder("periodic", "period", "lengthscale"),
    columnwise.Cosine: encoder("cosine", "frequency"),
    oscillator.Oscillator: encoder("oscillator", "period", "quality"),
    dot_product.Linear: encoder("linear"),
    dot_product.Polynomial: encoder("polynomial", "degree", "offset"),
    dot_product.Geometric: encoder("geometric", "degree"),
    sobolev.Sobolev: encoder("sobolev", "order", "interval"),
    sobolev.BesselPotential: encoder("bessel_potential", "order", "dimension"),
    custom.Custom: encoder("kernel", "function", "_inner"),
    series.Exponential: encoder("exp", "kernel"),
    series.PowerSeries: encoder("power_series", "kernel", "coefficients"),
    inputs.Warped: encoder("warp", "kernel", "function"),
    inputs.Selected: encoder("select", "kernel", "columns", "_form"),
    inputs.Tensor: encoder("tensor", "factors"),
    invariance.Invariant: encoder("invariant", "kernel", "maps"),
    weighting.Restricted: encoder("restrict", "kernel", "function"),
    weighting.Modulated: encoder("modulate", "kernel", "function"),
    normalization.Normalized: encoder("normalize", "kernel"),
    centering.Centered: encoder("center", "kernel", "_measure"),
    featured.FromFeatures: encoder("from_features", "phi"),
    constructions.FromIntegral: encoder("from_integral", "phi", "_measure"),
    constructions.FromSpectrum: encoder("from_spectrum", "density", "_measure"),
    constructions.FromHilbertSpace: encoder("from_hilbert_space", "basis", "inner"),
    Taylor: encoder("features.taylor", "kernel", "degree"),
    Fourier: encoder("features.fourier", "kernel", "count", "dimension", "_draws"),
    Nystrom: encoder("features.nystrom", "kernel", "_measure"),
    Mercer: encoder("features.mercer", "kernel", "_measure", "count"),
    Strings: encoder("strings", "rows", "letters", unsaved=("tables",)),
    Spectrum: encoder("strings.spectrum", "length"),
    Mismatch: encoder("strings.mismatch", "length", "mismatches", "alphabet"),
    WeightedDegree: encoder("strings.weighted_degree", "degree", "weights"),
    Subsequence: encoder("strings.subsequence", "length", "decay"),
    Graphs: encoder("graphs", "rows", "labels", "edges", "paths", unsaved=("tables",)),
    WeisfeilerLehman: encoder("graphs.weisfeiler_lehman", "depth", "weights"),
    ShortestPath: encoder("graphs.shortest_path"),
    RandomWalk: encoder("graphs.random_walk", "decay", "steps"),
    Diffusion: encoder("graphs.diffusion", "_eigenvalues", "_eigenvectors", "time"),
    GraphMatern: encoder(
        "graphs.matern", "_eigenvalues", "_eigenvectors", "nu", "lengthscale", "terms", "_dimension"
    ),
    Sphere: encoder("manifolds.sphere", "nu", "lengthscale", "terms"),
    Torus: encoder("manifolds.torus", "nu", "lengthscale", "terms"),
    Rotations: encoder("manifolds.rotations", "nu", "lengthscale", "terms"),
    Surface: encoder(
        "manifolds.surface",
        "_eigenvalues",
        "_eigenvectors",
        "nu",
        "lengthscale",
        "terms",
        "_dimension",
    ),
    LogEuclidean: encoder("manifolds.spd", "lengthscale"),
    Ragged: encoder("ragged", "values", "starts", "longest"),
    measures.Measure: encoder("measure", "nodes", "weights", unsaved=("_columns",)),
    Derivatives: encoder("derivatives", "terms"),
    Function: encoder("function", "kernel", "_pieces", "_columns"),
    **model_encoders.ENCODERS,
    **output_encoders.ENCODERS,
}
