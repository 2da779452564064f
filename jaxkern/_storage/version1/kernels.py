"""Version 1 records of parameters, kernels, feature maps, points and functions."""

from typing import Any

from jaxkern import measures
from jaxkern._catalogue import (
    columnwise,
    constructions,
    custom,
    dot_product,
    featured,
    matern,
    radial,
    sobolev,
)
from jaxkern._combinators import centering, inputs, normalization, series, weighting
from jaxkern._kernel import algebra
from jaxkern._measurements.function import Function
from jaxkern._measurements.functionals import Functionals
from jaxkern._measurements.sets import Measurements
from jaxkern._parameters.parameter import Parameter
from jaxkern._points.ragged import Ragged
from jaxkern._storage.fields import Decoder, assemble, decoder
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
from jaxkern.strings._encoding import Strings
from jaxkern.strings._subsequence import Subsequence
from jaxkern.strings._substrings import Mismatch, Spectrum
from jaxkern.strings._weighted_degree import WeightedDegree


def _strings(*, rows: Any, letters: Ragged) -> Strings:
    return assemble(Strings, rows=rows, tables={}, letters=letters)


def _graphs(*, rows: Any, labels: Ragged, edges: Ragged, paths: Ragged | None) -> Graphs:
    return assemble(Graphs, rows=rows, tables={}, labels=labels, edges=edges, paths=paths)


DECODERS: dict[str, Decoder] = {
    "parameter": decoder(Parameter, "raw", "low", "high", "frozen"),
    "sum": decoder(algebra.Sum, "terms"),
    "product": decoder(algebra.Product, "factors"),
    "scaled": decoder(algebra.Scaled, "scale", "kernel"),
    "power": decoder(algebra.Power, "kernel", "exponent"),
    "constant": decoder(algebra.Constant),
    "gaussian": decoder(radial.Gaussian, "lengthscale"),
    "rational_quadratic": decoder(radial.RationalQuadratic, "lengthscale", "alpha"),
    "matern": decoder(matern.Matern, "lengthscale", "nu"),
    "laplace": decoder(columnwise.Laplace, "lengthscale"),
    "periodic": decoder(columnwise.Periodic, "period", "lengthscale"),
    "cosine": decoder(columnwise.Cosine, "frequency"),
    "linear": decoder(dot_product.Linear),
    "polynomial": decoder(dot_product.Polynomial, "degree", "offset"),
    "geometric": decoder(dot_product.Geometric, "degree"),
    "sobolev": decoder(sobolev.Sobolev, "order", "interval"),
    "bessel_potential": decoder(sobolev.BesselPotential, "order", "dimension"),
    "kernel": decoder(custom.Custom, "function", "_inner"),
    "exp": decoder(series.Exponential, "kernel"),
    "power_series": decoder(series.PowerSeries, "kernel", "coefficients"),
    "warp": decoder(inputs.Warped, "kernel", "function"),
    "select": decoder(inputs.Selected, "kernel", "columns", "_form"),
    "tensor": decoder(inputs.Tensor, "factors"),
    "restrict": decoder(weighting.Restricted, "kernel", "function"),
    "modulate": decoder(weighting.Modulated, "kernel", "function"),
    "normalize": decoder(normalization.Normalized, "kernel"),
    "center": decoder(centering.Centered, "kernel", "_measure"),
    "from_features": decoder(featured.FromFeatures, "phi"),
    "from_integral": decoder(constructions.FromIntegral, "phi", "_measure"),
    "from_spectrum": decoder(constructions.FromSpectrum, "density", "_measure"),
    "from_hilbert_space": decoder(constructions.FromHilbertSpace, "basis", "inner"),
    "features.taylor": decoder(Taylor, "kernel", "degree"),
    "features.fourier": decoder(Fourier, "kernel", "count", "dimension", "_draws"),
    "features.nystrom": decoder(Nystrom, "kernel", "_measure"),
    "features.mercer": decoder(Mercer, "kernel", "_measure", "count"),
    "strings": _strings,
    "strings.spectrum": decoder(Spectrum, "length"),
    "strings.mismatch": decoder(Mismatch, "length", "mismatches", "alphabet"),
    "strings.weighted_degree": decoder(WeightedDegree, "degree", "weights"),
    "strings.subsequence": decoder(Subsequence, "length", "decay"),
    "graphs": _graphs,
    "graphs.weisfeiler_lehman": decoder(WeisfeilerLehman, "depth", "weights"),
    "graphs.shortest_path": decoder(ShortestPath),
    "graphs.random_walk": decoder(RandomWalk, "decay", "steps"),
    "graphs.diffusion": decoder(Diffusion, "_eigenvalues", "_eigenvectors", "time"),
    "graphs.matern": decoder(
        GraphMatern, "_eigenvalues", "_eigenvectors", "nu", "lengthscale", "terms", "_dimension"
    ),
    "manifolds.sphere": decoder(Sphere, "nu", "lengthscale", "terms"),
    "manifolds.torus": decoder(Torus, "nu", "lengthscale", "terms"),
    "manifolds.rotations": decoder(Rotations, "nu", "lengthscale", "terms"),
    "manifolds.surface": decoder(
        Surface, "_eigenvalues", "_eigenvectors", "nu", "lengthscale", "terms", "_dimension"
    ),
    "manifolds.spd": decoder(LogEuclidean, "lengthscale"),
    "ragged": decoder(Ragged, "values", "starts", "longest"),
    "measure": decoder(measures.Measure, "nodes", "weights"),
    "measurements": decoder(Measurements, "kinds", "chosen", "columns"),
    "functionals": decoder(
        Functionals, "points", "weights", "data", "op", "width", "order", "column_orders"
    ),
    "derivatives": decoder(Derivatives, "terms"),
    "function": decoder(Function, "kernel", "_pieces", "_columns"),
}
