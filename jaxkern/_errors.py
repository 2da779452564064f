"""The exceptions and warnings of jaxkern."""

import os
import traceback
import warnings


class InputError(ValueError):
    """An argument cannot be used. The message names the cause and the cure."""


class SolveError(RuntimeError):
    """A kernel system could not be solved. The message says what to try."""


class PrecisionWarning(UserWarning):
    """A cast to the working dtype lost digits that matter."""


class ConvergenceWarning(UserWarning):
    """An iteration stopped before it had converged."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the line of the caller's code that entered the library."""
    package = os.path.dirname(__file__) + os.sep
    files = [frame.filename for frame in reversed(traceback.extract_stack())]
    depth = next((i for i, file in enumerate(files) if not file.startswith(package)), 1)
    warnings.warn(message, category, stacklevel=depth + 1)
