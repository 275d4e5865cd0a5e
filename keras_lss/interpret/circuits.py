"""What the heads and MLPs of a model of circuits do, measured on probes.

A probe is a node of depth 1 with chosen operands, caught just before it is computed. The model
fills the leaves itself, so a continuous model is probed in a state of its own making.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_lss.errors import InputError
from keras_lss.interpret import insides
from keras_lss.interpret.activations import ablate, as_patches, patch
from keras_lss.interpret.dynamics import solved_without_each_head
from keras_lss.model import LatentSolver
from keras_lss.rollout import Rollout
from keras_lss.tasks.circuits.circuit import (
    ABSENT,
    ADD,
    MAX_OPERANDS,
    OPERATORS,
    Batch,
    blank_batch,
)
from keras_lss.tasks.circuits.inputs import model_inputs

VARIED = ("name", "value")
GROUPS = ("one operand", "first two combined", "result", "other")
MAX_MODULUS = 47

_LEAVES, _BASES, _VARIANTS = 31, 8, 16
_PROBES_A_CIRCUIT, _ABLATION_PROBES = 128, 512


class Spectrum(NamedTuple):
    """Shares of the variance, after the attention and after each MLP."""

    groups: np.ndarray  # [stages, 4]: in each of GROUPS
    result: np.ndarray  # [stages, period // 2]: at the result's frequencies ±1, ±2, …


def require_circuits(model: LatentSolver, action: str) -> None:
    """Refuse a model that cannot be probed, or whose heads and MLPs are unknown."""
    insides.require_latent(model, action)
    model.spec.require_circuits(action)
    insides.require_open(model)


def with_leaves_filled(model: LatentSolver, batch: Batch) -> Rollout:
    model.spec.check_size(batch["literals"].shape[1])
    rollout = Rollout(model, model_inputs(batch))
    rollout.step()
    return rollout


def _next_by_node(rollout: Rollout, names: list[str]) -> list[np.ndarray]:
    """Take an iteration, and give these of its activations with one position for each node."""
    return [insides.by_node(rollout, x) for x in rollout.step(names).activations.values()]


def _right_values(model: LatentSolver, batch: Batch) -> np.ndarray:
    return model.task.correct_step(batch, np.maximum(batch["literals"], 0))


def _random_operators(model: LatentSolver, rng: np.random.Generator, count: int) -> np.ndarray:
    return rng.choice(model.task.codes, (count, model.spec.task_table.max_operands - 1))


def probe_circuits(
    model: LatentSolver, values: np.ndarray, operators: np.ndarray
) -> Iterator[tuple[Batch, slice]]:
    """Circuits that hold a probe for each row of `values` [probes, slots], and where those stand.

    `operators` is [probes, slots − 1]. Both have ABSENT in the slots that a probe leaves unused.
    """
    modulus, slots = model.empty, values.shape[1]
    leaves = slots * modulus  # Every value, once for each slot.
    room = int(np.clip(model.spec.architecture.name_capacity - leaves, 1, _PROBES_A_CIRCUIT))
    operands = np.where(values == ABSENT, ABSENT, values + modulus * np.arange(slots))
    for start in range(0, len(values), room):
        chunk = slice(start, start + room)
        probes = slice(leaves, leaves + len(values[chunk]))
        batch = blank_batch(1, leaves + room)
        batch["literals"][0, :leaves] = np.arange(leaves) % modulus
        batch["operands"][0, probes, :slots] = operands[chunk]
        batch["operators"][0, probes, : slots - 1] = operators[chunk]
        yield batch, probes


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


def relative_variance(model: LatentSolver, seed: int = 0, *, of: str = "attention") -> np.ndarray:
    """Measure how far each head moves when one operand's name, or its value, changes.

    With a a probe's attention over the nodes and the sink, this is Σ Var(a) / Σ E[a²] over
    16 variants. A head that follows the operand's name scores 15/16; one that ignores it, 0.

    Args:
        model: A model of circuits.
        seed: Draws the probes.
        of: `"attention"`, or `"heads"` to measure what each head brings back.

    Returns:
        `[heads, operands, 2]`: with the name varied, and with the value.
    """
    require_circuits(model, "relative variance")
    rng, names = np.random.default_rng(seed), insides.per_layer(model, of)

    def at_probe(batch: Batch) -> np.ndarray:
        rollout = with_leaves_filled(model, batch)
        if of == "heads":
            outputs = np.concatenate(list(rollout.step(names).activations.values()), axis=1)
            return outputs[:, :, insides.defined_at(rollout)[-1]]
        weights = np.concatenate(_next_by_node(rollout, names), axis=1)[:, :, -1]
        return np.concatenate([weights, 1 - weights.sum(-1, keepdims=True)], axis=-1)

    result = np.zeros((len(insides.all_heads(model)), model.spec.task_table.max_operands, 2))
    for slot, varied in np.ndindex(result.shape[1:]):
        found = np.stack(list(map(at_probe, variants(model, rng, slot, VARIED[varied]))))
        moved, whole = found.var(axis=1), np.square(found).mean(axis=1)
        result[:, slot, varied] = moved.sum(axis=(0, 2)) / whole.sum(axis=(0, 2))
    return result


def head_ablation(
    model: LatentSolver, seed: int = 0, *, examples: Iterable[Any] | None = None
) -> np.ndarray:
    """Switch off each head in turn. Row 0 is the whole model, and in row 1 + h, head h is off.

    Args:
        model: A model with attention.
        seed: Draws the probes.
        examples: Of any task, to solve in place of probes.

    Returns:
        `[1 + heads, 3]`: the accuracy on probes of one, two and three operands. To lose the head
        of an operand should break just the nodes that have it. With `examples`, `[1 + heads]`:
        the share of them that are solved.
    """
    if examples is not None:
        return solved_without_each_head(model, examples)
    require_circuits(model, "head ablation without examples")
    rng, modulus = np.random.default_rng(seed), model.empty
    slots = model.spec.task_table.max_operands
    last_slot = np.arange(slots).repeat(_ABLATION_PROBES)
    used = np.arange(slots) <= last_slot[:, None]
    values = np.where(used, rng.integers(modulus, size=used.shape), ABSENT)
    operators = np.where(used[:, 1:], _random_operators(model, rng, len(used)), ABSENT)

    heads = insides.all_heads(model)
    switches = [[], *([(f"heads_{layer}", ablate(head))] for layer, head in heads)]
    right: list[list[bool]] = [[] for _ in switches]
    for batch, probes in probe_circuits(model, values, operators):
        ready = with_leaves_filled(model, batch)
        expected = _right_values(model, batch)[0, probes]
        for hooks, row in zip(switches, right, strict=True):
            rollout = ready.fork()
            rollout.step(patches=as_patches(hooks, iteration=2))
            row.extend(rollout.values[0, probes] == expected)
    return np.reshape(right, (len(right), slots, -1)).mean(axis=-1)


def norm_amplification(model: LatentSolver) -> np.ndarray:
    """Measure each head's gain on each factor's embeddings, over its gain on any direction.

    With E the factor's centred embeddings and W the head's value-output map, this is
    (|E W| / |E|) / (|W| / √hidden_dim), so a head with no preference scores 1.

    Returns:
        `[heads, factors]`. For nodes the factors are value, literal, operators and name, whose
        gain is 0 since it enters queries and keys alone. For tokens they are the state's four.
    """
    require_circuits(model, "norm amplification")
    maps, width = insides.head_maps(model), model.spec.hidden_dim

    def gain(directions: np.ndarray, through: np.ndarray) -> float:
        output = np.linalg.norm(directions @ through)
        return float(output / np.linalg.norm(directions)) if output else 0.0

    factors = [
        np.concatenate([np.zeros((0, width)), *(table - table.mean(axis=0) for table in factor)])
        for factor in insides.factor_tables(model).values()
    ]
    return np.array([[gain(f, w) / (gain(np.eye(width), w) or 1) for f in factors] for w in maps])


def powers_of_a_generator(modulus: int) -> np.ndarray | None:
    """1, g, g², …: the non-zero values in order of logarithm. Only a prime has such a g."""
    for base in range(1, modulus):
        powers = [pow(base, exponent, modulus) for exponent in range(modulus - 1)]
        if set(powers) == set(range(1, modulus)):
            return np.array(powers)
    return None


def fourier_spectrum(model: LatentSolver, operator: str) -> Spectrum:
    """Find where `a op b op c` is computed, by a Fourier transform over all a, b and c.

    A function of a + b + c has all its energy at the frequencies (k, k, k), and one of
    a − b − c at (k, −k, −k). Over discrete logarithms, a × b × c is a sum too.

    Args:
        model: A model of modular arithmetic on three operands.
        operator: `"ADD"`, `"SUB"` or `"MUL"`.
    """
    require_circuits(model, "the spectrum")
    modulus = model.task.modulus
    if model.spec.task_table.tables or model.spec.task_table.max_operands < MAX_OPERANDS:
        raise InputError("the spectrum needs modular arithmetic on three operands")
    if operator not in model.task.operators:
        raise InputError(f"the model was not trained on {operator}")
    if modulus > MAX_MODULUS:
        raise InputError(f"the spectrum takes a modulus up to {MAX_MODULUS}, not {modulus}")
    axis = powers_of_a_generator(modulus) if operator == "MUL" else np.arange(modulus)
    if axis is None or len(axis) < 2:
        raise InputError(f"discrete logarithms need an odd prime modulus, not {modulus}")

    cube = (len(axis),) * MAX_OPERANDS
    values = axis[np.indices(cube).reshape(MAX_OPERANDS, -1).T]
    operators = np.full((len(values), MAX_OPERANDS - 1), OPERATORS.index(operator))
    names = insides.stream_names(model)
    chunks = [
        np.stack(_next_by_node(with_leaves_filled(model, batch), names))[:, 0, probes]
        for batch, probes in probe_circuits(model, values, operators)
    ]
    stream = np.concatenate(chunks, axis=1)
    return spectrum_of(stream.reshape(len(stream), *cube, -1), -1 if operator == "SUB" else 1)


def spectrum_of(activations: np.ndarray, sign: int) -> Spectrum:
    """`activations` is [stages, a, b, c, features]; the result is a + sign · (b + c)."""
    period = activations.shape[1]
    power = np.stack(
        [np.square(np.abs(np.fft.fftn(x, axes=(0, 1, 2)))).sum(-1) for x in activations]
    )
    power[:, 0, 0, 0] = 0  # The mean.
    power /= np.maximum(power.sum(axis=(1, 2, 3), keepdims=True), 1e-12)

    a, b, c = frequencies = np.indices(power.shape[1:])
    paired = (a != 0) & (b == sign * a % period)
    result = paired & (c == b)
    masks = [np.count_nonzero(frequencies, axis=0) == 1, paired & (c == 0), result]
    masks.append(~np.any(masks, axis=0))
    folded = np.minimum(a, period - a)  # k and −k are one real wave.
    return Spectrum(
        groups=np.stack([power[:, mask].sum(axis=1) for mask in masks], axis=1),
        result=np.stack(
            [power[:, result & (folded == k)].sum(axis=1) for k in range(1, period // 2 + 1)],
            axis=1,
        ),
    )


def interchange(
    model: LatentSolver, layer: int, heads: Sequence[int], slot: int, seed: int = 0
) -> np.ndarray:
    """[name or value]: which of the two a probe takes over, when these heads are patched.

    In the source, that operand is another leaf and every leaf has another value. If the heads
    carry the name, the probe reads that other leaf in its own circuit. If they carry the value,
    it uses the value that the leaf has in the source.
    """
    rng, name, shares = np.random.default_rng(seed), f"heads_{layer}", []
    for source in variants(model, rng, slot, "name"):
        by_name = {field: array.copy() for field, array in source.items()}
        leaves = by_name["literals"][:, :-1]
        leaves[:] = (leaves + rng.integers(1, model.empty, leaves.shape)) % model.empty
        base, by_value = ({f: array.copy() for f, array in by_name.items()} for _ in range(2))
        base["operands"][:, -1, slot] = slot
        other = np.arange(len(leaves)), source["operands"][:, -1, slot]
        by_value["literals"][other] = source["literals"][other]

        cached = with_leaves_filled(model, source).step([name]).activations[name]
        rollout = with_leaves_filled(model, base)
        hook = patch(cached[None], (slice(None), list(heads), insides.defined_at(rollout)[-1]))
        rollout.step(patches=as_patches([(name, hook)], 1, slice(None)))
        expected = (_right_values(model, each)[:, -1] for each in (by_name, by_value))
        shares.append([np.mean(rollout.values[:, -1] == answers) for answers in expected])
    return np.mean(shares, axis=0)


def sum_patching(model: LatentSolver, seed: int, count: int, patched: int) -> np.ndarray:
    """[stages]: the share of sums that come out one higher, when their Fourier part is moved on.

    The part of the residual stream at the frequencies (k, k, k) is its mean over all a, b and c
    of one sum. That of the sum plus one is put in its place, and the rest is left alone.
    `count` probes give the means, and those of the first `patched` circuits are patched.
    """
    if "ADD" not in model.task.operators or model.spec.task_table.tables:
        raise InputError("the model was not trained on ADD")
    modulus, names = model.empty, insides.stream_names(model)
    values = np.random.default_rng(seed).integers(modulus, size=(count, MAX_OPERANDS))
    circuits = list(probe_circuits(model, values, np.full((len(values), 2), ADD)))
    streams = [
        np.stack(_next_by_node(with_leaves_filled(model, batch), names))[:, 0, probes]
        for batch, probes in circuits
    ]
    stream, sums = np.concatenate(streams, axis=1), values.sum(axis=1) % modulus
    means = np.stack([stream[:, sums == total].mean(axis=1) for total in range(modulus)], axis=1)

    right: list[list[bool]] = [[] for _ in names]
    for (batch, probes), seen in zip(circuits[:patched], streams, strict=False):
        ready = with_leaves_filled(model, batch)
        tokens = insides.defined_at(ready)[probes]
        own = _right_values(model, batch)[0, probes]
        moved = seen - means[:, own] + means[:, (own + 1) % modulus]
        for name, new, row in zip(names, moved, right, strict=True):

            def hook(activation: np.ndarray, _: int, at: np.ndarray = tokens, x: Any = new) -> None:
                activation[at] = x

            rollout = ready.fork()
            rollout.step(patches=as_patches([(name, hook)], 1))
            row.extend(rollout.values[0, probes] == (own + 1) % modulus)
    return np.mean(right, axis=1)
