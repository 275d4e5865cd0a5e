"""What a lookup model does with no backend: its search among names, and `simulate`."""

import subprocess
import sys
import zipfile

import numpy as np
import pytest
from helpers import json_lines

import keras_lss
from keras_lss import InputError
from keras_lss.runtime.shipped import find_model
from keras_lss.storage import read_spec
from keras_lss.tasks.circuits import network
from keras_lss.tasks.circuits.names import generator_matrix
from keras_lss.tasks.circuits.network import Lookup, Network

# The sum of two values of two bits, in Bristol Fashion.
ADDER = """7 11
2 2 2
1 3

2 1 0 2 4 AND
2 1 1 3 5 XOR
2 1 1 3 6 AND
2 1 4 5 7 AND
2 1 0 2 8 XOR
2 1 4 5 9 XOR
2 1 6 7 10 XOR
"""
PAIRS = [(a, b) for a in range(4) for b in range(4)]


@pytest.fixture
def adder(tmp_path):
    (path := tmp_path / "adder.txt").write_text(ADDER)
    return path


def stored(name):
    return Network.read(find_model(name), read_spec(find_model(name)))


def kernels(trained, codes, rng):
    """Ones that decode every name, some or none; that find other names; and that tie."""
    noise = rng.normal(size=trained.shape)
    yield from (trained + size * noise for size in (0, 0.05, 0.15, 0.4, 1))
    yield from (noise, -trained, 1e-40 * trained, 1e36 * trained, np.roll(trained, 1, axis=0))
    yield trained * codes[rng.integers(len(codes))]  # Each name finds itself XOR this one.
    yield from (0 * trained, np.round(noise / 2), np.diag(rng.random(len(trained)) < 0.2))


@pytest.mark.parametrize("count", [1, 5, 64, 700, 2_500])
@pytest.mark.parametrize("name", ["provable", "boolean"])
def test_for_any_weights_the_lookup_equals_a_scan_of_every_name(name, count):
    rng, model = np.random.default_rng(count), stored(name)
    matrix = generator_matrix(model.capacity)
    codes = 1.0 - 2 * ((np.arange(count)[:, None] >> np.arange(len(matrix)) & 1) @ matrix % 2)
    asked, decoded = rng.integers(-1, count, size=(100, 3)), []
    for kernel in kernels(model.query, codes, rng):
        kernel = kernel.astype(np.float32).astype(float)
        lookup, scores = Lookup(kernel, model.capacity, count), codes[asked] @ kernel @ codes.T
        assert np.array_equal(lookup.find(asked), np.where(asked < 0, -1, scores.argmax(axis=-1)))
        decoded.append(np.mean(lookup.decode(np.arange(count)) >= 0))
    assert (decoded[0] > 0.99, min(decoded)) == (True, 0)


def test_a_remembered_output_is_what_the_network_computes(monkeypatch):
    monkeypatch.setattr(network, "_REMEMBERED", 101)  # So that cases push each other out.
    model, rng = stored("provable"), np.random.default_rng(0)
    symbols = rng.integers([-1, -1, -1, 0, -1, -1], [23, 3, 3, 24, 24, 24], size=(300, 6))
    computed = model.logits(symbols).argmax(axis=1)
    for picks in rng.integers(300, size=(5, 200)):
        cases = symbols[picks]
        found = model.values(cases[:, :1], cases[:, 1:3], cases[:, 3:, None])
        assert np.array_equal(found[:, 0], computed[picks])


@pytest.mark.parametrize("cap", [None, 1, 3, 4])
def test_many_vectors_give_what_each_gives_alone_with_one_lookup(adder, cap, monkeypatch):
    alone = [keras_lss.simulate(adder, pair, max_iterations=cap) for pair in PAIRS[::3]]
    lookups, find = [], Lookup.find
    monkeypatch.setattr(Lookup, "find", lambda *given: (lookups.append(1), find(*given))[1])
    monkeypatch.setattr(network, "_VALUES_AT_A_TIME", 50)
    together = list(keras_lss.simulate_many(adder, PAIRS[::3], max_iterations=cap))
    assert (together, len(lookups)) == (alone, 1)
    assert [result.wires for result in together] == [result.wires for result in alone]
    assert (None in together[0].wires.values()) == (cap in (1, 3))
    assert list(keras_lss.simulate_many(adder, [])) == []


def test_a_file_of_vectors_gives_a_result_a_line_in_order(cli, adder):
    text = "\ufeff# a b\r\n\r\n" + "".join(f" {a}\t{b:#x}  # A run.\r\n" for a, b in PAIRS)
    result = cli("simulate", adder, "--vectors", "-", "--json", stdin=text.encode())
    assert (result.status, [line["outputs"] for line in json_lines(result.out)]) == (
        0,
        [[hex(a + b)] for a, b in PAIRS],
    )
    plain = cli("simulate", adder, "--vectors", "-", stdin=b"1 2\nw0=1 w1=1 w2=0 w3=1")
    assert (plain.out, plain.err) == ("0x3\n0x5\n", "2 of 2 runs converged in 5 iterations\n")
    capped = cli("simulate", adder, "--vectors", "-", "--max-iterations", 2, stdin=b"1 2\n3 3")
    assert (capped.status, capped.out) == (1, "empty\nempty\n")


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        (b"1 2\n\n1 4\n", [], "standard input: line 3: input 2: the value needs 3 bits"),
        (b"1 2\n1\n", [], "line 2: an input is missing"),
        (b"1,2\n", [], "spaces"),
        (b"# nothing\n", [], "holds no vector"),
        (b"1 2\n", ["--input", 1], "give the inputs once"),
    ],
)
def test_a_bad_vector_is_refused_before_any_result(cli, adder, text, flags, cause):
    refused = cli("simulate", adder, "--vectors", "-", *flags, stdin=text)
    assert (refused.status, refused.out, cause in refused.err) == (2, "", True)


def test_weights_that_do_not_fit_the_settings_are_refused(adder, tmp_path):
    with zipfile.ZipFile(mixed := tmp_path / "mixed.keras", "w") as archive:
        for member, name in (("config.json", "boolean"), ("model.weights.h5", "s5")):
            archive.writestr(member, zipfile.Path(find_model(name), member).read_bytes())
    with pytest.raises(InputError, match="its weights do not fit its settings"):
        keras_lss.simulate(adder, [1, 2], mixed)


def test_simulate_starts_no_backend(adder):
    program = "import sys, keras_lss; r = keras_lss.simulate(sys.argv[1], [2, 3])\n"
    program += "print(r.outputs, 'keras' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", program, adder], capture_output=True, text=True)
    assert done.stdout == "[5] False\n"
