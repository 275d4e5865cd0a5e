"""Run the attention that sees names alone over a circuit of any size, a tile at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_lss import progress
from keras_lss.backend import Tensor, devices
from keras_lss.circuits.circuit import ABSENT, Ints

# Queries and keys in a tile. The first serves small circuits.
_CPU_TILES = ((128, 128), (256, 2_048))
_ACCELERATOR_TILES = ((256, 256), (4_096, 32_768))


class NameFinder:
    def __init__(self, model: Any) -> None:
        lookup, code = model.block.lookup, model.name_code
        self._tiles = _CPU_TILES if devices.accelerator_bytes() is None else _ACCELERATOR_TILES
        self._encode = model.compiled_functions.get("codes", lambda names: code(names))
        self._find = model.compiled_functions.get("find", lookup.find)

    def find(self, asked: Ints, names: Ints, worth: float) -> Ints:
        """For each of `asked`, the place in `names` that scores highest; ABSENT for ABSENT.

        A name that several slots ask for is scored once. `worth` is the progress that this makes.
        """
        distinct, inverse = np.unique(np.append(asked, ABSENT), return_inverse=True)
        queries, keys = self.tile_shape(len(names))
        key_tiles = list(self.codes(names, keys))
        found: list[np.ndarray] = [np.array([ABSENT])]
        tiles = -(-(len(distinct) - 1) // queries)
        for codes in self.codes(distinct[1:], queries):
            results = [self._find(codes, tile) for tile in key_tiles]
            places, scores = (np.stack([np.asarray(r[part]) for r in results]) for part in (0, 1))
            winner = scores.argmax(axis=0)
            found.append(winner * keys + places[winner, np.arange(queries)])
            progress.advance(worth / tiles)
        progress.advance(0 if tiles else worth)
        return np.concatenate(found)[inverse[:-1]].reshape(asked.shape).astype(np.int32)

    def tile_shape(self, nodes: int) -> tuple[int, int]:
        return self._tiles[nodes > 2 * self._tiles[0][1]]

    def codes(self, names: np.ndarray, size: int) -> Iterator[Tensor]:
        """The codes of `names`, `size` at a time, with padding in the last."""
        padded = np.full(-(-len(names) // size) * size, ABSENT, np.int32)
        padded[: len(names)] = names
        return map(self._encode, padded.reshape(-1, size))
