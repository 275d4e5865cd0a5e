"""What the end-to-end baselines share: no state and no stopping rule. One pass gives the answer."""

import numpy as np
from keras import ops

from keras_lss import progress
from keras_lss.circuits.circuit import Circuit
from keras_lss.encodings.inputs import full_batches
from keras_lss.models.solver import Solver
from keras_lss.solving.sizing import batch_rows
from keras_lss.solving.solution import Ending


class OnePassSolver(Solver):
    """Calling it maps `model_inputs` to logits [batch, nodes, modulus + 1]."""

    def solve_at_size(
        self, circuits: list[Circuit], size: int, max_iterations: int | None
    ) -> list[Ending]:
        answer = self.compiled_functions.get("answer", lambda x: ops.argmax(self(x), axis=-1))
        rows, endings = batch_rows(self.spec.architecture, size, len(circuits)), []
        for start, inputs in enumerate(full_batches(circuits, rows, size)):
            found = np.asarray(answer(inputs))[: len(circuits) - start * rows]
            endings += [Ending(values, self.spec.num_repeats, stopped=True) for values in found]
            progress.advance(len(found))
        return endings
