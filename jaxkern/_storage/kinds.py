"""The classes that a file may hold, under names that never change.

A field is recorded under its attribute name, less any leading underscore. So changing the fields
of a class here changes the format, and needs a new version and a migration.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

from jaxkern import measures, solvers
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
from jaxkern._fitting.classify import Classifier
from jaxkern._kernel import algebra
from jaxkern._linalg.cholesky import Triangle
from jaxkern._measurements.function import Function
from jaxkern._measurements.functionals import Functionals
from jaxkern._measurements.sets import Measurements
from jaxkern._parameters.parameter import Parameter
from jaxkern._points.ragged import Ragged
from jaxkern._regression.model import Model
from jaxkern.control._controller import Controller
from jaxkern.control._plant import Plant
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
from jaxkern.solvers._conjugate_gradient import IterativeSolution
from jaxkern.solvers._dense import DenseSolution
from jaxkern.solvers._nystrom import CentredSolution
from jaxkern.solvers._primal import PrimalSolution
from jaxkern.solvers._solution import Report
from jaxkern.strings._encoding import Strings
from jaxkern.strings._subsequence import Subsequence
from jaxkern.strings._substrings import Mismatch, Spectrum
from jaxkern.strings._weighted_degree import WeightedDegree

CLASSES: dict[str, type] = {
    "parameter": Parameter,
    "sum": algebra.Sum,
    "product": algebra.Product,
    "scaled": algebra.Scaled,
    "power": algebra.Power,
    "constant": algebra.Constant,
    "gaussian": radial.Gaussian,
    "rational_quadratic": radial.RationalQuadratic,
    "matern": matern.Matern,
    "laplace": columnwise.Laplace,
    "periodic": columnwise.Periodic,
    "cosine": columnwise.Cosine,
    "linear": dot_product.Linear,
    "polynomial": dot_product.Polynomial,
    "geometric": dot_product.Geometric,
    "sobolev": sobolev.Sobolev,
    "bessel_potential": sobolev.BesselPotential,
    "kernel": custom.Custom,
    "exp": series.Exponential,
    "power_series": series.PowerSeries,
    "warp": inputs.Warped,
    "select": inputs.Selected,
    "tensor": inputs.Tensor,
    "restrict": weighting.Restricted,
    "modulate": weighting.Modulated,
    "normalize": normalization.Normalized,
    "center": centering.Centered,
    "from_features": featured.FromFeatures,
    "from_integral": constructions.FromIntegral,
    "from_spectrum": constructions.FromSpectrum,
    "from_hilbert_space": constructions.FromHilbertSpace,
    "features.taylor": Taylor,
    "features.fourier": Fourier,
    "features.nystrom": Nystrom,
    "features.mercer": Mercer,
    "strings": Strings,
    "strings.spectrum": Spectrum,
    "strings.mismatch": Mismatch,
    "strings.weighted_degree": WeightedDegree,
    "strings.subsequence": Subsequence,
    "graphs": Graphs,
    "graphs.weisfeiler_lehman": WeisfeilerLehman,
    "graphs.shortest_path": ShortestPath,
    "graphs.random_walk": RandomWalk,
    "graphs.diffusion": Diffusion,
    "graphs.matern": GraphMatern,
    "manifolds.sphere": Sphere,
    "manifolds.torus": Torus,
    "manifolds.rotations": Rotations,
    "manifolds.surface": Surface,
    "manifolds.spd": LogEuclidean,
    "ragged": Ragged,
    "measure": measures.Measure,
    "measurements": Measurements,
    "functionals": Functionals,
    "derivatives": Derivatives,
    "solvers.cholesky": solvers.Cholesky,
    "solvers.eigen": solvers.Eigen,
    "solvers.primal": solvers.Primal,
    "solvers.conjugate_gradient": solvers.ConjugateGradient,
    "solvers.nystrom": solvers.Nystrom,
    "solution.dense": DenseSolution,
    "solution.primal": PrimalSolution,
    "solution.iterative": IterativeSolution,
    "solution.centred": CentredSolution,
    "triangle": Triangle,
    "report": Report,
    "function": Function,
    "model": Model,
    "classifier": Classifier,
    "controller": Controller,
    "plant": Plant,
}
NAMES = {cls: name for name, cls in CLASSES.items()}

# Caches, which may have n² entries, and what belongs to one machine: what each becomes on loading.
_LEFT_OUT: dict[str, Callable[[], Any]] = {
    "form": lambda: None,
    "preconditioner": lambda: None,
    "tables": dict,
    "mesh": lambda: None,
}


def recorded_fields(cls: type) -> dict[str, str]:
    """The attribute behind each name in a record."""
    attributes = (field.name for field in dataclasses.fields(cls))
    return {name.lstrip("_"): name for name in attributes if name not in _LEFT_OUT}


def assemble(cls: type, fields: dict[str, Any]) -> Any:
    """An instance with these recorded fields. No constructor runs, so nothing is rounded again."""
    recorded = recorded_fields(cls)
    if fields.keys() != recorded.keys():
        raise ValueError(f"a {NAMES[cls]} has the fields {list(fields)}, not {list(recorded)}")
    instance: Any = object.__new__(cls)
    for field in dataclasses.fields(cls):
        blank = _LEFT_OUT.get(field.name)
        vars(instance)[field.name] = blank() if blank else fields[field.name.lstrip("_")]
    return instance
