"""The one table of what a file can hold: each kind of record, its class and its fields.

A record's fields are frozen once they are released, and the pinned sample files guard that. A field
of the class that is not listed must have its default, or be one of `_TRANSIENT`.
"""

import dataclasses
from typing import Any, NamedTuple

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
from jaxkern._catalogue.categorical import Categorical, Group
from jaxkern._catalogue.polyharmonic import Polyharmonic
from jaxkern._catalogue.profile import Profiled
from jaxkern._combinators import centering, inputs, invariance, normalization, series, weighting
from jaxkern._data.data import Data
from jaxkern._data.noise import Noise
from jaxkern._errors import InputError
from jaxkern._fitting.classify import Classifier
from jaxkern._fitting.kernels import envelopes
from jaxkern._fitting.kernels.columns import ClippedColumns, Columns
from jaxkern._fitting.kernels.mixed import Mixed
from jaxkern._fitting.kernels.months import MonthDay
from jaxkern._fitting.kernels.network import Beyond, Network
from jaxkern._fitting.proportional import Level
from jaxkern._fitting.varying_noise import BrokenLines
from jaxkern._inference.laplace.outputs import OutputsPosterior
from jaxkern._inference.laplace.skew import CorrectedPosterior
from jaxkern._inference.laplace.softmax import SoftmaxPosterior
from jaxkern._inference.trend import TrendPosterior
from jaxkern._kernel import algebra
from jaxkern._learning.summary import Summary
from jaxkern._linalg.cholesky import Triangle
from jaxkern._measurements.function import Function
from jaxkern._measurements.functionals import Functionals
from jaxkern._measurements.sets import Measurements
from jaxkern._model.history import History
from jaxkern._model.model import Component, Model
from jaxkern._model.predictive import ParameterDraws
from jaxkern._model.sample_paths import SamplePaths
from jaxkern._parameters.parameter import Parameter, Prior
from jaxkern._points.encoding import Column, Encoding
from jaxkern._points.grid import Grid
from jaxkern._points.named import NamedColumn
from jaxkern._points.ragged import Ragged
from jaxkern._trends.basis import ForEachOutput, OwnTrend, PolynomialTrend
from jaxkern._trends.covariates import Covariates
from jaxkern.control._controller import Controller
from jaxkern.control._plant import Plant
from jaxkern.features._fourier import Fourier
from jaxkern.features._projections import Mercer, NystromFeatures
from jaxkern.features._series import Taylor
from jaxkern.features._waves import Waves
from jaxkern.graphs._encoding import Graphs
from jaxkern.graphs._nodes import Diffusion, GraphMatern
from jaxkern.graphs._random_walk import RandomWalk
from jaxkern.graphs._shortest_path import ShortestPath
from jaxkern.graphs._weisfeiler_lehman import WeisfeilerLehman
from jaxkern.losses._censored import Censored
from jaxkern.losses._classes import Logistic, Softmax
from jaxkern.losses._corners import Hinge, Quantile
from jaxkern.losses._distribution import FromDistribution
from jaxkern.losses._gamma import Gamma
from jaxkern.losses._negative_binomial import NegativeBinomial
from jaxkern.losses._ordinal import Increasing, Ordinal
from jaxkern.losses._own import OwnLoss
from jaxkern.losses._poisson import Poisson
from jaxkern.losses._squared import Squared
from jaxkern.losses._student import StudentT
from jaxkern.manifolds._spd import LogEuclidean
from jaxkern.manifolds._surface import Surface
from jaxkern.manifolds._torus import Torus
from jaxkern.manifolds._zonal import Rotations, Sphere
from jaxkern.neural._activations import Erf, Relu
from jaxkern.neural._hermite import Activation
from jaxkern.neural._linear import Conv, Dense, Flatten, GlobalPool, Pool, Residual
from jaxkern.neural._tangent import Tangent
from jaxkern.neural._wide import Nngp, Ntk
from jaxkern.outputs._coregional import Coregional
from jaxkern.outputs._independent import Independent
from jaxkern.outputs._transform import CurlFree, DivergenceFree, Transformed
from jaxkern.pde._jets import Derivatives
from jaxkern.priors import _densities as priors
from jaxkern.solvers._conjugate_gradient import ConjugateGradient, IterativePosterior
from jaxkern.solvers._dense import Cholesky, Eigen
from jaxkern.solvers._kronecker.posterior import KroneckerPosterior
from jaxkern.solvers._kronecker.solver import Kronecker
from jaxkern.solvers._low_rank.nystrom import Nystrom, NystromPosterior
from jaxkern.solvers._low_rank.primal import Primal, PrimalPosterior
from jaxkern.solvers._posterior import ExactPosterior
from jaxkern.solvers._report import Report
from jaxkern.solvers._state_space.solver import StateSpace, StateSpacePosterior
from jaxkern.solvers._vecchia.landmarks import Landmarks
from jaxkern.solvers._vecchia.posterior import VecchiaPosterior
from jaxkern.solvers._vecchia.search import Neighbourhoods
from jaxkern.solvers._vecchia.solver import Vecchia
from jaxkern.strings._encoding import Strings
from jaxkern.strings._subsequence import Subsequence
from jaxkern.strings._substrings import Mismatch, Spectrum
from jaxkern.strings._weighted_degree import WeightedDegree

VERSION = 4
# Caches, and a mesh, which belongs to one machine. Each stands for this when it is read.
_TRANSIENT: dict[str, Any] = {
    "mesh": None,
    "tables": {},
    "columns": (),
    "nearest": None,
    "is_thawed": False,
}
_COLUMNS = "kernel numbers labels centre width gain"
_SPECTRAL = "eigenvalues eigenvectors nu lengthscale terms dimension"

# By the version that brought each. A field with a "?" came with version 4, and may be left out.
_TABLE: dict[int, dict[str, tuple[type, str]]] = {
    1: {
        "parameter": (Parameter, "raw low high frozen prior?"),
        "sum": (algebra.Sum, "terms"),
        "product": (algebra.Product, "factors"),
        "scaled": (algebra.Scaled, "scale kernel"),
        "power": (algebra.Power, "kernel exponent"),
        "constant": (algebra.Constant, ""),
        "gaussian": (radial.Gaussian, "lengthscale"),
        "rational_quadratic": (radial.RationalQuadratic, "lengthscale alpha"),
        "matern": (matern.Matern, "lengthscale nu"),
        "laplace": (columnwise.Laplace, "lengthscale"),
        "periodic": (columnwise.Periodic, "period lengthscale"),
        "cosine": (columnwise.Cosine, "frequency"),
        "linear": (dot_product.Linear, ""),
        "polynomial": (dot_product.Polynomial, "degree offset"),
        "geometric": (dot_product.Geometric, "degree"),
        "sobolev": (sobolev.Sobolev, "order interval"),
        "bessel_potential": (sobolev.BesselPotential, "order dimension"),
        "kernel": (custom.Custom, "function inner"),
        "exp": (series.Exponential, "kernel"),
        "power_series": (series.PowerSeries, "kernel coefficients"),
        "warp": (inputs.Warped, "kernel function"),
        "select": (inputs.Selected, "kernel columns form labels?"),
        "tensor": (inputs.Tensor, "factors"),
        "restrict": (weighting.Restricted, "kernel function"),
        "modulate": (weighting.Modulated, "kernel function"),
        "normalize": (normalization.Normalized, "kernel"),
        "center": (centering.Centered, "kernel measure"),
        "from_features": (featured.FromFeatures, "phi"),
        "from_integral": (constructions.FromIntegral, "phi measure"),
        "from_spectrum": (constructions.FromSpectrum, "density measure"),
        "from_hilbert_space": (constructions.FromHilbertSpace, "basis inner"),
        "features.taylor": (Taylor, "kernel degree"),
        "features.fourier": (Fourier, "kernel count dimension draws"),
        "features.nystrom": (NystromFeatures, "kernel measure"),
        "features.mercer": (Mercer, "kernel measure count"),
        "strings": (Strings, "rows letters"),
        "strings.spectrum": (Spectrum, "length"),
        "strings.mismatch": (Mismatch, "length mismatches alphabet"),
        "strings.weighted_degree": (WeightedDegree, "degree weights"),
        "strings.subsequence": (Subsequence, "length decay"),
        "graphs": (Graphs, "rows labels edges paths"),
        "graphs.weisfeiler_lehman": (WeisfeilerLehman, "depth weights"),
        "graphs.shortest_path": (ShortestPath, ""),
        "graphs.random_walk": (RandomWalk, "decay steps"),
        "graphs.diffusion": (Diffusion, "eigenvalues eigenvectors time"),
        "graphs.matern": (GraphMatern, _SPECTRAL),
        "manifolds.sphere": (Sphere, "nu lengthscale terms"),
        "manifolds.torus": (Torus, "nu lengthscale terms"),
        "manifolds.rotations": (Rotations, "nu lengthscale terms"),
        "manifolds.surface": (Surface, _SPECTRAL),
        "manifolds.spd": (LogEuclidean, "lengthscale"),
        "ragged": (Ragged, "values starts longest"),
        "measure": (measures.Measure, "nodes weights"),
        "measurements": (Measurements, "kinds chosen columns are_points?"),
        "functionals": (Functionals, "points weights data op width order column_orders outputs?"),
        "derivatives": (Derivatives, "terms"),
        "function": (Function, "kernel pieces columns"),
        "solvers.cholesky": (Cholesky, ""),
        "solvers.eigen": (Eigen, ""),
        "solvers.primal": (Primal, "levels?"),
        "solvers.conjugate_gradient": (
            ConjugateGradient,
            "tolerance max_steps variance_tolerance?",
        ),
        "solvers.nystrom": (Nystrom, "count points columns key learn_centers"),
        "triangle": (Triangle, "upper"),
        "report": (Report, "ok exact steps residual estimated?"),
        "classifier": (Classifier, "model link classes label_dtype"),
        "controller": (Controller, "model plant region"),
        "plant": (Plant, "drift actuation state_cost control_cost gain"),
    },
    2: {
        "sample_paths": (
            SamplePaths,
            "kernel mean points coefficients prior weights outputs columns",
        )
    },
    3: {
        "categorical": (Categorical, "lengthscale"),
        "polyharmonic": (Polyharmonic, "order"),
        "oscillator": (oscillator.Oscillator, "period quality"),
        "invariant": (invariance.Invariant, "kernel maps"),
        "outputs.coregional": (Coregional, "factor diagonal kernel"),
        "outputs.independent": (Independent, "kernels"),
        "outputs.transform": (Transformed, "kernel op"),
        "outputs.curl_free": (CurlFree, "kernel"),
        "outputs.divergence_free": (DivergenceFree, "kernel"),
        "outputs.trend": (ForEachOutput, "mix trend count"),
        "trend.function": (OwnTrend, "mix function"),
        "trend.polynomial": (PolynomialTrend, "mix degree centre scale nodes cardinal"),
        "priors.normal": (priors.Normal, "first second"),
        "priors.log_normal": (priors.LogNormal, "first second"),
        "priors.gamma": (priors.Gamma, "first second"),
        "losses.squared": (Squared, ""),
        "losses.logistic": (Logistic, ""),
        "losses.softmax": (Softmax, ""),
        "losses.poisson": (Poisson, ""),
        "losses.student_t": (StudentT, "df"),
        "losses.quantile": (Quantile, "smoothing level"),
        "losses.hinge": (Hinge, "smoothing"),
        "losses.function": (OwnLoss, "function shape"),
        "solvers.vecchia": (Vecchia, "neighbors key neighbourhoods? prepared?"),
        "fit.columns": (Columns, _COLUMNS),
        "fit.clipped_columns": (ClippedColumns, _COLUMNS),
        "fit.mixed": (
            Mixed,
            "amplitudes lengthscale slopes numbers codes labels centre scale quantiles ranks",
        ),
        "fit.line": (envelopes.Line, "bend unit"),
        "fit.step": (envelopes.Step, "place width"),
        "fit.growth": (envelopes.Growth, "rate unit knots coefficients step"),
        "encoding": (Encoding, "columns intervals"),
        "encoding.column": (Column, "name kind middle levels has_gaps cycles is_text? zone?"),
    },
    4: {
        "model": (
            Model,
            "kernel mean solver data noise loss trend posterior units outputs history columns "
            "encoding rows? draws? output_names?",
        ),
        "data": (Data, "points targets weights used errors?"),
        "noise": (Noise, "penalty log_factor?"),
        "parameter_draws": (ParameterDraws, "kernels ratios"),
        "fit.broken_lines": (BrokenLines, "knots values columns"),
        "fit.level": (Level, "kernel points coefficients offset is_log_variance"),
        "component": (Component, "model index"),
        "summary": (
            Summary,
            "parameters standard_errors trend_weights trend_errors degrees_of_freedom "
            "restricted_log_likelihood log_likelihood notes title trend_labels",
        ),
        "group": (Group, ""),
        "encoding.named": (NamedColumn, "name kind middle levels is_text is_closed"),
        "trend.covariates": (Covariates, "names places levels"),
        "grid": (Grid, "axes gaps names"),
        "solvers.kronecker": (Kronecker, "probes"),
        "posterior.kronecker": (KroneckerPosterior, "report coefficients"),
        "parameter.increasing": (Increasing, "raw low high frozen prior starts_at_zero"),
        "losses.negative_binomial": (NegativeBinomial, "dispersion"),
        "losses.gamma": (Gamma, "shape"),
        "losses.ordinal": (Ordinal, "levels cuts"),
        "losses.censored": (Censored, ""),
        "losses.distribution": (FromDistribution, "function inner"),
        "features.waves": (Waves, "kernel count dimension draws"),
        "posterior.corrected": (CorrectedPosterior, "report mode corrected"),
        "history": (History, "values count penalty_note? penalty_limits?"),
        "prior": (Prior, "distribution"),
        "solvers.state_space": (StateSpace, ""),
        "posterior.exact": (ExactPosterior, "report coefficients"),
        "posterior.iterative": (IterativePosterior, "report coefficients"),
        "posterior.state_space": (StateSpacePosterior, "report coefficients"),
        "posterior.primal": (PrimalPosterior, "report weights spread coefficients levels?"),
        "posterior.nystrom": (
            NystromPosterior,
            "report coefficients points prior posterior penalty",
        ),
        "posterior.vecchia": (VecchiaPosterior, "report landmarks precision landmark_weights"),
        "posterior.trend": (TrendPosterior, "report inner trend start shift precision"),
        "posterior.outputs": (OutputsPosterior, "report parts targets weights"),
        "posterior.softmax": (
            SoftmaxPosterior,
            "report parts targets weights trend shared_weights precision",
        ),
        "fit.month_day": (MonthDay, "unit origin"),
        "fit.network": (Network, "weights biases embeddings centre scale numbers codes"),
        "fit.beyond": (Beyond, "low high scale"),
        "landmarks": (Landmarks, "points is_used prior"),
        "neighbourhoods": (Neighbourhoods, "order places spacing"),
        "radial": (Profiled, "lengthscale function inner"),
        "neural.nngp": (Nngp, "layers"),
        "neural.ntk": (Ntk, "layers"),
        "neural.tangent": (Tangent, "network"),
        "neural.dense": (Dense, "weight_std bias_std"),
        "neural.conv": (Conv, "weight_std bias_std size"),
        "neural.relu": (Relu, ""),
        "neural.erf": (Erf, ""),
        "neural.activation": (Activation, "function"),
        "neural.residual": (Residual, "layers"),
        "neural.flatten": (Flatten, ""),
        "neural.pool": (Pool, "size"),
        "neural.global_pool": (GlobalPool, ""),
    },
}


class Kind(NamedTuple):
    """A row of the table. In a file a field has its name less any leading underscore."""

    name: str
    cls: type
    fields: list[str]
    version: int

    def written(self, thing: Any) -> tuple[dict[str, Any], int]:
        """The fields of its record, as they are stored, and the earliest version that has them."""
        found, version = {}, self.version
        for field in dataclasses.fields(self.cls):
            name, value = field.name.lstrip("_"), vars(thing)[field.name]
            if name in self.fields:
                found[name] = value
            elif type(value) is not type(field.default) or value != field.default:
                if f"{name}?" in self.fields:
                    found[name], version = value, 4
                elif name not in _TRANSIENT:
                    raise InputError(f"A file has no place for the {name} of a {self.name}.")
        return found, version

    def read(self, **given: Any) -> Any:
        """No constructor runs, so nothing is rounded again."""
        listed = {name.rstrip("?") for name in self.fields}
        if not listed.intersection(self.fields) <= given.keys() <= listed:
            raise ValueError(f"a {self.name} has the fields {list(given)}, not {self.fields}")
        thing: Any = object.__new__(self.cls)
        for field in dataclasses.fields(self.cls):
            name = field.name.lstrip("_")
            vars(thing)[field.name] = given.get(name, _TRANSIENT.get(name, field.default))
        return thing


KINDS = {
    name: Kind(name, cls, fields.split(), version)
    for version, rows in _TABLE.items()
    for name, (cls, fields) in rows.items()
}
KIND_OF = {kind.cls: kind for kind in KINDS.values()}
