"""`prove` and `verify`."""

import json
from typing import Annotated

import typer

from keras_lss.cli import options
from keras_lss.runtime.shipped import DEFAULT_MODEL, PROVABLE_MODEL

_PROVED = """\
proved: from any starting state, every circuit of up to {max_nodes:,} nodes reaches its right
values within depth + 2 iterations, and stops there.
  lookup  {name_pairs:,} pairs of names, margin at least {lookup_margin:.3g}; \
rounding moves it by at most {lookup_rounding:.2g}
  step    {step_cases:,} cases, least margin {step_margin:.3g}; \
rounding moves it by at most {step_rounding:.2g}
That holds for solve, eval and simulate, which compute in float64. Traces and the export run the
Keras layers in float32. Their step was checked on every case, with this machine's kernels:
the least margin is {float32_step_margin:.3g}, \
and no logit is more than {float32_difference:.2g} from float64's.
It took {seconds} s."""


def prove(
    model: options.Model = PROVABLE_MODEL,
    max_nodes: Annotated[
        int | None,
        typer.Option(help="Prove it for circuits up to this size.  [default: all its names]"),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Prove from its weights that a model solves every circuit.

    Exit status: 0 if proved, 1 if not, 2 for bad input or a kind of model that it cannot judge.
    """
    from keras_lss.api import proving

    proof = proving.prove(model, max_nodes=max_nodes)
    if as_json:
        print(json.dumps(proof.as_dict()))
    elif proof.proved:
        print(_PROVED.format(**vars(proof)))
    else:  # As a whole, this is a file that `solve` reads.
        print(f"# not proved: {proof.reason}")
        if proof.counterexample:
            print("# the model gets this circuit wrong:")
            print(proof.counterexample.replace(" <EQ_SEP> ", "\n"))
    if not proof.proved:
        raise typer.Exit(1)


def verify(
    model: options.Model = DEFAULT_MODEL,
    seed: Annotated[int, typer.Option(min=0, help="Draws the names and own values.")] = 0,
    as_json: options.Json = False,
    allow_import: options.AllowImport = None,
) -> None:
    """Check one step on every combination of operators and values.

    No errors means that the arithmetic was right in every case, each under one draw of
    names. It does not prove that attention finds the operands in every circuit: `prove` does.
    """
    from keras_lss.opening import Opened

    solver = Opened(model, allow_import).latent("verify")
    from keras_lss.tasks.circuits.verify import verify as run

    report = run(solver, seed)
    if as_json:
        print(json.dumps(report))
        return
    for wrong in report["wrong"]:
        shown = {key: "empty" if value is None else value for key, value in wrong.items()}
        print("{case}: expected {expected}, found {found} (own value {own})".format(**shown))
    for name, group in [*report["groups"].items(), ("total", report)]:
        print(f"{name:<9}{group['cases']:>10,} cases{group['errors']:>9,} errors")
