"""The shipped models of mazes, paths and Sudoku, and the solving that follows change."""

import json

import keras
import numpy as np
import pytest
from helpers import json_lines, solver
from PIL import Image, ImageSequence

import keras_lss
from keras_lss import interpret
from keras_lss.solver import Solver
from keras_lss.tasks.grids.sudoku import as_line
from keras_lss.tasks.task import Example

MAZE = b"#######\n#S#...#\n#.#.#.#\n#...#G#\n#.#####\n#######\n"
PATH = [[1, 1], [1, 2], [1, 3], [2, 3], [3, 3], [3, 2], [3, 1], [4, 1], [5, 1], [5, 2], [5, 3]]
STICKY = "......47..4......298.2.....57...4.....3.7..6...2..5..1....6....63.5...9....89..5."
FIELD = b"type octile\nheight 3\nwidth 5\nmap\n.....\n.@@@.\n...T.\n"


@pytest.mark.parametrize(
    ("positions", "shape", "layers"),
    [("sequence", (23,), 2), ("grid", (5, 7), 1), ("grid", (6, 4), 2)],
)
def test_recomputing_only_near_a_change_equals_the_plain_loop(positions, shape, layers):
    """Random weights make rules that settle, rules that cycle, and all that lies between."""
    options = {"positions": positions, "symbols": 3, "input_symbols": 3}
    model = solver(
        task={"kind": "arrays", "options": options}, hidden_dim=8, mlp_dim=8, num_layers=layers
    )
    rng, stopped = np.random.default_rng(1), set()
    assert model.supports_incremental_solve
    for scale, cap in zip(np.geomspace(0.1, 1, 8), (9, 1, 29, 2, 17, 3, 6, 12), strict=True):
        model.set_weights([rng.normal(0, scale, w.shape) for w in model.get_weights()])
        if scale == 1:  # With no state to read, this rule is sure to settle.
            model.anchor.table.assign(np.zeros(model.anchor.table.shape))
        examples = [Example(x) for x in rng.integers(-1, 3, (4, *shape), dtype=np.int32)]
        plain = Solver.solve_together(model, examples, cap)
        found = model.solve_together(examples, cap)
        for example, ours, theirs in zip(examples, found, plain, strict=True):
            inside, present = theirs.values[tuple(map(slice, shape))], example.x >= 0
            np.testing.assert_array_equal(ours.values[present], inside[present])
            assert ours[1:] == theirs[1:]
            stopped.add(bool(ours.stopped))
    assert stopped == {True, False}


@pytest.mark.both_backends
@pytest.mark.parametrize(("name", "size"), [("maze", 61), ("shortest_path", 41), ("sudoku", 9)])
def test_a_shipped_model_solves_what_generate_prints(cli, name, size):
    drawn = cli("generate", "--model", name, "--size", size, "--count", 2).out.encode()
    scored = json.loads(cli("eval", "--model", name, "--data", "-", "--json", stdin=drawn).out)
    assert scored["solved"] == 2


def test_solve_gives_a_path_as_json_as_text_and_as_a_picture(cli, tmp_path):
    solve = ("solve", "-", "--model", "maze")
    result = json.loads(cli(*solve, "--json", stdin=MAZE).out)
    assert (result["path"], result["converged"]) == (PATH, True)
    assert "#S#***#\n#*#*#*#\n#***#G#\n# #####" in cli(*solve, stdin=MAZE).out
    assert cli(*solve, "--image", tmp_path / "maze.png", stdin=MAZE).status == 0
    width, height = Image.open(tmp_path / "maze.png").size
    assert width * 6 == height * 7


@pytest.mark.parametrize("name", ["maze", "shortest_path"])
def test_a_goal_that_cannot_be_reached_is_a_negative_result(cli, name):
    result = cli("solve", "-", "--model", name, "--json", stdin=MAZE.replace(b"#...#G", b"#.#.#G"))
    assert (result.status, json.loads(result.out)["path"]) == (1, None)
    assert "cannot be reached" in result.err


def test_a_start_on_the_goal_is_a_path_of_one_cell_or_is_refused_by_the_maze_model(cli):
    solve = ("solve", "-", "--start", "3,2", "--goal", "3,2", "--json", "--model")
    result = cli(*solve, "shortest_path", stdin=MAZE)
    assert (result.status, json.loads(result.out)["path"]) == (0, [[3, 2]])
    refused = cli(*solve, "maze", stdin=MAZE)
    assert (refused.status, "the start is the goal" in refused.err) == (2, True)


def test_a_map_with_loops_takes_scenarios_and_the_other_model(cli, tmp_path):
    (field := tmp_path / "field.map").write_bytes(FIELD)
    rows = ["version 1", "0 field.map 5 3 2 2 4 2 0", "0 field.map 5 3 0 0 4 1 0"]
    (scenarios := tmp_path / "field.scen").write_text("\n".join(rows))
    result = cli("solve", field, "--model", "shortest_path", "--scenarios", scenarios, "--json")
    assert [len(row["path"]) - 1 for row in json_lines(result.out)] == [10, 5]
    refused = cli("solve", "-", "--model", "maze", stdin=b"S..\n...\n..G\n")
    assert (refused.status, "--model shortest_path" in refused.err) == (2, True)


def test_a_trace_of_a_maze_shows_a_fault_and_writes_an_animation(cli, tmp_path):
    trace = ("trace", "-", "--model", "maze")
    clean = json.loads(cli(*trace, "--json", stdin=MAZE).out)
    assert (clean["path"], len(clean["states"])) == (PATH, clean["iterations"] + 1)
    faulted = json.loads(cli(*trace, "--json", "--fault", "1,4=on@2", stdin=MAZE).out)
    assert (clean["states"][2][4][1], faulted["states"][2][4][1]) == (0, 1)
    assert faulted["faults"] == [{"position": [1, 4], "value": 1, "iteration": 2}]
    assert (
        "iteration 2, with a fault at 1,4; 1 wrong"
        in cli(*trace, "--fault=1,4=on@2", stdin=MAZE).out
    )
    assert cli(*trace, "--image", tmp_path / "maze.gif", stdin=MAZE).status == 0
    assert Image.open(tmp_path / "maze.gif").n_frames > 2
    on_start = (f"--fault=1,1=off@{clean['iterations']}", "--html", tmp_path / "maze.html")
    cli(*trace, *on_start, "--image", tmp_path / "maze.gif", stdin=MAZE)
    frames = ImageSequence.Iterator(Image.open(tmp_path / "maze.gif"))
    red = [(np.asarray(frame.convert("RGB")) == (255, 0, 0)).all(-1).any() for frame in frames]
    assert red.index(True) == clean["iterations"]
    assert '"node":"1,1","value":0' in (tmp_path / "maze.html").read_text(encoding="utf-8")
    for fault, cause in (("9,9=on@1", "from 0,0 to 6,5"), ("1,1=up@1", "off, on, empty")):
        refused = cli(*trace, "--fault", fault, stdin=MAZE)
        assert (refused.status, cause in refused.err) == (2, True), refused.err


def test_a_sudoku_is_solved_drawn_and_traced_and_an_unfinished_one_is_not_solved(cli, tmp_path):
    model = keras_lss.load("sudoku")
    (example,) = model.task.generate(9)
    solve, line = ("solve", "-", "--model", "sudoku"), as_line(example.x).encode()
    solved = cli(*solve, "--json", "--image", tmp_path / "grid.png", stdin=line)
    assert json.loads(solved.out)["grid"] == as_line(example.y + 1)
    assert Image.open(tmp_path / "grid.png").width > 300
    early = cli(*solve, "--json", "--max-iterations", 1, stdin=line)
    assert (early.status, "." in json.loads(early.out)["grid"]) == (1, True)
    trace = interpret.trace(model, example, ["0,0=empty@3"])
    assert (trace.values[3, 0, 0], trace.solution.converged) == (-1, True)


def test_the_nudge_frees_a_puzzle_on_which_the_model_is_otherwise_stuck():
    model = keras_lss.load("sudoku")
    config = model.get_config()
    plain = model.from_config(config | {"model": config["model"] | {"nudge": 0.0}})
    plain.set_weights(model.get_weights())
    assert model.solve(STICKY, max_iterations=1024).converged
    assert not plain.solve(STICKY, max_iterations=1024).converged


def test_the_sudoku_block_treats_all_digits_alike():
    keras.utils.set_random_seed(0)
    model = solver(task={"kind": "sudoku"}, block="candidates", hidden_dim=36, mlp_dim=8)
    (example,) = model.task.generate(9)
    renamed = np.where(example.x > 0, example.x % 9 + 1, 0)
    encoded = model.encode({"x": np.stack([example.x, renamed])})
    logits = np.asarray(model.iterate(encoded, keras.ops.ones((2, 9, 9, 36)))[0])[..., :9]
    np.testing.assert_allclose(np.roll(logits[0], 1, axis=-1), logits[1], atol=1e-4)
    assert logits[0].std(axis=-1).min() > 0
