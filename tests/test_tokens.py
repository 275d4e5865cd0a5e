import keras
import numpy as np
import pytest
from keras import ops

from keras_lss import InputError, LatentSolver
from keras_lss.baselines.deberta import RelativeAttention
from keras_lss.circuits import evaluate, generate, parse, stack, to_text
from keras_lss.runtime.backend import compile_function
from keras_lss.spec import ModelSpec
from keras_lss.tasks.circuits.inputs import model_inputs
from keras_lss.tasks.circuits.tokens import START, Vocabulary, equation_tokens
from keras_lss.tasks.circuits.working import Numbers, chain_of_thought, read_working

TOKENS = {"layout": "tokens", "name_capacity": 64}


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
def test_relative_attention_agrees_with_the_plain_formula(length, window):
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


def test_the_token_layout_is_causal_and_ignores_padding():
    model = LatentSolver(**TOKENS, hidden_dim=16, num_layers=2, num_heads=2, mlp_dim=16, window=4)
    texts = ("a = 1; b = a + a", "a = 1; b = a + a; c = a + b - a", "a = 2; b = a + a")
    inputs = model_inputs(stack([parse(text) for text in texts]))
    logits = ops.convert_to_numpy(
        compile_function(model, model)(inputs | {"values": np.full((3, 3), 23, np.int32)})
    )
    np.testing.assert_allclose(logits[0, :2], logits[1, :2], atol=1e-6)
    assert not np.allclose(logits[0, 1], logits[2, 1], atol=1e-6)


def test_a_causal_model_refuses_an_equation_before_its_operands():
    with pytest.raises(InputError, match="b is used before it is defined"):
        ModelSpec.from_config(TOKENS).as_read(parse("a = 1; c = (a + 2) * b; b = a"))


def test_a_causal_model_reads_subexpressions_where_they_are_written():
    circuit = parse("a = 3; b = (a + 2) * -(a - 2); c = b * (a + 2) + 5 * (b - 1)")
    admitted = ModelSpec.from_config(TOKENS).as_read(circuit)
    assert (admitted.operands < np.arange(len(circuit))[:, None]).all()
    values = dict(zip(admitted.names, evaluate(admitted).tolist(), strict=True))
    assert [values[name] for name in "abc"] == [3, -5 % 23, -55 % 23]
