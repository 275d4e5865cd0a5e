"""Probe nodes: nodes of depth 1 with chosen operands, caught just before they are computed.

The model fills the leaves itself, so a continuous model is probed in a state of its own making.
"""

from collections.abc import Iterator

import numpy as np

from keras_lss.model import LatentSolver
from keras_lss.rollout import Rollout
from keras_lss.spec import ModelSpec
from keras_lss.tasks.circuits.circuit import ABSENT, Batch, blank_batch
from keras_lss.tasks.circuits.inputs import model_inputs

_PROBES_A_CIRCUIT = 128


def require_open(model: LatentSolver, action: str) -> None:
    """Refuse a model that cannot be probed, or whose heads and MLPs are unknown."""
    model.spec.require_circuits(action)
    model.spec.refuse_baseline(action)
    model.block.refuse_if_closed()


def with_leaves_filled(model: LatentSolver, batch: Batch) -> Rollout:
    model.spec.check_size(batch["literals"].shape[1])
    rollout = Rollout(model, model_inputs(batch))
    rollout.step()
    return rollout


def next_activations(rollout: Rollout, names: list[str]) -> list[np.ndarray]:
    """Take an iteration, and give these of its activations with one position for each node."""
    arrays = rollout.step(names).activations.values()
    return [rollout.model.embedding.by_node(rollout.inputs, array) for array in arrays]


def attention_names(model: LatentSolver) -> list[str]:
    """Heads are numbered on through these layers."""
    require_open(model, "reading attention")
    return [f"attention_{layer}" for layer in range(model.block.attention_layers)]


def probe_circuits(
    spec: ModelSpec, values: np.ndarray, operators: np.ndarray
) -> Iterator[tuple[Batch, slice]]:
    """Circuits that hold a probe for each row of `values` [probes, slots], and where those stand.

    `operators` is [probes, slots − 1]. Both have ABSENT in the slots that a probe leaves unused.
    """
    modulus, slots = spec.task_table.modulus, values.shape[1]
    leaves = slots * modulus  # Every value, once for each slot.
    room = int(np.clip(spec.architecture.name_capacity - leaves, 1, _PROBES_A_CIRCUIT))
    operands = np.where(values == ABSENT, ABSENT, values + modulus * np.arange(slots))
    for start in range(0, len(values), room):
        chunk = slice(start, start + room)
        probes = slice(leaves, leaves + len(values[chunk]))
        batch = blank_batch(1, leaves + room)
        batch["literals"][0, :leaves] = np.arange(leaves) % modulus
        batch["operands"][0, probes, :slots] = operands[chunk]
        batch["operators"][0, probes, : slots - 1] = operators[chunk]
        yield batch, probes
