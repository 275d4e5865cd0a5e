"""What becomes of a solved circuit if the model keeps iterating."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from keras_lss.circuits import Circuit, evaluate
from keras_lss.models.latent_solver import LatentSolver
from keras_lss.models.rollout import Rollout, equal_batches
from keras_lss.models.spec import default_cap


class Drift(NamedTuple):
    """[solved circuits, iterations + 1]; column 0 is the iteration at which the model stopped."""

    distance: np.ndarray  # |state − state at the stop| / |state at the stop|
    right: np.ndarray  # The share of nodes that are right.


def state_drift(model: LatentSolver, circuits: Iterable[Circuit], iterations: int) -> Drift:
    """Follow each circuit that the model solves for `iterations` past its stop."""
    tracks = [
        t
        for batch in equal_batches(model.spec, circuits)
        for t in _follow(model, batch, iterations)
    ]
    both = np.reshape(tracks, (len(tracks), iterations + 1, 2))
    return Drift(both[..., 0], both[..., 1])


def _follow(
    model: LatentSolver, circuits: list[Circuit], iterations: int
) -> Iterator[list[tuple[float, float]]]:
    rollout, answers = Rollout.of(model, circuits), [evaluate(circuit) for circuit in circuits]
    running = set(range(len(circuits)))
    followed: dict[int, tuple[np.ndarray, list[tuple[float, float]]]] = {}
    left = default_cap(len(circuits[0]))
    while followed or (running and left > 0):
        stopped, state = rollout.advance(), np.asarray(rollout.state)
        right = (rollout.values == answers).mean(axis=1)
        stopping = {row for row in running if stopped[row] and left > 0}
        followed |= {row: (state[row], []) for row in stopping if right[row] == 1}
        running, left = running - stopping, left - 1

        for row, (origin, track) in list(followed.items()):
            track.append(
                (float(np.linalg.norm(state[row] - origin) / np.linalg.norm(origin)), right[row])
            )
            if len(track) > iterations:
                yield followed.pop(row)[1]
