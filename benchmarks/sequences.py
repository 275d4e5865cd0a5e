"""The general recipes on small tasks, as a user would give them: lists of examples.

    python benchmarks/sequences.py RECIPE [TASK…] [section.key=value…]

Each trains on 20,000 examples of up to 24 symbols, and is scored on 128 of each length.
"""

import sys
import tempfile
import time
from itertools import groupby

import numpy as np
from measuring import chosen, start_as_a_command

import keras_lss

LENGTHS = (24, 48, 96, 192)


def symbols(rng, choices, n):
    return rng.integers(choices, size=n)


def recall(rng, n):
    """The last symbol is a key, which stands once before. The answer is the value after it."""
    x, key = symbols(rng, 8, max(n, 3)), rng.integers(8)
    x[x == key] = (key + rng.integers(1, 8, (x == key).sum())) % 8
    x[place := rng.integers(len(x) - 2)] = x[-1] = key
    return x, x[place + 1]


def depth(rng, n):
    """Is the depth of brackets a multiple of 5?"""
    return (x := symbols(rng, 2, n)), (np.cumsum(2 * x - 1) % 5 == 0).astype(int)


def remainder(rng, n):
    """A binary number, mod 3."""
    return (x := symbols(rng, 2, n)), int("".join(map(str, x)), 2) % 3


def cups(rng, n):
    """Where a ball ends, when the first two of three cups are swapped, or the last two."""
    x, ball = symbols(rng, 2, n), 0
    for swap in x:
        ball = {swap: swap + 1, swap + 1: swap}.get(ball, ball)
    return x, ball


def drop_zeros(rng, n):
    """The other symbols keep their order, and the zeros move to the end."""
    return (x := symbols(rng, 3, n)), sorted(x, key=lambda symbol: symbol == 0)


def squeeze(rng, n):
    """Each run of one symbol is cut to one, and a fourth symbol fills the end."""
    x = symbols(rng, 3, n)
    kept = [symbol for symbol, _ in groupby(x)]
    return x, kept + [3] * (n - len(kept))


def debounce(rng, n):
    """The latest bit that came twice running."""
    x, y = symbols(rng, 2, n), []
    for bit, run in groupby(x):
        last = y[-1] if y else 0
        y += [last, *[bit] * (len([*run]) - 1)]
    return x, y


def counter(rng, n):
    """Count mod 4: 0 does nothing, 1 adds one, and a rare 2 resets."""
    x, y = rng.choice(3, n, p=[0.47, 0.47, 0.06]), [0]
    for step in x:
        y.append(0 if step == 2 else (y[-1] + step) % 4)
    return x, y[1:]


_ALL = recall, depth, remainder, cups, drop_zeros, squeeze, debounce, counter
TASKS = {task.__name__: task for task in _ALL}


def examples(task, seed, lengths):
    rng = np.random.default_rng(seed)
    return tuple(map(list, zip(*(task(rng, n) for n in lengths), strict=True)))


if __name__ == "__main__":
    recipe, *words = sys.argv[1:]
    overrides = [word for word in words if "=" in word]
    changes = ["validation.hold_out=0", *overrides]  # It trains on every length up to 24.
    start_as_a_command()
    for task in chosen(TASKS, [word for word in words if "=" not in word]):
        data = keras_lss.ArrayTask(*examples(task, 0, np.arange(20_000) % 24 + 1))
        with tempfile.TemporaryDirectory() as out:
            began = time.process_time()
            model = keras_lss.train(recipe, out, task=data, overrides=changes).model
            seconds = time.process_time() - began
        scores = [keras_lss.score(model, data=examples(task, n, [n] * 128))[0] for n in LENGTHS]
        cells = (f"{s.nodes}: {s.accuracy:.1%} in {s.mean_iterations:.0f}" for s in scores)
        print(recipe, *overrides, task.__name__, f"{seconds:.0f} s", *cells, sep=" | ")
