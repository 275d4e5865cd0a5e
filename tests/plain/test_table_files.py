import io
import re
import zipfile

import pytest
from hypothesis import given
from strategies import damaged, quick

from keras_lss import InputError
from keras_lss.tasks.circuits.tables import read_table, with_plain_tables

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
    "0,2,1\n1,0,2\n2,2,0\nExported 2026-01-02\n",
    "0 2 1\n1 0 2\n2 2 0\nExported 2026-01-02\n",
    "| 0 | 2 | 1 |\n| 1 | 0 | 2 |\n| 2 | 2 | 0 |\n",
    "[[0 2 1]\n [1 0 2]\n [2 2 0]]",
    # Numbered from 1.
    "gap> MultiplicationTable(m);\n[ [ 1, 3, 2 ], [ 2, 1,\n  3 ], [ 3, 3, 1 ] ]\n",
    "1,2,3\n1,3,2\n2,1,3\n3,3,1\n",
    "*,2,1,3\n1,3,1,2\n2,1,2,3\n3,3,3,1\n",
    # With named elements.
    "*,e,a,b\ne,e,b,a\na,a,e,b\nb,b,b,e\n",
    "Units;;;\n;1;-1;i\ni;i;i;1\n1;1;i;-1\n-1;-1;1;i\n",
    "e\ta\tb\ne\tb\ta\na\te\tb\nb\tb\te\n",
    "|   | e | (1 2) | b |\n|---|:-:|---|---|\n| e | e | b | (1 2) |\n"
    "| (1 2) | (1 2) | e | b |\n| b | b | b | e |\n",
    "*  e a b\n +------\ne| e b a\na| a e b\nb| b b e\n",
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
        ("0,2,1\n1,0\n2,2,0", "row 2: has 2 cells, but the first has 3"),
        ("0,2,1\n1,0,2,2\n2,2,0", "row 2: has 4 cells"),
        ("0,2,1\n\n1,,2\n2,2,0", "row 3, entry 2: expected one of the elements 0, 1, 2, found an"),
        ("0,2,1\n1,0,2\n2,1.5,0", "row 3, entry 2: expected one of the elements"),
        ("0,1,2\n#DIV/0!,2,1\n1,0,2\n2,2,0", "row 2, entry 1: expected one of"),
        ("0,1,2\n0,2,1\n#N/A,0\n2,2,0", "row 3: has 2 cells"),
        ("0,2,3\n1,0,2\n2,2,0", "row 1, entry 3: expected one of the elements 0, 1, 2,"),
        ("0,1\n1,0", "2 rows and 2 columns, but the task has 3 symbols"),
        ("0,2,1\n1,0,2\n2,2,0\n0,0,0", "0, 2, 1 do not count up as labels would"),
        (",1,2,3\n1,0,2,1\n2,1,0,2\n3,2,2,0", "expected one of the elements 1, 2, 3, found 0"),
        ("0,1,2\n0,2,1\n1,0,2\n#N/A,#REF!,#NUM!", "row 4, entry 1: expected one of"),
        ("e,a,b\na,b,e\nb,e,a", "needs a header row"),
        ("*,e,a,b\ne,e,a,b\na,a,c,e\nb,b,e,a", "row 3, entry 2: expected one of the elements e,"),
        ("*,e,a,b\ne,e,a,b\na,a,b,e\na,b,e,a", "the labels e, a, a do not name each element once"),
        ("*,e,a,b\ne,e,a,b\na,a,b,e\nc,b,e,a", "the labels e, a, c do not name each element once"),
        ("\n" * 100_600, "over the limit of 100,512 characters"),
        ("0,0,1,2\n0,0,2,1\n1,1,0,2\n2,2,2,0", "leave the corner empty"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_a_bad_or_ambiguous_table_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(tmp_path, text.encode())


def test_a_workbook_is_refused_as_one(tmp_path):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
    with pytest.raises(InputError, match=r"\.xlsx; unpack it, or save it as CSV"):
        read(tmp_path, content.getvalue())


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("0,2,1\n1,0,2\n2,2,0", ""),
        ("1,3,2\n2,1,3\n3,3,1", "the symbols 1 = 0, 2 = 1, 3 = 2\n"),
        ("e,a,\x1b\ne,e,e\na,a,a\ne,e,e", "the symbols e = 0, a = 1, \\x1b = 2\n"),
        ("1,1,2\n1,1,2\n2,2,2", "has neither 0 nor 3, and is read as numbered from 0\n"),
    ],
)
def test_a_renumbered_or_ambiguous_table_says_how_it_is_read(tmp_path, capsys, text, said):
    read(tmp_path, text.encode())
    error = capsys.readouterr().err
    assert error.endswith(said)
    assert bool(error) == bool(said)


def test_the_tables_of_a_task_number_their_named_elements_alike(tmp_path):
    def tables(*texts):
        paths = {f"F{number}": tmp_path / f"{number}.csv" for number in range(len(texts))}
        for path, text in zip(paths.values(), texts, strict=True):
            path.write_text(text)
        return list(with_plain_tables({"modulus": 2, "tables": paths})["tables"].values())

    first = ",no,yes\nno,no,no\nyes,no,yes"
    assert tables(first, ",yes,no\nyes,yes,yes\nno,yes,no") == [[[0, 0], [0, 1]], [[0, 1], [1, 1]]]
    with pytest.raises(InputError, match="other elements than the table before it: no, yes"):
        tables(first, ",F,T\nF,F,T\nT,T,T")


@quick
@given(content=damaged([text.encode() for text in SAVED]))
def test_a_damaged_table_is_whole_or_refused(tmp_path_factory, content):
    try:
        table = read(tmp_path_factory.getbasetemp(), content)
        outcome = [[entry in range(3) for entry in row] for row in table] == [[True] * 3] * 3
    except InputError as error:
        outcome = "table.csv: " in str(error)
    assert outcome
