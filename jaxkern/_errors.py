"""The exceptions and warnings of jaxkern."""

import os
import traceback
import warnings


class InputError(ValueError):
    """An argument cannot be used. The message names the cause and the cure.

    >>> jk.gaussian(-1.0)
    Traceback (most recent call last):
    jaxkern._errors.InputError: lengthscale must be positive, but is -1.
    """


class SolveError(RuntimeError):
    """A kernel system could not be solved. The message says what to try.

    >>> try:
    ...     jk.ridge(jk.gaussian(), [0.0, 0.0], [1.0, 2.0], penalty=0)
    ... except jk.SolveError as error:
    ...     print("repeated rows" in str(error))
    True
    """


class PrecisionWarning(UserWarning):
    """A result has lost digits that matter, to a cast, to cancellation or to ill conditioning.

    The message says which, and the cure: an offset, a larger penalty, or float64.

    >>> import warnings
    >>> with warnings.catch_warnings(action="always", record=True) as seen, jax.enable_x64(False):
    ...     K = jk.gram(jk.gaussian(), 1.7e9 + np.arange(3.0))  # times, in float32
    >>> seen[0].category.__name__
    'PrecisionWarning'
    """


class ConvergenceWarning(UserWarning):
    """An iteration stopped before it had converged, or ended at a poor model.

    Reaching a limit of `steps` that you set yourself gives no warning.

    >>> import warnings
    >>> with warnings.catch_warnings(action="error", category=jk.ConvergenceWarning):
    ...     model = jk.learn(jk.gaussian(), [0.0, 1.0], [0.0, 1.0], steps=2)
    """


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line of the caller's code that entered the library."""
    package = os.path.dirname(__file__) + os.sep
    files = [frame.filename for frame in reversed(traceback.extract_stack())]
    depth = next((i for i, file in enumerate(files) if not file.startswith(package)), 1)
    warnings.warn(message, category, stacklevel=depth + 1)
