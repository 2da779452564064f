"""Kernel methods and reproducing kernel Hilbert spaces in JAX."""

from jaxkern import (
    control,
    features,
    graphs,
    losses,
    manifolds,
    measures,
    neural,
    objectives,
    outputs,
    pde,
    plot,
    priors,
    rkhs,
    solvers,
    strings,
)
from jaxkern._catalogue.categorical import categorical, group
from jaxkern._catalogue.columnwise import cosine, laplace, periodic
from jaxkern._catalogue.constructions import from_hilbert_space, from_integral, from_spectrum
from jaxkern._catalogue.custom import kernel
from jaxkern._catalogue.dot_product import geometric, linear, polynomial
from jaxkern._catalogue.featured import from_features
from jaxkern._catalogue.matern import matern
from jaxkern._catalogue.oscillator import oscillator
from jaxkern._catalogue.polyharmonic import polyharmonic
from jaxkern._catalogue.profile import radial
from jaxkern._catalogue.radial import gaussian, rational_quadratic
from jaxkern._catalogue.sobolev import bessel_potential, sobolev
from jaxkern._combinators.centering import center
from jaxkern._combinators.inputs import select, tensor, warp
from jaxkern._combinators.invariance import invariant
from jaxkern._combinators.normalization import normalize
from jaxkern._combinators.series import exp, power_series
from jaxkern._combinators.weighting import modulate, restrict
from jaxkern._data.noise import varying
from jaxkern._errors import ConvergenceWarning, InputError, PrecisionWarning, SolveError
from jaxkern._fitting.classify import Classifier, classify
from jaxkern._fitting.fit import fit
from jaxkern._fitting.relevance import relevance
from jaxkern._kernel.algebra import constant
from jaxkern._kernel.base import Kernel
from jaxkern._learning.learn import learn
from jaxkern._learning.summary import summary
from jaxkern._measurements.constructors import at, integral, stack
from jaxkern._measurements.function import Function
from jaxkern._measurements.gram import diagonal, gram, matvec
from jaxkern._model.model import Model
from jaxkern._model.penalty_path import penalty_path
from jaxkern._model.ridge import ridge
from jaxkern._parameters.parameter import bounded, fixed, positive, trainable
from jaxkern._parameters.paths import parameters, with_parameters
from jaxkern._parameters.prior import log_prior
from jaxkern._points.grid import grid
from jaxkern._storage.files import load, save
from jaxkern.rkhs._check import check

__version__ = "0.2.0"

__all__ = [
    "Classifier",
    "ConvergenceWarning",
    "Function",
    "InputError",
    "Kernel",
    "Model",
    "PrecisionWarning",
    "SolveError",
    "at",
    "bessel_potential",
    "bounded",
    "categorical",
    "center",
    "check",
    "classify",
    "constant",
    "control",
    "cosine",
    "diagonal",
    "exp",
    "features",
    "fit",
    "fixed",
    "from_features",
    "from_hilbert_space",
    "from_integral",
    "from_spectrum",
    "gaussian",
    "geometric",
    "gram",
    "graphs",
    "grid",
    "group",
    "integral",
    "invariant",
    "kernel",
    "laplace",
    "learn",
    "linear",
    "load",
    "log_prior",
    "losses",
    "manifolds",
    "matern",
    "matvec",
    "measures",
    "modulate",
    "neural",
    "normalize",
    "objectives",
    "oscillator",
    "outputs",
    "parameters",
    "pde",
    "penalty_path",
    "periodic",
    "plot",
    "polyharmonic",
    "polynomial",
    "positive",
    "power_series",
    "priors",
    "radial",
    "rational_quadratic",
    "relevance",
    "restrict",
    "ridge",
    "rkhs",
    "save",
    "select",
    "sobolev",
    "solvers",
    "stack",
    "strings",
    "summary",
    "tensor",
    "trainable",
    "varying",
    "warp",
    "with_parameters",
]


def __getattr__(name: str) -> object:
    """`jk.sklearn` loads on first use, since scikit-learn is optional and slow to import."""
    if name != "sklearn":
        raise AttributeError(f"module 'jaxkern' has no attribute {name!r}")
    import jaxkern.sklearn

    return jaxkern.sklearn
