"""Probe nodes: nodes of depth 1 with chosen operands, caught just before they are computed.

The model fills the leaves itself, so a continuous model is probed in a state of its own making.
"""

from collections.abc import Iterator

import numpy as np

from keras_lss.circuits.circuit import ABSENT, MAX_OPERANDS, Batch, blank_batch
from keras_lss.models.inputs import model_inputs
from keras_lss.models.latent_solver import LatentSolver
from keras_lss.models.rollout import Rollout
from keras_lss.models.spec import ModelSpec

_PROBES_A_CIRCUIT = 128


def with_leaves_filled(model: LatentSolver, batch: Batch) -> Rollout:
    model.spec.check_size(batch["literals"].shape[1])
    rollout = Rollout(model, model_inputs(batch))
    rollout.advance()
    return rollout


def probe_circuits(
    spec: ModelSpec, values: np.ndarray, operators: np.ndarray
) -> Iterator[tuple[Batch, slice]]:
    """Circuits that hold a probe for each row of `values` [probes, 3], and where those stand.

    `operators` is [probes, 2]. Both have ABSENT in the slots that a probe leaves unused.
    """
    modulus = spec.modulus
    leaves = MAX_OPERANDS * modulus  # Every value, once for each slot.
    room = int(np.clip(spec.name_capacity - leaves, 1, _PROBES_A_CIRCUIT))
    operands = np.where(values == ABSENT, ABSENT, values + modulus * np.arange(MAX_OPERANDS))
    for start in range(0, len(values), room):
        chunk = slice(start, start + room)
        probes = slice(leaves, leaves + len(values[chunk]))
        batch = blank_batch(1, leaves + room)
        batch["literals"][0, :leaves] = np.arange(leaves) % modulus
        batch["operands"][0, probes] = operands[chunk]
        batch["operators"][0, probes] = operators[chunk]
        yield batch, probes
