import gzip
import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from strategies import damaged, quick

from keras_lss import InputError
from keras_lss.circuits import evaluate, parse
from keras_lss.runtime import files
from keras_lss.tasks.circuits.circuit import Signature
from keras_lss.tasks.circuits.reader import as_record, read_circuits

INPUTS = Path(__file__).parents[1] / "data" / "inputs"
EXPECTED = json.loads((INPUTS / "expected.json").read_text(encoding="utf-8"))
ARITHMETIC = Signature()
TABLES = Signature(3, ("MAX",), 2, "digest")
LINE = b'{"circuit": "a = 1"}\n'
TEXT = "\nα = 7\n\nb\xa0=\tα * α\n"
JSON_LINES = (
    '\n{"circuit": "α = 7; b = α * α", "id": 4}\n \n{"circuit": "3 = c", "values": {"c": 26.0}}'
)


def read(tmp_path, content, signature=ARITHMETIC):
    (tmp_path / "input").write_bytes(content)
    return list(read_circuits(tmp_path / "input", signature, 1_000))


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_encodings_and_line_ends_change_nothing(tmp_path, encoding, newline):
    (only,) = read(tmp_path, TEXT.replace("\n", newline).encode(encoding))
    first, second = read(tmp_path, JSON_LINES.replace("\n", newline).encode(encoding))
    assert only.circuit == first.circuit == parse("α = 7; b = α * α")
    assert (first.values, second.values) == ({}, {"c": 3})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "input: line 1: the circuit is empty"),
        (b"\n\na = b", "input: line 3: 'b' is not defined"),
        (b"a = 1; caf\xe9", "not UTF-8"),
        (b'{"circuit": "a = 1"}\n{"circuit": ', "line 2: not JSON"),
        (b'{"circuit": "a = 1"}\n[1]', "line 2, entry 1: expected an object"),
        (b'{"circuit": "a = 1"}\n\n{"circuit": "a = b"}', 'line 3: in "circuit": line 1: '),
        (b'{"circuit": "a = 1", "values": [1]}', "must map names to integers"),
        (b'{"circuit": "a = 1", "values": {"z": 1}}', "'z'"),
        (b'{"circuit": "a = 1", "keras_lss_format": 2}', "upgrade"),
        (b'{"circuit": ' + b"[" * 100_000, "not JSON"),
        (b'{"circuit": "a = 1"\n' + LINE, "line 1: not JSON (Expecting"),
        (b'{\n "circuit": "a = 1"\n "id": 1\n}', "line 3: not JSON"),
        (b'[\n{"circuit": "a = 1"},\n\n{"circuit": "a"}\n]', "line 1, entry 2: "),
        (b"[" + b"{}," * 4_500_001, "line 1: over the limit"),
        (b"a = 1" + b"\n" * 600_000, "nearly all blank lines"),
        (b"[]", "the array is empty"),
        (gzip.compress(LINE, mtime=0)[:-9], "truncated gzip"),
        (gzip.compress(LINE, mtime=0)[:-8] + bytes(8), "damaged gzip"),
        (b"a = 1\n" * 700_000, "limit of 4,000,000"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_files_are_refused_with_their_place(tmp_path, content, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(tmp_path, content)


@pytest.mark.parametrize("name", EXPECTED)
def test_ordinary_files_open_or_name_their_fault(name):
    if cause := EXPECTED[name].get("error_mentions"):
        with pytest.raises(InputError, match=rf"line \d.*{re.escape(cause)}"):
            list(read_circuits(INPUTS / name, ARITHMETIC))
    else:
        ((circuit, _, _),) = read_circuits(INPUTS / name, ARITHMETIC)
        assert dict(zip(circuit.names, evaluate(circuit), strict=False)) == EXPECTED[name]["values"]


def test_indented_objects_may_follow_each_other(tmp_path):
    entries = [json.dumps({"circuit": f"a = {n} # }}]"}, indent=2) for n in (1, 2)]
    records = read(tmp_path, "\n# next\n".join(entries).encode())
    assert [record.circuit for record in records] == [parse("a = 1"), parse("a = 2")]


def test_gzip_unpacks_to_a_bounded_size(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_UNPACKED", 100)
    with pytest.raises(InputError, match="unpacks to more than the limit of 100 bytes"):
        read(tmp_path, gzip.compress(LINE * 10))


def written_for(signature, value=2):
    circuit = parse("2 = a", signature.modulus, words=signature.words)
    return json.dumps(as_record(circuit, signature, {"a": value}, 0)).encode()


@pytest.mark.parametrize(
    ("written", "reading", "message"),
    [
        (Signature(7), ARITHMETIC, "modulus 7"),
        (TABLES, Signature(3), "the operators .*MAX"),
        (Signature(3), TABLES, "arithmetic mod 3"),
        (Signature(3, ("MAX",), 2, "other"), TABLES, "other tables"),
        (Signature(3, ("ADD",), 2, "other"), Signature(3), "other tables"),
    ],
)
def test_a_file_is_read_only_for_its_own_task(tmp_path, written, reading, message):
    assert read(tmp_path, written_for(written), written)[0].values == {"a": 2}
    with pytest.raises(InputError, match=f"line 1: the circuit is for {message}"):
        read(tmp_path, written_for(written), reading)


def test_a_table_tasks_values_are_never_reduced(tmp_path):
    with pytest.raises(InputError, match="symbols of this task: 0 to 2"):
        read(tmp_path, written_for(TABLES, 3), TABLES)


@quick
@given(content=damaged([*((INPUTS / name).read_bytes() for name in EXPECTED), written_for(TABLES)]))
@pytest.mark.parametrize("signature", [ARITHMETIC, TABLES])
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, signature, content):
    try:
        outcome = read(tmp_path_factory.getbasetemp(), content, signature)
    except InputError as error:
        outcome = re.search(r"input: (line \d|is a .* gzip)", str(error))
    assert outcome
