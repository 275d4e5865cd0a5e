"""The `sequences` recipe on pairs of strings, as a user would give them.

    python benchmarks/text.py [drop_and_replace] [double_vowels] [seed=2] [section.key=value…]

Each task gets a CSV file of 25,000 strings of up to 30 characters, of which training holds out
those of over 24. The files and runs are kept in runs/text, so a run can be resumed.
A model is tested on 500 strings of 24 characters, and on 500 of 192 if it solves most of those.
"""

import csv
import sys
import time
from pathlib import Path

import numpy as np
from measuring import chosen, start_as_a_command

import keras_lss

ALPHABET = list("abcdefghij")


def drop_and_replace(text):
    """Drop a and e, and write j for b and d for c."""
    return text.translate(str.maketrans("bc", "jd", "ae"))


def double_vowels(text):
    return "".join(2 * character if character in "aei" else character for character in text)


def pairs(task, seed, lengths):
    rng = np.random.default_rng(seed)
    inputs = ["".join(rng.choice(ALPHABET, length)) for length in lengths]
    return [{"input": text, "output": task(text)} for text in inputs]


if __name__ == "__main__":
    overrides = [word for word in sys.argv[1:] if "=" in word]
    tasks = {task.__name__: task for task in (drop_and_replace, double_vowels)}
    start_as_a_command()
    for task in chosen(tasks, [word for word in sys.argv[1:] if "=" not in word]):
        name = "-".join([task.__name__, *overrides])
        (folder := Path("runs", "text")).mkdir(parents=True, exist_ok=True)
        with (data := folder / f"{task.__name__}.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, ["input", "output"])
            writer.writeheader()
            writer.writerows(pairs(task, 0, np.arange(25_000) % 30 + 1))
        began = time.process_time()
        run = keras_lss.train("sequences", folder / name, data=data, overrides=overrides)
        print(f"{name} trained in {time.process_time() - began:.0f} s. {run.verdict}")
        for length in (24, 192):
            test = keras_lss.TextTask(pairs(task, 1000 + length, [length] * 500))
            (score,) = keras_lss.score(run.model, data=test)
            print(f"length {length}: {score.solved} of 500 wholly right", flush=True)
            if score.accuracy < 0.5:
                break
