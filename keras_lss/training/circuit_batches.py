"""Training batches of circuits. No backend.

The order of the draws from `rng` is part of what a seed means, and must not change.
"""

from hashlib import sha256
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from keras_lss.errors import InputError
from keras_lss.faults import Occasion, schedule
from keras_lss.recipe.models import ChainOfThoughtModel
from keras_lss.recipe.settings import CircuitExamples, CircuitStage, Recipe, UnrollTable
from keras_lss.recipe.tasks import CircuitTable
from keras_lss.runtime import progress
from keras_lss.runtime.machine import refuse_over_memory
from keras_lss.spec import ModelSpec
from keras_lss.tasks.base import Dataset, padded
from keras_lss.tasks.circuits.circuit import ABSENT, Batch, Circuit, Ints, stack
from keras_lss.tasks.circuits.exact import depths
from keras_lss.tasks.circuits.generator import Sampler
from keras_lss.tasks.circuits.inputs import INPUT_FIELDS, renamed_inputs
from keras_lss.tasks.circuits.names import SHORT_CAPACITY, random_names, similar_names
from keras_lss.tasks.circuits.task import CircuitTask
from keras_lss.tasks.circuits.tokens import PAD, Numbers, Vocabulary, chain_of_thought, token_slots

# Past its depth, a circuit needs one iteration for the leaves and one to show a fixed point.
ITERATIONS_PAST_DEPTH = 2


class GivenCircuits(Dataset[Circuit]):
    """A user's own circuits. Validation still draws its own."""

    kind, validates = "circuits", False

    def __init__(self, path: Path, spec: ModelSpec) -> None:
        self.examples = []
        with progress.shown("reading circuits", None):
            for record in spec.read(path):
                if spec.task.disputes(record):
                    cause = "its values are not what the recipe's task gives"
                    raise InputError(f"{record.place}: {cause}")
                self.examples.append(spec.as_read(record.circuit))
                progress.advance(1)
        nodes, self.fewest_nodes = max(2, *map(len, self)), min(map(len, self))
        refuse_over_memory(28 * nodes * len(self), f"{path}", "leave out its largest circuits")
        self.circuits = stack(self.examples, nodes)
        self.depths = padded([*map(depths, self)], (nodes,))
        self.digest = sha256(b"".join(map(np.ndarray.tobytes, self.circuits.values()))).hexdigest()
        self.task_keys = {"nodes": nodes, "max_depth": max(int(self.depths.max()), 1), "leaves": 1}

    def sample(self, rng: np.random.Generator, count: int) -> tuple[Batch, Ints]:
        rows = rng.integers(len(self.depths), size=count)
        return {field: array[rows] for field, array in self.circuits.items()}, self.depths[rows]


class _Drawn(NamedTuple):
    circuits: Batch
    depths: Ints  # [count, nodes]
    padding: np.ndarray  # [count, nodes]
    exponents: np.ndarray  # [count]: the skew of each circuit's values.
    max_depth: int


def circuit_batch(
    rng: np.random.Generator,
    recipe: Recipe,
    stage: CircuitStage,
    done: float,
    given: GivenCircuits | None,
) -> dict[str, Batch]:
    batch, table = {}, cast(CircuitTable, recipe.task)
    for kind, examples in stage.examples.items():
        drawn = _circuits(rng, table, examples, np.interp(done, [0, 1], stage.skew), given)
        batch[kind] = _examples(rng, recipe, stage, examples, drawn, done)
        if getattr(recipe.model, "dropout", 0):
            batch[kind]["seed"] = rng.integers(2**30, size=len(drawn.depths), dtype=np.int32)
    for kind, examples in stage.examples.items():
        part = batch[kind]
        part.setdefault("seed", rng.integers(2**30, size=len(part["names"]), dtype=np.int32))
        if isinstance(recipe.model, ChainOfThoughtModel):
            tokens = _token_rows(part, table.task, recipe.model.working, examples)
            weights = np.full((len(tokens), 2), [1, recipe.loss.number_weight], np.float32)
            batch[kind] = {"tokens": tokens[:, :-1], "values": tokens[:, 1:]}
            batch[kind] |= {"kind_weights": weights, "seed": part["seed"][: len(tokens)]}
    return batch


def _circuits(
    rng: np.random.Generator,
    task: CircuitTable,
    examples: CircuitExamples,
    skew: float,
    given: GivenCircuits | None,
) -> _Drawn:
    nodes, leaves = examples.nodes or task.nodes, examples.leaves or task.leaves
    if given:
        count = examples.circuits_to_draw(given.fewest_nodes)
        circuits, depths = given.sample(rng, count)
        exponents = rng.uniform(0, skew, count)
        return _Drawn(circuits, depths, depths == ABSENT, exponents, task.max_depth)

    count = examples.circuits_to_draw(((examples.min_nodes or nodes) + nodes) // 2)
    max_depth = examples.max_depth or task.max_depth
    mix = examples.model_dump(include={"operand_weights", "repeats"})
    sampler = Sampler(nodes, leaves, task.signature, task.operators, max_depth, **mix)
    circuits, depths = sampler.sample(rng, count)
    exponents = rng.uniform(0, skew, count)
    circuits["literals"][:, :leaves] = skewed_values(rng, exponents, task.modulus, leaves)

    # The first n nodes of a circuit are a circuit.
    sizes = rng.integers(examples.min_nodes or nodes, nodes + 1, count)
    padding = np.arange(nodes) >= sizes[:, None]
    if examples.tokens:  # Equations that do not fit are left out.
        lengths = 2 + 2 * np.maximum((circuits["operands"] != ABSENT).sum(axis=-1), 1)
        padding |= lengths.cumsum(axis=1) > examples.tokens
    for array in circuits.values():
        array[padding] = ABSENT
    return _Drawn(circuits, depths, padding, exponents, max_depth)


def _examples(
    rng: np.random.Generator,
    recipe: Recipe,
    stage: CircuitStage,
    examples: CircuitExamples,
    drawn: _Drawn,
    done: float,
) -> Batch:
    circuits, depths, padding, exponents, max_depth = drawn
    task, (count, nodes) = cast(CircuitTask, recipe.task.task), padding.shape
    answers = empty = np.full(padding.shape, task.modulus, np.int32)
    for _ in range(max_depth + 1):
        answers = task.correct_step(circuits, answers)

    deepest = np.where(padding, 0, depths).max(axis=1)
    start, past = empty, np.zeros((count, 1), int)  # `past` iterations led to `start`.
    iterations = bound = 1
    if isinstance(examples, UnrollTable):
        bound = examples.iterations or max_depth + ITERATIONS_PAST_DEPTH
        iterations = examples.iterations or deepest.max() + ITERATIONS_PAST_DEPTH
    elif recipe.loss.sees_depths:  # A true state that has something left to compute.
        past = rng.integers(1, np.maximum(deepest, 1) + 1)[:, None]
        start = np.where(depths < past, answers, empty)
    else:  # The leaves show their literals.
        start, past = task.correct_step(circuits, empty), past + 1

    def random_symbols() -> Ints:
        return skewed_values(rng, exponents, task.modulus, bound * nodes).reshape(latest.shape)

    latest = depths[:, None] == (past + np.arange(bound) - 1)[..., None]
    rates = examples.faulty, examples.fault_rate
    occasion = Occasion(latest.shape, answers, task.modulus, *rates, random_symbols, latest)
    scheduled = schedule(rng, examples, done, occasion, iterations)

    capacity = recipe.model.most_positions
    if stage.names:  # Few names at first, and then more by the same factor at every step.
        capacity = max(nodes, round(stage.names[0] * (stage.names[1] / stage.names[0]) ** done))
    names = np.where(
        rng.random((count, 1)) < stage.similar_names,
        similar_names(rng, count, nodes, capacity if stage.similar_names else SHORT_CAPACITY),
        random_names(rng, count, nodes, capacity),
    )
    return {
        **circuits,
        **renamed_inputs(circuits, names),
        **scheduled,
        "faults": np.where(padding[:, None], ABSENT, scheduled["faults"]),
        "values": answers,
        "start": start,
        "past": past[:, 0].astype(np.int32),
        "kinds": np.where(padding, ABSENT, (circuits["operands"] != ABSENT).sum(-1, np.int32)),
        "sharpness": np.asarray(rng.uniform(1, stage.max_sharpness, count), np.float32),
    }


def skewed_values(rng: np.random.Generator, exponents: np.ndarray, modulus: int, size: int) -> Ints:
    """`size` values for each circuit, with p(v) ∝ (v + 1)^−exponent.

    Under uniform values, no two of a node's three operands say anything about its result, and
    learning stalls. A skewed circuit is a small table that can be learned first.
    """
    cumulative = np.cumsum(np.arange(1.0, modulus + 1) ** -exponents[:, None], axis=1)
    draws = rng.random((len(exponents), size)) * cumulative[:, -1:]
    return (draws[..., None] > cumulative[:, None]).sum(axis=-1, dtype=np.int32)


def _token_rows(batch: Batch, task: CircuitTask, form: str, examples: CircuitExamples) -> Ints:
    """A row for each circuit; or with `row_length`, circuits one after another in each row.

    The last circuit of a row is cut to as many of its first nodes as fit, which is a circuit too.
    """
    vocabulary, numbers = Vocabulary.of(task.signature), _numbers(batch, task)
    if not examples.row_length:
        return chain_of_thought(batch, numbers, form, vocabulary)

    length, rows = examples.row_length + 1, examples.circuits  # The last token is only a target.
    equations, working = token_slots(batch, numbers, form, vocabulary)
    counts = np.count_nonzero([*equations, *working], axis=0)  # [batch, nodes]
    costs = 2 + np.cumsum(counts, axis=1)  # With <START> and <END>.
    kept, room = np.zeros(costs.shape, bool), np.full(rows, length)
    for index, cost in enumerate(costs):
        kept[index] = cost <= room[index % rows]
        room[index % rows] -= cost[kept[index]].max(initial=0)

    cut = {
        field: np.where(kept.reshape(*kept.shape, *[1] * (batch[field].ndim - 2)), batch[field], -1)
        for field in INPUT_FIELDS
    }
    written = chain_of_thought(cut, numbers, form, vocabulary) * kept[:, :1]
    packed = np.full((rows, length), PAD, np.int32)
    for row, tokens in enumerate(written[start::rows].ravel() for start in range(rows)):
        packed[row, : np.count_nonzero(tokens)] = tokens[tokens != PAD]
    return packed


def _numbers(batch: Batch, task: CircuitTask) -> Numbers:
    answers, operands = np.minimum(batch["values"], task.modulus - 1), batch["operands"]
    first, second, third = (
        np.take_along_axis(answers, np.maximum(operands[..., slot], 0), axis=1) for slot in range(3)
    )
    subtotal = task.apply(first, np.maximum(batch["operators"][..., 0], 0), second)
    return Numbers(answers, np.where(operands[..., 1] == ABSENT, 0, subtotal), first, second, third)
