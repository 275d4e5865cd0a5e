"""Tasks of the Chomsky-hierarchy suite, without the two helps that the tape block gets.

    python benchmarks/helps.py TASK…

No track starts with a leaning, and the block cannot see which cells hold the answer.
It trains the recipe that is stored beside the task's shipped model.
"""

import sys
import tempfile

import numpy as np
from measuring import start_as_a_command

import keras_lss
from keras_lss.comparison.studies import LENGTHS
from keras_lss.runtime.shipped import find_model
from keras_lss.tasks.chomsky import PROBLEMS

if __name__ == "__main__":
    start_as_a_command()
    from keras import ops

    from keras_lss.layers.tape import TapeBlock, TapeEmbedding

    build, embed = TapeBlock.build, TapeEmbedding.call

    def without_leanings(block, state_shape):
        build(block, state_shape)
        block.down_bias.assign(np.zeros(block.down_bias.shape))

    def without_marks(embedding, x):
        return embed(embedding, ops.where(x >= unmarked, x - unmarked, x))

    TapeBlock.build, TapeEmbedding.call = without_leanings, without_marks
    for task in sys.argv[1:]:
        unmarked = PROBLEMS[task].input_symbols + 1
        with tempfile.TemporaryDirectory() as out:
            model = keras_lss.train(
                find_model(f"chomsky/{task}").with_name("recipe.toml"), out
            ).model
        scores = keras_lss.score(model, LENGTHS, 12, seed=2026)
        print(task, f"{np.mean([score.accuracy for score in scores]):.1%} wholly right")
