import keras
import numpy as np
import pytest
from keras import ops

from keras_lss import InputError
from keras_lss.circuits import generate, stack
from keras_lss.layers import DiscreteAnchor, NameCode, NodeEmbedding, RecurrentBlock, ValueHead
from keras_lss.layers.basics import QUERY_CHUNK
from keras_lss.layers.nodes import NameAttention
from keras_lss.losses import LatentSupervision, depth_targets, self_scheduled
from keras_lss.runtime.backend import compile_function


def test_the_layers_train_and_reload_in_a_users_own_model(tmp_path):
    keras.utils.set_random_seed(0)
    shapes = {"names": (), "literals": (), "operands": (3,), "operators": (2,)}
    x = {
        name: keras.Input((None, *shape), dtype="int32", name=name)
        for name, shape in shapes.items()
    }
    block = RecurrentBlock(num_heads=2, key_dim=8, value_dim=4, num_mlps=1, mlp_dim=16)
    hidden = NodeEmbedding(23, 16)(x["literals"], x["operators"])
    head, codes = ValueHead(23), (NameCode()(x["names"]), NameCode()(x["operands"]))
    state = DiscreteAnchor(16)(head(block(hidden, *codes)))
    model = keras.Model(x, head(block(hidden + state, *codes)))
    model.compile(keras.optimizers.Adam(0.03), LatentSupervision(0.01))

    batch = stack(list(generate(10, 16))) | {"names": np.tile(np.arange(10), (16, 1))}
    losses = model.fit(batch, batch["literals"], epochs=30, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2

    model.save(tmp_path / "own.keras")
    loaded = keras.saving.load_model(tmp_path / "own.keras")
    assert loaded.loss.label_smoothing == 0.01
    np.testing.assert_array_equal(loaded(batch), model(batch))


@pytest.mark.parametrize("nodes", [5, 2 * QUERY_CHUNK + 3])
@pytest.mark.both_backends
def test_attention_agrees_with_the_plain_formula(nodes):
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    hidden, codes, operands = (
        rng.normal(size=(2, nodes, *shape)).astype("float32") for shape in ((8,), (4,), (3, 4))
    )
    codes[1, -2:] = 0
    layer = NameAttention(num_heads=2, key_dim=6, value_dim=3)
    found = layer(hidden, codes, operands, sharpness=np.array([1.0, 2.0], "float32"))

    def heads(dense, *parts):
        return (np.concatenate(parts, -1) @ dense.kernel.numpy()).reshape(2, nodes, 2, -1)

    query = heads(layer.query, hidden, operands.reshape(2, nodes, -1))
    weights = np.einsum("bihd,bjhd,b->bhij", query, heads(layer.key, hidden, codes), [1, 2])
    weights = np.exp(weights / 6**0.5)
    weights[1, ..., -2:] = 0
    weights /= 1 + weights.sum(-1, keepdims=True)
    mixed = np.einsum("bhij,bjhd->bihd", weights, heads(layer.value, hidden))
    np.testing.assert_allclose(
        found, mixed.reshape(2, nodes, -1) @ layer.mix.kernel.numpy(), atol=1e-5
    )


@pytest.mark.tensorflow
def test_the_rotary_layer_agrees_with_the_plain_formula():
    from keras_lss.migrate.fixed_depth import RotaryLayer

    hidden = np.random.default_rng(0).normal(size=(5, 8)).astype("float32")
    layer, allowed = RotaryLayer(intermediate_dim=4, num_heads=2), np.tri(5, dtype=bool)
    found = layer(hidden[None], attention_mask=allowed[None])[0]

    def normed(x):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6)

    query, key, value = (
        (normed(hidden) @ dense.kernel.numpy()).reshape(5, 2, 4) for dense in layer.projections
    )
    # The two halves of a head are the real and imaginary parts of numbers that turn with position.
    turns = np.exp(1j * np.arange(5)[:, None, None] / 10_000 ** np.array([0, 0.5]))
    query, key = ((x[..., :2] + 1j * x[..., 2:]) * turns for x in (query, key))
    weights = np.exp(np.einsum("ihd,jhd->hij", query, key.conj()).real / 2) * allowed
    mixed = np.einsum("hij,jhd->ihd", weights / weights.sum(-1, keepdims=True), value)
    hidden = hidden + mixed.reshape(5, 8) @ layer.mix.kernel.numpy()
    np.testing.assert_allclose(found, hidden + layer.mlp(normed(hidden)[None])[0], atol=1e-5)


def test_the_anchor_keeps_only_the_argmax():
    state = ops.convert_to_numpy(
        DiscreteAnchor(8)(np.array([[[0.1, 0.2, 0], [-5, 9, 3], [1, 0, 0]]], "float32"))
    )
    np.testing.assert_array_equal(state[0, 0], state[0, 1])
    assert not np.allclose(state[0, 0], state[0, 2])


@pytest.mark.both_backends
def test_the_name_table_never_changes():
    codes = ops.convert_to_numpy(NameCode()(np.array([-1, 0, 1, 12_345, 65_535])))
    assert not codes[0].any()
    assert ((codes[1:] < 0) @ 2 ** np.arange(32)).tolist() == [0, 1466164880, 191841934, 4238994147]
    long = ops.convert_to_numpy(NameCode(capacity=2**22)(np.array([1, 2**22 - 1])))
    assert np.packbits(long < 0).tobytes().hex() == "08629e8e4b766afc5c68a333abbe785f"


@pytest.mark.both_backends
@pytest.mark.parametrize(
    ("make", "call", "bad"),
    [
        (keras.layers.Identity, lambda _, x: LatentSupervision()(x, ops.ones((1, 1, 6))), 23),
        (keras.layers.Identity, lambda _, x: self_scheduled(x, ops.ones((1, 1, 6)), 0.5), 6),
        (lambda: NodeEmbedding(5, 4), lambda f, x: f(0 * x, ops.stack([x, x], -1)), 3),
        (lambda: NodeEmbedding(5, 4), lambda f, x: f(x, ops.stack([x, x], -1) * 0), 5),
        (NameCode, lambda f, x: f(x), 65_536),
        (NameCode, lambda f, x: f(x), -2),
    ],
)
def test_an_index_out_of_range_raises_or_if_compiled_gives_nan(make, call, bad):
    layer, good, bad = make(), np.array([[1]], "int32"), np.array([[bad]], "int32")
    assert np.isfinite(call(layer, good)).all()
    with pytest.raises(InputError, match="must be from"):
        call(layer, bad)
    assert np.isnan(compile_function(lambda x: call(layer, x), layer)(bad)).all()


def test_depth_targets_refuses_values_past_its_modulus():
    with pytest.raises(InputError, match="pass `modulus`"):
        depth_targets(np.array([40]), np.array([0]), 1)
