"""What each attention head does: which operand it fetches, and what it carries back."""

from collections.abc import Iterator
from contextlib import contextmanager

import keras
import numpy as np

from keras_lss.circuits.circuit import ABSENT, MAX_OPERANDS, OPERATORS, blank_batch
from keras_lss.circuits.exact import correct_step
from keras_lss.interpret.probes import probe_circuits, with_leaves_filled
from keras_lss.models.latent_solver import LatentSolver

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
    rng, modulus = np.random.default_rng(seed), model.spec.modulus
    result = np.zeros((len(_heads(model)), MAX_OPERANDS, len(VARIED)))
    for slot, varied in np.ndindex(result.shape[1:]):
        # The last node reads leaves 0, 1 and 2. Within a base, only one thing differs.
        batch = blank_batch(_BASES * _VARIANTS, _LEAVES + 1)
        literals = rng.integers(modulus, size=(_BASES, _LEAVES))
        batch["literals"][:, :-1] = literals.repeat(_VARIANTS, axis=0)
        batch["operands"][:, -1] = np.arange(MAX_OPERANDS)
        batch["operators"][:, -1] = _random_operators(model, rng, _BASES).repeat(_VARIANTS, axis=0)
        variant = np.tile(np.arange(_VARIANTS), _BASES)
        if VARIED[varied] == "name":
            batch["operands"][:, -1, slot] = MAX_OPERANDS + variant
        else:
            batch["literals"][:, slot] = (batch["literals"][:, slot] + variant) % modulus

        bases = ({f: np.split(x, _BASES)[i] for f, x in batch.items()} for i in range(_BASES))
        weights = np.stack([with_leaves_filled(model, b).attention()[:, :, -1] for b in bases])
        weights = np.concatenate([weights, 1 - weights.sum(-1, keepdims=True)], axis=-1)
        moved, whole = weights.var(axis=1), np.square(weights).mean(axis=1)
        result[:, slot, varied] = moved.sum(axis=(0, 2)) / whole.sum(axis=(0, 2))
    return result


def head_ablation(model: LatentSolver, seed: int = 0) -> np.ndarray:
    """[1 + heads, 3]: accuracy on nodes of one, two and three operands.

    Row 0 is the whole model; in row 1 + h, head h is off while the probes are computed.
    Losing the head of slot s should break exactly the nodes that have that slot.
    """
    rng, modulus = np.random.default_rng(seed), model.spec.modulus
    last_slot = np.arange(MAX_OPERANDS).repeat(_ABLATION_PROBES)
    used = np.arange(MAX_OPERANDS) <= last_slot[:, None]
    values = np.where(used, rng.integers(modulus, size=used.shape), ABSENT)
    operators = np.where(used[:, 1:], _random_operators(model, rng, len(used)), ABSENT)

    right: list[list[bool]] = [[] for _ in range(1 + len(_heads(model)))]
    for batch, probes in probe_circuits(model.spec, values, operators):
        ready = with_leaves_filled(model, batch)
        expected = correct_step(batch, batch["literals"], modulus)[0, probes]
        for head, row in enumerate(right, -1):
            rollout = ready.fork()
            with _switched_off(model, head):
                rollout.advance()
            row.extend(rollout.values[0, probes] == expected)
    return np.reshape(right, (len(right), MAX_OPERANDS, -1)).mean(axis=-1)


def norm_amplification(model: LatentSolver) -> np.ndarray:
    """[heads, factors]: a head's gain on each of FACTORS, over its gain on any direction.

    With E the factor's centred embeddings and W the head's value-output map, this is
    (|E W| / |E|) / (|W| / √hidden_dim), so a head with no preference scores 1.
    In the node layout names enter queries and keys alone, so their gain is 0.
    """
    maps = [
        attention.value.kernel.numpy()[:, channels] @ attention.mix.kernel.numpy()[channels]
        for attention, channels in _heads(model)
    ]

    def gain(directions: np.ndarray, through: np.ndarray) -> float:
        output = np.linalg.norm(directions @ through)
        return float(output / np.linalg.norm(directions)) if output else 0.0

    factors, anything = _factor_embeddings(model), np.eye(model.spec.hidden_dim)
    return np.array([[gain(f, w) / (gain(anything, w) or 1) for f in factors] for w in maps])


def _factor_embeddings(model: LatentSolver) -> list[np.ndarray]:
    """The centred embeddings of each of FACTORS."""
    if model.spec.layout == "tokens":
        tokens = model.token_embedding
        tables = (model.anchor.table, tokens.number, tokens.operator, tokens.variable)
        return [_centred(table.numpy()) for table in tables]
    nodes = model.node_embedding
    values, literals, *operators = (
        _centred(table.numpy())
        for table in (model.anchor.table, nodes.literal, nodes.first, nodes.second)
    )
    return [values, literals, np.concatenate(operators), np.zeros_like(values)]


def _heads(model: LatentSolver) -> list[tuple[keras.layers.Layer, slice]]:
    """Each head's attention layer, and its channels there. Heads count on across layers."""
    model.spec.refuse_user_block()
    block, count = model.block, model.spec.num_heads
    layers = block.attentions if model.spec.layout == "tokens" else [block.attention]
    width = layers[0].value.units // count
    return [(layer, slice(h * width, (h + 1) * width)) for layer in layers for h in range(count)]


def _centred(table: np.ndarray) -> np.ndarray:
    return table - table.mean(axis=0)


def _random_operators(model: LatentSolver, rng: np.random.Generator, count: int) -> np.ndarray:
    codes = [OPERATORS.index(name) for name in model.spec.operators]
    return rng.choice(codes, (count, MAX_OPERANDS - 1))


@contextmanager
def _switched_off(model: LatentSolver, head: int) -> Iterator[None]:
    """Zero what `head` writes to the residual stream; −1 is no head."""
    attention, channels = _heads(model)[head]
    kernel = attention.mix.kernel
    whole, without = np.array(kernel.numpy()), np.array(kernel.numpy())
    if head >= 0:
        without[channels] = 0
    kernel.assign(without)
    try:
        yield
    finally:
        kernel.assign(whole)
