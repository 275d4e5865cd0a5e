import bz2
import gzip
import io
import lzma
import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import COMMAND

from keras_lss import InputError, RunError
from keras_lss.circuits import read_netlist
from keras_lss.cli.solving import in_groups
from keras_lss.errors import located
from keras_lss.runtime import files, progress
from keras_lss.runtime.files import markdown_text, spreadsheet_text
from keras_lss.tasks.circuits.circuit import Signature
from keras_lss.tasks.circuits.reader import read_circuits


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "link").symlink_to("target")
    for text in ("first", "second"):
        files.write_text(tmp_path / "link", text)
        assert (tmp_path / "target").read_text() == text
    assert (tmp_path / "link").is_symlink()


def test_a_fifo_is_written_into(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    with os.fdopen(os.open(tmp_path / "fifo", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        files.write_text(tmp_path / "fifo", "text")
        assert reader.read() == b"text"


def test_the_file_that_takes_standard_output_is_not_replaced(tmp_path):
    (log := tmp_path / "log").write_text("precious")
    with log.open("a") as out:
        command = [*COMMAND, "eval", "--csv", "/dev/stdout"]
        done = subprocess.run(command, stdout=out, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, "would overwrite" in done.stderr) == (2, True)
    assert log.read_text() == "precious"


def test_scratch_can_be_removed_without_unwinding(tmp_path):
    def interrupted():
        with files.replacing(tmp_path / "file") as file, files.new_folder(tmp_path / "out"):
            file.touch()
            assert len(list(tmp_path.iterdir())) == 2
            files.remove_scratch()
            assert not list(tmp_path.iterdir())
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()


def test_text_stays_text_in_tables():
    cells = ["=1+2", " @a", "-b", "ds_ec"]
    assert list(map(spreadsheet_text, cells)) == ["'=1+2", "' @a", "'-b", "ds_ec"]
    assert markdown_text("=1+2|x`<b>\n_ds_ec_") == r"=1+2\|x\`&lt;b&gt; \_ds_ec\_"


def test_control_codes_in_a_name_reach_no_table_and_no_terminal(capsys):
    name = "\ta\x1b[2J\u202e"
    assert spreadsheet_text(name) == r"\ta\x1b[2J\u202e"
    assert markdown_text(name) == r"\\ta\\x1b\[2J\\u202e"
    progress.warn(f"{name}\n")
    assert capsys.readouterr().err == r"warning: \ta\x1b[2J\u202e\n" + "\n"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_names_the_file_or_the_folder_that_was_asked_for(tmp_path):
    def write_to_a_full_disk(path):
        path.with_name(f".partial-{path.name}").symlink_to("/dev/full")
        files.write_text(path, "text")

    full = "cannot be written: No space left on device"
    with pytest.raises(RunError, match=rf"/table\.md: {full}"):
        write_to_a_full_disk(tmp_path / "table.md")
    with pytest.raises(RunError, match=f"^/dev/full: {full}"):
        files.write_text(Path("/dev/full"), "text")
    with pytest.raises(RunError, match=f"/out: {full}"), files.new_folder(tmp_path / "out") as new:
        write_to_a_full_disk(new / "report.md")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", [InputError, RunError])
def test_a_name_in_a_message_cannot_steer_the_terminal(kind):
    assert str(kind("a cycle: \x1b[2Jα\u202e\r")) == r"a cycle: \x1b[2Jα\u202e\r"


def test_a_message_is_escaped_once_however_many_places_it_gets():
    with pytest.raises(InputError, match=r"^f\\x07: g: \\x1b$"), located("f\a"), located("g"):
        raise InputError("\x1b")


@pytest.mark.parametrize(
    ("name", "cause"), [("a\0b", "a NUL"), ("x" * 300, "too long")], ids=["nul", "long"]
)
def test_a_path_that_no_file_can_have_is_bad_input(name, cause):
    for use in (read_netlist, lambda path: next(read_circuits(path, Signature()))):
        with pytest.raises(InputError, match=cause):
            use(Path(name))


def test_the_longest_name_can_be_written(tmp_path):
    files.write_text(path := tmp_path / ("é" * 125 + ".html"), "text")
    assert [file.read_text() for file in tmp_path.iterdir()] == [path.read_text()] == ["text"]


def test_a_read_only_folder_is_refused_before_any_work(tmp_path):
    tmp_path.chmod(0o500)
    folder = Path("/proc") if os.access(tmp_path, os.W_OK) else tmp_path  # Root ignores the mode.
    with pytest.raises(InputError, match=f"--csv .* nothing can be written in {folder}"):
        files.check_output_file("--csv", folder / "rows.csv")
    with pytest.raises(InputError, match=f"nothing can be written in {folder}"):
        files.refuse_occupied(folder / "new" / "report")
    files.check_output_file("--csv", Path(os.devnull))


@pytest.mark.parametrize("start", [b"", b"[\n", b"INPUT(a)\n"])
def test_a_flood_of_blank_lines_is_refused_early(tmp_path, monkeypatch, start):
    monkeypatch.setattr(files, "MAX_SKIPPED_LINES", 100)
    (path := tmp_path / "bomb").write_bytes(gzip.compress(start + b"\n#\n" * 10_000))
    records = read_circuits(path, Signature())
    with pytest.raises(InputError, match=r"line 1\d\d: the file is nearly all blank lines"):
        read_netlist(path) if start.startswith(b"INPUT") else next(records)


@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_a_file_is_unpacked_by_its_content_and_not_its_name(tmp_path, pack):
    (path := tmp_path / "file.gz").write_bytes(pack("α\r\n".encode("utf-16")))
    with files.open_text(path) as file:
        assert file.read() == "α\n"


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
def test_a_packed_file_that_is_cut_short_or_too_large_is_refused(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(files, "MAX_UNPACKED", 1_000)
    for content, cause in ((pack(b"text")[:-9], "truncated"), (pack(bytes(1_001)), "limit of")):
        with pytest.raises(InputError, match=cause), files.open_bytes(io.BytesIO(content)) as file:
            file.read()


LINE = b'{"circuit": "a = 1"}\n'


def read_in_groups(path):
    return in_groups(read_circuits(path, Signature()), path)


def test_a_regular_file_is_one_group(tmp_path):
    (tmp_path / "input").write_bytes(LINE * 3)
    assert list(map(len, read_in_groups(tmp_path / "input"))) == [3]


def test_a_pipe_gives_records_and_errors_while_it_is_open(monkeypatch):
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as source, os.fdopen(writing, "wb", 0) as sink:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(source))
        groups = read_in_groups(Path("-"))
        for line in (1, 2):
            sink.write(LINE)
            assert [record.place for record in next(groups)] == [f"standard input: line {line}"]
        sink.write(b'{"circuit": \n')
        with pytest.raises(InputError, match="line 3: not JSON"):
            next(groups)


def test_all_that_a_closed_pipe_holds_is_one_group(monkeypatch):
    reading, writing = os.pipe()
    os.write(writing, LINE * 3)
    os.close(writing)
    with os.fdopen(reading) as source:
        monkeypatch.setattr(sys, "stdin", source)
        assert list(map(len, read_in_groups(Path("-")))) == [3]


def test_closed_standard_input_is_refused(monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)
    with pytest.raises(InputError, match="standard input: is closed"):
        next(read_in_groups(Path("-")))
