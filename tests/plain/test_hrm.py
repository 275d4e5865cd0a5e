"""The folders that HRM and TRM train from."""

import json

import numpy as np
import pytest

from keras_lss.errors import InputError
from keras_lss.tasks.files import read_split


def write_split(folder, inputs, labels, name="all", **changes):
    folder.mkdir(exist_ok=True)
    np.save(folder / f"{name}__inputs.npy", inputs)
    np.save(folder / f"{name}__labels.npy", labels)
    about = {"pad_id": 0, "ignore_label_id": 0, "vocab_size": 11, "seq_len": len(inputs[0])}
    (folder / "dataset.json").write_text(json.dumps(about | {"sets": [name]} | changes))
    return folder


def test_every_set_is_read_with_its_padding_and_unscored_labels_absent(tmp_path):
    write_split(tmp_path, np.uint8([[1, 2, 0]]), np.uint8([[3, 0, 0]]), "easy")
    write_split(tmp_path, [[4, 0, 0]], [[-100, 5, 0]], "hard", sets=["easy", "hard"])
    inputs, labels = read_split(tmp_path)
    assert inputs.tolist() == [[1, 2, -1], [4, -1, -1]]
    assert labels.tolist() == [[3, -1, -1], [-1, 5, -1]]


def test_a_label_of_zero_counts_where_none_is_ignored(tmp_path):
    assert read_split(write_split(tmp_path, [[1]], [[0]], ignore_label_id=None))[1] == [[0]]


@pytest.mark.parametrize(
    ("inputs", "changes", "message"),
    [
        ([[1, 11]], {}, "all__inputs.npy: example 1 has the token 11, but vocab_size is 11"),
        ([[1.0, 2.0]], {}, r"expected integers \[examples, 2\], not float64"),
        ([[1, 2]], {"seq_len": 3}, r"expected integers \[examples, 3\]"),
        ([[1, 2], [1, 2]], {}, "the set all has 2 inputs and 1 labels"),
        ([[1, None]], {}, "all__inputs.npy: is not a whole .npy file"),
        ([[1, 2]], {"sets": ["other"]}, "other__inputs.npy: cannot be read"),
        ([[1, 2]], {"pad_id": None}, "dataset.json: pad_id: "),
    ],
)
def test_a_bad_split_is_refused_with_its_file(tmp_path, inputs, changes, message):
    with pytest.raises(InputError, match=message):
        read_split(write_split(tmp_path, inputs, [[1, 2]], **changes))


def test_the_folder_above_the_splits_names_them(tmp_path):
    write_split(tmp_path / "test", [[1]], [[1]])
    with pytest.raises(InputError, match=r"has no dataset\.json; name one split: .*test$"):
        read_split(tmp_path)


def test_arc_is_refused_by_name(tmp_path):
    grid = [[5, 1, 0, 1, 0, 0]]
    with pytest.raises(InputError, match="ARC is not read"):
        read_split(write_split(tmp_path, grid, grid, num_puzzle_identifiers=2))
