import os
import subprocess
import sys
from pathlib import Path

import pytest

from keras_lss.runtime import files
from keras_lss.runtime.escaping import markdown_text, spreadsheet_text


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


def test_redirected_standard_output_keeps_what_else_is_printed(tmp_path):
    code = "from keras_lss.runtime.files import *; "
    code += "print(1); write_json(Path('/dev/stdout'), 2); print(3)"
    with (tmp_path / "out").open("w") as out:
        root = Path(files.__file__).parents[2]
        subprocess.run([sys.executable, "-c", code], stdout=out, cwd=root, check=True)
    assert (tmp_path / "out").read_text() == "1\n2\n3\n"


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
