"""Every command, on every kind of model, gives a result or a clear message. None crashes.

`export` needs TensorFlow, so the tests in serve/ cover it.
"""

import pytest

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
}
PAIRS = [(m, c) for m in SIZES for c in COMMANDS if not c.startswith(ELSEWHERE.get(m, ()))]


@pytest.mark.parametrize(("model", "command"), PAIRS)
def test_a_command_gives_a_result_or_one_line_that_says_why_not(cli, tmp_path, model, command):
    paths = {name: tmp_path / name for name in ("file", "netlist", "out")}
    paths["file"].write_text(cli("generate", "--model", model, "--size", SIZES[model]).out)
    paths["netlist"].write_text("INPUT(a)\nOUTPUT(b)\nb = NOT(a)\n")
    result = cli(*command.format(**paths).split(), "--model", model)
    if result.status == 2:
        assert (result.out, result.err.splitlines()[-1][:7]) == ("", "error: ")
    else:
        assert (result.status in (0, 1), bool(result.out)) == (True, True), result.err
