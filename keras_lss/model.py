"""The recurrent model, put together from its parts. One iteration is

    hidden = Block(state + Embedding(x))
    logits = Head(hidden)
    state  = Anchor(hidden, logits)

and the stopping rule says whether to go on.
"""

from collections.abc import Mapping, Sequence
from math import prod
from pathlib import Path
from typing import Self

import keras
import numpy as np
from keras import ops

from keras_lss import checks, loop, padding
from keras_lss.errors import InputError, check_cap, refuse_newer
from keras_lss.layers.anchors import Anchor
from keras_lss.layers.basics import NO_HOOKS, Hooks, at_places, everywhere, serializable
from keras_lss.loop import Encoded, Training
from keras_lss.losses import cross_entropy
from keras_lss.migrate.weights import read_old_layout
from keras_lss.padding import arguments_of, call_layer
from keras_lss.pool import Pool, Targets
from keras_lss.recipe.building import make_parts, short_cut
from keras_lss.recipe.table import Keys, construct
from keras_lss.rollout import solve_in_rows
from keras_lss.runtime.backend import Tensor, code_of
from keras_lss.runtime.machine import MAX_CELLS, MAX_ITERATIONS
from keras_lss.solver import Solver
from keras_lss.spec import FORMAT, ModelSpec
from keras_lss.stopping import RULES, StoppingRule
from keras_lss.tasks.base import ABSENT, BaseTask, Dataset, Ending, Shape, Solution
from keras_lss.trainer import Logs
from keras_lss.unroll import Outcome, Unroll, Unrolling

_PARTS = ("embedding", "block", "head", "anchor", "stopping")


@serializable
class LatentSolver(Solver):
    """A model that repeats one block until it has an answer at every position.

    `fit` puts a loss on every iteration. Calling the model, like `predict`, iterates until each
    example stops, and gives its values [batch, *positions], with −1 for padding and for empty.

    Args:
        embedding: Any layer from `x` to [batch, *positions, width]. It may return a dict instead,
            with that as `embedded`, and optionally a `mask` of real positions, the `slots` that
            hold answers, a `start` to add to the first state, and anything else for the block.
        block: Any layer that keeps that shape. It is also given whichever of these its `call`
            declares: the entries of the embedding's dict, `mask`, `iteration`, `hooks`, and in
            training `seed`, `sharpness` and `rounding`. If it declares `embedded`, its first
            argument is the state alone.
        head: A layer that gives logits whose last class is `empty`, such as `layers.ValueHead`.
        anchor: A `parts.Anchor`, such as `layers.DiscreteAnchor`.
        stopping: `"fixed_point"`, `"none_empty"`, `"settled"` or a `parts.StoppingRule`. The
            default suits the anchor.
        max_iterations: When solving gives up. The default is twice the positions, plus 8.
        recall: Whether the embedding is added at every iteration, or only to the first state.
        task: A task, which lets `solve` read and write its examples and their text.

    Examples:
        >>> from keras_lss import layers, losses
        >>> model = LatentSolver(
        ...     embedding=keras.layers.Embedding(2, 16),
        ...     block=keras.layers.Conv1D(16, 3, padding="same", activation="relu"),
        ...     head=layers.ValueHead(2),
        ...     anchor=layers.DiscreteAnchor(16),
        ... )
        >>> model.compile("adam", losses.SelfScheduled())
        >>> x = np.random.default_rng(0).integers(2, size=(32, 4))
        >>> history = model.fit(x, x.cumsum(axis=1) % 2, verbose=0)
        >>> model.predict(np.ones((1, 50), int), verbose=0).shape
        (1, 50)
    """

    def __init__(
        self,
        embedding: keras.Layer,
        block: keras.Layer,
        head: keras.Layer,
        anchor: Anchor,
        stopping: StoppingRule | str | None = None,
        max_iterations: int | None = None,
        recall: bool = True,
        task: BaseTask | Dataset | ModelSpec | None = None,
        **kwargs: object,
    ) -> None:
        for name, part in {"embedding": embedding, "block": block, "head": head}.items():
            if not isinstance(part, keras.Layer):
                raise InputError(f"{name} must be a Keras layer, not {part!r:.60}")
        if not isinstance(anchor, Anchor):
            raise InputError(
                f"anchor must be a parts.Anchor, such as DiscreteAnchor, not {anchor!r:.60}"
            )
        if isinstance(stopping := stopping or anchor.stopping, str) and stopping in RULES:
            stopping = construct(RULES[stopping], None, StoppingRule)
        if not isinstance(stopping, StoppingRule):
            raise InputError(f"stopping is {', '.join(RULES)} or a StoppingRule, not {stopping!r}")
        check_cap(max_iterations)
        spec = task
        if not isinstance(spec, ModelSpec | None):
            spec = ModelSpec.around(spec, anchor.hidden_dim, embedding)
        super().__init__(spec, **kwargs)
        self.embedding, self.block, self.head, self.anchor = embedding, block, head, anchor
        self.stopping, self.max_iterations, self.recall = stopping, max_iterations, recall
        self.factors: tuple[str, ...] = getattr(anchor, "factors", ())
        self.takes_a_list = isinstance(embedding, keras.Function) and len(embedding.inputs) > 1
        self.rank = 0  # Of [batch, *positions].
        self.sample: Tensor = None  # A batch of one example, by which the parts were built.
        self._built_code: int | None = None
        if spec and not spec.is_recipes:
            if 0 < (known := self.input_symbols or 0) < (needed := self.task.cell_symbols):
                raise InputError(f"the embedding has {known} symbols, and the task needs {needed}")
            checks.try_parts(self, self.task.blank_batch(1, spec.trial_shape))

    @classmethod
    def from_spec(cls, spec: ModelSpec, name: str | None = None) -> Self:
        model = cls(**make_parts(spec), task=spec, name=name)
        if spec.architecture.imports:
            checks.try_parts(model, model.task.blank_batch(1, spec.trial_shape))
        model.built, model._built_code = True, model._code()
        return model

    # One iteration.

    def encode(self, x: Tensor, training: Training | None = None) -> Encoded:
        """What is the same at every iteration of the examples `x`."""
        context = self.embed(x, training)
        if self.factors:
            context["embedded"] = self.anchor.embed(context["factors"])
        if self._is_the_tasks(x):
            present, slots = self.task.present_in(x), self.task.slots_in(x)
        else:
            present = context["places"] != ABSENT if "places" in context else context["mask"]
            slots = context.get("slots", present)
        return Encoded({"slots": slots, "mask": present} | context, present, slots)

    def _is_the_tasks(self, x: Tensor) -> bool:
        return bool(self.task) and isinstance(x, Mapping) and {*self.task.input_fields} <= {*x}

    def embed(self, x: Tensor, training: Training | None = None) -> dict[str, Tensor]:
        """All that the embedding gives, with a `mask`."""
        if self.task and isinstance(x, Mapping) and self.task.input_fields == ("x",):
            x = x["x"]
        if self.task and len(self.task.input_fields) > 1:
            mask = self.task.present_in(x) if self.task.input_fields[0] in x else None
        else:
            mask = padding.present_in(x, self.rank or len(keras.tree.flatten(x)[0].shape))
        if mask is not None and not getattr(self.embedding, "handles_padding", False):
            x = padding.zeroed(x, mask)
        output = call_layer(self.embedding, x, training, mask)
        context = dict(output) if isinstance(output, Mapping) else {"embedded": output}
        if "mask" not in context and not self.task:
            attached = padding.keras_mask(context["embedded"])
            fits = mask is not None and len(mask.shape) == len(attached.shape)
            mask = attached & mask if fits else attached
        return {"mask": mask} | context

    def iterate(
        self,
        encoded: Encoded,
        state: Tensor,
        training: Training | None = None,
        iteration: Tensor | None = None,
        hooks: Hooks = NO_HOOKS,
    ) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """One iteration: the answers' logits, the next state, and the logits of any factors."""
        state = hooks("state", state)
        hidden = self.apply_block(encoded.context, state, training, iteration, hooks)
        output, seed = call_layer(self.head, hidden, training), training.seed if training else None
        if not self.factors:
            logits = hooks("logits", ops.cast(output, "float32"))
            return logits, self.anchor.next_state(hidden, logits, seed), {}
        by_factor = {name: hooks(f"{name}_logits", output[name]) for name in self.factors}
        values, places = by_factor[self.factors[0]], encoded.context["places"]
        logits = at_places(values, ops.maximum(places, 0))[..., : self.empty + 1]
        if "logits" in hooks:  # What a hook changes reaches the state.
            found, logits = logits, hooks("logits", logits)
            change = ops.pad(logits - found, [(0, 0), (0, 0), (0, 1)])
            by_factor[self.factors[0]] = values + _at_tokens(encoded, change)
        return logits, self.anchor.next_state(hidden, by_factor, seed), by_factor

    def apply_block(
        self,
        context: dict[str, Tensor],
        state: Tensor,
        training: Training | None,
        iteration: Tensor | None,
        hooks: Hooks,
    ) -> Tensor:
        offered = context | {"iteration": iteration, "hooks": hooks}
        offered["padding_mask"] = context["mask"]  # keras-nlp's name for it.
        if "embedded" not in arguments_of(self.block):
            embedded = ops.cast(context["embedded"], "float32") if self.recall else 0.0
            state = hooks("input", state + embedded)
        elif not self.recall:
            offered["embedded"] = ops.zeros_like(state)
        if not training:
            offered["sharpness"] = getattr(self.spec, "sharpness", None)
        hidden = call_layer(self.block, state, training, context["mask"], offered)
        return ops.cast(hidden, "float32")

    def hold(self, encoded: Encoded, values: Tensor) -> Tensor:
        """The state in which the answers are `values`."""
        if self.factors:
            return self.anchor.embed(self.factor_symbols(encoded, values))
        state, start = self.anchor.embed(values), encoded.context.get("start")
        if start is None and not self.recall:
            start = ops.cast(encoded.context["embedded"], "float32")
        return state if start is None else self.anchor.rounded(state + start, 1.0)

    def factor_symbols(self, encoded: Encoded, values: Tensor) -> dict[str, Tensor]:
        """Each factor of the input, [batch, tokens], with `values` where the answers stand."""
        given, first = encoded.context["factors"], self.factors[0]
        found = _at_tokens(encoded, ops.cast(values[..., None] + 2, "float32"))[..., 0]
        return {**given, first: ops.where(found > 0, ops.cast(found, "int32") - 2, given[first])}

    def overwrite(self, encoded: Encoded, state: Tensor, values: Tensor, where: Tensor) -> Tensor:
        """`state`, with `values` put in at the answers that `where` marks."""
        where = where[..., None]
        if self.factors:
            where = _at_tokens(encoded, ops.cast(where, "float32")) > 0
        return ops.where(where, self.hold(encoded, values), state)

    def state_shape(self, x: Tensor, values_shape: Shape) -> Shape:
        shape = (values_shape[0], self.embedding.length_of(x)) if self.factors else values_shape
        return (*shape, self.anchor.hidden_dim)

    @property
    def activation_names(self) -> list[str]:
        """What `interpret` can record and patch, in the order of an iteration."""
        first = ["state"] if "embedded" in arguments_of(self.block) else ["state", "input"]
        factors = (f"{name}_logits" for name in self.factors)
        return [*first, *getattr(self.block, "activation_names", ()), *factors, "logits"]

    # As a Keras model.

    def call(self, x: Tensor) -> Tensor:
        self._build_on(x := keras.tree.map_structure(ops.convert_to_tensor, x))
        return loop.solve(self, x)["values"]

    def build(self, x_shape: object = None) -> None:
        """A shape is enough for symbols. Any other model is built on the first examples it gets."""
        if self.input_symbols and isinstance(x_shape, tuple):
            self._build_on(np.zeros([side or 4 for side in x_shape], "int32"))

    def _build_on(self, x: Tensor) -> None:
        if self.sample is None and not self.spec:
            object.__setattr__(self, "sample", checks.try_parts(self, x))  # Keras wraps a dict.

    def outcome(self, x: Tensor, y: Targets, unroll: Unroll, pool: Pool | None) -> Outcome:
        assert self.setup
        return Unrolling(self, self.setup.loss, unroll, x, y, pool).run()

    def scores(self, x: Tensor, y: Targets) -> tuple[Tensor, Logs]:
        """The loss is the cross-entropy of the answers, after the batch has stopped."""
        encoded = self.encode(x)
        end = loop.to_the_end(self, encoded)
        reply, logits = loop.reply(self, encoded, end), self.iterate(encoded, end.state)[0]
        answers = ops.where(encoded.slots, ops.cast(y["values"], "int32"), ABSENT)
        scored = answers != ABSENT
        wrong, axes = scored & (reply["values"] != answers), tuple(range(1, len(scored.shape)))

        def mean(each: Tensor) -> Tensor:
            total, count = (ops.sum(ops.cast(a, "float32"), axes) for a in (each, scored))
            return ops.divide_no_nan(total, count)

        solved = reply["converged"] & everywhere(~wrong) & ~everywhere(~scored)
        logs = {"loss": mean(cross_entropy(answers, logits)), "error_rate": mean(wrong)}
        logs |= {"solved": ops.cast(solved, "float32"), "iterations": end.iterations}
        return (answers, reply["values"]), logs

    def check_batch(self, x: Tensor, y: Targets | None = None) -> None:
        checks.count_examples(x, y or {})
        if self._is_the_tasks(x):
            present, symbols = self.task.present_in(x), self.empty + 1  # A task may ask for empty.
        else:
            if isinstance(x, np.ndarray) and self.input_symbols:
                checks.check_symbols("x", x, self.input_symbols, "the embedding")
            self._build_on(x)
            present, symbols = checks.check_inputs(self, x), self.empty
        if y is not None:
            checks.check_targets(y, (checks.count_examples(x), *present.shape[1:]), symbols)

    @property
    def input_symbols(self) -> int | None:
        """How many symbols the embedding takes, if it says so as `keras.layers.Embedding` does."""
        in_order = isinstance(self.embedding, keras.Sequential)
        return getattr(self.embedding.layers[0] if in_order else self.embedding, "input_dim", None)

    def reserve_pool(self, x: Tensor, y: Targets, unroll: Unroll) -> None:
        """Make room for the pool of `unroll`, if it has one, for batches like this one."""
        if unroll.pool and (name := self.pool_name(y, unroll)) not in self.pools:
            if unroll.pool % (rows := len(y["values"])):
                raise InputError(f"pool must be a multiple of the {rows} examples in a batch")
            self.pools[name] = Pool(unroll.pool, x, y, self.state_shape(x, y["values"].shape))
            self.train_function = self.test_function = self.predict_function = None

    def export(
        self, filepath: str | Path, format: str = "tf_saved_model", verbose: bool | None = None
    ) -> None:
        """Writes a TensorFlow SavedModel that holds the whole solving loop.

        Its `serving_default` takes `x`, and gives `values`, `iterations` and `converged`.

        Args:
            filepath: A new or empty folder.
            format: Only `"tf_saved_model"` can hold the loop.
            verbose: Has no effect.
        """
        if format != "tf_saved_model":
            raise InputError(f'format must be "tf_saved_model", not {format!r}')
        if self.sample is None and not self.spec:
            raise InputError("the model has no weights yet; call it, or fit it, on some examples")
        from keras_lss.export import export  # It imports TensorFlow.

        export(self, Path(filepath))

    def get_config(self) -> dict[str, object]:
        if self.spec and self.spec.is_recipes:
            return super().get_config()
        parts = {name: keras.saving.serialize_keras_object(getattr(self, name)) for name in _PARTS}
        options = {"max_iterations": self.max_iterations, "recall": self.recall}
        tables = self.spec.config() if self.spec else {"format": FORMAT}
        sample = None if self.sample is None else keras.tree.map_structure(_form_of, self.sample)
        return {"name": self.name, **tables, "parts": parts | options, "sample": sample}

    @classmethod
    def from_config(cls, config: Keys) -> Self:
        if "parts" not in config:
            model = super().from_config(config)
            read_old_layout(model, config.get("format"))
            return model
        refuse_newer(config.get("format"), FORMAT)
        spec = ModelSpec.without_imports(config) if "task" in config else None
        return cls.from_parts(config, spec)

    @classmethod
    def from_parts(cls, config: Keys, spec: ModelSpec | None) -> Self:
        """From the config of a model that was built by hand."""
        parts, sample = keras.saving.deserialize_keras_object(config["parts"]), config["sample"]
        model = cls(**parts, task=spec, name=config.get("name"))
        if sample is not None:
            model._build_on(keras.tree.map_structure(_blank_of, sample))
        return model

    def get_build_config(self) -> None:
        """`get_config` holds the sample that builds it."""

    # Solving a task's examples.

    def solve(
        self, circuit: object, max_iterations: int | None = None, **options: object
    ) -> Solution:
        if self.spec:
            return super().solve(circuit, max_iterations, **options)
        check_cap(max_iterations)
        x = keras.tree.map_structure(lambda array: array[None], checks.as_arrays("x", circuit))
        self.check_batch(x)
        caps = max_iterations and np.array([max_iterations], np.int32)
        solve = self.compiled_functions.get("solve", lambda *given: loop.solve(self, *given))
        batch = solve(checks.as_tensors(x), caps)
        reply = {key: np.asarray(each)[0] for key, each in batch.items()}
        return Solution(reply["values"], int(reply["iterations"]), bool(reply["converged"]))

    @property
    def supports_incremental_solve(self) -> bool:
        """As its settings say, if it still holds the kinds of part that they name."""
        allowed = self.spec and self.spec.architecture.supports_incremental_solve
        return bool(allowed and short_cut(self))

    @property
    def is_as_built(self) -> bool:
        """Whether no part, layer or `call` has been replaced, so that the weights say it all."""
        return self._code() == self._built_code

    def _code(self) -> int:
        layers = self.embedding, self.block, self.head, self.anchor
        inside = (item for layer in layers for item in code_of(layer))
        code = *layers, *inside, type(self.stopping), vars(self).get("iterate")
        return hash(tuple(map(id, code)))

    def solve_together(
        self, examples: Sequence[object], max_iterations: int | None
    ) -> list[Ending]:
        solve = self.supports_incremental_solve and short_cut(self)
        endings = solve and solve(self, examples, self._caps(examples, max_iterations))
        return endings or super().solve_together(examples, max_iterations)

    def solve_in_shape(
        self, examples: Sequence[object], shape: Shape, max_iterations: int | None
    ) -> list[Ending]:
        return solve_in_rows(self, examples, shape, self._caps(examples, max_iterations))

    def _caps(self, examples: Sequence[object], cap: int | None) -> list[int]:
        cap = cap or self.max_iterations
        return [min(cap or self.task.cap_of(example), MAX_ITERATIONS) for example in examples]


def _at_tokens(encoded: Encoded, x: Tensor) -> Tensor:
    """[batch, nodes, width] -> [batch, tokens, width], with zeros where no answer stands."""
    places, mask = encoded.context["places"], encoded.context["mask"]
    return ops.matmul(ops.one_hot(places, ops.shape(mask)[1], axis=1, dtype=x.dtype), x)


def _form_of(array: np.ndarray) -> str:
    """Such as "int32 1 8"."""
    return " ".join(map(str, (array.dtype, *array.shape)))


def _blank_of(form: str) -> np.ndarray:
    dtype, *sides = form.split()
    if prod(shape := [int(side) for side in sides]) > MAX_CELLS:
        raise InputError(f"is corrupt: it was built on {prod(shape):,} numbers")
    return np.zeros(shape, dtype)
