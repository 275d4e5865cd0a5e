"""The recurrent model, put together from its parts. One iteration is

    hidden = Block(state + Embedding(x))
    logits = Head(hidden)
    state  = Anchor(hidden, logits)

and the stopping rule says whether to go on.
"""

import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np
from keras import ops

from keras_lss import fit_data, loop, padding
from keras_lss.errors import InputError, check_cap, refuse_newer, users_code
from keras_lss.layers.anchors import Anchor
from keras_lss.layers.basics import NO_HOOKS, Hooks, at_places, everywhere, serializable
from keras_lss.loop import Encoded, Training
from keras_lss.losses import cross_entropy
from keras_lss.migrate.weights import read_old_layout
from keras_lss.pool import Pool, Targets
from keras_lss.recipe.building import make_parts, short_cut
from keras_lss.rollout import solve_in_rows
from keras_lss.runtime.backend import Tensor, code_of
from keras_lss.runtime.importing import construct
from keras_lss.solver import Solver
from keras_lss.spec import FORMAT, ModelSpec
from keras_lss.stopping import RULES, Iteration, StoppingRule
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

    Example:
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
        **kwargs: Any,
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
        width = anchor.hidden_dim
        spec = task if isinstance(task, ModelSpec | None) else ModelSpec.around(task, width)
        super().__init__(spec, **kwargs)
        self.embedding, self.block, self.head, self.anchor = embedding, block, head, anchor
        self.stopping, self.max_iterations, self.recall = stopping, max_iterations, recall
        self.factors: tuple[str, ...] = getattr(anchor, "factors", ())
        self._rank = 0  # Of [batch, *positions].
        self.sample: Tensor = None  # A batch of one example, by which the parts were built.
        self._built_code: int | None = None
        if spec and not spec.is_recipes:
            self._build_parts(self.task.blank_batch(1, spec.trial_shape))

    @classmethod
    def from_spec(cls, spec: ModelSpec, **kwargs: Any) -> Self:
        model = cls(**make_parts(spec), task=spec, **kwargs)
        if spec.architecture.imports or not model.block.built:
            model._build_parts(model.task.blank_batch(1, spec.trial_shape))
        model.built, model._built_code = True, model._code()
        return model

    # One iteration.

    def encode(self, x: Tensor, training: Training | None = None) -> Encoded:
        """What is the same at every iteration of the examples `x`."""
        context = self._embed(x, training)
        if self.factors:
            context["embedded"] = self.anchor.embed(context["factors"])
        if self.task and isinstance(x, Mapping) and {*self.task.input_fields} <= {*x}:
            present, slots = self.task.present_in(x), self.task.slots_in(x)
        else:
            present = context["places"] != ABSENT if "places" in context else context["mask"]
            slots = context.get("slots", present)
        return Encoded({"slots": slots, "mask": present} | context, present, slots)

    def _embed(self, x: Tensor, training: Training | None) -> dict[str, Tensor]:
        if self.task and isinstance(x, Mapping) and self.task.input_fields == ("x",):
            x = x["x"]
        if self.task and len(self.task.input_fields) > 1:
            mask = self.task.present_in(x) if self.task.input_fields[0] in x else None
        else:
            mask = padding.present_in(x, self._rank or len(keras.tree.flatten(x)[0].shape))
        if mask is not None and not getattr(self.embedding, "handles_padding", False):
            x = padding.zeroed(x, mask)
        output = _call(self.embedding, x, training, mask)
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
        hidden = self._hidden(encoded.context, hooks("state", state), training, iteration, hooks)
        output, seed = _call(self.head, hidden, training), training.seed if training else None
        if not self.factors:
            logits = hooks("logits", ops.cast(output, "float32"))
            return logits, self.anchor.next_state(hidden, logits, seed), {}
        by_factor = {name: hooks(f"{name}_logits", output[name]) for name in self.factors}
        values, places = by_factor[self.factors[0]], encoded.context["places"]
        logits = at_places(values, ops.maximum(places, 0))[..., : self.empty + 1]
        if "logits" in hooks:  # What a hook changes reaches the state.
            found, logits = logits, hooks("logits", logits)
            change = ops.pad(
                logits - found, [(0, 0), (0, 0), (0, values.shape[-1] - self.empty - 1)]
            )
            by_factor[self.factors[0]] = values + _at_tokens(encoded, change)
        return logits, self.anchor.next_state(hidden, by_factor, seed), by_factor

    def _hidden(
        self,
        context: dict[str, Tensor],
        state: Tensor,
        training: Training | None,
        iteration: Tensor | None,
        hooks: Hooks,
    ) -> Tensor:
        offered = {**context, "iteration": iteration, "hooks": hooks}
        if not _declares(self.block, "embedded"):
            state = hooks(
                "input", state + ops.cast(context["embedded"], "float32") if self.recall else state
            )
        elif not self.recall:
            offered["embedded"] = ops.zeros_like(state)
        if not training and self.spec and _declares(self.block, "sharpness"):
            offered["sharpness"] = getattr(self.spec, "sharpness", None)
        return ops.cast(_call(self.block, state, training, context["mask"], offered), "float32")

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
        first = ["state"] if _declares(self.block, "embedded") else ["state", "input"]
        factors = (f"{name}_logits" for name in self.factors)
        return [*first, *getattr(self.block, "activation_names", ()), *factors, "logits"]

    # As a Keras model.

    def call(self, x: Tensor) -> Tensor:
        x = keras.tree.map_structure(ops.convert_to_tensor, x)
        if not self.anchor.built or (self.sample is None and not self.spec):
            self._build_parts(x)
        return loop.solve(self, x)["values"]

    def build(self, x_shape: object = None) -> None:
        """The parts are built from the first examples, since their types matter too."""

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
            return ops.divide_no_nan(
                *(ops.sum(ops.cast(a, "float32"), axes) for a in (each, scored))
            )

        solved = reply["converged"] & everywhere(~wrong) & ~everywhere(~scored)
        logs = {"loss": mean(cross_entropy(answers, logits)), "error_rate": mean(wrong)}
        return reply["values"], logs | {
            "solved": ops.cast(solved, "float32"),
            "iterations": end.iterations,
        }

    def check_batch(self, x: Tensor, y: Targets | None = None) -> None:
        count, fields = (
            fit_data.count_examples(x, y or {}),
            self.task.input_fields if self.task else (),
        )
        if isinstance(x, Mapping) and fields and {*fields} <= {*x}:
            shape, symbols = (
                self.task.present_in(x).shape[1:],
                self.empty + 1,
            )  # A task may ask for empty.
        else:
            shape, symbols = self._check_inputs(x).shape[1:], self.empty
        if y is not None:
            fit_data.check_targets(y, (count, *shape), symbols)

    @property
    def input_symbols(self) -> int | None:
        """How many symbols the embedding takes, if it says so as `keras.layers.Embedding` does."""
        layers = (
            self.embedding.layers
            if isinstance(self.embedding, keras.Sequential)
            else [self.embedding]
        )
        return getattr(layers[0], "input_dim", None)

    def _check_inputs(self, x: Tensor) -> np.ndarray:
        """Builds the model if need be. Returns where the first examples are no padding."""
        if isinstance(x, np.ndarray) and (count := self.input_symbols):
            fit_data.check_symbols("x", x, count, "the embedding")
        if self.sample is None and not self.spec:
            self._build_parts(x)
        ranks = (keras.tree.map_structure(np.ndim, each) for each in (x, self.sample))
        if not self.spec and (found := next(ranks)) != (built := next(ranks)):
            raise InputError(f"x has {found} axes, and the model was built for {built}")
        with users_code("x does not suit the embedding"):
            return np.asarray(self.encode(_tensors(fit_data.rows(x, 1))).present)

    def padding_matters(self, x: Tensor) -> np.ndarray | None:
        """Where `x` is no padding, if a layer of the user's lets that padding move an answer.

        That is so of one that mixes positions by `keras.ops` and takes no mask.
        """
        if self.spec or all(
            getattr(p, "handles_padding", False) for p in (self.embedding, self.block)
        ):
            return None
        present = np.asarray(self.encode(_tensors(x)).present)
        counts = present.reshape(len(present), -1).sum(axis=1)
        if not 0 < counts[row := int(counts.argmin())] < present[row].size:
            return None
        cut, box = padding.without_padding(x, present, row)
        whole = keras.tree.map_structure(lambda array: array[box[0]], x)
        logits = []
        for encoded in map(self.encode, map(_tensors, (cut, whole))):
            logits.append(self.iterate(encoded, loop.starting(self, encoded).state)[0][0])
        kept = present[box][0]
        return (
            None if np.allclose(logits[0][kept], logits[1][box[1:]][kept], 1e-3, 1e-4) else present
        )

    def reserve_pool(self, x: Tensor, y: Targets, unroll: Unroll) -> None:
        """Make room for the pool of `unroll`, if it has one, for batches like this one."""
        if unroll.pool and (name := self.pool_name(y, unroll)) not in self.pools:
            if unroll.pool % (rows := len(y["values"])):
                raise InputError(f"pool must be a multiple of the {rows} examples in a batch")
            self.pools[name] = Pool(unroll.pool, x, y, self.state_shape(x, y["values"].shape))
            self.train_function = self.test_function = self.predict_function = None

    def _build_parts(self, x: Tensor) -> None:
        """Run each part once, so that a mistake shows under its name and outside any loop."""
        x = keras.tree.map_structure(
            lambda a: ops.zeros((1, *(n or 4 for n in a.shape[1:])), a.dtype),
            _tensors(fit_data.rows(x, 1)),
        )
        with users_code(self._title("embedding")):
            context = self._embed(x, None)
        present = context["places"] != ABSENT if self.factors else context["mask"]
        context["slots"] = context.get("slots", present)
        state = ops.zeros((*context["mask"].shape, self.anchor.hidden_dim))
        embedded = context.setdefault("embedded", state)
        if not _declares(self.block, "embedded") and embedded.shape != state.shape:
            raise InputError(
                f"the embedding gives the shape {tuple(embedded.shape)}, but the anchor's width of "
                f"{self.anchor.hidden_dim} calls for {tuple(state.shape)}"
            )
        number = ops.ones((1,), "int32")
        with users_code(self._title("block")):
            _require_shape(self._hidden(context, state, None, number, NO_HOOKS), state.shape)
        with users_code(self._title("head")):
            output = _call(self.head, state, None)
            logits = output[self.factors[0]][..., :-1] if self.factors else output
            _require_shape(logits[..., 0], state.shape[:-1])
            if self.task and logits.shape[-1] != self.empty + 1:
                raise InputError(f"should give {self.empty + 1} classes: the task's, and empty")
        self.empty, self._rank = logits.shape[-1] - 1, len(state.shape) - 1
        with users_code(self._title("anchor")):
            if not self.anchor.built:
                self.anchor.build(keras.tree.map_structure(lambda a: tuple(a.shape), output))
            for seed in (None, 0):
                _require_shape(self.anchor.next_state(state, output, seed), state.shape)
        values, logits = (
            ops.zeros_like(present, "int32"),
            ops.ones((*present.shape, self.empty + 1)),
        )
        with users_code(self._title("stopping")):
            stops = self.stopping(Iteration(values, values, logits, number, present, self.empty))
            _require_shape(ops.logical_not(stops), (1,))
        sample = keras.tree.map_structure(
            lambda a: np.zeros(a.shape, keras.backend.standardize_dtype(a.dtype)), x
        )
        vars(self)["sample"], self.built = sample, True

    def _title(self, part: str) -> str:
        name = getattr(self.spec, part, None) if self.spec and self.spec.is_recipes else None
        return f"model.{part} {name}" if name else f"the {part}"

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
        if not self.built:
            raise InputError("the model has no weights yet; call it, or fit it, on some examples")
        from keras_lss.export import export  # It imports TensorFlow.

        export(self, Path(filepath))

    def get_config(self) -> dict[str, Any]:
        if self.spec and self.spec.is_recipes:
            return super().get_config()
        parts = {name: keras.saving.serialize_keras_object(getattr(self, name)) for name in _PARTS}
        options = {"max_iterations": self.max_iterations, "recall": self.recall}
        tables = self.spec.config() if self.spec else {"format": FORMAT}
        sample = None if self.spec else keras.saving.serialize_keras_object(self.sample)
        return {"name": self.name, **tables, "parts": parts | options, "sample": sample}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        if "parts" not in config:
            model = super().from_config(config)
            read_old_layout(model, config.get("format"))
            return model
        refuse_newer(config.get("format"), FORMAT)
        return cls.from_parts(
            config, ModelSpec.without_imports(config) if "task" in config else None
        )

    @classmethod
    def from_parts(cls, config: dict[str, Any], spec: ModelSpec | None) -> Self:
        """From the config of a model that was built by hand."""
        parts, sample = (
            keras.saving.deserialize_keras_object(config[k]) for k in ("parts", "sample")
        )
        model = cls(**parts, task=spec, name=config.get("name"))
        if sample is not None:
            model._build_parts(sample)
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
        x = keras.tree.map_structure(lambda array: array[None], fit_data.as_arrays("x", circuit))
        self.check_batch(x)
        caps = max_iterations and np.array([max_iterations], np.int32)
        solve = self.compiled_functions.get("solve", lambda *given: loop.solve(self, *given))
        values, iterations, converged = (
            np.asarray(solve(_tensors(x), caps)[key])[0]
            for key in ("values", "iterations", "converged")
        )
        return Solution(values, int(iterations), bool(converged))

    @property
    def supports_incremental_solve(self) -> bool:
        """As its settings say, if it still holds the kinds of part that they name."""
        return bool(
            self.spec and self.spec.architecture.supports_incremental_solve and short_cut(self)
        )

    @property
    def is_as_built(self) -> bool:
        """Whether no part, layer or `call` has been replaced, so that the weights say it all."""
        return self._code() == self._built_code

    def _code(self) -> int:
        layers = self.embedding, self.block, self.head, self.anchor
        inside = (item for layer in layers for item in code_of(layer))
        return hash(
            tuple(map(id, (*layers, *inside, type(self.stopping), vars(self).get("iterate"))))
        )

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
        return [min(cap or self.task.cap_of(example), 2**31 - 1) for example in examples]


def _declares(layer: keras.Layer, name: str) -> bool:
    return not padding.is_graph(layer) and name in inspect.signature(layer.call).parameters


def _call(
    layer: keras.Layer,
    x: Tensor,
    training: Training | None,
    mask: Tensor | None = None,
    offered: Mapping[str, Tensor] | None = None,
) -> Tensor:
    """Call a layer with whichever of the offered arguments it declares."""
    told = (
        {key: value for key, value in training._asdict().items() if value is not None}
        if training
        else {}
    )
    offered = {**(offered or {}), **told} | ({"padding_mask": mask} if offered else {})
    taken = {
        key: value for key, value in offered.items() if value is not None and _declares(layer, key)
    }
    with padding.masking(layer, mask):
        return layer(x, training=training is not None, **taken)


def _at_tokens(encoded: Encoded, x: Tensor) -> Tensor:
    """[batch, nodes, width] -> [batch, tokens, width], with zeros where no answer stands."""
    places, mask = encoded.context["places"], encoded.context["mask"]
    return ops.matmul(ops.one_hot(places, ops.shape(mask)[1], axis=1, dtype=x.dtype), x)


def _tensors(x: Tensor) -> Tensor:
    """With 32 bits, under either backend."""
    return keras.tree.map_structure(
        lambda a: ops.convert_to_tensor(a, "int32" if padding.is_integer(a) else None), x
    )


def _require_shape(result: Tensor, shape: Shape) -> None:
    if tuple(result.shape) != tuple(shape):
        raise InputError(f"should return the shape {tuple(shape)} here, not {tuple(result.shape)}")
