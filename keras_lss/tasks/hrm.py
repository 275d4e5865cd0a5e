"""Read a split of a data set in the folder format that HRM and TRM train from."""

from pathlib import Path

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from keras_lss.core.task import ABSENT, Ints
from keras_lss.errors import InputError, located, refusing
from keras_lss.runtime.files import open_bytes

_IGNORED_BY_TORCH = -100


class _Description(BaseModel):
    """What is needed of `dataset.json`."""

    pad_id: int
    ignore_label_id: int | None
    seq_len: int
    vocab_size: int = Field(le=2**31)
    sets: list[str] = Field(min_length=1)


def read_split(folder: Path) -> tuple[Ints, Ints]:
    """The tokens [examples, length] of all its sets. Padding and unscored labels become −1."""
    if not (file := folder / "dataset.json").exists():
        splits = [str(each.parent) for each in sorted(folder.glob("*/dataset.json"))]
        advice = f"name one split: {' or '.join(splits)}" if splits else "it is no split of HRM's"
        raise InputError(f"{folder}: has no dataset.json; {advice}")
    with located(file), open_bytes(file) as opened:
        try:
            about = _Description.model_validate_json(opened.read())
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(": ".join([*map(str, first["loc"]), first["msg"]])) from None
    ignored, pairs = [_IGNORED_BY_TORCH, about.ignore_label_id], []
    for name in about.sets:
        x = _tokens(folder / f"{name}__inputs.npy", about, [about.pad_id])
        y = _tokens(folder / f"{name}__labels.npy", about, [i for i in ignored if i is not None])
        if len(x) != len(y):
            raise InputError(f"{folder}: the set {name} has {len(x)} inputs and {len(y)} labels")
        pairs.append((x, y))
    inputs, labels = map(np.concatenate, zip(*pairs, strict=True))
    return inputs, labels


def open_array(path: Path) -> np.ndarray:
    """A .npy file, of which nothing is read until it is used."""
    damaged = refusing("is not a whole .npy file of numbers ({})", ValueError)
    with refusing("cannot be read: {}", OSError), damaged:
        return np.lib.format.open_memmap(path, "r")


def _tokens(path: Path, about: _Description, absent: list[int]) -> Ints:
    with located(path):
        tokens = open_array(path)
        if tokens.shape[1:] != (about.seq_len,) or tokens.dtype.kind not in "iu":
            expected = f"expected integers [examples, {about.seq_len}]"
            raise InputError(f"{expected}, not {tokens.dtype} {list(tokens.shape)}")
        missing = np.isin(tokens, absent)
        for row, column in np.argwhere(~missing & ((tokens < 0) | (tokens >= about.vocab_size))):
            found = f"example {row + 1} has the token {tokens[row, column]}"
            raise InputError(f"{found}, but vocab_size is {about.vocab_size}")
    return np.where(missing, ABSENT, tokens.astype(np.int32))
