"""How long the parser takes to refuse a circuit that is past a limit.

python benchmarks/limits.py
"""

import time

from keras_lss import InputError
from keras_lss.circuits import parse

CASES = {
    "600,000 equations": "a = 1\n" * 600_000,
    "9 million characters": "a = 1\n" * 1_500_000,
    "a sum of 1.9 million terms": "a = 1" + "+1" * 1_900_000,
    "1.9 million parentheses": "a = " + "(" * 1_900_000,
    "2,000 parentheses": "a = " + "(" * 2_000,
    "one hidden node too many": "x0 = 1\ny = x1 + x2 * x3\n"
    + "".join(f"x{i + 1} = x{i} * x{i} * x0\n" for i in range(65_534)),
}

for name, text in CASES.items():
    began = time.process_time()
    try:
        parse(text)
    except InputError as error:
        print(f"{name:<28}{time.process_time() - began:5.2f} s  {error}")
