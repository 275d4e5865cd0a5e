"""The Transformer block, the authors' tokens, and the paper's model that is made of them."""

from functools import partial

import keras
import numpy as np
import pytest
from helpers import solver
from keras import ops

import keras_lss
from keras_lss import InputError, interpret
from keras_lss.circuits import evaluate, generate, parse, stack, to_text
from keras_lss.layers import TokenFactors, TransformerBlock
from keras_lss.layers.anchors import SampledAnchor
from keras_lss.layers.basics import Hooks
from keras_lss.migrate.deberta import RelativeAttention
from keras_lss.recipe.loading import differences, load_recipe
from keras_lss.rollout import Rollout
from keras_lss.runtime.backend import compile_function
from keras_lss.spec import ModelSpec
from keras_lss.tasks.circuits.inputs import model_inputs
from keras_lss.tasks.circuits.tokens import (
    START,
    Numbers,
    Vocabulary,
    chain_of_thought,
    equation_tokens,
    read_working,
)

SMALL = {
    "block": "transformer",
    "hidden_dim": 16,
    "num_heads": 2,
    "mlp_dim": 8,
    "name_capacity": 16,
}
AUTHORS_LAYERS = {
    "classic": True,
    "positions": "deberta",
    "scaled_attention": False,
    "convolution": 0,
}


def spelled(tokens, names):
    words = ["", "=", "<EQ_SEP>", "<START>", "<END>", "ADD", "SUB", "MUL", *map(str, range(23))]
    return " ".join([*words, *names][token] for token in tokens).strip()


def test_the_tokens_are_the_authors_form():
    circuits = [*generate(9), *generate(14)]
    tokens, defined_at = equation_tokens(model_inputs(stack(circuits)), Vocabulary(23))
    for circuit, row, places in zip(circuits, tokens, defined_at, strict=True):
        assert spelled(row, circuit.names) == to_text(circuit) + " <EQ_SEP>"
        assert spelled(row[places[places >= 0]], circuit.names).split() == list(circuit.names)


@pytest.mark.parametrize(
    ("form", "working"),
    [
        ("authors", "a = 7 ; b = a ADD a MUL a = 6 ;"),
        ("restated", "a = 7 = 7 ; b = a ADD a MUL a = 6 ;"),
        ("values", "a = 7 a ; b = a 7 ADD a 7 14 MUL a 7 6 b ;"),
    ],
)
def test_the_chain_of_thought_works_each_equation_and_reads_back(form, working):
    inputs, vocabulary = model_inputs(stack([parse("7 = a; a ADD a MUL a = b")], 3)), Vocabulary(23)
    prompt = "7 = a <EQ_SEP> a ADD a MUL a = b <EQ_SEP> <START>"
    assert spelled(chain_of_thought(inputs, None, form, vocabulary)[0], "ab") == prompt
    numbers = Numbers(*np.array([[[7, 6, 0]], [[0, 14, 0]], *[[[0, 7, 0]]] * 3]))
    tokens = chain_of_thought(inputs, numbers, form, vocabulary)[0].tolist()
    assert spelled(tokens, "ab") == f"{prompt} {working.replace(';', '<EQ_SEP>')} <END>"
    assert read_working(tokens[tokens.index(START) + 1 :], 3, vocabulary).tolist() == [7, 6, 23]


@pytest.mark.parametrize(("length", "window"), [(9, 4), (3, 8)])
def test_the_baselines_relative_attention_agrees_with_the_plain_formula(length, window):
    keras.utils.set_random_seed(0)
    hidden = np.random.default_rng(0).normal(size=(1, length, 8)).astype("float32")
    layer = RelativeAttention(num_heads=2, window=window)
    layer.build(hidden.shape)
    found = ops.convert_to_numpy(compile_function(layer.attention_weights, layer)(hidden))[0]

    q, k, qr, kr = (
        (x @ dense.kernel.numpy()).reshape(-1, 2, 4)
        for x in (hidden[0], layer.distances.numpy())
        for dense in (layer.query, layer.key)
    )
    weights = np.zeros((2, length, length))
    for i, j in zip(*np.tril_indices(length), strict=True):
        d = min(i - j, window - 1)
        weights[:, i, j] = np.exp((q[i] * k[j] + q[i] * kr[d] + k[j] * qr[d]).sum(-1) / 12**0.5)
    np.testing.assert_allclose(found, weights / weights.sum(-1, keepdims=True), atol=1e-5)


def test_a_causal_model_refuses_an_equation_before_its_operands():
    with pytest.raises(InputError, match="b is used before it is defined"):
        ModelSpec.from_config({"model": SMALL}).as_read(parse("a = 1; c = (a + 2) * b; b = a"))


def test_a_causal_model_reads_subexpressions_where_they_are_written():
    circuit = parse("a = 3; b = (a + 2) * -(a - 2); c = b * (a + 2) + 5 * (b - 1)")
    admitted = ModelSpec.from_config({"model": SMALL}).as_read(circuit)
    assert (admitted.operands < np.arange(len(circuit))[:, None]).all()
    values = dict(zip(admitted.names, evaluate(admitted).tolist(), strict=True))
    assert [values[name] for name in "abc"] == [3, -5 % 23, -55 % 23]


def built(shape, **options):
    """A small block, and a random input of this shape."""
    keras.utils.set_random_seed(0)
    block = TransformerBlock(**{"num_layers": 1, "num_heads": 2, "mlp_dim": 8} | options)
    block.build(shape)
    return block, np.random.default_rng(0).normal(size=shape).astype("float32")


def run(block, *arguments, function=None):
    return np.asarray(compile_function(function or block, block)(*arguments))


@pytest.mark.both_backends
@pytest.mark.parametrize(
    ("cells", "options"),
    [((5,), {}), ((3, 4), {}), ((5,), {"causal": True}), ((5,), AUTHORS_LAYERS)],
)
def test_padding_before_or_after_never_changes_the_blocks_result(cells, options):
    block, x = built((1, *cells, 8), **options)
    margins = [(0, 0), *[(2, 3)] * len(cells)]
    mask = np.pad(np.ones(x.shape[:-1], bool), margins)
    padded = np.pad(x, [*margins, (0, 0)], constant_values=np.nan)
    np.testing.assert_allclose(
        run(block, padded, mask)[mask], run(block, x).reshape(-1, 8), atol=1e-5
    )


@pytest.mark.parametrize("options", [{"positions": "none"}, {"convolution": 0}])
def test_the_convolution_and_the_positions_each_tell_left_from_right(options):
    block, x = built((1, 7, 8), **options)
    forwards, backwards = run(block, np.concatenate([x, x[:, ::-1]]))
    assert not np.allclose(forwards, backwards[::-1], atol=1e-2)


def test_a_causal_block_sees_nothing_later():
    block, x = built((1, 7, 8), causal=True, convolution=4)
    first, second = run(
        block, np.concatenate([x, x + (np.arange(7) >= 4)[:, None]], dtype="float32")
    )
    np.testing.assert_allclose(first[:4], second[:4], atol=1e-6)
    assert not np.allclose(first[4], second[4], atol=1e-2)


@pytest.mark.parametrize("causal", [False, True])
def test_attention_in_runs_that_skip_padding_is_the_whole_attention(causal):
    block, x = built((1, 400, 8), causal=causal)
    mask, asking = np.arange(400)[None] < 270, Hooks({"attention_0": lambda weights: weights})
    in_runs, whole = run(
        block, x, mask, function=lambda *given: (block(*given), block(*given, hooks=asking))
    )
    np.testing.assert_allclose(in_runs[mask], whole[mask], atol=1e-5)


@pytest.mark.both_backends
@pytest.mark.parametrize("causal", [False, True])
def test_an_accelerators_fused_attention_gives_the_same(monkeypatch, causal):
    block, x = built((2, 9, 8), causal=causal, positions="none")
    mask = np.arange(9) >= np.array([[0], [3]])
    plain = run(block, x, mask)
    monkeypatch.setattr("keras_lss.layers.transformer.accelerator_bytes", lambda: 2**30)
    monkeypatch.delattr("keras_lss.layers.transformer.softmax")
    np.testing.assert_allclose(run(block, x, mask)[mask], plain[mask], atol=1e-5)


def attention_of(block, x):
    seen = {}
    block(x, hooks=Hooks({"attention_0": partial(seen.setdefault, "weights")}))
    return seen["weights"][0]


@pytest.mark.both_backends
def test_rotary_attention_agrees_with_the_plain_formula():
    block, x = built((1, 5, 8), positions="rotary", scaled_attention=False)
    normed, layer = x[0] / np.sqrt((x[0] ** 2).mean(-1, keepdims=True)), block.attentions[0]
    q, k = ((normed @ dense.kernel.numpy()).reshape(5, 2, 4) for dense in (layer.query, layer.key))
    turns = np.exp(1j * np.arange(5)[:, None, None] / 10_000 ** np.array([0, 0.5]))
    q, k = ((each[..., :2] + 1j * each[..., 2:]) * turns for each in (q, k))
    weights = np.exp(np.einsum("ihd,jhd->hij", q, k.conj()).real / 2)
    found = run(block, x, function=partial(attention_of, block))
    np.testing.assert_allclose(found, weights / weights.sum(-1, keepdims=True), atol=1e-4)


def test_the_authors_attention_agrees_with_the_plain_formula():
    block, x = built((1, 9, 8), causal=True, window=4, **AUTHORS_LAYERS)

    def projected(rows, dense):
        normed = (rows - rows.mean(-1, keepdims=True)) / rows.std(-1, keepdims=True)
        return (normed @ dense.kernel.numpy() + dense.bias.numpy()).reshape(-1, 2, 4)

    layer, table = block.attentions[0], block.offset_table.numpy()[::-1]
    q, k = projected(x[0], layer.query), projected(x[0], layer.key)
    qr, kr = projected(table, layer.offset_query), projected(table, layer.offset_key)
    weights = np.zeros((2, 9, 9))
    for i, j in zip(*np.tril_indices(9), strict=True):
        d = min(i - j, 3)
        weights[:, i, j] = np.exp((q[i] * k[j] + q[i] * kr[d] + k[j] * qr[d]).sum(-1) / 12**0.5)
    expected = weights / weights.sum(-1, keepdims=True)
    np.testing.assert_allclose(
        run(block, x, function=partial(attention_of, block)), expected, atol=1e-4
    )


@pytest.mark.parametrize("kind", ["dropout", "attention_dropout", "embedding_dropout"])
def test_dropout_follows_the_seed_and_is_off_without_one(kind):
    block, x = built((1, 5, 8), **{kind: 0.5})
    one, again, other, solving = run(
        block, x, function=lambda x: [block(x, seed=seed) for seed in (1, 1, 2, None)]
    )
    assert (np.allclose(one, again), np.allclose(one, other)) == (True, False)
    np.testing.assert_allclose(solving, run(*built((1, 5, 8))), atol=1e-5)


def test_a_block_is_saved_in_any_keras_model(tmp_path):
    block, x = built((1, 5, 8), causal=True, **AUTHORS_LAYERS)
    keras.Sequential([keras.Input((None, 8)), block]).save(tmp_path / "block.keras")
    loaded = keras.saving.load_model(tmp_path / "block.keras").layers[0]
    np.testing.assert_allclose(run(loaded, x), run(block, x), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"num_heads": 3}, "no multiple of the 3 heads"),
        ({"positions": "learned"}, "not 'learned'"),
        ({"positions": "rotary", "num_heads": 8}, "heads of an even width"),
        ({"window": 0}, "must be positive"),
        ({"dropout": 1.0}, "less than 1"),
    ],
)
def test_a_block_refuses_bad_settings(options, said):
    with pytest.raises(InputError, match=said):
        built((1, 5, 8), **options)


def test_the_authors_anchor_samples_in_training_and_takes_the_argmax_when_solving():
    anchor = SampledAnchor(4)
    anchor.build((None, None, 2))
    logits = np.log(np.tile(np.float32([0.75, 0.25]), (1, 2_000, 1)))
    states = run(anchor, logits, function=lambda x: [anchor.next_state(x, x, s) for s in (1, None)])
    shares = np.isclose(states, anchor.table.numpy()[0]).all(axis=-1).mean(axis=(1, 2))
    assert shares.tolist() == [pytest.approx(0.75, abs=0.03), 1]


@pytest.fixture(scope="module")
def model():
    return keras_lss.load("tokens/ds_own")


@pytest.mark.both_backends
def test_the_shipped_model_solves_past_its_trained_size_and_depth_under_random_names(model):
    circuits = [*model.task.generate(48, 2, depth=15)]
    for circuit, found in zip(circuits, model.solve_many(circuits, names_seed=0), strict=True):
        assert found.values == model.task.answers(circuit)
        assert (found.iterations, found.factors_right) == (17, True)


@pytest.mark.both_backends
def test_the_continuous_model_reads_out_by_its_embeddings_and_solves():
    model, text = keras_lss.load("tokens/continuous"), "a = 3; b = a + a; c = b + a + b"
    assert (model.head.weights, model.solve(text).values) == ([], {"a": 3, "b": 6, "c": 15})


def test_the_model_of_all_operators_subtracts_and_multiplies():
    solution = keras_lss.load("tokens/all_operators").solve("a = 3; b = a * a; c = a - b")
    assert solution.values == {"a": 3, "b": 9, "c": 17}


def test_it_refuses_what_it_cannot_read(model):
    with pytest.raises(InputError, match="256"):
        model.solve("; ".join(f"n{index} = 1" for index in range(257)))
    with pytest.raises(InputError, match="b is used before it is defined"):
        model.solve("a = 1; c = b + a; b = a")


def test_every_factor_of_every_token_is_read_out_rounded_and_summed(model):
    _, cache = interpret.run_with_cache(model, "7 = a; a ADD a = b")
    found = {f: cache[f"{f}_logits"][-1].argmax(-1)[:10].tolist() for f in model.factors}
    assert found["value"] == [7, 24, 7, 24, 23, 24, 23, 24, 14, 24]  # A used name stays empty.
    assert found["name"] == [256, 256, 0, 256, 0, 256, 0, 256, 1, 256]
    assert found["syntax"] == [3, 0, 4, 1, 4, 2, 4, 0, 4, 1]
    assert found["operator"] == [3, 3, 3, 3, 3, 0, 3, 3, 3, 3]
    tables = model.anchor.embeddings()
    afresh = sum(tables[factor][symbols] for factor, symbols in found.items())
    np.testing.assert_allclose(cache["input"][-1][:10], afresh, atol=1e-4)


def test_every_name_starts_as_empty_whether_it_is_defined_or_used():
    found = TokenFactors(23, 8)(stack([parse("7 = a; a = b")]))
    assert np.asarray(found["factors"]["value"])[0, [2, 4, 6]].tolist() == [23, 23, 23]


@pytest.mark.parametrize("recall", [True, False])
def test_without_recall_only_the_state_carries_the_equations(recall):
    keras.utils.set_random_seed(0)
    model = solver(**SMALL, num_layers=1, anchor="hidden", recall=recall)
    rollout = Rollout.of(model, [parse("a = 1; b = a + a"), parse("a = 2; b = a + a")])
    rollout.step()
    rollout.state = np.asarray(rollout.state)[[0, 0]]
    first, second = rollout.step(["logits"]).activations["logits"]
    assert np.allclose(first, second, atol=1e-5) != recall


@pytest.mark.parametrize(
    ("rung", "before", "keys"),
    [
        ("self_scheduled", "continuous", {"kind", "alpha", "seed"}),
        ("ds_own", "ds", {"states"}),
        ("ds_ec", "ds_own", {"faulty", "fault_rate"}),
    ],
)
def test_the_rungs_are_one_switch_apart(rung, before, keys):
    changes = differences(load_recipe(f"tokens/{before}"), load_recipe(f"tokens/{rung}"))
    assert {change.split(":")[0].split(".")[-1] for change in changes} == keys


def test_a_trace_shows_it_repair_a_fault(cli):
    text = b"a = 3; b = a + a; c = b + a"
    result = cli("trace", "-", "--model", "tokens/ds_ec", "--fault", "b=5@3", stdin=text)
    assert (result.status, "6r" in result.out, "9r" in result.out) == (0, True, True)


def test_padding_does_not_count_as_drift(model):
    distance, right = interpret.state_drift(model, [parse("a = 3; b = a + a; c = b + a")], 8)
    assert (distance.tolist(), right.tolist()) == ([[0] * 9], [[1] * 9])
