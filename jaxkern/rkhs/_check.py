"""`check`: is this function a kernel on these points?"""

import dataclasses
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxkern._kernel.base import Kernel
from jaxkern._measurements.evaluation import cancelled, gram_matrix
from jaxkern._measurements.gram import check_domain, checked_sets
from jaxkern._points.precision import all_finite, cast
from jaxkern._points.sets import Points, count
from jaxkern._runtime.compilation import compiled
from jaxkern._runtime.memory import require_host_memory, require_memory

_ROUNDING = 100  # Entries may be off by this many eps, relative to the largest.


@dataclasses.dataclass(frozen=True)
class Check:
    """The findings of `jk.check`. It is true if `ok` is."""

    min_eigenvalue: float
    witness: Float[Array, " n"] | None
    _faults: tuple[str, ...]

    @property
    def ok(self) -> bool:
        return not self._faults

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        verdict = "ok" if self.ok else "not ok: " + "; ".join(self._faults)
        return f"Check({verdict}, min_eigenvalue={self.min_eigenvalue:.6g})"


def check(k: Kernel, X: Any) -> Check:
    """Test on the points `X` that `k` is symmetric and positive definite, with finite gradients.

    The gradients are those in the parameters and in the points. The report has `.ok`,
    `.min_eigenvalue` and `.witness`: coefficients a with aᵀKa < 0, or `None` if there are none.

    >>> jk.check(jk.kernel(lambda x, y: (x - y) ** 2), [0.0, 1.0])
    Check(not ok: it is not positive definite, min_eigenvalue=-1)
    """
    k, X, _, dtype = checked_sets(k, X, None)
    n = count(X)
    for require in require_memory, require_host_memory:  # The matrix is judged on the host.
        require(48.0 * n * n, f"Checking a kernel on {n:,} points", "Check a sample of them.")
    values, gradients, lost = _matrix_and_gradients(k, X, dtype)
    matrix = np.asarray(values, float)
    if not np.isfinite(matrix).all():
        check_domain(k, X=X)
        return Check(np.nan, None, ("it has NaN or infinite values",))

    rounding = _ROUNDING * np.finfo(dtype).eps * (np.abs(matrix).max() + float(lost))
    eigenvalues, eigenvectors = np.linalg.eigh((matrix + matrix.T) / 2)
    # The errors of the entries add up as √n, and those of `eigh`, in float64, at worst as n.
    is_indefinite = eigenvalues[0] < -rounding * np.sqrt(n) - n * 1e-16 * eigenvalues[-1]
    findings = {
        "it is not symmetric": np.abs(matrix - matrix.T).max() > rounding,
        "it is not positive definite": is_indefinite,
        "its gradient in the parameters is not finite": not all_finite(gradients[0]),
        "its gradient in the points is not finite": not all_finite(gradients[1]),
    }
    witness = jnp.asarray(eigenvectors[:, 0], dtype) if is_indefinite else None
    return Check(float(eigenvalues[0]), witness, tuple(filter(findings.get, findings)))


@compiled
def _matrix_and_gradients(k: Kernel, X: Points, dtype: np.dtype) -> tuple[Array, Any, Array]:
    def total(inputs: tuple[Kernel, Points]) -> tuple[Array, Array]:
        k, X = inputs
        matrix = gram_matrix(k, X, X, dtype)  # Both halves, since symmetry is in question.
        return jnp.mean(matrix), matrix

    k, X = cast((k, X), dtype)
    gradients, matrix = eqx.filter_grad(total, has_aux=True)((k, X))
    return matrix, gradients, cancelled(k, X, dtype).max()
