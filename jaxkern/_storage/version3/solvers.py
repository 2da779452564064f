"""Version 3 records of the solvers that take linear time."""

from typing import Any

from jaxkern._catalogue.oscillator import Oscillator
from jaxkern._storage.fields import Decoder, assemble, decoder
from jaxkern.solvers import StateSpace, Vecchia
from jaxkern.solvers._state_space.solver import StateSpacePosterior
from jaxkern.solvers._vecchia.landmarks import Landmarks
from jaxkern.solvers._vecchia.posterior import VecchiaPosterior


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


def _vecchia(*, neighbors: Any, key: Any) -> Vecchia:
    return assemble(Vecchia, neighbors=neighbors, _key=key, mesh=None)


def _vecchia_solution(
    *, residuals: Any, landmarks: Any, is_used: Any, prior: Any, **same: Any
) -> VecchiaPosterior:
    own = Landmarks(landmarks, is_used, prior)
    return assemble(VecchiaPosterior, coefficients=None, targets=residuals, landmarks=own, **same)


DECODERS: dict[str, Decoder] = {
    "oscillator": decoder(Oscillator, "period", "quality"),
    "solvers.state_space": decoder(StateSpace, "_is_stand_in"),
    "solution.state_space": _state_space_solution,
    "solvers.vecchia": _vecchia,
    "solution.vecchia": _vecchia_solution,
}
