"""`compile`, and the steps of `fit` and `evaluate`, written once for every model and backend."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

import keras
from keras import ops

from keras_lss.errors import InputError
from keras_lss.losses import SelfScheduled, Supervision
from keras_lss.pool import Pool, Targets
from keras_lss.runtime.backend import JAX, Tensor, compile_function, with_values
from keras_lss.tasks.base import ABSENT
from keras_lss.unroll import Outcome, Unroll, per_position

if JAX:
    import jax
else:
    import tensorflow as tf

Logs = dict[str, Tensor]
Kept = dict[str, Sequence[Tensor]]  # What each pool takes back.


@dataclass
class Compiled:
    """Keras does not look inside this object, so none of it is saved with the model."""

    loss: Supervision
    unroll: Unroll | Mapping[str, Unroll]
    means: dict[str, keras.metrics.Mean]
    pools: dict[str, Pool] = field(default_factory=dict)
    when_traced: Callable[[], object] = lambda: None


def as_targets(y: Tensor, weights: Tensor | None = None) -> Targets:
    targets = dict(y) if isinstance(y, Mapping) else {"values": y}
    return targets if weights is None else targets | {"weights": weights}


def _on_values(metric: object) -> object:
    """Keras would take a row of values for the logits of one answer."""
    name = getattr(metric, "name", None) or getattr(metric, "__name__", str(metric))
    kind = f"{type(metric).__name__} {name}".replace("_", "").lower()
    if metric in ("accuracy", "acc") or "sparsecategoricalaccuracy" in kind:
        return keras.metrics.Accuracy(name)
    if "categorical" in kind or "crossentropy" in kind:
        raise InputError(f'the metric {name} needs logits, and is given values; use "accuracy"')
    return metric


class Trainer(keras.Model):
    """Base class for training. A subclass writes `outcome`, and for `evaluate`, `scores`."""

    answer_kinds: tuple[str, ...] = ("answers",)  # With several, the loss of each is logged.
    setup: Compiled | None = None
    train_function: Callable[..., Logs] | None

    def compile(
        self,
        optimizer: keras.optimizers.Optimizer | str = "adam",
        loss: Supervision | None = None,
        unroll: Unroll | Mapping[str, Unroll] | None = None,
        metrics: Sequence[object] | None = None,
        weighted_metrics: Sequence[object] | None = None,
        **kwargs: object,
    ) -> None:
        """Sets how the model is trained.

        Args:
            optimizer: A Keras optimiser, or its name.
            loss: One of `keras_lss.losses`, or your own `parts.Supervision`. The default is
                `SelfScheduled()`.
            unroll: An `Unroll`, or a dict of several whose losses add up. With a dict, `x` and
                `y` are dicts with the same keys, and each unroll gets its own examples.
            metrics: Such as `["accuracy"]`. They are given the values that the model found, and
                not logits, at the positions that are scored. Sample weights apply to them.
            weighted_metrics: The same.
            **kwargs: The other arguments of `keras.Model.compile`.
        """
        if not isinstance(loss := loss or SelfScheduled(), Supervision):
            raise InputError(
                f"loss must be one of keras_lss.losses, such as SelfScheduled(), not {loss!r:.60}"
            )
        each = unroll.values() if isinstance(unroll, Mapping) else [unroll or Unroll()]
        if not (each and all(isinstance(one, Unroll) for one in each)):
            raise InputError(f"unroll takes an Unroll, or a dict of them, not {unroll!r:.60}")
        asked = [*map(_on_values, keras.tree.flatten([metrics or [], weighted_metrics or []]))]
        super().compile(optimizer=optimizer, weighted_metrics=asked or None, **kwargs)
        by_kind = self.answer_kinds[1:] and isinstance(unroll, Mapping)  # As a recipe has them.
        kinds = (f"loss_{kind}" for kind in self.answer_kinds if by_kind)
        means = {n: keras.metrics.Mean(n) for n in ("error_rate", *kinds, "solved", "iterations")}
        self.setup = Compiled(loss, unroll or Unroll(), means, self.pools)

    def get_compile_config(self) -> dict[str, object] | None:
        """Whether to use XLA is left out, since the model may be loaded under another backend."""
        if not self.setup:
            return None
        config = dict(super().get_compile_config())
        config.pop("jit_compile", None)
        return config | {"loss": keras.saving.serialize_keras_object(self.setup.loss)}

    def compile_from_config(self, config: dict[str, object]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.built:
            self.optimizer.build(self.trainable_variables)

    @property
    def pools(self) -> dict[str, Pool]:
        return self.setup.pools if self.setup else {}

    @property
    def has_pool(self) -> bool:
        """An earlier `compile` may have left `pools` that this one does not use."""
        unroll = self.setup.unroll if self.setup else {}
        return any(each.pool for each in keras.tree.flatten(unroll))

    @property
    def changing_variables(self) -> list[keras.Variable]:
        """Those that layers change by themselves, such as a dropout's seed."""
        return super().non_trainable_variables

    @property
    def non_trainable_variables(self) -> list[keras.Variable]:
        pooled = (v for pool in self.pools.values() for v in pool.variables.values())
        return [*self.changing_variables, *pooled]

    @property
    def metrics(self) -> list[keras.Metric]:
        return [*super().metrics, *(self.setup.means.values() if self.setup else ())]

    def outcome(self, x: Tensor, y: Targets, unroll: Unroll, pool: Pool | None) -> Outcome:
        """What training makes of one batch."""
        raise NotImplementedError

    def scores(self, x: Tensor, y: Targets) -> tuple[Tensor, Logs]:
        """The answers beside the values found, and each example's `loss`, `solved` and so on."""
        raise NotImplementedError

    def parts_of(
        self, x: Tensor, y: Tensor, weights: Tensor | None = None
    ) -> Iterator[tuple[Tensor, Targets, Unroll]]:
        """The examples of a batch that each unroll takes."""
        assert self.setup
        if isinstance(unrolls := self.setup.unroll, Unroll):
            yield x, as_targets(y, weights), unrolls
            return
        if not all(isinstance(given, Mapping) and {*given} == {*unrolls} for given in (x, y)):
            raise InputError(f"x and y must be dicts with the unrolls' names, {', '.join(unrolls)}")
        for name in sorted(unrolls):
            yield x[name], as_targets(y[name], weights and weights[name]), unrolls[name]

    def pool_name(self, y: Targets, unroll: Unroll, replicas: int = 1) -> str:
        """Unrolls whose pools have one shape share it, so their examples run on."""
        rows, *shape = y["values"].shape
        return "x".join(map(str, (unroll.pool, rows * replicas, *shape)))

    def objective(self, data: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor, Kept]]:
        """The loss; and the totals of `unroll.tally`, what metrics compare, and what pools keep."""
        assert self.setup
        self.setup.when_traced()
        totals: Tensor = 0
        kept: Kept = {}
        replicas = 1 if JAX else self.distribute_strategy.num_replicas_in_sync
        for x, y, unroll in self.parts_of(*keras.utils.unpack_x_y_sample_weight(data)):
            name = self.pool_name(y, unroll, replicas) if unroll.pool else ""
            outcome = self.outcome(x, y, unroll, self.pools.get(name))
            totals += outcome.totals
            kept |= {name: outcome.kept} if outcome.kept else {}
        loss = ops.sum(totals[0]) / ops.maximum(ops.sum(totals[2]), 1)
        penalties = (w.regularizer(w) for w in self.trainable_weights if w.regularizer)
        return sum(penalties, loss), (totals, outcome.compared, kept)

    def train_step(self, *arguments: Tensor) -> Tensor:
        """Unrolls the iterations of one batch, and updates the weights."""
        return self._jax_step(*arguments) if JAX else self._tensorflow_step(*arguments)

    def _jax_step(self, state: Tensor, data: Tensor) -> tuple[Logs, Tensor]:
        trainable, fixed, optimizer, metrics = state
        changing = [*self.non_trainable_variables, *self.metrics_variables]
        variables = [*changing, *self.optimizer.variables, *self.trainable_variables]

        def forward() -> tuple[Tensor, Logs]:
            loss, rest = self.objective(data)
            return self.optimizer.scale_loss(loss), self._record(data, loss, *rest)

        def loss_and_rest(trainable: list[Tensor]) -> tuple[Tensor, Tensor]:
            values = [*fixed, *metrics, *optimizer, *trainable]
            (loss, logs), values = with_values(variables, values, forward)
            return loss, (logs, values[: len(changing)])

        gradients, (logs, changed) = jax.grad(loss_and_rest, has_aux=True)(trainable)
        trainable, optimizer = self.optimizer.stateless_apply(optimizer, gradients, trainable)
        return logs, (trainable, changed[: len(fixed)], optimizer, changed[len(fixed) :])

    def _tensorflow_step(self, data: Tensor) -> Logs:
        replica = tf.distribute.get_replica_context()
        if replica.num_replicas_in_sync == 1:
            gradients, loss, (totals, compared, kept) = self._tensorflow_gradients(data)
        else:  # Keras sums the replicas' gradients, and their shards may differ in padding.
            gradients, loss, (own, compared, kept) = self._compiled_gradients(data)
            totals = replica.all_reduce("SUM", own)
            share = ops.sum(own[2]) / ops.sum(totals[2])
            gradients = [share * gradient for gradient in gradients]
            loss = replica.all_reduce("SUM", share * loss)
            kept = replica.all_gather(kept, axis=0) if kept else {}
        self.optimizer.apply(gradients, self.trainable_variables)
        return self._record(data, loss, totals, compared, kept)

    def _tensorflow_gradients(self, data: Tensor) -> tuple[list[Tensor], Tensor, Tensor]:
        with tf.GradientTape() as tape:
            loss, rest = self.objective(data)
            scaled = self.optimizer.scale_loss(loss)
        variables = self.trainable_variables
        gradients = [
            ops.zeros(variable.shape) if gradient is None else tf.convert_to_tensor(gradient)
            for gradient, variable in zip(tape.gradient(scaled, variables), variables, strict=True)
        ]
        return gradients, loss, rest

    def make_train_function(self, force: bool = False) -> None:
        """Under TensorFlow, Keras would trace one step for all shapes, with none of them known."""
        if JAX:
            super().make_train_function(force)
        elif force or not self.train_function:
            step, strategy = self.train_step, self.distribute_strategy
            if strategy.num_replicas_in_sync > 1:
                # XLA cannot compile a step that spans replicas, but it can each one's own part.
                self._compiled_gradients = compile_function(self._tensorflow_gradients, self)

                def on_each_replica(data: Tensor) -> Logs:
                    logs = strategy.run(self.train_step, (data,))
                    return strategy.experimental_local_results(logs)[0]

                step = tf.function(on_each_replica, autograph=False)
            elif not self.run_eagerly:
                step = tf.function(step, jit_compile=self.jit_compile, autograph=False)

            def steps(batches: Iterator[Tensor]) -> Logs:
                logs = step(next(batches := iter(batches)))
                for batch in islice(batches, self.steps_per_execution - 1):
                    logs = step(batch)
                return logs

            self.train_function = steps

    def _record(
        self, data: Tensor, loss: Tensor, totals: Tensor, compared: Tensor, kept: Kept
    ) -> Logs:
        for name, packed in kept.items():
            self.pools[name].put(packed)
        losses, wrong, answers = ops.unstack(totals)
        logs = {"loss": loss, "error_rate": ops.divide_no_nan(ops.sum(wrong), ops.sum(answers))}
        assert self.setup
        if f"loss_{self.answer_kinds[0]}" in self.setup.means:  # One may stall alone.
            by_kind = ops.unstack(ops.divide_no_nan(losses, answers))
            logs |= {f"loss_{kind}": x for kind, x in zip(self.answer_kinds, by_kind, strict=True)}
        return self._means(logs, data, compared)

    def test_step(self, *arguments: Tensor) -> Tensor:
        """Solves one batch as `predict` does, and scores it."""

        def step(data: Tensor) -> Logs:
            x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
            compared, logs = self.scores(x, as_targets(y))
            each = weights if weights is None or len(weights.shape) == 1 else None
            return self._means(logs, data, compared, each)

        if not JAX:
            return step(*arguments)
        (trainable, fixed, metrics), data = arguments
        own = [*self.trainable_variables, *self.non_trainable_variables]
        variables = [*self.metrics_variables, *own]
        logs, values = with_values(variables, [*metrics, *trainable, *fixed], lambda: step(data))
        return logs, (trainable, fixed, values[: len(metrics)])

    def _means(
        self, logs: Logs, data: Tensor, compared: Tensor, weights: Tensor | None = None
    ) -> Logs:
        """The means of `logs` over the epoch so far, and the metrics that `compile` was given."""
        assert self.setup
        means = self.setup.means | {"loss": next(m for m in self.metrics if m.name == "loss")}
        for name, value in logs.items():
            means[name].update_state(value, weights)
        if not isinstance(self.setup.unroll, Unroll):
            return {name: means[name].result() for name in logs}
        x, _, weights = keras.utils.unpack_x_y_sample_weight(data)
        scored = ops.cast(compared[0] != ABSENT, "float32")
        scored *= 1.0 if weights is None else per_position(weights, scored)
        columns = (ops.reshape(each, (-1, 1)) for each in (*compared, scored))
        results = self.compute_metrics(x, *columns)
        return {name: x for name, x in results.items() if name in logs or name not in means}
