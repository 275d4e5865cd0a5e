import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
AUTHORS = ROOT / "tests" / "data" / "authors.jsonl"
VERSION_1 = ROOT / "tests" / "data" / "version1"
VERSION_2 = ROOT / "tests" / "data" / "version2"
VERSION_3 = ROOT / "tests" / "data" / "version3"
VERSION_4 = ROOT / "tests" / "data" / "version4"
QUICK_COMPILING = " --xla_cpu_use_fusion_emitters=false"  # It takes a third of the time.
COMMAND = [sys.executable, "-m", "keras_lss"]
# The same, in half the time under JAX, where a training run imports TensorFlow if it is there.
_BARE = "import sys, runpy; sys.modules['tensorflow'] = None; runpy.run_module('keras_lss')"
QUICK = [sys.executable, "-c", _BARE] if os.environ.get("KERAS_BACKEND") == "jax" else COMMAND


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def authors_circuits():
    return json_lines(AUTHORS.read_text())


def run_process(*arguments, backend=None, **options):
    """Run `keras-lss` in a process of its own."""
    environment = os.environ | ({"KERAS_BACKEND": backend} if backend else {})
    if backend == "tensorflow":
        environment["XLA_FLAGS"] = environment.get("XLA_FLAGS", "").removesuffix(QUICK_COMPILING)
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, **options)


class Stopped(BaseException):
    pass


def resume_from(step, monkeypatch, train):
    """Call `train`, stop it after the checkpoint at `step`, and call it again."""
    from keras_lss.training import run

    save = run.save_checkpoint

    def save_then_stop(path, trainer, position):
        save(path, trainer, position)
        if position.step == step:
            raise Stopped

    monkeypatch.setattr(run, "save_checkpoint", save_then_stop)
    with pytest.raises(Stopped):
        train()
    resumed = train()
    assert (resumed.status, "resuming" in resumed.err) == (0, True), resumed.err


def tiny_recipe(**tables):
    """A dict recipe that compiles in a moment. Keywords change its tables."""
    recipe = {
        "task": {"modulus": 3, "nodes": 6, "leaves": 2, "max_depth": 2},
        "model": {"hidden_dim": 16, "num_heads": 2, "num_mlps": 1, "mlp_dim": 16},
        "optimizer": {"kind": "adamw", "learning_rate": 0.01, "warmup_steps": 0},
        "validation": {"sizes": []},
        "run": {"checkpoint_every": 5},
        "stages": {"all": {"steps": 10, "one_step": {"circuits": 4}}},
    }
    return recipe | {name: recipe.get(name, {}) | table for name, table in tables.items()}


def solver(task=None, **keys):
    """An untrained model, from the keys of a recipe's [model] and, for circuits, of its [task]."""
    from keras_lss.spec import ModelSpec
    from keras_lss.storage import build_model

    of_circuits = {
        key: keys.pop(key) for key in {"modulus", "operators", "max_operands", "tables"} & {*keys}
    }
    return build_model(ModelSpec.from_config({"task": task or of_circuits, "model": keys}))


def batch_at(recipe, step, given=None):
    """A recipe's batch by the name of the unroll, each with `x` and `y` in one dict."""
    from keras_lss.training.batches import Batches

    x, y = Batches(recipe, given)(step)
    return {kind: (x[kind] if isinstance(x[kind], dict) else {}) | y[kind] for kind in y}


def compiled(recipe, step=0):
    """The recipe's first model, ready for the stage of `step`; and that step's batch."""
    from keras_lss.recipe.building import make_loss, make_unrolls
    from keras_lss.training.batches import Batches
    from keras_lss.training.run import compiled_model

    model = compiled_model(batches := Batches(recipe))
    model.compile(
        model.optimizer, make_loss(recipe.loss), make_unrolls(recipe, recipe.stage_at(step)[1])
    )
    return model, batches(step)


def loss_function(model):
    """From a batch to its loss, by the code of `train_step`."""
    from keras_lss.runtime.backend import compile_function

    loss = compile_function(lambda batch: model.objective(batch)[0], model)
    return lambda batch: float(loss(batch))


def logged(folder, tag):
    """A run's TensorBoard scalars, by step."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(folder / "logs")).Reload().Scalars(tag)
    return {event.step: event.value for event in events}
