import re

import pytest

from keras_lss import InputError
from keras_lss.circuits import parse
from keras_lss.circuits.reader import read_circuits
from keras_lss.circuits.signature import Signature

TEXT = "\nα = 7\n\nb\xa0=\tα * α\n"
JSON_LINES = (
    '\n{"circuit": "α = 7; b = α * α", "id": 4}\n \n{"circuit": "3 = c", "values": {"c": 26.0}}'
)


def read(tmp_path, content):
    (tmp_path / "input").write_bytes(content)
    return list(read_circuits(tmp_path / "input", Signature(), 1_000))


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
        (b"a = 1\n" * 700_000, "limit of 4,000,000"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_files_are_refused_with_their_place(tmp_path, content, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(tmp_path, content)
