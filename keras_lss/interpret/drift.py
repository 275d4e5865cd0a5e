"""What becomes of a solved circuit if the model keeps iterating."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from keras_lss.circuits import Circuit
from keras_lss.circuits.spec import default_cap
from keras_lss.core.latent_solver import LatentSolver
from keras_lss.core.rollout import Rollout
from keras_lss.runtime import progress


class Drift(NamedTuple):
    """[solved circuits, iterations + 1]; column 0 is the iteration at which the model stopped."""

    distance: np.ndarray  # |state − state at the stop| / |state at the stop|
    right: np.ndarray  # The share of nodes that are right.


def state_drift(model: LatentSolver, circuits: Iterable[Circuit], iterations: int) -> Drift:
    """Follow each circuit that the model solves for `iterations` past its stop."""
    tracks = [
        t for batch in model.equal_batches(circuits) for t in _follow(model, batch, iterations)
    ]
    both = np.reshape(tracks, (len(tracks), iterations + 1, 2))
    return Drift(both[..., 0], both[..., 1])


def _follow(
    model: LatentSolver, circuits: list[Circuit], iterations: int
) -> Iterator[list[tuple[float, float]]]:
    rollout, answers = (
        Rollout.of(model, circuits),
        [model.task.evaluate(circuit) for circuit in circuits],
    )
    running = set(range(len(circuits)))
    followed: dict[int, tuple[np.ndarray, list[tuple[float, float]]]] = {}
    cap = default_cap(len(circuits[0]))
    for step in rollout.steps():
        state, right = np.asarray(rollout.state), (rollout.values == answers).mean(axis=1)
        stopping = {row for row in running if step.stopped[row]}
        followed |= {row: (state[row], []) for row in stopping if right[row] == 1}
        running = running - stopping if step.number < cap else set()

        for row, (origin, track) in list(followed.items()):
            distance = np.linalg.norm(state[row] - origin) / np.linalg.norm(origin)
            track.append((float(distance), right[row]))
            progress.advance(1 / (iterations + 1))
            if len(track) > iterations:
                yield followed.pop(row)[1]
        if not (followed or running):
            return
