"""What each attention head does: which operand it fetches, and what it carries back."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_lss.interpret.ablation import all_heads, solved_without_each_head
from keras_lss.interpret.activations import ablate, as_patches
from keras_lss.model import LatentSolver
from keras_lss.tasks.circuits.analyses.probes import (
    attention_names,
    next_activations,
    probe_circuits,
    require_open,
    with_leaves_filled,
)
from keras_lss.tasks.circuits.circuit import ABSENT, Batch, blank_batch

VARIED = ("name", "value")
FACTORS = ("value", "literal", "operators", "name")

_LEAVES = 31
_BASES = 8
_VARIANTS = 16
_ABLATION_PROBES = 512


def relative_variance(model: LatentSolver, seed: int = 0) -> np.ndarray:
    """[heads, slots, name or value]: how far attention moves when one operand changes.

    With a a probe's attention over the nodes and the sink, this is Σ Var(a) / Σ E[a²] over
    16 variants. A head that follows the operand's name scores 15/16; one that ignores it, 0.
    """
    require_open(model, "relative variance")
    rng, names = np.random.default_rng(seed), attention_names(model)
    result = np.zeros((len(all_heads(model)), model.spec.task_table.max_operands, len(VARIED)))
    for slot, varied in np.ndindex(result.shape[1:]):
        bases = variants(model, rng, slot, VARIED[varied])
        layers = (next_activations(with_leaves_filled(model, b), names) for b in bases)
        weights = np.stack([np.concatenate(each, axis=1)[:, :, -1] for each in layers])
        weights = np.concatenate([weights, 1 - weights.sum(-1, keepdims=True)], axis=-1)
        moved, whole = weights.var(axis=1), np.square(weights).mean(axis=1)
        result[:, slot, varied] = moved.sum(axis=(0, 2)) / whole.sum(axis=(0, 2))
    return result


def variants(
    model: LatentSolver, rng: np.random.Generator, slot: int, varied: str
) -> Iterator[Batch]:
    """Batches whose last node reads leaves 0, 1 and 2. Within one, only a name or value differs."""
    modulus, slots = model.empty, model.spec.task_table.max_operands
    batch = blank_batch(_BASES * _VARIANTS, _LEAVES + 1)
    literals = rng.integers(modulus, size=(_BASES, _LEAVES))
    batch["literals"][:, :-1] = literals.repeat(_VARIANTS, axis=0)
    batch["operands"][:, -1, :slots] = np.arange(slots)
    operators = _random_operators(model, rng, _BASES).repeat(_VARIANTS, axis=0)
    batch["operators"][:, -1, : slots - 1] = operators
    variant = np.tile(np.arange(_VARIANTS), _BASES)
    if varied == "name":
        batch["operands"][:, -1, slot] = slots + variant
    else:
        batch["literals"][:, slot] = (batch["literals"][:, slot] + variant) % modulus
    return ({f: np.split(x, _BASES)[i] for f, x in batch.items()} for i in range(_BASES))


def head_ablation(model: LatentSolver, seed: int = 0, *, examples: Any = None) -> np.ndarray:
    """[1 + heads, slots]: accuracy on nodes of one, two and three operands.

    Row 0 is the whole model; in row 1 + h, head h is off while the probes are computed.
    Losing the head of slot s should break exactly the nodes that have that slot.
    With `examples`, of any task, it is [1 + heads]: the share of them that are solved.
    """
    if examples is not None:
        return solved_without_each_head(model, examples)
    require_open(model, "head ablation without examples")
    rng, modulus = np.random.default_rng(seed), model.empty
    slots = model.spec.task_table.max_operands
    last_slot = np.arange(slots).repeat(_ABLATION_PROBES)
    used = np.arange(slots) <= last_slot[:, None]
    values = np.where(used, rng.integers(modulus, size=used.shape), ABSENT)
    operators = np.where(used[:, 1:], _random_operators(model, rng, len(used)), ABSENT)

    switches = [[], *([(f"heads_{layer}", ablate(head))] for layer, head in all_heads(model))]
    right: list[list[bool]] = [[] for _ in switches]
    for batch, probes in probe_circuits(model.spec, values, operators):
        ready = with_leaves_filled(model, batch)
        expected = model.task.correct_step(batch, np.maximum(batch["literals"], 0))[0, probes]
        for hooks, row in zip(switches, right, strict=True):
            rollout = ready.fork()
            rollout.step(patches=as_patches(hooks, iteration=2))
            row.extend(rollout.values[0, probes] == expected)
    return np.reshape(right, (len(right), slots, -1)).mean(axis=-1)


def norm_amplification(model: LatentSolver) -> np.ndarray:
    """[heads, factors]: a head's gain on each of `factor_names`, over its gain on any direction.

    With E the factor's centred embeddings and W the head's value-output map, this is
    (|E W| / |E|) / (|W| / √hidden_dim), so a head with no preference scores 1.
    In the node layout names enter queries and keys alone, so their gain is 0.
    """
    require_open(model, "norm amplification")
    maps, width = model.block.head_maps(), model.spec.hidden_dim

    def gain(directions: np.ndarray, through: np.ndarray) -> float:
        output = np.linalg.norm(directions @ through)
        return float(output / np.linalg.norm(directions)) if output else 0.0

    if model.factors:
        tables = [[table] for table in model.anchor.embeddings().values()]
    else:
        tables = [[model.anchor.table.numpy()], *model.embedding.factor_tables()]
    factors = [
        np.concatenate([np.zeros((0, width)), *(table - table.mean(axis=0) for table in factor)])
        for factor in tables
    ]
    return np.array([[gain(f, w) / (gain(np.eye(width), w) or 1) for f in factors] for w in maps])


def factor_names(model: LatentSolver) -> tuple[str, ...]:
    return model.factors if model.factors else FACTORS


def _random_operators(model: LatentSolver, rng: np.random.Generator, count: int) -> np.ndarray:
    return rng.choice(model.task.codes, (count, model.spec.task_table.max_operands - 1))
