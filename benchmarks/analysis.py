"""The paper's analysis of a model of tokens, and of the weights that its run started from.

python benchmarks/analysis.py [MODEL]
"""

import sys

import numpy as np
from measuring import start_as_a_command

import keras_lss


def lookups(model):
    """[heads]: the attention from a used name to the token that defines it, in true states."""
    from keras_lss.interpret import activations
    from keras_lss.rollout import Rollout

    shares = []
    for circuit in model.task.generate(32, 8):
        rollout = Rollout.of(model, [circuit])
        rollout.overwrite(model.task.evaluate(circuit)[None])
        layers = rollout.step(activations.per_layer(model, "attention")).activations.values()
        weights = np.concatenate(list(layers), axis=1)[0]
        places = np.asarray(model.encode(rollout.inputs).context["places"])[0]
        for node, parents in circuit.parents().items():
            for back, parent in enumerate(reversed(parents), 1):
                shares.append(weights[:, places[node] - 2 * back, places[parent]])
    return np.mean(shares, axis=0)


def measurements(model):
    from keras_lss import interpret
    from keras_lss.interpret import circuits

    streams = ", ".join(circuits.stream_names(model))
    yield "Attention from a used name to its definition, by head", lookups(model)
    moved = interpret.relative_variance(model, of="heads").max(axis=1)
    yield "Relative variance at the defining token, by head: names, then values", moved.T
    factors = ", ".join(model.factors)
    yield (
        f"Norm amplification, by head, a row each for {factors}",
        interpret.norm_amplification(model).T,
    )
    accuracy = interpret.head_ablation(model)[:, -1]
    yield "Right sums of three: with all heads, then without each", accuracy
    groups = interpret.fourier_spectrum(model, "ADD").groups
    yield f"Variance of one operand, then at (k, k, k): {streams}", groups[:, [0, 2]].T
    yield "Sums that follow a shift of (k, k, k), there", circuits.sum_patching(model, 0)


if __name__ == "__main__":
    start_as_a_command()
    from keras_lss.recipe.loading import load_recipe
    from keras_lss.runtime.shipped import find_model
    from keras_lss.training.run import first_model

    trained = keras_lss.load(name := sys.argv[1] if sys.argv[1:] else "tokens/ds_own")
    seed = load_recipe(find_model(name).with_name("recipe.toml")).seed
    for title, model in {"Trained": trained, "Untrained": first_model(trained.spec, seed)}.items():
        print(f"# {title}")
        for question, answer in measurements(model):
            print(f"{question}\n{answer.round(2)}", flush=True)
