"""From kernels to features. Each is a map `phi(x)`, and `jk.from_features(phi)` is the way back."""

from jaxkern.features import _resonance  # noqa: F401  It registers a spectrum.
from jaxkern.features._density import spectral_density
from jaxkern.features._fourier import fourier
from jaxkern.features._projections import mercer, nystrom
from jaxkern.features._series import monomials, taylor

__all__ = ["fourier", "mercer", "monomials", "nystrom", "spectral_density", "taylor"]
