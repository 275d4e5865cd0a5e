"""Every command, on every kind of model, gives a result or a clear message. None crashes.

`export` needs TensorFlow, so the tests in serve/ cover it.
"""

import keras
import pytest
from helpers import solver

from keras_lss import ArrayTask, LatentSolver, TextTask, layers
from keras_lss.recipe.tasks import keys_of

# A shipped model of each kind, and a small size for its task.
SIZES = {
    "ds_ec": 8,
    "provable": 8,
    "tokens/ds_own": 8,
    "ladder/feedforward": 8,
    "ladder/cot": 8,
    "chomsky/parity_check": 4,
    "maze": 5,
    "sudoku": 9,
    "bfs": 6,
}
# Untrained models of the kinds that do not ship, and an example for each.
EXAMPLES = {
    "tokens": "3 = a; a ADD a = b",
    "text": '{"input": "aba", "output": "b"}',
    "by_hand": '{"x": [1, 0, 1], "y": [1, 1, 0]}',
    "by_hand_without_task": '{"x": [1, 0, 1], "y": [1, 1, 0]}',
}
COMMANDS = [
    "solve {file} --max-iterations 2",
    "solve {file} --max-iterations 2 --image {out}.png",
    "eval --data {file} --max-iterations 2 --csv {out}.csv",
    "trace {file} --max-iterations 2",
    "simulate {netlist} --input 1",
    "prove",
    "verify",
    "stress --data {file} --max-iterations 2 --drift-count 1 --drift-iterations 1",
    "interpret --data {file} --out {out}",
]
# These take long, and test_proof.py and test_interpret.py run them.
ELSEWHERE = {
    "ds_ec": ("verify", "interpret"),
    "provable": ("prove", "verify", "interpret"),
    "tokens/ds_own": ("verify", "interpret", "stress"),
    "tokens": ("verify", "interpret"),
}
PAIRS = [
    (model, command)
    for model in (*SIZES, *EXAMPLES)
    for command in COMMANDS
    if not command.startswith(ELSEWHERE.get(model, ()))
]


def by_hand(task):
    parts = keras.layers.Embedding(2, 8), keras.layers.Dense(8), layers.ValueHead(2)
    model = LatentSolver(*parts, layers.DiscreteAnchor(8), task=task)
    model(keras.ops.zeros((1, 3), "int32"))
    return model


@pytest.fixture(scope="module")
def untrained(tmp_path_factory):
    folder, small = tmp_path_factory.mktemp("models"), {"hidden_dim": 8, "mlp_dim": 8}
    solver(keys_of(TextTask(["ab"], ["b"])), num_layers=1, **small).save(folder / "text.keras")
    solver(block="transformer", recall=False, num_layers=1, **small).save(folder / "tokens.keras")
    by_hand(ArrayTask([[0, 1, 1]], [[0, 1, 0]])).save(folder / "by_hand.keras")
    by_hand(None).save(folder / "by_hand_without_task.keras")
    return folder


@pytest.mark.parametrize(("model", "command"), PAIRS)
def test_a_command_gives_a_result_or_one_line_that_says_why_not(
    cli, tmp_path, untrained, model, command
):
    file, netlist, out = (tmp_path / name for name in ("file", "netlist", "out"))
    if model in SIZES:
        file.write_text(cli("generate", "--model", model, "--size", SIZES[model]).out)
    else:
        file.write_text(EXAMPLES[model])
        model = untrained / f"{model}.keras"
    netlist.write_text("INPUT(a)\nOUTPUT(b)\nb = NOT(a)\n")
    result = cli(*command.format(file=file, netlist=netlist, out=out).split(), "--model", model)
    if result.status == 2:
        assert (result.out, result.err.splitlines()[-1][:7]) == ("", "error: ")
    else:
        assert (result.status in (0, 1), bool(result.out)) == (True, True), result.err
