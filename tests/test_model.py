"""`LatentSolver` as an ordinary Keras model, built by hand from ordinary layers."""

import copy
import subprocess
import sys

import keras
import networkx as nx
import numpy as np
import pytest
from helpers import ROOT
from keras import ops

import keras_lss
from keras_lss import InputError, LatentSolver, Unroll, layers, losses

pytestmark = pytest.mark.both_backends
WIDTH = 16
RNG = np.random.default_rng(0)
X = RNG.integers(2, size=(2_048, 8))
LONGER = RNG.integers(2, size=(8, 200))


def parity(x):
    return np.where(x < 0, -1, np.maximum(x, 0).cumsum(axis=1) % 2)


def convolution(width=WIDTH, **options):
    return keras.layers.Conv1D(width, 3, padding="same", **options)


def solver(block=None, embedding=None, symbols=2, seed=0, **options):
    keras.utils.set_random_seed(seed)
    parts = {
        "embedding": embedding or keras.layers.Embedding(symbols, WIDTH),
        "block": block
        or keras.Sequential([convolution(64, activation="relu"), keras.layers.Dense(WIDTH)]),
        "head": layers.ValueHead(symbols),
        "anchor": layers.DiscreteAnchor(WIDTH),
    }
    return LatentSolver(**parts | options)


@pytest.fixture(scope="module")
def trained():
    model = solver()
    model.compile(keras.optimizers.Adam(0.01), losses.SelfScheduled())
    model.fit(
        X,
        parity(X),
        epochs=6,
        validation_data=(LONGER, parity(LONGER)),
        validation_freq=6,
        verbose=0,
    )
    return model


def test_plain_fit_learns_prefix_parity_at_8_and_is_exact_at_200(trained):
    assert trained.history.history["val_solved"] == [1.0]
    np.testing.assert_array_equal(trained.predict(LONGER, verbose=0), parity(LONGER))
    wrong = parity(LONGER)
    wrong[:2, -1] ^= 1
    wrong[2] = -1  # An example with nothing scored never counts as solved.
    assert trained.evaluate(LONGER, wrong, return_dict=True, verbose=0)["solved"] == 5 / 8
    solution = trained.solve([1, 0, 1, 1])
    assert (solution.values.tolist(), solution.converged) == ([1, 1, 0, 1], True)


def test_it_saves_loads_copies_and_goes_on_training(trained, tmp_path):
    trained.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for twin in (loaded, keras_lss.load(tmp_path / "model.keras"), copy.deepcopy(trained)):
        assert all(map(np.array_equal, twin.get_weights(), trained.get_weights()))
    assert int(loaded.optimizer.iterations.numpy()) == 6 * 64
    assert loaded.fit(X[:32], parity(X[:32]), verbose=0).history["loss"][0] < 0.5
    lines = []
    loaded.summary(print_fn=lambda text, **_: lines.append(text))
    assert f"Trainable params: {trained.count_params():,}" in "".join(lines)


def test_keras_finds_the_model_after_a_bare_import(trained, tmp_path):
    if keras.backend.backend() != "jax":
        pytest.skip("the import does not depend on the backend")
    trained.save(tmp_path / "model.keras")
    code = (
        "import sys; sys.modules['tensorflow'] = None; import keras_lss\n"
        "assert 'keras' not in sys.modules\n"
        "import keras; print(keras.saving.load_model(sys.argv[1]).count_params())"
    )
    said = subprocess.check_output(
        [sys.executable, "-c", code, tmp_path / "model.keras"], text=True
    )
    assert int(said) == trained.count_params()


def test_its_export_serves_the_same_answers(trained, tmp_path, monkeypatch):
    import tensorflow as tf

    monkeypatch.delenv("XLA_FLAGS", raising=False)  # They are for JAX.
    trained.export(tmp_path / "served")
    serve = tf.saved_model.load(tmp_path / "served").signatures["serving_default"]
    x = np.pad(LONGER[:3, :21], [(0, 0), (2, 5)], constant_values=-1).astype("int32")
    reply = serve(x=tf.constant(x))
    np.testing.assert_array_equal(reply["values"], parity(x))
    assert reply["converged"].numpy().all()
    assert reply["iterations"].numpy().min() > 1
    with pytest.raises(tf.errors.InvalidArgumentError, match="from 0 to 1"):
        serve(x=tf.constant([[0, 2]]))


def test_the_default_loss_leaves_no_model_empty_for_good():
    x = np.random.default_rng(0).integers(7, size=(1_024, 3))

    def filled(**options):
        model = solver(symbols=7)
        model.compile(keras.optimizers.Adam(0.01), losses.SelfScheduled(**options))
        model.fit(x, x.cumsum(axis=1) % 7, epochs=12, verbose=0)
        return np.mean(model.predict(x[:32], verbose=0) >= 0)

    assert filled(alpha=0.8, guess_weight=0, label_smoothing=0) < 0.5 < filled()


class Mixer(keras.layers.Layer):
    """Two convolutions with biases, which Keras's masks never reach."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self._layers_of_mine = [convolution(bias_initializer="ones") for _ in range(2)]

    def call(self, x):
        return self._layers_of_mine[1](ops.tanh(self._layers_of_mine[0](x)))


class Pooled(keras.layers.Layer):
    def call(self, x):
        return x - 3 * ops.mean(x, axis=1, keepdims=True)


def attending():
    x = keras.Input((None, WIDTH))
    mixed = keras.layers.MultiHeadAttention(2, 4)(x, x)
    return keras.Model(
        x,
        keras.layers.Bidirectional(keras.layers.GRU(WIDTH // 2, return_sequences=True))(mixed + x),
    )


@pytest.mark.parametrize("make", [Mixer, attending, layers.TransformerBlock, Pooled])
def test_padding_never_changes_an_answer_even_untrained(make):
    model, x = solver(make(), symbols=5, max_iterations=3), RNG.integers(5, size=(6, 5))
    model.build((None, 5))
    model.embedding.set_weights([RNG.normal(size=(5, WIDTH)) * 5])  # So that the answers vary.
    plain = model.predict(x, verbose=0)
    padded = model.predict(np.pad(x, [(0, 0), (2, 3)], constant_values=-1), verbose=0)
    np.testing.assert_array_equal(padded, np.pad(plain, [(0, 0), (2, 3)], constant_values=-1))
    assert len(np.unique(plain)) > 1


def test_training_refuses_padding_that_a_block_would_count():
    model, x = solver(Pooled()), np.array([[1, 0, -1], [1, 1, 0]])
    model.compile()
    with pytest.raises(InputError, match="take `mask`"):
        model.fit(x, parity(x))


def test_real_features_train_under_a_keras_mask_with_dropout_and_batch_norm():
    keras.utils.set_random_seed(0)
    noisy = [
        convolution(),
        keras.layers.BatchNormalization(momentum=0.5),
        keras.layers.Dropout(0.1),
    ]
    embedding = keras.Sequential([keras.layers.Masking(), keras.layers.Dense(WIDTH)])
    model = solver(keras.Sequential(noisy), embedding)
    x = np.random.default_rng(0).normal(size=(256, 5, 3)).astype("float32")
    x[:, 4] = 0
    y = (x[..., 0] > 0).astype(int)
    model.compile(keras.optimizers.Adam(0.03), unroll=Unroll(iterations=3, gradient_iterations=2))
    model.predict(x[:32], verbose=0)
    before = [variable.numpy() for variable in model.non_trainable_variables]
    model.fit(x, y, epochs=12, verbose=0)
    assert len(before) == 3  # The moving mean and variance, and the dropout's seed.
    assert not any(map(np.array_equal, before, (v.numpy() for v in model.non_trainable_variables)))
    found = model.predict(x[:32], verbose=0)
    np.testing.assert_array_equal(found, model.predict(x[:32], verbose=0))
    assert (found[:, 4] == -1).all()
    assert np.mean(found[:, :4] == y[:32, :4]) > 0.8


class Lengths(keras.utils.PyDataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        x = X[32 * index : 32 * index + 32, : 3 + index % 2]
        return x, {"values": parity(x), "depths": np.cumsum(np.ones_like(x), axis=1) - 1}


def test_it_learns_by_depth_from_a_py_dataset_with_faults_and_callbacks():
    model = solver()
    model.compile(keras.optimizers.Adam(0.02), losses.LatentSupervision(), Unroll(faulty=0.5))
    stop = keras.callbacks.EarlyStopping("error_rate", min_delta=1.0, mode="min", patience=11)
    history = model.fit(Lengths(), epochs=50, callbacks=[stop], verbose=0).history
    assert len(history["loss"]) == 12
    assert history["error_rate"][-1] < history["error_rate"][0] / 2


def test_it_takes_tf_data_and_a_pool_which_is_not_saved(tmp_path):
    import tensorflow as tf

    data = tf.data.Dataset.from_tensor_slices((X[:128], parity(X[:128]))).batch(32)
    model, unroll = solver(), Unroll(iterations=1, pool=64, pool_iterations=9)
    model.compile("adam", unroll=unroll, steps_per_execution=2, metrics=[keras.metrics.Accuracy()])
    history = model.fit(data, epochs=2, verbose=0).history
    (pool,) = model.pools.values()
    assert (pool.states[4].numpy().max(), set(history)) == (4, {"loss", "error_rate", "accuracy"})
    assert model.count_params() == solver_size(model)


def test_accuracy_counts_the_scored_positions(trained):
    model, x = copy.deepcopy(trained), np.array([[1, 1, 0, 1, -1], [0, 1, 1, -1, -1]])
    y = np.array([[1, 0, 1, -1, 0], [0, 1, 0, 0, 0]])  # One is wrong, and padding is never scored.
    model.compile(metrics=["accuracy", keras.metrics.SparseCategoricalAccuracy("sparse")])
    scores = model.evaluate(x, y, return_dict=True, verbose=0)
    assert scores["accuracy"] == scores["sparse"] == pytest.approx(5 / 6)
    with pytest.raises(InputError, match="needs logits"):
        model.compile(metrics=["sparse_top_k_categorical_accuracy"])


class Taxed(keras.layers.Layer):
    def call(self, x):
        self.add_loss(ops.ones(()) * 10)
        return x


def test_one_batch_is_checked_and_bears_the_losses_that_layers_add():
    embedding = keras.Sequential([keras.layers.Embedding(2, WIDTH), Taxed()])
    (model := solver(Taxed(), embedding)).compile()
    with pytest.raises(InputError, match="the head takes"):
        model.train_on_batch(X[:4], X[:4] + 2)
    assert 20 < model.train_on_batch(X[:4], X[:4], return_dict=True)["loss"] < 23


def test_a_schedule_moves_on_beside_dropout_and_under_mixed_precision():
    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        model = solver(keras.layers.Dropout(0.1))
    finally:
        keras.config.set_dtype_policy("float32")
    loss = losses.SelfScheduled(lambda step: 0.9 * ops.cast(step > 0, "float32"), guess_weight=0)
    model.compile(keras.optimizers.SGD(0.0), loss)
    first, second = model.fit(X[:4, :2], X[:4, :2], epochs=2, verbose=0).history["loss"]
    assert second < first - 0.4  # Staying empty has begun to pay.
    assert model.predict(X[:4, :2], verbose=0).shape == (4, 2)


def test_it_takes_a_list_of_inputs_and_a_block_that_draws_seeds_when_solving(tmp_path):
    inputs = [keras.Input((None,), dtype="int32"), keras.Input((None, 3))]
    summed = keras.layers.Embedding(2, WIDTH)(inputs[0]) + keras.layers.Dense(WIDTH)(inputs[1])
    block = keras.layers.GRU(WIDTH, return_sequences=True, dropout=0.1)
    model, x = solver(block, keras.Model(inputs, summed)), [X[:4, :2], np.ones((4, 2, 3))]
    values = model.predict(x, verbose=0)
    model.save(tmp_path / "model.keras")
    assert (keras.saving.load_model(tmp_path / "model.keras").predict(x, verbose=0) == values).all()


def test_an_empty_data_set_is_refused(trained):
    import tensorflow as tf

    with pytest.raises(InputError, match="the data set yields no batch"):
        trained.predict(tf.data.Dataset.from_tensor_slices(X[:0]).batch(4))


def solver_size(model):
    return sum(
        part.count_params() for part in (model.embedding, model.block, model.head, model.anchor)
    )


@pytest.mark.parametrize(
    ("x", "y", "parts", "message"),
    [
        (X, X[:, :7], {}, r"shape \(2048, 7\), but x calls for \(2048, 8\)"),
        (X, X + 1, {}, r"y\[0, 0\] is 2, but the head takes whole numbers from 0 to 1"),
        (X, X / 2, {}, r"y\[0, 0\] is 0.5"),
        (X, X[:5], {}, "counts of examples"),
        (X, 0 * X - 1, {}, "no answer is scored"),
        (X, None, {}, "y is missing"),
        (X + 1, X, {}, r"x\[0, 0\] is 2, but the embedding"),
        ([[0, 1], [1]], X, {}, "x is ragged"),
        (X, X, {"block": lambda: convolution(8)}, "the block: should return the shape"),
        (X, X, {"anchor": lambda: layers.DiscreteAnchor(8)}, "the anchor's width of 8"),
    ],
)
def test_a_wrong_shape_or_label_is_refused_before_training(x, y, parts, message):
    model = solver(**{name: make() for name, make in parts.items()})
    model.compile()
    with pytest.raises(InputError, match=message):
        model.fit(x, y)


def test_a_keras_loss_is_refused_with_the_way_out():
    with pytest.raises(InputError, match="SelfScheduled"):
        solver().compile("adam", "sparse_categorical_crossentropy")


def test_with_a_task_it_reads_text_and_keeps_the_task(tmp_path):
    task = keras_lss.load("ds_ec").task
    parts = layers.CircuitEmbedding(23, WIDTH), layers.RecurrentBlock(num_mlps=1)
    model = LatentSolver(*parts, layers.ValueHead(23), layers.DiscreteAnchor(WIDTH), task=task)
    model.save(tmp_path / "model.keras")
    solution = keras_lss.load(tmp_path).solve("a = 3; b = a * a")
    assert (list(solution.values), solution) == (["a", "b"], model.solve("a = 3; b = a * a"))


def test_an_embedding_must_hold_the_symbols_of_its_task():
    with pytest.raises(InputError, match="has 2 symbols, and the task needs 6"):
        solver(task=keras_lss.ArrayTask(X[:4], [0, 1, 0, 1]))


def test_with_a_task_on_graphs_it_is_scored_on_graphs():
    graph = nx.path_graph(3)
    nx.set_node_attributes(graph, dict(enumerate([1, 0, 1])), "y")
    task = keras_lss.GraphTask([graph])
    model = solver(layers.GraphBlock(), layers.GraphEmbedding(5, WIDTH), task=task)
    wrong = np.mean(model.predict([graph])[0] != [1, 0, 1])
    assert model.evaluate(task, return_dict=True, verbose=0)["error_rate"] == pytest.approx(wrong)


def test_a_model_of_tokens_that_is_built_by_hand_knows_its_names_and_their_order():
    embedding = layers.TokenFactors(23, name_capacity=4)
    model = solver(
        layers.TransformerBlock(1, causal=True),
        embedding,
        head=layers.FactorHead(embedding.classes),
        anchor=layers.FactorAnchor({f: layers.DiscreteAnchor(WIDTH) for f in embedding.classes}),
        task=keras_lss.load("ds_ec").task,
    )
    assert [*model.solve("a = 1; b = a + a", 1, names_seed=1).values] == ["a", "b"]
    with pytest.raises(InputError, match="over the model's 4 names"):
        model.solve("a = 1; b = a; c = b; d = c; e = d")
    with pytest.raises(InputError, match="used before it is defined"):
        model.solve("b = a; a = 1")


def test_ds_ec_built_by_hand_takes_the_recipes_steps(tmp_path, monkeypatch):
    if keras.backend.backend() != "jax":
        pytest.skip("both run the same code under TensorFlow")
    monkeypatch.syspath_prepend(ROOT / "examples")
    from ds_ec_by_hand import train_by_hand

    small = {
        f"stages.{name}.one_step.circuits": 2 for name in ("skewed", "uniform", "self_correction")
    }
    changes = small | {"validation.sizes": []}
    run = keras_lss.train("ds_ec", tmp_path, steps=7, overrides=changes)
    steps = [stage.steps for stage in run.recipe.stages.values()]
    by_hand = train_by_hand(steps, run.recipe.optimizer.warmup_steps, changes)
    for ours, theirs in zip(by_hand.get_weights(), run.model.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)
