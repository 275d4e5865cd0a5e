"""The paper's analysis of its token model: what each layer brings to the token that defines a node.

Each reading is confirmed by patching, and set beside what the paper found.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from keras_lss.errors import InputError
from keras_lss.interpret.ablation import all_heads
from keras_lss.interpret.activations import as_patches, patch
from keras_lss.interpret.figures import Analysis, Section, heat_map, panels
from keras_lss.model import LatentSolver
from keras_lss.tasks.circuits.analyses import findings
from keras_lss.tasks.circuits.analyses.findings import SLOTS, stage_names
from keras_lss.tasks.circuits.analyses.heads import (
    VARIED,
    factor_names,
    norm_amplification,
    variants,
)
from keras_lss.tasks.circuits.analyses.probes import probe_circuits, with_leaves_filled
from keras_lss.tasks.circuits.circuit import ADD, MAX_OPERANDS, Batch
from keras_lss.tasks.circuits.inputs import model_inputs
from keras_lss.tasks.circuits.tokens import equation_tokens

FOLLOWS = 0.2  # Relative variance above which a head's output follows an operand.
CONFIRMS = 0.8  # The share of patched probes that must give the predicted answer.

_SUM_PROBES, _PATCHED_CIRCUITS = 2_048, 4
_PAPER = {  # For the paper's model of two layers: the factor, and its amplification beside others'.
    0: ("name", "16 to 17, against 3 to 5"),
    1: ("value", "16 to 20, against 2.5 to 7"),
}


def output_variance(model: LatentSolver, seed: int = 0) -> np.ndarray:
    """[heads, slots, name or value]: as `relative_variance`, of what a head brings back."""
    rng, names = np.random.default_rng(seed), _outputs(model)
    result = np.zeros((len(all_heads(model)), model.spec.task_table.max_operands, len(VARIED)))
    for slot, varied in np.ndindex(result.shape[1:]):
        moved = whole = 0.0
        for batch in variants(model, rng, slot, VARIED[varied]):
            seen = with_leaves_filled(model, batch).step(names).activations
            token = _defined_at(model, batch)[-1]
            found = np.concatenate([seen[name][:, :, token] for name in names], axis=1)
            moved, whole = moved + found.var(0).sum(-1), whole + np.square(found).mean(0).sum(-1)
        result[:, slot, varied] = moved / whole
    return result


def interchange(
    model: LatentSolver, layer: int, heads: Sequence[int], slot: int, seed: int = 0
) -> np.ndarray:
    """[name or value]: which of the two a probe takes over, when these heads are patched.

    In the source, that operand is another leaf and every leaf has another value. If the heads
    carry the name, the probe reads that other leaf in its own circuit. If they carry the value,
    it uses the value that the leaf has in the source.
    """
    rng, name, shares = np.random.default_rng(seed), _outputs(model)[layer], []
    for source in variants(model, rng, slot, "name"):
        by_name = {field: array.copy() for field, array in source.items()}
        leaves = by_name["literals"][:, :-1]
        leaves[:] = (leaves + rng.integers(1, model.empty, leaves.shape)) % model.empty
        base, by_value = ({f: array.copy() for f, array in by_name.items()} for _ in range(2))
        base["operands"][:, -1, slot] = slot
        other = np.arange(len(leaves)), source["operands"][:, -1, slot]
        by_value["literals"][other] = source["literals"][other]

        cached = with_leaves_filled(model, source).step([name]).activations[name]
        hook = patch(cached[None], (slice(None), list(heads), _defined_at(model, base)[-1]))
        rollout = with_leaves_filled(model, base)
        rollout.step(patches=as_patches([(name, hook)], 1, slice(None)))
        expected = (
            model.task.correct_step(each, np.maximum(each["literals"], 0))[:, -1]
            for each in (by_name, by_value)
        )
        shares.append([np.mean(rollout.values[:, -1] == answers) for answers in expected])
    return np.mean(shares, axis=0)


def sum_patching(model: LatentSolver, seed: int = 0) -> np.ndarray:
    """[stages]: the share of sums that come out one higher, when their Fourier part is moved on.

    The part of the residual stream at the frequencies (k, k, k) is its mean over all a, b and c
    of one sum. That of the sum plus one is put in its place, and the rest is left alone.
    """
    if "ADD" not in model.task.operators or model.spec.task_table.tables:
        raise InputError("the model was not trained on ADD")
    modulus, names = model.empty, model.block.stream_names
    values = np.random.default_rng(seed).integers(modulus, size=(_SUM_PROBES, MAX_OPERANDS))
    circuits = list(probe_circuits(model.spec, values, np.full((len(values), 2), ADD)))
    streams = [
        np.stack(list(with_leaves_filled(model, batch).step(names).activations.values()))[
            :, 0, _defined_at(model, batch)[probes]
        ]
        for batch, probes in circuits
    ]
    stream, sums = np.concatenate(streams, axis=1), values.sum(axis=1) % modulus
    means = np.stack([stream[:, sums == total].mean(axis=1) for total in range(modulus)], axis=1)

    right: list[list[bool]] = [[] for _ in names]
    for (batch, probes), seen in zip(circuits[:_PATCHED_CIRCUITS], streams, strict=False):
        ready, tokens = with_leaves_filled(model, batch), _defined_at(model, batch)[probes]
        own = model.task.correct_step(batch, np.maximum(batch["literals"], 0))[0, probes]
        moved = seen - means[:, own] + means[:, (own + 1) % modulus]
        for name, new, row in zip(names, moved, right, strict=True):

            def hook(activation: np.ndarray, _: int, at: np.ndarray = tokens, x: Any = new) -> None:
                activation[at] = x

            rollout = ready.fork()
            rollout.step(patches=as_patches([(name, hook)], 1))
            row.extend(rollout.values[0, probes] == (own + 1) % modulus)
    return np.mean(right, axis=1)


def sections(model: LatentSolver, seed: int) -> list[Analysis]:
    analyses: list[Analysis] = [
        ("slots", "Which head serves which operand", partial(findings.slots, model, seed)),
        ("factors", "What each head carries", partial(findings.factors, model)),
        ("fourier", "Where the arithmetic happens", partial(findings.fourier, model)),
    ]
    if not model.factors:
        return analyses
    return [
        ("layers", "What each layer brings", partial(gathering, model, seed)),
        *analyses,
        ("sum", "Whether the sum's frequencies decide", partial(summing, model, seed)),
    ]


def gathering(model: LatentSolver, seed: int) -> Section:
    variance, gains = output_variance(model, seed), norm_amplification(model)
    heads, factors, claims, patched = np.array(all_heads(model)), factor_names(model), [], {}
    for layer in range(model.block.attention_layers):
        here, carried = heads[:, 0] == layer, set()
        serving: list[int] = []
        for slot, ordinal in enumerate(SLOTS[: variance.shape[1]]):
            chosen = np.flatnonzero(here & (variance[:, slot].max(axis=-1) > FOLLOWS))
            if not len(chosen):
                claims.append(f"Nothing found in layer {layer + 1} for the {ordinal} operand.")
                continue
            shares = interchange(model, layer, heads[chosen, 1].tolist(), slot, seed)
            patched[f"layer {layer + 1}, {ordinal}"], serving = shares, [*serving, *chosen]
            reading = VARIED[int(variance[chosen, slot, 1].max() > FOLLOWS)]
            confirmed = shares[VARIED.index(reading)] > CONFIRMS
            carried.add(reading if confirmed else None)
            claims.append(
                f"Layer {layer + 1} brings the {ordinal} operand's {reading}, through head "
                f"{' and '.join(map(str, chosen))} (relative variance "
                f"{variance[chosen, slot, VARIED.index(reading)].max():.2f}). "
                f"{'Confirmed' if confirmed else 'Not confirmed'}: when patched, the answer "
                f"follows the source's name in {shares[0]:.0%} of probes, "
                f"and its value in {shares[1]:.0%}."
            )
        if serving and layer in _PAPER:
            factor, figures = _PAPER[layer]
            ours = dict(zip(factors, gains[sorted({*serving})].mean(axis=0), strict=True))
            agrees = carried == {factor} and max(ours, key=ours.__getitem__) == factor
            claims.append(
                f"{'As in' if agrees else 'Unlike'} the paper, whose layer {layer + 1} carries "
                f"{factor}s (amplified {figures}), those heads amplify "
                f"{', '.join(f'{name} {gain:.2f}' for name, gain in ours.items())}. "
                "Our scale is another: a head with no preference scores 1."
            )

    figure, (both,) = panels(1, 2, heads=len(heads))
    rows = [f"layer {layer + 1}, head {number}" for number, (layer, _) in enumerate(heads)]
    for index, axes in enumerate(both):
        title = f"Output: {VARIED[index]} varied"
        heat_map(axes, title, variance[..., index], rows, SLOTS[: variance.shape[1]])
    return Section(claims, figure, {"varied": VARIED, "output_variance": variance, **patched})


def summing(model: LatentSolver, seed: int) -> Section:
    shares, names = sum_patching(model, seed), stage_names(model)
    listed = ", ".join(f"{s:.0%} after {name}" for name, s in zip(names, shares, strict=True))
    first = next((name for name, s in zip(names, shares, strict=True) if s > CONFIRMS), None)
    claims = [
        f"With the frequencies (k, k, k) moved on by one, the answer is one higher in {listed}.",
        f"Confirmed: from {first} on, those frequencies decide the answer."
        if first
        else "Not confirmed: at no stage do those frequencies alone decide the answer.",
        "In the paper, the last MLP moves energy from frequencies such as (0, 0, k) to (k, k, k)."
        + (" So it is here." if first == names[-1] else " Ours differs."),
    ]
    return Section(claims, None, {"stages": names, "one_higher": shares})


def _outputs(model: LatentSolver) -> list[str]:
    return [f"heads_{layer}" for layer in range(model.block.attention_layers)]


def _defined_at(model: LatentSolver, batch: Batch) -> np.ndarray:
    """The token that defines each node of the batch's first circuit."""
    return equation_tokens(model_inputs(batch), model.embedding.vocabulary)[1][0]
