import keras
import numpy as np
import pytest
from keras import ops

from keras_lss.circuits import generate, stack
from keras_lss.layers import DiscreteAnchor, NameCode, NodeEmbedding, RecurrentBlock, ValueHead
from keras_lss.layers.name_attention import QUERY_CHUNK, NameAttention
from keras_lss.losses import LatentSupervision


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


def test_the_anchor_keeps_only_the_argmax():
    state = ops.convert_to_numpy(
        DiscreteAnchor(8)(np.array([[[0.1, 0.2, 0], [-5, 9, 3], [1, 0, 0]]], "float32"))
    )
    np.testing.assert_array_equal(state[0, 0], state[0, 1])
    assert not np.allclose(state[0, 0], state[0, 2])


def test_the_name_table_never_changes():
    codes = ops.convert_to_numpy(NameCode()(np.array([-1, 0, 1, 12_345, 65_535])))
    assert not codes[0].any()
    assert ((codes[1:] < 0) @ 2 ** np.arange(32)).tolist() == [0, 1466164880, 191841934, 4238994147]
