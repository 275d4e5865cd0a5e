"""Where the arithmetic happens, by a 3-D Fourier transform over a node's operand values.

A function of a + b + c has all its energy at the frequencies (k, k, k), and one of
a − b − c at (k, −k, −k). Over discrete logarithms, a × b × c is a sum too.
"""

from typing import NamedTuple

import numpy as np

from keras_lss.errors import InputError
from keras_lss.model import LatentSolver
from keras_lss.tasks.circuits.analyses.probes import (
    next_activations,
    probe_circuits,
    require_open,
    with_leaves_filled,
)
from keras_lss.tasks.circuits.circuit import MAX_OPERANDS, OPERATORS

GROUPS = ("one operand", "first two combined", "result", "other")
MAX_MODULUS = 47


class Spectrum(NamedTuple):
    """Shares of the variance, after the attention and after each MLP."""

    groups: np.ndarray  # [stages, 4]: in each of GROUPS
    result: np.ndarray  # [stages, period // 2]: at the result's frequencies ±1, ±2, …


def powers_of_a_generator(modulus: int) -> np.ndarray | None:
    """1, g, g², …: the non-zero values in order of logarithm. Only a prime has such a g."""
    for base in range(1, modulus):
        powers = [pow(base, exponent, modulus) for exponent in range(modulus - 1)]
        if set(powers) == set(range(1, modulus)):
            return np.array(powers)
    return None


def fourier_spectrum(model: LatentSolver, operator: str) -> Spectrum:
    """The spectrum of the residual stream of `a op b op c`, over all a, b and c."""
    require_open(model, "the spectrum")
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
    names = model.block.stream_names
    chunks = [
        np.stack(next_activations(with_leaves_filled(model, batch), names))[:, 0, probes]
        for batch, probes in probe_circuits(model.spec, values, operators)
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
