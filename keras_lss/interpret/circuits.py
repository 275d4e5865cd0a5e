"""What the heads and MLPs of a model of circuits do, measured on probes.

A probe is a node of depth 1 with chosen operands, caught just before it is computed. The model
fills the leaves itself, so a continuous model is probed in a state of its own making.
"""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from typing import NamedTuple, cast

import numpy as np

from keras_lss.errors import InputError
from keras_lss.interpret import activations
from keras_lss.interpret.activations import Hook, ablate, by_node, patch, run_with_hooks
from keras_lss.interpret.dynamics import batches_of
from keras_lss.model import LatentSolver
from keras_lss.rollout import Rollout
from keras_lss.tasks.base import ABSENT, Batch, Ints, Solution
from keras_lss.tasks.circuits.circuit import ADD, MAX_OPERANDS, OPERATORS, blank_batch
from keras_lss.tasks.circuits.inputs import model_inputs
from keras_lss.tasks.circuits.tokens import equation_tokens

VARIED = ("name", "value")
GROUPS = ("one operand", "first two combined", "result", "other")
MAX_MODULUS = 47

_LEAVES, _BASES, _VARIANTS = 31, 8, 16
_PROBES_A_CIRCUIT, _ABLATION_PROBES = 128, 512
_SUM_PROBES, _PATCHED_CIRCUITS = 2_048, 4


class Spectrum(NamedTuple):
    """Shares of the variance, after the attention and after each MLP."""

    groups: np.ndarray  # [stages, 4]: in each of GROUPS
    result: np.ndarray  # [stages, period // 2]: at the result's frequencies ±1, ±2, …


def require_circuits(model: LatentSolver, action: str) -> None:
    """Refuse a model that cannot be probed, or whose heads and MLPs are unknown."""
    activations.require_latent(model, action)
    model.spec.require_circuits(action)
    activations.require_open(model)


def all_heads(model: LatentSolver) -> list[tuple[int, int]]:
    """Each head's layer, and its place there. Heads are numbered on through the layers."""
    if not (counts := [layer.num_heads for layer in getattr(model.block, "attentions", ())]):
        activations.require_open(model)
        counts = [len(model.block.head_maps())]
    return [(layer, head) for layer, count in enumerate(counts) for head in range(count)]


def stream_names(model: LatentSolver) -> list[str]:
    return [name for name in model.activation_names if name.startswith("after_")]


def factor_tables(model: LatentSolver) -> dict[str, list[np.ndarray]]:
    """For each factor, the embeddings [classes, hidden_dim] that a head can read."""
    if model.factors:
        return {name: [table] for name, table in model.anchor.embeddings().items()}
    tables = [[model.anchor.table.numpy()], *model.embedding.factor_tables()]
    return dict(zip(("value", "literal", "operators", "name"), tables, strict=True))


class _Probes:
    """Circuits whose leaves the model has filled. The probes stand at the nodes `at`."""

    def __init__(self, model: LatentSolver, batch: Batch, at: slice = slice(-1, None)) -> None:
        model.spec.check_size(batch["literals"].shape[1])
        self.ready, self.at = Rollout(model, model_inputs(batch)), at
        self.ready.step()
        self.right = _right_values(model, batch)[:, at]

    @property
    def tokens(self) -> Ints:
        """Those that define the probes, which are the same in every circuit."""
        vocabulary = self.ready.model.embedding.vocabulary
        return equation_tokens(self.ready.inputs, vocabulary)[1][0, self.at]

    def record(self, names: list[str]) -> list[np.ndarray]:
        """These activations of the iteration that computes the probes."""
        return list(self.ready.fork().step(names).activations.values())

    def stream(self) -> np.ndarray:
        """[stages, probes, hidden_dim]: the residual stream of the first circuit."""
        stages = self.record(stream_names(self.ready.model))
        return np.stack([by_node(self.ready, stage)[0, self.at] for stage in stages])

    def answers(self, hooks: dict[str, Hook]) -> Ints:
        """[circuits, probes]: what the model computes under these hooks."""
        rollout = self.ready.fork()
        rollout.step(patches=activations.as_patches(hooks.items(), slice(None), None, 1))
        return rollout.values[:, self.at]


def _right_values(model: LatentSolver, batch: Batch) -> Ints:
    return model.task.correct_step(batch, np.maximum(batch["literals"], 0))


def _random_operators(model: LatentSolver, rng: np.random.Generator, count: int) -> np.ndarray:
    return rng.choice(model.task.codes, (count, model.spec.task_table.max_operands - 1))


def _probes_of(model: LatentSolver, values: np.ndarray, operators: np.ndarray) -> Iterator[_Probes]:
    """A probe for each row of `values` [probes, slots], one circuit of them at a time.

    `operators` is [probes, slots − 1]. Both have ABSENT in the slots that a probe leaves unused.
    """
    modulus, slots = model.empty, values.shape[1]
    leaves = slots * modulus  # Every value, once for each slot.
    room = int(np.clip(model.spec.architecture.name_capacity - leaves, 1, _PROBES_A_CIRCUIT))
    operands = np.where(values == ABSENT, ABSENT, values + modulus * np.arange(slots))
    for start in range(0, len(values), room):
        chunk = slice(start, start + room)
        at = slice(leaves, leaves + len(values[chunk]))
        batch = blank_batch(1, leaves + room)
        batch["literals"][0, :leaves] = np.arange(leaves) % modulus
        batch["operands"][0, at, :slots] = operands[chunk]
        batch["operators"][0, at, : slots - 1] = operators[chunk]
        yield _Probes(model, batch, at)


def _variants(
    model: LatentSolver, rng: np.random.Generator, slot: int, varied: str
) -> Iterator[Batch]:
    """Batches whose last node reads leaves 0, 1 and 2. Within one, only a name or value differs."""
    slots = model.spec.task_table.max_operands
    bases = rng.integers(model.empty, size=(_BASES, _LEAVES))
    for literals, operators in zip(bases, _random_operators(model, rng, _BASES), strict=True):
        batch = blank_batch(_VARIANTS, _LEAVES + 1)
        batch["literals"][:, :-1] = literals
        batch["operands"][:, -1, :slots] = np.arange(slots)
        batch["operators"][:, -1, : slots - 1] = operators
        if varied == "name":
            batch["operands"][:, -1, slot] = slots + np.arange(_VARIANTS)
        else:
            batch["literals"][:, slot] = (literals[slot] + np.arange(_VARIANTS)) % model.empty
        yield batch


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
    rng, names = np.random.default_rng(seed), activations.per_layer(model, of)

    def at_probe(batch: Batch) -> np.ndarray:
        probe = _Probes(model, batch)
        found = np.concatenate(probe.record(names), axis=1)
        if of == "heads":
            return found[:, :, probe.tokens[0]]
        weights = by_node(probe.ready, found)[:, :, -1]
        return np.concatenate([weights, 1 - weights.sum(-1, keepdims=True)], axis=-1)

    result = np.zeros((len(all_heads(model)), model.spec.task_table.max_operands, 2))
    for slot, varied in np.ndindex(result.shape[1:]):
        found = np.stack(list(map(at_probe, _variants(model, rng, slot, VARIED[varied]))))
        moved, whole = found.var(axis=1), np.square(found).mean(axis=1)
        result[:, slot, varied] = moved.sum(axis=(0, 2)) / whole.sum(axis=(0, 2))
    return result


def head_ablation(
    model: LatentSolver, seed: int = 0, *, examples: Iterable[object] | None = None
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
        return _solved_without_each_head(model, examples)
    require_circuits(model, "head ablation without examples")
    rng, modulus = np.random.default_rng(seed), model.empty
    slots = model.spec.task_table.max_operands
    last_slot = np.arange(slots).repeat(_ABLATION_PROBES)
    used = np.arange(slots) <= last_slot[:, None]
    values = np.where(used, rng.integers(modulus, size=used.shape), ABSENT)
    operators = np.where(used[:, 1:], _random_operators(model, rng, len(used)), ABSENT)

    right = [
        np.concatenate([probes.answers(hooks) == probes.right for hooks in _switches(model)])
        for probes in _probes_of(model, values, operators)
    ]
    return np.hstack(right).reshape(-1, slots, _ABLATION_PROBES).mean(axis=-1)


def _switches(model: LatentSolver) -> list[dict[str, Hook]]:
    """Hooks for a batch: first none, and then those that switch off each head."""
    return [{}, *({f"heads_{n}": ablate((slice(None), head))} for n, head in all_heads(model))]


def _solved_without_each_head(model: LatentSolver, examples: Iterable[object]) -> np.ndarray:
    if not (batches := list(batches_of(model, examples, "head ablation"))):
        raise InputError("head ablation needs at least one example")

    def share_solved(hooks: dict[str, Hook]) -> float:
        found = (cast(list[Solution], run_with_hooks(model, batch, hooks)) for batch in batches)
        marks = (map(model.task.mark, *pair) for pair in zip(batches, found, strict=True))
        return float(np.mean([attempt.solved for batch in marks for attempt in batch]))

    return np.array(list(map(share_solved, _switches(model))))


def norm_amplification(model: LatentSolver) -> np.ndarray:
    """Measure each head's gain on each factor's embeddings, over its gain on any direction.

    With E the factor's centred embeddings and W the head's value-output map, this is
    (|E W| / |E|) / (|W| / √hidden_dim), so a head with no preference scores 1.

    Returns:
        `[heads, factors]`. For nodes the factors are value, literal, operators and name, whose
        gain is 0 since it enters queries and keys alone. For tokens they are the state's four.
    """
    require_circuits(model, "norm amplification")
    maps, width = model.block.head_maps(), model.spec.hidden_dim

    def gain(directions: np.ndarray, through: np.ndarray) -> float:
        output = np.linalg.norm(directions @ through)
        return float(output / np.linalg.norm(directions)) if output else 0.0

    factors = [
        np.concatenate([np.zeros((0, width)), *(table - table.mean(axis=0) for table in factor)])
        for factor in factor_tables(model).values()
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
    stream = np.hstack([probes.stream() for probes in _probes_of(model, values, operators)])
    return spectrum_of(stream.reshape(len(stream), *cube, -1), -1 if operator == "SUB" else 1)


def spectrum_of(stream: np.ndarray, sign: int) -> Spectrum:
    """`stream` is [stages, a, b, c, features]; the result is a + sign · (b + c)."""
    period = stream.shape[1]
    power = np.stack([np.square(np.abs(np.fft.fftn(x, axes=(0, 1, 2)))).sum(-1) for x in stream])
    power[:, 0, 0, 0] = 0  # The mean.
    power /= np.maximum(power.sum(axis=(1, 2, 3), keepdims=True), 1e-12)

    a, b, c = frequencies = np.indices(power.shape[1:])
    paired = (a != 0) & (b == sign * a % period)
    result = paired & (c == b)
    masks = [np.count_nonzero(frequencies, axis=0) == 1, paired & (c == 0), result]
    masks.append(~np.any(masks, axis=0))
    folded = np.minimum(a, period - a)  # k and −k are one real wave.
    waves = [result & (folded == k) for k in range(1, period // 2 + 1)]
    return Spectrum(*(np.einsum("sabc,mabc->sm", power, each) for each in (masks, waves)))


def interchange(model: LatentSolver, layer: int, heads: Ints, slot: int, seed: int) -> np.ndarray:
    """[name or value]: which of the two a probe takes over, when these heads are patched.

    In the source, that operand is another leaf and every leaf has another value. If the heads
    carry the name, the probe reads that other leaf in its own circuit. If they carry the value,
    it uses the value that the leaf has in the source.
    """
    rng, name, shares = np.random.default_rng(seed), f"heads_{layer}", []
    for source in _variants(model, rng, slot, "name"):
        by_name = deepcopy(source)
        leaves = by_name["literals"][:, :-1]
        leaves[:] = (leaves + rng.integers(1, model.empty, leaves.shape)) % model.empty
        base, by_value = deepcopy(by_name), deepcopy(by_name)
        base["operands"][:, -1, slot] = slot
        other = np.arange(len(leaves)), source["operands"][:, -1, slot]
        by_value["literals"][other] = source["literals"][other]

        probe, cached = _Probes(model, base), np.stack(_Probes(model, source).record([name]))
        found = probe.answers({name: patch(cached, (slice(None), heads, probe.tokens))})[:, 0]
        expected = [_right_values(model, each)[:, -1] for each in (by_name, by_value)]
        shares.append(np.mean(found == expected, axis=1))
    return np.mean(shares, axis=0)


def sum_patching(model: LatentSolver, seed: int) -> np.ndarray:
    """[stages]: the share of sums that come out one higher, when their Fourier part is moved on.

    The part of the residual stream at the frequencies (k, k, k) is its mean over all a, b and c
    of one sum. That of the sum plus one is put in its place, and the rest is left alone.
    """
    if "ADD" not in model.task.operators or model.spec.task_table.tables:
        raise InputError("the model was not trained on ADD")
    modulus, names = model.empty, stream_names(model)
    values = np.random.default_rng(seed).integers(modulus, size=(_SUM_PROBES, MAX_OPERANDS))
    circuits = list(_probes_of(model, values, np.full((len(values), 2), ADD)))
    stream, sums = np.hstack([probes.stream() for probes in circuits]), values.sum(axis=1) % modulus
    means = np.stack([stream[:, sums == total].mean(axis=1) for total in range(modulus)], axis=1)

    def one_higher(probes: _Probes) -> np.ndarray:
        own, higher = probes.right, (probes.right + 1) % modulus
        moved = np.stack(probes.record(names))
        moved[:, :, probes.tokens] += means[:, higher] - means[:, own]
        hooks = ({name: patch(stage[None])} for name, stage in zip(names, moved, strict=True))
        return np.concatenate([probes.answers(each) == higher for each in hooks])

    return np.hstack(list(map(one_higher, circuits[:_PATCHED_CIRCUITS]))).mean(axis=1)
