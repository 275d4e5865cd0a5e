import re

import pytest
from hypothesis import given
from strategies import damaged, quick

from keras_lss import InputError
from keras_lss.circuits.tables import read_table

SAVED = [
    "0,2,1\n1,0,2\n2,2,0",
    "\ufeff0;2;1;;\r\n;;;;\r\n1;0;2,0;;\r\n2;2;0;;\r\n",
    'sep=|\n"0"|"2"|"1"\n1|0|2\n2|2|0\n',
    "0\t2.0\t1\n\n1\t0\t2\n2\t2\t0\n",
    "# saved by NumPy\n0.0e+00 2.0e+00 1.0e+00\n1 0 2\n2 2 0\n",
    ",0,1,2\n0,0,2,1\n1,1,0,2\n2,2,2,0\n",
    "0,1,2\n0,2,1\n1,0,2\n2,2,0\n",
    "0,0,2,1\n1,1,0,2\n2,2,2,0\n",
    '"0" "1" "2"\n"0" 0 2 1\n"1" 1 0 2\n"2" 2 2 0\n',
    "```csv\n0,2,1\n1,0,2\n2,2,0\n```\n",
    "My table,,\n\n,BEATS,1,0,2\n,2,2,2,0\n,0,2,0,1\n,1,0,1,2\n",
]


def read(folder, content):
    (folder / "table.csv").write_bytes(content)
    return read_table(folder / "table.csv", 3)


@pytest.mark.parametrize("text", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    assert read(tmp_path, text.encode()) == [[0, 2, 1], [1, 0, 2], [2, 2, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("0,2,1\n1,0\n2,2,0", "row 2, column 3: the table is ragged"),
        ("0,2,1\n1,0,2,2\n2,2,0", "row 2, column 4: the table is ragged"),
        ("0,2,1\n\n1,,2\n2,2,0", "row 3, column 2: expected an integer, found an empty cell"),
        ("0,2,1\n1,0,2\n2,1.5,0", "row 3, column 2: expected an integer, found '1.5'"),
        ("0,1,2\n#DIV/0!,2,1\n1,0,2\n2,2,0", "row 2, column 1: expected an integer"),
        ("0,2,3\n1,0,2\n2,2,0", "row 1, column 3: 3 is outside the symbols 0 to 2"),
        ("0,1\n1,0", "2 rows and 2 columns, but the task has 3 symbols"),
        ("0,2,1\n1,0,2\n2,2,0\n0,0,0", "row 1, column 2: found '2'"),
        (",1,2,3\n1,0,2,1\n2,1,0,2\n3,2,2,0", "numbers them from 0 to 2"),
        ("0,0,1,2\n0,0,2,1\n1,1,0,2\n2,2,2,0", "leave the corner empty"),
    ],
)
def test_a_bad_or_ambiguous_table_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(tmp_path, text.encode())


@quick
@given(content=damaged([text.encode() for text in SAVED]))
def test_a_damaged_table_is_whole_or_refused(tmp_path_factory, content):
    try:
        table = read(tmp_path_factory.getbasetemp(), content)
        outcome = [[entry in range(3) for entry in row] for row in table] == [[True] * 3] * 3
    except InputError as error:
        outcome = "table.csv: " in str(error)
    assert outcome
