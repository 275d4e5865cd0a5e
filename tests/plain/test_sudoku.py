from pathlib import Path

import numpy as np
import pytest
from test_hrm import write_split

from keras_lss import InputError
from keras_lss.tasks.base import Ending
from keras_lss.tasks.grids.sudoku import Sudoku, as_line, as_rows, hard_puzzles, minimal_puzzles

(EXAMPLE,) = Sudoku().generate(9)
DATA = Path(__file__).parents[1] / "data" / "grids"
LINE, SOLVED = as_line(EXAMPLE.x), as_line(EXAMPLE.y + 1)
ROWS = [LINE[start : start + 9] for start in range(0, 81, 9)]


@pytest.fixture
def read(tmp_path):
    def read(text):
        (path := tmp_path / "puzzles.txt").write_bytes(text.encode())
        examples = list(Sudoku().read(path))
        for example in examples:
            Sudoku().check(example.x)
        return [as_line(example.x) for example in examples]

    return read


def solutions(puzzle):
    """By plain backtracking, which shares nothing with the generator."""

    def free(row, column):
        box = puzzle[row // 3 * 3 :, column // 3 * 3 :][:3, :3]
        return {*range(1, 10)} - {*puzzle[row], *puzzle[:, column], *box.flat}

    if puzzle.all():
        yield puzzle.copy()
        return
    cell = min(map(tuple, np.argwhere(puzzle == 0)), key=lambda cell: len(free(*cell)))
    for digit in free(*cell):
        puzzle[cell] = digit
        yield from solutions(puzzle)
    puzzle[cell] = 0


@pytest.mark.parametrize(
    "text",
    [
        LINE,
        "\ufeff" + LINE.replace(".", "0") + "\r\n",
        f"# from the paper\n{LINE}  # hard\n\n",
        "\r\n".join(ROWS),
        "Grid 01\n" + "\n".join(ROWS),
        "\n\n".join(map(" ".join, ROWS)),
        "\n".join(",".join(row).replace(".", "") for row in ROWS),
        as_rows(EXAMPLE.x),
        "+---+\n" + "\n".join(f"|{row[:3]}|{row[3:]}|" for row in ROWS) + "\n+---+\n",
    ],
)
def test_a_puzzle_reads_the_same_however_it_was_typed_or_saved(read, text):
    assert read(text) == [LINE]


@pytest.mark.parametrize(
    ("name", "start", "has_solution"),
    [
        ("sudoku_kaggle.csv", "678915432913", True),
        ("sudoku_extreme.csv", "678915432913", True),
        ("sudoku_colons.txt", "678915432913", True),
        ("sudoku_qqwing.csv", "678915432913", False),
        ("sudoku_bank.txt", "678915432913", False),
        ("sudoku_section.sdk", "678915432913", False),
        ("pandas_floats.csv", "534678912", False),
    ],
)
def test_a_puzzle_is_found_among_other_fields_with_its_solution(name, start, has_solution):
    (example,) = Sudoku().read(DATA / name)
    solved = next(solutions(example.x.copy()))
    assert as_line(solved).startswith(start)
    assert np.array_equal(example.y, solved - 1) if has_solution else example.y is None


def test_a_split_of_hrm_gives_puzzles_and_solutions(tmp_path):
    write_split(tmp_path, [EXAMPLE.x.ravel() + 1], [EXAMPLE.y.ravel() + 2])
    (example,) = Sudoku().read(tmp_path)
    assert (as_line(example.x), as_line(example.y + 1)) == (LINE, SOLVED)


@pytest.mark.parametrize("shape", [(9, 9), (81,), (1, 9, 9), (1, 81)])
def test_a_numpy_file_holds_puzzles(tmp_path, shape):
    np.save(file := tmp_path / "puzzles.npy", EXAMPLE.x.reshape(shape))
    assert [as_line(example.x) for example in Sudoku().read(file)] == [LINE]


def test_a_file_holds_many_puzzles_in_either_form(read):
    assert read("\n".join([LINE, *ROWS, "", *ROWS, LINE])) == [LINE] * 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{LINE}\n{LINE[1:]}", "line 2: has 80 cells"),
        ("\n".join([*ROWS[:3], ROWS[3] + "1", *ROWS[4:]]), "line 4: has 10 cells"),
        ("\n".join(ROWS[:8]), "lines 1 to 8: a grid has 9 rows, not 8"),
        (f"{LINE[1:]},{SOLVED}", "line 1: has 80 cells"),
        (f"{SOLVED} {LINE}", "line 1: the solution beside the puzzle is wrong: it has no digit"),
        (f"{LINE} {SOLVED} {SOLVED}", "line 1: has 3 grids"),
        (f"puzzle,solution\n{LINE},{SOLVED[::-1]}", "line 2: the solution .* changes the clue"),
        (f"id,puzzle\n1,{LINE}\n2,{LINE[:9]}", "line 3: has 9 cells"),
        (f"puzzle,question\n{LINE},{LINE}", "one column of questions"),
        pytest.param("---\n" * 1_001, "limit of 1,000 lines with no cell", id="rules"),
        ("12x" + LINE[3:], "line 1: character 3 is 'x'"),
        ("5.5" + "." * 78, "row 1 has 5 twice, at row 1, column 1 and at row 1, column 3"),
        ("5" + "." * 9 + "5" + "." * 70, "box 1 has 5 twice"),
    ],
)
def test_bad_input_is_refused_with_its_place(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_drawn_puzzle_has_one_solution_and_no_clue_to_spare():
    (puzzle,), (solution,) = (
        x.reshape(-1, 9, 9) for x in minimal_puzzles(np.random.default_rng(1), 1)
    )
    np.testing.assert_array_equal(list(solutions(puzzle)), [solution])
    puzzle[*np.argwhere(puzzle)[0]] = 0
    assert any((other != solution).any() for other in solutions(puzzle))


def test_hard_puzzles_keep_their_own_solutions():
    puzzles, answers = (x.reshape(-1, 9, 9) for x in hard_puzzles(np.random.default_rng(0), 3, 12))
    assert all(Sudoku().is_right(x, None, y - 1) for x, y in zip(puzzles, answers, strict=True))
    assert len(puzzles) == 3


@pytest.mark.parametrize(("cap", "advice"), [(3, "more iterations"), (4096, "no solution")])
def test_a_puzzle_is_doubted_only_after_the_whole_budget(cap, advice):
    ending = Ending(np.full((9, 9), Sudoku.symbols), cap, False)
    assert Sudoku().solution(EXAMPLE.x, ending).problem.endswith(advice)


def test_a_blank_grid_is_said_to_have_too_few_clues():
    ending = Ending(np.full((9, 9), Sudoku.symbols), 4096, False)
    problem = Sudoku().solution(np.zeros((9, 9), int), ending).problem
    assert problem.endswith("takes 17 clues, and this has 0")


def test_a_grid_is_labelled_and_never_mended():
    def ending(values, stopped=True):
        return Sudoku().solution(EXAMPLE.x, Ending(values, 5, stopped))

    assert ending(EXAMPLE.y).converged
    assert "had not stopped" in ending(EXAMPLE.y, stopped=False).problem
    assert "changes the clue" in ending((EXAMPLE.y + 1) % 9).problem
    blank, values = tuple(np.argwhere(EXAMPLE.x == 0)[0]), EXAMPLE.y.copy()
    values[blank] = (values[blank] + 1) % 9
    wrong = ending(values)
    assert (wrong.converged, wrong.grid) == (False, as_line(values + 1))
    values[blank] = 9
    assert (ending(values).converged, ending(values).grid.count(".")) == (False, 1)
