"""The `sequences` recipe on pairs of strings, as a user would give them.

    python benchmarks/text.py [drop_and_replace] [double_vowels] [seed=1] [section.key=value…]

Each task trains on 20,000 strings of up to 24 characters, and is validated on 64 strings of 48.
It is then tested on 500 strings of 24 characters, and on 500 of 192 if it solves most of those.
"""

import json
import sys
import tempfile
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
        data = keras_lss.TextTask(pairs(task, 0, np.arange(20_000) % 24 + 1))
        with tempfile.TemporaryDirectory() as folder:
            validation = Path(folder, "validation.jsonl")
            validation.write_text("\n".join(map(json.dumps, pairs(task, 1, [48] * 64))))
            changes, began = [*overrides, ("validation.data", str(validation))], time.process_time()
            run = keras_lss.train("sequences", Path(folder, "run"), task=data, overrides=changes)
            print(task.__name__, *overrides, f"trained in {time.process_time() - began:.0f} s")
            for length in (24, 192):
                test = keras_lss.TextTask(pairs(task, length, [length] * 500))
                (score,) = keras_lss.score(run.model, data=test)
                print(f"length {length}: {score.solved} of 500 wholly right", flush=True)
                if score.accuracy < 0.5:
                    break
