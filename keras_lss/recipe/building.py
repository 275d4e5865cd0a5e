"""From a recipe's tables to the objects that a user would make by hand."""

import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass

import keras
from keras import ops

from keras_lss import layers
from keras_lss.errors import located, users_code
from keras_lss.faults import FAULTS, Faults
from keras_lss.following import solve_cells
from keras_lss.layers.anchors import Anchor, SampledAnchor
from keras_lss.layers.candidates import CandidateBlock, CandidateHead, ClueEmbedding
from keras_lss.layers.graph_solving import solve_graphs
from keras_lss.layers.heads import TiedHead
from keras_lss.layers.lookup import LookupBlock, LookupEmbedding
from keras_lss.losses import LOSSES, Supervision
from keras_lss.migrate.blocks import old_parts
from keras_lss.padding import arguments_of
from keras_lss.recipe.settings import (
    Loss,
    Optimizer,
    Recipe,
    Stage,
    UnrollTable,
    refuse_missing_fields,
)
from keras_lss.recipe.table import Keys, construct, imported, is_import_path
from keras_lss.runtime.backend import Tensor, accelerator_bytes
from keras_lss.spec import ModelSpec
from keras_lss.stopping import RULES, FixedPoint, StoppingRule
from keras_lss.tasks.base import Ending
from keras_lss.tasks.circuits.circuit import MAX_OPERANDS, OPERATORS
from keras_lss.tasks.circuits.network import solve_circuits
from keras_lss.unroll import Unroll

_AUTHORS_EMBEDDING_RMS = 2.4  # Of the factors' sum at the start. Ours is 1.
_ANCHORS = {
    "argmax": layers.DiscreteAnchor,
    "sampled": SampledAnchor,
    "softmax": layers.SoftmaxAnchor,
    "hidden": layers.HiddenAnchor,
    "symbols": layers.SymbolAnchor,
}


def make_parts(spec: ModelSpec) -> Keys:
    """The arguments of `LatentSolver`. The order of building is part of what a seed means."""
    settings = spec.architecture
    refuse_missing_fields(settings, spec.task.input_fields)

    def anchor(classes: int, width: int = settings.hidden_dim) -> Anchor:
        with located(f"model.anchor {settings.anchor}"):
            kind = _ANCHORS.get(settings.anchor, settings.anchor)
            fixed = {"hidden_dim": width, "dtype": "float32"}
            made = construct(kind, settings.anchor_options, Anchor, **fixed)
        return _built(made, (None, None, classes))

    shape = (None, *[None] * len(spec.axes), settings.hidden_dim)
    parts = old_parts(spec, anchor) or _embedding_and_block(spec, shape)
    if type(parts["embedding"]) is layers.TokenFactors and "head" not in parts:
        classes = parts["embedding"].classes
        own = None if settings.tied else _built(layers.FactorHead(classes, settings.classic), shape)
        anchors = {factor: anchor(count) for factor, count in classes.items()}
        for each in anchors.values() if settings.classic else ():
            each.table.assign(each.table * _AUTHORS_EMBEDDING_RMS)
        parts["anchor"] = _built(layers.FactorAnchor(anchors), {})
        parts["head"] = own or TiedHead(parts["anchor"])
    if "head" not in parts:
        parts["head"] = _built(layers.ValueHead(spec.symbols, name="value_head"), shape)
    if "anchor" not in parts:
        parts["anchor"] = anchor(spec.symbols + 1)
    with located(f"model.stopping {(name := settings.stopping_name)}"):
        stopping = construct(RULES.get(name, name), settings.stopping_options, StoppingRule)
    return parts | {"stopping": stopping, "recall": settings.recall}


def _embedding_and_block(spec: ModelSpec, shape: tuple[int | None, ...]) -> Keys:
    settings, task, others = spec.architecture, spec.task_table, {}
    width, keys, shapes = settings.hidden_dim, settings.block_keys, [shape]
    block: keras.Layer | None = None
    if is_import_path(settings.block):
        with users_code(f"model.block {settings.block}"):
            block = construct(imported(settings.block), settings.block_options, keras.layers.Layer)
    if task.kind == "circuits":
        sizes = {"modulus": task.modulus, "name_capacity": settings.name_capacity}
        sizes["num_operators"] = len(task.signature.words or OPERATORS)
        if settings.block == "transformer":
            embedding = layers.TokenFactors(**sizes)
        elif settings.block == "lookup":  # Muon leaves out whatever is named an embedding.
            embedding = LookupEmbedding(task.max_operands, **sizes, hidden_dim=width, name="inputs")
        else:
            takes_codes = "codes" in arguments_of(block) if block else settings.recall
            embedding = layers.CircuitEmbedding(
                **sizes, hidden_dim=width, project_names=not takes_codes, name="inputs"
            )
    elif "twin" in spec.task.input_fields:
        embedding = layers.GraphEmbedding(spec.input_symbols, width)
    elif settings.block == "tape":
        embedding = layers.TapeEmbedding(spec.input_symbols, width, settings.mlp_dim)
    elif settings.block == "candidates":
        embedding = ClueEmbedding(3, width // 9)
        others["head"] = CandidateHead(settings.confidence)
    else:
        embedding = layers.CellEmbedding(spec.input_symbols, width)
    _built(embedding, None)
    if block:  # It is built when it is first tried.
        return {"embedding": embedding, "block": block}
    match settings.block:
        case "nodes":
            block = layers.RecurrentBlock(**keys, reads_names=settings.recall)
            shapes.append((None, None, MAX_OPERANDS, embedding.name_code.code_bits))
        case "lookup":
            block = LookupBlock(task.max_operands, **keys)
        case "graph":
            block = layers.GraphBlock(**keys, state_in_slots=settings.anchor == "argmax")
        case "tape":
            block = layers.TapeBlock(**keys, rounds=settings.makes_up_symbols)
        case "local":
            block = layers.LocalBlock(**keys)
        case "transformer":
            block = layers.TransformerBlock(**keys)
        case "candidates":
            block = CandidateBlock(**keys)
    return {"embedding": embedding, "block": _built(block, *shapes), **others}


def _built(layer: keras.Layer, *shapes: object) -> keras.Layer:
    layer.build(*shapes)
    return layer


def short_cut(model: keras.Model) -> Callable[..., list[Ending]] | None:
    """What gives the plain loop's result with less work, for the parts that `model` holds now.

    Those for cells and graphs loop on the host, so an accelerator takes the plain loop.
    """
    if (type(model.anchor), type(model.stopping)) != (layers.DiscreteAnchor, FixedPoint):
        return None
    if type(model.block) is LookupBlock:
        return solve_circuits if model.is_as_built else None
    on_cpu = {layers.LocalBlock: solve_cells, layers.GraphBlock: solve_graphs}
    return on_cpu.get(type(model.block)) if accelerator_bytes() is None else None


def make_loss(settings: Loss) -> Supervision:
    with located(f"loss.kind {settings.kind}"):
        kind = LOSSES.get(settings.kind, settings.kind)
        plain = {"guess_weight": 0.0} if settings.kind == "self_scheduled" else {}  # As published.
        options = plain | (settings.options or {})
        return construct(kind, options, Supervision, label_smoothing=settings.label_smoothing)


def make_unrolls(recipe: Recipe, stage: Stage) -> dict[str, Unroll]:
    """α, the rounding and the faults change from step to step, and so come with each batch."""
    unrolls = {}
    for kind, table in stage.examples.items():
        with users_code(f"faults {table.faults}"):
            faults = construct(FAULTS.get(table.faults, table.faults), table.faults_options, Faults)
        keys = {"faulty": table.faulty, "recomputes": faults.recomputes}
        if isinstance(table, UnrollTable):
            shared = {*inspect.signature(Unroll).parameters} - {"rounding"}
            keys |= table.model_dump(include=shared, exclude_none=True)
            keys["reuse_noise"] = getattr(recipe.model, "anchor", None) == "symbols"
        else:
            keys |= {"iterations": 1, "start_noise": table.state_noise}
        unrolls[kind] = Unroll(**keys, factor_weight=recipe.loss.factor_weight)
    return unrolls


@dataclass(eq=False)
class Trapezoid(keras.optimizers.schedules.LearningRateSchedule):
    """A linear warm-up, a plateau, and a linear decay to zero over the last share of the steps."""

    learning_rate: float
    steps: int
    warmup_steps: int
    decay_share: float

    def __call__(self, step: Tensor) -> Tensor:
        step = ops.cast(step, "float32")
        rise = (step + 1) / max(self.warmup_steps, 1)
        fall = (self.steps - step) / max(self.decay_share * self.steps, 1)
        return self.learning_rate * ops.clip(ops.minimum(rise, fall), 0.0, 1.0)

    def get_config(self) -> dict[str, float]:
        return asdict(self)


def make_optimizer(settings: Optimizer, steps: int) -> keras.optimizers.Optimizer:
    schedule = Trapezoid(settings.learning_rate, steps, settings.warmup_steps, settings.decay_share)
    shared = {"weight_decay": settings.weight_decay, "global_clipnorm": settings.clip_norm}
    if settings.kind == "adamw":
        return keras.optimizers.AdamW(schedule, **shared)
    return keras.optimizers.Muon(
        schedule,
        **shared,
        adam_lr_ratio=settings.adam_ratio,
        adam_beta_2=0.99,
        adam_weight_decay=None,
        exclude_layers=["read_out", "bias"],  # Embeddings are left to Adam by default.
    )
