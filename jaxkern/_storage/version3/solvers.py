"""Version 3 records of the solvers that take linear time."""

from typing import Any

from jaxkern._catalogue.oscillator import Oscillator
from jaxkern._storage.fields import Decoder, assemble, decoder
from jaxkern.solvers import StateSpace
from jaxkern.solvers._state_space.solver import StateSpacePosterior


def _state_space_solution(
    *, points: Any, coefficients: Any, report: Any, residuals: Any, penalty: Any, weights: Any
) -> StateSpacePosterior:
    return assemble(
        StateSpacePosterior,
        points=points,
        coefficients=coefficients,
        report=report,
        targets=residuals,
        penalty=penalty,
        weights=weights,
    )


DECODERS: dict[str, Decoder] = {
    "oscillator": decoder(Oscillator, "period", "quality"),
    "solvers.state_space": decoder(StateSpace, "_is_stand_in"),
    "solution.state_space": _state_space_solution,
}
