"""Kernel methods and reproducing kernel Hilbert spaces in JAX."""

from jaxkern import (
    control,
    features,
    graphs,
    manifolds,
    measures,
    objectives,
    pde,
    plot,
    rkhs,
    solvers,
    strings,
)
from jaxkern._core.algebra import constant
from jaxkern._core.function import Function
from jaxkern._core.gram import diagonal, gram, matvec
from jaxkern._core.kernel import Kernel
from jaxkern._core.measuring import at, integral, stack
from jaxkern._core.parameter import bounded, fixed, positive, trainable
from jaxkern._core.parameter_paths import parameters, with_parameters
from jaxkern._errors import ConvergenceWarning, InputError, PrecisionWarning, SolveError
from jaxkern._fitting.classify import Classifier, classify
from jaxkern._fitting.fit import fit
from jaxkern._kernels.centering import center
from jaxkern._kernels.check import check
from jaxkern._kernels.columnwise import cosine, laplace, periodic
from jaxkern._kernels.constructions import from_hilbert_space, from_integral, from_spectrum
from jaxkern._kernels.custom import kernel
from jaxkern._kernels.dot_product import geometric, linear, polynomial
from jaxkern._kernels.featured import from_features
from jaxkern._kernels.inputs import select, tensor, warp
from jaxkern._kernels.matern import matern
from jaxkern._kernels.normalization import normalize
from jaxkern._kernels.outputs import modulate, restrict
from jaxkern._kernels.radial import gaussian, rational_quadratic
from jaxkern._kernels.series import exp, power_series
from jaxkern._kernels.sobolev import bessel_potential, sobolev
from jaxkern._learning.learn import learn
from jaxkern._regression.model import Model
from jaxkern._regression.path import penalty_path
from jaxkern._regression.ridge import ridge
from jaxkern._storage.files import load, save

__version__ = "0.1.0"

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
    "integral",
    "kernel",
    "laplace",
    "learn",
    "linear",
    "load",
    "manifolds",
    "matern",
    "matvec",
    "measures",
    "modulate",
    "normalize",
    "objectives",
    "parameters",
    "pde",
    "penalty_path",
    "periodic",
    "plot",
    "polynomial",
    "positive",
    "power_series",
    "rational_quadratic",
    "restrict",
    "ridge",
    "rkhs",
    "save",
    "select",
    "sobolev",
    "solvers",
    "stack",
    "strings",
    "tensor",
    "trainable",
    "warp",
    "with_parameters",
]


def __getattr__(name: str) -> object:
    """`jk.sklearn` loads on first use, since scikit-learn is optional and slow to import."""
    if name != "sklearn":
        raise AttributeError(f"module 'jaxkern' has no attribute {name!r}")
    import jaxkern.sklearn

    return jaxkern.sklearn
