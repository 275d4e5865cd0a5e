"""How many different symbols a shipped model makes up, on 4, 8 and 16 inputs of length 60.

python benchmarks/symbols.py parity_check reverse_string binary_addition
"""

import sys

import numpy as np
from measuring import start_as_a_command

import keras_lss

if __name__ == "__main__":
    start_as_a_command()
    for name in sys.argv[1:]:
        model = keras_lss.load(f"chomsky/{name}")
        traces = [keras_lss.interpret.trace(model, x) for x in model.task.generate(60, 16)]
        symbols = [trace.symbols.reshape(-1, trace.symbols.shape[-1]) for trace in traces]
        counts = [len(np.unique(np.concatenate(symbols[:n]), axis=0)) for n in (4, 8, 16)]
        print(name, *counts)
