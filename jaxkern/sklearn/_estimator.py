"""What the estimators share: their precision, their kernel's parameters, and their input."""

import functools
import re
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxkern._catalogue.radial import gaussian
from jaxkern._errors import InputError
from jaxkern._fitting.units import Standardized
from jaxkern._kernel.base import Kernel, require_kernel
from jaxkern._model.model import Model
from jaxkern._model.padding import lean, restored
from jaxkern._parameters.paths import parameters, with_parameters
from jaxkern._points.conversion import as_points, refuse_disguised
from jaxkern._points.frames import column_names, is_frame, match_columns
from jaxkern._points.precision import cast
from jaxkern._points.sets import Points, count
from jaxkern._runtime.device import in_float64
from jaxkern._spectra.eigenpairs import Eigenpairs

_PREFIX = "kernel__"


def with_x64(method: Callable[..., Any]) -> Callable[..., Any]:
    """scikit-learn promises float64 for float64 input, whatever JAX's setting is."""

    @functools.wraps(method)
    def precise(*arguments: Any, **keywords: Any) -> Any:
        with in_float64():
            return method(*arguments, **keywords)

    return precise


class KernelEstimator(BaseEstimator):
    """An estimator with a kernel, whose parameters a search can reach."""

    kernel: Kernel | None

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The settings; if `deep`, also `kernel__<path>` for each path of `jk.parameters`."""
        found = super().get_params(deep)
        if deep and isinstance(self.kernel, Kernel):
            named = parameters(self.kernel).items()
            found |= {_PREFIX + path: np.asarray(value)[()] for path, value in named}
        return found

    def set_params(self, **params: Any) -> Self:
        """Change settings, and the kernel's parameters as `kernel__<path>`."""
        if any(key.startswith("solver__") for key in params):
            raise InputError("A solver has no parameters to set. Search a list of whole solvers.")
        nested = {_path(key): value for key, value in params.items() if key.startswith(_PREFIX)}
        super().set_params(**{key: params[key] for key in params if not key.startswith(_PREFIX)})
        if nested and self.kernel is None:
            raise InputError(
                f"There is no kernel whose {next(iter(nested))} could be set. Pass one, such as "
                "kernel=jk.gaussian()."
            )
        if nested:
            self.kernel = with_parameters(self.kernel, nested)
        return self

    def __getstate__(self) -> dict[str, Any]:
        """With x64 off, JAX would unpickle its own float64 arrays as float32."""
        state = _map_modules(lean, _is_model, super().__getstate__())
        return _map_modules(np.asarray, _is_numeric, state)

    @with_x64
    def __setstate__(self, state: dict[str, Any]) -> None:
        state = _map_modules(jnp.asarray, _is_numeric, state)
        super().__setstate__(_map_modules(restored, _is_model, state))

    def _given_kernel(self) -> Kernel:
        """One made with x64 off is float32, in which learning could not take small steps."""
        return cast(require_kernel(self.kernel, "kernel"), np.dtype(float))

    def _points(self, X: Any, *, reset: bool = False) -> Points:
        """A table goes through scikit-learn's checks, and other kinds of points through ours."""
        if not reset:
            check_is_fitted(self)
        if isinstance(X, tuple | dict | eqx.Module) and not issparse(X):
            for name in ("n_features_in_", "feature_names_in_") if reset else ():
                self.__dict__.pop(name, None)
            return X
        refuse_disguised(X, "X")
        if _is_between_nodes(self.kernel) and np.ndim(X) == 1:
            X = np.reshape(np.asarray(X), (-1, 1))
        try:
            table = validate_data(self, X, reset=reset, allow_nd=True, dtype="numeric")
        except (ValueError, TypeError) as error:
            is_text = isinstance(error, ValueError) and np.asarray(X).dtype.kind in "OSU"
            if is_text or is_frame(X):
                as_points(X)  # It names the column and the row, or points to `encode`.
            raise
        if table.dtype.kind == "O":  # scikit-learn 1.6 lets pandas 3's text through.
            as_points(X)
        names = column_names(X) if is_frame(X) else ()
        if reset:  # scikit-learn checks the names of columns only if they are strings.
            self._columns = names
        return match_columns(table, names, getattr(self, "_columns", ()), "X")


def gaussian_for(X: Points) -> Kernel:
    """The kernel when none is given or learned. It is `gamma="scale"` on standardised columns."""
    columns = Standardized.of(X, np.arange(count(X)))
    return gaussian(columns.scales() * np.sqrt(((columns.deviation > 0).sum() or 1) / 2))


def _path(key: str) -> str:
    """scikit-learn's spelling, `terms__0__scale`, is as good as `terms[0].scale`."""
    return re.sub(r"__(\d+)(?=__|$)", r"[\1]", key.removeprefix(_PREFIX)).replace("__", ".")


def _is_between_nodes(k: Any) -> bool:
    if not isinstance(k, Kernel):
        return False
    return isinstance(k, Eigenpairs) or any(map(_is_between_nodes, k.child_kernels()))


def _is_model(node: Any) -> bool:
    return isinstance(node, Model)


def _is_numeric(node: Any) -> bool:
    return eqx.is_array(node) and jnp.issubdtype(node.dtype, jnp.number)


def _map_modules(
    fn: Callable[[Any], Any], is_wanted: Callable[[Any], bool], state: dict[str, Any]
) -> dict[str, Any]:
    def within(module: eqx.Module) -> eqx.Module:
        return jax.tree.map(lambda n: fn(n) if is_wanted(n) else n, module, is_leaf=is_wanted)

    return {key: within(v) if isinstance(v, eqx.Module) else v for key, v in state.items()}
