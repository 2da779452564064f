"""Kernels on text. `encode` turns strings into points for them."""

from jaxkern.strings._encoding import encode
from jaxkern.strings._subsequence import subsequence
from jaxkern.strings._substrings import mismatch, spectrum
from jaxkern.strings._weighted_degree import weighted_degree

__all__ = ["encode", "mismatch", "spectrum", "subsequence", "weighted_degree"]
