"""Mazes and shortest paths without a network: readers, generators, and reading off a path."""

import csv
import gzip
import io
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage
from test_hrm import write_split

from keras_lss.errors import InputError
from keras_lss.tasks.base import Ending
from keras_lss.tasks.grids import files, routes
from keras_lss.tasks.grids.files import GOAL, MAX_CELLS, OPEN, START, WALL
from keras_lss.tasks.grids.routes import Maze, ShortestPath
from keras_lss.tasks.task import Example, Task

DATA = Path(__file__).parents[1] / "data" / "grids"
ROWS = ["#######", "#S..#.#", "###.#.#", "#G....#", "#######"]
MAZE = "\n".join(ROWS) + "\n"
PATH = [(1, 1), (2, 1), (3, 1), (3, 2), (3, 3), (2, 3), (1, 3)]
MAP = "type octile\nheight 2\nwidth 4\nmap\n.G@T\nS.OW\n"
SCENARIO = "0\tmy maps/a.map\t4\t2\t{}\t1.4\n"


def joined(separator, before="", after=""):
    return "".join(before + separator.join(row) + after + "\n" for row in ROWS)


@pytest.fixture
def read(tmp_path):
    def read(content, scenarios=None, **flags):
        file = tmp_path / "file"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        if scenarios is not None:
            flags["scenarios"] = tmp_path / "rows.scen"
            flags["scenarios"].write_text(scenarios)
        return [example.x.tolist() for example in ShortestPath().read(file, **flags)]

    return read


@pytest.mark.parametrize(
    "content",
    [
        MAZE.replace(".", " "),
        MAZE.replace("\n", "\r\n").encode("utf-8-sig"),
        MAZE.encode("utf-16"),
        gzip.compress(MAZE.encode(), mtime=0),
        "\n# The first maze\n#1st try\n# 1\n// x\n" + MAZE + "\n\n#### end ####\n",
        MAZE.replace("#G", "# in between\n#G"),
        joined("", "    ", "  ").replace(".", " "),
        joined(" "),
        joined(" ", " ").replace(".", " "),
        joined(",", after=",,"),
        joined(",").replace(".", ""),
        joined(", "),
        joined("\t"),
        joined("", "\t"),
        joined(";", after="") + ";;;;;;\n",
        MAZE.replace("G", "E"),
        "+-----+\n|S  | |\n+-+ + |\n|G    |\n+-----+",
    ],
)
def test_a_maze_reads_the_same_however_it_was_typed_or_saved(read, content):
    assert read(content) == [[["#.SG".index(cell) for cell in row] for row in ROWS]]


def test_spaces_at_the_edge_of_a_map_without_a_frame_are_open_ground(read):
    assert read(" S#G\n    \n") == [[[OPEN, START, WALL, GOAL], [OPEN] * 4]]


def as_table(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def as_fields(rows):
    return [[cell.strip(".") for cell in row] for row in rows]


def as_moving_ai(rows):
    header = f"type octile\nheight {len(rows)}\nwidth {len(rows[0])}\nmap\n"
    return header + "\n".join(rows).replace("#", "@")


FORMS = {
    "dots": "\n".join,
    "spaces": lambda rows: "\n".join(rows).replace(".", " "),
    "E, CRLF and a title": lambda rows: "\r\n".join(["// title", *rows, ""]).replace("G", "E"),
    "spaced dots": lambda rows: "\n".join(map(" ".join, rows)),
    "indented dots": lambda rows: "".join(f"    {row}  \n" for row in rows),
    "CSV": as_table,
    "CSV with empty fields": lambda rows: as_table(as_fields(rows)),
    "quoted CSV": lambda rows: as_table(as_fields(rows), delimiter=";", quoting=csv.QUOTE_ALL),
    "TSV with empty fields": lambda rows: as_table(as_fields(rows), delimiter="\t"),
    "Moving AI": as_moving_ai,
}


@pytest.mark.parametrize("form", FORMS)
def test_a_random_map_in_any_accepted_form_is_read_back_exactly(form):
    rng = np.random.default_rng(0)
    for _ in range(400):
        x = (rng.random(rng.integers((1, 3), 9)) > rng.uniform(0, 0.6)).astype(int)
        x = np.pad(x, rng.integers(2))  # Half have a frame.
        cells = rng.choice(x.size, 3, replace=False)
        x.flat[cells] = START, GOAL, OPEN
        text = FORMS[form](["".join("#.SG"[cell] for cell in row) for row in x])
        ((found, _),) = files.read_maps(io.StringIO(text, newline=None))
        expected = np.minimum(x, OPEN) if form == "Moving AI" else x
        assert found.tolist() == expected.tolist(), text


@pytest.mark.parametrize(
    ("name", "shape", "goal", "moves"),
    [
        ("edge_cells.csv", (2, 3), (0, 1), 2),
        ("open_border.csv", (4, 5), (3, 1), 4),
        ("pillars.txt", (2, 7), (6, 0), 6),
        ("open_top_row.txt", (2, 3), (2, 1), 4),
        ("maze_e.txt", (4, 5), (3, 1), 4),
        ("maze_e_on_border.txt", (5, 7), (6, 3), 8),
        ("maze_hard.csv", (4, 4), (0, 2), 6),
    ],
)
def test_a_saved_map_has_its_shape_and_its_path(name, shape, goal, moves):
    task = ShortestPath()
    (example,) = task.read(DATA / name)
    path = routes.path_of(example.x, task.marks(task.evaluate(example)))
    assert (example.x.shape, path[-1], len(path) - 1) == (shape, goal, moves)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("row_as_comment.txt", "line 3, cell 3: 'a' is not a cell"),
        ("dash_wall.txt", "line 3, cell 1: '-' is not a cell"),
        ("bar_wall.txt", r"line 1, cell 3: '\|' is not a cell"),
        ("maze_picture.png", "is not a cell"),
    ],
)
def test_a_map_that_could_mean_two_things_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        list(ShortestPath().read(DATA / name))


def test_a_path_may_stay_within_water():
    (example,) = ShortestPath().read(DATA / "water.map", scenarios=DATA / "water.map.scen")
    assert example.x.tolist() == [[WALL] * 4, [START, OPEN, OPEN, GOAL], [WALL] * 4]


def test_a_split_of_hrm_gives_maps_and_each_task_works_out_its_own_answers(tmp_path):
    write_split(tmp_path, [[3, 2, 1, 4]], [[3, 5, 1, 4]])
    (example,) = Maze().read(tmp_path)
    assert (example.x.tolist(), example.y) == ([[START, OPEN], [WALL, GOAL]], None)
    assert Maze().evaluate(example).tolist() == [[1, 1], [0, 1]]
    assert ShortestPath().evaluate(example).tolist() == [[6, 7], [0, 9]]
    with pytest.raises(InputError, match="must be square, and 3 cells are not"):
        list(Maze().read(write_split(tmp_path, [[3, 2, 4]], [[3, 5, 4]])))


def test_the_maps_of_an_npz_file_take_their_ends_from_flags(monkeypatch):
    stored = Example(np.array([[START, WALL, GOAL], [OPEN] * 3]), None, "map.npz: example 1")
    monkeypatch.setattr(Task, "read", lambda self, path: iter([stored]))
    (example,) = ShortestPath().read(Path("map.npz"), start="0,1", goal="1,1")
    assert example.x.tolist() == [[OPEN, WALL, OPEN], [START, GOAL, OPEN]]
    with pytest.raises(InputError, match=r"missing\.scen: cannot be read"):
        list(ShortestPath().read(Path("map.npz"), scenarios="missing.scen"))


def test_an_array_with_no_start_is_refused():
    with pytest.raises(InputError, match="has no start"):
        ShortestPath().check(np.array([[OPEN, WALL, GOAL], [OPEN] * 3]))


def test_a_blank_line_separates_two_mazes(read):
    assert read("S.G\n\n\nG\nS\n") == [[[START, OPEN, GOAL]], [[GOAL], [START]]]


def test_a_moving_ai_map_takes_its_ends_from_flags_or_from_scenarios(read):
    first, second = [[START, OPEN, 0, 0], [OPEN, GOAL, 0, 0]], [[0, GOAL, 0, 0], [0, 0, 0, 0]]
    assert read(MAP, start="0,0", goal=(1, 1)) == [first]
    rows = "version 1\n" + SCENARIO.format("0 0 1 1") + SCENARIO.format("1 0 1 0")
    assert read(MAP, scenarios=rows) == [first, second]


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("\n# no maze\n", {}, "file: holds no map"),
        ("#S#\n#.\n#G#", {}, "line 2: has 2 cells, but line 1 has 3"),
        ("#S#\n#.##\n#G#", {}, "line 2: has 4 cells, but line 1 has 3"),
        ("#S#\n#x#\n#G#", {}, "line 2, cell 2: 'x' is not a cell"),
        ("#S.##\n#.xx#\n#G.##", {}, "line 2, cell 3: 'x' is not a cell"),
        ("S\x1bG", {}, r"'\\x1b' is not a cell"),
        ("+---+", {}, "has no start"),
        ("S....\n#ab..\n....G", {}, "line 2, cell 2: 'a' is not a cell"),
        ("#S.#\n##ab#\n#G.#", {}, "line 2, cell 3: 'a' is not a cell"),
        ("| S | # |\n| . | G |", {}, "line 1, cell 1: '.' is not a cell"),
        ("#### top\n#S.#\n#G.#", {}, "line 1, cell 6: 't' is not a cell"),
        ("S,#,\nG,#", {}, "line 2: has 2 cells, but line 1 has 3"),
        ("S,#,G\n\n,,", {}, "map at line 3: has no start"),
        ("S,##\nG,#", {}, "line 1: the field '##' is not one cell"),
        ("SGE", {}, r"a goal at \(1, 0\) and another at \(2, 0\)"),
        ("question,answer\nS G,SoG", {}, "line 2: a grid in one row must be square"),
        ("source,question\nS  G", {}, "line 2: has 1 fields, but the header has 2"),
        ("SG\n\n..G", {}, "map at line 3: has no start"),
        ("S..", {}, "has no goal"),
        ("S.G\n.S.", {}, r"a start at \(0, 0\) and another at \(1, 1\)"),
        (MAP, {}, "has no start; give --start"),
        (MAP, {"start": "2,0", "goal": "0,0"}, r"the start \(2, 0\) is in a wall"),
        (MAP, {"start": "0,0", "goal": "-1,0"}, r"goal \(-1, 0\) is outside the map of 4 × 2"),
        (MAP, {"start": "1.5,0"}, "--start '1.5,0': expected X,Y"),
        (MAP, {"start": "0,0", "scenarios": ""}, "drop --start"),
        (MAP, {"scenarios": "version 1\n"}, "rows.scen: holds no scenario"),
        (MAP, {"scenarios": "0 a 4 2 0 0"}, "rows.scen: line 1: expected bucket"),
        (MAP, {"scenarios": "0 a 9 9 0 0 1 1 2"}, "line 1: is for another map, of 9 × 9"),
        (MAP, {"scenarios": "\n" + SCENARIO.format("0 0 3 0")}, "line 2: the goal .* in a wall"),
        (MAP, {"start": "0,0", "goal": "3,1"}, "one is in water"),
        (MAP + "....\n", {}, "has more rows .* its height is 2"),
        (MAP[:-5], {}, "has 1 rows"),
        (MAP[:-2], {}, "line 6: has 3 cells, but the header's width is 4"),
        (MAP.replace("width 4\n", ""), {}, "both a height and a width"),
        (MAP.replace("4", "-4"), {}, "as whole numbers from 1"),
        ("type octile\nheight 9999\nwidth 9999\nmap\n", {}, "over the limit of 33,554,432"),
    ],
)
def test_bad_input_is_refused_with_its_place(read, content, flags, message):
    with pytest.raises(InputError, match=message):
        read(content, **flags)


def test_the_limit_counts_cells_and_not_what_stands_between_them(read, monkeypatch):
    assert MAX_CELLS > 4_200**2
    monkeypatch.setattr(files, "MAX_CELLS", 35)
    assert read(joined(" ")) == read(joined(",")) == read(MAZE)
    with pytest.raises(InputError, match="7 × 6 cells are over the limit of 35"):
        read(MAZE + ROWS[0])
    with pytest.raises(InputError, match="line 21: the map is over the limit of 35 cells"):
        read(MAZE * 5)


@pytest.mark.parametrize(
    ("repeated", "cause"), [("#\n", "line 21: the map is over"), ("#", "line 1: over the limit")]
)
def test_a_map_past_the_longest_side_is_refused_as_it_is_read(read, monkeypatch, repeated, cause):
    monkeypatch.setattr(files, "MAX_SIDE", 10)
    with pytest.raises(InputError, match=cause):
        read(repeated * 100)


def test_the_maze_task_points_a_map_with_loops_to_shortest_path():
    with pytest.raises(InputError, match=r"has loops.*--model shortest_path"):
        Maze().check(Maze().parse("S..\n.#.\n..G"))


@pytest.mark.parametrize("size", [5, 8, 11, 30])
def test_drawn_mazes_are_perfect_and_their_answers_are_the_path(size):
    for x, y in zip(*Maze().draw(np.random.default_rng(size), size, 40), strict=True):
        ground = x != WALL
        pairs = (ground[1:] & ground[:-1]).sum() + (ground[:, 1:] & ground[:, :-1]).sum()
        assert (ndimage.label(ground)[1], pairs) == (1, ground.sum() - 1)
        assert len(routes.path_of(x, y == 1)) == y.sum()


@pytest.mark.parametrize("task", [Maze(), ShortestPath()])
def test_what_generate_prints_reads_back(task):
    for example in task.generate(6, 30, seed=1):
        assert np.array_equal(task.parse(task.to_text(example)), example.x)


def test_the_correct_steps_end_in_the_answer_which_is_a_shortest_path():
    task = ShortestPath()
    x, y = task.draw(np.random.default_rng(0), 9, 50)
    values = np.full_like(x, task.symbols)
    for _ in range(2 * 9 * 9):
        values = task.correct_step(x, values, np)
    assert np.array_equal(values, y)
    for cells, answer in zip(x, y, strict=True):
        moves = len(routes.path_of(cells, task.marks(answer))) - 1
        reached = [
            ndimage.binary_dilation(cells == START, iterations=count, mask=cells != WALL)
            for count in (moves, max(moves - 1, 1))
        ]
        assert [bool(each[cells == GOAL][0]) for each in reached] == [True, moves == 1]


def marked(x, cells, symbol=1):
    values = np.zeros(x.shape, int)
    values[tuple(np.array(cells).T[::-1])] = symbol
    return values


@pytest.mark.parametrize(
    "cells",
    [PATH[1:], PATH[:-1], PATH[:2] + PATH[3:], [*PATH, (4, 3)], [*PATH, (5, 1)], [*PATH, (0, 3)]],
    ids=["no start", "no goal", "a gap", "a branch", "a stray cell", "a wall"],
)
def test_marks_that_are_not_exactly_one_path_give_none(cells):
    x = Maze().parse(MAZE)
    assert Maze().solution(x, Ending(marked(x, PATH), 9, True)).path == PATH
    route = Maze().solution(x, Ending(marked(x, cells), 9, True))
    assert route.as_dict() == {"path": None, "iterations": 9, "converged": False}
    assert not Maze().is_right(x, None, marked(x, cells))


def test_a_path_that_is_not_the_shortest_is_not_shown_as_solved():
    task = ShortestPath()
    x = task.parse("S.G\n.#.\n...")
    values = marked(x, [(0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0)], symbol=5)
    route = task.solution(x, Ending(values, 9, True))
    assert not route.converged
    assert route.problem == "the path that the model marked is not a shortest one"
    assert not task.is_right(x, None, values)


def test_a_drawing_tells_the_path_from_undecided_ground_and_from_a_marked_wall():
    x = Maze().parse("S..G.\n.####")
    values = np.array([[1, 1, -1, 1, 0], [-1, 0, 1, 0, 0]])
    assert Maze().show(x, values) == "S*.G \n.#X##"
    picture = Maze().picture(x, values)
    assert picture.shape == (160, 400, 3)
    assert len(np.unique(picture[::80, ::80].reshape(-1, 3), axis=0)) == 7
